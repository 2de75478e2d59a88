//go:build rabbitmq

package rabbitmq_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/rabbittest"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

// shop has one exchange, and the queues billing and audit.
func shop(t testing.TB) *site {
	s := newSite(t)
	s.exchange("events", "topic", nil)
	s.queue("billing", nil, "events/order.*")
	s.queue("audit", nil, "events/order.#", "events/user.#")
	return s
}

func numbered(prefix string, n int) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprint(prefix, i))
	}
	return texts
}

func TestBridgeLeavesRabbitMQUndisturbed(t *testing.T) {
	s := shop(t)
	s.exchange("leftovers", "fanout", nil)
	s.exchange("jobs", "direct", amqp.Table{"alternate-exchange": "leftovers"})
	s.queue("unrouted", nil, "leftovers/")
	s.queue("resize", nil, "jobs/resize")
	s.exchange("shards", "x-consistent-hash", nil)
	s.queue("shard1", nil, "shards/1")
	s.queue("shard2", nil, "shards/1")
	s.must(s.ch.ExchangeBind("shards", "click.#", "events", false, nil))
	s.apply()
	// A policy that would make a full tap refuse the application's publishes.
	s.API("PUT", "policies/"+s.Name+"/strict", `{"pattern":"^dotbus","definition":{"max-length":100,"overflow":"reject-publish"}}`)
	b := s.bridge("--direction", "both")

	returns := s.ch.NotifyReturn(make(chan amqp.Return, 1))
	s.must(s.ch.Publish("events", "nobody.listens", true, false, amqp.Publishing{}))
	s.until("the mandatory message is returned", func() bool { return len(returns) == 1 })

	s.send("jobs", "unknown", bodies("stray")...)
	s.send("jobs", "resize", bodies("cat")...)
	s.onRabbit("unrouted", "stray")
	s.onRabbit("resize", "cat")
	s.onDotbus("resize", "cat")

	clicks := numbered("click.", 30)
	for _, key := range clicks {
		s.send("events", key, bodies(key)...)
	}
	s.onDotbus("shard1", clicks...)
	if got := s.ready("shard1") + s.ready("shard2"); got != len(clicks) {
		t.Errorf("the shards have %d of %d messages", got, len(clicks))
	}

	b.interrupt().succeed()
	s.send("events", "order.new", bodies(numbered("", 300)...)...)
	if got := s.ready("billing"); got != 300 {
		t.Errorf("billing has %d of 300 messages", got)
	}
}

func TestBridgeCopiesBothWaysWithoutLoops(t *testing.T) {
	s := shop(t)
	s.apply()
	s.bridge("--direction", "both")

	s.send("events", "order.new", bodies("from rabbit")...)
	copied := s.next("billing")
	s.store("events.order.new", "from dotbus")
	s.onRabbit("billing", "from rabbit", "from dotbus")
	// A service passes its incoming headers on to a new message, which must still cross.
	_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: copied.Subject(), Header: copied.Headers(), Data: []byte("derived")})
	s.must(err)
	s.onRabbit("billing", "derived")
	s.send("events", "order.new", bodies("last from rabbit")...)
	s.onDotbus("billing", "from dotbus", "derived", "last from rabbit")
	s.store("events.order.new", "last from dotbus")
	s.onRabbit("billing", "last from rabbit", "last from dotbus")
}

func TestBridgeGivesEachQueueOneCopy(t *testing.T) {
	s := shop(t)
	s.exchange("retry", "fanout", nil)
	s.queue("work", amqp.Table{"x-dead-letter-exchange": "retry"}, "events/work")
	s.queue("wait", amqp.Table{"x-dead-letter-exchange": "events", "x-message-ttl": 10}, "retry/")
	s.apply()
	s.bridge()

	s.send("events", "user.new", amqp.Publishing{Body: []byte("cc"), Headers: amqp.Table{"CC": []any{"order.new", "order.paid"}}})
	s.send("events", "order.new", slices.Repeat([]amqp.Publishing{{Body: []byte("same id"), MessageId: "1"}}, 2)...)
	s.onDotbus("billing", "cc", "same id", "same id")
	s.onDotbus("audit", "cc", "same id", "same id")

	s.send("events", "work", bodies("fails once")...)
	d, _, err := s.ch.Get("work", false)
	s.must(err)
	s.must(d.Reject(false))
	s.onRabbit("work", "fails once")
	s.send("events", "work", bodies("last")...)
	s.onDotbus("work", "fails once", "last")
}

