package jetstream_test

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestCountersBatchesAndSchedulesThroughAFollower(t *testing.T) {
	cluster := startNodes(t, 3, "")
	c := cluster.on[0]
	counters, config := replicated("N"), replicated("S")
	counters.AllowMsgCounter = true
	config.AllowAtomicPublish, config.AllowBatchPublish, config.AllowMsgSchedules, config.AllowMsgTTL = true, true, true, true
	c.stream(counters)
	s := c.stream(config)
	cluster.lead("N", 2)
	cluster.lead("S", 2)

	c.expectAck(c.offer("N.a", "", "Incr", "41"), jsapi.PubAck{Seq: 1, Value: "41"})
	part := func(id string, place int, fields ...string) jsapi.PubAck {
		return c.offer("S.atomic", id, append(fields, "Batch-Id", id, "Batch-Sequence", strconv.Itoa(place))...)
	}
	part("whole", 1)
	c.expectAck(part("whole", 2, "Batch-Commit", "1"), jsapi.PubAck{Seq: 2, BatchID: "whole", BatchSize: 2})
	answers := c.listen("_INBOX.fast.>")
	for _, request := range []string{"1.0", "2.1", "3.2"} {
		c.must(c.nc.PublishRequest("S.fast", "_INBOX.fast.f.9.fail."+request+".$FI", nil))
	}
	c.next(answers)
	c.expectAck(c.pubAck(c.next(answers)), jsapi.PubAck{Seq: 5, BatchID: "f", BatchSize: 3})
	c.expectAck(part("cut", 1), jsapi.PubAck{})
	c.expectAck(c.offer("S.brief", "", "TTL", "1s"), jsapi.PubAck{Seq: 6})
	c.expectAck(c.offer("S.tick", "", "Schedule", "@every 1s", "Schedule-Target", "S.out"), jsapi.PubAck{Seq: 7})

	cluster.crash(2)
	for _, name := range []string{"N", "S"} {
		cluster.lead(name, 1)
	}
	c.expectAck(c.offer("N.a", "", "Incr", "1"), jsapi.PubAck{Seq: 2, Value: "42"})
	c.expectRefused(10176, part("cut", 2, "Batch-Commit", "1"))
	c.fetch(c.consumer("S", jetstream.ConsumerConfig{FilterSubject: "S.out", DeliverPolicy: jetstream.DeliverNewPolicy}), 1)
	servertest.Eventually(t, "the message has expired", func() bool {
		_, err := s.GetMsg(c.ctx, 6)
		return errors.Is(err, jetstream.ErrMsgNotFound)
	})
	if last, err := s.GetLastMsgForSubject(c.ctx, "S.atomic"); err != nil || last.Sequence != 2 {
		t.Errorf("the last message of a batch is %+v, %v", last, err)
	}
}

func TestDirectGetsSitOutAHandover(t *testing.T) {
	cluster := startNodes(t, 3, "")
	cluster.on[0].stream(replicated("S"))
	cluster.on[0].publish("S.key")
	var readers sync.WaitGroup
	done := make(chan struct{})
	defer readers.Wait()
	defer close(done)
	for i := range 12 {
		readers.Go(func() {
			for {
				m, err := cluster.on[i%3].nc.Request("$JS.API.DIRECT.GET.S.S.key", nil, servertest.Patience)
				if err == nil && string(m.Data) != "S.key" {
					err = errors.New(statusOf(m))
				}
				if err != nil {
					t.Errorf("through node %d: %v", i%3, err)
					return
				}
				select {
				case <-done:
					return
				default:
				}
			}
		})
	}
	for i := range 9 {
		cluster.lead("S", i%3)
	}
}

func TestCopiesSurviveTheDeathOfALeader(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		for _, victims := range [][]string{{"O"}, {"M", "S"}} {
			t.Run(fmt.Sprint(retention, victims), func(t *testing.T) {
				cluster := startNodes(t, 3, "")
				c := cluster.on[0]
				c.stream(jetstream.StreamConfig{Name: "O", Replicas: 3, Retention: retention})
				c.stream(jetstream.StreamConfig{Name: "M", Replicas: 3, Mirror: &source{Name: "O"}})
				c.stream(jetstream.StreamConfig{Name: "S", Replicas: 3, Sources: []*source{{Name: "O"}}})
				c.awaitStream("O", "has both consumers", func(i *jetstream.StreamInfo) bool { return i.State.Consumers == 2 })
				for _, name := range []string{"O", "M", "S"} {
					cluster.lead(name, 1)
				}
				for _, name := range victims {
					cluster.lead(name, 2)
				}
				const each = 1500
				c.flood("O", 0, each, 100)
				cluster.crash(2)
				for _, name := range victims {
					cluster.lead(name, 1)
				}
				c.flood("O", each, 2*each, 100)
				c.expectFlood("M", 2*each)
				c.expectFlood("S", 2*each)
			})
		}
	}
}

func TestARestoreAnswersOnlyWhereItsUserMayThroughEveryNode(t *testing.T) {
	cluster := startNodes(t, 3, `authorization { users: [{user: admin, password: pw},
		{user: u, password: pw, permissions: {publish: {deny: "locked.>"}}}] }`, login("admin"))
	admin := cluster.on[0]
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	admin.publish("s.a")
	b := admin.backUp(func() {})
	admin.must(admin.js.DeleteStream(admin.ctx, "S"))
	var locked []*nats.Subscription
	for _, node := range cluster.on {
		locked = append(locked, node.listen("locked.>"))
	}
	to := connect(t, cluster.servers[0], login("u")).beginRestore(b)
	for _, server := range cluster.servers {
		u := connect(t, server, login("u"))
		u.must(u.nc.PublishRequest(to, "locked.x", []byte("not an archive")))
		u.expectCode(0, "INFO", "")
	}
	if err := connect(t, cluster.servers[0], login("u")).upload(to, b.archive, nil); err != nil {
		t.Error(err)
	}
	for i, sub := range locked {
		if n, _, _ := sub.Pending(); n > 0 {
			t.Errorf("node %d delivered %d answers", i, n)
		}
	}
}
