package transport

import (
	"fmt"
	"sync"
	"sync/atomic"
)

const (
	// fullChunk is the size up to which a queue's chunks grow.
	fullChunk = 256 << 10

	// flushAt is how much may be queued before it is written unasked.
	flushAt = 1 << 20

	// maxInlineWrites is how long one caller of Flush works for all the others.
	maxInlineWrites = 8
)

// outbound is a connection's queue of bytes to write.
//
// Senders append to the last chunk under mu. Whoever sets flushing writes
// from the first chunk with mu released, so a sender never waits for a system
// call; the two may share a chunk, since they touch different bytes of it.
// A Flush that finds flushing set just returns, because its holder looks at
// the queue again before letting go. The holder is the caller of Flush for as
// long as the socket takes bytes at once, and after that a goroutine.
type outbound struct {
	mu         sync.Mutex
	head, tail *chunk
	pending    int64 // bytes queued
	held       int64 // size of the chunks that hold them
	lastFlush  int   // predicts the size of the next

	flushing   bool
	waiting    bool // a goroutine holds flushing
	flushNow   bool // the next Commit flushes
	inputEnded bool

	backlog atomic.Uint32 // a backlog level
	stopped atomic.Bool   // the peer has taken nothing for stoppedAfter
	closing atomic.Bool
	aborted atomic.Bool

	changed chan struct{} // made by a waiter, closed by wake
	drained chan struct{} // the same, once the peer is keeping up or gone
}

// Reserve locks the outbound queue and returns an empty slice at its end with
// room for n bytes. The caller appends whole frames to that and hands it to
// [Conn.Commit], calling no other method in between. If the connection is
// closing, or has just been cut off as too far behind, Reserve returns nil and
// holds no lock.
func (c *Conn) Reserve(n int) []byte {
	o := &c.out
	o.mu.Lock()
	if o.closing.Load() || (o.tail == nil || o.tail.room() < n) && !c.grow(n) {
		o.mu.Unlock()
		return nil
	}
	return o.tail.buf[o.tail.used:o.tail.used]
}

// Commit queues frames, which is the slice from [Conn.Reserve] after
// appending, and unlocks the queue. It may be empty, or larger than reserved.
func (c *Conn) Commit(frames []byte) {
	o := &c.out
	if len(frames) > o.tail.room() { // append has moved it
		if !c.grow(len(frames)) {
			o.mu.Unlock()
			return
		}
		copy(o.tail.buf, frames)
	}
	o.tail.used += len(frames)
	o.pending += int64(len(frames))
	if !o.flushNow {
		o.mu.Unlock()
		return
	}
	o.flushNow = false
	c.gauge()
	o.mu.Unlock()
	c.Flush()
	c.hub.enforceBudget()
}

// Locked runs f under the lock that [Conn.Reserve] takes, open or not.
func (c *Conn) Locked(f func()) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	f()
}

// Send queues a copy of p, and reports whether the connection is still open.
func (c *Conn) Send(p []byte) bool {
	b := c.Reserve(len(p))
	if b != nil {
		c.Commit(append(b, p...))
	}
	return b != nil
}

// grow adds a chunk with room for n bytes. Limits are checked only here, once
// for each chunk, which keeps them off the path of a single message.
func (c *Conn) grow(n int) bool {
	o, limits := &c.out, c.hub.options()
	if o.pending > limits.MaxPending {
		c.abort(fmt.Errorf("%w: more than %d bytes were waiting to be sent", ErrSlowConsumer, limits.MaxPending))
		return false
	}
	size := o.lastFlush
	if o.tail != nil {
		size = 4 * len(o.tail.buf)
	}
	k := borrow(max(n, min(size, fullChunk, int(limits.holdAt()))))
	if o.tail == nil {
		o.head = k
	} else {
		o.tail.next = k
	}
	o.tail = k
	o.held += int64(len(k.buf))
	overBudget := c.hub.held.Add(int64(len(k.buf))) > limits.TotalPending
	o.flushNow = overBudget || o.waiting || o.pending+int64(n) >= min(flushAt, limits.holdAt())
	return true
}

// Flush starts writing what is queued. It never blocks: what the socket does
// not take at once is left to a goroutine.
func (c *Conn) Flush() {
	o := &c.out
	o.mu.Lock()
	if o.head == nil || !o.takeFlushing() {
		o.mu.Unlock()
		return
	}
	o.lastFlush = int(min(o.pending, fullChunk))
	for i := 0; i < maxInlineWrites && o.head != nil; i++ {
		if !c.writeHead(false) {
			break
		}
	}
	if o.head == nil {
		o.releaseFlushing()
	} else {
		o.waiting = true
		c.gauge()
		go c.drain()
	}
	o.mu.Unlock()
}

// drain writes until the queue is empty, waiting for the socket as needed.
func (c *Conn) drain() {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.head != nil {
		c.writeHead(true)
		c.gauge()
	}
	o.releaseFlushing()
}

// writeHead writes from the first chunk, and reports whether the socket took
// all that it was offered. It needs flushing and mu, and releases mu meanwhile.
func (c *Conn) writeHead(wait bool) bool {
	var (
		o   = &c.out
		k   = o.head
		p   = k.bytes()
		n   int
		err error
	)
	if len(p) > 0 {
		o.mu.Unlock()
		if wait {
			n, err = c.socket.write(p)
		} else {
			n, err = c.socket.tryWrite(p)
		}
		o.mu.Lock()
	}
	if err != nil {
		c.abort(err)
	}
	if o.head == nil {
		return false
	}
	o.pending -= int64(n)
	if k.sent += n; k.sent == k.used {
		if o.head = k.next; o.head == nil {
			o.tail = nil
		}
		o.held -= int64(len(k.buf))
		c.hub.held.Add(-int64(len(k.buf)))
		k.release()
	}
	return n == len(p)
}

// takeFlushing needs mu, and reports whether the flag was free.
func (o *outbound) takeFlushing() bool {
	free := !o.flushing
	o.flushing = true
	return free
}

// releaseFlushing needs mu.
func (o *outbound) releaseFlushing() {
	o.flushing, o.waiting = false, false
	if o.backlog.Load() != keepingUp {
		o.backlog.Store(keepingUp)
	}
	o.wake()
}

// Pending returns the number of bytes queued.
func (c *Conn) Pending() int64 {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	return c.out.pending
}
