package stream

import (
	"cmp"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// A message that runs out of deliveries stays with its consumer, as a spent
// flight, until it is dismissed or revived. So does a terminated one that is bound
// for a dead-letter subject. Any other terminated message is settled, as clients
// expect, and only a note of it is kept.

// The notes of terminated messages are bounded; the latest are kept.
const (
	maxNotes      = 1000
	maxNoteReason = 256
)

// failures is a consumer's record of the messages that it gave up on.
type failures struct {
	totals  Totals
	ticket  int64             // the last time at which it gave up; each is used once
	reasons map[uint64]string // of spent flights that were terminated
	notes   []GivenUp         // oldest first
	letters flat.Heap         // spent flights by ticket, if they are to be moved; some are out of date
}

// Totals counts what became of a consumer's messages, since it was created.
type Totals struct{ Exhausted, Terminated, DeadLettered uint64 }

// GivenUp is a message that a consumer gave up on.
type GivenUp struct {
	Seq        uint64
	Subject    string
	Time       int64 // when it was given up on
	Deliveries uint32
	Terminated bool
	Reason     string // as the client gave it
}

// Totals returns the consumer's counts.
func (c *Consumer) Totals() Totals { return c.failures.totals }

// NumGivenUp returns how many messages GivenUp can list.
func (c *Consumer) NumGivenUp() int {
	c.catchUp()
	return c.dead.len + len(c.failures.notes)
}

// GivenUp lists, in order, up to limit of the messages from seq on that the
// consumer gave up on. A terminated one may have left the stream.
func (c *Consumer) GivenUp(seq uint64, limit int) []GivenUp {
	c.catchUp()
	var list []GivenUp
	for i, _ := c.dead.search(seq); i < len(c.dead.items) && len(list) < limit; i++ {
		if f := &c.dead.items[i]; f.stage == spent {
			list = append(list, c.describe(f))
		}
	}
	for _, note := range c.failures.notes {
		if note.Seq >= seq {
			list = append(list, note)
		}
	}
	slices.SortFunc(list, func(a, b GivenUp) int { return cmp.Compare(a.Seq, b.Seq) })
	return list[:min(len(list), limit)]
}

func (c *Consumer) describe(f *flight) GivenUp {
	m, _ := c.stream.msgs.Get(f.seq)
	reason, terminated := c.failures.reasons[f.seq]
	return GivenUp{f.seq, string(c.stream.msgs.Name(m.Subject())), f.at, f.deliveries, terminated, reason}
}

// giveUp makes an unacknowledged flight a spent one.
func (c *Consumer) giveUp(f *flight) {
	dead := flight{seq: f.seq, consumerSeq: f.consumerSeq, deliveries: f.deliveries, stage: spent}
	c.land(f)
	c.stamp(&dead)
	c.dead.insert(dead)
}

// stamp gives a spent flight the next ticket.
func (c *Consumer) stamp(f *flight) {
	f.at = max(c.clock().now, after(c.failures.ticket, 1))
	if c.failures.ticket = f.at; c.queue.DeadLetter != "" {
		c.failures.letters.Push(flat.Timer{At: f.at, Seq: f.seq})
	}
}

func (c *Consumer) term(seq uint64, reason []byte) {
	f := c.flight(seq)
	if f == nil || f.stage == spent && c.queue.DeadLetter != "" {
		return
	}
	c.report(Terminated, f).Reason = reason
	c.failures.totals.Terminated++
	if c.queue.DeadLetter != "" {
		c.giveUp(f)
		c.setReason(seq, string(reason))
		c.lastAck = c.clock().now
		return
	}
	note := c.describe(f)
	note.Time, note.Terminated, note.Reason = c.clock().now, true, string(reason[:min(len(reason), maxNoteReason)])
	if len(c.failures.notes) >= maxNotes {
		c.failures.notes = c.failures.notes[1:]
	}
	c.failures.notes, c.unsaved.config = append(c.failures.notes, note), true
	c.settle(seq)
}

func (c *Consumer) setReason(seq uint64, reason string) {
	if c.failures.reasons == nil {
		c.failures.reasons = map[uint64]string{}
	}
	c.failures.reasons[seq] = reason
}

// dropNotes reports whether there was a note for a sequence that gone accepts.
func (c *Consumer) dropNotes(gone func(seq uint64) bool) bool {
	before := len(c.failures.notes)
	c.failures.notes = slices.DeleteFunc(c.failures.notes, func(note GivenUp) bool { return gone(note.Seq) })
	c.unsaved.config = c.unsaved.config || len(c.failures.notes) < before
	return len(c.failures.notes) < before
}

// strike takes a message off the record, and reports whether it was there.
func (c *Consumer) strike(seq uint64) bool {
	if f := c.dead.find(seq); f != nil {
		c.land(f)
		return true
	}
	return c.dropNotes(func(other uint64) bool { return other == seq })
}

// Dismiss settles a message that the consumer gave up on.
func (b *Batch) Dismiss(id ConsumerID, seq uint64) { b.add(OpDismiss, uint64(id), seq) }

func (c *Consumer) dismiss(seq uint64) *jsapi.Error {
	unsettled := c.dead.find(seq) != nil
	if !c.strike(seq) {
		return jsapi.ErrNotGivenUp.Withf("%d", seq)
	}
	if unsettled {
		c.stream.release(seq)
	}
	return nil
}

// Revive has a message delivered again to this consumer alone, with its
// deliveries counted afresh. If stored is 0 the message must be on the consumer's
// record. Otherwise it must have been stored at that time: a sequence alone
// could be that of another message, in a stream that was made anew.
func (b *Batch) Revive(id ConsumerID, seq uint64, stored int64) {
	b.add(OpRevive, uint64(id), seq, uint64(stored))
}

func (c *Consumer) revive(seq uint64, stored int64) *jsapi.Error {
	m, live := c.stream.msgs.Get(seq)
	switch {
	case stored == 0 && c.dead.find(seq) == nil && !slices.ContainsFunc(c.failures.notes, func(note GivenUp) bool { return note.Seq == seq }):
		return jsapi.ErrNotGivenUp.Withf("%d", seq)
	case !live || stored != 0 && m.Time() != stored:
		return jsapi.ErrMsgGone.Withf("%d", seq)
	case !c.Matches(c.stream.msgs.Name(m.Subject())) || c.foreign(seq) || c.config.AckPolicy == jsapi.AckNone:
		return errNotItsMessage
	}
	if c.strike(seq); seq >= c.next || c.needs(seq) {
		return nil // it is on its way already
	}
	f := flight{seq: seq, consumerSeq: c.floor.Consumer + 1, stage: due}
	if c.order != nil {
		f.stage = c.order.admit(m)
	}
	c.insertLate(f)
	return nil
}

var errNotItsMessage = jsapi.ErrRetry.Withf("the consumer does not take this message")

// insertLate adds a flight for a message that c's position has passed.
func (c *Consumer) insertLate(f flight) {
	c.floor.Stream = min(c.floor.Stream, f.seq-1)
	c.unacked.insert(f)
	c.enqueue(&f)
}

// encodeFailures writes all but the notes, which change seldom and go with the config.
func (c *Consumer) encodeFailures(dst []byte) []byte {
	r := &c.failures
	dst = flat.AppendNumbers(dst, r.totals.Exhausted, r.totals.Terminated, r.totals.DeadLettered, uint64(r.ticket), uint64(len(r.reasons)))
	if len(r.reasons) > 0 {
		for f := range c.dead.all() {
			if reason, ok := r.reasons[f.seq]; ok {
				dst = flat.AppendBytes(flat.AppendNumbers(dst, f.seq), reason)
			}
		}
	}
	return dst
}

func (c *Consumer) decodeFailures(r *flat.Reader) {
	c.failures.totals, c.failures.ticket = Totals{r.Number(), r.Number(), r.Number()}, int64(r.Number())
	for range r.Count(2) {
		seq := r.Number()
		c.setReason(seq, string(r.Bytes()))
		r.Require(c.dead.find(seq) != nil)
	}
}

func (c *Consumer) encodeNotes(dst []byte) []byte {
	dst = flat.AppendNumbers(dst, uint64(len(c.failures.notes)))
	for _, n := range c.failures.notes {
		dst = flat.AppendBytes(flat.AppendBytes(flat.AppendNumbers(dst, n.Seq, uint64(n.Time), uint64(n.Deliveries)), n.Subject), n.Reason)
	}
	return dst
}

func (c *Consumer) decodeNotes(r *flat.Reader) {
	for range r.Count(5) {
		c.failures.notes = append(c.failures.notes, GivenUp{
			Seq: r.Number(), Time: int64(r.Number()), Deliveries: uint32(r.Number()),
			Subject: string(r.Bytes()), Reason: string(r.Bytes()), Terminated: true,
		})
	}
}
