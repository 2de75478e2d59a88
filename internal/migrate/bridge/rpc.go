package bridge

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nuid"
	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/semaphore"

	"github.com/dotbus/dotbus/internal/migrate/codec"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

const (
	// openRequests bounds the requests that await an answer: from each moved queue, and from dotbus.
	openRequests, openCalls = 256, 1 << 16
	// noticeWait is how long a message that wants no answer is held, in case dotbus says that nobody heard it.
	noticeWait = time.Second

	notCopied = "a message that no stream holds was not copied to RabbitMQ"
)

// startAnswering makes the bridge a worker of an RPC queue, which passes each request to the service
// on dotbus. A request goes to one worker, so it is answered once even while the old ones still run.
func (s *session) startAnswering(q *plan.Queue) error {
	if _, exists, err := rabbit.Inspect(s.conn, q.Name); err != nil {
		return err
	} else if !exists {
		return errors.New("RabbitMQ does not have it; a moved RPC queue must stay for as long as it has callers there")
	}
	ch, err := rabbit.Confirming(s.sender)
	if err != nil {
		return err
	}
	in, err := s.newIntake()
	if err != nil {
		return err
	}
	_, err = s.consume(in, q.Name, openRequests, false, func(batch []amqp.Delivery) error {
		for _, d := range batch {
			s.loop(func() error {
				defer in.Release(rabbit.Size(&d))
				return s.answer(ch, q, &d)
			})
		}
		return nil
	})
	return err
}

func (s *session) answer(ch *amqp.Channel, q *plan.Queue, d *amqp.Delivery) error {
	m := route.Read(d)
	if m.Bridged() && s.router.Reaches(q, m.Subject()) {
		return d.Ack(false)
	}
	request, patience := m.Copy(s.router.Request(q, m), d.Redelivered), s.RPCTimeout
	if m.ReplyTo == "" {
		patience = noticeWait
	}
	reply, err := s.ask(request, patience)
	for errors.Is(err, nats.ErrNoResponders) { // the request waits, as it would in a queue with no worker
		s.warn("a moved service is not listening", request.Subject, err)
		if !sleep(s.taking, noticeWait) {
			return nil
		}
		reply, err = s.ask(request, patience)
	}
	var response route.Message
	if err == nil && m.ReplyTo != "" {
		response, err = route.Back("", m.ReplyTo, reply.Header, reply.Data, false)
		err = cmp.Or(err, s.fits(response))
	}
	switch {
	case s.ctx.Err() != nil, errors.Is(err, nats.ErrConnectionClosed):
		return err
	case m.ReplyTo == "" && (err == nil || errors.Is(err, context.DeadlineExceeded)):
	case err != nil:
		s.refused.Add(1)
		s.warn("a request got no answer, and was rejected", request.Subject, err)
		return d.Reject(false)
	default:
		response.CorrelationId = m.CorrelationId
		delete(response.Headers, "CC") // the request's, passed on; here they would name queues
		if err := rabbit.Send(s.ctx, ch, m.ReplyTo, response.Publishing); err != nil {
			s.warn("an answer was not delivered", request.Subject, err)
		}
	}
	s.requests.Add(1)
	return d.Ack(false)
}

func (s *session) ask(request *nats.Msg, patience time.Duration) (*nats.Msg, error) {
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	return s.nc.RequestMsgWithContext(ctx, request)
}

// caller copies to RabbitMQ what no stream takes, and brings back the answers to requests.
type caller struct {
	*session
	replyQueue string
	replies    *rabbit.Intake

	mu    sync.Mutex
	last  uint64
	calls map[string]call // by the correlation id that RabbitMQ's service sees
}

type call struct {
	inbox, correlationID string
	deadline             time.Time
}

func (s *session) startCalling() (err error) {
	c := &caller{session: s, replyQueue: route.Prefix + ".replies." + nuid.Next(), calls: map[string]call{}}
	if c.replies, err = s.newIntake(); err != nil {
		return err
	}
	if _, err := c.replies.Channel.QueueDeclare(c.replyQueue, false, false, true, false, route.Bounded(openCalls, s.Tap.Bytes, route.Nowhere)); err != nil {
		return err
	}
	if _, err := s.consume(c.replies, c.replyQueue, window, true, c.bringBack); err != nil {
		return err
	}
	heard, room := make(chan *nats.Msg, windowBytes/messageSize), semaphore.NewWeighted(windowBytes)
	hear := func(m *nats.Msg) {
		switch {
		case c.router.Stored(m.Subject) || c.router.Answered(m.Subject):
		case room.TryAcquire(weight(m.Header, m.Data)):
			heard <- m
		default:
			c.refused.Add(1)
			c.warn(notCopied, m.Subject, errors.New("too many are waiting for it"))
		}
	}
	for _, pattern := range route.Unstored(s.Vhost) {
		// In a group, so that a second bridge does not double them.
		if _, err := s.nc.QueueSubscribe(pattern, Consumer, hear); err != nil {
			return err
		}
	}
	s.loop(func() error {
		out, batch := s.newOutlets(), make([]*nats.Msg, 0, batchSize)
		for {
			select {
			case m := <-heard:
				gathered := rabbit.Gather(append(batch, m), heard)
				c.pass(out, gathered)
				for _, m := range gathered {
					room.Release(weight(m.Header, m.Data))
				}
				clear(gathered)
			case <-s.taking.Done():
				return nil
			}
		}
	})
	s.every(upkeepEvery, c.forgetLate)
	return s.nc.FlushTimeout(s.Timeout)
}

func (c *caller) pass(out *outlets, batch []*nats.Msg) {
	defer out.trim()
	waits := make([]func() error, len(batch))
	for i, msg := range batch {
		m, wanted, err := c.back(msg.Subject, msg.Header, msg.Data, false)
		if wanted && err == nil && msg.Reply != "" {
			m.CorrelationId, err = c.open(call{msg.Reply, m.CorrelationId, time.Now().Add(c.RPCTimeout)})
			m.ReplyTo = c.replyQueue
		}
		if err != nil {
			waits[i] = func() error { return err }
		} else if wanted {
			waits[i] = out.publish(m)
		}
	}
	for i, wait := range waits {
		if wait == nil {
			continue
		}
		if err := wait(); err != nil {
			c.refused.Add(1)
			c.warn(notCopied, batch[i].Subject, err)
		} else {
			c.toRabbit.Add(1)
		}
	}
}

func (c *caller) open(waiting call) (id string, _ error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.calls) >= openCalls {
		return "", errors.New("too many requests await an answer")
	}
	c.last++
	id = strconv.FormatUint(c.last, 10)
	c.calls[id] = waiting
	return id, nil
}

// bringBack passes on the first answer to each call.
func (c *caller) bringBack(batch []amqp.Delivery) error {
	for i := range batch {
		defer c.replies.Release(rabbit.Size(&batch[i]))
		m := route.Read(&batch[i])
		c.mu.Lock()
		waiting, found := c.calls[m.CorrelationId]
		delete(c.calls, m.CorrelationId)
		c.mu.Unlock()
		if !found {
			continue
		}
		c.requests.Add(1)
		m.CorrelationId = waiting.correlationID
		delete(m.Headers, route.StampHeader)
		if err := c.nc.PublishMsg(&nats.Msg{Subject: waiting.inbox, Header: codec.Encode(m.Publishing), Data: m.Body}); err != nil {
			c.warn("an answer was not delivered", waiting.inbox, err)
		}
	}
	return batch[len(batch)-1].Ack(true)
}

func (c *caller) forgetLate() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.calls, func(_ string, waiting call) bool { return now.After(waiting.deadline) })
	return nil
}
