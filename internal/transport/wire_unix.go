//go:build unix

package transport

import (
	"errors"
	"net"
	"os"
	"syscall"
	"time"
)

// rawWriter writes to a socket without waiting long for it.
type rawWriter struct {
	socket net.Conn
	fd     syscall.RawConn // nil for a pipe
}

func newRawWriter(socket net.Conn) rawWriter {
	w := rawWriter{socket: socket}
	if tcp, ok := socket.(*net.TCPConn); ok {
		w.fd, _ = tcp.SyscallConn() // fails only for a nil connection
	}
	return w
}

func (w *rawWriter) tryWrite(p []byte) (n int, err error) {
	if w.fd == nil {
		return 0, nil
	}
	if err := w.fd.Control(func(fd uintptr) { n, err = syscall.Write(int(fd), p) }); err != nil {
		return 0, err
	}
	if errors.Is(err, syscall.EAGAIN) || errors.Is(err, syscall.EINTR) {
		return 0, nil
	}
	return max(n, 0), os.NewSyscallError("write", err)
}

// writeBriefly waits for retryEvery at most.
func (w *rawWriter) writeBriefly(p []byte) (int, error) {
	if err := w.socket.SetWriteDeadline(time.Now().Add(retryEvery)); err != nil {
		return 0, err
	}
	n, err := w.socket.Write(p)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		err = nil
	}
	return n, err
}
