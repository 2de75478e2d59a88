package transport

import (
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// polled is a TCP socket that a loop reads.
type polled struct {
	loop *loop
	conn *Conn
	fd   int32

	turn    uint64      // of the loop, in which it was last read
	reading atomic.Bool // no pauses, and not closed

	mu       sync.Mutex
	pauses   int32         // the reasons not to read
	writable chan struct{} // set while a writer waits
	interest uint32        // as epoll has it
	closed   bool
}

// detach takes a socket away from Go's poller, which would otherwise be woken
// for each packet as well, and returns its descriptor.
func detach(raw net.Conn) (fd int, err error) {
	tcp, ok := raw.(*net.TCPConn)
	if !ok {
		return 0, errors.ErrUnsupported
	}
	control, err := tcp.SyscallConn()
	if err != nil {
		return 0, err
	}
	if err := control.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) }); err != nil {
		return 0, err
	}
	if err == nil {
		_ = raw.Close()
	}
	return fd, err
}

// transferNow reads or writes a non-blocking socket, and returns -1 with no
// error if that would have to wait. Like pollNow it cannot block, so it spares
// the scheduler the hand-over that a blocking call needs.
func transferNow(call uintptr, fd int32, p []byte) (int, error) {
	n, _, errno := syscall.RawSyscall(call, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p))) //nolint:gosec // a system call's buffer
	switch {
	case errno == 0:
		return int(n), nil
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return -1, nil
	case call == unix.SYS_READ:
		return -1, os.NewSyscallError("read", errno)
	}
	return -1, os.NewSyscallError("write", errno)
}

// pollNow returns how many sockets are ready. With a valid descriptor only a signal
// can make the call fail, and nothing would wake the loop for those that are ready.
func pollNow(epoll uintptr, events []unix.EpollEvent) int {
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_EPOLL_PWAIT, epoll, uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0) //nolint:gosec // a system call's buffer
		if errno != unix.EINTR {
			return int(n)
		}
	}
}

// pause adds or, with -1, removes a reason not to read.
func (s *polled) pause(change int32) {
	s.update(func() { s.pauses += change })
}

// update runs change under mu, and tells epoll what to watch for now. A socket
// with no interest leaves the set, or a hang-up would be reported without end.
func (s *polled) update(change func()) {
	s.mu.Lock()
	change()
	var interest uint32
	if s.pauses == 0 && !s.closed {
		interest |= unix.EPOLLIN
	}
	if s.writable != nil && !s.closed {
		interest |= unix.EPOLLOUT
	}
	s.reading.Store(interest&unix.EPOLLIN != 0)
	var err error
	if interest != s.interest {
		op := unix.EPOLL_CTL_MOD
		if s.interest == 0 {
			op = unix.EPOLL_CTL_ADD
		} else if interest == 0 {
			op = unix.EPOLL_CTL_DEL
		}
		err = unix.EpollCtl(s.loop.epoll, op, int(s.fd), &unix.EpollEvent{Events: interest, Fd: s.fd})
		s.interest = interest
	}
	s.mu.Unlock()
	if err != nil {
		s.conn.Abort(os.NewSyscallError("epoll_ctl", err))
	}
}

func (s *polled) signalWritable() {
	s.update(func() {
		if s.writable != nil {
			close(s.writable)
			s.writable = nil
		}
	})
}

func (s *polled) tryWrite(p []byte) (int, error) {
	n, err := transferNow(unix.SYS_WRITE, s.fd, p)
	return max(n, 0), err
}

func (s *polled) write(p []byte) (int, error) { return s.conn.writePatiently(p, s.writeBriefly) }

func (s *polled) writeBriefly(p []byte) (int, error) {
	if n, err := s.tryWrite(p); n > 0 || err != nil {
		return n, err
	}
	writable := make(chan struct{})
	s.update(func() { s.writable = writable })
	select {
	case <-writable:
	case <-time.After(retryEvery):
	}
	return s.tryWrite(p)
}

func (s *polled) willBlock() { s.loop.leaveBehind(s, s.turn) }

func (s *polled) closeWrite() bool { return unix.Shutdown(int(s.fd), unix.SHUT_WR) == nil }

func (s *polled) close() {
	s.conn.in.mu.Lock()
	defer s.conn.in.mu.Unlock()
	s.update(func() { s.closed = true })
	s.loop.mu.Lock()
	delete(s.loop.sockets, s.fd)
	s.loop.mu.Unlock()
	_ = unix.Close(int(s.fd))
}
