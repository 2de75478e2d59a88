package jetstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

// offer publishes with header fields given as names, without their "Nats-", and
// values. An empty answer gives the zero acknowledgement.
func (c *client) offer(subject, body string, fields ...string) jsapi.PubAck {
	c.t.Helper()
	m := &nats.Msg{Subject: subject, Data: []byte(body), Header: nats.Header{}}
	for i := 0; i < len(fields); i += 2 {
		m.Header.Set("Nats-"+fields[i], fields[i+1])
	}
	reply, err := c.nc.RequestMsg(m, servertest.Patience)
	c.must(err)
	return c.pubAck(reply)
}

func (c *client) pubAck(reply *nats.Msg) (ack jsapi.PubAck) {
	c.t.Helper()
	if len(reply.Data) > 0 {
		c.must(json.Unmarshal(reply.Data, &ack))
	}
	return ack
}

func (c *client) expectAck(got, want jsapi.PubAck) {
	c.t.Helper()
	if got.Stream, got.Domain = "", ""; got != want {
		c.t.Fatalf("got %+v, want %+v", got, want)
	}
}

func (c *client) expectRefused(want int, got jsapi.PubAck) {
	c.t.Helper()
	if got.Error == nil || got.Error.ErrCode != want {
		c.t.Fatalf("got %+v, want code %d", got, want)
	}
}

func TestAWatcherHearsOfAKeyThatExpired(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		kv, err := c.js.CreateKeyValue(c.ctx, jetstream.KeyValueConfig{Bucket: "B", Storage: c.storage, LimitMarkerTTL: time.Minute})
		c.must(err)
		watcher, err := kv.WatchAll(c.ctx, jetstream.UpdatesOnly())
		c.must(err)
		_, err = kv.Create(c.ctx, "lease", []byte("mine"), jetstream.KeyTTL(time.Second))
		c.must(err)
		for _, want := range []jetstream.KeyValueOp{jetstream.KeyValuePut, jetstream.KeyValuePurge} {
			if got := <-watcher.Updates(); got == nil || got.Operation() != want {
				t.Fatalf("got %v, want %v", got, want)
			}
		}
		if _, err := kv.Get(c.ctx, "lease"); !errors.Is(err, jetstream.ErrKeyNotFound) {
			t.Fatal(err)
		}
	})
}

func TestCounters(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowMsgCounter: true, AllowAtomicPublish: true})
		c.expectAck(c.offer("s.a", "", "Incr", "+5"), jsapi.PubAck{Seq: 1, Value: "5"})
		c.expectAck(c.offer("s.a", "", "Incr", "-100000000000000000000"), jsapi.PubAck{Seq: 2, Value: "-99999999999999999995"})
		c.expectRefused(10169, c.offer("s.a", ""))
		c.offer("s.b", "", "Incr", "1", "Batch-Id", "x", "Batch-Sequence", "1")
		c.expectAck(c.offer("s.b", "", "Incr", "2", "Batch-Id", "x", "Batch-Sequence", "2", "Batch-Commit", "1"),
			jsapi.PubAck{Seq: 4, Value: "3", BatchID: "x", BatchSize: 2})
		m, err := s.GetLastMsgForSubject(c.ctx, "s.b")
		if c.must(err); string(m.Data) != `{"val":"3"}` {
			t.Fatalf("stored %s", m.Data)
		}
	})
}