func richMessage() amqp.Publishing {
	return amqp.Publishing{
		ContentType: "application/json", ContentEncoding: "identity", DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "c 1",
		ReplyTo: "answers", Expiration: "3600000", MessageId: "m1", Timestamp: time.Unix(1700000000, 0), Type: "order", UserId: rabbittest.User,
		AppId: "shop", Body: []byte("\x00\xff"), Headers: amqp.Table{
			"text": "a\r\nb", "a name: odd": int8(-1), "n": int64(1) << 40, "f": 1.5, "yes": true, "none": nil, "raw": []byte{0, 1},
			"price": amqp.Decimal{Scale: 2, Value: 1999}, "at": time.Unix(1, 0), "Nats-Msg-Id": "same",
			"deep": amqp.Table{"list": []any{int32(1), "1", amqp.Table{}}},
		},
	}
}

func TestHeadersAndPropertiesSurviveARoundTrip(t *testing.T) {
	s := shop(t)
	s.apply()
	s.API("PUT", "vhosts/"+s.Name, `{"tracing":true}`)
	s.bridge("--direction", "both")

	want := richMessage()
	want.UserId, want.Headers[route.UserHeader] = "", rabbittest.User
	for _, from := range [][2]string{{"events", "order.a b*"}, {"", "billing"}} { // the second comes by the firehose
		s.send(from[0], from[1], richMessage())
		s.get("billing")
		copied := s.next("billing")
		_, err := s.js.PublishMsg(t.Context(), &nats.Msg{Subject: "events.user.%.%2A", Header: copied.Headers(), Data: copied.Data()})
		s.must(err)
		d := s.get("audit")
		if d.RoutingKey == from[1] {
			d = s.get("audit")
		}
		got := route.Read(&d)
		delete(got.Headers, route.StampHeader)
		if got.Key != "user..*" || !reflect.DeepEqual(got.Publishing, want) {
			t.Errorf("from %q came %#v\nwant %#v", from, got, want)
		}
	}
	// What the firehose describes is known again in the queue.
	s.send("", "billing", richMessage())
	s.next("billing")
	s.cutover("--move", "billing").succeed().await("may also have had 1 of those")
}

// callRabbit makes a request as a RabbitMQ client does, and returns the first answer.
func callRabbit(s *site, exchange, key string) func(text string) string {
	const directReply = "amq.rabbitmq.reply-to"
	ch := s.Channel()
	answers, err := ch.Consume(directReply, "", true, false, false, false, nil)
	s.must(err)
	return func(text string) string {
		s.t.Helper()
		s.must(ch.Publish(exchange, key, false, false, amqp.Publishing{ReplyTo: directReply, CorrelationId: "id " + text, Body: []byte(text)}))
		select {
		case d := <-answers:
			return d.CorrelationId + ": " + string(d.Body)
		case <-time.After(longWait):
			return "no answer"
		}
	}
}

func TestRPCAcrossTheBridge(t *testing.T) {
	s := newSite(t)
	s.exchange("calls", "direct", nil)
	s.queue("prices", nil, "calls/price")
	s.apply("--rpc", "prices")
	same := func(got, want string) {
		t.Helper()
		if got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	callDotbus := func(text string) string {
		ctx, cancel := context.WithTimeout(t.Context(), longWait)
		defer cancel()
		answer, err := s.nc.RequestWithContext(ctx, "calls.price", []byte(text))
		s.must(err)
		return string(answer.Data)
	}
	old := s.Channel()
	requests, err := old.Consume("prices", "", true, false, false, false, nil)
	s.must(err)
	go func() {
		for d := range requests {
			_ = old.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: append([]byte("old "), d.Body...)})
		}
	}()
	call, callByName := callRabbit(s, "calls", "price"), callRabbit(s, "", "prices")

	// The service is on RabbitMQ, and has callers on both sides.
	b := s.bridge("--direction", "both", "--rpc-timeout", "2m")
	same(callDotbus("1"), "old 1")

	// A canary hears each request, and its answers reach nobody.
	heard := make(chan string, 10)
	for _, subject := range []string{"calls.price", "queue.prices"} {
		_, err = s.nc.QueueSubscribe(subject, "prices", func(m *nats.Msg) {
			heard <- string(m.Data)
			_ = m.Respond(append([]byte("new "), m.Data...))
		})
		s.must(err)
	}
	s.must(s.nc.Flush())
	hears := func(text string) {
		t.Helper()
		s.until("the new service has a request", func() bool { return len(heard) > 0 })
		same(<-heard, text)
	}
	for _, text := range []string{"2", "3"} {
		same(call(text), "id "+text+": old "+text)
		hears(text)
	}

	// The service has moved. It gets each request once.
	b.interrupt().succeed()
	s.must(old.Close())
	s.bridge("--direction", "both", "--rpc-timeout", "2m", "--moved", "prices")
	same(call("4"), "id 4: new 4")
	same(callByName("5"), "id 5: new 5")
	same(callDotbus("6"), "new 6")
	same(call("7"), "id 7: new 7")
	for _, text := range []string{"4", "5", "6", "7"} {
		hears(text)
	}
}

