package dispatch

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// Request is the body of a pull request.
type Request jsapi.PullRequest

// minHeartbeat keeps one request from turning the server into a busy loop.
const minHeartbeat = time.Millisecond

// ParseRequest reads a pull request: nothing, a batch size, or a JSON object.
func ParseRequest(body []byte) (Request, error) {
	var r Request
	var err error
	switch body = bytes.TrimSpace(body); {
	case len(body) == 0:
	case body[0] == '{':
		if refusal := jsapi.Decode(body, &r); refusal != nil {
			err = errors.New(refusal.Description)
		}
	default:
		if r.Batch, err = strconv.Atoi(string(body)); err != nil {
			err = errors.New("expected a batch size or a JSON object")
		}
	}
	switch {
	case err != nil:
		return Request{}, err
	case r.Batch < 0 || r.MaxBytes < 0 || r.Expires < 0 || r.Heartbeat < 0 || r.MinPending < 0 || r.MinAckPending < 0:
		return Request{}, errors.New("negative value")
	case r.Heartbeat > r.Expires/2:
		return Request{}, errors.New("heartbeat value too large")
	case r.Heartbeat > 0 && r.Heartbeat < minHeartbeat:
		return Request{}, errors.New("heartbeat value too small")
	}
	r.Batch = max(r.Batch, 1)
	return r, nil
}

// BadRequest is the status for a pull request that makes no sense.
func BadRequest(reason string) Status { return NewStatus(400, "Bad Request - "+reason) }

func (r *Request) conditional() bool { return r.MinPending > 0 || r.MinAckPending > 0 }

const lowestPriority = 9

// PullRules are the settings of a consumer that bear on pull requests. A zero
// limit is no limit.
type PullRules struct {
	MaxWaiting int
	MaxBatch   int
	MaxBytes   int
	MaxExpires time.Duration

	Policy     jsapi.PriorityPolicy
	Groups     []string
	PinTimeout time.Duration
}

// refusal returns the status for a request that the rules do not admit.
func (c *PullRules) refusal(r *Request) (Status, bool) {
	exceeded := func(what string, limit string) (Status, bool) {
		return NewStatus(409, "Exceeded MaxRequest"+what+" of "+limit), true
	}
	switch {
	case c.MaxBatch > 0 && r.Batch > c.MaxBatch:
		return exceeded("Batch", strconv.Itoa(c.MaxBatch))
	case c.MaxExpires > 0 && r.Expires > c.MaxExpires:
		return exceeded("Expires", c.MaxExpires.String())
	case c.MaxBytes > 0 && r.MaxBytes > c.MaxBytes:
		return exceeded("MaxBytes", strconv.Itoa(c.MaxBytes))
	case r.conditional() && c.Policy != jsapi.PriorityOverflow:
		return BadRequest("Not a Overflow Priority consumer"), true
	case r.PinID != "" && c.Policy != jsapi.PriorityPinned:
		return BadRequest("Not a Pinned Client Priority consumer"), true
	case r.Priority < 0 || r.Priority > lowestPriority:
		return BadRequest("Priority must be between 0 and 9"), true
	case c.Policy != jsapi.PriorityNone && r.Group == "":
		return BadRequest("Priority Group missing"), true
	case c.Policy != jsapi.PriorityNone && !slices.Contains(c.Groups, r.Group):
		return BadRequest("Invalid Priority Group"), true
	}
	return Status{}, false
}
