package jetstream

import (
	"bytes"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
)

// Every node has a door to every stream. It takes what the node's own clients
// send the stream: publishes, acknowledgements and requests. On the leader the
// door stands open, and costs one atomic load. Elsewhere it gathers what one read
// of a connection brought and offers that to the leader in one frame. While there
// is no leader it holds the messages, and after holdLimit it refuses them.
//
// A change of leader must neither lose nor reorder what a client has pipelined.
// If the old leader passed late arrivals on, the client's next messages would
// overtake them on the direct way. So it returns them, and having returned one it
// returns all that follow in the same spell. The door then sends a fence after its
// last offer, waits for that to come back, and only then starts a new spell with
// the returned messages in front. If the old leader is dead or cut off, what it
// was offered has an unknown outcome; it is never offered again, and its senders
// time out.

const (
	// holdLimit outlasts an election, and ends before clients give up by default.
	holdLimit = 3 * time.Second
	// fencePatience is how long a live node is given to answer a fence.
	fencePatience = 2 * time.Second
	// doorRetry is how often a door that holds something tries again.
	doorRetry = 10 * time.Millisecond
	// A stay at the door is over once nothing has had to wait for so long.
	calmAfter = 500 * time.Millisecond

	// Past pauseHeld bytes publishers are paused, and past maxHeld they are refused.
	pauseHeld = 1 << 20
	maxHeld   = 32 << 20
)

type door struct {
	h     *hosted
	gates [relay.Kinds]gate
	open  atomic.Bool // this node leads and nothing waits; set under mu

	mu      sync.Mutex
	waiting *[]byte        // a run; nil if there is none
	sender  *broker.Origin // of its last message
	room    chan struct{}  // closed when it has gone; nil if nobody is paused
	busy    bool           // a goroutine is serving or refusing what waited before

	target   string // the node that has had offers in this spell, if any
	spell    uint64
	fenced   time.Time // when the fence was sent; zero if none is out
	returned []byte
	pulls    map[puller]string // the reply subject of the latest pull in this spell
	gaveUp   bool              // some of those were refused

	leaderless       time.Time // since when; zero while a leader is known
	stuck, lastStuck time.Time // the first and the latest time that a run could not go
	alarm            alarm
}

// gate is a door's subscription for one kind of message.
type gate struct {
	door *door
	kind relay.Kind
}

var runs = sync.Pool{New: func() any { return new([]byte) }}

func (d *door) init(h *hosted) {
	d.h, d.spell, d.leaderless = h, rand.Uint64(), time.Now()
	for kind := range relay.Kinds {
		d.gates[kind] = gate{d, kind}
	}
}

// Deliver takes a message that was published on this node.
func (g *gate) Deliver(out *broker.Batch, m *broker.Message) {
	switch {
	case g.kind != relay.Publish && m.Lent(): // only this node can tell
		out.Decline()
		return
	case g.kind == relay.Publish && needsVetting(m):
		s := getScratch()
		defer s.release()
		if m = g.door.h.vet(m, s); m == nil {
			out.Decline()
			return
		}
	}
	if m.Traced() && g.door.enterTraced(out, m) {
		return
	}
	if g.kind == relay.Ack && len(m.Reply) > 0 && bytes.Contains(m.Payload, []byte("+NXT")) {
		g.door.h.service.pulling(m.Origin)
	}
	g.door.enter(out, g.kind, m, func() { g.door.h.take(out, g.kind, m) })
}

// enter has m served here if this node leads, and otherwise sees that it reaches
// the leader. serve declines what it finds that it cannot take.
func (d *door) enter(out *broker.Batch, kind relay.Kind, m *broker.Message, serve func()) {
	if d.open.Load() {
		if out.Taken(serve) {
			return
		}
		if d.h.leads() {
			out.Decline()
			return
		}
	}
	// Only this node knows what the sender listens to.
	if kind != relay.Request && !mayAnswer(m) {
		unanswered := *m
		unanswered.Reply, m = nil, &unanswered
	}
	d.hold(out, kind, m)
}

// hold puts m in line. It goes on when the batch ends.
func (d *door) hold(out *broker.Batch, kind relay.Kind, m *broker.Message) {
	d.mu.Lock()
	if d.waiting == nil {
		d.waiting, _ = runs.Get().(*[]byte)
	}
	full := len(*d.waiting) > maxHeld
	if !full {
		d.open.Store(false)
		if d.sender != m.Origin {
			d.sender, *d.waiting = m.Origin, d.h.service.appendSender(*d.waiting, m.Origin)
		}
		record := relay.Message{Kind: kind, Imported: m.Imported, Subject: m.Subject, Reply: m.Reply, Header: m.Header, Payload: m.Payload}
		*d.waiting = record.Append(*d.waiting)
		if kind == relay.Request {
			d.notePull(m)
		}
	}
	d.mu.Unlock()
	if full {
		d.h.refuse(out, kind, m, d.h.noLeader())
	}
	out.AtEnd(d)
}

// EndBatch sends on what one read of a connection brought.
func (d *door) EndBatch(out *broker.Batch) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.advance(out)
	if d.waiting != nil && len(*d.waiting) > pauseHeld {
		if d.room == nil {
			d.room = make(chan struct{})
		}
		out.Hold(d.room)
	}
}

