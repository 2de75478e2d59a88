package cli_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

const shopSchema = `
subjects:
  - {name: %[1]s, publishers: [checkout], subscribers: [mailer]}
  - {name: stock.v1.check, request: true, publishers: [checkout], subscribers: [stock]}
streams:
  - name: ORDERS
    subjects: [%[1]s]
    consumers: [{name: billing, service: billing, filters: [%[1]s]}]
`

// tally counts how often each order was seen.
type tally struct {
	mu   sync.Mutex
	seen map[string]int
}

func (c *tally) add(order []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.seen[string(order)]++
}

func (c *tally) expectEachOnce(t *testing.T, who string, orders int64) {
	t.Helper()
	servertest.Eventually(t, who+" has every order", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.seen) == int(orders)
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	for order, times := range c.seen {
		if times != 1 {
			t.Errorf("%s got order %s %d times", who, order, times)
		}
	}
}

// The services are stock clients with the generated permissions and no others.
func TestAShopMovesToANewSubjectUnderTraffic(t *testing.T) {
	dir := t.TempDir()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	url := "nats://127.0.0.1:0"
	dotbus := func(args ...string) string {
		t.Helper()
		cmd := exec.Command("dotbus", args...)
		cmd.Dir, cmd.Stderr = dir, t.Output()
		cmd.Env = append(os.Environ(), "NATS_URL="+url, "NATS_USER=admin", "NATS_PASSWORD=secret", "NATS_TIMEOUT=1m", "GORACE=atexit_sleep_ms=0")
		out, err := cmd.Output()
		check(err)
		return string(out)
	}
	written := func(name string) string {
		text, err := os.ReadFile(filepath.Join(dir, name))
		check(err)
		return string(text)
	}
	conf := func(users, mappings string) string {
		return "jetstream: true\nauthorization {\n" + users[:len(users)-len("]\n")] + "{user: admin, password: secret}]\n}\n" + mappings
	}
	for _, service := range []string{"CHECKOUT", "MAILER", "STOCK", "BILLING"} {
		t.Setenv(service+"_PASSWORD", "secret")
	}
	check(os.WriteFile(filepath.Join(dir, "old.yaml"), fmt.Appendf(nil, shopSchema, "orders.created"), 0o600))
	check(os.WriteFile(filepath.Join(dir, "new.yaml"), fmt.Appendf(nil, shopSchema, "orders.v1.created"), 0o600))

	server := servertest.Start(t, conf(dotbus("schema", "permissions", "old.yaml"), ""))
	url = server.URL()
	dotbus("stream", "add", "ORDERS", "--subjects", "orders.created")
	dotbus("consumer", "add", "ORDERS", "billing", "--filter", "orders.created")
	connect := func(service string) *nats.Conn {
		return server.Client(nats.UserInfo(service, "secret"), nats.CustomInboxPrefix("_INBOX_"+service))
	}

	mailed, billed := &tally{seen: map[string]int{}}, &tally{seen: map[string]int{}}
	startMailer := func(subject string) *nats.Conn {
		nc := connect("mailer")
		_, err := nc.QueueSubscribe(subject, "mailer", func(m *nats.Msg) { mailed.add(m.Data) })
		check(err)
		check(nc.Flush())
		return nc
	}
	oldMailer := startMailer("orders.created")
	stock := connect("stock")
	_, err := stock.Subscribe("stock.v1.check", func(m *nats.Msg) { _ = m.Respond(nil) })
	check(err)
	check(stock.Flush())
	billing, _ := jetstream.New(connect("billing"), jetstream.WithDefaultTimeout(patience))
	consumer, err := billing.Consumer(t.Context(), "ORDERS", "billing")
	check(err)
	consuming, err := consumer.Consume(func(m jetstream.Msg) { billed.add(m.Data()); _ = m.Ack() })
	check(err)
	defer consuming.Stop()

	var (
		orders         atomic.Int64
		moved, stopped atomic.Bool
		selling        sync.WaitGroup
	)
	checkout := connect("checkout")
	js, _ := jetstream.New(checkout, jetstream.WithDefaultTimeout(patience))
	selling.Go(func() {
		for ; !stopped.Load(); time.Sleep(time.Millisecond) {
			subject := map[bool]string{false: "orders.created", true: "orders.v1.created"}[moved.Load()]
			_, err := checkout.Request("stock.v1.check", nil, patience)
			if err == nil {
				_, err = js.Publish(t.Context(), subject, strconv.AppendInt(nil, orders.Load(), 10))
			}
			if err != nil {
				t.Errorf("order %d: %v", orders.Load(), err)
				return
			}
			orders.Add(1)
		}
	})
	stop := func() { stopped.Store(true); selling.Wait() }
	defer stop()
	traffic := func() {
		t.Helper()
		target := orders.Load() + 20
		servertest.Eventually(t, "more orders are placed", func() bool { return orders.Load() >= target })
	}

	traffic()
	dotbus("schema", "diff", "old.yaml", "new.yaml", "--write", ".", "--apply")
	check(server.Reconfigure(conf(written("users.conf"), written("mappings.conf"))))
	traffic()
	startMailer("orders.v1.created")
	traffic()
	check(oldMailer.Drain())
	traffic()
	moved.Store(true)
	traffic()
	check(server.Reconfigure(conf(dotbus("schema", "permissions", "new.yaml"), "")))
	traffic()
	stop()

	mailed.expectEachOnce(t, "the mailer", orders.Load())
	billed.expectEachOnce(t, "billing", orders.Load())
}
