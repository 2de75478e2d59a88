// Package bridge copies live traffic between RabbitMQ and dotbus.
//
// A session is the connections to both brokers, and the loops that run over them. When any of those
// fails the session ends, and the next starts from what the brokers hold. So a lost connection and a
// killed process are recovered from in the same way, and the bridge has no state of its own.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Config says what to bridge.
type Config struct {
	Vhost  *plan.Vhost
	Rabbit *rabbit.Broker
	// Management, if set, makes the tap follow the bindings that come and go.
	Management *rabbit.Management
	// Dotbus connects without echo, runs work and closes the connection. The context ends if the connection does.
	Dotbus func(ctx context.Context, work func(context.Context, *nats.Conn) error) error

	ToDotbus, ToRabbit bool
	// Moved lists the RPC queues whose service runs on dotbus.
	Moved []string
	Tap   TapLimits
	// Timeout is how long dotbus may take to answer, and RPCTimeout how long a service may.
	Timeout, RPCTimeout time.Duration
	Log                 *slog.Logger
}

// Check finds a mistake in the settings.
func (c *Config) Check() error {
	router := route.NewRouter(c.Vhost, nil)
	for _, name := range c.Moved {
		switch q := router.Queue(name); {
		case q == nil:
			return fmt.Errorf("the plan has no queue %q", name)
		case !q.RPC:
			return fmt.Errorf("%s is not an RPC queue in the plan; its consumer on dotbus gets every message as it is", name)
		case !c.ToDotbus:
			return errors.New("requests for a moved queue go to dotbus, which this direction leaves out")
		}
	}
	return nil
}

const (
	// window is the most messages that are on their way in each direction, and so the most that one failure doubles.
	// It covers two syncs, the stream's and the ledger's, with enough to spare that RabbitMQ need not pause.
	window    = 4096
	batchSize = 512
	// windowBytes bounds the messages in memory from each source: the tap, each moved queue, the answers
	// to calls, all streams together, and all that no stream takes.
	windowBytes = 32 << 20

	firstPause, longestPause = 100 * time.Millisecond, 5 * time.Second
	// upkeepEvery is how often gaps and new bindings are looked for.
	upkeepEvery = 2 * time.Second
	// rebindEvery is how often the tap is bound afresh to an exchange that neither a witness nor the management API watches.
	rebindEvery = time.Minute
	reportEvery = 10 * time.Second
	// stopLimit is how long a bridge that is told to stop waits for what is on its way.
	stopLimit = 10 * time.Second
)

type bridge struct {
	Config
	router *route.Router
	// stopping ends when the loops should take no more messages.
	stopping context.Context
	wasReady atomic.Bool

	toDotbus, toRabbit, requests, refused, gaps atomic.Int64
	warned                                      sync.Map // the time at which each warning was last given
	outsized                                    sync.Map // the streams that hold a message above max_payload
	missed                                      sync.Map // each stream's count of messages that its limits took from the bridge
}

// Run bridges until ctx ends. It fails only if it cannot get started; after that it reconnects for ever.
func Run(ctx context.Context, c Config) error {
	b := &bridge{Config: c, router: route.NewRouter(c.Vhost, c.Moved), stopping: ctx}
	running, abort := context.WithCancel(context.WithoutCancel(ctx))
	defer abort()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(stopLimit, abort) })()

	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		began := time.Now()
		err := b.connect(running)
		switch {
		case ctx.Err() != nil:
			b.report("bridge stopped")
			return nil
		case errors.Is(err, errStandby):
			b.warn("standing by", "", err)
		case !b.wasReady.Load():
			return err
		default:
			b.Log.Warn("reconnecting", "error", err)
		}
		if time.Since(began) > longestPause {
			pause = firstPause
		}
		sleep(ctx, pause)
	}
}

// sleep reports whether the time has passed without the context ending.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

func (b *bridge) report(message string) {
	b.Log.Info(message, "to_dotbus", b.toDotbus.Load(), "to_rabbitmq", b.toRabbit.Load(),
		"requests", b.requests.Load(), "refused", b.refused.Load(), "gaps", b.gaps.Load())
}

// warn logs each message at most once in a while, since many come with every message or every try.
func (b *bridge) warn(message, about string, err error) {
	if last, given := b.warned.Load(message); given && time.Since(last.(time.Time)) < reportEvery {
		return
	}
	b.warned.Store(message, time.Now())
	if about != "" {
		err = fmt.Errorf("%s: %w", about, err)
	}
	b.Log.Warn(message, "error", err)
}

type session struct {
	*bridge
	// All publishing is on sender. When RabbitMQ is short of memory or disk it stops reading from a
	// connection that publishes, and the rest of the work must go on. Each consumer has an intake.
	conn, sender *amqp.Connection
	nc           *nats.Conn
	js           jetstream.JetStream
	ledger       *ledger.Ledger
	// looking is held while the evidence of a gap is neither in its queue nor in the ledger.
	looking sync.Mutex
	intakes []*rabbit.Intake

	ctx  context.Context
	fail context.CancelCauseFunc
	// taking ends with ctx, or when the bridge is told to stop.
	taking context.Context
	loops  sync.WaitGroup
}

