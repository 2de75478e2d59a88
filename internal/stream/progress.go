package stream

import (
	"maps"
	"math"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// Progress is how far a consumer has got, in the JSON form that backups hold.
type Progress struct {
	Delivered Position            `json:"delivered"`
	AckFloor  Position            `json:"ack_floor"`
	Pending   map[uint64]InFlight `json:"pending,omitempty"`
	// Redelivered counts deliveries after the first. A message that is here but not pending ran out of them.
	Redelivered map[uint64]uint64 `json:"redelivered,omitempty"`
	// Parked has, for each key of an ordered consumer, the first message that was passed over and not yet delivered.
	Parked []uint64 `json:"dotbus_parked,omitempty"`
	// Terminated has the reasons of messages that were terminated, and have yet to become dead letters.
	Terminated map[uint64]string `json:"dotbus_terminated,omitempty"`
	// FirstPass is there under last_per_subject, unless nats-server wrote the backup.
	FirstPass *FirstPass `json:"dotbus_first_pass,omitempty"`
}

// FirstPass is what a last_per_subject consumer still wants of the messages that were there when it was made.
type FirstPass struct {
	UpTo uint64 `json:"up_to"`
	// Steps has the distance from each wanted sequence to the next, as varints.
	Steps []byte `json:"steps,omitempty"`
}

func (c *Consumer) firstPass() *FirstPass {
	if c.config.DeliverPolicy != jsapi.DeliverLastPerSubject {
		return nil
	}
	pass, prev := &FirstPass{UpTo: c.upTo}, uint64(0)
	for _, seq := range c.lasts {
		if seq >= c.next {
			pass.Steps, prev = flat.AppendNumbers(pass.Steps, seq-prev), seq
		}
	}
	return pass
}

func (c *Consumer) adoptFirstPass(pass *FirstPass) {
	c.upTo = min(pass.UpTo, c.stream.lastSeq)
	for r, seq := flat.NewReader(pass.Steps), uint64(0); r.Len() > 0; {
		step := r.AtMost(c.upTo - seq)
		if seq += step; step > 0 && seq >= c.next && c.stream.msgs.Has(seq) {
			c.lasts = append(c.lasts, seq)
		}
	}
}

// Position is a place in a consumer's own deliveries and in the stream.
type Position struct {
	Consumer uint64 `json:"consumer_seq"`
	Stream   uint64 `json:"stream_seq"`
}

// InFlight is an unacknowledged message's first consumer sequence, and when its wait began.
type InFlight struct {
	Sequence  uint64
	Timestamp int64
}

// Delivered returns the consumer's last sequence, and the stream's that it has got to.
func (c *Consumer) Delivered() (consumerSeq, streamSeq uint64) {
	// A purge moves consumers past what it took, without visiting them.
	return c.delivered, max(c.next, c.stream.purgedBelow) - 1
}

// Progress returns the consumer's progress, for [Batch.ImportConsumer].
func (c *Consumer) Progress() *Progress {
	c.catchUp()
	p := &Progress{
		Delivered: Position{Consumer: c.delivered, Stream: c.next - 1}, AckFloor: c.ackFloor(),
		Parked: c.order.heads(), Terminated: maps.Clone(c.failures.reasons), FirstPass: c.firstPass(),
		Pending: map[uint64]InFlight{}, Redelivered: map[uint64]uint64{},
	}
	for f := range c.unacked.all() {
		began := f.at
		if f.stage == delayed {
			began -= int64(c.waitFor(f))
		}
		if p.Pending[f.seq] = (InFlight{f.consumerSeq, began}); f.deliveries > 1 {
			p.Redelivered[f.seq] = uint64(f.deliveries - 1)
		}
	}
	for f := range c.dead.all() {
		p.Redelivered[f.seq] = uint64(max(f.deliveries, 1) - 1)
	}
	return p
}

// ImportConsumer replaces a consumer's progress. To restore a stream, create its
// consumers, so that retention keeps what they need; copy its messages; then import.
func (b *Batch) ImportConsumer(id ConsumerID, p *Progress) {
	b.add(OpImportConsumer, uint64(id))
	if b.bytes(mustJSON(p)); p.FirstPass != nil {
		b.needs = rulesTwo
	}
}

// adopt takes what is usable of a Progress, which may come from anywhere.
func (c *Consumer) adopt(p *Progress) {
	from := c.neededFrom()
	c.endOrder()
	c.crew, c.failures.reasons, c.failures.notes, c.failures.letters = crew{}, nil, nil, nil
	c.next, c.delivered = min(p.Delivered.Stream, maxSeq)+1, p.Delivered.Consumer
	c.floor = Position{Consumer: min(p.AckFloor.Consumer, c.delivered), Stream: min(p.AckFloor.Stream, c.next-1)}
	c.unacked, c.dead, c.lasts, c.upTo, c.unsaved.config = flights{}, flights{}, nil, 0, true
	if p.FirstPass != nil {
		c.adoptFirstPass(p.FirstPass)
	}
	deliveries := func(seq uint64) uint32 { return uint32(min(p.Redelivered[seq], math.MaxUint32-1)) + 1 }
	for _, seq := range slices.Sorted(maps.Keys(p.Pending)) {
		if f := p.Pending[seq]; seq < c.next {
			c.unacked.insert(flight{seq: seq, consumerSeq: max(f.Sequence, 1), at: f.Timestamp, deliveries: deliveries(seq), stage: sent})
		}
	}
	for _, seq := range slices.Sorted(maps.Keys(p.Redelivered)) {
		reason, terminated := p.Terminated[seq]
		if f := (flight{seq: seq, deliveries: deliveries(seq), stage: spent}); seq < c.next && c.unacked.find(seq) == nil && (terminated || c.exhausted(&f)) {
			c.stamp(&f)
			if c.dead.insert(f); terminated {
				c.setReason(seq, reason)
			}
		}
	}
	c.rebuildTimers()
	c.dropUnmatched()
	c.beginOrder(p.Parked)
	c.forgetCaches()
	c.report(ConsumerUpdated, nil)
	c.stream.releaseFrom(c.view.selection, from)
}