func TestAtomicBatches(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowAtomicPublish: true})
		abandoned := c.listen("$JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.S")
		part := func(id string, place int, fields ...string) jsapi.PubAck {
			return c.offer("s."+id, id, append(fields, "Batch-Id", id, "Batch-Sequence", strconv.Itoa(place))...)
		}

		// Nothing shows before the commit, and nothing comes between a batch's messages.
		c.expectAck(part("a", 1), jsapi.PubAck{})
		c.publish("s.other")
		c.expectAck(part("a", 2), jsapi.PubAck{})
		c.expectHeld(s, 1)
		c.expectAck(part("a", 3, "Batch-Commit", "eob"), jsapi.PubAck{Seq: 3, BatchID: "a", BatchSize: 2})
		last, err := s.GetMsg(c.ctx, 3)
		if c.must(err); last.Header.Get("Nats-Batch-Commit") != "1" {
			t.Fatalf("the last message has %v", last.Header)
		}

		part("gap", 1)
		c.expectRefused(10176, part("gap", 3))
		c.expectRefused(10176, part("gap", 2, "Batch-Commit", "1"))
		if text := string(c.next(abandoned).Data); !strings.Contains(text, `"batch":"gap"`) || !strings.Contains(text, `"incomplete"`) {
			t.Fatal(text)
		}
		part("stale", 1, "Expected-Last-Sequence", "1")
		c.expectRefused(10071, part("stale", 2, "Batch-Commit", "1"))
		c.expectRefused(10179, part(strings.Repeat("x", 65), 1))
		c.expectRefused(10200, part("b", 1, "Batch-Commit", "maybe"))
		c.expectRefused(10185, part("b", 1, "Required-Api-Level", "99"))
		for place := 1; place <= 1000; place++ {
			c.must(c.nc.PublishMsg(&nats.Msg{Subject: "s.long", Header: nats.Header{"Nats-Batch-Id": {"long"}, "Nats-Batch-Sequence": {strconv.Itoa(place)}}}))
		}
		c.expectRefused(10199, part("long", 1001, "Batch-Commit", "1"))
		for i := range 50 {
			part(fmt.Sprint("open", i), 1)
		}
		c.expectRefused(10210, part("more", 1))
		c.expectHeld(s, 1, 2, 3)
	})
}

func TestScheduledMessages(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowMsgSchedules: true})
		out := c.consumer("S", jetstream.ConsumerConfig{FilterSubject: "s.out"})
		c.offer("s.once", "now", "Schedule", "@at 2020-01-01T00:00:00Z", "Schedule-Target", "s.out")
		if m := c.fetch(out, 1)[0]; string(m.Data()) != "now" || m.Headers().Get("Nats-Scheduler") != "s.once" {
			t.Fatalf("got %q with %v", m.Data(), m.Headers())
		}
		c.expectHeld(s, 2)

		c.publish("s.gauge")
		c.offer("s.cron", "", "Schedule", "* * * * * *", "Schedule-Time-Zone", "Europe/Oslo", "Schedule-Target", "s.out", "Schedule-Source", "s.gauge")
		for _, m := range c.fetch(out, 2) {
			if string(m.Data()) != "s.gauge" {
				t.Fatalf("got %q", m.Data())
			}
		}
		c.expectRefused(10223, c.offer("s.bad", "", "Schedule", "@hourly", "Schedule-Time-Zone", "Mars/Olympus", "Schedule-Target", "s.out"))
	})
}

func TestAScheduleHasItsPublishersRights(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: "s.mine.>", subscribe: {deny: "s.secret"}}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowMsgSchedules: true, AllowAtomicPublish: true})
	u := connect(t, admin.srv, login("u"))
	u.expectRefused(forbidden, u.offer("s.mine.a", "", "Schedule", "@yearly", "Schedule-Target", "s.theirs"))
	u.expectRefused(forbidden, u.offer("s.mine.a", "", "Schedule", "@yearly", "Schedule-Target", "s.theirs", "Batch-Id", "b", "Batch-Sequence", "1"))
	u.expectRefused(forbidden, u.offer("s.mine.a", "", "Schedule", "@yearly", "Schedule-Target", "s.mine.b", "Schedule-Source", "s.secret"))
	u.expectRefused(forbidden, u.offer("s.mine.a", "", "Scheduler", "s.theirs", "Schedule-Next", "purge"))
	u.expectAck(u.offer("s.mine.a", "", "Schedule", "@yearly", "Schedule-Target", "s.mine.b"), jsapi.PubAck{Seq: 1})
}

