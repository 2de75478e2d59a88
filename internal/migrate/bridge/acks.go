package bridge

import (
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// acks acknowledges the tap's deliveries, many at a time, and leaves out the seals that must stay in it.
type acks struct {
	to amqp.Acknowledger

	mu sync.Mutex
	// kept has the delivery tag of each seal that must stay, or 0 until it arrives.
	kept map[string]uint64
	// Deliveries up to settled may be acknowledged. Those up to sent have been, unless they are kept.
	sent, settled uint64
	settledAt     time.Time
}

func (a *acks) keep(seal string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.kept[seal] = 0
}

func (a *acks) arrived(seal string, tag uint64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, keep := a.kept[seal]; keep {
		a.kept[seal] = tag
	}
}

func (a *acks) letGo(seal string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	tag := a.kept[seal]
	delete(a.kept, seal)
	if tag > 0 && tag <= a.sent {
		if err := a.to.Ack(tag, false); err != nil {
			return err
		}
	}
	return a.sendRun()
}

// outstanding returns how many deliveries, up to one with this tag, RabbitMQ is waiting to hear of.
func (a *acks) outstanding(tag uint64) uint64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return tag - a.sent
}

func (a *acks) stalled() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return time.Since(a.settledAt) > probeEvery
}

// settle acknowledges deliveries up to the tag. Those behind a seal wait until it is let go, or for [acks.flush].
func (a *acks) settle(tag uint64) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.settled, a.settledAt = tag, time.Now()
	return a.sendRun()
}

func (a *acks) sendRun() error {
	last := a.settled
	for _, tag := range a.kept {
		if tag > 0 {
			last = min(last, tag-1)
		}
	}
	if last <= a.sent {
		return nil
	}
	a.sent = last
	return a.to.Ack(last, true)
}

// flush acknowledges those behind a seal, which can only be done one by one.
func (a *acks) flush() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	for a.sent < a.settled {
		a.sent++
		kept := false
		for _, tag := range a.kept {
			kept = kept || tag == a.sent
		}
		if !kept {
			if err := a.to.Ack(a.sent, false); err != nil {
				return err
			}
		}
	}
	return nil
}
