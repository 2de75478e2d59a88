package apply_test

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/migrate/apply"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/plantest"
	"github.com/dotbus/dotbus/internal/migrate/translate"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/servertest"
)

var must = plantest.Must

const shop = `{
"exchanges": [{"name": "orders", "type": "topic"}, {"name": "retry", "type": "fanout"}, {"name": "prices", "type": "direct"}],
"queues": [
  {"name": "billing", "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 1, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "failed"}},
  {"name": "failed", "arguments": {"x-max-length": 100}},
  {"name": "mail", "arguments": {"x-dead-letter-exchange": "retry"}},
  {"name": "mail.wait", "arguments": {"x-message-ttl": 50, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "mail"}},
  {"name": "latest", "arguments": {"x-max-length": 1, "x-single-active-consumer": true}},
  {"name": "rpc.price"}],
"bindings": [
  {"source": "orders", "destination": "billing", "routing_key": "order.#"},
  {"source": "orders", "destination": "mail", "routing_key": "order.paid"},
  {"source": "orders", "destination": "latest", "routing_key": "stock.*"},
  {"source": "retry", "destination": "mail.wait"},
  {"source": "prices", "destination": "rpc.price", "routing_key": "get"}],
"permissions": [
  {"user": "shop.web", "write": "^(orders|prices)$"},
  {"user": "billing", "read": "^(billing|rpc.*)$"}]
}`

func shopPlan(t *testing.T) *plan.Plan {
	return plantest.Plan(t, shop, translate.Options{RPC: regexp.MustCompile("^rpc")})
}

// run applies, and returns the steps that are not unchanged.
func run(t *testing.T, js jetstream.JetStream, v *plan.Vhost, options apply.Options) string {
	t.Helper()
	result, err := apply.Apply(t.Context(), js, v, options)
	must(t, err)
	var steps []string
	for _, s := range result.Steps {
		if s.Action != apply.Unchanged {
			steps = append(steps, fmt.Sprint(s.Action, " ", s.Name(), s.Changes))
		}
	}
	return strings.Join(steps, "; ")
}

func publish(t *testing.T, js jetstream.JetStream, subject, body string) {
	t.Helper()
	_, err := js.Publish(t.Context(), subject, []byte(body))
	must(t, err)
}

func consumer(t *testing.T, js jetstream.JetStream, stream, name string) jetstream.Consumer {
	t.Helper()
	c, err := js.Consumer(t.Context(), stream, name)
	must(t, err)
	return c
}

func next(t *testing.T, c jetstream.Consumer, want string, options ...jetstream.FetchOpt) jetstream.Msg {
	t.Helper()
	m, err := c.Next(append(options, jetstream.FetchMaxWait(servertest.Patience))...)
	must(t, err)
	if string(m.Data()) != want {
		t.Fatalf("got %q, want %q", m.Data(), want)
	}
	return m
}

func TestConsumersGetWhatARouterDelivers(t *testing.T) {
	for seed := range uint64(4) {
		top, messages := plantest.Random(seed, 200)
		v, js := &plantest.Plan(t, top.JSON(), translate.Options{MaxWords: plantest.MaxWords}).Vhosts[0], plantest.Serve(t)
		run(t, js, v, apply.Options{})
		if got, want := plantest.Deliver(t, js, v, messages), top.Route(messages); !reflect.DeepEqual(got, want) {
			t.Errorf("seed %d:\n got %v\nwant %v", seed, got, want)
		}
		if again := run(t, js, v, apply.Options{}); again != "" {
			t.Errorf("seed %d: a second run does %s", seed, again)
		}
	}
}

func TestQueueFeatures(t *testing.T) {
	v, js := &shopPlan(t).Vhosts[0], plantest.Serve(t)
	run(t, js, v, apply.Options{})
	billing, failed, mail := consumer(t, js, "ORDERS", "billing"), consumer(t, js, "FAILED", "failed"), consumer(t, js, "ORDERS", "mail")

	publish(t, js, "orders.order", "rejected")
	must(t, next(t, billing, "rejected").Term())
	next(t, failed, "rejected")

	publish(t, js, "orders.order.paid", "flaky")
	must(t, next(t, billing, "flaky").Nak())
	must(t, next(t, billing, "flaky").Nak())
	if deliveries := next(t, failed, "flaky").Headers().Get("Dotbus-Deliveries"); deliveries != "2" {
		t.Errorf("a delivery limit of 1 gave %s deliveries", deliveries)
	}

	began := time.Now()
	for range 3 {
		must(t, next(t, mail, "flaky").Nak())
	}
	if took := time.Since(began); took < 2*50*time.Millisecond {
		t.Errorf("two retries came within %v, before their delay", took)
	}

	publish(t, js, "orders.stock.tea", "old")
	publish(t, js, "orders.stock.tea", "new")
	servertest.Eventually(t, "both are copied", func() bool {
		s, err := js.Stream(t.Context(), "LATEST")
		return err == nil && s.CachedInfo().State.LastSeq == 2
	})
	next(t, consumer(t, js, "LATEST", "latest"), "new", jetstream.FetchPriorityGroup(plan.ActiveGroup))
}

