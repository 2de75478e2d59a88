package stream

import (
	"bytes"
	"maps"
	"math/bits"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// order lets a consumer have one unacknowledged message for each key.
//
// The consumer reads on through the stream as any other does. A message whose
// key is taken is passed over, and is then parked: behind the consumer's position,
// yet never delivered. Parked messages are not listed. A key has only its first,
// the head, and their number, because all of the key's messages from the head up
// to the position are parked. So a backlog of any length takes the same memory,
// and checkpoints. The next head is found when it is needed: by the index's link
// from a message to the next on its subject or, for keys that span subjects, by
// a scan that fills a short list for every key it meets.
//
// A message's key can only be read while the message is in the stream. So unlike
// other consumers, which catch up later, an ordered one hears of a removal first.
type order struct {
	c      *Consumer
	keys   map[string]*key // some are idle, and kept because they are likely to come again
	tidyAt int
	parked uint64
	// recent finds a key by a subject's number, without the cache misses of reading and hashing its name.
	recent     []recentKey
	warmedFrom uint64

	ready    flat.Heap // the heads of keys that are ready; some are out of date
	numReady int
	name     []byte
}

type key struct {
	taken   int      // its flights, but for those behind; more than one only if they predate the order
	behind  []uint64 // flights that were revived while it was taken, in order
	head    uint64
	waiting uint64 // parked messages, with the head

	// ahead lists parked messages after the head, some perhaps removed: all that
	// lie below scanned or, if that is 0, all there are.
	ahead   []uint64
	scanned uint64
}

type recentKey struct {
	key     *key
	subject index.SubjectID
	edition uint64 // of the subjects' numbers
}

const (
	maxRecent   = 1 << 16
	maxAhead    = 256
	maxIdleKeys = 1 << 14
)

func (k *key) ready() bool { return k.taken == 0 && k.head != 0 }

func (k *key) idle() bool { return k.taken == 0 && k.head == 0 }

// keyName returns the key of a subject, which is valid until the next call. A token that it lacks counts as empty.
func (o *order) keyName(subject []byte) []byte {
	positions := o.c.queue.KeyTokens
	if positions == nil {
		return subject
	}
	name, at := o.name[:0], 0
	for _, position := range positions {
		var token []byte
		for ; at < position; at++ {
			if end := bytes.IndexByte(subject, '.'); end >= 0 {
				token, subject = subject[:end], subject[end+1:]
			} else {
				token, subject = subject, nil
			}
		}
		name = append(append(name, token...), '.')
	}
	o.name = name
	return name[:len(name)-1]
}

// find returns m's key, or nil if that is idle and forgotten.
func (o *order) find(m index.Ref) *key {
	msgs, subject := &o.c.stream.msgs, m.Subject()
	r := o.slot(subject)
	if r.key == nil || r.subject != subject || r.edition != msgs.Edition() {
		*r = recentKey{o.keys[string(o.keyName(msgs.Name(subject)))], subject, msgs.Edition()}
	}
	return r.key
}

// slot returns the subject's place in recent, which grows with the keys.
func (o *order) slot(subject index.SubjectID) *recentKey {
	if len(o.recent) <= len(o.keys) && len(o.recent) < maxRecent {
		o.recent = make([]recentKey, min(1<<bits.Len(uint(len(o.keys))), maxRecent))
	}
	return &o.recent[int(subject)&(len(o.recent)-1)]
}

// keyOf returns m's key. An idle one is valid until the next call.
func (o *order) keyOf(m index.Ref) *key {
	k := o.find(m)
	if k == nil {
		if len(o.keys) >= o.tidyAt {
			maps.DeleteFunc(o.keys, func(_ string, k *key) bool { return k.idle() })
			o.tidyAt, o.recent = 2*len(o.keys)+maxIdleKeys, nil
		}
		k = new(key)
		o.keys[string(o.keyName(o.c.stream.msgs.Name(m.Subject())))] = k
	}
	return k
}

// changed files a key that was ready or not before it changed.
func (o *order) changed(k *key, wasReady bool) {
	if o.numReady += int(flag(k.ready())) - int(flag(wasReady)); !k.ready() {
		return
	}
	if o.ready.Push(flat.Timer{Seq: k.head}); len(o.ready) > 2*o.numReady+64+len(o.keys)/8 {
		o.listReady()
	}
}

func (o *order) listReady() {
	o.ready, o.parked = o.ready[:0], 0
	for _, k := range o.keys {
		if o.parked += k.waiting; k.ready() {
			o.ready.Push(flat.Timer{Seq: k.head})
		}
	}
	o.numReady = len(o.ready)
}

// firstReady returns the oldest parked message whose key is free, and that key; or nil.
func (o *order) firstReady() (index.Ref, *key) {
	for ; o.numReady > 0; o.ready.Pop() {
		if m, ok := o.c.stream.msgs.Get(o.ready[0].Seq); ok {
			if k := o.find(m); k != nil && k.ready() && k.head == m.Seq() {
				return m, k
			}
		}
	}
	o.ready = o.ready[:0]
	return index.Ref{}, nil
}

// park holds back the message at seq, whose key is taken.
func (o *order) park(k *key, seq uint64) {
	o.parked++
	switch k.waiting++; {
	case k.head == 0:
		k.head = seq
	case k.scanned != 0 || o.c.queue.KeyTokens == nil:
	case len(k.ahead) < maxAhead:
		k.ahead = append(k.ahead, seq)
	default:
		k.scanned = seq
	}
}

// holds reports whether m, which passes the consumer's filters, is parked.
func (o *order) holds(m index.Ref) bool {
	if o.parked == 0 || m.Seq() >= o.c.next || o.c.foreign(m.Seq()) {
		return false
	}
	k := o.find(m)
	return k != nil && k.head != 0 && k.head <= m.Seq()
}

// unpark counts a parked message out, while it is still in the stream.
func (o *order) unpark(k *key, m index.Ref) {
	o.parked--
	if k.waiting--; k.waiting == 0 {
		k.head, k.ahead, k.scanned = 0, nil, 0
	} else if k.head == m.Seq() {
		k.head = o.after(k, m)
	}
}

// after returns the parked message that follows the head. There is one.
func (o *order) after(k *key, head index.Ref) uint64 {
	msgs := &o.c.stream.msgs
	if o.c.queue.KeyTokens == nil {
		seq := msgs.After(head)
		for o.c.foreign(seq) {
			head, _ = msgs.Get(seq)
			seq = msgs.After(head)
		}
		return seq
	}
	for len(k.ahead) > 0 && !msgs.Has(k.ahead[0]) {
		k.ahead = k.ahead[1:]
	}
	if len(k.ahead) == 0 {
		o.scan(k)
	}
	seq := k.ahead[0]
	k.ahead = k.ahead[1:]
	return seq
}

// scan fills the list of one key, and on the way those of the keys that have got at least as far.
func (o *order) scan(wanted *key) {
	from := wanted.scanned
	o.passedFrom(from, func(k *key, seq uint64) bool {
		if from <= k.scanned && k.scanned <= seq && len(k.ahead) < maxAhead {
			k.ahead, k.scanned = append(k.ahead, seq), seq+1
		}
		return uint64(len(wanted.ahead)) < min(wanted.waiting, maxAhead)
	})
}

// passedFrom visits the consumer's messages from seq up to its position, if their keys have a backlog.
func (o *order) passedFrom(seq uint64, visit func(k *key, seq uint64) bool) {
	c, msgs := o.c, &o.c.stream.msgs
	for m := range msgs.From(seq) {
		if m.Seq() >= c.next {
			return
		}
		if k := o.find(m); k != nil && k.head != 0 && c.Matches(msgs.Name(m.Subject())) && !c.foreign(m.Seq()) && !visit(k, m.Seq()) {
			return
		}
	}
}

// take gives a free key to m, which is about to be delivered.
func (o *order) take(k *key, m index.Ref) {
	wasReady := k.ready()
	if k.taken++; wasReady {
		o.unpark(k, m)
	}
	o.changed(k, wasReady)
}

// admit takes in the flight of a revived message, and returns the stage that it starts in.
func (o *order) admit(m index.Ref) stage {
	k := o.keyOf(m)
	if k.taken > 0 {
		i, _ := slices.BinarySearch(k.behind, m.Seq())
		k.behind = slices.Insert(k.behind, i, m.Seq())
		return behind
	}
	wasReady := k.ready()
	k.taken++
	o.changed(k, wasReady)
	return due
}

// release frees the key of a flight that has just ended, or passes it to the next flight.
func (o *order) release(seq uint64, was stage) {
	m, _ := o.c.stream.msgs.Get(seq)
	switch k := o.find(m); {
	case was == behind:
		k.behind = slices.DeleteFunc(k.behind, func(other uint64) bool { return other == seq })
	case k.taken == 1 && len(k.behind) > 0:
		next := o.c.unacked.find(k.behind[0])
		k.behind = k.behind[1:]
		o.c.move(next, due, next.at)
	default:
		k.taken--
		o.changed(k, false)
	}
}

// forewarn tells the ordered consumers of a message that is about to leave the stream.
func (s *State) forewarn(m index.Ref) {
	for _, c := range s.ordered {
		f := c.unacked.find(m.Seq())
		if f == nil && (!c.order.holds(m) || !c.Matches(s.msgs.Name(m.Subject()))) {
			continue
		}
		c.catchUp()
		if c.changed(); f != nil {
			c.lose(m.Seq())
			continue
		}
		k := c.order.find(m)
		wasReady := k.ready()
		c.order.unpark(k, m)
		c.order.changed(k, wasReady)
	}
}

// forewarnAll is forewarn for every message.
func (s *State) forewarnAll() {
	for _, c := range s.ordered {
		c.catchUp()
		c.changed()
		c.order = nil
		c.loseIf(func(uint64) bool { return true })
		c.order = newOrder(c)
	}
}

// newOrder returns an order in which c's flights have their keys, and nothing is parked.
func newOrder(c *Consumer) *order {
	o := &order{c: c, keys: map[string]*key{}, tidyAt: maxIdleKeys}
	for f := range c.unacked.all() {
		m, _ := c.stream.msgs.Get(f.seq)
		if k := o.keyOf(m); f.stage == behind {
			k.behind = append(k.behind, f.seq)
		} else {
			k.taken++
		}
	}
	return o
}

// endOrder drops c's order, and returns its heads for beginOrder.
func (c *Consumer) endOrder() (heads []uint64) {
	if c.order != nil {
		heads, c.order = c.order.heads(), nil
		c.stream.ordered = slices.DeleteFunc(c.stream.ordered, func(other *Consumer) bool { return other == c })
	}
	return heads
}

// beginOrder gives c an order if its settings ask for one. The key of each of
// heads has its messages parked from there on. Every flight must be of a live message.
func (c *Consumer) beginOrder(heads []uint64) {
	if !c.queue.Ordered {
		return
	}
	o, s := newOrder(c), c.stream
	c.order, s.ordered = o, append(s.ordered, c)
	for f := range c.unacked.all() { // the flight that one was behind may have gone while there was no order
		m, _ := s.msgs.Get(f.seq)
		if k := o.find(m); k.taken == 0 {
			k.taken, k.behind = 1, k.behind[1:]
			c.move(f, due, f.at)
		}
	}
	if len(heads) == 0 {
		return
	}
	for _, seq := range heads {
		if m, ok := s.msgs.Get(seq); ok {
			o.keyOf(m).head = seq
		}
	}
	o.passedFrom(slices.Min(heads), func(k *key, seq uint64) bool {
		if seq >= k.head && c.flight(seq) != nil {
			k.head, k.waiting = seq, 0 // no real head lies before a delivered message
		} else if seq >= k.head {
			if k.waiting++; k.waiting == 1 {
				k.head, k.scanned = seq, seq+1
			}
		}
		return true
	})
	for _, k := range o.keys {
		if k.waiting == 0 {
			k.head = 0
		}
	}
	o.listReady()
}

// heads returns the first parked message of each key, in order. o may be nil.
func (o *order) heads() (heads []uint64) {
	if o == nil || o.parked == 0 {
		return nil
	}
	for _, k := range o.keys {
		if k.head != 0 {
			heads = append(heads, k.head)
		}
	}
	slices.Sort(heads)
	return heads
}

// Parked returns how many of the pending messages were passed over because their key was taken.
func (c *Consumer) Parked() uint64 {
	if c.order == nil {
		return 0
	}
	return c.order.parked
}

// ackFloor returns the position up to which everything is settled.
func (c *Consumer) ackFloor() Position {
	floor := c.floor
	if c.order == nil {
		return floor
	}
	if heads := c.order.heads(); len(heads) > 0 {
		floor.Stream = min(floor.Stream, heads[0]-1)
	}
	for f := range c.unacked.all() { // they were not delivered in the stream's order
		floor.Consumer = min(floor.Consumer, f.consumerSeq-1)
	}
	return floor
}
