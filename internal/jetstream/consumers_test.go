package jetstream_test

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestMaxDeliverLetsTheNextMessageFlow(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Retention: jetstream.WorkQueuePolicy})
		w := c.consumer("S", jetstream.ConsumerConfig{Durable: "W", MaxDeliver: 2, MaxAckPending: 1, AckWait: 50 * time.Millisecond})
		advisories := c.listen("$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.W")
		c.publish("S", "S")
		msgs := c.fetch(w, 3)
		c.expectSeqs(msgs, 1, 1, 2)
		if m := c.next(advisories); !bytes.Contains(m.Data, []byte(`"stream_seq":1,"deliveries":2`)) {
			t.Errorf("advisory %s", m.Data)
		}
		c.must(msgs[2].DoubleAck(c.ctx))
		if info := c.info(w); info.AckFloor.Stream != 2 {
			t.Errorf("ack floor %+v", info.AckFloor)
		}
		_, err := s.GetMsg(c.ctx, 1)
		c.must(err)
	})
}

func TestRemovingUnackedMessagesResumesDelivery(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S"})
		for _, config := range []jetstream.ConsumerConfig{{Durable: "C"}, {MemoryStorage: true}} {
			config.MaxAckPending, config.AckWait = 2, time.Hour
			w := c.consumer("S", config)
			c.publish("S", "S", "S")
			first := c.meta(c.fetch(w, 2)[0]).Sequence.Stream
			waiting, err := w.Fetch(1, jetstream.FetchMaxWait(servertest.Patience))
			c.must(errors.Join(err, s.DeleteMsg(c.ctx, first), s.Purge(c.ctx, jetstream.WithPurgeKeep(1))))
			c.expectSeqs(collect(waiting), first+2)
			if info := c.info(w); info.NumAckPending != 1 || info.AckFloor.Stream != first+1 {
				t.Errorf("%d pending above %+v", info.NumAckPending, info.AckFloor)
			}
			c.must(s.Purge(c.ctx))
		}
	})
}

func TestPendingCountsAreExact(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"v.>"}, MaxMsgsPerSubject: 2})
		all := c.consumer("S", jetstream.ConsumerConfig{Durable: "all"})
		both := c.consumer("S", jetstream.ConsumerConfig{Durable: "both", FilterSubjects: []string{"v.*.x", "v.y.*"}})
		c.publish("v.y.x", "v.y.x", "v.y.x", "v.z.z")
		last := c.consumer("S", jetstream.ConsumerConfig{Durable: "last", FilterSubject: "v.>", DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy})
		for w, want := range map[jetstream.Consumer][]uint64{all: {2, 3, 4}, both: {2, 3}, last: {3, 4}} {
			if info := c.info(w); info.NumPending != uint64(len(want)) {
				t.Errorf("%s has %d pending, want %v", info.Name, info.NumPending, want)
			}
			c.expectSeqs(c.drain(w), want...)
		}
	})
}

func TestPullsThatCannotBeServedConsumeNothing(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{Name: "S"})
		w := c.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
		const next = "$JS.API.CONSUMER.MSG.NEXT.S.C"
		c.must(c.ask(next, "5").Unsubscribe())
		small := c.ask(next, `{"batch":5,"max_bytes":10}`)
		c.publish("S")
		if got := statusOf(c.next(small)); got != "409 Message Size Exceeds MaxBytes" {
			t.Errorf("got %s", got)
		}
		if meta := c.meta(c.fetch(w, 1)[0]); meta.NumDelivered != 1 || meta.Sequence.Consumer != 1 {
			t.Errorf("delivered as %+v", meta)
		}
		waiting := c.ask(next, "")
		c.must(c.js.DeleteConsumer(c.ctx, "S", "C"))
		if got := statusOf(c.next(waiting)); got != "409 Consumer Deleted" {
			t.Errorf("got %s", got)
		}
	})
}

func TestAClientSeesWhatItSentWithoutWaiting(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{Name: "S"})
		w := c.consumer("S", jetstream.ConsumerConfig{Durable: "C", MaxAckPending: 1})
		for seq := range uint64(30) {
			c.must(c.nc.Publish("S", nil))
			m := c.request("$JS.API.CONSUMER.MSG.NEXT.S.C", `{"no_wait":true}`)
			if c.must(m.Ack()); seq%2 == 0 && c.info(w).AckFloor.Stream != seq+1 {
				t.Fatalf("the ack of %d does not show", seq+1)
			}
		}
	})
}

