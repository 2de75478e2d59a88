package stream

import (
	"math/bits"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/wire"
)

// lookAhead is how many matching messages a filtered consumer finds at a time.
const lookAhead = 512

// deliver hands out messages: those due again, lowest sequence first, and then new ones.
func (c *Consumer) deliver(demand Demand) (count uint64, stop Stop) {
	if c.paused {
		return 0, StopPaused
	}
	s, now, budget := c.stream, c.clock().now, demand.MaxBytes
	// Only a consumer that may have to pass messages over pays for choosing among them.
	choice := choice{foreign: c.foreignAhead(), passes: maxPasses}
	choosy := c.order != nil || choice.foreign > 0
	if c.config.AckPolicy == jsapi.AckNone {
		demand.Shares = nil // nobody holds anything
	}
	c.crew.deal(demand.Shares)
	for ; count < uint64(demand.MaxMsgs) && (demand.MaxBytes == 0 || budget > 0); count++ {
		d := Delivery{Consumer: c.id, ConsumerSeq: c.delivered + 1, Pending: c.unseen() + c.Parked() - choice.foreign, Count: 1}
		var to *hand
		if len(demand.Shares) > 0 {
			if to = c.crew.next(c.queue.Prefetch); to == nil {
				return count, StopPrefetch
			}
			d.Share = to.share
		}
		var m index.Ref
		again := c.firstDue()
		switch limit := c.config.MaxAckPending; {
		case again != nil:
			m, _ = s.msgs.Get(again.seq)
			d.Count = max(again.deliveries+1, again.deliveries)
		case d.Pending == 0:
			return count, StopDrained
		case limit > 0 && c.unacked.len >= limit:
			return count, StopAckPending
		case choosy:
			var found bool
			if m, stop, found = c.choose(&choice); !found {
				return count, stop
			}
			d.Pending--
		default:
			m = c.peek()
			d.Pending--
		}
		d.Seq, d.Time = m.Seq(), m.Time()
		if again == nil && demand.NotAfter != 0 && d.Time > demand.NotAfter {
			return count, StopNotYet
		}
		size := c.sizeOf(m) + demand.Overhead +
			digits(uint64(d.Count)) + digits(d.Seq) + digits(d.ConsumerSeq) + digits(uint64(d.Time)) + digits(d.Pending)
		if demand.MaxBytes > 0 && size > budget && !demand.Soft {
			return count, StopTooLarge
		}
		budget, d.Size = budget-size, uint32(size)

		s.fx.Deliveries = append(s.fx.Deliveries, d)
		c.delivered, c.lastDelivery = d.ConsumerSeq, now
		var holder uint16
		if to != nil {
			holder = c.crew.give(to)
		}
		if again != nil {
			again.holder = holder
			c.setDeliveries(again, d.Count)
			c.move(again, sent, now)
			continue
		}
		if c.order != nil {
			c.order.take(choice.key, m)
		}
		c.sendFirst(flight{seq: d.Seq, consumerSeq: d.ConsumerSeq, at: now, deliveries: 1, stage: fresh, holder: holder})
	}
	return count, StopFilled
}

// maxPasses bounds the messages that one Deliver passes over, so that a long backlog does not hold the stream up.
const maxPasses = 1 << 16

// choice is what one Deliver keeps between calls of choose.
type choice struct {
	foreign uint64 // messages ahead that are for other consumers
	passes  int    // left
	key     *key   // of the chosen message
}

// choose is peek for a consumer that cannot give every message in turn. It moves c past those that it cannot.
func (c *Consumer) choose(ch *choice) (m index.Ref, stop Stop, found bool) {
	if c.order != nil {
		if m, ch.key = c.order.firstReady(); ch.key != nil {
			return m, stop, true
		}
	}
	for ; c.unseen() > ch.foreign; ch.passes-- {
		if ch.passes == 0 {
			return m, StopFilled, false
		}
		switch m = c.peek(); {
		case c.foreign(m.Seq()):
			if ch.foreign--; c.unacked.len == 0 {
				c.floor.Stream = m.Seq()
			}
		case c.order == nil:
			return m, stop, true
		default:
			if c.view.selection == nil && c.order.cold() {
				c.order.warmFrom(m.Seq())
			}
			if ch.key = c.order.keyOf(m); ch.key.idle() {
				return m, stop, true
			}
			c.order.park(ch.key, m.Seq())
		}
		c.pass(m.Seq())
	}
	return m, StopKeys, false
}

// sendFirst records a first delivery.
func (c *Consumer) sendFirst(f flight) {
	if f.seq < c.next { // it was parked
		f.stage = sent
		c.insertLate(f)
		return
	}
	if c.pass(f.seq); c.config.AckPolicy != jsapi.AckNone {
		c.unacked.insert(f)
		return
	}
	c.floor = Position{Stream: f.seq, Consumer: f.consumerSeq}
	c.stream.release(f.seq)
}

// pass moves c past the message that peek gave.
func (c *Consumer) pass(seq uint64) {
	c.next = seq + 1
	if c.pending--; len(c.lasts) > 0 {
		c.passLast()
	}
}

func (c *Consumer) passLast() {
	if c.lasts = c.lasts[1:]; len(c.lasts) == 0 {
		c.lasts = nil
	}
}

// peek returns the next message for a first delivery. unseen must just have said that there is one.
func (c *Consumer) peek() index.Ref {
	msgs, v := &c.stream.msgs, c.view
	for ; len(c.lasts) > 0; c.passLast() {
		if m, ok := msgs.Get(c.lasts[0]); ok {
			return m
		}
	}
	from := max(c.next, c.upTo+1, c.scanned)
	if v.selection == nil {
		m, _ := msgs.Seek(from)
		return m
	}
	if c.pending == 1 && v.latest >= from {
		if m, ok := msgs.Get(v.latest); ok {
			return m
		}
	}
	for ; len(c.ahead) > 0; c.ahead = c.ahead[1:] {
		if c.ahead[0] >= from {
			if m, ok := msgs.Get(c.ahead[0]); ok {
				return m
			}
		}
	}
	if c.ahead = msgs.Collect(c.buffer[:0], v.selection, from, c.pending, lookAhead); cap(c.ahead) <= 2*lookAhead {
		c.buffer = c.ahead
	}
	m, _ := msgs.Get(c.ahead[0])
	return m
}

// sizeOf returns the length of the subject, header and payload that c's client gets.
func (c *Consumer) sizeOf(m index.Ref) int {
	if !c.config.HeadersOnly {
		return int(m.Size())
	}
	name, header := len(c.stream.msgs.Name(m.Subject())), int(m.HeaderSize())
	field := len("Nats-Msg-Size: \r\n") + digits(uint64(int(m.Size())-name-header))
	return name + max(header, len(wire.HeaderStart+wire.HeaderEnd)) + field
}

var powersOfTen = func() (powers [20]uint64) {
	for i, p := 0, uint64(1); i < len(powers); i, p = i+1, p*10 {
		powers[i] = p
	}
	return powers
}()

// digits returns the length of n in decimal. 1233/4096 is log10(2), near enough.
func digits(n uint64) int {
	d := bits.Len64(n|1) * 1233 >> 12
	if n|1 >= powersOfTen[d] {
		d++
	}
	return d
}
