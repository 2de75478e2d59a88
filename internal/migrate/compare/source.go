package compare

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
	"github.com/dotbus/dotbus/internal/subject"
)

// The kinds of source. What is delivered includes the bridge's copies. What is published leaves them out,
// or a side could be matched with a copy of the other.
const (
	Queue    = "queue"    // what RabbitMQ delivers to a queue
	Consumer = "consumer" // what dotbus delivers in that queue's place
	Exchange = "exchange" // what is published to an exchange
	Subject  = "subject"  // what is published on a pattern
)

// Source is a flow that can be listened to without taking anything from it.
type Source struct {
	Kind, Name string
	router     *route.Router
	queue      *plan.Queue
	bindings   []route.Binding
}

func (s Source) String() string { return s.Kind + ":" + s.Name }

// OnRabbit reports whether the source needs a connection to RabbitMQ.
func (s Source) OnRabbit() bool { return s.Kind == Queue || s.Kind == Exchange }

// ParseSource reads KIND:NAME.
func ParseSource(text string, v *plan.Vhost) (Source, error) {
	s := Source{router: route.NewRouter(v, nil)}
	s.Kind, s.Name, _ = strings.Cut(text, ":")
	switch s.Kind {
	case Queue, Consumer:
		if s.queue = s.router.Queue(s.Name); s.queue == nil {
			return s, fmt.Errorf("the plan has no queue %q", s.Name)
		} else if s.Kind == Consumer && s.queue.Consumer == "" {
			return s, fmt.Errorf("nothing takes the place of queue %s in the plan", s.Name)
		}
		s.bindings = append(route.Taps(v.Exchanges, v.Bindings, s.shares), route.Traced(""))
	case Exchange:
		if !slices.ContainsFunc(v.Exchanges, func(x plan.Exchange) bool { return x.Name == s.Name }) {
			return s, fmt.Errorf("the plan has no exchange %q", s.Name)
		}
		s.bindings = route.Taps(v.Exchanges, v.Bindings, func(string) bool { return true })
	case Subject:
		if err := subject.CheckPattern(s.Name); err != nil {
			return s, fmt.Errorf("%s: %w", text, err)
		}
	default:
		return s, fmt.Errorf("%q is not queue:NAME, consumer:QUEUE, exchange:NAME or subject:PATTERN", text)
	}
	if s.Kind == Exchange {
		reached := route.Downstream(v, s.Name)
		s.bindings = slices.DeleteFunc(s.bindings, func(b route.Binding) bool {
			return !reached[b.Exchange] && b.String() != route.Traced(s.Name).String()
		})
	}
	return s, nil
}

// shares reports whether a queue is the source's, or has the same consumer.
func (s Source) shares(name string) bool {
	q := s.router.Queue(name)
	return q == s.queue || q != nil && q.Consumer != "" && q.Stream == s.queue.Stream && q.Consumer == s.queue.Consumer
}

// heard is a message as a source got it.
type heard struct {
	at      time.Time
	subject string
	header  nats.Header
	body    []byte
}

// The bounds of the queue that listens in RabbitMQ, and of each client's buffer.
const (
	heldMessages = 1 << 20
	heldBytes    = 256 << 20
	prefetch     = 1024
)

// remove deletes a source's queue. It would go with its connection, but RabbitMQ 4 then refuses the publishes that are on their way to it.
func remove(conn *amqp.Connection, queue string) {
	_ = rabbit.Try(conn, func(ch *amqp.Channel) error { // if the connection is lost, so is the queue
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
}

// listenOnRabbit binds an exclusive queue of that name.
func (s Source) listenOnRabbit(conn *amqp.Connection, name string, emit func(heard), fail func(error)) error {
	ch, err := conn.Channel()
	if err != nil {
		return err
	}
	if _, err := ch.QueueDeclare(name, false, false, true, false, route.Bounded(heldMessages, heldBytes, route.Nowhere)); err != nil {
		return err
	}
	refused, err := rabbit.Bind(conn, name, s.bindings)
	delete(refused, route.Firehose) // it has nothing unless tracing is on
	for _, refusal := range refused {
		err = errors.Join(err, refusal)
	}
	if err != nil {
		return err
	}
	deliveries, err := rabbit.Consume(ch, name, prefetch, true)
	if err != nil {
		return err
	}
	go func() {
		for d := range deliveries {
			if m := route.Read(&d); s.wants(m) {
				copied := m.Copy(m.Subject(), m.Headers[route.RepeatHeader] != nil)
				emit(heard{time.Now(), copied.Subject, copied.Header, copied.Data})
			}
			if d.DeliveryTag%(prefetch/4) == 0 {
				_ = d.Ack(true) // if the channel has closed, the loop ends
			}
		}
		fail(fmt.Errorf("RabbitMQ has stopped delivering %s", s))
	}()
	return nil
}

func (s Source) wants(m route.Message) bool {
	switch {
	case m.Retried():
		return false
	case s.Kind == Exchange:
		return m.Exchange == s.Name && !m.Bridged()
	}
	return m.Exchange != "" || slices.ContainsFunc(m.Keys(), s.shares)
}

// listenOnDotbus lasts as long as the connection.
func (s Source) listenOnDotbus(ctx context.Context, js jetstream.JetStream, emit func(heard)) error {
	if s.Kind == Consumer && !s.queue.RPC {
		consumer, err := js.OrderedConsumer(ctx, s.queue.Stream, jetstream.OrderedConsumerConfig{
			FilterSubjects: s.queue.Filters, DeliverPolicy: jetstream.DeliverNewPolicy,
			InactiveThreshold: 5 * time.Second, // for so long after the end, it keeps messages in an interest stream
		})
		if err == nil {
			_, err = consumer.Consume(func(m jetstream.Msg) { emit(heard{time.Now(), m.Subject(), m.Headers(), m.Data()}) })
		}
		return err
	}
	patterns := []string{s.Name}
	if s.Kind == Consumer {
		patterns = s.queue.Filters
	}
	for i, pattern := range patterns {
		_, err := js.Conn().Subscribe(pattern, func(m *nats.Msg) {
			heardAlready := slices.ContainsFunc(patterns[:i], func(earlier string) bool { return subject.Match(earlier, m.Subject) })
			if !heardAlready && (s.Kind == Consumer || !route.Bridged(m.Subject, m.Header, m.Data)) {
				emit(heard{time.Now(), m.Subject, m.Header, m.Data})
			}
		})
		if err != nil {
			return err
		}
	}
	return js.Conn().Flush()
}
