package bridge

import (
	"cmp"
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
	// keeping is the channel to the queue of refused messages.
	keeping *amqp.Channel
	storer  *Storer
	sealer  *sealer
	flights chan *flight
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
	first, resumed, gapsBefore := s.ledger == nil, s.ledger != nil && existed, s.gaps.Load()
	if !first && !existed {
		if err := s.noteGap(ledger.Gap{Until: time.Now(), Cause: "the bridge's queue was deleted"}, 0); err != nil {
			return err
		}
	}
	if err := s.declareQueues(); err != nil {
		return err
	}
	if first {
		if s.ledger, err = ledger.Create(s.ctx, s.js, replicas); err != nil {
			return err
		}
	}
	seal, err := s.ledger.LastSeal(s.ctx)
	if err = cmp.Or(err, s.lookForGap(0)); err != nil {
		return err
	}
	if s.gaps.Load() > gapsBefore { // its loss would tell nothing new
		seal = ""
	} else if seal == "" && !first {
		if err := s.ledger.Doubt(s.ctx, q.Messages); err != nil {
			return err
		}
	}
	t := s.newTap(resumed)
	f := &forwarder{session: s, unheard: s.nc.NewInbox(), flights: make(chan *flight, window)}
	if f.keeping, err = rabbit.Confirming(s.sender); err != nil {
		return err
	}
	if f.storer, err = NewStorer(s.nc, s.Timeout); err != nil {
		return err
	}
	if err := t.bind(!resumed); err != nil {
		return err
	}
	if err := f.startReading(seal); err != nil {
		return err
	}
	s.every(upkeepEvery, func() error { return errors.Join(s.lookForGap(window), t.bind(false)) })
	s.loop(func() error {
		for wait := time.Duration(0); sleep(s.taking, wait); wait = holdFor {
			if err := f.retryRefused(); err != nil && s.taking.Err() == nil {
				return err
			}
		}
		return nil
	})
	return nil
}

// startReading expects the seal in the tap, unless it is "".
func (f *forwarder) startReading(seal string) error {
	in, err := f.newIntake()
	if err != nil {
		return err
	}
	if f.sealer, err = f.newSealer(in, seal); err != nil {
		return err
	}
	ended, err := f.consume(in, TapQueue, window, true, f.send)
	if rabbit.Refused(err, amqp.AccessRefused) && strings.Contains(err.Error(), "exclusive use") {
		return errStandby
	} else if err != nil {
		return err
	}
	f.loop(func() error { return f.settleUntil(ended) })
	sealed := make(chan struct{}, 1)
	f.loop(func() error {
		if err := f.sealer.run(sealed); f.taking.Err() == nil {
			return err
		}
		return nil
	})
	select {
	case <-sealed:
	case <-time.After(stopLimit): // RabbitMQ is blocking its publishers
	case <-f.taking.Done():
	}
	return context.Cause(f.ctx)
}

// A crossing is a message on its way to dotbus.
type crossing struct {
	route.Message
	print               route.Fingerprint
	redelivered, traced bool
	retry               bool // it comes from the queue of refused messages
	refusal             error
}

// A flight is a batch that dotbus has been sent, and has yet to confirm.
type flight struct {
	crossings []crossing
	stored    []*nats.Msg
	owners    []*crossing // of each of stored
	*storing
	markers []string
	lastTag uint64
	size    int
}

