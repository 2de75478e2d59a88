package console

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/subject"
)

const (
	// In each round, a tail takes at most roundMsgs messages, and fewer if they are large.
	round      = 250 * time.Millisecond
	roundMsgs  = 50
	roundBytes = 1 << 20

	maxTailShown  = 16 << 10
	maxReplyShown = 1 << 20
)

// shown is a message on its way to the page.
type shown struct {
	Subject string      `json:"subject"`
	Reply   string      `json:"reply,omitempty"`
	Header  nats.Header `json:"header,omitempty"`
	Data    []byte      `json:"data,omitempty"`
	Size    int         `json:"size"` // of the whole payload, of which Data may be the start
	Time    time.Time   `json:"time"`
}

func show(m *nats.Msg, limit int) shown {
	return shown{m.Subject, m.Reply, m.Header, m.Data[:min(len(m.Data), limit)], len(m.Data), time.Now()}
}

// sample is what a tail got in one round.
type sample struct {
	Messages []shown `json:"messages"`
	// Sampled is set if the round's allowance ran out, so that messages may have passed unseen.
	Sampled bool `json:"sampled,omitempty"`
}

// tail emits an empty sample once it listens, and then what arrives, until ctx ends.
//
// Dropping a flood here would still have the broker copy all of it, and hold publishers
// back if this client lagged. So the subscription always has a limit, at which the broker
// ends it. Each round moves the limit on; if it was reached first, the tail subscribes anew.
// A page that stops reading stops the rounds, and so costs the broker nothing.
func (c *client) tail(ctx context.Context, pattern string, emit func(sample)) error {
	if err := c.fits(pattern); err != nil {
		return err
	}
	if !subject.ValidPattern(pattern) {
		return fmt.Errorf("%q is not a pattern: it needs tokens joined by dots, no spaces, and > only at the end", pattern)
	}
	var (
		sub          *nats.Subscription
		taken, limit int
		allowance    = roundMsgs
	)
	defer func() { _ = sub.Unsubscribe() }() // it may have ended already
	subscribe := func() (err error) {
		c.conn.holdUntilPing() // or a flood would get in between the subscription and its limit
		if sub, err = c.nc.SubscribeSync(pattern); err != nil {
			return err
		}
		taken, limit = 0, allowance
		return sub.AutoUnsubscribe(limit)
	}
	if err := c.checked(subscribe); err != nil {
		return err
	}
	emit(sample{Messages: []shown{}})
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(round):
		}
		queued, _, _ := sub.Pending() // an ended subscription has none
		next := max(limit, taken+queued+allowance)
		if next > limit {
			if err := c.checked(func() error { return sub.AutoUnsubscribe(next) }); err != nil {
				return err
			}
		}
		// The broker has seen the new limit, so all that it sent under the old one is here.
		var got sample
		largest := 1
		for m, err := sub.NextMsg(0); err == nil; m, err = sub.NextMsg(0) {
			got.Messages, largest = append(got.Messages, show(m, maxTailShown)), max(largest, m.Size())
			taken++
		}
		got.Sampled, limit = taken >= limit, next
		if len(got.Messages) == 0 {
			continue
		}
		allowance = min(max(roundBytes/largest, 2), roundMsgs)
		if got.Sampled {
			_ = sub.Unsubscribe() // in case the new limit came in time
		}
		emit(got)
		if got.Sampled {
			if err := c.checked(subscribe); err != nil {
				return err
			}
		}
	}
}
