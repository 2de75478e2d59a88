//go:build rabbitmq

package rabbitmq_test

import (
	"bytes"
	"context"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
)

// longWait bounds every wait. Only a failing test waits that long.
const longWait = 90 * time.Second

// A site is a vhost and a dotbus process, with the plan that leads from one to the other.
// The commands reach both through cables that a test can cut.
type site struct {
	*rabbittest.VHost
	t                        testing.TB
	ch                       *amqp.Channel // with confirms
	dir                      string
	plan                     *plan.Vhost
	server                   *command
	serverAddr               string
	rabbitCable, dotbusCable *cable
	nc                       *nats.Conn
	js                       jetstream.JetStream
}

func newSite(t testing.TB) *site {
	if t, ok := t.(*testing.T); ok {
		t.Parallel()
	}
	s := &site{VHost: rabbittest.New(t), t: t, dir: t.TempDir()}
	s.ch = s.Channel()
	s.must(s.ch.Confirm(false))
	s.rabbitCable, s.dotbusCable = newCable(t, s.Addr), newCable(t, "")
	s.serve()
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) until(what string, done func() bool) {
	s.t.Helper()
	for end := time.Now().Add(longWait); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			s.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// serve starts dotbus, on the files that it had before.
func (s *site) serve() {
	s.server = s.start("serve", "-a", "127.0.0.1", "-p", "-1", "-m", "0", "-js", "-sd", filepath.Join(s.dir, "data"))
	s.serverAddr = s.server.await(`(?s)listening for clients.*?(127\.0\.0\.1:\d+).*server is ready`)
	s.dotbusCable.leadTo(s.serverAddr)
	var err error
	s.nc, err = nats.Connect(s.serverAddr, nats.NoReconnect(), nats.Timeout(longWait))
	s.must(err)
	s.t.Cleanup(s.nc.Close)
	s.js, err = jetstream.New(s.nc, jetstream.WithDefaultTimeout(longWait))
	s.must(err)
}

func (s *site) exchange(name, kind string, arguments amqp.Table) {
	s.must(s.ch.ExchangeDeclare(name, kind, true, false, false, false, arguments))
}

// queue declares a queue, and binds it by each "exchange/key".
func (s *site) queue(name string, arguments amqp.Table, bindings ...string) {
	_, err := s.ch.QueueDeclare(name, true, false, false, false, arguments)
	s.must(err)
	for _, b := range bindings {
		exchange, key, _ := strings.Cut(b, "/")
		s.must(s.ch.QueueBind(name, key, exchange, false, nil))
	}
}

// apply plans what has been declared, and makes it on dotbus.
func (s *site) apply(flags ...string) {
	s.t.Helper()
	s.start(append([]string{"migrate", "plan", s.ManagementURL + "/api/definitions/" + s.Name, "-o", "plan.yaml"}, flags...)...).succeed()
	s.migrate("apply").succeed()
	text, err := os.ReadFile(filepath.Join(s.dir, "plan.yaml"))
	s.must(err)
	p, err := plan.Load("plan.yaml", text)
	s.must(err)
	s.plan = &p.Vhosts[0]
}

func (s *site) migrate(verb string, args ...string) *command {
	return s.start(append([]string{"migrate", verb, "plan.yaml"}, args...)...)
}

func (s *site) cutover(args ...string) *command {
	return s.migrate("cutover", append(args, "--management", s.ManagementURL)...)
}

func (s *site) bridge(args ...string) *command {
	s.t.Helper()
	c := s.migrate("bridge", args...)
	c.await("bridge is ready")
	return c
}

// send publishes to RabbitMQ, and fails unless that is confirmed.
func (s *site) send(exchange, key string, messages ...amqp.Publishing) {
	s.t.Helper()
	var confirms []*amqp.DeferredConfirmation
	for _, p := range messages {
		confirm, err := s.ch.PublishWithDeferredConfirm(exchange, key, false, false, p)
		s.must(err)
		confirms = append(confirms, confirm)
	}
	for _, confirm := range confirms {
		if !confirm.Wait() {
			s.t.Fatalf("a publish to %s/%s was refused", exchange, key)
		}
	}
}

func bodies(texts ...string) (messages []amqp.Publishing) {
	for _, text := range texts {
		messages = append(messages, amqp.Publishing{Body: []byte(text)})
	}
	return messages
}

func (s *site) store(subject string, texts ...string) {
	s.t.Helper()
	for _, text := range texts {
		_, err := s.js.Publish(s.t.Context(), subject, []byte(text))
		s.must(err)
	}
}

func (s *site) ready(queue string) int {
	s.t.Helper()
	q, err := s.ch.QueueDeclarePassive(queue, true, false, false, false, nil)
	s.must(err)
	return q.Messages
}

// get takes the next message of a queue on RabbitMQ.
func (s *site) get(queue string) (d amqp.Delivery) {
	s.t.Helper()
	s.until("a message is in "+queue, func() (found bool) {
		var err error
		d, found, err = s.ch.Get(queue, true)
		s.must(err)
		return found
	})
	return d
}

func (s *site) consumer(queue string) jetstream.Consumer {
	s.t.Helper()
	for _, q := range s.plan.Queues {
		if q.Name == queue {
			consumer, err := s.js.Consumer(s.t.Context(), q.Stream, q.Consumer)
			s.must(err)
			return consumer
		}
	}
	s.t.Fatalf("the plan has no queue %s", queue)
	return nil
}

// next takes the next message of a queue's consumer on dotbus.
func (s *site) next(queue string) jetstream.Msg {
	s.t.Helper()
	m, err := s.consumer(queue).Next(jetstream.FetchMaxWait(longWait))
	s.must(err)
	s.must(m.DoubleAck(s.t.Context()))
	return m
}

// onRabbit and onDotbus expect these bodies next, in order. A test ends a list with a message that was
// sent last, to show that nothing else came.
func (s *site) onRabbit(queue string, want ...string) {
	s.t.Helper()
	s.inOrder("queue "+queue, want, func() []byte { return s.get(queue).Body })
}

func (s *site) onDotbus(queue string, want ...string) {
	s.t.Helper()
	s.inOrder("the consumer of "+queue, want, func() []byte { return s.next(queue).Data() })
}

func (s *site) inOrder(where string, want []string, next func() []byte) {
	s.t.Helper()
	for i, text := range want {
		if got := string(next()); got != text {
			s.t.Fatalf("message %d of %s is %.40q, want %.40q", i+1, where, got, text)
		}
	}
}

// A command is a dotbus process.
type command struct {
	site           *site
	cmd            *exec.Cmd
	stdout, stderr transcript
	ended          chan struct{}
}

type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *transcript) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *transcript) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}