func (b *bridge) connect(ctx context.Context) error {
	return b.Dotbus(ctx, func(ctx context.Context, nc *nats.Conn) error {
		js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(b.Timeout))
		if err != nil {
			return err
		}
		return b.Rabbit.With(ctx, func(ctx context.Context, conn *amqp.Connection) error {
			return b.Rabbit.With(ctx, func(ctx context.Context, sender *amqp.Connection) error {
				go b.watchBlocks(sender.NotifyBlocked(make(chan amqp.Blocking, 1)))
				s := &session{bridge: b, conn: conn, sender: sender, nc: nc, js: js}
				return s.run(ctx)
			})
		})
	})
}

func (b *bridge) watchBlocks(blocks <-chan amqp.Blocking) {
	for block := range blocks {
		if block.Active {
			b.warn("RabbitMQ is blocking its publishers; what is for it waits", "", errors.New(block.Reason))
		}
	}
}

func (s *session) run(ctx context.Context) error {
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	defer s.closeIntakes()
	var stopTaking context.CancelFunc
	s.taking, stopTaking = context.WithCancel(s.ctx)
	defer stopTaking()
	defer context.AfterFunc(s.stopping, stopTaking)()

	if err := s.start(); err != nil {
		s.fail(err)
	} else {
		s.wasReady.Store(true)
		s.Log.Info("bridge is ready", "rabbitmq", s.Rabbit.String(), "dotbus", s.nc.ConnectedAddr())
		s.every(reportEvery, func() error { s.report("copied so far"); return nil })
	}
	// Closing the connections frees a loop that waits for RabbitMQ, so a failed session does not wait for its loops here.
	ended := make(chan struct{})
	go func() {
		s.loops.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-s.ctx.Done():
	}
	if s.ctx.Err() == nil {
		return s.nc.FlushTimeout(s.Timeout) // the last acknowledgements
	}
	return context.Cause(s.ctx)
}

func (s *session) start() error {
	replicas := 1
	for _, planned := range s.Vhost.Streams {
		stream, err := s.js.Stream(s.ctx, planned.Name)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return fmt.Errorf("there is no stream %s; run 'dotbus migrate apply' first", planned.Name)
		} else if err != nil {
			return err
		}
		replicas = max(replicas, stream.CachedInfo().Config.Replicas)
	}
	if s.ToDotbus {
		if err := s.startForward(replicas); err != nil {
			return err
		}
		for _, name := range s.Moved {
			if err := s.startAnswering(s.router.Queue(name)); err != nil {
				return fmt.Errorf("queue %s: %w", name, err)
			}
		}
	}
	if s.ToRabbit {
		return s.startReverse()
	}
	return nil
}

// loop runs work as part of the session, which ends if it fails.
func (s *session) loop(work func() error) {
	s.loops.Go(func() {
		if err := work(); err != nil {
			s.fail(err)
		}
	})
}

func (s *session) every(d time.Duration, work func() error) {
	s.loop(func() error {
		for sleep(s.taking, d) {
			if err := work(); err != nil && s.taking.Err() == nil {
				return err
			}
		}
		return nil
	})
}

func (s *session) newIntake() (*rabbit.Intake, error) {
	in, err := s.Rabbit.NewIntake(windowBytes, s.fail)
	if err == nil {
		s.intakes = append(s.intakes, in)
		context.AfterFunc(s.ctx, in.Close) // which frees any call that is waiting
	}
	return in, err
}

func (s *session) closeIntakes() {
	var closing sync.WaitGroup
	for _, in := range s.intakes {
		closing.Go(in.Close)
	}
	closing.Wait()
}

// consume hands a queue's deliveries to work in batches. When the bridge is told to stop, it finishes
// those that RabbitMQ has sent, so that none comes a second time.
// The channel is closed after the last batch. It is for work to release what it is given.
func (s *session) consume(in *rabbit.Intake, queue string, prefetch int, exclusive bool, work func([]amqp.Delivery) error) (<-chan struct{}, error) {
	deliveries, err := in.Consume(queue, prefetch, exclusive)
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	context.AfterFunc(s.taking, func() { rabbit.StopConsuming(in.Channel) })
	s.loop(func() error {
		defer close(ended)
		batch := make([]amqp.Delivery, 0, batchSize)
		for {
			select {
			case <-s.ctx.Done():
				return nil
			case d, open := <-deliveries:
				if !open && s.taking.Err() != nil {
					return nil
				} else if !open {
					return fmt.Errorf("RabbitMQ has stopped delivering from queue %s", queue)
				}
				gathered := rabbit.Gather(append(batch, d), deliveries)
				if err := work(gathered); err != nil {
					return err
				}
				clear(gathered)
			}
		}
	})
	return ended, nil
}