// ring looks again at who leads.
func (d *door) ring() {
	d.change(func() {
		if leader := d.h.group.Leader(); leader != "" {
			d.leaderless = time.Time{}
			if d.gaveUp {
				d.endPulls()
			}
		} else if d.leaderless.IsZero() {
			d.leaderless = time.Now()
		}
	})
}

// change calls f under the lock, and then moves what can move.
func (d *door) change(f func()) {
	out := d.h.service.broker.NewBatch()
	defer out.Close()
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	d.advance(out)
}

// advance needs d.mu. It publishes nothing, since that might lead back here.
func (d *door) advance(out *broker.Batch) {
	h, leader := d.h, d.h.group.Leader()
	if d.target != "" && (d.target != leader || !d.fenced.IsZero()) {
		d.fence(out)
	}
	switch {
	case d.busy:
		return
	case !d.fenced.IsZero():
	case d.waiting == nil:
		d.open.Store(h.leads())
		return
	case h.gone.Load():
		d.work(func(out *broker.Batch, run []byte) []byte { return h.refuseAll(out, run, nil) })
		return
	case h.leads():
		d.work(h.takeAll)
		return
	case leader != "" && leader != h.service.name && h.service.offer(out, leader, d):
		d.target = leader
		recycleRun(d.takeWaiting())
		return
	}
	now := time.Now()
	if d.waiting != nil && d.overdue(now) && d.fenced.IsZero() {
		d.giveUp()
	} else if h.service.life.Err() == nil {
		d.alarm.set(now.Add(doorRetry), now, d)
	}
}

func (d *door) giveUp() {
	d.gaveUp = true
	d.work(func(out *broker.Batch, run []byte) []byte { return d.h.refuseAll(out, run, d.h.noLeader()) })
}

// overdue notes that a run cannot go now, and reports whether it has been so for too long.
func (d *door) overdue(now time.Time) bool {
	if now.Sub(d.lastStuck) > calmAfter {
		d.stuck = now
	}
	d.lastStuck = now
	return now.Sub(d.stuck) > holdLimit || d.longLeaderless()
}

func (d *door) longLeaderless() bool {
	return !d.leaderless.IsZero() && time.Since(d.leaderless) > holdLimit && d.h.group.Leader() == ""
}

// abandoned reports whether the stream has been without a leader for longer than an election takes.
func (d *door) abandoned() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.longLeaderless()
}

// fence starts to end the spell, or ends it if no answer can be expected.
func (d *door) fence(out *broker.Batch) {
	s, now := d.h.service, time.Now()
	if d.fenced.IsZero() {
		d.fenced = now
		s.carry(out, d.target, relay.Head{Step: relay.Fence, Stream: d.h.group.ID(), Spell: d.spell}, nil)
	}
	if !s.isUp(d.target) || now.Sub(d.fenced) > fencePatience {
		d.endPulls()
		d.endSpell()
	}
}

func (d *door) endSpell() {
	d.putBack(d.returned)
	d.target, d.fenced, d.returned, d.pulls = "", time.Time{}, nil, nil
	d.spell++
}

// hear takes the answer of the node that had offers.
func (d *door) hear(out *broker.Batch, head relay.Head, run []byte) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if head.Spell != d.spell || d.target == "" {
		return // too late: later messages have gone ahead
	}
	if head.Step == relay.Return {
		d.returned = append(d.returned, run...)
		d.fence(out)
		d.advance(out)
		return
	}
	stale := d.target == d.h.group.Leader()
	d.endSpell()
	switch now := time.Now(); {
	case !stale:
		d.advance(out)
	case d.waiting != nil && !d.busy && d.overdue(now):
		d.giveUp()
	default: // the news of its successor is on its way
		d.alarm.set(now.Add(doorRetry), now, d)
	}
}

// work has a goroutine deal with what waits. What f returns goes back to the front.
func (d *door) work(f func(out *broker.Batch, run []byte) (left []byte)) {
	run := d.takeWaiting()
	d.busy = true
	d.h.service.workers.start(func() {
		out := d.h.service.broker.NewBatch()
		left := f(out, *run)
		if resume := out.Flush(); resume != nil {
			_, _ = await(d.h.service, resume) // what waits behind goes on in any case
		}
		out.Close()
		recycleRun(run)
		d.change(func() {
			d.putBack(left)
			d.busy = false
		})
	})
}

func (d *door) takeWaiting() *[]byte {
	run := d.waiting
	d.waiting, d.sender = nil, nil
	if d.room != nil {
		close(d.room)
		d.room = nil
	}
	return run
}

// putBack keeps run, and puts it ahead of all that waits.
func (d *door) putBack(run []byte) {
	if len(run) == 0 {
		return
	}
	if d.waiting != nil {
		run = append(run, *d.waiting...)
	}
	d.waiting = new(run)
	d.open.Store(false)
}

func recycleRun(run *[]byte) {
	if cap(*run) <= 2*pauseHeld {
		*run = (*run)[:0]
		runs.Put(run)
	}
}

// clearOf reports whether the door has nothing more to do with a node that is
// leaving, unless that node still leads.
func (d *door) clearOf(node string) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if node == d.h.service.name {
		return !d.busy && d.waiting == nil && d.fenced.IsZero()
	}
	return d.target != node || len(d.h.setup.Load().Nodes) <= 1 && d.h.group.Leader() == node
}