func TestSourceIsAcknowledgedOnlyAfterTheTargetConfirms(t *testing.T) {
	s := shop(t)
	s.apply()
	b := s.bridge("--direction", "both", "--tap-quorum")

	// The bridge has the message, and dotbus never hears of it.
	s.dotbusCable.deaf.Lock()
	s.send("events", "order.new", bodies("one")...)
	s.until("the bridge has taken it", func() bool { return s.ready(bridge.TapQueue) == 0 })
	b.kill()
	s.dotbusCable.leadTo(s.serverAddr)
	s.dotbusCable.deaf.Unlock()
	b = s.bridge("--direction", "both", "--tap-quorum")
	s.onDotbus("billing", "one")

	s.rabbitCable.deaf.Lock()
	s.store("events.order.new", "two")
	s.until("the bridge has taken it", func() bool {
		consumer, err := s.js.Consumer(t.Context(), s.plan.Streams[0].Name, bridge.Consumer)
		s.must(err)
		return consumer.CachedInfo().NumPending == 0
	})
	b.kill()
	s.rabbitCable.leadTo(s.Addr)
	s.rabbitCable.deaf.Unlock()
	s.bridge("--direction", "both", "--tap-quorum")
	s.onRabbit("billing", "one", "two")
}

func TestBridgeReconnectsAndReportsAGap(t *testing.T) {
	s := shop(t)
	s.apply()
	b := s.bridge("--direction", "both", "--tap-messages", "50")
	second := s.migrate("bridge", "--tap-messages", "50")
	second.await("standing by")
	second.kill()

	s.rabbitCable.leadTo("")
	b.await("cannot connect to RabbitMQ")
	s.send("events", "order.new", bodies("a")...)
	s.store("events.order.new", "b")
	s.rabbitCable.leadTo(s.Addr)
	s.onRabbit("billing", "a", "b")
	s.onDotbus("billing", "b", "a")
	s.cutover("--move", "audit").succeed() // which waits until the bridge has nothing in hand

	s.dotbusCable.leadTo("")
	s.server.kill()
	s.until("the bridge has let go of the tap", func() bool {
		q, err := s.ch.QueueDeclarePassive(bridge.TapQueue, true, false, false, false, nil)
		return err == nil && q.Consumers == 0
	})
	if strings.Contains(b.output(), "gap:") {
		t.Fatal("a gap was reported before there was one")
	}
	texts := numbered("", 80)
	s.send("events", "order.new", bodies(texts...)...)
	s.serve()
	b.await(`gap: .*queue was full`)
	s.onDotbus("billing", texts[30:]...)

	// What fell into the gap is still in the queue.
	s.cutover().succeed().await(`Gap: .*queue was full`)
	s.cutover("--move", "billing").succeed().await("moved 30 messages; dotbus already had 50")
	s.onDotbus("billing", texts[:30]...)
}

