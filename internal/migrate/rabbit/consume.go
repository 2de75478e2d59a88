package rabbit

import (
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

const (
	takeBatch = 256
	takeBytes = 8 << 20
	// idleLimit is how long without a delivery suggests that the rest of a queue has expired.
	idleLimit = 2 * time.Second
)

// Take hands up to count messages of a queue to work, in batches, and is never sent one more.
// It is quick because it consumes, so it is not for an auto-delete queue, which would go when it left.
func Take(ch *amqp.Channel, queue string, count int, work func([]amqp.Delivery) error) error {
	const prefetch = 2 * takeBatch
	if count < prefetch {
		return TakeSingly(ch, queue, count, work)
	}
	deliveries, err := Consume(ch, queue, prefetch, false)
	if err != nil {
		return err
	}
	stop := sync.OnceFunc(func() { StopConsuming(ch) })
	for batch := make([]amqp.Delivery, 0, takeBatch); ; {
		select {
		case <-time.After(idleLimit):
			stop()
		case d, open := <-deliveries:
			if !open {
				return TakeSingly(ch, queue, count, work)
			}
			batch = Gather(append(batch[:0], d), deliveries)
			if count -= len(batch); count < prefetch {
				stop() // before work acknowledges, which would let more come than are wanted
			}
			if err := work(batch); err != nil {
				return err
			}
		}
	}
}

// TakeSingly is [Take] at a round trip for each message. Its batches are bounded in bytes too.
func TakeSingly(ch *amqp.Channel, queue string, count int, work func([]amqp.Delivery) error) error {
	batch := make([]amqp.Delivery, 0, takeBatch)
	for count > 0 {
		clear(batch)
		batch = batch[:0]
		for size := 0; count > 0 && len(batch) < takeBatch && size < takeBytes; count-- {
			if d, found, err := ch.Get(queue, false); err != nil {
				return err
			} else if found {
				batch, size = append(batch, d), size+Size(&d)
			} else {
				count = 0
			}
		}
		if len(batch) > 0 {
			if err := work(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// Gather appends what is waiting in a channel to the batch, up to its capacity.
func Gather[T any](batch []T, from <-chan T) []T {
	for len(batch) < cap(batch) {
		select {
		case item, open := <-from:
			if !open {
				return batch
			}
			batch = append(batch, item)
		default:
			return batch
		}
	}
	return batch
}

// Consume starts a consumer with a prefetch, whose deliveries wait in a buffer of that size so that
// [Gather] finds them all. It needs the queue to itself if exclusive is set.
func Consume(ch *amqp.Channel, queue string, prefetch int, exclusive bool) (<-chan amqp.Delivery, error) {
	return consume(ch, queue, prefetch, exclusive, func(*amqp.Delivery) {})
}

func consume(ch *amqp.Channel, queue string, prefetch int, exclusive bool, arrived func(*amqp.Delivery)) (<-chan amqp.Delivery, error) {
	if err := ch.Qos(prefetch, 0, false); err != nil {
		return nil, err
	}
	deliveries, err := ch.Consume(queue, route.Prefix, false, exclusive, false, false, nil)
	if err != nil {
		return nil, err
	}
	buffered := make(chan amqp.Delivery, prefetch+1)
	go func() {
		defer close(buffered)
		var d amqp.Delivery
		for d = range deliveries {
			arrived(&d)
			buffered <- d // there is room for all that may be unacknowledged
		}
	}()
	return buffered, nil
}

// StopConsuming ends what [Consume] started. The deliveries that are on their way still arrive.
func StopConsuming(ch *amqp.Channel) {
	_ = ch.Cancel(route.Prefix, false) // it fails on a closed channel, which delivers no more either
}
