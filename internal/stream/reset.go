package stream

import "github.com/dotbus/dotbus/internal/jsapi"

// reset starts c again at seq, or after its ack floor, as if it had delivered nothing.
func (c *Consumer) reset(seq uint64) (uint64, *jsapi.Error) {
	s := c.stream
	// A source resets its durable consumer to the ack floor. Anything else would move it past messages unseen.
	if c.config.Direct || c.config.Sourcing && seq != 0 {
		return 0, jsapi.ErrReset.Withf("the consumer of a mirror or source cannot be moved, or the copy would miss messages")
	}
	if seq == 0 {
		seq = max(c.ackFloor().Stream+1, s.purgedBelow)
	} else if err := c.checkReset(seq); err != nil {
		return 0, err
	}
	from := c.neededFrom()
	if c.upTo >= seq { // what was delivered of the last messages is still all that is wanted of them
		var again []uint64
		for f := range c.unacked.all() {
			if f.seq <= c.upTo {
				again = append(again, f.seq)
			}
		}
		c.lasts, c.unsaved.config = append(again, c.lasts...), true
	}
	c.next, c.delivered, c.floor = seq, 0, Position{Stream: seq - 1}
	c.endOrder()
	c.unacked, c.crew = flights{}, crew{}
	// What it gave up on stays on record, or an interest stream would drop it unseen.
	c.loseIf(func(dead uint64) bool { return dead >= seq })
	c.dropNotes(func(noted uint64) bool { return noted >= seq })
	c.beginOrder(nil)
	c.rebuildTimers()
	c.forgetCaches()
	c.report(ConsumerReset, nil)
	if from < seq {
		s.releaseFrom(c.view.selection, from)
	}
	return seq, nil
}

// checkReset keeps a consumer from reaching messages that its deliver policy shuts out.
func (c *Consumer) checkReset(seq uint64) *jsapi.Error {
	switch policy, start := c.config.DeliverPolicy, c.config.OptStartTime; {
	case seq > maxSeq:
		return jsapi.ErrReset.Withf("sequence is too high")
	case policy == jsapi.DeliverAll:
	case policy == jsapi.DeliverByStartSeq:
		if seq < c.config.OptStartSeq {
			return jsapi.ErrReset.Withf("below start seq")
		}
	case policy == jsapi.DeliverByStartTime && start != nil:
		m, ok := c.stream.msgs.Get(c.stream.msgs.Next(c.view.selection, seq))
		if ok && m.Time() < unixNano(*start) {
			return jsapi.ErrReset.Withf("below start time")
		}
	default:
		return jsapi.ErrReset.Withf("not allowed")
	}
	return nil
}
