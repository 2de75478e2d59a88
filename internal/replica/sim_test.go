package replica

import (
	"flag"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/storage"
)

var (
	simSeeds = flag.Uint64("seeds", 200, "how many seeds the simulation runs")
	simFirst = flag.Uint64("first-seed", 1, "the first of them")
	simSeed  = flag.Uint64("seed", 0, "run the simulation on this seed alone, and print what happens")
)

// attempt returns what went wrong in a simulated run, or "".
func attempt(run func()) (problem string) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case violation:
			problem = string(p)
		default:
			problem = fmt.Sprintf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	run()
	return ""
}

func TestSimulation(t *testing.T) {
	first, count := *simFirst, *simSeeds
	var trace io.Writer
	if *simSeed != 0 {
		first, count, trace = *simSeed, 1, t.Output()
	} else if testing.Short() || raceEnabled {
		count = min(count, 10) // one goroutine has no races to find
	}
	failures := 0
	for seed := first; seed < first+count && failures < 5; seed++ {
		w := chaoticWorld(seed)
		w.trace = trace
		if problem := attempt(w.chaos); problem != "" {
			failures++
			t.Errorf("%s\nreplay with: go test ./internal/replica -run TestSimulation$ -seed %d", problem, seed)
		}
	}
}

func TestSimulationReplaysFromItsSeed(t *testing.T) {
	for seed := range uint64(3) {
		a, b := chaoticWorld(seed), chaoticWorld(seed)
		if attempt(a.chaos) != attempt(b.chaos) || a.history != b.history || a.count != b.count {
			t.Errorf("two runs of seed %d differ", seed)
		}
	}
}

// The planted bug is that the journal's syncs return at once, having done nothing.
func TestSimulationCatchesAnAckBeforeTheSync(t *testing.T) {
	for seed := range uint64(200) {
		w := chaoticWorld(seed)
		w.disk = func(fs *storage.MemFS) storage.FS {
			return hookSyncs(fs, "journal/", func(func() error) error { return nil })
		}
		problem := attempt(w.chaos)
		if strings.Contains(problem, "was confirmed") && !strings.Contains(problem, "gave up") || strings.Contains(problem, "second message") {
			t.Logf("seed %d: %s", seed, problem)
			return
		}
	}
	t.Fatal("no seed found the loss of a confirmed message")
}

func chaoticWorld(seed uint64) *world { return newWorld(seed, 3+int(seed%3)) }

func (w *world) startAll() {
	for _, s := range w.servers {
		s.start()
	}
}

func (w *world) someNodes(count int) []string {
	var names []string
	for _, i := range w.rand.Perm(len(w.servers))[:min(count, len(w.servers))] {
		names = append(names, w.servers[i].name)
	}
	return names
}

// chaos forms a cluster, runs clients against it through random faults, and checks it after they end.
func (w *world) chaos() {
	w.startAll()
	var ledgers []*ledger
	for _, name := range simStreams {
		replicas := 3
		if name == asyncStream {
			replicas = 1
		}
		ledgers = append(ledgers, w.create(name, w.someNodes(replicas)...))
	}
	busy := true
	var clients func()
	clients = func() {
		if busy {
			w.act(ledgers[w.rand.IntN(len(ledgers))])
			pause := w.upTo(40 * time.Millisecond)
			if w.rand.IntN(100) == 0 {
				pause = w.upTo(3 * time.Second) // long enough to sleep
			}
			w.after(pause, clients)
		}
	}
	clients()
	for range 12 {
		w.fault(ledgers)
		w.run(w.upTo(time.Second))
	}
	w.heal()
	w.run(time.Second)
	w.heal() // a power cut that was pending has come by now
	busy = false
	for _, l := range ledgers {
		w.verify(l)
	}
}

func (w *world) heal() {
	w.logf("everything heals")
	w.lossy = false
	for _, s := range w.servers {
		s.fs.SetCapacity(1 << 40)
	}
	w.startAll()
	for _, a := range w.servers {
		for _, b := range w.servers {
			if a != b {
				a.linkTo(b).cut = false
				a.connect(b)
			}
		}
	}
}

