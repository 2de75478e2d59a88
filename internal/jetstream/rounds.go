package jetstream

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/stream"
)

// A round of a durable consumer is a Deliver command in the stream's log, so its
// deliveries are counted on disk before any is sent. pump asks for one when both
// a client and a message are there. That alone would cost two syncs from publish
// to delivery: one to store the message, one to deliver it. So an entry that
// carries publishes also takes a round for each consumer whose clients wait, on
// the chance that it feeds them. A round that finds nothing costs a few bytes.
//
// A local consumer's rounds skip the log, and are applied on the spot.
//
// Everything in this file needs the state lock.

const (
	// maxSpeculation is how many waiting consumers are worth a round on chance.
	// With more, most rounds would be wasted, and they wait to be woken instead.
	maxSpeculation = 32
	// minRoundWidth is how many pulls a round takes in at least.
	minRoundWidth = 8
	// maxFruitless rounds in a row may find nothing where the stream said there
	// was something. After that the consumer rests, so that it cannot spin.
	maxFruitless = 3
	// retryDelay spaces the rounds of a stream whose log takes no entries.
	retryDelay = 250 * time.Millisecond
)

// pump starts a round if one can be of use, and sets the consumer's alarm.
func (c *consumer) pump(st *stream.State, now time.Time) {
	if c.closed {
		return
	}
	if c.push != nil {
		c.noticeListeners(now)
	}
	for c.step(st, now) {
	}
	c.setAlarm(now)
}

// step reports whether it ran a round to its end, after which another may follow.
func (c *consumer) step(st *stream.State, now time.Time) bool {
	h := c.h
	delete(h.hungry, c)
	if c.closed || c.inRound || c.queued || !c.hasClients() || now.Before(c.retry) {
		return false
	}
	ready := st.Watch(c.id)
	if !ready {
		c.fruitless = 0
	} else if c.fruitless > maxFruitless {
		c.fruitless, c.retry = 0, now.Add(retryDelay)
		return false
	}
	// A client that will not wait must still see what it published or gave back
	// just before, so its round goes through the log behind those commands.
	if !ready && (c.id.Local() || h.unapplied.Load() == 0 || !c.pulls.Impatient()) {
		if c.pulls.RunDry(); c.hasClients() && !c.id.Local() {
			h.hungry[c] = struct{}{}
		}
		return false
	}
	if !c.id.Local() {
		c.queued, h.kick, h.ready = true, true, append(h.ready, c)
		return false
	}
	if !c.plan(st, h.localBatch(), 0, now) {
		return false
	}
	h.applyLocal(st, c, now)
	return true
}

func (c *consumer) hasClients() bool {
	if c.push == nil {
		return c.pulls.Len() > 0
	}
	a := c.h.arrivalOf(c.config)
	return c.push.Active() && (a == nil || !a.led)
}

// planRounds adds Deliver commands to a batch that is being sealed.
func (h *hosted) planRounds(st *stream.State, b *stream.Batch, p *proposal) {
	if len(h.ready) == 0 && (len(h.hungry) == 0 || b.Len() == 0) {
		return
	}
	now, ahead := time.Now(), b.Len()
	try := func(c *consumer) {
		if command := b.Len(); c.plan(st, b, ahead, now) {
			p.rounds = append(p.rounds, round{command, c})
			delete(h.hungry, c)
		} else if !c.closed {
			c.setAlarm(now)
		}
	}
	if ahead > 0 && len(h.hungry) <= maxSpeculation {
		for c := range h.hungry {
			if p.published || c.waitsForAcks() {
				try(c)
			}
		}
	}
	for _, c := range h.ready {
		c.queued = false
		try(c)
	}
	clear(h.ready)
	h.ready = h.ready[:0]
}

// plan adds the consumer's Deliver command to b, if its clients can take
// anything. ahead is the number of commands before it that may feed it.
func (c *consumer) plan(st *stream.State, b *stream.Batch, ahead int, now time.Time) bool {
	sc := st.ConsumerByID(c.id)
	if c.closed || c.inRound || sc == nil {
		return false
	}
	demand := stream.Demand{Overhead: len(c.ackHead) + len("....")}
	if c.replay.Active() {
		next, _ := sc.NextTime()
		if demand.NotAfter, c.retry = c.replay.Plan(now, next); now.Before(c.retry) {
			c.pulls.RunDry()
			return false
		}
	}
	if c.push != nil {
		c.grant, c.inRound = c.push.Plan(now)
		if a := c.h.arrivalOf(c.config); a != nil {
			a.led, c.grant.Msgs = true, 1
		}
	} else {
		c.planPulls(sc, &demand, ahead)
	}
	if !c.inRound {
		if (c.pulls.Conditional() || c.lastStop == stream.StopPrefetch) && !slices.Contains(c.h.overflowing, c) {
			c.h.overflowing = append(c.h.overflowing, c)
		}
		return false
	}
	demand.MaxMsgs, demand.MaxBytes, demand.Overhead = c.grant.Msgs, c.grant.Bytes, demand.Overhead+c.grant.Overhead
	demand.Soft = !c.grant.Strict
	b.Deliver(c.id, demand)
	return true
}

