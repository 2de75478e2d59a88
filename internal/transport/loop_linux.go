package transport

import (
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxEvents is the most sockets that a loop reads between two flushes.
	maxEvents = 128

	// watchEvery is how often a busy loop is checked for a handler that blocks.
	watchEvery = 5 * time.Millisecond
)

// eventLoops are a hub's loops: one for each processor, started as needed.
type eventLoops struct {
	mu      sync.Mutex
	loops   []*loop
	served  int
	stopped bool
	running sync.WaitGroup
}

// serve hands raw to a loop. If it reports false, raw is untouched.
func (e *eventLoops) serve(h *Hub, raw net.Conn, accept Accept) (*Conn, bool) {
	l := e.next()
	if l == nil {
		return nil, false
	}
	c := h.newConn(TCP, raw.RemoteAddr())
	fd, err := detach(raw)
	if err != nil {
		return nil, false
	}
	s := &polled{loop: l, conn: c, fd: int32(fd), pauses: 1}
	c.socket = s
	l.mu.Lock()
	l.sockets[s.fd] = s
	l.mu.Unlock()
	return h.open(c, func() {
		c.greet(accept)
		s.pause(-1)
	}), true
}

func (e *eventLoops) next() *loop {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped {
		return nil
	}
	if len(e.loops) < runtime.GOMAXPROCS(0) {
		l, err := newLoop(&e.running)
		if err != nil {
			return nil
		}
		e.loops = append(e.loops, l)
	}
	e.served++
	return e.loops[(e.served-1)%len(e.loops)]
}

func (e *eventLoops) stop() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.stopped = true
	for _, l := range e.loops {
		_ = l.file.Close()
	}
	e.loops = nil
	e.running.Wait()
}

// loop reads many sockets on one goroutine. It reads every socket that is
// ready and only then writes, so that fifty callers of one service cost one
// write to it, not fifty. It sleeps in Go's own poller, on its epoll
// descriptor, and so ties up no thread.
//
// Handlers run on the loop, and nearly always return in microseconds. One
// that does not (it checks a password hash, or waits for a disk) must not hold
// up the rest. So a timer watches turn, and if it finds the same handler
// running twice in a row, it leaves that goroutine to that connection and
// starts another for the loop. Polling is level-triggered, so the new goroutine
// is told again of the sockets that the old one had not reached. A handler that
// knows it will block says so, and is left behind at once.
type loop struct {
	epoll   int
	file    *os.File // of epoll
	poller  syscall.RawConn
	running *sync.WaitGroup
	flushes flushList

	mu      sync.Mutex
	sockets map[int32]*polled

	turn     atomic.Uint64 // odd while a socket is being served
	serving  atomic.Pointer[polled]
	watching atomic.Bool
	watched  atomic.Uint64 // turn at the last look
	watchdog *time.Timer
}

func newLoop(running *sync.WaitGroup) (*loop, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, err
	}
	// Go polls a file that it is given in non-blocking mode.
	if err := unix.SetNonblock(epoll, true); err != nil {
		_ = unix.Close(epoll)
		return nil, err
	}
	l := &loop{epoll: epoll, file: os.NewFile(uintptr(epoll), "epoll"), running: running, sockets: map[int32]*polled{}}
	l.poller, _ = l.file.SyscallConn() // fails only for a nil file
	// Setting a deadline fails if Go could not add the file to its poller.
	if err := l.file.SetReadDeadline(time.Time{}); err != nil {
		_ = l.file.Close()
		return nil, err
	}
	l.watchdog = time.AfterFunc(time.Hour, l.watch)
	l.watchdog.Stop()
	running.Add(1)
	go l.run()
	return l, nil
}

func (l *loop) run() {
	var (
		events [maxEvents]unix.EpollEvent
		ready  [maxEvents]*polled
		n      int
		pace   = newPacer()
	)
	poll := func(epoll uintptr) bool {
		n = pace.poll(func() int { return pollNow(epoll, events[:]) })
		return n > 0
	}
	for l.poller.Read(poll) == nil {
		l.mu.Lock()
		for i := range n {
			ready[i] = l.sockets[events[i].Fd]
		}
		l.mu.Unlock()
		for i, s := range ready[:n] {
			if s == nil {
				continue
			}
			if events[i].Events&^unix.EPOLLIN != 0 {
				s.signalWritable()
			}
			if events[i].Events&^unix.EPOLLOUT != 0 && !l.take(s) {
				return
			}
		}
		clear(ready[:n])
		l.flushes.flush()
		pace.endRound()
	}
	l.running.Done() // by the last of the loop's goroutines
}

// take serves one socket, and reports whether the caller still runs the loop.
func (l *loop) take(s *polled) bool {
	l.serving.Store(s)
	turn := l.turn.Add(1)
	if !l.watching.Load() && !l.watching.Swap(true) {
		l.watchdog.Reset(watchEvery)
	}
	l.read(s, turn)
	if l.turn.CompareAndSwap(turn, turn+1) {
		return true
	}
	l.flushes.flush()
	s.pause(-1)
	return false
}

func (l *loop) read(s *polled, turn uint64) {
	c := s.conn
	// The lock keeps the descriptor open. Whoever has it is opening or closing
	// the connection, or is a handler that was left behind.
	if !c.in.mu.TryLock() {
		return
	}
	defer c.in.mu.Unlock()
	if !s.reading.Load() {
		return
	}
	s.turn = turn
	space := c.in.space(fullRead)
	n, err := transferNow(unix.SYS_READ, s.fd, space)
	c.deliver(max(n, 0), &l.flushes)
	if n < len(space) {
		c.in.trim()
	}
	if n == 0 {
		err = io.EOF
	}
	if wait := c.takeHold(); wait != nil {
		s.pause(1)
		l.running.Go(func() {
			wait()
			s.pause(-1)
		})
	}
	if err != nil {
		s.pause(1)
		c.endInput(err)
	}
}

// watch replaces the loop's goroutine if it is stuck in a handler. It stops
// looking while the loop is idle.
func (l *loop) watch() {
	turn := l.turn.Load()
	switch s := l.serving.Load(); {
	case turn != l.watched.Swap(turn):
	case turn%2 == 0:
		l.watching.Store(false)
		if l.turn.Load() == turn || l.watching.Swap(true) {
			return
		}
	default:
		l.leaveBehind(s, turn)
	}
	l.watchdog.Reset(watchEvery)
}

// leaveBehind gives the loop a new goroutine, if the old one is still serving s
// in that turn. The old one resumes s when its handler returns.
func (l *loop) leaveBehind(s *polled, turn uint64) {
	s.pause(1)
	if l.turn.CompareAndSwap(turn, turn+1) {
		go l.run()
	} else {
		s.pause(-1)
	}
}
