package transport

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"runtime"
	"time"
)

// TLS says how a listener encrypts. By default the handler's greeting goes
// out in the clear, and the peer must then start the handshake.
type TLS struct {
	Config *tls.Config
	// Timeout bounds the wait for the handshake, and the handshake itself.
	// The default is two seconds.
	Timeout time.Duration

	// First puts the handshake before the greeting.
	First bool
	// Fallback, with First, is how long to wait for the peer to start before
	// greeting it in the clear after all.
	Fallback time.Duration

	// Optional lets a peer that was greeted in the clear go on that way.
	Optional bool
	// Refusal is sent to one that tries to, when that is not allowed.
	Refusal []byte
}

// ErrHandshake is wrapped by the reason of each connection that did not
// complete a TLS handshake that it had to.
var ErrHandshake = errors.New("TLS handshake failed")

// handshakeRecord is the first byte that a TLS client sends.
const handshakeRecord = 0x16

func (t *TLS) timeout() time.Duration { return cmp.Or(t.Timeout, 2*time.Second) }

// negotiate greets the peer and shakes hands with it, in the order t asks for.
func (s *stream) negotiate(c *Conn, t *TLS, accept Accept) error {
	first := t.First
	if first && t.Fallback > 0 {
		_, err := s.wire.peek(t.Fallback)
		if first = err == nil; !first && !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
	}
	if first {
		if err := s.upgrade(c, t); err != nil {
			return err
		}
	}
	c.in.mu.Lock()
	if !c.out.closing.Load() {
		c.greet(accept)
	}
	c.in.mu.Unlock()
	if first {
		return nil
	}

	patience := t.timeout()
	if t.Optional {
		patience = 0
	}
	switch b, err := s.wire.peek(patience); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return fmt.Errorf("%w: the peer did not start it within %v", ErrHandshake, patience)
	case err != nil:
		return err
	case b == handshakeRecord:
		return s.upgrade(c, t)
	case t.Optional:
		return nil
	}
	c.Send(t.Refusal)
	return fmt.Errorf("%w: the peer went on without TLS", ErrHandshake)
}

// upgrade shakes hands. It holds the flushing flag meanwhile, so that what
// the handler queues cannot land in the middle of the handshake.
func (s *stream) upgrade(c *Conn, t *TLS) error {
	ctx, cancel := context.WithTimeout(c.hub.ctx, t.timeout())
	defer cancel()
	taken := false
	c.out.await(ctx.Done(), func() bool {
		taken = !c.out.closing.Load() && c.out.takeFlushing()
		return taken || c.out.closing.Load()
	})
	if !taken {
		return fmt.Errorf("%w: the peer did not read the greeting", ErrHandshake)
	}
	err := s.handshake(ctx, tls.Server(s.wire, t.Config))
	s.recordTLS(c)
	c.out.mu.Lock()
	c.out.releaseFlushing()
	if err != nil {
		c.beginClose(err)
		if c.out.head != nil {
			c.abort(err)
		}
	}
	c.out.mu.Unlock()
	c.hub.logHandshake(s, err)
	c.Flush()
	return err
}

// handshakeTurns limits how many handshakes compute at once, or thousands of
// them would queue for the processors ahead of all traffic. One that waits for
// its peer holds no turn.
var handshakeTurns = make(chan struct{}, max(1, runtime.GOMAXPROCS(0)-1))

func (s *stream) handshake(ctx context.Context, session *tls.Conn) error {
	handshakeTurns <- struct{}{}
	s.wire.handshaking = true
	err := session.HandshakeContext(ctx)
	s.wire.handshaking = false
	<-handshakeTurns
	if err != nil {
		return handshakeError{err}
	}
	s.tls, s.top = session, session
	return nil
}

// logHandshake reports a failure. A peer that just hangs up is a port check.
func (h *Hub) logHandshake(s *stream, err error) {
	if err != nil && !errors.Is(err, io.EOF) {
		h.options().Logger.Warn("TLS handshake failed", "remote", s.wire.RemoteAddr(), "error", errors.Unwrap(err))
	}
}

type handshakeError struct{ cause error }

func (e handshakeError) Error() string      { return ErrHandshake.Error() + ": " + e.cause.Error() }
func (e handshakeError) Unwrap() error      { return e.cause }
func (handshakeError) Is(target error) bool { return target == ErrHandshake }

func (s *stream) recordTLS(c *Conn) {
	if s.tls != nil {
		c.tls.Store(new(s.tls.ConnectionState()))
	}
}

// forHost makes config check the name in address, unless it has one of its own.
func forHost(config *tls.Config, address string) *tls.Config {
	if config.ServerName == "" {
		config = config.Clone()
		config.ServerName, _, _ = net.SplitHostPort(address) // it has been dialled
	}
	return config
}
