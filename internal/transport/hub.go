package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Options are a hub's limits. A zero field gets its default.
type Options struct {
	// MaxPending is the backlog in bytes beyond which a connection is cut off.
	// The default is 64 MiB.
	MaxPending int64
	// TotalPending bounds the memory of all backlogs together. Beyond it the
	// worst are cut off. The default is 512 MiB, or four times MaxPending.
	TotalPending int64
	// WriteDeadline is how long a peer may take none of what is waiting for it.
	// The default is 10 seconds.
	WriteDeadline time.Duration
	// Logger is told of failures that no handler hears of.
	Logger *slog.Logger
}

// holdAt is the backlog at which a connection is far behind.
func (o *Options) holdAt() int64 { return o.MaxPending / 8 }

// shedEvery spaces out the searches for the worst backlogs.
const shedEvery = 10 * time.Millisecond

// Hub owns a set of listeners and connections, and the memory of their backlogs.
type Hub struct {
	limits atomic.Pointer[Options]
	ctx    context.Context // ends when Close begins
	cancel context.CancelFunc
	loops  eventLoops

	mu      sync.Mutex
	conns   map[*Conn]struct{} // nil after Close
	running sync.WaitGroup     // connections, readers and listeners

	shedMu   sync.Mutex
	lastShed time.Time

	_    [64]byte     // keeps the writes to held off the cache line of limits
	held atomic.Int64 // size of all outbound chunks
}

// NewHub returns a hub, which must be closed.
func NewHub(o Options) *Hub {
	h := &Hub{conns: map[*Conn]struct{}{}}
	h.ctx, h.cancel = context.WithCancel(context.Background())
	h.SetOptions(o)
	return h
}

// SetOptions changes the limits, for open connections too.
func (h *Hub) SetOptions(o Options) {
	o.MaxPending = cmp.Or(o.MaxPending, 64<<20)
	o.TotalPending = cmp.Or(o.TotalPending, max(512<<20, 4*o.MaxPending))
	o.WriteDeadline = cmp.Or(o.WriteDeadline, 10*time.Second)
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	h.limits.Store(&o)
}

func (h *Hub) options() *Options { return h.limits.Load() }

// Close stops the listeners, closes every connection for the given reason,
// and returns when they are flushed and every handler has been told.
func (h *Hub) Close(reason error) {
	h.mu.Lock()
	conns := h.conns
	h.conns = nil
	h.mu.Unlock()
	for c := range conns {
		c.Close(reason)
	}
	h.cancel()
	h.running.Wait()
	h.loops.stop()
}

// Pipe opens a connection inside this process and returns the peer's end.
func (h *Hub) Pipe(accept Accept) (net.Conn, error) {
	ours, theirs := net.Pipe()
	if h.serveStream(newStream(newWire(ours)), InProcess, nil, accept) == nil {
		return nil, net.ErrClosed
	}
	return theirs, nil
}

// Dial connects to a TCP address, and shakes hands first if config is not nil.
// It calls accept before it returns.
func (h *Hub) Dial(ctx context.Context, address string, config *tls.Config, accept Accept) (*Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	var c *Conn
	if config == nil {
		c = h.servePlain(raw, accept)
	} else {
		s := newStream(newWire(raw))
		if err := s.handshake(ctx, tls.Client(s.wire, forHost(config, address))); err != nil {
			s.close()
			return nil, err
		}
		c = h.serveStream(s, TCP, nil, accept)
	}
	if c == nil {
		return nil, net.ErrClosed
	}
	return c, nil
}

// servePlain and serveStream return nil, having closed the socket, if the hub
// is closed.
func (h *Hub) servePlain(raw net.Conn, accept Accept) *Conn {
	if c, ok := h.loops.serve(h, raw, accept); ok {
		return c
	}
	return h.serveStream(newStream(newWire(raw)), TCP, nil, accept)
}

func (h *Hub) newConn(kind Kind, remote net.Addr) *Conn {
	c := &Conn{hub: h, kind: kind}
	if tcp, ok := remote.(*net.TCPAddr); ok {
		c.remote = unmapped(tcp)
	}
	return c
}

// open takes charge of c and runs begin, which makes its handler and starts
// its reader. A Close meanwhile waits for that, so no handler misses its end.
func (h *Hub) open(c *Conn, begin func()) *Conn {
	c.in.mu.Lock()
	h.mu.Lock()
	closed := h.conns == nil
	if !closed {
		h.conns[c] = struct{}{}
		h.running.Add(1)
	}
	h.mu.Unlock()
	if closed {
		c.in.mu.Unlock()
		c.socket.close()
		return nil
	}
	defer c.in.mu.Unlock()
	begin()
	return c
}

func (h *Hub) forget(c *Conn) {
	h.mu.Lock()
	delete(h.conns, c)
	h.mu.Unlock()
	h.running.Done()
}

// spawn runs f on a goroutine that Close waits for, unless the hub is closed.
func (h *Hub) spawn(f func()) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.conns != nil {
		h.running.Go(f)
	}
	return h.conns != nil
}

// enforceBudget cuts off connections while the backlogs exceed TotalPending:
// first those that have stopped, and among equals the largest. Whoever
// happened to be sent the last byte is not to blame.
func (h *Hub) enforceBudget() {
	limit := h.options().TotalPending
	if h.held.Load() <= limit {
		return
	}
	h.shedMu.Lock()
	defer h.shedMu.Unlock()
	if time.Since(h.lastShed) < shedEvery {
		return
	}
	for _, c := range h.worstFirst() {
		if h.held.Load() <= limit-limit/8 {
			break
		}
		c.Abort(fmt.Errorf("%w: all connections together had more than %d bytes waiting to be sent", ErrSlowConsumer, limit))
	}
	h.lastShed = time.Now()
}

func (h *Hub) worstFirst() []*Conn {
	h.mu.Lock()
	conns := slices.Collect(maps.Keys(h.conns))
	h.mu.Unlock()
	blame := map[*Conn]int64{}
	for _, c := range conns {
		c.out.mu.Lock()
		if c.out.waiting {
			if blame[c] = c.out.held; c.out.stopped.Load() {
				blame[c] += 1 << 60
			}
		}
		c.out.mu.Unlock()
	}
	return slices.SortedFunc(maps.Keys(blame), func(a, b *Conn) int { return cmp.Compare(blame[b], blame[a]) })
}
