package dispatch

import (
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// PinHeader names the pinned client on each message that it is sent.
const PinHeader = "Nats-Pin-Id"

// PinIDLength is the length of the ids that a Pinner makes.
const PinIDLength = 22

var pinMismatch = NewStatus(423, "Nats-Pin-Id mismatch")

// Pinner makes pin ids and announces changes of the pin.
type Pinner interface {
	// Pinned returns the id of a newly pinned client.
	Pinned(group string) (id string)
	Unpinned(group, reason string)
}

// Pin says which client a Pinned consumer serves. Its ID is empty if none.
type Pin struct {
	ID      string
	Group   string
	Since   time.Time
	expires time.Time
}

// Pin returns the current pin.
func (q *Pulls) Pin() Pin { return q.pin }

// Unpin frees the consumer to pin another client.
func (q *Pulls) Unpin(reason string) {
	if q.pin.ID != "" {
		q.Pins.Unpinned(q.pin.Group, reason)
		q.pin = Pin{}
		q.dropStalePins()
	}
}

func (q *Pulls) pinTo(now time.Time, p *pull) {
	p.PinID = q.Pins.Pinned(p.Group)
	q.pin = Pin{ID: p.PinID, Group: p.Group, Since: now, expires: after(now, q.Rules.PinTimeout)}
}

// renewPin reports whether a request may carry the id. A pull from the pinned
// client is what keeps it pinned.
func (q *Pulls) renewPin(now time.Time, id string) bool {
	if id != "" && id == q.pin.ID {
		q.pin.expires = after(now, q.Rules.PinTimeout)
	}
	return id == "" || id == q.pin.ID
}

func (q *Pulls) dropStalePins() {
	if q.Rules.Policy != jsapi.PriorityPinned {
		return
	}
	for _, p := range q.waiting {
		if p.PinID != "" && p.PinID != q.pin.ID && !p.inRound && !p.over {
			p.end(pinMismatch)
		}
	}
	q.sweep()
}

func (q *Pulls) pinOverhead() int {
	if q.Rules.Policy != jsapi.PriorityPinned {
		return 0
	}
	return len("NATS/1.0\r\n"+PinHeader+": \r\n\r\n") + PinIDLength
}

// ranks returns the number of ranks. A request is served only if none of a lower
// rank can be.
func (q *Pulls) ranks() int {
	switch q.Rules.Policy {
	case jsapi.PriorityPrioritized:
		return lowestPriority + 1
	case jsapi.PriorityOverflow:
		return 2
	default:
		return 1
	}
}

func (q *Pulls) rank(p *pull) int {
	switch {
	case q.Rules.Policy == jsapi.PriorityPrioritized:
		return p.Priority
	case q.Rules.Policy == jsapi.PriorityOverflow && p.conditional():
		return 1
	}
	return 0
}

// quota returns how many messages the policy lets the request have now.
func (q *Pulls) quota(p *pull, at Progress) int {
	switch {
	case p.over, q.Rules.Policy == jsapi.PriorityPinned && p.PinID != q.pin.ID:
		return 0
	case !p.conditional(), p.MinAckPending > 0 && int64(at.AckPending) >= p.MinAckPending:
		return p.Batch
	case p.MinPending > 0 && at.Pending >= uint64(p.MinPending):
		return int(min(uint64(p.Batch), at.Pending-uint64(p.MinPending)+1))
	}
	return 0
}
