//go:build unix

package transport

import (
	"math"
	"net"
	"syscall"

	"golang.org/x/sys/unix"
)

// descriptors returns the number that the next one would get, and the limit, which is 0 if it is not known.
// The system always hands out the lowest that is free, so all below next are in use.
func descriptors(conn net.Conn) (next, limit int) {
	var rlimit unix.Rlimit
	socket, ok := conn.(syscall.Conn)
	if !ok || unix.Getrlimit(unix.RLIMIT_NOFILE, &rlimit) != nil {
		return 0, 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, 0
	}
	limit = int(min(rlimit.Cur, math.MaxInt32))
	next = limit
	_ = raw.Control(func(fd uintptr) { // it fails only if the socket is closed
		if probe, err := unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0); err == nil {
			next, _ = probe, unix.Close(probe)
		}
	})
	return next, limit
}
