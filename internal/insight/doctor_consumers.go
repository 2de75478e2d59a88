package insight

import (
	"fmt"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// A consumer at one of its limits is only busy, unless it has delivered nothing for this long.
const standstill = 30 * time.Second

var consumerFixes = map[jsapi.Cause]string{
	jsapi.CausePaused:     "Resume it, or wait until the pause ends.",
	jsapi.CauseNoWorker:   "Start its workers, or delete the consumer if it is no longer used.",
	jsapi.CauseAckPending: "Make the workers acknowledge what they hold, or raise max_ack_pending. 'dotbus consumer info' names them.",
	jsapi.CausePrefetch:   "Make the workers acknowledge what they hold, add workers, or raise dotbus.prefetch.",
	jsapi.CauseBackingOff: "Its workers are refusing messages; their logs should say why.",
	jsapi.CauseBlockedKey: "Make a worker settle the blocking message, or give the consumer a max_deliver and a dead-letter subject.",
	jsapi.CauseNoMatch:    "Correct the filter. 'dotbus explain' on a subject that it should get says how it misses.",
}

func (x *exam) checkConsumers() {
	states := map[consumerKey]*consumerHealth{}
	for _, p := range x.parts {
		for i, c := range p.Health.Consumers {
			states[consumerKey{c.Stream, c.Consumer}] = &p.Health.Consumers[i]
		}
	}
	for _, r := range x.streams.all {
		for _, c := range r.Consumers {
			if !x.seesConsumer(r.Config.Name, c.Name) {
				continue
			}
			about, name := Finding{Stream: r.Config.Name, Consumer: c.Name}, fmt.Sprintf("Consumer %s of stream %s", c.Name, r.Config.Name)
			stuck := false
			if h := states[consumerKey{r.Config.Name, c.Name}]; h != nil {
				x.checkLosses(about, name, h)
				stuck = x.checkStuck(about, name, r, c, &h.Diagnosis)
			}
			if !stuck && c.NumPending >= farBehind {
				x.add(about, Warning, "lagging", int64(c.NumPending), fmt.Sprintf("%s has %s still to deliver.", name, counted(c.NumPending, "message")),
					"Add workers, or let each fetch larger batches.")
			}
		}
	}
}

func (x *exam) checkStuck(about Finding, name string, r jetstream.StreamReport, c *jsapi.ConsumerInfo, d *jsapi.Diagnosis) bool {
	level := Warning
	switch d.Cause {
	case jsapi.CauseFlowing, jsapi.CauseWorking, jsapi.CauseCaughtUp:
		return false
	case jsapi.CauseAckPending, jsapi.CausePrefetch, jsapi.CauseBlockedKey:
		retried := d.Blocker != nil && d.Blocker.Deliveries > 1 || len(d.Oldest) > 0 && d.Oldest[0].Deliveries > 1
		if !retried && x.heading.Time.Sub(c.Delivered.LastActive) < standstill {
			return false
		}
	case jsapi.CauseNoWorker:
		if c.Config.Durable == "" { // it goes by itself
			return false
		}
	case jsapi.CausePaused, jsapi.CauseBackingOff:
		level = Note
	case jsapi.CauseNoMatch:
	}
	why := d.Summary
	if !x.mayReadIn(r, c.Config.Filters()) { // the summary may quote a subject
		why = fmt.Sprintf("The cause is %s.", d.Cause)
	}
	x.add(about, level, "stuck", int64(d.NumPending), fmt.Sprintf("%s is not moving. %s", name, why), consumerFixes[d.Cause])
	return true
}

// checkLosses reports totals that have stopped growing as notes, since they never go down.
func (x *exam) checkLosses(about Finding, name string, h *consumerHealth) {
	levelOf := func(level Level, grew time.Time) Level {
		if x.isRecent(grew) {
			return level
		}
		return Note
	}
	if h.Missed > 0 {
		x.add(about, levelOf(Error, h.MissedGrew), "missed", int64(h.Missed),
			fmt.Sprintf("%s has missed %s that the stream's limits removed before they were done.", name, counted(h.Missed, "message")),
			"Raise the stream's limits, set discard to new so that publishers are refused instead, or add workers.")
	}
	if h.NumHeld > 0 {
		x.add(about, Error, "dead", int64(h.NumHeld),
			fmt.Sprintf("%s cannot move %s to its dead-letter subject: %s.", name, counted(h.NumHeld, "message"), h.HeldBecause),
			"Make sure that a stream takes the dead-letter subject and has room.")
	}
	if h.NumGivenUp > h.NumHeld {
		x.add(about, Warning, "dead", int64(h.NumGivenUp), fmt.Sprintf("%s has given up on %s.", name, counted(h.NumGivenUp, "message")),
			"'dotbus dead ls' on the stream says why. Then 'dotbus dead retry' or 'dotbus dead drop' them.")
	}
	if h.DeadLettered > 0 {
		x.add(about, levelOf(Warning, h.DeadGrew), "dead", int64(h.DeadLettered),
			fmt.Sprintf("%s has moved %s to its dead-letter subject.", name, counted(h.DeadLettered, "message")),
			"'dotbus dead ls' on the stream that keeps them says why. Then 'dotbus dead retry' or 'dotbus dead drop' them.")
	}
}
