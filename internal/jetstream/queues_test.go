package jetstream_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestOrderByKey(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.queue("w", jetstream.ConsumerConfig{MaxAckPending: 5}, jsapi.OrderByKey, "2")
		s.publish("jobs.ann.made", "jobs.ann.paid", "jobs.bob.made")
		for range 600 { // far more than max_ack_pending
			s.must(s.nc.Publish("jobs.ann.noted", nil))
		}
		s.publish("jobs.bob.paid")
		first := s.drain(s.bind("w"))
		s.expectSeqs(first, 1, 3)
		s.answer(first[1], "+ACK")
		s.upset()

		s.expectSeqs(s.drain(s.bind("w")), 604)
		s.expectCause("w", jsapi.CauseBlockedKey, `Key "ann" is blocked by sequence 1, held by `)
		if info := s.info(s.bind("w")); info.NumPending != 601 || info.AckFloor.Stream != 0 {
			t.Errorf("got %+v", info)
		}
		s.answer(first[0], "-NAK")
		for w, seq := s.bind("w"), uint64(1); seq < 300; seq++ {
			if seq != 3 {
				next := s.drain(w)
				s.expectSeqs(next, seq)
				s.must(next[0].Ack())
			}
		}
	})
}

func TestManyWorkersKeepEachKeyInOrder(t *testing.T) {
	onEverySite(t, jetstream.LimitsPolicy, func(t *testing.T, s *site) {
		const keys, each = 20, 40
		s.queue("w", jetstream.ConsumerConfig{}, jsapi.OrderByKey, "subject", jsapi.PrefetchKey, "3", jsapi.RequeueKey, "true")
		for i := range keys * each {
			s.must(s.nc.Publish(fmt.Sprint("jobs.k", i%keys), []byte(strconv.Itoa(i/keys))))
		}
		s.info(s.bind("w"))
		s.upset()
		var mu sync.Mutex
		next, done := map[string]int{}, 0
		for range 4 {
			w := connect(t, s.srv)
			consuming, err := w.bind("w").Consume(func(m jetstream.Msg) {
				mu.Lock()
				defer mu.Unlock()
				if string(m.Data()) != strconv.Itoa(next[m.Subject()]) {
					t.Errorf("%s got %s, want %d", m.Subject(), m.Data(), next[m.Subject()])
				}
				if meta := w.meta(m); meta.Sequence.Stream%7 == 0 && meta.NumDelivered == 1 {
					w.must(m.Nak())
					return
				}
				next[m.Subject()]++
				done++
				w.must(m.Ack())
			})
			s.must(err)
			defer consuming.Stop()
		}
		servertest.Eventually(t, "all is done", func() bool { mu.Lock(); defer mu.Unlock(); return done == keys*each })
	})
}

func TestPrefetch(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.queue("w", jetstream.ConsumerConfig{}, jsapi.PrefetchKey, "2")
		s.publish("jobs.a", "jobs.a", "jobs.a", "jobs.a", "jobs.a", "jobs.a", "jobs.a")
		slow := connect(t, s.srv, nats.Name("slow"))
		held := slow.drain(slow.bind("w"))
		s.expectSeqs(held, 1, 2)
		if s.upset(); s.severs {
			// Its old connection still counts as the holder, and a new one has room of its own.
			slow = connect(t, s.srv)
			held = slow.drain(slow.bind("w"))
			s.expectSeqs(held, 3, 4)
		}
		next := s.meta(held[1]).Sequence.Stream + 1
		s.expectSeqs(slow.drain(slow.bind("w")))
		waiting := slow.ask("$JS.API.CONSUMER.MSG.NEXT.JOBS.w", "100")
		if d := s.expectCause("w", jsapi.CausePrefetch, "prefetch of 2"); !s.severs && d.Oldest[0].Holder.Name != "slow" {
			t.Errorf("the oldest is held by %v", d.Oldest[0].Holder)
		}
		s.expectSeqs(s.drain(s.bind("w")), next, next+1)
		s.must(held[0].Ack())
		if meta, err := slow.next(waiting).Metadata(); err != nil || meta.Sequence.Stream != next+2 {
			t.Errorf("after an acknowledgement came %+v, %v", meta, err)
		}
		if n := s.info(s.bind("w")).NumAckPending; n != int(next)+1 {
			t.Errorf("%d are unacknowledged", n)
		}
	})
}

