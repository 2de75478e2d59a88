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
	for ; count < uint64(demand.MaxMsgs) && (demand.MaxBytes == 0 || budget > 0); count++ {
		d := Delivery{Consumer: c.id, ConsumerSeq: c.delivered + 1, Pending: c.Pending(), Count: 1}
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
		if again != nil {
			c.setDeliveries(again, d.Count)
			c.move(again, sent, now)
		} else {
			c.sendFirst(&d, now)
		}
	}
	return count, StopFilled
}

// sendFirst moves c past the message that peek gave.
func (c *Consumer) sendFirst(d *Delivery, now int64) {
	c.next, c.pending = d.Seq+1, d.Pending
	if len(c.lasts) > 0 {
		c.passLast()
	}
	if c.config.AckPolicy != jsapi.AckNone {
		c.unacked.insert(flight{seq: d.Seq, consumerSeq: d.ConsumerSeq, at: now, deliveries: 1, stage: fresh})
		return
	}
	c.floor = Position{Stream: d.Seq, Consumer: d.ConsumerSeq}
	c.stream.release(d.Seq)
}

func (c *Consumer) passLast() {
	if c.lasts = c.lasts[1:]; len(c.lasts) == 0 {
		c.lasts = nil
	}
}

// peek returns the next message for a first delivery. Pending must just have said that there is one.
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
