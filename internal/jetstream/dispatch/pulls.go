package dispatch

import (
	"iter"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

var (
	noMessages     = NewStatus(404, "No Messages")
	requestTimeout = NewStatus(408, "Request Timeout")
	tooManyWaiting = NewStatus(409, "Exceeded MaxWaiting")
	exceedsBytes   = NewStatus(409, "Message Size Exceeds MaxBytes")
	batchCompleted = NewStatus(409, "Batch Completed")
)

// pull is a waiting request. Batch and MaxBytes count down as it is served.
type pull struct {
	Request
	to            Receiver
	byBytes       bool
	served        bool
	inRound, over bool
	expires, beat time.Time
}

// end takes the request out of play with a status that tells the client what it
// did not get.
func (p *pull) end(s Status) {
	p.over = true
	p.to.Notify(s.WithNumber("Nats-Pending-Messages", uint64(p.Batch)).WithNumber("Nats-Pending-Bytes", uint64(p.MaxBytes)))
}

func (p *pull) refuse(s Status) {
	p.over = true
	p.to.Notify(s)
}

// runDry ends a request that does not wait for more than there is.
func (p *pull) runDry() {
	switch {
	case !p.NoWait || p.over:
	case p.expires.IsZero():
		p.refuse(noMessages)
	case p.served:
		p.end(requestTimeout)
	}
}

// Pulls is the queue of one consumer's pull requests.
type Pulls struct {
	Rules PullRules
	// Pins makes pin ids and hears of changes. Only the Pinned policy uses it.
	Pins Pinner

	waiting []*pull // in the order in which they are served
	round   []*pull // those of the round under way that can take more
	turn    int     // index in round
	pin     Pin
	wake    time.Time // no deadline is earlier
}

// Len returns the number of waiting requests.
func (q *Pulls) Len() int { return len(q.waiting) }

// Deadline returns when Advance is next needed, or the zero time.
func (q *Pulls) Deadline() time.Time {
	if len(q.waiting) == 0 {
		q.wake = time.Time{}
	}
	return Earliest(q.wake, q.pin.expires)
}

// Add queues a request, or tells its receiver why not.
func (q *Pulls) Add(now time.Time, r Request, to Receiver) {
	if status, refused := q.Rules.refusal(&r); refused {
		to.Notify(status)
		return
	}
	if !q.renewPin(now, r.PinID) {
		to.Notify(pinMismatch)
		return
	}
	if q.full() {
		if q.DropGone(); q.full() {
			to.Notify(tooManyWaiting)
			return
		}
	}
	p := &pull{Request: r, to: to, byBytes: r.MaxBytes > 0, expires: after(now, r.Expires), beat: after(now, r.Heartbeat)}
	q.waiting = append(q.waiting, p)
	q.wake = Earliest(q.wake, Earliest(p.expires, p.beat))
}

func (q *Pulls) full() bool { return q.Rules.MaxWaiting > 0 && len(q.waiting) >= q.Rules.MaxWaiting }

// DropGone forgets the requests that nobody listens to any more.
func (q *Pulls) DropGone() {
	for _, p := range q.waiting {
		p.over = p.over || !p.inRound && p.to.Reach() == Gone
	}
	q.sweep()
}

func (q *Pulls) sweep() {
	q.waiting = slices.DeleteFunc(q.waiting, func(p *pull) bool { return p.over })
}

// Impatient reports whether some request is waiting only to hear that there is nothing.
func (q *Pulls) Impatient() bool {
	return slices.ContainsFunc(q.waiting, func(p *pull) bool { return p.NoWait && p.expires.IsZero() })
}

// Conditional reports whether some request waits for a backlog.
func (q *Pulls) Conditional() bool {
	return q.Rules.Policy == jsapi.PriorityOverflow && slices.ContainsFunc(q.waiting, func(p *pull) bool { return p.conditional() })
}

// Plan starts a round, if any request can be served. The round takes in at most
// width requests, which spares looking at hundreds for the sake of one message.
// A request that counts bytes or has a condition gets a round to itself.
func (q *Pulls) Plan(at Progress, width int) (Grant, bool) {
	defer q.sweep()
	q.round, q.turn = q.round[:0], 0
	grant := Grant{Bytes: roundBytes, Overhead: q.pinOverhead()}
	for rank := range q.ranks() {
		for _, p := range q.waiting {
			if q.rank(p) != rank {
				continue
			}
			quota := q.quota(p, at)
			if quota == 0 {
				p.runDry()
				continue
			}
			alone := p.byBytes || p.conditional() || q.Rules.Policy == jsapi.PriorityPinned && q.pin.ID == ""
			if alone && len(q.round) > 0 {
				break // its turn comes first in the next round
			}
			if reach := p.to.Reach(); reach != Ready {
				p.over = reach == Gone
				continue
			}
			p.inRound, q.round = true, append(q.round, p)
			grant.Msgs = min(grant.Msgs+min(quota, roundMsgs), roundMsgs)
			// While even the largest message would fit after a full round, a round like any other will do.
			if p.byBytes && p.MaxBytes < roundBytes+largestMessage {
				grant.Bytes, grant.Strict = p.MaxBytes, true
			}
			if alone || len(q.round) >= width {
				break
			}
		}
		if len(q.round) > 0 {
			return grant, true
		}
	}
	return Grant{}, false
}

const largestMessage = 65 << 20

// Round yields the requests of the round that Plan has just started, and how many messages each wants.
func (q *Pulls) Round() iter.Seq2[Receiver, int] {
	return func(yield func(Receiver, int) bool) {
		for _, p := range q.round {
			if !yield(p.to, p.Batch) {
				return
			}
		}
	}
}

// TurnTo passes over the requests whose turn it would be, for one of the round that still wants a message.
func (q *Pulls) TurnTo(to Receiver) {
	for range q.round {
		if q.round[q.turn].to == to {
			return
		}
		q.turn = (q.turn + 1) % len(q.round)
	}
}

// All reports whether f accepts the receiver of every waiting request.
func (q *Pulls) All(f func(Receiver) bool) bool {
	return !slices.ContainsFunc(q.waiting, func(p *pull) bool { return !f(p.to) })
}

// Assign gives the round's next message, of the given size, to a request. It
// returns the receiver, and the pin id that the message must carry, if any. Call
// Assigned once the message is on its way.
func (q *Pulls) Assign(now time.Time, size int) (to Receiver, pinID string) {
	p := q.round[q.turn]
	p.served, p.beat = true, after(now, p.Heartbeat)
	p.Batch--
	if p.byBytes {
		p.MaxBytes -= size
	}
	if q.Rules.Policy == jsapi.PriorityPinned && p.PinID == "" {
		q.pinTo(now, p)
	}
	return p.to, p.PinID
}

// Assigned passes the turn on, and ends a request that has all it asked for.
func (q *Pulls) Assigned() {
	p := q.round[q.turn]
	switch {
	case p.Batch == 0 && p.MaxBytes > 0:
		p.end(batchCompleted)
	case p.Batch == 0 || p.byBytes && p.MaxBytes <= 0:
		p.over = true
	}
	if p.over {
		q.round = slices.Delete(q.round, q.turn, q.turn+1)
	} else {
		q.turn++
	}
	if q.turn == len(q.round) {
		q.turn = 0
	}
}

// Refund makes up for an assigned message that could not be sent. A request that
// still waits gets another. One that is over hears what it is short of, or its
// client would wait for it.
func (q *Pulls) Refund(to Receiver, size int) {
	i := slices.IndexFunc(q.waiting, func(p *pull) bool { return p.to == to && !p.over })
	if i < 0 {
		short := pull{Request: Request{Batch: 1, MaxBytes: size}, to: to}
		short.end(requestTimeout)
		return
	}
	p := q.waiting[i]
	if p.Batch++; p.byBytes {
		p.MaxBytes += size
	}
}

// Settle ends the round. Requests that were served go to the back of the queue.
func (q *Pulls) Settle(stop Stop, delivered int) {
	for _, p := range q.round {
		p.inRound = false
		q.wake = Earliest(q.wake, p.expires)
		switch stop {
		case Dry:
			p.runDry()
		case TooLarge:
			p.end(exceedsBytes)
		case Filled:
		}
	}
	moved := q.round[:q.turn]
	if q.turn == 0 && delivered > 0 && len(q.round) > 0 && q.round[0].served {
		moved = q.round // the turn has come full circle
	}
	for _, p := range moved {
		p.inRound = true // a mark, for the two loops below
	}
	q.waiting = slices.DeleteFunc(q.waiting, func(p *pull) bool { return p.over || p.inRound })
	for _, p := range moved {
		if p.inRound = false; !p.over {
			q.waiting = append(q.waiting, p)
		}
	}
	clear(q.round)
	q.round, q.turn = q.round[:0], 0
	q.dropStalePins()
}

// RunDry tells the queue, between rounds, that the consumer has nothing to give.
func (q *Pulls) RunDry() {
	for _, p := range q.waiting {
		p.runDry()
	}
	q.sweep()
}

// Advance expires requests and the pin, and sends the heartbeats that are due.
func (q *Pulls) Advance(now time.Time, at Progress) {
	if due(q.pin.expires, now) {
		q.Unpin("timeout")
	}
	if !due(q.wake, now) {
		return
	}
	q.wake = time.Time{}
	for _, p := range q.waiting {
		switch {
		case p.over:
			continue
		case due(p.expires, now) && !p.inRound:
			p.end(requestTimeout)
			continue
		case due(p.beat, now):
			p.to.Notify(heartbeat(at))
			p.beat = after(now, p.Heartbeat)
		}
		if q.wake = Earliest(q.wake, p.beat); !due(p.expires, now) {
			q.wake = Earliest(q.wake, p.expires)
		}
	}
	q.sweep()
}

// Close ends every request with the status. No round may be assigned afterwards.
func (q *Pulls) Close(s Status) {
	for _, p := range q.waiting {
		if !p.over {
			p.refuse(s)
		}
	}
	q.waiting, q.round, q.turn, q.pin = nil, nil, 0, Pin{}
}
