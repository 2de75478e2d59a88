package cli

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"
)

// A signal cannot be answered, so `serve --signal` does not send one. Each server
// listens on a local socket named after its process id, open only to its own user
// and to root. The caller writes an order on one line, and reads "ok" or the reason
// for failure. That also works on Windows, and a stale pid file harms no stranger.

// An order is something that a running server can be told to do.
type order string

const (
	orderReload   order = "reload"
	orderReopen   order = "reopen"
	orderLameDuck order = "ldm"
	orderQuit     order = "quit"
	orderTerm     order = "term" // as quit, but it does not cut a lame duck short
	orderKill     order = "stop" // carried out by the caller
)

func orderNames() []string {
	return []string{string(orderReload), string(orderReopen), string(orderLameDuck), string(orderQuit), string(orderTerm), string(orderKill)}
}

const (
	controlOK       = "ok"
	controlPatience = 2 * time.Minute
)

// A request is an order with the means to answer it, which is done exactly once.
type request struct {
	order  order
	answer func(error)
}

// acceptOrders passes on what arrives at the control socket, until it is closed.
func acceptOrders(listener net.Listener, requests chan<- request) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, for now
			continue
		}
		answer := func(err error) {
			text := controlOK
			if err != nil {
				text = err.Error()
			}
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			_, _ = io.WriteString(conn, text)
			conn.Close()
		}
		if err := checkCaller(conn); err != nil {
			answer(err)
			continue
		}
		_ = conn.SetDeadline(time.Now().Add(time.Second))
		line, err := bufio.NewReader(io.LimitReader(conn, 64)).ReadString('\n')
		if err != nil {
			conn.Close()
			continue
		}
		requests <- request{order(strings.TrimSpace(line)), answer}
	}
}

// sendOrder carries out --signal NAME[=PID].
func sendOrder(f *serveFlags) error {
	name, target, named := strings.Cut(f.signal, "=")
	if !slices.Contains(orderNames(), name) {
		return usagef("--signal takes one of %s", strings.Join(orderNames(), ", "))
	}
	if named && target == "" {
		return usagef("--signal %s= names no process", name)
	}
	if !named && (f.configFile != "" || len(f.edits) > 0) {
		options, err := f.load()
		if err != nil {
			return err
		}
		if target = options.PIDFile; target == "" {
			return usagef("this configuration has no pid file to tell its server by; use --signal %s=PID", name)
		}
	}
	pid, err := findServer(target)
	if err != nil {
		return err
	}
	conn, err := dialControl(pid)
	if err != nil {
		return fmt.Errorf("no dotbus server answers as process %d: %w", pid, err)
	}
	defer conn.Close()
	if order(name) == orderKill {
		process, err := os.FindProcess(pid)
		if err != nil {
			return err
		}
		return process.Kill()
	}

	_ = conn.SetDeadline(time.Now().Add(controlPatience))
	fmt.Fprintln(conn, name) // a failure shows in the read
	answer, err := io.ReadAll(io.LimitReader(conn, 1<<20))
	switch {
	case len(answer) == 0:
		return fmt.Errorf("process %d did not answer: %w", pid, cmp.Or(err, io.ErrUnexpectedEOF))
	case string(answer) != controlOK:
		return fmt.Errorf("%s failed:\n%s", name, answer)
	}
	return nil
}

// findServer returns the process that target names by id or by pid file. With
// no target, it is the only server that is running.
func findServer(target string) (int, error) {
	if target == "" {
		pids, err := runningServers()
		switch {
		case err != nil:
			return 0, err
		case len(pids) == 0:
			return 0, errors.New("no dotbus server is running")
		case len(pids) > 1:
			return 0, fmt.Errorf("several servers are running, as processes %v; name one with --signal NAME=PID", pids)
		}
		return pids[0], nil
	}
	if pid, err := strconv.Atoi(target); err == nil {
		return pid, nil
	}
	text, err := os.ReadFile(target)
	if err != nil {
		return 0, err
	}
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		return 0, fmt.Errorf("%s does not hold a process id", target)
	}
	return pid, nil
}