func TestAMessageThatCannotCrossHoldsUpNoOther(t *testing.T) {
	s := shop(t)
	s.queue("small", amqp.Table{"x-max-length": 1, "x-overflow": "reject-publish"}, "amq.direct/small")
	s.exchange("doomed", "fanout", nil)
	s.must(s.ch.QueueBind("audit", "", "doomed", false, nil))
	s.apply()
	s.must(s.ch.ExchangeDelete("doomed", false, false))
	b := s.bridge("--direction", "both")

	s.send("events", "order.new", bodies(strings.Repeat("x", 2<<20))...)
	for _, text := range []string{"fits", "finds the stream full"} {
		s.send("amq.direct", "small", bodies(text)...)
		s.onRabbit("small", text)
	}
	s.send("events", "order.new", bodies("next")...)
	s.onDotbus("billing", "next")
	b.await("dotbus refused a message.*maximum payload")

	s.store("doomed", "held")
	s.store("events.user."+strings.Repeat("k", 300), "long key")
	s.store("events.user.new", "passes")
	s.until("the message passes", func() bool { return string(s.get("audit").Body) == "passes" })

	// Both are delivered once there is a place for them.
	s.exchange("doomed", "fanout", nil)
	s.must(s.ch.QueueBind("audit", "", "doomed", false, nil))
	s.onDotbus("small", "fits", "finds the stream full")
	s.until("the held message arrives", func() bool { return string(s.get("audit").Body) == "held" })
}

func TestMoreThanFitsInMemoryCrossesBothWays(t *testing.T) {
	s := shop(t)
	s.apply()
	s.bridge("--direction", "both").interrupt().succeed()
	texts := numbered(strings.Repeat("x", 1_000_000), 36)
	s.store("events.order.new", texts...)
	s.send("events", "user.new", bodies(texts...)...)
	s.bridge("--direction", "both")
	s.onRabbit("billing", texts...)
	s.until("dotbus has them", func() bool { return s.consumer("audit").CachedInfo().NumPending == uint64(2*len(texts)) })
}

func TestBridgeFollowsTemporaryQueues(t *testing.T) {
	s := shop(t)
	s.exchange("logs", "fanout", nil)
	s.apply()
	s.bridge("--direction", "both", "--management", s.ManagementURL)
	tapped := func() bool {
		return strings.Contains(string(s.API("GET", "exchanges/"+s.Name+"/logs/bindings/source", "")), bridge.TapQueue)
	}
	sub, err := s.nc.SubscribeSync("logs")
	s.must(err)
	s.must(s.nc.Flush())

	q, err := s.ch.QueueDeclare("", false, false, true, false, nil)
	s.must(err)
	s.must(s.ch.QueueBind(q.Name, "", "logs", false, nil))
	s.until("the exchange is tapped", tapped)
	s.send("logs", "", bodies("from rabbit")...)
	s.inOrder("the subscription", []string{"from rabbit"}, func() []byte {
		m, err := sub.NextMsg(longWait)
		s.must(err)
		return m.Data
	})
	s.must(s.nc.Publish("logs", []byte("from dotbus")))
	s.onRabbit(q.Name, "from rabbit", "from dotbus")

	_, err = s.ch.QueueDelete(q.Name, false, false, false)
	s.must(err)
	s.until("the tap is taken off", func() bool { return !tapped() })
}

// The site checks that none of these prints the password.
func TestMistakesAreNamed(t *testing.T) {
	s := shop(t)
	s.apply()
	login := rabbittest.User + ":" + rabbittest.Password
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"bridge --rabbitmq amqp://" + login + "/x@" + s.Addr, 2, "written as %2F"},
		{"bridge --rabbitmq amqp://" + login + "%zz@" + s.Addr, 2, "must look like"},
		{"bridge --rabbitmq " + login + "@" + s.Addr, 2, "must look like"},
		{"bridge --rabbitmq " + s.ManagementURL, 2, "must start with amqp"},
		{"bridge --rabbitmq " + s.URL + "x", 2, "the plan is for"},
		{"bridge --rabbitmq amqp://" + login + "x@" + s.Addr, 1, "username or password"},
		{"bridge --management " + s.URL, 2, "starts with http"},
		{"bridge --moved billing", 2, "not an RPC queue"},
		{"bridge --direction up", 2, "--direction must be"},
		{"cutover --management " + strings.Replace(s.ManagementURL, "@", "x@", 1), 1, "login was refused"},
		{"cutover --move nothing", 2, "no queue"},
		{"compare exchange:events", 2, "NEW is missing"},
		{"compare queue:billing --id uuid", 2, "cannot match by"},
	} {
		args := strings.Fields(c.args)
		s.migrate(args[0], args[1:]...).exits(c.status).await(c.says)
	}
	s.bridge().interrupt().succeed()
	s.migrate("bridge", "--tap-messages", "5").exits(1).await("other --tap settings")
	s.must(s.js.DeleteStream(t.Context(), s.plan.Streams[0].Name))
	s.migrate("bridge").exits(1).await("migrate apply")
}
