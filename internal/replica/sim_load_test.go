package replica

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// These two promise nothing across a crash, but their replicas must still agree.
const memoryStream, asyncStream = "M", "Y"

var simStreams = []string{"A", "B", memoryStream, asyncStream}

func ignore(stream.Outcome, error) {}

func putConsumer(b *stream.Batch) {
	config := &jsapi.ConsumerConfig{Name: "C", Durable: "C", AckPolicy: jsapi.AckExplicit, AckWait: time.Second, MaxDeliver: 3, MaxAckPending: 20}
	b.PutConsumer(config, jsapi.ConsumerAction(0), 0)
}

// ledger is what clients have been told about one stream.
type ledger struct {
	name      string
	id        GroupID
	confirmed map[uint64]string
	last      uint64
	deleting  map[uint64]bool // true once the deletion is confirmed
	sent      int
}

func (l *ledger) durable() bool { return l.name != memoryStream && l.name != asyncStream }

var noQuota = catalog.Quota{Streams: -1, Account: -1, Node: -1}

// leader returns the first server that takes a group's commands, or nil.
func (w *world) leader(id GroupID) *server {
	for _, s := range w.servers {
		if g := s.group(id); g != nil && g.Leader() == s.name {
			return s
		}
	}
	return nil
}

func (s *server) group(id GroupID) *group {
	if s.node == nil {
		return nil
	}
	return s.node.group(id)
}

func (s *server) propose(c catalog.Command) {
	c.Quota = noQuota
	s.do(func() { s.node.Catalog().Propose(c.Encode(), func(catalog.Result, error) {}) })
}

func (s *server) entry(name string) *catalog.Stream { return s.node.catalog.state.Stream("A", name) }

// placed keeps a stream's nodes in its description, so that a test chooses them and not the catalog.
func placed(name string, nodes []string) *jsapi.StreamConfig {
	return &jsapi.StreamConfig{Name: name, Description: strings.Join(nodes, " ")}
}

// plan describes a new stream on the named nodes, the first of which founds it.
func (w *world) plan(name string, nodes ...string) (*ledger, catalog.Command) {
	l := &ledger{name: name, id: randomID(w.rand.Uint64()), confirmed: map[uint64]string{}, deleting: map[uint64]bool{}}
	entry := catalog.Stream{ID: l.id, Account: "A", Config: placed(name, nodes)}
	if len(nodes) > 0 {
		entry.Founder, entry.Unstarted = w.server(nodes[0]).node.run, true
	}
	return l, catalog.Command{Op: catalog.Create, Stream: entry}
}

// create adds such a stream, and waits until it has a leader.
func (w *world) create(name string, nodes ...string) *ledger {
	l, create := w.plan(name, nodes...)
	w.await(10*time.Second, "a stream is created", func() error {
		if s := w.leader(CatalogID); s != nil && s.entry(name) == nil {
			s.propose(create)
		}
		if w.leader(l.id) == nil {
			return errors.New("it has no leader")
		}
		return nil
	})
	return l
}

// place asks for a stream to move, if the catalog has a leader.
func (w *world) place(l *ledger, nodes ...string) {
	if s := w.leader(CatalogID); s != nil {
		w.logf("%s is to be on %v", l.name, nodes)
		entry := *s.entry(l.name)
		entry.Config = placed(l.name, nodes)
		s.propose(catalog.Command{Op: catalog.Update, Stream: entry})
	}
}

// submit sends a command to a server, which may or may not think that it leads.
func (s *server) submit(l *ledger, add func(*stream.Batch), done outcome) {
	if c := s.clients[l.id]; s.node != nil && c != nil {
		s.do(func() { c.submit(add, done) })
	}
}

func (s *server) publish(l *ledger) {
	l.sent++
	payload := fmt.Sprintf("%s-%d-%s", l.name, l.sent, strings.Repeat("x", s.rand.IntN(300)))
	name := []byte{'s', '.', "xyzw"[l.sent%4]}
	s.submit(l, func(b *stream.Batch) { b.Publish(name, nil, []byte(payload)) }, func(o stream.Outcome, err error) {
		if err != nil || o.Err != nil {
			return
		}
		if l.confirmed[o.Seq] != "" && l.durable() {
			s.failf("%s gave sequence %d of %s to a second message", s.name, o.Seq, l.name)
		}
		l.confirmed[o.Seq], l.last = payload, max(l.last, o.Seq)
	})
}

// read checks that a barrier on any node waits for all that was confirmed before it.
func (s *server) read(l *ledger) {
	c, want := s.clients[l.id], l.last
	if s.node == nil || c == nil || !l.durable() {
		return
	}
	s.do(func() {
		c.stream.Barrier(func(err error) {
			defer c.stream.Unlock()
			if got := c.stream.Lock().LastSeq(); err == nil && got < want {
				s.failf("%s read %s up to %d after %d was confirmed", s.name, l.name, got, want)
			}
		})
	})
}