func TestRequeueOnDisconnect(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.queue("w", jetstream.ConsumerConfig{}, jsapi.RequeueKey, "true")
		s.publish("jobs.a", "jobs.a", "jobs.a", "jobs.a")
		leaves, stays := connect(t, s.srv), connect(t, s.srv)
		held := leaves.fetch(leaves.bind("w"), 3)
		stays.fetch(stays.bind("w"), 1)
		if s.doomed != nil {
			s.publish("jobs.a")
			dies := connect(t, s.doomed)
			dies.fetch(dies.bind("w"), 1)
		}
		if s.upset(); s.severs {
			s.expectSeqs(s.fetch(s.bind("w"), 4), 1, 2, 3, 4)
			return
		} else if s.doomed != nil { // a dead node's workers are gone, and the others are not
			s.expectSeqs(s.fetch(s.bind("w"), 1), 5)
		}
		s.must(held[1].Ack()) // its last words count
		leaves.nc.Close()
		again := s.fetch(s.bind("w"), 2)
		s.expectSeqs(again, 1, 3)
		if n := s.meta(again[0]).NumDelivered; n != 2 {
			t.Errorf("it is delivery %d", n)
		}
		s.expectSeqs(s.drain(s.bind("w")))
	})
}

func TestMissedMessages(t *testing.T) {
	onEverySite(t, jetstream.LimitsPolicy, func(t *testing.T, s *site) {
		s.stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, MaxMsgs: 5, Replicas: s.replicas})
		s.queue("idle", jetstream.ConsumerConfig{})
		s.queue("keen", jetstream.ConsumerConfig{})
		advisories := s.listen("$DOTBUS.EVENT.CONSUMER.MISSED.>")
		for range 20 {
			s.publish("jobs.a")
			s.answer(s.fetch(s.bind("keen"), 1)[0], "+ACK")
		}
		if m := s.next(advisories); !strings.HasSuffix(m.Subject, ".JOBS.idle") || !strings.Contains(string(m.Data), `"missed":`) {
			t.Errorf("got %s %s", m.Subject, m.Data)
		}
		s.upset()
		if idle, keen := s.diagnose("idle").Missed, s.diagnose("keen").Missed; idle != 15 || keen != 0 {
			t.Errorf("they missed %d and %d, want 15 and 0", idle, keen)
		}
		s.stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, MaxAge: 100 * time.Millisecond, Replicas: s.replicas})
		s.awaitLosses("idle", func(l jsapi.Losses) bool { return l.Missed == 20 })
	})
}

func TestWhyAConsumerIsNotMoving(t *testing.T) {
	onEverySite(t, jetstream.LimitsPolicy, func(t *testing.T, s *site) {
		s.publish("jobs.a", "jobs.b", "jobs.c")
		s.queue("unread", jetstream.ConsumerConfig{})
		s.queue("full", jetstream.ConsumerConfig{MaxAckPending: 2})
		s.queue("paused", jetstream.ConsumerConfig{PauseUntil: new(time.Now().Add(time.Hour))})
		s.queue("later", jetstream.ConsumerConfig{FilterSubject: "jobs.a"})
		s.queue("busy", jetstream.ConsumerConfig{FilterSubject: "jobs.a"})
		s.queue("typo", jetstream.ConsumerConfig{FilterSubject: "jobs.x"})
		s.queue("astray", jetstream.ConsumerConfig{FilterSubject: "job.a"})
		s.fetch(s.bind("full"), 2)
		s.fetch(s.bind("busy"), 1)
		s.answer(s.fetch(s.bind("later"), 1)[0], `-NAK {"delay": 3600000000000}`)
		conn, err := s.nc.GetClientID()
		s.must(err)
		node := s.srv.Name()
		s.upset()

		s.expectCause("unread", jsapi.CauseNoWorker, "No worker is pulling; 3 messages wait.")
		s.expectCause("paused", jsapi.CausePaused, "Paused until")
		s.expectCause("later", jsapi.CauseBackingOff, "1 message is to be delivered again")
		s.expectCause("busy", jsapi.CauseWorking, "1 message is unacknowledged")
		s.expectCause("typo", jsapi.CauseNoMatch, "nothing among the stream's 3 messages")
		s.expectCause("astray", jsapi.CauseNoMatch, "no subject that the stream takes")
		d := s.expectCause("full", jsapi.CauseAckPending, "At max_ack_pending of 2; 1 message waits")
		if m := d.Oldest[0]; len(d.Oldest) != 2 || m.Subject != "jobs.a" || m.Age <= 0 || m.Deliveries != 1 || m.Holder.Conn != conn || !s.severs && m.Holder.Server != node {
			t.Errorf("the oldest are %+v, held by %v", d.Oldest, m.Holder)
		}
	})
}

func TestALateInProgressDoesNotWinAMessageBack(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "JOBS"})
	c.queue("w", jetstream.ConsumerConfig{}, jsapi.RequeueKey, "true")
	c.publish("JOBS")
	leaves := connect(t, c.srv)
	m := leaves.fetch(leaves.bind("w"), 1)[0]
	leaves.nc.Close()
	servertest.Eventually(t, "the message is due", func() bool { return c.diagnose("w").Oldest[0].State == jsapi.UnackedDue })
	c.answer(m, "+WPI")
	c.expectSeqs(c.fetch(c.bind("w"), 1), 1)
}
