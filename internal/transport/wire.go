package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// quietAfter is how long a wire keeps its read-ahead buffer without input.
const quietAfter = time.Second

// wire is the socket under a stream. TLS and WebSocket read and write a
// record at a time; the wire turns that into few system calls, by reading
// ahead while the peer is busy and by gathering the records of one write.
// Until it has a conn it only passes calls on.
type wire struct {
	net.Conn
	rawWriter
	conn *Conn

	// The reader's.
	ahead       *chunk
	handshaking bool      // holds one of handshakeTurns, except while reading
	busy        bool      // the last read suggests that more is coming
	flushes     flushList // flushed before each read of the socket

	writeMu sync.Mutex
	corked  *chunk
}

func newWire(raw net.Conn) *wire { return &wire{Conn: raw, rawWriter: newRawWriter(raw)} }

func (w *wire) buffered() bool { return w.ahead != nil }

func (w *wire) Read(p []byte) (int, error) {
	if w.ahead == nil {
		w.flushes.flush()
		if w.busy && len(p) < fullRead/2 {
			if err := w.readAhead(fullRead, quietAfter); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				return 0, err
			}
		}
	}
	if w.ahead == nil {
		n, err := w.readSocket(p)
		w.busy = n == len(p) && w.conn != nil
		return n, err
	}
	n := copy(p, w.ahead.bytes())
	if w.ahead.sent += n; w.ahead.sent == w.ahead.used {
		w.ahead.release()
		w.ahead = nil
	}
	return n, nil
}

func (w *wire) readSocket(p []byte) (int, error) {
	if w.handshaking {
		<-handshakeTurns
		defer func() { handshakeTurns <- struct{}{} }()
	}
	return w.Conn.Read(p)
}

// readAhead reads once into a new buffer, waiting without limit if patience is 0.
func (w *wire) readAhead(size int, patience time.Duration) error {
	if patience > 0 {
		_ = w.SetReadDeadline(time.Now().Add(patience)) // fails only if Read will
		defer w.SetReadDeadline(time.Time{})            //nolint:errcheck // as above
	}
	k := borrow(size)
	n, err := w.readSocket(k.buf)
	if w.busy = n > minChunk; n == 0 {
		k.release()
		return err
	}
	k.used, w.ahead = n, k
	return nil
}

// peek returns the first byte that Read would.
func (w *wire) peek(patience time.Duration) (byte, error) {
	for w.ahead == nil {
		if err := w.readAhead(minChunk, patience); err != nil {
			return 0, err
		}
	}
	return w.ahead.bytes()[0], nil
}

func (w *wire) Write(p []byte) (int, error) {
	if w.conn == nil {
		return w.Conn.Write(p)
	}
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	k := w.corked
	if k == nil {
		return w.send(p)
	}
	if k.room() < len(p) {
		k = k.resized(k.used + len(p))
		w.corked = k
	}
	k.used += copy(k.buf[k.used:], p)
	return len(p), nil
}

// cork gathers the following writes, of about size bytes, until uncork.
func (w *wire) cork(size int) {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	w.corked = borrow(size + size/16 + 64)
}

func (w *wire) uncork() error {
	w.writeMu.Lock()
	defer w.writeMu.Unlock()
	k := w.corked
	w.corked = nil
	if _, err := w.send(k.bytes()); err != nil {
		return err // an abandoned write may still be reading k
	}
	k.release()
	return nil
}

func (w *wire) send(p []byte) (int, error) {
	for sent := 0; sent < len(p); {
		n, err := w.writeSome(p[sent:])
		if sent += n; err != nil {
			return sent, err
		}
	}
	return len(p), nil
}

func (w *wire) writeSome(p []byte) (int, error) {
	if n, err := w.tryWrite(p); n > 0 || err != nil {
		return n, err
	}
	return w.conn.writePatiently(p, w.writeBriefly)
}
