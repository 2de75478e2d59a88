package stream

import "github.com/dotbus/dotbus/internal/jsapi"

// Unacked is a message that was delivered and is not settled.
type Unacked struct {
	Seq        uint64
	Subject    string
	Stored     int64
	Deliveries uint32
	State      jsapi.UnackedState
	Until      int64 // when its wait ends, or 0
	Holder     Worker

	// Under order_by, its key and the number of messages parked behind it.
	Key    string
	Parked uint64
}

// Unacked returns the oldest unacknowledged messages.
func (c *Consumer) Unacked(limit int) (list []Unacked) {
	c.catchUp()
	for f := range c.unacked.all() {
		if len(list) == limit {
			break
		}
		list = append(list, c.inspect(f))
	}
	return list
}

func (c *Consumer) inspect(f *flight) Unacked {
	m, _ := c.stream.msgs.Get(f.seq)
	name := c.stream.msgs.Name(m.Subject())
	u := Unacked{Seq: f.seq, Subject: string(name), Stored: m.Time(), Deliveries: f.deliveries, Holder: c.crew.holderOf(f)}
	switch f.stage {
	case due:
		u.State = jsapi.UnackedDue
	case behind:
		u.State = jsapi.UnackedBehind
	case delayed:
		u.State, u.Until = jsapi.UnackedDelayed, c.deadlineOf(f)
	default:
		u.State, u.Until = jsapi.UnackedSent, c.deadlineOf(f)
	}
	if c.order != nil {
		u.Key, u.Parked = string(c.order.keyName(name)), c.order.find(m).waiting
	}
	return u
}

// Blocker returns the unacknowledged message with the most parked behind it, if any has some.
func (c *Consumer) Blocker() (Unacked, bool) {
	var worst *flight
	if c.catchUp(); c.Parked() > 0 {
		var most uint64
		for f := range c.unacked.all() {
			m, _ := c.stream.msgs.Get(f.seq)
			if n := c.order.find(m).waiting; n > most && f.stage != behind {
				worst, most = f, n
			}
		}
	}
	if worst == nil {
		return Unacked{}, false
	}
	return c.inspect(worst), true
}

// BackingOff returns how many messages wait out a delayed nak or a step of
// backoff after the first, and when the first of those waits ends.
func (c *Consumer) BackingOff() (n int, until int64) {
	c.catchUp()
	for f := range c.unacked.all() {
		if f.stage == delayed || f.stage == sent && f.deliveries > 1 && len(c.config.Backoff) > 0 {
			n, until = n+1, earliest(until, c.deadlineOf(f))
		}
	}
	return n, until
}

// Matched returns how many of the stream's messages pass the consumer's filters.
func (c *Consumer) Matched() uint64 { return c.stream.msgs.Count(c.view.selection, 1) }
