package storage

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
)

// workload drives a node at random, and remembers what was acknowledged.
type workload struct {
	rng      *rand.Rand
	history  []command
	inFlight []command // written, but not acknowledged
}

func (w *workload) run(n *node, steps int) (err error) {
	for ; steps > 0 && err == nil; steps-- {
		g := Group(1 + w.rng.IntN(3))
		last := n.streams.get(g).last
		n.Messages(g).SetCompression(g == 3)
		switch p := w.rng.IntN(20); {
		case p < 6:
			err = w.write(n, publishes(g, 1+w.rng.IntN(5), w.rng.IntN(300)))
		case p < 10:
			err = w.write(n, publishes(g, 1+w.rng.IntN(8), w.rng.IntN(80<<10)))
		case p < 13 && last > 0:
			first := 1 + w.rng.Uint64N(last)/uint64(1+w.rng.IntN(20))
			err = w.write(n, []command{{group: g, first: first, last: first + w.rng.Uint64N(last)}})
		case p < 14 && last > 0:
			if err = w.write(n, []command{{group: g, first: last, last: last}}); err == nil {
				n.Messages(g).Erase(last)
				_, err = n.Journal().Retire()
			}
		case p < 16:
			err = n.Flush()
		case p < 19:
			// A part that spans frames, and soon makes the checkpoint file stale.
			n.PutPart(metaGroup, "ballast", make([]byte, w.rng.IntN(2)*w.rng.IntN(3<<19)))
			err = n.checkpoint()
		default:
			err = n.Trim()
		}
	}
	return err
}

func (w *workload) write(n *node, commands []command) error {
	w.inFlight = commands
	err := n.write(commands...)
	if err == nil {
		w.history, w.inFlight = append(w.history, commands...), nil
	}
	return err
}

// recovered checks a reopened node: it has all that was acknowledged, and all
// or nothing of the write in flight.
func (w *workload) recovered(t *testing.T, n *node) {
	t.Helper()
	if n.applied > uint64(len(w.history)) {
		w.history = append(w.history, w.inFlight...)
	}
	w.inFlight = nil
	n.expectWhole(t, w.history)
}

// smallDisk is little enough that journal files are small, and soon recycled.
func smallDisk() *MemFS {
	fs := NewMemFS()
	fs.SetCapacity(30 << 20)
	return fs
}

func TestPowerCutAfterEveryWrite(t *testing.T) {
	t.Parallel()
	for cut := 0; ; cut++ {
		fs := smallDisk()
		fs.CutPowerAfter(cut)
		w := workload{rng: rand.New(rand.NewPCG(3, 0))}
		n, err := openNode(fs, 1)
		if err == nil {
			err = w.run(n, 40)
		}
		if err == nil && fs.Writes() < cut {
			if cut < 100 {
				t.Fatalf("the workload made only %d writes", cut)
			}
			return
		}
		t.Run(fmt.Sprint(cut), func(t *testing.T) {
			n := mustOpen(t, fs.Crash(rand.New(rand.NewPCG(uint64(cut), 0))))
			w.recovered(t, n)
			must(t, w.write(n, publishes(1, 1, 10)))
			must(t, n.checkpoint())
			n.expectWhole(t, w.history)
		})
	}
}

// Crashes follow one another here, some during recovery, and some kill only the
// process, which leaves the next one unsynced data that a power cut may yet take.
func TestRepeatedCrashes(t *testing.T) {
	for seed := range uint64(seeds(8)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng := rand.New(rand.NewPCG(seed, 2))
			w, fs := workload{rng: rng}, smallDisk()
			for range 25 {
				fs.CutPowerAfter(rng.IntN(1 + rng.IntN(150)))
				n, err := openNode(fs, rng.Uint64())
				if err == nil {
					w.recovered(t, n)
					if rng.IntN(4) == 0 {
						fs.FailSyncs(1)
					}
					err = w.run(n, 1000)
				}
				if !errors.Is(err, ErrPowerCut) && !errors.Is(err, ErrFailed) && !errors.Is(err, ErrSyncFailed) && !errors.Is(err, ErrFull) {
					t.Fatalf("stopped by %v", err)
				}
				if rng.IntN(2) == 0 {
					fs = fs.Crash(nil)
				} else {
					fs = fs.Crash(rng)
				}
			}
			w.recovered(t, mustOpen(t, fs))
		})
	}
}

func TestFailedJournalSyncIsWrittenAfresh(t *testing.T) {
	for seed := range uint64(20) {
		fs := NewMemFS()
		n := mustOpen(t, fs)
		history := publishes(1, int(seed%3), 100)
		must(t, n.write(history...))
		fs.FailSyncs(2)
		n.propose(publishes(1, 3, 5000))
		for range 2 {
			if err := n.Journal().Sync(); !errors.Is(err, ErrSyncFailed) {
				t.Fatalf("Sync = %v", err)
			}
		}
		must(t, n.Journal().Sync())
		history = append(history, publishes(1, 3, 5000)...)
		mustOpen(t, fs.Crash(rand.New(rand.NewPCG(seed, 0)))).expectWhole(t, history)
	}
}

func TestFailedSegmentSyncKeepsTheJournal(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	history := publishes(1, 50, 1000)
	must(t, n.write(history...))
	fs.FailSyncs(1)
	for range 2 {
		if err := n.checkpoint(); !errors.Is(err, ErrFailed) {
			t.Fatalf("checkpoint = %v", err)
		}
	}
	if err := n.Admit(1); !errors.Is(err, ErrFailed) {
		t.Fatalf("Admit = %v", err)
	}
	must(t, n.Journal().Release(n.Journal().End()))
	n.expectWhole(t, history)
	mustOpen(t, fs.Crash(rand.New(rand.NewPCG(1, 0)))).expectWhole(t, history)
}

func TestFailedCommitStaysStaged(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	n.PutPart(1, "kept", []byte("a"))
	n.PutPart(1, "changed", make([]byte, 2*checkpointFrame))
	n.PutPart(2, "dropped", []byte("c"))
	fs.FailSyncs(1)
	if err := n.Commit(0); !errors.Is(err, ErrSyncFailed) {
		t.Fatalf("Commit = %v", err)
	}
	n.PutPart(1, "changed", []byte("b"))
	n.PutPart(1, "empty", nil)
	n.PutPart(1, "deleted", []byte("x"))
	n.DeletePart(1, "deleted")
	n.DropGroup(2)
	must(t, n.Commit(0))

	s, err := Open(fs.Crash(rand.New(rand.NewPCG(1, 0))), Options{})
	must(t, err)
	defer s.Close()
	if got := fmt.Sprintf("%v", s.TakeParts()); got != "map[1:[{changed [98]} {empty []} {kept [97]}]]" {
		t.Fatalf("parts = %s", got)
	}
}