// send starts a batch on its way, so that the next is read while this one is synced.
func (f *forwarder) send(batch []amqp.Delivery) error {
	last := &batch[len(batch)-1]
	fl, hadMessages := &flight{lastTag: last.DeliveryTag}, false
	fl.crossings, fl.stored, fl.owners = make([]crossing, 0, len(batch)), make([]*nats.Msg, 0, len(batch)), make([]*crossing, 0, len(batch))
	for i := range batch {
		d := &batch[i]
		fl.size += rabbit.Size(d)
		if f.sealer.saw(d); ofType(d, sealType) {
			continue
		} else if ofType(d, MarkerType) {
			fl.markers = append(fl.markers, d.MessageId)
			continue
		}
		hadMessages = true
		message := route.Read(d)
		subjects := f.router.Subjects(message)
		if len(subjects) == 0 {
			continue
		}
		fl.crossings = append(fl.crossings, crossing{Message: message, redelivered: d.Redelivered, traced: d.Exchange == route.Firehose, retry: route.Wrapped(d)})
		c := &fl.crossings[len(fl.crossings)-1]
		for _, subject := range subjects {
			var m *nats.Msg
			if m, c.print = c.CopyAndFingerprint(subject, d.Redelivered); f.router.Stored(subject) {
				fl.stored, fl.owners = append(fl.stored, m), append(fl.owners, c)
			} else if err := f.broadcast(m, c.ReplyTo != ""); turnedDown(err) {
				c.refusal = err
			} else if err != nil {
				return err
			}
		}
	}
	f.sealer.sawBatch(last, hadMessages)
	fl.storing = f.storer.start(fl.stored)
	f.flights <- fl // there is room for all that may be unacknowledged
	return nil
}

// flushEvery is the longest that an acknowledgement waits behind a seal.
const flushEvery = 200 * time.Millisecond

func (f *forwarder) settleUntil(ended <-chan struct{}) error {
	tick := time.NewTicker(flushEvery)
	defer tick.Stop()
	for flights := make([]*flight, 0, window); f.ctx.Err() == nil; {
		select {
		case fl := <-f.flights:
			if err := f.settle(rabbit.Gather(append(flights, fl), f.flights)); err != nil {
				return err
			}
		case <-tick.C:
			if err := f.sealer.acks.flush(); err != nil {
				return err
			}
		case <-ended:
			if len(f.flights) == 0 {
				return f.sealer.acks.flush()
			}
		}
	}
	return nil
}

// settle waits until flights are stored, records them and only then acknowledges them. After a failure
// at any step, RabbitMQ delivers them again.
func (f *forwarder) settle(flights []*flight) error {
	defer clear(flights)
	var crossings []*crossing
	var markers []string
	size := 0
	for _, fl := range flights {
		if err := f.store(fl); err != nil {
			return err
		}
		for i := range fl.crossings {
			crossings = append(crossings, &fl.crossings[i])
		}
		markers, size = append(markers, fl.markers...), size+fl.size
	}
	// The ledger's answer also shows that dotbus has read the messages that no stream takes.
	if err := f.record(crossings); err != nil {
		return err
	}
	for _, id := range markers {
		if err := f.lookForGap(window); err != nil {
			return err
		}
		if err := f.ledger.Mark(f.ctx, id); err != nil {
			return err
		}
	}
	f.sealer.intake.Release(size)
	return f.sealer.acks.settle(flights[len(flights)-1].lastTag)
}

func (f *forwarder) broadcast(m *nats.Msg, request bool) error {
	if request {
		m.Reply = f.unheard
	}
	return f.nc.PublishMsg(m)
}

// store returns when each message is stored or has been turned down. A stream that
// has no leader holds up the tap, and only the messages that failed are sent again.
func (f *forwarder) store(fl *flight) error {
	messages, owners := fl.stored, fl.owners
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		failed := 0
		for i, err := range fl.wait(f.ctx) {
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
		fl.storing = f.storer.start(messages)
	}
}

// record notes each message in the ledger, and keeps the refused ones.
func (f *forwarder) record(crossings []*crossing) error {
	var copied ledger.Batch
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
		switch {
		case c.retry:
		case c.refusal != nil:
			copied.Refused = append(copied.Refused, c.print)
		case c.traced:
			copied.Traced = append(copied.Traced, c.print)
		case c.redelivered:
			copied.Again = append(copied.Again, c.print)
		default:
			copied.First = append(copied.First, c.print)
		}
	}
	if err := rabbit.Send(f.ctx, f.keeping, RefusedQueue, kept...); err != nil {
		return err
	}
	f.toDotbus.Add(int64(len(crossings) - len(kept)))
	return f.ledger.Record(f.ctx, copied)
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
	ch, err := rabbit.Confirming(f.sender)
	if err != nil {
		return err
	}
	defer ch.Close()
	return rabbit.TakeSingly(ch, RefusedQueue, q.Messages, func(batch []amqp.Delivery) error {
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