// start runs dotbus. Whatever the test does with it, it must never print the password.
func (s *site) start(args ...string) *command {
	self, err := os.Executable()
	s.must(err)
	c := &command{site: s, cmd: exec.Command(self, args...), ended: make(chan struct{})}
	c.cmd.Dir, c.cmd.Stdout, c.cmd.Stderr = s.dir, &c.stdout, &c.stderr
	c.cmd.Env = []string{
		asDotbus + "=1", "GORACE=atexit_sleep_ms=0", "NATS_TIMEOUT=" + longWait.String(), "NATS_URL=" + s.dotbusCable.addr(),
		"RABBITMQ_URL=" + strings.Replace(s.URL, s.Addr, s.rabbitCable.addr(), 1),
	}
	s.must(c.cmd.Start())
	go func() {
		_ = c.cmd.Wait() // status reads the outcome
		close(c.ended)
	}()
	s.t.Cleanup(func() {
		c.kill()
		if text := c.output(); strings.Contains(text, rabbittest.Password) || strings.Contains(text, "DATA RACE") || strings.Contains(text, "panic: ") {
			s.t.Errorf("%s printed:\n%s", args[:2], text)
		} else if s.t.Failed() {
			s.t.Logf("%s printed:\n%.3000s", args[:2], text)
		}
	})
	return c
}

func (c *command) output() string { return c.stdout.String() + c.stderr.String() }

// await returns the pattern's last group once it is printed.
func (c *command) await(pattern string) string {
	c.site.t.Helper()
	var groups []string
	wanted := regexp.MustCompile(pattern)
	c.site.until(pattern+" is printed", func() bool {
		ended := c.hasEnded()
		if groups = wanted.FindStringSubmatch(c.output()); groups == nil && ended {
			c.site.t.Fatalf("it ended without printing %s", pattern)
		}
		return groups != nil
	})
	return groups[len(groups)-1]
}

func (c *command) hasEnded() bool {
	select {
	case <-c.ended:
		return true
	default:
		return false
	}
}

func (c *command) exits(want int) *command {
	c.site.t.Helper()
	c.site.until("the command ends", c.hasEnded)
	if got := c.cmd.ProcessState.ExitCode(); got != want {
		c.site.t.Fatalf("exit status %d, want %d:\n%s", got, want, c.output())
	}
	return c
}

func (c *command) succeed() *command {
	c.site.t.Helper()
	return c.exits(0)
}

func (c *command) interrupt() *command {
	c.site.must(c.cmd.Process.Signal(syscall.SIGINT))
	return c
}

func (c *command) kill() {
	_ = c.cmd.Process.Kill() // it may have ended
	<-c.ended
}

// A cable is a TCP proxy on loopback.
type cable struct {
	listener net.Listener
	mu       sync.Mutex
	target   string
	plugged  context.Context
	unplug   context.CancelFunc
	// deaf, while it is locked, holds back what the client sends.
	deaf sync.RWMutex
}

func newCable(t testing.TB, target string) *cable {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	c := &cable{listener: listener}
	c.leadTo(target)
	t.Cleanup(func() {
		listener.Close()
		c.leadTo("")
	})
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go c.carry(client)
		}
	}()
	return c
}

func (c *cable) addr() string { return c.listener.Addr().String() }

// leadTo cuts every connection. New ones go to the target, or are closed if it is "".
func (c *cable) leadTo(target string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unplug != nil {
		c.unplug()
	}
	c.target = target
	c.plugged, c.unplug = context.WithCancel(context.Background())
}

func (c *cable) carry(client net.Conn) {
	defer client.Close()
	c.mu.Lock()
	target, plugged := c.target, c.plugged
	c.mu.Unlock()
	if target == "" {
		return
	}
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	defer context.AfterFunc(plugged, func() { server.Close() })()
	go func() {
		defer server.Close()
		for buffer := make([]byte, 64<<10); ; {
			n, err := client.Read(buffer)
			c.deaf.RLock()
			if err == nil && plugged.Err() == nil {
				_, err = server.Write(buffer[:n])
			}
			c.deaf.RUnlock()
			if err != nil {
				return
			}
		}
	}()
	_, _ = io.Copy(client, server) // either end may hang up
}
