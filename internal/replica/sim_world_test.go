package replica

import (
	"bytes"
	"container/heap"
	"context"
	"fmt"
	"hash/crc32"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
)

// world runs real nodes on a simulated clock, network and disk, in one
// goroutine. All chance comes from one seed.
type world struct {
	rand    *rand.Rand
	now     time.Time
	events  events
	count   int
	servers []*server
	trace   io.Writer // nil unless somebody is debugging
	history uint32    // a checksum of every frame that was sent
	lossy   bool
	disk    func(*storage.MemFS) storage.FS // may plant a fault
}

var simEpoch = time.Unix(1_700_000_000, 0)

type event struct {
	at    time.Time
	order int
	run   func()
}

type events []event

func (e events) Len() int      { return len(e) }
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)   { *e = append(*e, x.(event)) }

func (e events) Less(i, j int) bool {
	return e[i].at.Before(e[j].at) || e[i].at.Equal(e[j].at) && e[i].order < e[j].order
}

func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func newWorld(seed uint64, nodes int) *world {
	w := &world{rand: rand.New(rand.NewPCG(seed, 0)), now: simEpoch}
	for range nodes {
		w.addServer()
	}
	return w
}

func (w *world) addServer() *server {
	s := &server{world: w, name: fmt.Sprintf("n%d", len(w.servers)+1), fs: storage.NewMemFS(), links: map[*server]*link{}}
	w.servers = append(w.servers, s)
	return s
}

func (w *world) at(t time.Time, run func()) {
	w.count++
	heap.Push(&w.events, event{t, w.count, run})
}

func (w *world) after(d time.Duration, run func()) { w.at(w.now.Add(d), run) }

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.rand.Int64N(int64(d))) }

func (w *world) run(d time.Duration) {
	end := w.now.Add(d)
	for len(w.events) > 0 && !w.events[0].at.After(end) {
		e := heap.Pop(&w.events).(event)
		if e.at.After(w.now) {
			w.now = e.at
		}
		e.run()
	}
	w.now = end
}

// await runs until something holds, and returns how long that took.
func (w *world) await(limit time.Duration, what string, holds func() error) time.Duration {
	began := w.now
	for {
		err := holds()
		if err == nil {
			return w.now.Sub(began)
		}
		if w.now.Sub(began) > limit {
			w.failf("gave up waiting until %s: %v", what, err)
		}
		w.run(20*time.Millisecond + w.now.Sub(began)/20)
	}
}

// violation is the panic with which a check ends a run.
type violation string

func (w *world) failf(format string, args ...any) {
	for _, s := range w.servers {
		if s.node != nil && w.trace != nil {
			s.dump()
		}
	}
	panic(violation(fmt.Sprintf("at %v: ", w.now.Sub(simEpoch)) + fmt.Sprintf(format, args...)))
}

func (s *server) dump() {
	for _, g := range s.node.all {
		s.logf("%s: group %s, wanted on %v, led by %q", s.name, groupName(g.id), g.spec.Nodes, g.Leader())
		if r := g.rep; r != nil {
			s.logf("    replica %d running=%v %v under %q %+v %+v log (%d, %d] applied %d %+v %+v",
				r.id, r.raft != nil, r.role, r.nodeOf(r.lead), r.hard, r.election, r.log.base, r.log.last(), r.at.Index, r.condition, *r.members())
		}
	}
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%8.3f %s\n", w.now.Sub(simEpoch).Seconds(), fmt.Sprintf(format, args...))
	}
}

func (w *world) server(name string) *server {
	for _, s := range w.servers {
		if s.name == name {
			return s
		}
	}
	return nil
}

// server is a machine with a disk, on which a node may be running.
type server struct {
	*world
	name       string
	fs         *storage.MemFS
	standalone bool
	node       *Node
	clients    map[GroupID]*client
	links      map[*server]*link // outgoing
	timer      time.Time
	working    [workerCount]bool
	pausedTill time.Time // the process does not run
	stallTill  time.Time // the disk does not answer
}

