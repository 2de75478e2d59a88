package cutover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Moved is what became of a backlog.
type Moved struct {
	Queue string `json:"queue"`
	// Stored messages were new to dotbus. It has had the Copied ones, which were only taken off the queue.
	Stored int `json:"moved"`
	Copied int `json:"already_there"`
	// Repeats are those of Stored that dotbus may have had all the same. They are marked.
	Repeats int `json:"marked_as_repeats"`
}

// catchUpLimit is how long a running bridge may take to come to a marker.
const catchUpLimit = 5 * time.Minute

// Movable returns the queue if dotbus has a place for its backlog.
func Movable(v *plan.Vhost, name string) (*plan.Queue, error) {
	router := route.NewRouter(v, nil)
	switch q := router.Queue(name); {
	case q == nil:
		return nil, fmt.Errorf("the plan has no queue %q", name)
	case q.Type == "stream":
		return nil, fmt.Errorf("%s is a stream, which keeps what is read from it and so has no backlog to move", name)
	case q.RPC:
		return nil, fmt.Errorf("%s is an RPC queue, and nothing stores requests; 'migrate bridge --moved' answers them", name)
	case q.Consumer == "":
		return nil, fmt.Errorf("nothing takes the place of %s in the plan; what waits in a retry loop returns to its own queue", name)
	case !router.Stored(route.Alone(q)) || !router.Reaches(q, route.Alone(q)):
		return nil, fmt.Errorf("the plan must have %s in a stream's subjects and in the filters of %s", route.Alone(q), name)
	default:
		return q, nil
	}
}

// Move gives a queue's consumer on dotbus the messages that are in the queue now, except those that it has had,
// and takes them all off the queue. When stop closes, it ends after the batch in hand.
//
// The order matters. The backlog is counted first. Then the bridge comes to a marker, so every copy
// of a counted message is in the ledger. A message that comes later is left, as its copy may be on its way.
func (b *Brokers) Move(ctx context.Context, q *plan.Queue, stop <-chan struct{}) (Moved, error) {
	m := &mover{Brokers: b, queue: q, router: route.NewRouter(b.Vhost, nil), result: Moved{Queue: q.Name}}
	if _, err := b.JS.Consumer(ctx, q.Stream, q.Consumer); absent(err) {
		return m.result, fmt.Errorf("stream %s has no consumer %s; run 'dotbus migrate apply' first", q.Stream, q.Consumer)
	} else if err != nil {
		return m.result, err
	}
	backlog, exists, err := rabbit.Inspect(b.Conn, q.Name)
	switch {
	case err != nil:
		return m.result, err
	case !exists:
		return m.result, errors.New("RabbitMQ has no such queue")
	case backlog.Consumers > 0:
		return m.result, errors.New("it still has consumers on RabbitMQ; stop them first")
	case backlog.Messages == 0:
		return m.result, nil
	}
	listed, err := rabbit.List[listedQueue](ctx, b.Management, "queues/%s?disable_stats=true", b.Vhost.Name)
	if err != nil {
		return m.result, err
	}
	take := rabbit.TakeSingly
	if slices.ContainsFunc(listed, func(l listedQueue) bool { return l.Name == q.Name && !l.AutoDelete }) {
		take = rabbit.Take
	}
	if m.storer, err = bridge.NewStorer(b.JS.Conn(), b.JS.Options().DefaultTimeout); err != nil {
		return m.result, err
	}
	if err := m.readLedger(ctx, stop); err != nil {
		return m.result, err
	}
	err = rabbit.Try(b.Conn, func(ch *amqp.Channel) error {
		return take(ch, q.Name, backlog.Messages, func(batch []amqp.Delivery) error {
			if err := m.move(ctx, batch); err != nil {
				return err
			}
			select {
			case <-stop:
				return errInterrupted
			default:
				return nil
			}
		})
	})
	return m.result, err
}

type mover struct {
	*Brokers
	queue  *plan.Queue
	router *route.Router
	storer *bridge.Storer
	ledger *ledger.Ledger // nil if no bridge has run
	copies *ledger.Copies
	// forgetful means that the ledger has lost its oldest records.
	forgetful bool
	result    Moved
}

var errInterrupted = errors.New("interrupted; run it again to move the rest")

