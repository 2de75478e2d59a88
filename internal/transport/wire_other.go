//go:build !unix

package transport

import (
	"net"
	"time"
)

// rawWriter writes to a socket without waiting long for it. On Windows, a
// write that meets its deadline does not say how much it sent. So the write
// runs on in the background, and the next attempt, which is given the same
// bytes, goes back to waiting for it.
type rawWriter struct {
	socket net.Conn
	result chan writeResult // of the write under way
}

type writeResult struct {
	n   int
	err error
}

// writePiece is small enough that a slow peer is seen to make progress.
const writePiece = 64 << 10

func newRawWriter(socket net.Conn) rawWriter { return rawWriter{socket: socket} }

func (*rawWriter) tryWrite([]byte) (int, error) { return 0, nil }

// writeBriefly waits for retryEvery at most.
func (w *rawWriter) writeBriefly(p []byte) (int, error) {
	if w.result == nil {
		result := make(chan writeResult, 1)
		w.result = result
		go func() {
			n, err := w.socket.Write(p[:min(len(p), writePiece)])
			result <- writeResult{n, err}
		}()
	}
	select {
	case r := <-w.result:
		w.result = nil
		return r.n, r.err
	case <-time.After(retryEvery):
		return 0, nil
	}
}
