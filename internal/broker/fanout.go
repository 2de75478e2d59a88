package broker

// fanOut puts off a client's messages that go to several clients, so that each
// receiver's share can be written in one piece.
//
// Delivering message by message takes every receiver's lock for every message and
// scatters small writes over all their buffers, and the processor stalls on each. Here a
// delivery is only noted, in the receiver's lane. The messages stay where they were read
// until the lanes are emptied: at the end of the read, when they are full, and before
// anything else the publisher does, which keeps everything in the order it was sent.
//
// Queue groups never come this way, since a member that turns out to have gone must be
// replaced by another.
type fanOut struct {
	messages []Message
	entries  []laneEntry
	lanes    []lane
	// laneOf finds a session's lane by its id. If two sessions collide, each gets a new
	// lane in turn, which is slower but keeps the order.
	laneOf *[4096]uint32
}

// lane is one session's deliveries, as a list through fanOut.entries.
type lane struct {
	session     *Session
	first, last int32
	size        int // at least the bytes of their frames
}

type laneEntry struct {
	sub           *Subscription
	message, next int32 // next is 0 at the end of a lane
}

// The lanes are emptied at these bounds, which keep them in the processor's cache.
const (
	maxLaneEntries = 1 << 15
	maxLaneSize    = 192 << 10
)

// putOff is follow for a route that leads only to clients' plain subscriptions.
func (b *Batch) putOff(r *route, m *Message) (receivers int) {
	f := &b.fanOut
	if f.laneOf == nil {
		f.laneOf = new([4096]uint32)
	}
	message, size, full := int32(len(f.messages)), m.frameSize(), false
	f.messages = append(f.messages, *m)
	for _, sub := range r.subs {
		s := sub.session
		if s == m.noEcho {
			continue
		}
		receivers++
		entry, at := int32(len(f.entries)), &f.laneOf[s.id%uint64(len(f.laneOf))]
		f.entries = append(f.entries, laneEntry{sub: sub, message: message})
		if int(*at) < len(f.lanes) && f.lanes[*at].session == s {
			f.entries[f.lanes[*at].last].next = entry
		} else {
			*at = uint32(len(f.lanes))
			f.lanes = append(f.lanes, lane{session: s, first: entry})
		}
		l := &f.lanes[*at]
		l.last, l.size = entry, l.size+size+len(sub.sid)
		if full = full || l.size > maxLaneSize; full && l.size > 2*size+maxLaneSize {
			b.emptyLanes() // one client has very many subscriptions that match
			f.messages, message, full = append(f.messages, *m), 0, false
		}
	}
	if full || len(f.entries) >= maxLaneEntries {
		b.emptyLanes()
	}
	return receivers
}

// catchUp makes the deliveries that were put off.
func (b *Batch) catchUp() {
	if len(b.fanOut.messages) > 0 {
		b.emptyLanes()
	}
}

func (b *Batch) emptyLanes() {
	f := &b.fanOut
	for _, l := range f.lanes {
		s := l.session
		buf := s.conn.Reserve(l.size)
		if buf == nil {
			continue
		}
		for e := &f.entries[l.first]; ; e = &f.entries[e.next] {
			if !e.sub.ended.Load() {
				buf = s.appendMessage(buf, b, e.sub, &f.messages[e.message])
			}
			if e.next == 0 {
				break
			}
		}
		s.commit(b, buf)
	}
	clear(f.messages)
	clear(f.lanes)
	f.messages, f.entries, f.lanes = f.messages[:0], f.entries[:0], f.lanes[:0]
}
