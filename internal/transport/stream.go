package transport

import (
	"crypto/tls"
	"io"
)

// stream carries a connection that has a goroutine to read it.
type stream struct {
	wire *wire
	top  io.ReadWriter // the wire itself, or TLS or WebSocket on top of it
	tls  *tls.Conn
	web  *webSocket
}

func newStream(w *wire) *stream { return &stream{wire: w, top: w} }

func (s *stream) layered() bool { return s.tls != nil || s.web != nil }

// serveStream starts a connection. With t, it has yet to be encrypted.
func (h *Hub) serveStream(s *stream, kind Kind, t *TLS, accept Accept) *Conn {
	c := h.newConn(kind, s.wire.RemoteAddr())
	c.socket, s.wire.conn = s, c
	s.recordTLS(c)
	return h.open(c, func() {
		if t == nil {
			c.greet(accept)
		}
		h.running.Go(func() {
			if t != nil {
				if err := s.negotiate(c, t, accept); err != nil {
					c.Close(err)
				}
			}
			c.endInput(s.read(c))
		})
	})
}

// read feeds the handler until the input ends. It waits with a small buffer,
// and borrows a large one only when more is known or likely to be there.
func (s *stream) read(c *Conn) error {
	defer s.wire.flushes.flush()
	for filled := false; ; {
		size := minChunk
		if filled || s.wire.buffered() {
			size = fullRead
		} else {
			c.in.trim()
		}
		space := c.in.space(size)
		n, err := s.top.Read(space)
		filled = n == len(space)
		c.in.mu.Lock()
		c.deliver(n, &s.wire.flushes)
		c.in.mu.Unlock()
		if err != nil {
			return err
		}
		if wait := c.takeHold(); wait != nil {
			s.wire.flushes.flush()
			wait()
		}
	}
}

func (s *stream) willBlock() { s.wire.flushes.flush() }

func (s *stream) tryWrite(p []byte) (int, error) {
	if s.layered() { // the layers cannot stop half way through a record
		return 0, nil
	}
	return s.wire.tryWrite(p)
}

func (s *stream) write(p []byte) (int, error) {
	if !s.layered() {
		return s.wire.writeSome(p)
	}
	p = p[:min(len(p), fullRead)]
	s.wire.cork(len(p))
	n, err := s.top.Write(p)
	if sendErr := s.wire.uncork(); sendErr != nil {
		return 0, sendErr
	}
	return n, err
}

func (s *stream) closeWrite() bool {
	if s.web != nil {
		s.web.sayGoodbye()
		return true
	}
	if s.tls != nil && s.tls.CloseWrite() != nil {
		return false
	}
	half, ok := s.wire.Conn.(interface{ CloseWrite() error })
	return ok && half.CloseWrite() == nil
}

func (s *stream) close() {
	_ = s.wire.Close()
	if s.web != nil {
		s.web.close()
	}
}