// act does one random thing that a client might, on every server that claims to lead.
func (w *world) act(l *ledger) {
	w.servers[w.rand.IntN(len(w.servers))].read(l)
	for _, s := range w.servers {
		g := s.group(l.id)
		if g == nil || !g.Leading() {
			continue
		}
		if q := g.machine.(*Stream).current().Consumer("Q"); q != nil && w.rand.IntN(2) == 0 {
			s.work(l, q)
		}
		seq := l.last - min(l.last, w.rand.Uint64N(20))
		switch consumer := g.machine.(*Stream).current().Consumer("C"); {
		case w.rand.IntN(10) == 0 && l.confirmed[seq] != "" && !l.deleting[seq]:
			l.deleting[seq] = false
			s.submit(l, func(b *stream.Batch) { b.DeleteMsg(seq, seq%8 == 0) }, func(o stream.Outcome, err error) {
				l.deleting[seq] = l.deleting[seq] || err == nil && o.Err == nil
			})
		case w.rand.IntN(5) == 0 && consumer != nil:
			s.submit(l, func(b *stream.Batch) {
				b.Deliver(consumer.ID(), stream.Demand{MaxMsgs: 5})
				b.Ack(consumer.ID(), seq)
			}, ignore)
		default:
			for range 1 + w.rand.IntN(3) {
				s.publish(l)
			}
		}
	}
}

// settled returns nil if a group has a leader, exactly its wanted members, and all of them whole.
func (w *world) settled(id GroupID) error {
	leader := w.leader(id)
	if leader == nil {
		return errors.New("it has no leader")
	}
	g := leader.group(id)
	members, wanted := g.rep.members(), g.wanted()
	if members.voters(nil) != len(wanted) || len(members.Members) != len(wanted) || g.rep.changing {
		return fmt.Errorf("its members are %v, not %v", members.Members, wanted)
	}
	for _, s := range w.servers {
		if s.node == nil {
			continue
		}
		there, m := s.group(id), members.on(s.name)
		switch {
		case there == nil || !slices.Equal(there.spec.Nodes, g.spec.Nodes) || there.Leader() != leader.name:
			return fmt.Errorf("%s has not heard of it or of its leader", s.name)
		case m == nil && !slices.Contains(wanted, s.name) && there.rep == nil:
		case m == nil || !slices.Contains(wanted, s.name):
			return fmt.Errorf("%s is on the wrong side of %v", s.name, members.Members)
		case there.rep == nil || there.rep.id != m.ID || there.rep.raft == nil || !there.rep.whole():
			return fmt.Errorf("%s has no sound replica", s.name)
		case there.rep.members().Index != members.Index || len(members.Members) > 1 && (there.rep.scrub.pass != nil || !there.rep.scrub.due.After(w.now)):
			return fmt.Errorf("%s is behind, or has yet to scrub", s.name)
		}
	}
	return nil
}

// agreed returns nil if the group is settled, and every replica has applied the same entries.
func (w *world) agreed(id GroupID) error {
	if err := w.settled(id); err != nil {
		return err
	}
	leader := w.leader(id).group(id)
	for _, s := range w.servers {
		g := s.group(id)
		switch {
		case g == nil || g.rep == nil:
		case g.rep.at.Index != leader.rep.log.last():
			return fmt.Errorf("%s has applied %d of %d entries", s.name, g.rep.at.Index, leader.rep.log.last())
		case g.machine.digest() != leader.machine.digest():
			w.failf("the state of %s on %s differs from the leader's", groupName(id), s.name)
		}
	}
	return nil
}

// confirmOne waits until a stream confirms a new message, and returns how long that took.
func (w *world) confirmOne(l *ledger, limit time.Duration) time.Duration {
	confirmed := false
	return w.await(limit, l.name+" takes writes", func() error {
		if confirmed {
			return nil
		}
		for _, s := range w.servers {
			s.submit(l, publish("probe"), func(o stream.Outcome, err error) { confirmed = confirmed || err == nil && o.Err == nil })
		}
		return errors.New("none was confirmed")
	})
}

// verify checks that a stream makes progress, that its replicas agree, and that
// each has everything that was confirmed.
func (w *world) verify(l *ledger) {
	w.await(time.Minute, "the catalog is whole", func() error { return w.agreed(CatalogID) })
	w.confirmOne(l, 30*time.Second)
	w.await(2*time.Minute, l.name+" is whole", func() error { return w.agreed(l.id) })
	var first map[uint64]string
	for _, s := range w.servers {
		if g := s.group(l.id); g == nil || g.rep == nil {
			continue
		}
		got, err := contents(s.clients[l.id].stream)
		if first == nil {
			first = got
		}
		if err != nil || !maps.Equal(got, first) {
			w.failf("the messages of %s on %s differ from the others': %v", l.name, s.name, err)
		}
		if letter := doubledLetter(got); letter != "" {
			w.failf("%s has %s of %s twice", s.name, letter, l.name)
		}
		if !l.durable() {
			continue
		}
		for _, seq := range slices.Sorted(maps.Keys(l.confirmed)) {
			deleted, deleting := l.deleting[seq]
			if deleted && got[seq] != "" {
				w.failf("%s has message %d of %s, which was deleted", s.name, seq, l.name)
			} else if got[seq] != l.confirmed[seq] && (!deleting || got[seq] != "") {
				w.failf("%s has lost message %d of %s, which was confirmed", s.name, seq, l.name)
			}
		}
	}
}