func TestPauseAndReset(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
		pauses := c.listen("$JS.EVENT.ADVISORY.CONSUMER.PAUSE.S.C")
		expectAdvisory := func(paused bool) {
			if text := string(c.next(pauses).Data); !strings.Contains(text, fmt.Sprintf(`"paused":%v`, paused)) {
				t.Fatal(text)
			}
		}
		consumer := c.consumer("S", jetstream.ConsumerConfig{Durable: "C", PauseUntil: new(time.Now().Add(time.Hour))})
		expectAdvisory(true)
		c.publish("s.a", "s.a", "s.a")
		if c.expectSeqs(c.drain(consumer)); !c.info(consumer).Paused {
			t.Fatal("not paused")
		}
		_, err := s.ResumeConsumer(c.ctx, "C")
		c.must(err)
		expectAdvisory(false)
		c.must(c.fetch(consumer, 1)[0].DoubleAck(c.ctx))

		// A pause ends by itself, and serves the pull that waited.
		_, err = s.PauseConsumer(c.ctx, "C", time.Now().Add(200*time.Millisecond))
		c.must(err)
		c.expectSeqs(c.fetch(consumer, 2), 2, 3)

		c.expectCode(0, "CONSUMER.RESET.S.C", "")
		c.expectSeqs(c.drain(consumer), 2, 3)
		c.expectCode(0, "CONSUMER.RESET.S.C", `{"seq":1}`)
		c.expectSeqs(c.drain(consumer), 1, 2, 3)
		c.expectCode(10014, "CONSUMER.RESET.S.none", "")
	})
}

func TestCountersAndSchedulesSurviveARestart(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "N", Subjects: []string{"n"}, AllowMsgCounter: true})
	c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowMsgSchedules: true})
	c.offer("n", "", "Incr", "41")
	c.offer("s.tick", "", "Schedule", "@every 1s", "Schedule-Target", "s.out")
	c.nc.Close()
	c.srv.Restart()

	c = connect(t, c.srv)
	c.fetch(c.consumer("S", jetstream.ConsumerConfig{FilterSubject: "s.out", DeliverPolicy: jetstream.DeliverNewPolicy}), 1)
	c.expectAck(c.offer("n", "", "Incr", "1"), jsapi.PubAck{Seq: 2, Value: "42"})
}

func TestABatchIsItsPublishersAlone(t *testing.T) {
	t.Parallel()
	mine := start(t, withUser("{}"), login("admin"))
	theirs := connect(t, mine.srv, login("u"))
	mine.stream(jetstream.StreamConfig{Name: "S", AllowAtomicPublish: true, AllowBatchPublish: true})
	part := func(c *client, body, place string, more ...string) jsapi.PubAck {
		return c.offer("S", body, append(more, "Batch-Id", "x", "Batch-Sequence", place)...)
	}
	part(mine, "a", "1")
	theirs.expectRefused(10176, part(theirs, "intruder", "2", "Batch-Commit", "1"))
	theirs.expectAck(part(theirs, "b", "1", "Batch-Commit", "1"), jsapi.PubAck{Seq: 1, BatchID: "x", BatchSize: 1})
	mine.expectAck(part(mine, "c", "2", "Batch-Commit", "1"), jsapi.PubAck{Seq: 3, BatchID: "x", BatchSize: 2})

	answers := mine.listen("_INBOX.fast.>")
	fast := func(c *client, step string) jsapi.PubAck {
		c.must(c.nc.PublishRequest("S", "_INBOX.fast.x.9.fail."+step+".$FI", []byte("fast")))
		return mine.pubAck(mine.next(answers))
	}
	fast(mine, "1.0")
	theirs.expectRefused(10208, fast(theirs, "2.2"))
	mine.expectAck(fast(mine, "2.2"), jsapi.PubAck{Seq: 5, BatchID: "x", BatchSize: 2})
	mine.expectCopies("S", "1 S b", "2 S a", "3 S c", "4 S fast", "5 S fast")
}