type link struct {
	open, cut bool
	resets    int
	clear     [2]time.Time // when each lane has delivered all it holds
}

func (s *server) linkTo(other *server) *link {
	if s.links[other] == nil {
		s.links[other] = new(link)
	}
	return s.links[other]
}

func (s *server) boot() error {
	opts := Options{FS: s.fs, Name: s.name, Transport: s, Catalog: catalog.New(), CatalogChanged: s.reconcile, SyncInterval: time.Minute}
	if s.standalone {
		opts.Transport = nil
	}
	if s.disk != nil {
		opts.FS = s.disk(s.fs)
	}
	if s.trace != nil {
		opts.Logger = slog.New(traceHandler{s: s})
	}
	n, err := open(opts, func() time.Time { return s.now }, rand.New(rand.NewPCG(s.rand.Uint64(), 0)))
	if err != nil {
		return err
	}
	n.retainLimit, n.chunkLimit = 8<<10<<s.rand.IntN(6), 256<<s.rand.IntN(6)
	s.node, s.clients, s.timer, s.working = n, map[GroupID]*client{}, time.Time{}, [workerCount]bool{}
	s.reconcile()
	n.begin()
	s.poke()
	for _, other := range s.servers {
		if other != s && other.node != nil && !s.standalone {
			s.disconnect(other)
			s.after(s.upTo(50*time.Millisecond), func() { s.connect(other) })
		}
	}
	return nil
}

func (s *server) start() {
	if s.node == nil {
		s.logf("%s starts", s.name)
		if err := s.boot(); err != nil {
			s.failf("%s does not start: %v", s.name, err)
		}
	}
}

// crash stops the node dead. Without power, the disk tears and no link is closed.
func (s *server) crash(power bool) {
	if s.node == nil {
		return
	}
	s.logf("%s crashes (power cut: %v)", s.name, power)
	s.node, s.pausedTill = nil, time.Time{}
	if power {
		s.fs = s.fs.Crash(s.rand)
		return
	}
	s.fs = s.fs.Crash(nil)
	for _, other := range s.servers {
		if other != s {
			s.disconnect(other)
		}
	}
}

// stop is a planned stop.
func (s *server) stop() {
	n, handedOver := s.node, false
	s.logf("%s stops", s.name)
	s.do(func() { n.post(func() { n.handOver(func() { handedOver = true }) }) })
	for end := s.now.Add(5 * time.Second); !handedOver && s.node == n && s.now.Before(end); {
		s.run(10 * time.Millisecond)
	}
	s.do(func() { n.post(n.beginClose) })
	for end := s.now.Add(5 * time.Second); n.phase != stopped && s.node == n; s.run(10 * time.Millisecond) {
		if s.now.After(end) {
			s.failf("%s does not stop", s.name)
		}
	}
	if s.node == n {
		s.crash(false)
	}
}

func (s *server) connect(other *server) {
	if l := s.linkTo(other); !l.open && s.node != nil && other.node != nil {
		l.open, other.linkTo(s).open = true, true
		s.do(func() { s.node.PeerUp(other.name) })
		other.do(func() { other.node.PeerUp(s.name) })
	}
}

func (s *server) disconnect(other *server) {
	for _, ends := range [][2]*server{{s, other}, {other, s}} {
		if l := ends[0].linkTo(ends[1]); l.open {
			l.open = false
			l.resets++
			ends[0].do(func() { ends[0].node.PeerDown(ends[1].name) })
		}
	}
}

func (s *server) Send(name string, lane Lane, frame []byte) {
	to := s.server(name)
	l := s.linkTo(to)
	s.history = crc32.Update(s.history, crc32.IEEETable, frame)
	if !l.open || l.cut || s.lossy && s.rand.IntN(10) == 0 {
		return
	}
	delay := 100*time.Microsecond + s.upTo(time.Millisecond<<lane)
	if s.lossy && s.rand.IntN(20) == 0 {
		delay += s.upTo(200 * time.Millisecond)
	}
	if arrival := s.now.Add(delay); arrival.After(l.clear[lane]) {
		l.clear[lane] = arrival
	}
	frame, resets := bytes.Clone(frame), l.resets
	s.at(l.clear[lane], func() {
		if l.resets == resets {
			to.do(func() { to.node.Receive(s.name, frame) })
		}
	})
}

