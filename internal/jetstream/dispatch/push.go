package dispatch

import (
	"strconv"
	"time"
)

// flowWindow is how many bytes a flow-controlled client may be sent beyond what
// it has confirmed. It is asked to confirm at each half, so one that keeps up
// never waits. Clients buffer 64 MiB or 65,536 messages, so a small message counts
// as flowMinSize, which keeps a window and a round well within both.
const (
	flowWindow  = 8 << 20
	flowMinSize = 512
)

var flowControl = NewStatus(100, "FlowControl Request")

// PushRules are the settings of a push consumer.
type PushRules struct {
	Heartbeat time.Duration
	// FlowPrefix starts the reply subjects of flow control requests. If it is
	// empty there is no flow control.
	FlowPrefix    string
	BitsPerSecond uint64
	// Acks says that the answers to flow control requests are the acknowledgements.
	// One request is then open whenever something is unconfirmed.
	Acks bool
	// Lag adds the number of pending messages to heartbeats.
	Lag bool
}

// Push paces one push consumer.
type Push struct {
	Rules PushRules
	To    Receiver

	active bool
	beat   time.Time

	unconfirmed int    // bytes sent since the last confirmed flow control request
	asked       int    // how many of those the open request covers
	askID       uint64 // counts requests
	askReply    string // of the open request

	paidUntil time.Time // the rate limit has been spent up to this time
	resume    time.Time // when the rate limit next lets a round start
}

// rateBurst is how far ahead of its rate limit a consumer may run.
const rateBurst = 100 * time.Millisecond

// Active reports whether anyone listens on the deliver subject.
func (p *Push) Active() bool { return p.active }

// SetActive records whether anyone listens. A new listener owes no answer to
// the flow control requests of an old one.
func (p *Push) SetActive(now time.Time, active bool) {
	if active == p.active {
		return
	}
	p.active, p.unconfirmed, p.askReply = active, 0, ""
	if p.beat = (time.Time{}); active {
		p.beat = after(now, p.Rules.Heartbeat)
	}
}

// Deadline returns when Advance and Plan are next needed, or the zero time.
func (p *Push) Deadline() time.Time { return Earliest(p.beat, p.resume) }

// Plan starts a round, if the client can take more.
func (p *Push) Plan(now time.Time) (Grant, bool) {
	grant := Grant{Msgs: roundMsgs, Bytes: roundBytes}
	if p.Rules.FlowPrefix != "" {
		room := flowWindow - p.unconfirmed
		grant.Msgs, grant.Bytes = min(grant.Msgs, 1+room/flowMinSize), min(grant.Bytes, room)
	}
	if !p.active || grant.Bytes <= 0 || p.To.Reach() != Ready {
		return Grant{}, false
	}
	if p.Rules.BitsPerSecond > 0 {
		if now.Before(p.paidUntil) {
			p.resume = p.paidUntil
			return Grant{}, false
		}
		grant.Bytes = int(min(float64(grant.Bytes), 1+rateBurst.Seconds()*float64(p.Rules.BitsPerSecond)/8))
	}
	return grant, true
}

// Sent accounts for a message of the given size that is on its way.
func (p *Push) Sent(now time.Time, size int) {
	if p.active {
		p.beat = after(now, p.Rules.Heartbeat)
	}
	if rate := p.Rules.BitsPerSecond; rate > 0 {
		if p.paidUntil.Before(now) {
			p.paidUntil = now
		}
		p.paidUntil = p.paidUntil.Add(time.Duration(float64(size) * 8 / float64(rate) * float64(time.Second)))
	}
	if p.Rules.FlowPrefix != "" {
		p.unconfirmed += max(size, flowMinSize)
		p.ask()
	}
}

func (p *Push) ask() {
	if p.askReply == "" && (p.unconfirmed >= flowWindow/2 || p.Rules.Acks && p.unconfirmed > 0) {
		p.request()
	}
}

func (p *Push) request() {
	p.askID++
	p.asked, p.askReply = p.unconfirmed, p.Rules.FlowPrefix+strconv.FormatUint(p.askID, 10)
	p.To.Notify(Status{Header: flowControl.Header, Reply: p.askReply})
}

// Confirm takes the client's answer to the flow control request with that reply subject.
func (p *Push) Confirm(reply string) {
	if reply == p.askReply && reply != "" {
		p.unconfirmed, p.askReply = p.unconfirmed-p.asked, ""
		p.ask()
	}
}

// Advance sends a heartbeat if one is due. It repeats an open flow control
// request, so that a client that missed it is not stalled for good.
func (p *Push) Advance(now time.Time, at Progress) {
	if due(p.resume, now) {
		p.resume = time.Time{}
	}
	if !due(p.beat, now) {
		return
	}
	p.beat = after(now, p.Rules.Heartbeat)
	if p.To.Reach() != Ready {
		return // heartbeats would only pile up behind the messages
	}
	if p.Rules.Acks && p.askReply == "" && at.AckPending > 0 {
		p.request() // for what an earlier leader or listener left
	}
	status := heartbeat(at)
	if p.Rules.Lag {
		status = status.WithNumber("Nats-Num-Pending", at.Pending)
	}
	if p.askReply != "" {
		status = status.With("Nats-Consumer-Stalled", p.askReply)
	}
	p.To.Notify(status)
}