// finishRound hands the round's deliveries to their receivers.
func (c *consumer) finishRound(o *stream.Outcome, deliveries []stream.Delivery, now time.Time) {
	defer c.endDeal()
	if c.inRound = false; c.closed {
		return
	}
	for i := range deliveries {
		d := &deliveries[i]
		if c.push != nil {
			c.listener.send(d, "")
			c.push.Sent(now, int(d.Size))
		} else {
			if len(c.dealt) > 1 {
				c.pulls.TurnTo(c.dealt[d.Share])
			}
			to, pin := c.pulls.Assign(now, int(d.Size))
			to.(*receiver).send(d, pin) //nolint:forcetypeassert // pull added it
			c.pulls.Assigned()
		}
	}
	if len(deliveries) > 0 {
		c.active, c.delivered, c.fruitless = now, now, 0
	} else if o.Stop != stream.StopTooLarge && o.Stop != stream.StopPrefetch && !o.Passed {
		c.fruitless++
	}
	c.lastStop = o.Stop
	stop := dispatch.Dry
	switch o.Stop {
	case stream.StopTooLarge:
		stop = dispatch.TooLarge
	case stream.StopFilled:
		stop = dispatch.Filled
	default:
	}
	c.pulls.Settle(stop, len(deliveries))
	if o.Err != nil {
		c.retry = now.Add(retryDelay)
	}
}

// abandonRound ends a round whose entry failed.
func (c *consumer) abandonRound(now time.Time) {
	c.endDeal()
	if c.inRound = false; !c.closed {
		c.pulls.Settle(dispatch.Filled, 0)
		c.retry = now.Add(retryDelay)
		c.setAlarm(now)
	}
}

// react acts on the effects of an entry of the log.
func (h *hosted) react(st *stream.State, fx *stream.Effects, rounds []round, now time.Time) {
	deliveries := fx.Deliveries
	for _, r := range rounds {
		o := &fx.Outcomes[r.command]
		r.consumer.finishRound(o, deliveries[:o.Count], now)
		deliveries = deliveries[o.Count:]
	}
	if h.reactToEvents(st, fx.Events, now); fx.Dropped > 0 {
		h.dropped(now)
	}
	for _, r := range rounds {
		r.consumer.pump(st, now)
	}
	h.wake(st, fx.Woken, now)
	overflowing := h.overflowing
	h.overflowing = nil
	for _, c := range overflowing {
		c.pump(st, now)
	}
}

func (h *hosted) wake(st *stream.State, woken []stream.ConsumerID, now time.Time) {
	for _, id := range woken {
		if c := h.byID[id]; c != nil {
			c.pump(st, now)
		}
	}
}

func (h *hosted) reactToEvents(st *stream.State, events []stream.Event, now time.Time) {
	for i := range events {
		e := &events[i]
		h.notifyOf(e)
		switch e.Kind {
		case stream.ConsumerCreated, stream.ConsumerUpdated, stream.ConsumerReset:
			if sc := st.ConsumerByID(e.Consumer); sc != nil {
				h.adopt(st, sc, now)
			}
		case stream.ConsumerPaused:
			if sc := st.ConsumerByID(e.Consumer); sc != nil {
				h.notifyPause(sc)
				h.adopt(st, sc, now)
			}
		case stream.MaxDeliveries, stream.Terminated:
			h.gaveUp(st, e)
		case stream.ConsumerDeleted:
			if c := h.byID[e.Consumer]; c != nil {
				c.close(consumerDeleted)
			}
		default:
		}
	}
}

// localLog stands in for the log for consumers that are not in it.
type localLog struct {
	batch stream.Batch
	fx    stream.Effects
}

func (h *hosted) localBatch() *stream.Batch {
	if h.local == nil {
		h.local = new(localLog)
	}
	return &h.local.batch
}

// applyLocal applies the one command in the local batch, which is the round of
// inRound if that is not nil.
func (h *hosted) applyLocal(st *stream.State, inRound *consumer, now time.Time) stream.Outcome {
	log := h.local
	h.local = nil // reacting may start further rounds, which get a log of their own
	entry := log.batch.Seal(now.UnixNano(), 0)
	if err := st.ApplyLocal(entry, &log.fx); err != nil {
		panic(err) // the entry was made by this very process
	}
	outcome := log.fx.Outcomes[0]
	if inRound != nil {
		inRound.finishRound(&outcome, log.fx.Deliveries, now)
	}
	h.reactToEvents(st, log.fx.Events, now)
	h.wake(st, log.fx.Woken, now)
	log.batch.Reset(entry)
	h.local = log

	var deadline time.Time
	if next := st.NextLocalDeadline(); next != 0 {
		deadline = time.Unix(0, next)
	}
	h.localAlarm.set(deadline, now, h)
	return outcome
}

// ring lets the local consumers do what has fallen due.
func (h *hosted) ring() {
	st := h.lock()
	defer h.unlock()
	if h.serving.Load() {
		h.localBatch().Tick()
		h.applyLocal(st, nil, time.Now())
	}
}