// Complete is that of a config that lists the first three servers as routes.
func (s *server) Complete() bool {
	for _, other := range s.servers[:min(3, len(s.servers))] {
		if other != s && !s.linkTo(other).open {
			return false
		}
	}
	return true
}

// do acts on a running node from outside, and lets its loop respond.
func (s *server) do(action func()) {
	if s.node != nil {
		action()
		s.poke()
	}
}

// later runs an event unless the node has stopped meanwhile.
func (s *server) later(t time.Time, run func()) {
	n := s.node
	s.at(t, func() {
		if s.node == n {
			run()
		}
	})
}

// poke stands in for the loop's goroutine and the workers'.
func (s *server) poke() {
	n, next := s.node, s.pausedTill
	if !s.now.Before(s.pausedTill) {
		turns := 0
		for next = n.turn(); n.woken(); next = n.turn() {
			if turns++; turns > 1000 {
				s.failf("%s spins", s.name)
			}
		}
	}
	if !next.IsZero() && (s.timer.IsZero() || next.Before(s.timer)) {
		if !next.After(s.now) {
			s.failf("%s asks to be woken in the past", s.name)
		}
		s.timer = next
		s.later(next, func() {
			if s.timer.Equal(next) {
				s.timer = time.Time{}
				s.poke()
			}
		})
	}
	for i := range n.workers {
		if !s.working[i] && len(n.workers[i].queue) > 0 {
			s.working[i] = true
			s.later(s.now.Add(max(0, s.stallTill.Sub(s.now))+s.upTo(2*time.Millisecond)), func() {
				then := n.workers[i].take()()
				s.later(s.now.Add(s.upTo(time.Millisecond)), func() {
					s.working[i] = false
					s.do(func() { n.post(then) })
				})
			})
		}
	}
}

// reconcile does what the JetStream shell does when the catalog changes.
func (s *server) reconcile() {
	state := s.node.Catalog().Lock()
	defer s.node.Catalog().Unlock()
	for _, name := range simStreams {
		if entry := state.Stream("A", name); entry != nil {
			s.host(entry)
		}
	}
	for _, id := range s.node.Stored() {
		if state.Deleted(id) {
			s.node.Delete(id)
			delete(s.clients, id)
		}
	}
}

func (s *server) host(entry *catalog.Stream) {
	c := s.clients[entry.ID]
	if c == nil {
		c = new(client)
		c.onLead = func(leading bool) {
			if leading {
				s.logf("%s leads %s", s.name, entry.Config.Name)
				c.submit(setConfig(1, nil), ignore)
				c.submit(putConsumer, ignore)
				c.submit(putQueue, ignore)
			}
		}
		s.clients[entry.ID] = c
	}
	name := entry.Config.Name
	c.stream = s.node.Host(entry.ID, Spec{
		Memory: name == memoryStream, Async: name == asyncStream, Nodes: strings.Fields(entry.Config.Description),
		Founder: entry.Founder, Unstarted: entry.Unstarted, Epoch: entry.Epoch,
	}, c)
}

// traceHandler prints a node's log in simulated time.
type traceHandler struct {
	s     *server
	attrs []slog.Attr
}

func (traceHandler) Enabled(context.Context, slog.Level) bool { return true }
func (h traceHandler) WithGroup(string) slog.Handler          { return h }

func (h traceHandler) WithAttrs(attrs []slog.Attr) slog.Handler { return traceHandler{h.s, attrs} }

func (h traceHandler) Handle(_ context.Context, r slog.Record) error {
	attrs := h.attrs
	r.Attrs(func(a slog.Attr) bool {
		attrs = append(attrs, a)
		return true
	})
	h.s.logf("%s: %s %v", h.s.name, r.Message, attrs)
	return nil
}
