package broker

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/transport"
)

// Batch carries a run of messages, such as those of one socket read, and puts off to
// its end all that need not be done for each: writing to sockets and waking workers.
// It also remembers its latest routes. One goroutine at a time may use it.
type Batch struct {
	broker *Broker
	routes routeCache
	looks  uint64 // moves on whenever a meter starts, or looks at a subject

	frames []*frame // scratch space for each level of nested publishing
	depth  int

	incoming Message // the one a client's connection is publishing
	recalled ledger  // of a copy from another node
	fanOut   fanOut
	spent    []*Subscription // have just had their last message
	taken    int             // 0 once the Receiver that is running has declined
	now      time.Time

	epoch     uint64            // names this run of messages; no two runs share one
	touched   []*transport.Conn // those with something to write
	linked    []*transport.Conn // those among them that lead to other nodes
	backedUp  *transport.Conn   // a receiver of the current message that has fallen behind
	finishers []Finisher
	finishing map[Finisher]struct{} // the same, once there are too many to scan
	holds     []<-chan struct{}
}

// Result says what became of a published message.
type Result struct {
	// Receivers counts subscriptions, queue groups and links that got the message.
	Receivers int
	// Resume is nil unless a client that got the message has fallen behind. A publisher
	// that can pause should then Flush, and wait until the channel is closed, which
	// happens when that client catches up or goes.
	Resume <-chan struct{}
	// Behind is that client's connection.
	Behind *transport.Conn
}

// Finisher has work to do at the end of a batch. Make it a pointer: it is compared.
type Finisher interface {
	// EndBatch runs before sockets are written. It may publish into b and call Hold.
	EndBatch(b *Batch)
}

// NewBatch returns an empty batch. It is cheap enough to call for a single message.
func (br *Broker) NewBatch() *Batch { return br.batches.Get().(*Batch) }

// Publish sends m to the subscribers in account a. It checks no permissions, applies
// no mappings, does not allocate and never waits. The caller may reuse m and its bytes
// at once. Clients get the message after Flush.
func (b *Batch) Publish(a *Account, m *Message) Result {
	return b.publish(a, m, &a.internal, course{})
}

func (b *Batch) publish(a *Account, m *Message, origin *Origin, c course) Result {
	f := b.push(m)
	if f == nil {
		return Result{}
	}
	f.course = c
	if f.Origin == nil {
		f.Origin = origin
	}
	outer := b.backedUp
	b.backedUp = nil
	res := Result{Receivers: b.send(a, &f.Message)}
	if b.backedUp != nil {
		res.Behind, res.Resume = b.backedUp, b.backedUp.Drained()
	}
	b.backedUp = outer
	b.pop()
	return res
}

// Publish sends one message in a batch of its own.
func (a *Account) Publish(m *Message) Result {
	b := a.broker.NewBatch()
	defer b.Close()
	return b.Publish(a, m)
}

// Decline, called by a Receiver, says that the message was not for it after all. If no
// one else gets a request, its sender is told that there are no responders.
func (b *Batch) Decline() { b.taken = 0 }

// Taken calls deliver, which stands in for a Receiver, and reports whether it left the
// message undeclined. The caller's own answer is not changed.
func (b *Batch) Taken(deliver func()) bool {
	outer := b.taken
	b.taken = 1
	deliver()
	taken := b.taken > 0
	b.taken = outer
	return taken
}

// Now returns the time. The clock is read once for each batch.
func (b *Batch) Now() time.Time {
	if b.now.IsZero() {
		b.now = time.Now()
	}
	return b.now
}

// AtEnd has f called when the batch is flushed: once, however often it is named.
func (b *Batch) AtEnd(f Finisher) {
	const scanLimit = 8
	n := len(b.finishers)
	if n > 0 && b.finishers[n-1] == f || slices.Contains(b.finishers[:min(n, scanLimit)], f) {
		return
	}
	if n >= scanLimit {
		if _, ok := b.finishing[f]; ok {
			return
		}
		b.finishing[f] = struct{}{}
	}
	b.finishers = append(b.finishers, f)
}

// Run returns a number, never zero, that no other run of messages has.
func (b *Batch) Run() uint64 { return b.epoch }

// Hold asks the publisher to send nothing after this batch until ready is closed.
// The connection of a client is not read meanwhile, so ready must not depend on it.
func (b *Batch) Hold(ready <-chan struct{}) {
	if ready != nil && !slices.Contains(b.holds, ready) {
		b.holds = append(b.holds, ready)
	}
}

// Flush ends the run of messages: it calls the finishers and writes to each client
// that got something, without waiting for any. It returns a channel given to Hold, or
// nil. The batch can be used again.
func (b *Batch) Flush() (resume <-chan struct{}) {
	b.finish()
	for _, conn := range b.touched {
		conn.Flush()
	}
	if len(b.holds) > 0 {
		resume = b.holds[0]
	}
	b.reset()
	return resume
}

// Close flushes the batch and gives it back. It must not be used again.
func (b *Batch) Close() {
	b.Flush()
	b.broker.batches.Put(b)
}

// CloseRead is Close for a batch that was read from a connection, whose handler is
// calling. That connection is held back for receivers that have fallen behind.
func (b *Batch) CloseRead(from *transport.Conn) {
	b.finish()
	for _, ready := range b.holds {
		from.HoldUntil(ready)
	}
	for _, conn := range b.touched {
		from.FlushAfterRead(conn)
	}
	b.incoming = Message{}
	b.reset()
	b.broker.batches.Put(b)
}

func (b *Batch) finish() {
	// A finisher that publishes may name finishers again, itself included.
	for len(b.finishers) > 0 {
		due := b.finishers
		b.finishers = due[len(due):]
		clear(b.finishing)
		for _, f := range due {
			f.EndBatch(b)
		}
		clear(due)
		if len(b.finishers) == 0 {
			b.finishers = due[:0]
		}
	}
}

func (b *Batch) reset() {
	clear(b.touched)
	clear(b.holds)
	clear(b.linked)
	b.linked = b.linked[:0]
	b.touched, b.holds, b.backedUp = b.touched[:0], b.holds[:0], nil
	b.now = time.Time{}
	if b.epoch++; b.epoch%epochBlock == 0 {
		b.epoch = newEpochs()
	}
}

// Batches draw epochs in blocks, so that flushing shares no counter between processors.
const epochBlock = 1 << 16

var epochs atomic.Uint64

func newEpochs() uint64 { return epochs.Add(epochBlock) }

// maxDepth bounds how far receivers and imports may publish in answer to each other
// within one call. A message past it is dropped, which ends any loop.
const maxDepth = 32

// frame holds a message that the batch made or copied, and the subjects it rewrote.
type frame struct {
	Message
	subject, reply []byte
	seen           ledger
	crossed        *crossing
	before         *frame // the crossing before that one
}

// push returns a frame with a copy of m, or nil if publishing is nested too deeply.
func (b *Batch) push(m *Message) *frame {
	if b.depth == len(b.frames) {
		if b.depth == maxDepth {
			b.broker.counters.looped.Add(1)
			return nil
		}
		b.frames = append(b.frames, new(frame))
	}
	f := b.frames[b.depth]
	b.depth++
	f.Message = *m
	return f
}

func (b *Batch) pop() {
	b.depth--
	f := b.frames[b.depth]
	f.Header, f.Payload = nil, nil // they may be large, and are not ours
}
