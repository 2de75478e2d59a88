package bridge

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Consumer is the name of the bridge's consumer on each stream.
const Consumer = "dotbus-bridge"

// holdFor is how long a message that the other side did not take waits for the next try.
const holdFor = 10 * time.Second

// outlets publishes on a channel for each exchange. RabbitMQ closes a channel that names an exchange
// which is missing or forbidden, and that must cost the other exchanges nothing.
type outlets struct {
	conn     *amqp.Connection
	channels map[string]*outlet
}

type outlet struct {
	*amqp.Channel
	closed chan *amqp.Error
	reason error
}

func (s *session) newOutlets() *outlets { return &outlets{s.sender, map[string]*outlet{}} }

func (o *outlets) to(exchange string) (*outlet, error) {
	if out := o.channels[exchange]; out != nil && !out.IsClosed() {
		return out, nil
	}
	ch, err := rabbit.Confirming(o.conn)
	if err != nil {
		return nil, err
	}
	o.channels[exchange] = &outlet{Channel: ch, closed: ch.NotifyClose(make(chan *amqp.Error, 1))}
	return o.channels[exchange], nil
}

// trim closes the channels if there are many, as a connection has only about 2,000. None may await a confirm.
func (o *outlets) trim() {
	const most = 32
	if len(o.channels) > most {
		for _, out := range o.channels {
			out.Close()
		}
		clear(o.channels)
	}
}

// publish returns a function that waits for the confirm. Those of one outlet are for one goroutine to call.
func (o *outlets) publish(m route.Message) (wait func() error) {
	out, err := o.to(m.Exchange)
	if err != nil {
		return func() error { return err }
	}
	confirm, err := out.PublishWithDeferredConfirm(m.Exchange, m.Key, false, false, m.Publishing)
	return func() error {
		if err == nil && confirm.Wait() { // a channel that closes ends the wait
			return nil
		}
		select {
		case reason := <-out.closed:
			if reason != nil {
				out.reason = reason
			}
		default:
		}
		return cmp.Or(out.reason, err, errors.New("a queue is full or unavailable"))
	}
}

// back returns the message for RabbitMQ, or false if there is to be none.
func (s *session) back(subject string, h nats.Header, body []byte, repeat bool) (m route.Message, wanted bool, err error) {
	exchange, key, ok := naming.Parse(subject)
	if !ok || route.Bridged(subject, h, body) {
		return m, false, nil
	}
	m, err = route.Back(exchange, key, h, body, repeat)
	return m, true, cmp.Or(err, s.fits(m))
}

// fits refuses a message for which RabbitMQ would close the connection.
func (s *session) fits(m route.Message) error {
	if room := s.sender.Config.FrameSize; room > 0 && route.HeaderSize(m.Headers) > room-propertiesSize {
		return fmt.Errorf("its headers do not fit in a frame of %d bytes", room)
	}
	return nil
}

// propertiesSize is the most that a frame's envelope and a message's properties take.
const propertiesSize = 2400

// messageSize is about the memory that an empty message takes.
const messageSize = 512