func TestChanges(t *testing.T) {
	v, js := &shopPlan(t).Vhosts[0], plantest.Serve(t)
	expect := func(options apply.Options, want string) {
		t.Helper()
		if got := run(t, js, v, options); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	refused := func(want string) {
		t.Helper()
		if _, err := apply.Apply(t.Context(), js, v, apply.Options{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Fatalf("got %v, want %s", err, want)
		}
	}
	for name, want := range map[string]string{"MINE": "stream MINE, which is not in the plan, takes orders.>", "ORDERS": "not made from a plan"} {
		_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: name, Subjects: []string{"orders.x"}})
		must(t, err)
		refused(want)
		must(t, js.DeleteStream(t.Context(), name))
	}
	expect(apply.Options{}, run(t, js, v, apply.Options{DryRun: true}))
	expect(apply.Options{}, "")

	// What the plan does not decide is kept.
	config := consumer(t, js, "ORDERS", "billing").CachedInfo().Config
	config.Description, config.Metadata["team"], config.MaxAckPending = "mine", "money", 7
	_, err := js.UpdateConsumer(t.Context(), "ORDERS", config)
	must(t, err)
	v.Queues[0].MaxDeliver = 9
	expect(apply.Options{DryRun: true}, "update consumer ORDERS/billing[max_deliver]")
	expect(apply.Options{}, "update consumer ORDERS/billing[max_deliver]")
	if config.MaxDeliver = 9; !reflect.DeepEqual(consumer(t, js, "ORDERS", "billing").CachedInfo().Config, config) {
		t.Error("an update lost settings")
	}

	publish(t, js, "orders.order.new", "waits")
	v.Queues[0].Filters, v.Streams[0].MaxAge = []string{"orders.order.paid"}, time.Minute
	refused("narrower filters may discard some of the 1 messages")
	refused("the new limits may discard")
	v.Streams[2].Sources[0].Filters = []string{"orders.stock.tea"}
	refused("stream LATEST: a source that is changed starts over")
	expect(apply.Options{Force: true}, "update stream ORDERS[duplicate_window max_age]; update stream LATEST[sources]; update consumer ORDERS/billing[filter_subjects]")

	v.Queues, v.Streams = v.Queues[:2], v.Streams[:2]
	expect(apply.Options{}, "unplanned stream LATEST[]; unplanned consumer ORDERS/mail[]")
}

func TestReplicas(t *testing.T) {
	cluster := servertest.StartCluster(t, 3, "jetstream: true")
	cluster.WaitStreams()
	js, err := jetstream.New(cluster[0].Client(), jetstream.WithDefaultTimeout(servertest.Patience))
	must(t, err)
	run(t, js, &shopPlan(t).Vhosts[0], apply.Options{})
	s, err := js.Stream(t.Context(), "ORDERS")
	if err != nil || s.CachedInfo().Config.Replicas != 3 {
		t.Fatalf("%+v, %v", s, err)
	}
}

func TestAccounts(t *testing.T) {
	p := shopPlan(t)
	v := &p.Vhosts[0]
	for _, u := range v.Users {
		t.Setenv(schema.PasswordVariable(u.Name), "secret")
	}
	server := servertest.Start(t, "jetstream: true\n"+p.Accounts())
	refusals := make(chan error, 10)
	login := func(u plan.User) (*nats.Conn, jetstream.JetStream) {
		options := []nats.Option{nats.UserInfo(u.Name, "secret"), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { refusals <- err })}
		if u.Inbox != "" {
			options = append(options, nats.CustomInboxPrefix(u.Inbox))
		}
		nc := server.Client(options...)
		js, err := jetstream.New(nc, jetstream.WithDefaultTimeout(servertest.Patience))
		must(t, err)
		return nc, js
	}
	web, webStreams := login(v.Users[0])
	worker, workerStreams := login(v.Users[1])
	_, admin := login(v.Users[2])
	must(t, errors.Join(apply.CheckAccount(t.Context(), admin, v), apply.CheckAccount(t.Context(), plantest.Serve(t), v)))
	if err := apply.CheckAccount(t.Context(), admin, &plan.Vhost{Account: "OTHER"}); err == nil || !strings.Contains(err.Error(), v.Account) {
		t.Errorf("with another account's plan: %v", err)
	}
	run(t, admin, v, apply.Options{})

	publish(t, webStreams, "orders.order.new", "good")
	publish(t, webStreams, "orders.order.new", "bad")
	billing := consumer(t, workerStreams, "ORDERS", "billing")
	must(t, next(t, billing, "good").DoubleAck(t.Context()))
	must(t, next(t, billing, "bad").Term())
	next(t, consumer(t, admin, "FAILED", "failed"), "bad")

	_, err := worker.QueueSubscribe("prices.get", "rpc~price", func(m *nats.Msg) { _ = m.Respond([]byte("3")) })
	must(t, errors.Join(err, worker.Flush()))
	if answer, err := web.Request("prices.get", nil, servertest.Patience); err != nil || string(answer.Data) != "3" {
		t.Fatal(answer, err)
	}

	subscribe := func(nc *nats.Conn, subject string) error {
		_, err := nc.SubscribeSync(subject)
		return err
	}
	for subject, attempt := range map[string]func(string) error{
		"queue.billing": func(s string) error { return web.Publish(s, nil) },
		"$JS.API.CONSUMER.MSG.NEXT.ORDERS.billing": func(s string) error { return web.Publish(s, nil) },
		"orders.order.new":                         func(s string) error { return worker.Publish(s, nil) },
		"$JS.API.CONSUMER.MSG.NEXT.ORDERS.mail":    func(s string) error { return worker.Publish(s, nil) },
		"$JS.API.STREAM.DELETE.ORDERS":             func(s string) error { return worker.Publish(s, nil) },
		"orders.>":                                 func(s string) error { return subscribe(worker, s) },
		v.Users[1].Inbox + ".>":                    func(s string) error { return subscribe(web, s) },
	} {
		must(t, attempt(subject))
		select {
		case err := <-refusals:
			if !errors.Is(err, nats.ErrPermissionViolation) || !strings.Contains(err.Error(), subject) {
				t.Errorf("%s: %v", subject, err)
			}
		case <-time.After(servertest.Patience):
			t.Errorf("%s was allowed", subject)
		}
	}
}
