package jetstream

import (
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// What consumers lose is told in the log, away from the state lock and at a rate that a flood cannot raise.
const (
	givenUpPeriod = time.Second
	givenUpLines  = 20 // for each stream and period; one more line counts the rest

	missedDelay  = time.Second // so that a burst is told as one
	missedPeriod = 10 * time.Second
)

// givenUpLog gathers a stream's messages that were given up on. The state lock guards it.
type givenUpLog struct {
	h      *hosted
	lines  []givenUpLine
	untold int
}

type givenUpLine struct {
	jsapi.DeadMsg
	deadLetter string
}

// gaveUp acts on a message that ran out of deliveries or was terminated. It needs the state lock.
func (h *hosted) gaveUp(st *stream.State, e *stream.Event) {
	if h.givenUp == nil {
		log := &givenUpLog{h: h}
		h.givenUp = log
		time.AfterFunc(givenUpPeriod, func() { h.service.workers.start(log.write) })
	}
	var deadLetter string
	if c := h.byID[e.Consumer]; c != nil && c.queue != nil {
		deadLetter = c.queue.DeadLetter
		c.queue.planPost()
	}
	if len(h.givenUp.lines) == givenUpLines {
		h.givenUp.untold++
		return
	}
	m, _ := st.Msg(e.Seq)
	g := stream.GivenUp{Seq: e.Seq, Subject: string(m.Subject), Deliveries: e.Deliveries, Terminated: e.Kind == stream.Terminated, Reason: string(e.Reason)}
	h.givenUp.lines = append(h.givenUp.lines, givenUpLine{h.describeGivenUp(e.Name, g, 0), deadLetter})
}

func (l *givenUpLog) write() {
	h := l.h
	h.lock()
	h.givenUp = nil
	h.unlock()
	log := h.service.log.With("account", h.account.name, "stream", h.name)
	for _, m := range l.lines {
		attrs := []any{"consumer", m.Consumer, "seq", m.Seq, "deliveries", m.Deliveries, "reason", m.Reason}
		for _, optional := range [][2]string{{"subject", m.Subject}, {"detail", m.Detail}, {"dead_letter", m.deadLetter}} {
			if optional[1] != "" {
				attrs = append(attrs, optional[0], optional[1])
			}
		}
		log.Warn("a consumer gave up on a message", attrs...)
	}
	if l.untold > 0 {
		log.Warn("consumers gave up on more messages", "messages", l.untold)
	}
}

// missedWatch tells of the messages that limits and expiry took from a stream's consumers. The state lock guards it.
type missedWatch struct {
	due  bool
	rest time.Time
}

// dropped notes that limits or expiry have removed messages. It needs the state lock.
func (h *hosted) dropped(now time.Time) {
	if !h.missed.due && len(h.byID) > 0 {
		h.missed.due = true
		time.AfterFunc(max(missedDelay, h.missed.rest.Sub(now)), func() { h.service.workers.start(h.tellMissed) })
	}
}

func (h *hosted) tellMissed() {
	type loss struct {
		consumer      string
		missed, total uint64
	}
	var losses []loss
	st := h.lock()
	for id, c := range h.byID {
		// A watcher that falls behind skips superseded values all the time, and loses nothing by it.
		if sc := st.ConsumerByID(id); sc != nil && !id.Local() && sc.Missed() > c.toldMissed {
			l := loss{c.name, sc.Missed() - c.toldMissed, sc.Missed()}
			losses, c.toldMissed = append(losses, l), l.total
			h.notifyOwn("MISSED", "consumer_missed", c.name, advisory{Missed: l.missed, MissedTotal: l.total})
		}
	}
	if h.missed.due = false; len(losses) > 0 {
		h.missed.rest = time.Now().Add(missedPeriod)
	}
	h.unlock()
	log := h.service.log.With("account", h.account.name, "stream", h.name)
	for _, l := range losses[:min(len(losses), givenUpLines)] {
		log.Warn("limits or expiry removed messages that a consumer had not acknowledged", "consumer", l.consumer, "messages", l.missed, "total", l.total)
	}
	if len(losses) > givenUpLines {
		log.Warn("more consumers missed messages", "consumers", len(losses)-givenUpLines)
	}
}

// notifyOwn is notify for an advisory that NATS does not have.
func (h *hosted) notifyOwn(event, kind, consumer string, a advisory) {
	a.Type, a.Stream, a.Consumer = "io.dotbus.advisory.v1."+kind, h.name, consumer
	h.notices = append(h.notices, notice{"$DOTBUS.EVENT.CONSUMER." + event + "." + h.name + "." + consumer, a})
}

// lossesOf needs the state lock.
func (h *hosted) lossesOf(sc *stream.Consumer) jsapi.Losses {
	totals := sc.Totals()
	losses := jsapi.Losses{
		Missed: sc.Missed(), Exhausted: totals.Exhausted, Terminated: totals.Terminated, DeadLettered: totals.DeadLettered,
		NumGivenUp: sc.NumGivenUp(),
	}
	if c := h.byID[sc.ID()]; c != nil && c.queue != nil && c.queue.held != "" && sc.NumLetters() > 0 {
		losses.NumHeld, losses.HeldBecause = sc.NumLetters(), c.queue.held
	}
	return losses
}
