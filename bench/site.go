package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"
)

const clientPort, routePort, webSocketPort, httpPort = 14222, 16222, 18222, 19222

// site is one server, or one cluster, under test.
type site struct {
	setup
	command []string
	dir     string
	procs   []*exec.Cmd
	trust   *tls.Config // accepts the site's certificate

	mu    sync.Mutex
	conns []*conn
}

// newSite starts the servers.
func newSite(command []string, with setup) (*site, error) {
	dir, err := os.MkdirTemp("", "dotbus-bench-")
	if err != nil {
		return nil, err
	}
	s, nodes := &site{setup: with, command: command, dir: dir}, with.nodes
	identity := filepath.Join(dir, "identity.pem")
	if s.trust, err = writeIdentity(identity); err != nil {
		return s, err
	}
	var routes []string
	for i := range nodes {
		routes = append(routes, fmt.Sprintf(`"nats://127.0.0.1:%d"`, routePort+i))
	}
	for i := range nodes {
		conf := fmt.Sprintf("server_name: n%d\nlisten: %q\n", i, s.addr(i))
		conf += strings.NewReplacer("STORE", strconv.Quote(s.path(i, "store")), "IDENTITY", strconv.Quote(identity)).Replace(s.config) + "\n"
		if s.view != "" && i == 0 {
			conf += fmt.Sprintf("http: \"127.0.0.1:%d\"\n", httpPort)
		}
		if nodes > 1 {
			conf += fmt.Sprintf("cluster {\n  name: bench\n  listen: \"127.0.0.1:%d\"\n  routes: [%s]\n}\n",
				routePort+i, strings.Join(routes, ", "))
		}
		if err := os.WriteFile(s.path(i, "conf"), []byte(conf), 0o600); err != nil {
			return s, err
		}
	}
	return s, s.start()
}

func (s *site) addr(node int) string { return fmt.Sprintf("127.0.0.1:%d", clientPort+node%s.nodes) }

func (s *site) path(node int, kind string) string {
	return filepath.Join(s.dir, fmt.Sprintf("n%d.%s", node, kind))
}

func (s *site) start() error {
	for i := range s.nodes {
		log, err := os.Create(s.path(i, "log"))
		if err != nil {
			return err
		}
		cmd := exec.Command(s.command[0], append(s.command[1:len(s.command):len(s.command)], "-c", s.path(i, "conf"))...)
		cmd.Stdout, cmd.Stderr = log, log
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := errors.Join(cmd.Start(), log.Close()); err != nil {
			return err
		}
		s.procs = append(s.procs, cmd)
	}
	for i, p := range s.procs {
		var err error
		_ = retry(time.Minute, func() error {
			if _, err = s.dial(i, 4096); exited(p) {
				return nil
			}
			return err
		})
		if err != nil {
			log, _ := os.ReadFile(s.path(i, "log"))
			return fmt.Errorf("server did not start: %w\n%s", err, log)
		}
	}
	return nil
}

// dial opens a connection that is closed with the site.
func (s *site) dial(node, bufSize int) (*conn, error) {
	socket, err := s.open(s, node)
	if err != nil {
		return nil, err
	}
	c, err := logIn(socket, s.user, bufSize)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.conns = append(s.conns, c)
	}
	return c, err
}

// requester opens a connection that listens for replies.
func (s *site) requester(node int) (*conn, error) {
	c, err := s.dial(node, 128<<10)
	if err != nil {
		return nil, err
	}
	return c, c.listenForReplies()
}

func (s *site) kill() {
	for _, p := range s.procs {
		_ = p.Process.Kill()
		_ = p.Wait()
	}
	for _, c := range s.conns {
		c.Close()
	}
	s.procs, s.conns = nil, nil
}

func (s *site) close() {
	s.kill()
	_ = os.RemoveAll(s.dir)
	syscall.Sync() // so that one run's dirty pages are not charged to the next
}

// stat returns the fields of /proc/PID/stat from the state on.
func stat(p *exec.Cmd) []string {
	text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", p.Process.Pid))
	_, after, _ := strings.Cut(string(text), ") ")
	return strings.Fields(after)
}

func exited(p *exec.Cmd) bool {
	fields := stat(p)
	return len(fields) == 0 || fields[0] == "Z"
}

// cpu is the processor time that the servers have used so far.
func (s *site) cpu() (total time.Duration) {
	const tick, utime, stime = 10 * time.Millisecond, 11, 12
	for _, p := range s.procs {
		if fields := stat(p); len(fields) > stime {
			user, _ := strconv.Atoi(fields[utime])
			system, _ := strconv.Atoi(fields[stime])
			total += time.Duration(user+system) * tick
		}
	}
	return total
}

// memory is the servers' resident anonymous memory in bytes; page cache is not counted.
func (s *site) memory() (total float64) {
	for _, p := range s.procs {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Process.Pid))
		_, after, _ := strings.Cut(string(status), "RssAnon:")
		var kib float64
		_, _ = fmt.Sscan(after, &kib)
		total += kib * 1024
	}
	return total
}

// rate times work, which returns how many operations it completed.
func (s *site) rate(work func() (int, error)) (result, error) {
	cpu, began := s.cpu(), time.Now()
	n, err := work()
	if err == nil && n == 0 {
		err = errors.New("no operation completed")
	}
	if err != nil {
		return result{}, err
	}
	return result{value: float64(n) / time.Since(began).Seconds(), ops: n, cpuPerOp: float64(s.cpu()-cpu) / float64(n)}, nil
}

// elapsed times work in milliseconds.
func elapsed(work func() error) (result, error) {
	began := time.Now()
	err := work()
	return result{value: time.Since(began).Seconds() * 1e3}, err
}

func retry(limit time.Duration, try func() error) error {
	deadline := time.Now().Add(limit)
	for {
		err := try()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
}