func TestAcknowledgementsAndTheirAdvisories(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "C", SampleFrequency: "100%", AckWait: time.Hour})
	events := c.listen("$JS.EVENT.*.CONSUMER.*.S.C")
	c.publish("S", "S", "S")
	m := c.request("$JS.API.CONSUMER.MSG.NEXT.S.C", "")
	for _, step := range []struct{ body, event, text string }{
		{"+NXT", "METRIC.CONSUMER.ACK", `"stream_seq":1`},
		{`-NAK {"delay":3600000000000}`, "MSG_NAKED", `"stream_seq":2`},
		{"+TERM no use", "MSG_TERMINATED", `"reason":"no use"`},
	} {
		if answer := c.request(m.Reply, step.body); answer.Reply != "" {
			m = answer
		}
		if e := c.next(events); !strings.Contains(e.Subject, step.event) || !bytes.Contains(e.Data, []byte(step.text)) {
			t.Errorf("%s: %s %s", step.body, e.Subject, e.Data)
		}
	}
	for _, r := range [][2]string{{m.Reply, "junk"}, {"$JS.ACK.S.X.1.1.1.1.1", ""}, {"$JS.ACK.S.C.1.x", ""}} {
		if _, err := c.nc.Request(r[0], []byte(r[1]), servertest.Patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("%q was confirmed: %v", r, err)
		}
	}
}

func TestInactiveConsumersAreRemoved(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	listening, deleted := c.listen("push"), c.listen("$JS.EVENT.ADVISORY.CONSUMER.DELETED.S.*")
	create := func(name, more string) {
		// It may be gone again before it can be described.
		err := c.call("CONSUMER.CREATE.S."+name, `{"stream_name":"S","config":{"inactive_threshold":200000000`+more+`}}`)
		if err != nil && !err.Is(jsapi.ErrConsumerNotFound) {
			t.Fatal(err)
		}
	}
	expectDeleted := func(name string) {
		if m := c.next(deleted); !strings.HasSuffix(m.Subject, name) {
			t.Fatalf("got %s, want the end of %s", m.Subject, name)
		}
	}
	create("pushed", `,"deliver_subject":"push"`)
	create("idle", `,"durable_name":"idle"`)
	expectDeleted("idle")
	c.must(listening.Unsubscribe())
	expectDeleted("pushed")
}

func TestPushQueueHeadersOnly(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	c.publish("S", "S", "S", "S")
	c.expectCode(0, "CONSUMER.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C","deliver_subject":"d","deliver_group":"g","headers_only":true}}`)
	got := make(chan *nats.Msg, 8)
	for range 2 {
		_, err := c.nc.ChanQueueSubscribe("d", "g", got)
		c.must(err)
	}
	for seq := range uint64(4) {
		select {
		case m := <-got:
			meta, err := m.Metadata()
			if c.must(err); meta.Sequence.Stream != seq+1 || len(m.Data) > 0 || m.Header.Get("Nats-Msg-Size") != "1" {
				t.Fatalf("got %+v", m)
			}
		case <-c.ctx.Done():
			t.Fatal("no delivery")
		}
	}
}

// A backlog several times max_pending goes to a client that reads nothing for a
// while. It is not cut off, and other consumers do not wait for it.
func TestDeliveriesPauseForABackedUpClient(t *testing.T) {
	t.Parallel()
	const count, size = 400, 100_000
	c := start(t, "jetstream: true\nmax_pending: 8MB\nwrite_deadline: 2m")
	c.stream(jetstream.StreamConfig{Name: "S"})
	for range count {
		_, err := c.js.Publish(c.ctx, "S", make([]byte, size))
		c.must(err)
	}
	slow := c.consumer("S", jetstream.ConsumerConfig{Durable: "slow"})
	conn, err := new(net.Dialer).DialContext(c.ctx, "tcp", strings.TrimPrefix(c.srv.URL(), "nats://"))
	c.must(err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "CONNECT {\"verbose\":false}\r\nSUB in 1\r\nPUB $JS.API.CONSUMER.MSG.NEXT.S.slow in 3\r\n%d\r\n", count)
	c.must(errors.Join(err, conn.SetDeadline(time.Now().Add(3*servertest.Patience))))
	servertest.Eventually(t, "deliveries start", func() bool { return c.info(slow).Delivered.Stream > 0 })
	c.fetch(c.consumer("S", jetstream.ConsumerConfig{Durable: "quick"}), count)
	if info := c.info(slow); info.NumPending == 0 {
		t.Error("the whole backlog was handed to a client that reads nothing")
	}
	lines := bufio.NewScanner(conn)
	lines.Buffer(nil, 2*size)
	for got := 0; got < count; {
		if !lines.Scan() {
			t.Fatalf("cut off after %d messages: %v", got, lines.Err())
		}
		if len(lines.Bytes()) == size {
			got++
		}
	}
}

func TestPinnedClient(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	s := c.stream(jetstream.StreamConfig{Name: "S"})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "C", PriorityGroups: []string{"g"}, PriorityPolicy: jetstream.PriorityPolicyPinned})
	const next, body = "$JS.API.CONSUMER.MSG.NEXT.S.C", `{"batch":9,"group":"g"}`
	first, standby := c.ask(next, body), c.ask(next, body)
	c.publish("S", "S")
	pin := c.next(first).Header.Get("Nats-Pin-Id")
	c.next(first)
	c.must(s.UnpinConsumer(c.ctx, "C", "g"))
	c.publish("S")
	if got := statusOf(c.next(first)); got != "423 Nats-Pin-Id mismatch" {
		t.Errorf("the first client got %q", got)
	}
	if other := c.next(standby).Header.Get("Nats-Pin-Id"); other == "" || other == pin {
		t.Errorf("pinned as %q after %q", other, pin)
	}
}
