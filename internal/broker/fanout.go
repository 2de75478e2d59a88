package broker

import "slices"

// fanOut puts off a client's messages that go to several clients, so that each
// receiver's share can be written in one piece.
//
// Delivering message by message takes every receiver's lock for every message and
// scatters small writes over all their buffers, and the processor stalls on each. Here
// each run of messages with one route is only noted, in each receiver's lane. The
// messages stay where they were read until the lanes are emptied: at the end of the read,
// when they are full, and before anything else the publisher does, which keeps everything
// in the order it was sent.
//
// Queue groups never come this way, since a member that turns out to have gone must be
// replaced by another.
type fanOut struct {
	messages []Message
	open     *route // of messages[openFrom:], which are in no lane yet
	openFrom int32

	entries []laneEntry
	lanes   []lane
	// laneOf finds a session's lane by its id. If two sessions collide, each gets a new
	// lane in turn, which is slower but keeps the order.
	laneOf *[4096]uint32
}

// lane is one session's deliveries, as a list through fanOut.entries.
type lane struct {
	session     *Session
	first, last int32
}

// laneEntry says that sub gets messages[from:to].
type laneEntry struct {
	sub      *Subscription
	from, to int32
	next     int32 // noEntry at the end of a lane
}

const noEntry = -1

// The lanes are emptied at these bounds, which keep them in the processor's cache.
const (
	maxPutOff      = 512
	maxLaneEntries = 1 << 14
)

// putOff is follow for a route that leads only to clients' plain subscriptions. It
// reports whether anyone will get m.
func (b *Batch) putOff(r *route, m *Message) bool {
	f := &b.fanOut
	if f.open != r {
		f.closeRun()
	}
	if len(f.messages) == maxPutOff || len(f.entries) >= maxLaneEntries {
		b.emptyLanes()
	}
	if f.open == nil {
		f.open, f.openFrom = r, int32(len(f.messages))
		r.inUse++
	}
	f.messages = append(f.messages, *m)
	return slices.ContainsFunc(r.subs, func(sub *Subscription) bool { return sub.session != m.noEcho })
}

// closeRun enters the open run in the lanes of its receivers.
func (f *fanOut) closeRun() {
	r := f.open
	if r == nil {
		return
	}
	if f.laneOf == nil {
		f.laneOf = new([4096]uint32)
	}
	publisher := f.messages[f.openFrom].noEcho
	for _, sub := range r.subs {
		s := sub.session
		if s == publisher {
			continue
		}
		entry, at := int32(len(f.entries)), &f.laneOf[s.id%uint64(len(f.laneOf))]
		f.entries = append(f.entries, laneEntry{sub: sub, from: f.openFrom, to: int32(len(f.messages)), next: noEntry})
		if int(*at) < len(f.lanes) && f.lanes[*at].session == s {
			l := &f.lanes[*at]
			f.entries[l.last].next, l.last = entry, entry
		} else {
			*at = uint32(len(f.lanes))
			f.lanes = append(f.lanes, lane{session: s, first: entry, last: entry})
		}
	}
	r.inUse--
	f.open = nil
}

// catchUp makes the deliveries that were put off.
func (b *Batch) catchUp() {
	if len(b.fanOut.messages) > 0 {
		b.emptyLanes()
	}
}

func (b *Batch) emptyLanes() {
	f := &b.fanOut
	f.closeRun()
	for _, l := range f.lanes {
		b.emptyLane(l)
	}
	clear(f.messages)
	clear(f.lanes)
	f.messages, f.entries, f.lanes = f.messages[:0], f.entries[:0], f.lanes[:0]
}

// emptyLane writes one session's deliveries. If several of its subscriptions share a
// run, all get one message before any gets the next.
func (b *Batch) emptyLane(l lane) {
	var (
		s, entries = l.session, b.fanOut.entries
		buf        []byte // the connection's lock is held unless it is nil
	)
	for at := l.first; at != noEntry; {
		first, run := at, entries[at]
		for i := run.from; i < run.to; i++ {
			m := &b.fanOut.messages[i]
			for at = first; at != noEntry && entries[at].from == run.from; at = entries[at].next {
				sub := entries[at].sub
				if size := m.frameSize() + len(sub.sid); cap(buf)-len(buf) < size {
					if buf != nil {
						s.commit(b, buf)
					}
					if buf = s.conn.Reserve(size); buf == nil {
						return
					}
				}
				if !sub.ended.Load() {
					buf = s.appendMessage(buf, b, sub, m)
				}
			}
		}
	}
	s.commit(b, buf)
}
