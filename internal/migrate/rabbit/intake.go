package rabbit

import (
	"bufio"
	"context"
	"net"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

// An Intake is a consumer whose deliveries are bounded in bytes.
//
// RabbitMQ's prefetch counts only messages, and the library reads all that comes. So the bound is kept by
// not reading the socket, which also holds up every answer on it. That is why an intake has a connection to itself.
type Intake struct {
	// Channel is for declaring an exclusive queue, before [Intake.Consume].
	Channel *amqp.Channel
	// Close returns once RabbitMQ has had the acknowledgements.
	Close func()
	valve *valve
}

// NewIntake connects. It stops reading while it has more than limit bytes that have not been released.
func (b *Broker) NewIntake(limit int, lost context.CancelCauseFunc) (*Intake, error) {
	v := &valve{limit: limit}
	v.room.L = &v.mu
	conn, hangUp, err := b.dial(lost, v.around)
	if err != nil {
		return nil, err
	}
	ch, err := conn.Channel()
	if err != nil {
		hangUp()
		return nil, err
	}
	return &Intake{Channel: ch, valve: v, Close: func() {
		v.discard()
		hangUp()
	}}, nil
}

// Consume is [Consume]. The [Size] of each delivery counts until it is released.
func (in *Intake) Consume(queue string, prefetch int, exclusive bool) (<-chan amqp.Delivery, error) {
	return consume(in.Channel, queue, prefetch, exclusive, func(d *amqp.Delivery) { in.valve.add(Size(d)) })
}

// Release says that deliveries of this size are no longer in memory.
func (in *Intake) Release(size int) { in.valve.add(-size) }

// Held returns the bytes that have not been released.
func (in *Intake) Held() int {
	in.valve.mu.Lock()
	defer in.valve.mu.Unlock()
	return in.valve.held
}

// Size is about the memory that a delivery's body and headers take. Ask before changing them.
func Size(d *amqp.Delivery) int { return cap(d.Body) + route.HeaderSize(d.Headers) }

// A valve is a socket that is not read while too much is held.
type valve struct {
	net.Conn
	reader *bufio.Reader

	mu          sync.Mutex
	room        sync.Cond
	held, limit int
	discarding  bool
	// patience is how long the library last allowed for the next frame.
	patience time.Duration
}

// readSize spares system calls: the library reads 4 KiB at a time.
const readSize = 64 << 10

func (v *valve) around(socket net.Conn) net.Conn {
	v.Conn, v.reader = socket, bufio.NewReaderSize(socket, readSize)
	return v
}

func (v *valve) add(size int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.held += size; size < 0 {
		v.room.Signal()
	}
}

// discard lets the rest be read, to get at the answer to a close.
func (v *valve) discard() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.discarding = true
	v.room.Signal()
}

func (v *valve) SetReadDeadline(t time.Time) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.patience = time.Until(t)
	return v.Conn.SetReadDeadline(t)
}

func (v *valve) Read(p []byte) (int, error) {
	if err := v.awaitRoom(); err != nil {
		return 0, err
	}
	return v.reader.Read(p)
}

func (v *valve) awaitRoom() error {
	v.mu.Lock()
	defer v.mu.Unlock()
	waited := false
	for ; v.held > v.limit && !v.discarding; waited = true {
		v.room.Wait()
	}
	if waited && v.patience > 0 { // the silence was not RabbitMQ's
		return v.Conn.SetReadDeadline(time.Now().Add(v.patience))
	}
	return nil
}
