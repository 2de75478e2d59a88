package bridge

import (
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// A purge leaves no trace, so the tap always holds a seal: an empty message whose id is in the ledger. It is
// acknowledged only after the next is in both places. When the bridge is down, the seal is back in the tap.
// When the bridge falls behind, it lays the next as soon as it has the last, so that one waits among the backlog.
// Either way a purge takes the seal too. That shows when a message that was sent later, a probe, comes without it.
//
// A seal is not persistent, and so is also lost in a restart that loses the messages which are not.

// sealType is the type of seals and probes.
const sealType = route.Prefix + ".seal"

const (
	// sealAfter is how many unacknowledged deliveries call for a new seal.
	sealAfter = 256
	// sealEvery is well below the least time that RabbitMQ can be told to allow for an acknowledgement.
	sealEvery  = 30 * time.Second
	probeEvery = time.Second
)

// SealLost is the cause of a gap that a missing seal shows.
const SealLost = "the bridge's queue was purged, or lost messages to an overflow or a restart"

type sealer struct {
	*session
	ch     *amqp.Channel
	intake *rabbit.Intake
	acks   *acks
	// due says that a new seal is wanted, and news that a seal or probe has come.
	due, news chan struct{}

	// Seals and probes are numbered from 1, after a prefix of this session's. The seal that it inherits counts as 0.
	prefix, inherited string
	laid              int64
	arrived           atomic.Int64
	skipped           atomic.Bool
}

// newSealer expects a seal in the tap, unless that is "".
func (s *session) newSealer(in *rabbit.Intake, inherited string) (_ *sealer, err error) {
	r := &sealer{
		session: s, intake: in, acks: &acks{to: in.Channel, kept: map[string]uint64{}, settledAt: time.Now()},
		due: make(chan struct{}, 1), news: make(chan struct{}, 1), prefix: nuid.Next() + ".", inherited: inherited,
	}
	if inherited != "" {
		r.acks.keep(inherited)
		r.arrived.Store(-1)
	}
	r.ch, err = rabbit.Confirming(s.sender)
	return r, err
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// saw is told of each delivery from the tap, as it is read.
func (s *sealer) saw(d *amqp.Delivery) {
	if ofType(d, MarkerType) { // whoever sent it waits to see the seal replaced
		signal(s.due)
	}
	if !ofType(d, sealType) {
		return
	}
	s.acks.arrived(d.MessageId, d.DeliveryTag)
	digits, own := strings.CutPrefix(d.MessageId, s.prefix)
	number, _ := strconv.ParseInt(digits, 10, 64) // which is 0 for another session's
	if last := s.arrived.Load(); number > last && (own || d.MessageId == s.inherited) {
		if number > last+1 {
			s.skipped.Store(true)
		}
		s.arrived.Store(number)
		signal(s.news)
	}
}

// sawBatch is told of the last delivery of each batch.
func (s *sealer) sawBatch(last *amqp.Delivery, hadMessages bool) {
	outstanding := s.acks.outstanding(last.DeliveryTag)
	if hadMessages && (outstanding >= sealAfter || s.intake.Held() > windowBytes/4) || outstanding >= window-2 {
		signal(s.due)
	}
}

func ofType(d *amqp.Delivery, kind string) bool { return d.Exchange == "" && d.Type == kind }

// run replaces the seal again and again, and signals sealed once the tap has one.
func (s *sealer) run(sealed chan struct{}) error {
	signal(s.due)
	for seal := s.inherited; ; {
		if seal != "" {
			signal(sealed)
			if err := s.await(); err != nil {
				return err
			}
		}
		select {
		case <-s.due:
		case <-time.After(sealEvery):
		case <-s.taking.Done():
		}
		if s.taking.Err() != nil {
			return nil
		}
		next := s.nextID()
		s.acks.keep(next)
		err := s.lay(next)
		if err == nil {
			err = s.ledger.Seal(s.ctx, next)
		}
		if err == nil && s.taking.Err() == nil { // or a bridge that stood by may be expecting it
			err = s.acks.letGo(seal)
		}
		if seal = next; err != nil {
			return err
		}
	}
}

func (s *sealer) nextID() string {
	s.laid++
	return s.prefix + strconv.FormatInt(s.laid, 10)
}

func (s *sealer) lay(id string) error {
	return rabbit.Send(s.taking, s.ch, TapQueue, amqp.Publishing{Type: sealType, MessageId: id})
}

// await returns when the last seal or something later has come, and any loss before it is in the ledger.
func (s *sealer) await() error {
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	for seal, doubted := s.laid, false; s.arrived.Load() < seal; {
		select {
		case <-s.taking.Done():
			return nil
		case <-s.news:
			continue
		case <-tick.C:
		}
		tap, _, err := rabbit.Inspect(s.conn, TapQueue)
		switch {
		case err != nil:
		case s.laid == seal || tap.Messages == 0: // a probe may be purged in its turn
			err = s.lay(s.nextID())
		case s.intake.Held() > windowBytes && !doubted && s.acks.stalled():
			// The seal may be in the socket that is not being read, with a backlog behind it that nothing guards.
			doubted, err = true, s.ledger.Doubt(s.ctx, window)
		}
		if err != nil {
			return err
		}
	}
	if !s.skipped.Swap(false) {
		return nil
	}
	signal(s.due)
	return s.noteGap(ledger.Gap{Until: time.Now(), Cause: SealLost}, window)
}

// Examine looks into a tap that no bridge is reading. It returns how many messages wait to be copied,
// and whether the seal is there. Behind many of those it does not look for it.
func Examine(conn *amqp.Connection, tap amqp.Queue, seal string) (waiting int, sealed bool, _ error) {
	const few = 16
	if tap.Messages > few {
		return tap.Messages - 1, false, nil
	}
	err := rabbit.Try(conn, func(ch *amqp.Channel) error { // they go back when the channel closes
		return rabbit.TakeSingly(ch, TapQueue, tap.Messages, func(batch []amqp.Delivery) error {
			for i := range batch {
				if d := &batch[i]; ofType(d, sealType) {
					sealed = sealed || d.MessageId == seal
				} else if !ofType(d, MarkerType) {
					waiting++
				}
			}
			return nil
		})
	})
	if err != nil {
		return 0, false, err
	}
	now, _, err := rabbit.Inspect(conn, TapQueue)
	if now.Consumers > 0 { // a bridge has started, and may have taken them first
		waiting = tap.Messages
	}
	return waiting, sealed, err
}
