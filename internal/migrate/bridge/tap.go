package bridge

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// The bridge's lasting queues in RabbitMQ.
const (
	// TapQueue gets one copy of each message that the application's queues get.
	TapQueue = route.Prefix + ".tap"
	// RefusedQueue holds what dotbus would not take. They are tried again.
	RefusedQueue = route.Prefix + ".refused"
	// DroppedQueue holds the last message that either of those lost, as evidence of a gap.
	DroppedQueue = route.Prefix + ".dropped"
)

// MarkerType is the type of a message in the tap that asks for its id to be noted in the ledger.
const MarkerType = route.Prefix + ".marker"

// TapLimits bound what RabbitMQ holds for a bridge that is down.
type TapLimits struct {
	Messages, Bytes int64
	// Quorum replicates the tap.
	Quorum bool
}

var errStandby = errors.New("another bridge is reading " + TapQueue)

func (s *session) declareQueues() error {
	held := route.Bounded(s.Tap.Messages, s.Tap.Bytes, DroppedQueue)
	if s.Tap.Quorum {
		held["x-queue-type"] = "quorum"
	} else {
		held["x-queue-mode"] = "lazy" // a long outage then costs disk, and raises no memory alarm
	}
	err := rabbit.Try(s.conn, func(ch *amqp.Channel) error {
		_, err := ch.QueueDeclare(DroppedQueue, true, false, false, false, route.Bounded(1, 1<<40, route.Nowhere))
		for _, name := range []string{RefusedQueue, TapQueue} {
			if err == nil {
				_, err = ch.QueueDeclare(name, true, false, false, false, held)
			}
		}
		return err
	})
	if rabbit.Refused(err, amqp.PreconditionFailed) {
		return fmt.Errorf("the bridge's queues were made with other --tap settings; give the same again: %w", err)
	}
	return err
}

// tap keeps the tap's bindings.
type tap struct {
	*session
	bound map[string]bool
	// cutOff holds the exchanges that the tap is known to have been without. Binding one ends a gap.
	cutOff  map[string]bool
	rebound time.Time
}

// bind gives the tap the plan's bindings and, with the management API, those that other queues have now and no more.
// It fails if an exchange is forbidden. One that is not there may yet be declared by its service.
func (t *tap) bind() error {
	chosen := func(queue string) bool { return !slices.Contains(t.Moved, queue) }
	wanted := append(route.Taps(t.Vhost.Exchanges, t.Vhost.Bindings, chosen), route.Traced(""))
	if t.Management != nil {
		exchanges, bindings, err := t.Management.Routes(t.taking, t.Vhost.Name)
		if err != nil && !t.wasReady.Load() {
			return err
		} else if err != nil && t.taking.Err() == nil {
			t.warn("cannot follow the bindings", "", err)
		} else if err == nil {
			wanted = append(wanted, route.Taps(exchanges, bindings, chosen)...)
			var present []route.Binding
			for _, b := range bindings {
				if b.Queue == TapQueue && b.Source != "" {
					present = append(present, route.Binding{Exchange: b.Source, Key: b.Key, Arguments: route.Table(b.Arguments)})
				}
			}
			if err := t.unbindOthers(present, wanted); err != nil {
				return err
			}
		}
	} else if time.Since(t.rebound) > rebindEvery { // an exchange that is deleted and declared again has lost its bindings
		firehose := route.Traced("").String()
		maps.DeleteFunc(t.bound, func(b string, _ bool) bool { return b != firehose })
		t.rebound = time.Now()
	}
	wanted = slices.DeleteFunc(wanted, func(b route.Binding) bool { return t.bound[b.String()] })
	refused, err := rabbit.Bind(t.conn, TapQueue, wanted)
	if err != nil {
		return err
	}
	for _, b := range wanted {
		switch refusal := refused[b.Exchange]; {
		case refusal == nil:
			t.bound[b.String()] = true
		case b.Exchange == route.Firehose:
			t.bound[b.String()] = true
			t.warn("the default exchange cannot be copied", "", refusal)
		case rabbit.Refused(refusal, amqp.NotFound):
			t.warn("an exchange of the plan is not there yet", "", refusal)
		case !t.wasReady.Load():
			return refusal
		default:
			t.warn("an exchange cannot be copied", "", refusal)
		}
	}
	before := t.cutOff
	t.cutOff = map[string]bool{}
	for _, b := range wanted {
		if refused[b.Exchange] != nil {
			t.cutOff[b.Exchange] = true
		} else if before[b.Exchange] {
			delete(before, b.Exchange)
			if err := t.noteGap(ledger.Gap{Until: time.Now(), Cause: fmt.Sprintf("the bridge was not bound to exchange %q", b.Exchange)}, window); err != nil {
				return err
			}
		}
	}
	return nil
}

func (t *tap) unbindOthers(present, wanted []route.Binding) error {
	keep, tapped := map[string]bool{}, map[string]bool{route.Firehose: true}
	for _, b := range present {
		tapped[b.Exchange] = true
	}
	for _, b := range wanted {
		if keep[b.String()] = true; t.bound[b.String()] && !tapped[b.Exchange] {
			t.cutOff[b.Exchange] = true
		}
	}
	clear(t.bound)
	for _, b := range present {
		if keep[b.String()] {
			t.bound[b.String()] = true
			continue
		}
		err := rabbit.Try(t.conn, func(ch *amqp.Channel) error { return ch.QueueUnbind(TapQueue, b.Key, b.Exchange, b.Arguments) })
		if err != nil && !rabbit.Refused(err, amqp.NotFound) {
			return err
		}
	}
	return nil
}

// ReadGap returns the gap that a message in [DroppedQueue] is evidence of.
func ReadGap(d *amqp.Delivery) ledger.Gap {
	gap := ledger.Gap{Until: time.Now(), Cause: "the bridge's queue was full"}
	if deaths, _ := d.Headers["x-death"].([]any); len(deaths) > 0 {
		latest, _ := deaths[0].(amqp.Table)
		if at, ok := latest["time"].(time.Time); ok {
			gap.Until = at.Add(time.Second) // it is rounded down
		}
		if reason := latest["reason"]; reason != "maxlen" {
			gap.Cause = fmt.Sprintf("the bridge's queue dropped them (%v)", reason)
		}
	}
	return gap
}

// lookForGap returns once every gap so far is in the ledger. inHand is the most messages that may be on their way.
func (s *session) lookForGap(inHand int) error {
	s.looking.Lock()
	defer s.looking.Unlock()
	return rabbit.Try(s.conn, func(ch *amqp.Channel) error {
		d, found, err := ch.Get(DroppedQueue, false)
		if err != nil || !found {
			return err
		}
		if err := s.noteGap(ReadGap(&d), inHand); err != nil {
			return err
		}
		return d.Ack(false)
	})
}

func (s *session) noteGap(gap ledger.Gap, inHand int) error {
	s.gaps.Add(1)
	s.Log.Error("gap: messages were not copied", "until", gap.Until, "cause", gap.Cause)
	return s.ledger.NoteGap(s.ctx, gap, inHand)
}