// weight is a message's share of [windowBytes]. One that is larger takes it all.
func weight(h nats.Header, body []byte) int64 {
	size := messageSize + len(body)
	for name, values := range h {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return int64(min(size, windowBytes))
}

func (s *session) startReverse() error {
	room := semaphore.NewWeighted(windowBytes)
	for _, stream := range s.Vhost.Streams {
		if filters := route.Published(stream); len(filters) > 0 {
			if err := s.startStream(stream, filters, room); err != nil {
				return fmt.Errorf("stream %s: %w", stream.Name, err)
			}
		}
	}
	return s.startCalling()
}

func (s *session) startStream(stream plan.Stream, filters []string, room *semaphore.Weighted) error {
	config := jetstream.ConsumerConfig{
		Durable: Consumer, Description: "Copies to RabbitMQ", DeliverPolicy: jetstream.DeliverNewPolicy, MaxAckPending: -1,
		AckWait:  time.Hour, // RabbitMQ may block its publishers for long, and a bridge that dies is noticed sooner
		Metadata: map[string]string{jsapi.RequeueKey: "true"},
	}
	if len(stream.Sources) > 0 { // what it copies from others has crossed from there
		config.FilterSubjects = filters
	}
	consumer, err := s.js.CreateOrUpdateConsumer(s.ctx, stream.Name, config)
	if err != nil {
		return err
	}
	arrived := make(chan jetstream.Msg, batchSize)
	// A pull has room for the largest message, with its subjects. The library has up to three under way.
	pullCount, pullBytes := batchSize/2, int(s.nc.MaxPayload())+64<<10
	if _, outsized := s.outsized.Load(stream.Name); outsized {
		pullCount, pullBytes = 1, math.MaxInt32
	}
	var received, passed atomic.Int64
	pulling, err := consumer.Consume(func(m jetstream.Msg) {
		received.Add(1)
		if room.Acquire(s.ctx, weight(m.Headers(), m.Data())) != nil {
			return
		}
		select {
		case arrived <- m:
		case <-s.ctx.Done():
		}
	}, jetstream.PullMaxMessagesWithBytesLimit(pullCount, pullBytes))
	if err != nil {
		return err
	}
	s.loop(func() error {
		defer pulling.Stop()
		out, batch, taking := s.newOutlets(), make([]jetstream.Msg, 0, batchSize/2), s.taking.Done()
		for ended := pulling.Closed(); ; {
			select {
			case m := <-arrived:
				gathered := rabbit.Gather(append(batch, m), arrived)
				if err := s.sendBack(out, gathered); err != nil {
					return err
				}
				for _, m := range gathered {
					room.Release(weight(m.Headers(), m.Data()))
				}
				passed.Add(int64(len(gathered)))
				clear(gathered)
			case <-taking:
				taking = nil
				pulling.Drain()
			case <-s.ctx.Done():
				return nil
			case <-ended:
				if len(arrived) > 0 {
					continue
				} else if s.taking.Err() == nil {
					return fmt.Errorf("consumer %s of stream %s is gone", Consumer, stream.Name)
				}
				return nil
			}
		}
	})
	if pullCount > 1 {
		s.every(holdFor, s.watchForOutsized(consumer, &received, &passed))
	}
	if stream.MaxAge > 0 || stream.MaxMsgs > 0 || stream.MaxBytes > 0 {
		s.every(upkeepEvery, func() error { return s.lookForMissed(stream.Name) })
	}
	return nil
}

// watchForOutsized returns a check that fails when messages wait and none comes. One that was stored under a
// higher max_payload does not fit in a pull, so the next session pulls singly, and whatever the size.
func (s *session) watchForOutsized(consumer jetstream.Consumer, received, passed *atomic.Int64) func() error {
	idleAt := int64(-1)
	return func() error {
		info, err := consumer.Info(s.taking)
		count := received.Load()
		if err != nil || info.NumPending == 0 || count != passed.Load() {
			count = -1
		} else if count == idleAt {
			s.outsized.Store(info.Stream, true)
			return fmt.Errorf("stream %s delivers nothing, and may hold a message above max_payload", info.Stream)
		}
		idleAt = count
		return nil
	}
}

// lookForMissed reports what a stream's limits removed before RabbitMQ had it.
func (s *session) lookForMissed(stream string) error {
	answer, err := s.nc.Request(jsapi.DotbusPrefix+"CONSUMER.DIAGNOSE."+stream+"."+Consumer, nil, s.Timeout)
	var diagnosis jsapi.Diagnosis
	if err == nil {
		err = json.Unmarshal(answer.Data, &diagnosis)
	}
	if err != nil {
		s.warn("cannot look for gaps", "stream "+stream, err)
	} else if before, _ := s.missed.Swap(stream, diagnosis.Missed); diagnosis.Missed > 0 && before != diagnosis.Missed {
		s.gaps.Add(1)
		s.Log.Error("gap: a stream's limits removed messages before RabbitMQ had them", "stream", stream, "total", diagnosis.Missed)
	}
	return nil
}

// sendBack publishes a batch to RabbitMQ, and acknowledges each message once it is confirmed.
func (s *session) sendBack(out *outlets, batch []jetstream.Msg) error {
	waits := make([]func() error, len(batch))
	for i, msg := range batch {
		meta, err := msg.Metadata()
		if err != nil {
			return err
		}
		m, wanted, err := s.back(msg.Subject(), msg.Headers(), msg.Data(), meta.NumDelivered > 1)
		if err != nil {
			waits[i] = func() error { return err }
		} else if wanted {
			m.DeliveryMode = cmp.Or(m.DeliveryMode, amqp.Persistent) // it was stored here
			if waits[i] = out.publish(m); meta.NumDelivered > 1 {
				_ = waits[i]() // it may have closed the channel before, and must not take the same others with it each time
			}
		}
	}
	defer out.trim()
	for i, msg := range batch {
		settle := msg.Ack
		if waits[i] != nil {
			if refusal := waits[i](); refusal == nil {
				s.toRabbit.Add(1)
			} else if s.sender.IsClosed() {
				return refusal
			} else {
				s.refused.Add(1)
				s.warn("RabbitMQ did not take a message; it is held in its stream", msg.Subject(), refusal)
				settle = func() error { return msg.NakWithDelay(holdFor) }
			}
		}
		if err := settle(); err != nil {
			return err
		}
	}
	return nil
}
