package bridge

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/plan"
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
	planned []route.Binding
	bound   map[string]bool
	// cutOff holds the exchanges that the tap may have been without. Binding one ends a gap.
	cutOff map[string]bool
	// watched lists the exchanges that should have a witness. The user may not make one for those in unwatched.
	watched, unwatched []string
	rebound            time.Time
}

func (s *session) newTap(resumed bool) *tap {
	t := &tap{session: s, bound: map[string]bool{}, cutOff: map[string]bool{}, rebound: time.Now()}
	t.planned = route.Taps(s.Vhost.Exchanges, s.Vhost.Bindings, t.chosen)
	t.watched = Witnessed(t.planned)
	if resumed && s.Management != nil { // so that it is noticed if the tap has lost one meanwhile
		neverMoved := func(name string) bool { q := s.router.Queue(name); return q != nil && !q.RPC }
		for _, b := range route.Taps(s.Vhost.Exchanges, s.Vhost.Bindings, neverMoved) {
			t.bound[b.String()] = true
		}
	}
	return t
}

func (t *tap) chosen(queue string) bool { return !slices.Contains(t.Moved, queue) }

// bind gives the tap the plan's bindings and, with the management API, those that other queues have now and no more.
// It fails if an exchange is forbidden. One that is not there may yet be declared by its service.
// With a new tap, a missing witness tells of no gap.
func (t *tap) bind(newTap bool) error {
	wanted, err := t.wanted()
	if err != nil {
		return err
	}
	missing, err := t.missingWitnesses()
	if err != nil {
		return err
	}
	if t.Management == nil && time.Since(t.rebound) > rebindEvery {
		t.forget(t.unwatched)
		t.rebound = time.Now()
	}
	t.forget(missing)
	for _, x := range missing {
		t.cutOff[x] = t.cutOff[x] || !newTap
	}
	refused, err := t.bindNew(wanted)
	if err != nil {
		return err
	}
	if err := t.endGaps(refused); err != nil {
		return err
	}
	missing = slices.DeleteFunc(missing, func(x string) bool { return refused[x] != nil })
	for _, x := range missing {
		if err := makeWitness(t.conn, x); err != nil {
			return err
		}
	}
	t.forget(missing) // one may have been declared again just before its witness came
	_, err = t.bindNew(slices.DeleteFunc(wanted, func(b route.Binding) bool { return refused[b.Exchange] != nil }))
	return err
}

// missingWitnesses returns the exchanges whose witnesses are to be made.
func (t *tap) missingWitnesses() (missing []string, _ error) {
	all, err := unwitnessed(t.conn, t.watched)
	if err != nil {
		return nil, err
	}
	for _, x := range all {
		switch err := mayWitness(t.conn, x); {
		case err == nil:
			missing = append(missing, x)
		case rabbit.Refused(err, amqp.AccessRefused):
			t.warn("without write access to an exchange, a gap may go unseen, and 'cutover --move' moves all that came through it", "", err)
			t.watched, t.unwatched = slices.DeleteFunc(t.watched, func(other string) bool { return other == x }), append(t.unwatched, x)
		default:
			return nil, err
		}
	}
	return missing, nil
}

// forget makes the next bind repeat the plan's bindings on the exchanges, which are sorted.
func (t *tap) forget(exchanges []string) {
	for _, b := range t.planned {
		if _, found := slices.BinarySearch(exchanges, b.Exchange); found {
			delete(t.bound, b.String())
		}
	}
}

// wanted returns the bindings that the tap should have. With the management API, it takes off any others.
func (t *tap) wanted() ([]route.Binding, error) {
	wanted := append(slices.Clone(t.planned), route.Traced(""))
	if t.Management == nil {
		return wanted, nil
	}
	exchanges, bindings, err := t.Management.Routes(t.taking, t.Vhost.Name)
	if err != nil && !t.wasReady.Load() {
		return nil, err
	} else if err != nil {
		if t.taking.Err() == nil {
			t.warn("cannot follow the bindings", "", err)
		}
		return wanted, nil
	}
	wanted = append(wanted, route.Taps(exchanges, bindings, t.chosen)...)
	return wanted, t.unbindOthers(Bindings(bindings), wanted)
}

// Bindings picks out the tap's.
func Bindings(all []plan.Binding) (present []route.Binding) {
	for _, b := range all {
		if b.Queue == TapQueue && b.Source != "" {
			present = append(present, route.Binding{Exchange: b.Source, Key: b.Key, Arguments: route.Table(b.Arguments)})
		}
	}
	return present
}

// bindNew makes the bindings that are not known to be there, and returns the refusal of each exchange.
func (t *tap) bindNew(wanted []route.Binding) (refused map[string]error, err error) {
	wanted = slices.DeleteFunc(slices.Clone(wanted), func(b route.Binding) bool { return t.bound[b.String()] })
	if refused, err = rabbit.Bind(t.conn, TapQueue, wanted); err != nil {
		return nil, err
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
			return nil, refusal
		default:
			t.warn("an exchange cannot be copied", "", refusal)
		}
	}
	delete(refused, route.Firehose)
	return refused, nil
}

// endGaps notes a gap if exchanges that were cut off have been bound.
func (t *tap) endGaps(refused map[string]error) error {
	var ended []string
	for x, was := range t.cutOff {
		if was && refused[x] == nil {
			ended = append(ended, x)
		}
	}
	clear(t.cutOff)
	for x := range refused {
		t.cutOff[x] = true
	}
	if len(ended) == 0 {
		return nil
	}
	waiting, _, err := rabbit.Inspect(t.conn, TapQueue) // all of which may be from before the gap
	if err != nil {
		return err
	}
	return t.noteGap(Unbound(ended), window+waiting.Messages)
}

// Unbound returns the gap in the copies from exchanges that have lost the tap or their witnesses.
func Unbound(exchanges []string) ledger.Gap {
	cause := fmt.Sprintf("the bridge was not bound to exchange %q", slices.Min(exchanges))
	if len(exchanges) > 1 {
		cause += fmt.Sprintf(" and %d more", len(exchanges)-1)
	}
	return ledger.Gap{Until: time.Now(), Cause: cause + ", or RabbitMQ was restarted"}
}

func (t *tap) unbindOthers(present, wanted []route.Binding) error {
	keep, was := map[string]bool{}, t.bound
	for _, b := range wanted {
		keep[b.String()] = true
	}
	t.bound = map[string]bool{}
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
	for _, b := range wanted {
		if was[b.String()] && !t.bound[b.String()] && b.Exchange != route.Firehose {
			t.cutOff[b.Exchange] = true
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
	s.Log.Error("gap: messages may not have been copied", "until", gap.Until, "cause", gap.Cause)
	return s.ledger.NoteGap(s.ctx, gap, inHand)
}
