package stream

import (
	"cmp"
	"math"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// flight returns the unsettled delivery of seq, or nil. A message that ran out
// of deliveries counts, since its last worker may still finish it.
func (c *Consumer) flight(seq uint64) *flight {
	if f := c.unacked.find(seq); f != nil {
		return f
	}
	return c.dead.find(seq)
}

func (c *Consumer) ack(seq uint64) {
	// Sampling by a hash of the sequence needs no randomness, on which replicas would differ.
	if c.sample > 0 && seq*0x9E3779B97F4A7C15>>32%100 < c.sample {
		if f := c.flight(seq); f != nil {
			c.report(AckSampled, f).Delay = max(0, c.clock().now-f.at)
		}
	}
	c.settle(seq)
}

func (c *Consumer) settle(seq uint64) {
	if seq >= c.next {
		return
	}
	c.lastAck = c.clock().now
	if c.config.AckPolicy == jsapi.AckExplicit {
		if f := c.flight(seq); f != nil {
			c.land(f)
			c.stream.release(seq)
		}
		return
	}
	for _, set := range []*flights{&c.dead, &c.unacked} {
		for f := set.first(); f != nil && f.seq <= seq; f = set.first() {
			settled := f.seq
			c.land(f)
			c.stream.release(settled)
		}
	}
}

// land ends a flight. If it was the oldest, the ack floor rises to just below the next.
func (c *Consumer) land(f *flight) {
	if f.stage == spent {
		delete(c.failures.reasons, f.seq)
		c.dead.remove(f)
		return
	}
	c.numDue -= int(flag(f.stage == due))
	c.redelivered -= int(flag(f.deliveries > 1))
	c.crew.letGo(f)
	seq, was, oldest := f.seq, f.stage, f == c.unacked.first()
	c.unacked.remove(f)
	if next := c.unacked.first(); next == nil {
		c.floor = Position{Stream: c.next - 1, Consumer: c.delivered}
		c.timers, c.due = flat.Shrink(c.timers[:0]), flat.Shrink(c.due[:0])
	} else if oldest {
		c.floor = Position{Stream: next.seq - 1, Consumer: next.consumerSeq - 1}
	}
	if c.order != nil {
		c.order.release(seq, was)
	}
}

func (c *Consumer) nak(seq uint64, delay time.Duration) {
	f := c.unacked.find(seq)
	if f == nil || f.stage == behind {
		return
	}
	c.report(Naked, f)
	if delay = cmp.Or(delay, c.queue.RetryDelay); delay > 0 && !c.exhausted(f) {
		c.move(f, delayed, after(c.clock().now, delay))
	} else {
		c.retry(f)
	}
}

// progress starts a message's wait afresh. Where it matters who holds a message, one that
// was taken from its worker is not given back: it would be out, and count for nobody.
func (c *Consumer) progress(seq uint64) {
	switch f := c.unacked.find(seq); {
	case f == nil || f.stage == behind:
	case (f.stage == due || f.stage == delayed) && (c.queue.Prefetch > 0 || c.queue.Requeue):
	default:
		c.move(f, sent, c.clock().now)
	}
}

func (c *Consumer) undeliver(seq, count uint64) {
	if f := c.unacked.find(seq); f != nil && (f.stage == fresh || f.stage == sent) && (count == 0 || count == uint64(f.deliveries)) {
		c.setDeliveries(f, max(f.deliveries, 1)-1)
		c.move(f, due, f.at)
	}
}

func (c *Consumer) setDeliveries(f *flight, n uint32) {
	c.redelivered += int(flag(n > 1)) - int(flag(f.deliveries > 1))
	f.deliveries = n
}

func (c *Consumer) exhausted(f *flight) bool {
	return c.config.MaxDeliver > 0 && uint64(f.deliveries) >= uint64(c.config.MaxDeliver)
}

// retry makes a message due again, or gives up on it. Giving up does not wait for the next pull.
func (c *Consumer) retry(f *flight) {
	if !c.exhausted(f) {
		c.move(f, due, f.at)
		return
	}
	c.report(MaxDeliveries, f)
	c.failures.totals.Exhausted++
	c.giveUp(f)
}

// move puts an unacknowledged message in another stage. What it had in the
// heaps stays there, and is passed over when it comes up.
func (c *Consumer) move(f *flight, to stage, at int64) {
	c.numDue -= int(flag(f.stage == due))
	if f.stage, f.at = to, at; to != sent {
		c.crew.letGo(f)
	}
	c.enqueue(f)
	if len(c.timers)+len(c.due) > 2*c.unacked.len+64 {
		c.rebuildTimers()
	}
}

func (c *Consumer) enqueue(f *flight) {
	switch f.stage {
	case sent, delayed:
		c.timers.Push(flat.Timer{At: c.deadlineOf(f), Seq: f.seq})
	case due:
		c.due.Push(flat.Timer{Seq: f.seq})
		c.numDue++
	}
}

func (c *Consumer) rebuildTimers() {
	c.timers, c.due, c.numDue, c.redelivered = c.timers[:0], c.due[:0], 0, 0
	for f := range c.unacked.all() {
		c.enqueue(f)
		c.redelivered += int(flag(f.deliveries > 1))
	}
}

func (c *Consumer) deadlineOf(f *flight) int64 {
	if f.stage == delayed {
		return f.at
	}
	return after(f.at, c.waitFor(f))
}

func (c *Consumer) waitFor(f *flight) time.Duration {
	if c.config.AckPolicy == jsapi.AckFlowControl {
		return math.MaxInt64 // only a reset sends again, since order must hold
	}
	if steps := c.config.Backoff; len(steps) > 0 {
		return steps[min(max(f.deliveries, 1), uint32(len(steps)))-1]
	}
	return c.config.AckWait
}

// firstDue returns the lowest message that is to be delivered again, or nil.
func (c *Consumer) firstDue() *flight {
	for ; c.numDue > 0; c.due.Pop() {
		if f := c.unacked.find(c.due[0].Seq); f != nil && f.stage == due {
			return f
		}
	}
	return nil
}

// firstTimeout returns the flight whose wait ends first, or nil. First
// deliveries time out in the order they were made, so they need no heap.
func (c *Consumer) firstTimeout() *flight {
	first := c.unacked.firstFresh()
	for ; len(c.timers) > 0; c.timers.Pop() {
		t := c.timers[0]
		if f := c.unacked.find(t.Seq); f != nil && (f.stage == sent || f.stage == delayed) && c.deadlineOf(f) == t.At {
			if first == nil || t.At < c.deadlineOf(first) {
				return f
			}
			break
		}
	}
	return first
}