func (m *mover) readLedger(ctx context.Context, stop <-chan struct{}) (err error) {
	if m.ledger, err = ledger.Open(ctx, m.JS); err != nil {
		return err
	}
	// The bridge notes a gap before it removes the evidence, so the evidence is looked for first.
	unbound, err := m.unbound(ctx, func(queue string) bool { return queue == m.queue.Name })
	if err != nil {
		return err
	}
	tap, _, err := rabbit.Inspect(m.Conn, bridge.TapQueue)
	if err != nil {
		return err
	} else if m.ledger == nil && tap.Consumers > 0 {
		return errors.New("a bridge is running, and this server or account is not the one that it copies to")
	}
	seal := ""
	if m.ledger != nil {
		if seal, err = m.ledger.LastSeal(ctx); err != nil {
			return err
		}
	}
	waiting, sealed := 0, true
	if tap.Consumers > 0 {
		err = m.awaitBridge(ctx, seal, stop)
	} else {
		waiting, sealed, err = bridge.Examine(m.Conn, tap, seal)
	}
	switch {
	case err != nil:
		return err
	case waiting > 0:
		return fmt.Errorf("the bridge has %d messages to copy, which would then come twice; start it first", waiting)
	case m.ledger == nil:
		m.copies = new(ledger.Entries).Copies()
		return nil
	}
	dropped, _, err := rabbit.Inspect(m.Conn, bridge.DroppedQueue)
	if err != nil {
		return err
	}
	entries, err := m.ledger.Entries(ctx, m.queue)
	if !sealed || len(unbound) > 0 || dropped.Messages > 0 { // a gap that no bridge has seen yet
		entries.Gap(0)
	}
	m.copies, m.forgetful = entries.Copies(), m.ledger.Truncated()
	return err
}

// awaitBridge returns when the bridge has come to a marker, and has replaced the seal, which it does
// only once it has had that or has noted its loss.
func (m *mover) awaitBridge(ctx context.Context, seal string, stop <-chan struct{}) error {
	ch, err := rabbit.Confirming(m.Conn)
	if err != nil {
		return err
	}
	defer ch.Close()
	id := nuid.Next()
	if err := rabbit.Send(ctx, ch, bridge.TapQueue, amqp.Publishing{Type: bridge.MarkerType, MessageId: id, DeliveryMode: amqp.Persistent}); err != nil {
		return err
	}
	for limit := time.After(catchUpLimit); ; {
		marked, err1 := m.ledger.Marked(ctx, id)
		latest, err2 := m.ledger.LastSeal(ctx)
		if err := cmp.Or(err1, err2); err != nil || marked && latest != seal {
			return err
		}
		select {
		case <-stop:
			return errInterrupted
		case <-limit:
			return fmt.Errorf("the bridge has not caught up in %v; see its log", catchUpLimit)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

// move acknowledges each message that dotbus has, and stops at the end of a batch in which it refused one.
func (m *mover) move(ctx context.Context, batch []amqp.Delivery) error {
	var settled, sent []*amqp.Delivery
	var fresh []*nats.Msg
	var spent []route.Fingerprint
	for i := range batch {
		d := &batch[i]
		message := route.Read(d)
		first, returned := message.FirstIn(m.queue.Name)
		if first.Bridged() && m.router.Reaches(m.queue, first.Subject()) {
			settled = append(settled, d)
			continue
		}
		p, reaches := first.Fingerprint(), m.router.Reaches(m.queue, m.router.Subjects(first)...)
		matched := reaches && m.copies.Take(p)
		if matched {
			spent = append(spent, p)
		}
		// One that has been out with a consumer may have been overtaken by a twin, and the copy be that one's.
		if overtaken := d.Redelivered || returned; matched && !overtaken {
			settled = append(settled, d)
		} else {
			repeat := overtaken || m.forgetful || reaches && m.copies.Doubts(p)
			sent, fresh = append(sent, d), append(fresh, message.Copy(route.Alone(m.queue), repeat))
		}
	}
	copied := len(settled)
	var refusal error
	for i, err := range m.storer.Store(ctx, fresh) {
		if err == nil {
			settled = append(settled, sent[i])
			if fresh[i].Header.Get(route.RepeatHeader) != "" {
				m.result.Repeats++
			}
		} else if refusal == nil {
			refusal = fmt.Errorf("dotbus did not store a message of %d bytes, which stays in the queue: %w", len(sent[i].Body), err)
		}
	}
	if len(spent) > 0 {
		if err := m.ledger.Spend(ctx, m.queue, spent); err != nil {
			return err
		}
	}
	for _, d := range settled {
		if err := d.Ack(false); err != nil {
			return err
		}
	}
	m.result.Copied += copied
	m.result.Stored += len(settled) - copied
	return refusal
}
