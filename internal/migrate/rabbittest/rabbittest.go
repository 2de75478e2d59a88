//go:build rabbitmq

// Package rabbittest runs one throw-away RabbitMQ for a test binary, on loopback and with
// the management plugin. A start takes many seconds, so tests share it and take a vhost each.
package rabbittest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// The login of every vhost. The password is unlike any other word, so that tests can look for it in output.
const (
	User     = "tester"
	Password = "pw-7f3a9c-secret"
)

const (
	// debianServer is the real start script. The one on Debian's path switches user.
	debianServer = "/usr/lib/rabbitmq/bin/rabbitmq-server"
	startLimit   = 4 * time.Minute
	// startAttempts allows for another process taking a port before RabbitMQ does.
	startAttempts = 3
)

// supervisor runs in a process group of its own, and kills that group when its input closes.
// The input is a pipe from the test binary, so the broker ends however the tests do.
// Erlang would start a port mapper that outlives it, if it did not find one.
const supervisor = `
epmd </dev/null &
until epmd -names >/dev/null; do kill -0 $! || kill -9 0; sleep 0.1; done
{ "$0" </dev/null; kill -9 0; } &
read -r _
kill -9 0`

type broker struct {
	dir                  string
	amqpAddr, manageAddr string
	lifeline             io.Closer
	ended                chan struct{}
}

var shared struct {
	once   sync.Once
	broker *broker
	err    error
}

// Run runs the tests, and then stops the broker if one of them needed it. Call it from TestMain.
func Run(m *testing.M) int {
	defer func() {
		if shared.broker != nil {
			shared.broker.stop()
		}
	}()
	return m.Run()
}

func sharedBroker(t testing.TB) *broker {
	t.Helper()
	shared.once.Do(func() {
		for range startAttempts {
			if shared.broker, shared.err = start(); !errors.Is(shared.err, errEnded) {
				return
			}
		}
	})
	if shared.err != nil {
		t.Fatalf("cannot start RabbitMQ: %v", shared.err)
	}
	return shared.broker
}

var errEnded = errors.New("it ended")

func start() (*broker, error) {
	program, err := exec.LookPath(cmp.Or(os.Getenv("RABBITMQ_SERVER"), debianServer))
	if err != nil {
		return nil, fmt.Errorf("install Debian's rabbitmq-server, or name the start script in $RABBITMQ_SERVER: %w", err)
	}
	ports, err := freePorts(4)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "rabbittest")
	if err != nil {
		return nil, err
	}
	b := &broker{dir: dir, amqpAddr: "127.0.0.1:" + ports[0], manageAddr: "127.0.0.1:" + ports[1], ended: make(chan struct{})}
	if err := b.launch(program, ports[1], ports[2], ports[3]); err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	if err := b.awaitReady(); err != nil {
		output, _ := os.ReadFile(filepath.Join(dir, "out"))
		b.stop()
		return nil, fmt.Errorf("%w:\n%s", err, output)
	}
	return b, nil
}

func (b *broker) launch(program, managePort, distPort, mapperPort string) error {
	in := func(name string) string { return filepath.Join(b.dir, name) }
	config := fmt.Sprintf(`listeners.tcp.1 = %s
management.tcp.ip = 127.0.0.1
management.tcp.port = %s
default_user = %s
default_pass = %s
collect_statistics_interval = 500
management.sample_retention_policies.global.minute = 1
management.sample_retention_policies.basic.minute = 1
management.sample_retention_policies.detailed.10 = 1
`, b.amqpAddr, managePort, User, Password)
	output, err := os.Create(in("out"))
	if err != nil {
		return err
	}
	defer output.Close()
	if err := errors.Join(
		os.WriteFile(in("rabbitmq.conf"), []byte(config), 0o600),
		os.WriteFile(in("plugins"), []byte("[rabbitmq_management,rabbitmq_consistent_hash_exchange].\n"), 0o600),
	); err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", supervisor, program)
	cmd.Dir, cmd.Stdout, cmd.Stderr = b.dir, output, output
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Env = append(os.Environ(),
		"HOME="+b.dir, "LANG=C.UTF-8", "RABBITMQ_NODENAME=test@localhost",
		"RABBITMQ_MNESIA_BASE="+in("data"), "RABBITMQ_LOG_BASE="+in("log"), "RABBITMQ_PID_FILE="+in("pid"),
		"RABBITMQ_CONFIG_FILE="+in("rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE="+in("plugins"), "RABBITMQ_CONF_ENV_FILE="+in("none"),
		"RABBITMQ_DIST_PORT="+distPort, "ERL_EPMD_PORT="+mapperPort, "ERL_EPMD_ADDRESS=127.0.0.1",
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=+sbwt none +sbwtdcpu none +sbwtdio none -kernel inet_dist_use_interface {127,0,0,1}")
	if b.lifeline, err = cmd.StdinPipe(); err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		_ = cmd.Wait() // it always ends by a signal
		close(b.ended)
	}()
	return nil
}

func (b *broker) awaitReady() error {
	for limit := time.After(startLimit); ; {
		conn, err := amqp.Dial("amqp://" + User + ":" + Password + "@" + b.amqpAddr)
		if err == nil {
			conn.Close()
			if _, err = b.call("GET", "overview", ""); err == nil {
				return nil
			}
		}
		select {
		case <-b.ended:
			return errEnded
		case <-limit:
			return fmt.Errorf("not ready after %v: %w", startLimit, err)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (b *broker) stop() {
	b.lifeline.Close()
	<-b.ended
	os.RemoveAll(b.dir)
}

func freePorts(n int) (ports []string, _ error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		ports = append(ports, fmt.Sprint(l.Addr().(*net.TCPAddr).Port))
	}
	return ports, nil
}
