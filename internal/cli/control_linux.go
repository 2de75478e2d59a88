package cli

import (
	"cmp"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// The socket is in the abstract namespace, which needs no writable directory and
// leaves nothing behind after a crash. It has no permissions either, so each side
// asks the kernel who the other is.
const controlPrefix = "@dotbus/control/"

func listenControl() (net.Listener, error) {
	return net.Listen("unix", controlPrefix+strconv.Itoa(os.Getpid()))
}

func dialControl(pid int) (net.Conn, error) {
	conn, err := net.Dial("unix", controlPrefix+strconv.Itoa(pid))
	if err != nil {
		return nil, err
	}
	if peer, err := peerOf(conn); err != nil || int(peer.Pid) != pid {
		conn.Close()
		return nil, cmp.Or(err, errors.New("its control socket belongs to another process"))
	}
	return conn, nil
}

func checkCaller(conn net.Conn) error {
	peer, err := peerOf(conn)
	if err == nil && peer.Uid != 0 && int(peer.Uid) != os.Geteuid() {
		return errors.New("only the server's own user and root may control it")
	}
	return err
}

func peerOf(conn net.Conn) (peer *unix.Ucred, err error) {
	raw, err := conn.(*net.UnixConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	controlErr := raw.Control(func(fd uintptr) { peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	return peer, cmp.Or(controlErr, err)
}

func runningServers() (pids []int, err error) {
	sockets, err := os.ReadFile("/proc/net/unix")
	for line := range strings.Lines(string(sockets)) {
		_, name, _ := strings.Cut(line, " "+controlPrefix)
		if pid, err := strconv.Atoi(strings.TrimSpace(name)); err == nil {
			pids = append(pids, pid)
		}
	}
	slices.Sort(pids)
	return slices.Compact(pids), err
}