func (w *world) fault(ledgers []*ledger) {
	s, other := w.servers[w.rand.IntN(len(w.servers))], w.servers[w.rand.IntN(len(w.servers))]
	l := ledgers[w.rand.IntN(len(ledgers))]
	if leader := w.leader(l.id); leader != nil && w.rand.IntN(2) == 0 {
		s = leader
	}
	if s.node == nil {
		s.start()
		return
	}
	switch w.rand.IntN(20) {
	case 0:
		s.crash(false)
	case 1: // the power fails in the middle of whatever is written next
		s.fs.CutPowerAfter(w.rand.IntN(12))
		s.later(w.now.Add(w.upTo(200*time.Millisecond)), func() { s.crash(true) })
	case 2:
		for _, s := range w.servers {
			s.crash(true)
		}
		w.startAll()
	case 3:
		s.stop()
		s.start()
	case 4:
		w.isolate(s)
	case 5:
		w.logf("%s cannot reach %s", s.name, other.name)
		s.linkTo(other).cut, other.linkTo(s).cut = true, w.rand.IntN(2) == 0
	case 6:
		if s != other {
			w.logf("the link of %s and %s resets", s.name, other.name)
			s.disconnect(other)
			w.after(w.upTo(300*time.Millisecond), func() { s.connect(other) })
		}
	case 7:
		w.logf("the network loses frames")
		w.lossy = true
	case 8:
		w.logf("%s is paused", s.name)
		s.pausedTill = w.now.Add(w.upTo(2 * time.Second))
	case 9:
		w.logf("the disk of %s stalls, and then fails a sync", s.name)
		s.stallTill = w.now.Add(w.upTo(time.Second))
		s.fs.FailSyncs(w.rand.IntN(2))
		s.later(w.now.Add(900*time.Millisecond), func() {
			if s.fs.FailSyncs(0); s.node.store.Err() != nil {
				s.crash(true) // only a restart helps
			}
		})
	case 10, 11:
		w.place(l, w.someNodes([]int{1, 2, 3, 3, 3, 5}[w.rand.IntN(6)])...)
	case 12:
		if g := s.group(l.id); g != nil {
			s.do(func() { g.StepDown("", func(error) {}) })
		}
	case 15:
		w.logf("the disk of %s is full", s.name)
		s.fs.SetCapacity(s.fs.Used())
	case 16:
		if len(w.servers) < 5 {
			w.addServer().start()
		}
	case 13, 14:
		w.heal()
		w.run(time.Second + w.upTo(time.Second))
		if w.canSpare(s, ledgers) {
			s.ruin()
		}
	default:
		w.heal()
	}
}

// canSpare reports whether everything that a server holds has two more good copies.
func (w *world) canSpare(s *server, ledgers []*ledger) bool {
	if slices.ContainsFunc(w.servers, func(s *server) bool { return s.node == nil }) || w.agreed(CatalogID) != nil {
		return false
	}
	return !slices.ContainsFunc(ledgers, func(l *ledger) bool {
		return w.settled(l.id) != nil || l.name != memoryStream && s.group(l.id).rep != nil && len(s.group(l.id).rep.members().Members) < 3
	})
}

// ruin wipes a server's disk, or damages its files, and starts it again.
func (s *server) ruin() {
	s.crash(false)
	defer s.start()
	how := s.rand.IntN(3)
	s.logf("the files of %s are %s", s.name, []string{"wiped", "flipped", "truncated"}[how])
	if how == 0 {
		s.fs = storage.NewMemFS()
		return
	}
	for _, name := range files(s.fs, ".") {
		if strings.Contains(name, "/") && s.rand.IntN(2) == 0 {
			_ = s.fs.Corrupt(name, func(data []byte) []byte { // it exists
				used := len(strings.TrimRight(string(data), "\x00"))
				if used == 0 {
					return data
				}
				if how == 2 {
					return data[:s.rand.IntN(used)]
				}
				for range 3 {
					data[s.rand.IntN(used)] ^= 1 << s.rand.IntN(8)
				}
				return data
			})
		}
	}
}
