package transport

import (
	"slices"
	"sync"
	"sync/atomic"
)

// fullRead is the most that is read from one connection before the others
// get their turn, unless a single frame is larger.
const fullRead = 128 << 10

// inbound is the read side of a connection. Apart from handler, it belongs to
// whoever is reading.
type inbound struct {
	mu      sync.Mutex // held while the handler runs
	handler Handler

	buf  *chunk // what the handler has not consumed; nil if nothing
	need int

	flushes   *flushList // set during Receive
	heldBy    []*Conn
	heldUntil []<-chan struct{}
	held      atomic.Bool
}

// flushList is the connections to flush when a reader runs out of input.
type flushList struct {
	mu    sync.Mutex
	conns []*Conn
}

func (f *flushList) add(c *Conn) {
	f.mu.Lock()
	if n := len(f.conns); n == 0 || f.conns[n-1] != c {
		f.conns = append(f.conns, c)
	}
	f.mu.Unlock()
}

func (f *flushList) flush() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, c := range f.conns {
		c.Flush()
	}
	clear(f.conns)
	f.conns = f.conns[:0]
}

// FlushAfterRead is how c's handler, in Receive, flushes a connection that it
// has queued bytes on. The write is put off until all the input at hand has
// been handled, so that one system call carries what many senders queued. If
// target is far behind, c is then not read until [Conn.WaitDrain] would return.
//
// Only c's handler may call it. Outside Receive it is target.Flush.
func (c *Conn) FlushAfterRead(target *Conn) {
	if c.in.flushes == nil {
		target.Flush()
		return
	}
	c.in.flushes.add(target)
	if target.WorthWaitingFor() && !slices.Contains(c.in.heldBy, target) {
		c.in.heldBy = append(c.in.heldBy, target)
	}
}

// HoldUntil, called by c's handler in Receive, stops c from being read until
// ready is closed. Other connections are not delayed.
func (c *Conn) HoldUntil(ready <-chan struct{}) { c.in.heldUntil = append(c.in.heldUntil, ready) }

// Held reports whether reading has been stopped, so that the peer cannot be heard.
func (c *Conn) Held() bool { return c.in.held.Load() }

// WillBlock is called by c's handler, in Receive, before work that takes long.
// It spares other connections the time it would take to notice that.
func (c *Conn) WillBlock() {
	if c.in.flushes != nil {
		c.socket.willBlock()
	}
}

// greet runs accept and sends what it queued.
func (c *Conn) greet(accept Accept) {
	c.in.handler = accept(c)
	c.Flush()
}

// space returns where the next read of about size bytes goes.
//
// A large frame gets a buffer of its own size once a sixteenth of it has
// really arrived. So it is copied about once, and yet a peer cannot claim
// memory by announcing frames that it never sends.
func (in *inbound) space(size int) []byte {
	k := in.buf
	switch {
	case k == nil:
		k = borrow(size)
	case in.need > len(k.buf) && k.used >= in.need/16:
		k = k.resized(in.need)
	case k.room() < size/2 && (in.need == 0 || in.need > len(k.buf) || len(k.buf) < size):
		k = k.resized(k.used + max(size/2, k.used))
	}
	in.buf = k
	return k.buf[k.used:min(len(k.buf), max(k.used+size, in.need))]
}

// deliver feeds the handler after n bytes were read into space. It needs in.mu.
func (c *Conn) deliver(n int, flushes *flushList) {
	in, k := &c.in, c.in.buf
	k.used += n
	switch {
	case c.out.closing.Load():
		k.used, in.need = 0, 0
	case n > 0 && k.used >= in.need:
		var consumed int
		in.flushes = flushes
		consumed, in.need = in.handler.Receive(k.bytes())
		in.flushes = nil
		if consumed > 0 {
			k.used = copy(k.buf, k.buf[consumed:k.used])
		}
	}
	if k.used == 0 {
		k.release()
		in.buf = nil
	}
}

// trim gives back the room around an unfinished frame, for a connection that
// may now be quiet for long.
func (in *inbound) trim() {
	if k := in.buf; k != nil && len(k.buf) > max(minChunk, 32*k.used) {
		in.buf = k.resized(k.used)
	}
}

// takeHold returns the wait that is due before reading on, or nil.
func (c *Conn) takeHold() (wait func()) {
	conns, until := c.in.heldBy, c.in.heldUntil
	if conns == nil && until == nil {
		return nil
	}
	c.in.heldBy, c.in.heldUntil = nil, nil
	c.in.held.Store(true)
	return func() {
		waitDrain(conns)
		for _, ready := range until {
			c.out.await(ready, c.out.closing.Load)
		}
		c.in.held.Store(false)
	}
}
