package bridge

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// forwarder copies from the tap to dotbus.
type forwarder struct {
	*session
	ch *amqp.Channel
	// unheard is the reply subject of a copied request. Its caller is answered by the service on RabbitMQ.
	unheard string
	// retried counts the refused messages that were last put back in the tap, and bounced those that were refused again.
	retried int
	bounced atomic.Int64
}

func (s *session) startForward(replicas int) error {
	q, existed, err := rabbit.Inspect(s.conn, TapQueue)
	if err != nil {
		return err
	} else if q.Consumers > 0 {
		return errStandby
	}
	if s.ledger, err = ledger.Open(s.ctx, s.js); err != nil {
		return err
	}
	if s.ledger != nil && !existed {
		if err := s.noteGap(ledger.Gap{Until: time.Now(), Cause: "the bridge's queue was deleted"}); err != nil {
			return err
		}
	}
	if err := s.declareQueues(); err != nil {
		return err
	}
	if s.ledger == nil {
		if s.ledger, err = ledger.Create(s.ctx, s.js, replicas); err != nil {
			return err
		}
	}
	f, t := &forwarder{session: s, unheard: s.nc.NewInbox()}, &tap{s, map[string]bool{}}
	upkeep := func() error { return errors.Join(s.lookForGap(), t.bind()) }
	if f.ch, err = rabbit.Confirming(s.conn); err != nil {
		return err
	}
	if err := errors.Join(upkeep(), f.retryRefused()); err != nil {
		return err
	}
	if err := s.consume(f.ch, TapQueue, window, true, f.forward); rabbit.Refused(err, amqp.AccessRefused) && strings.Contains(err.Error(), "exclusive use") {
		return errStandby
	} else if err != nil {
		return err
	}
	s.every(upkeepEvery, upkeep)
	s.every(holdFor, f.retryRefused)
	return nil
}

// A crossing is a message on its way to dotbus.
type crossing struct {
	route.Message
	redelivered bool
	retry       bool // it comes from the queue of refused messages
	refusal     error
}

// forward copies a batch, records it and only then acknowledges it. After a failure at any step,
// RabbitMQ delivers the batch again.
func (f *forwarder) forward(batch []amqp.Delivery) error {
	var crossings, owners []*crossing
	var stored []*nats.Msg
	var markers []string
	for i := range batch {
		d := &batch[i]
		if d.Exchange == "" && d.Type == MarkerType {
			markers = append(markers, d.MessageId)
			continue
		}
		c := &crossing{Message: route.Read(d), redelivered: d.Redelivered, retry: route.Wrapped(d)}
		subjects := f.router.Subjects(c.Message)
		if len(subjects) > 0 {
			crossings = append(crossings, c)
		}
		for _, subject := range subjects {
			if m := c.Copy(subject, d.Redelivered); f.router.Stored(subject) {
				stored, owners = append(stored, m), append(owners, c)
			} else if err := f.broadcast(m, c.ReplyTo != ""); turnedDown(err) {
				c.refusal = err
			} else if err != nil {
				return err
			}
		}
	}
	if err := f.store(stored, owners); err != nil {
		return err
	}
	// The ledger's answer also shows that dotbus has read the messages that no stream takes.
	if err := f.record(crossings); err != nil {
		return err
	}
	for _, id := range markers {
		if err := f.ledger.Mark(f.ctx, id); err != nil {
			return err
		}
	}
	return batch[len(batch)-1].Ack(true)
}

func (f *forwarder) broadcast(m *nats.Msg, request bool) error {
	if request {
		m.Reply = f.unheard
	}
	return f.nc.PublishMsg(m)
}

// store returns when each message is stored or has been turned down. A stream that
// has no leader holds up the tap, and only the messages that failed are sent again.
func (f *forwarder) store(messages []*nats.Msg, owners []*crossing) error {
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		failed := 0
		for i, err := range Store(f.ctx, f.js, messages) {
			switch {
			case turnedDown(err):
				owners[i].refusal = err
			case err != nil && f.ctx.Err() == nil:
				f.warn("dotbus is not storing messages; trying again", messages[i].Subject, err)
				fallthrough
			case err != nil:
				messages[i].Header.Set(route.RepeatHeader, "true")
				messages[failed], owners[failed] = messages[i], owners[i]
				failed++
			}
		}
		if messages = messages[:failed]; failed == 0 {
			return nil
		}
		if !sleep(f.ctx, pause) {
			return context.Cause(f.ctx)
		}
	}
}

// record notes each message in the ledger. That includes the refused ones, which the bridge keeps and will deliver.
func (f *forwarder) record(crossings []*crossing) error {
	var first, again []route.Fingerprint
	var kept []amqp.Publishing
	for _, c := range crossings {
		if c.refusal != nil {
			f.warn("dotbus refused a message; it is kept in "+RefusedQueue, c.Subject(), c.refusal)
			kept = append(kept, c.Wrap())
			if c.retry {
				f.bounced.Add(1)
			} else {
				f.refused.Add(1)
			}
		}
		if c.redelivered && !c.retry {
			again = append(again, c.Fingerprint())
		} else if !c.retry {
			first = append(first, c.Fingerprint())
		}
	}
	if err := rabbit.Send(f.ctx, f.ch, RefusedQueue, kept...); err != nil {
		return err
	}
	f.toDotbus.Add(int64(len(crossings) - len(kept)))
	return f.ledger.Record(f.ctx, first, again)
}

// probe is how many refused messages are tried while dotbus goes on refusing them.
const probe = 16

// retryRefused puts a few refused messages back in the tap, or all of them if most of the last few were taken.
func (f *forwarder) retryRefused() error {
	q, _, err := rabbit.Inspect(f.conn, RefusedQueue)
	if 2*f.bounced.Swap(0) >= int64(f.retried) {
		q.Messages = min(q.Messages, probe)
	}
	if f.retried = q.Messages; err != nil || q.Messages == 0 {
		return err
	}
	ch, err := rabbit.Confirming(f.conn)
	if err != nil {
		return err
	}
	defer ch.Close()
	return rabbit.Take(ch, RefusedQueue, q.Messages, func(batch []amqp.Delivery) error {
		if f.taking.Err() != nil {
			return context.Cause(f.taking)
		}
		wrapped := make([]amqp.Publishing, len(batch))
		for i := range batch {
			wrapped[i] = route.Read(&batch[i]).Wrap()
		}
		if err := rabbit.Send(f.ctx, ch, TapQueue, wrapped...); err != nil {
			return err
		}
		return batch[len(batch)-1].Ack(true)
	})
}
