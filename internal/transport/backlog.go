package transport

import (
	"context"
	"fmt"
	"net"
	"time"
)

// A peer that reads more slowly than it is sent to meets three things in turn.
//
// Once its socket is full and a little more is queued, it is backed up, and
// senders that have a choice go elsewhere. Once an eighth of its limit is
// queued, it is far behind, and the connections that feed it are not read until
// it gets below that again; so they run at its pace and it loses nothing. If
// it takes no byte at all for stoppedAfter, it has stopped: nobody waits for
// it any more, and it is cut off at its limit or at the write deadline.
const (
	keepingUp uint32 = iota
	backedUp
	farBehind
)

const (
	backedUpAt   = 256 << 10
	stoppedAfter = 500 * time.Millisecond

	// maxHold bounds one wait for peers that are far behind but still moving.
	maxHold = 600 * time.Millisecond

	// retryEvery is how often a full socket is tried again. The kernel reports
	// it writable only when a good part of its buffer, often megabytes, is
	// free, and by that signal alone a slow peer would look stopped.
	retryEvery = 50 * time.Millisecond

	// closePatience is how long a closing connection waits for a stopped peer.
	closePatience = time.Second
)

// gauge brings the backlog level up to date. It needs out.mu.
func (c *Conn) gauge() {
	o, limits, level := &c.out, c.hub.options(), keepingUp
	switch {
	case o.pending > limits.holdAt():
		level = farBehind
	case !o.waiting || o.pending <= backedUpAt:
	case c.hub.held.Load() > limits.TotalPending/2:
		level = farBehind
	default:
		level = backedUp
	}
	if level < o.backlog.Swap(level) {
		o.wake()
	}
}

// BackedUp reports whether the peer is taking bytes more slowly than they are
// queued. It takes no lock.
func (c *Conn) BackedUp() bool { return c.out.backlog.Load() != keepingUp }

// WorthWaitingFor reports whether the peer is far behind but still reading.
func (c *Conn) WorthWaitingFor() bool {
	return c.out.backlog.Load() == farBehind && !c.out.stopped.Load() && !c.out.closing.Load()
}

// WaitDrain holds the caller back while the peer is far behind and still
// reading, for well under a second. It is for senders that cannot stop for long.
func (c *Conn) WaitDrain() {
	if c.WorthWaitingFor() {
		waitDrain([]*Conn{c})
	}
}

func waitDrain(conns []*Conn) {
	ctx, cancel := context.WithTimeout(context.Background(), maxHold)
	defer cancel()
	for _, c := range conns {
		c.out.await(ctx.Done(), func() bool { return !c.WorthWaitingFor() })
	}
}

// Drained returns nil if the connection is not backed up, and otherwise a
// channel that is closed when it has caught up or is closing.
func (c *Conn) Drained() <-chan struct{} {
	o := &c.out
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.drained == nil && o.behind() {
		o.drained = make(chan struct{})
	}
	return o.drained
}

// writePatiently repeats attempt, which waits for retryEvery at most, until it
// writes something or the peer has had its chance. An attempt that took much
// longer counts as a short one: a server that was paused must not blame the peer.
func (c *Conn) writePatiently(p []byte, attempt func([]byte) (int, error)) (int, error) {
	o := &c.out
	for waited := time.Duration(0); ; {
		began := time.Now()
		if n, err := attempt(p); n > 0 || err != nil {
			o.stopped.Store(false)
			return n, err
		}
		waited += min(time.Since(began), 2*retryEvery)
		switch deadline := c.hub.options().WriteDeadline; {
		case o.aborted.Load(), o.closing.Load() && waited > closePatience:
			return 0, net.ErrClosed
		case waited > deadline:
			return 0, fmt.Errorf("%w: it read nothing for %v", ErrSlowConsumer, deadline)
		case waited > stoppedAfter && !o.stopped.Swap(true):
			o.mu.Lock()
			o.wake()
			o.mu.Unlock()
		}
	}
}

// wake makes those in await look again. It needs mu.
func (o *outbound) wake() {
	if o.changed != nil {
		close(o.changed)
		o.changed = nil
	}
	if o.drained != nil && !o.behind() {
		close(o.drained)
		o.drained = nil
	}
}

func (o *outbound) behind() bool { return o.backlog.Load() != keepingUp && !o.closing.Load() }

// await waits until done, which runs under mu, is true, or giveUp closes.
func (o *outbound) await(giveUp <-chan struct{}, done func() bool) bool {
	for {
		o.mu.Lock()
		if done() {
			o.mu.Unlock()
			return true
		}
		if o.changed == nil {
			o.changed = make(chan struct{})
		}
		changed := o.changed
		o.mu.Unlock()
		select {
		case <-changed:
		case <-giveUp:
			return false
		}
	}
}

func (o *outbound) awaitFor(limit time.Duration, done func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	o.await(ctx.Done(), done)
}
