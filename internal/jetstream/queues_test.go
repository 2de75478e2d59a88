package jetstream_test

import (
	"context"
	"encoding/json"
	"errors"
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

// site is where a test of work queues runs. Its stream is JOBS, on jobs.>.
type site struct {
	*client
	replicas int
	// upset does to JOBS what its state must survive, and leaves the client usable.
	upset func()
	// severs says that upset closes every connection.
	severs bool
	doomed *servertest.Server // the node that upset kills, if any
}

// onEverySite runs a test on an undisturbed server, across restarts, and across the death of a leader.
func onEverySite(t *testing.T, retention jetstream.RetentionPolicy, test func(*testing.T, *site)) {
	t.Parallel()
	for name, open := range sites {
		t.Run(name, func(t *testing.T) {
			test(t, open(t, jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: retention}))
		})
	}
}

var sites = map[string]func(*testing.T, jetstream.StreamConfig) *site{
	"calm": func(t *testing.T, jobs jetstream.StreamConfig) *site {
		t.Parallel()
		s := &site{client: start(t, "jetstream: true"), upset: func() {}}
		s.stream(jobs)
		return s
	},
	"restart": func(t *testing.T, jobs jetstream.StreamConfig) *site {
		t.Parallel()
		s := &site{client: start(t, "jetstream: true"), severs: true}
		s.stream(jobs)
		s.upset = func() {
			s.srv.Restart()
			s.client = connect(t, s.srv)
		}
		return s
	},
	"leader killed": openCluster,
}

// openCluster keeps the client on a node that does not lead JOBS.
func openCluster(t *testing.T, jobs jetstream.StreamConfig) *site {
	c := startNodes(t, 3, "")
	jobs.Replicas = 3
	leader := c.index(c.on[0].stream(jobs).CachedInfo().Cluster.Leader)
	s := &site{client: c.on[(leader+1)%3], replicas: 3, doomed: c.servers[leader]}
	s.upset = func() {
		kill(s.doomed)
		for _, name := range []string{"JOBS", "DEAD"} {
			servertest.Eventually(t, name+" has a new leader", func() bool {
				ctx, cancel := context.WithTimeout(s.ctx, time.Second) // a request that was sent to the dead node is lost
				defer cancel()
				_, err := s.js.Stream(ctx, name)
				return err == nil || errors.Is(err, jetstream.ErrStreamNotFound)
			})
		}
	}
	return s
}

// kill stops a node with no word to the others.
func kill(s *servertest.Server) {
	_ = s.Mesh().Close()
	_ = s.Shutdown() // its test's cleanup reports a failure
}

func (c *client) queue(name string, config jetstream.ConsumerConfig, settings ...string) {
	c.t.Helper()
	config.Durable, config.Metadata = name, map[string]string{}
	if config.AckWait == 0 {
		config.AckWait = time.Hour
	}
	for i := 0; i < len(settings); i += 2 {
		config.Metadata[settings[i]] = settings[i+1]
	}
	c.consumer("JOBS", config)
}

func (c *client) bind(name string) jetstream.Consumer {
	c.t.Helper()
	consumer, err := c.js.Consumer(c.ctx, "JOBS", name)
	c.must(err)
	return consumer
}

// answer acknowledges a message in some way, whichever connection it came on, and waits until that is safe.
func (c *client) answer(m jetstream.Msg, body string) {
	c.t.Helper()
	_, err := c.nc.RequestWithContext(c.ctx, m.Reply(), []byte(body))
	c.must(err)
}

// own makes a request that only dotbus has.
func own[T any](c *client, subject string, seq uint64) (reply T, refusal *jsapi.Error) {
	c.t.Helper()
	body := ""
	if seq > 0 {
		body = fmt.Sprintf(`{"seq":%d}`, seq)
	}
	var head jsapi.Reply
	data := c.request(jsapi.DotbusPrefix+subject, body).Data
	c.must(errors.Join(json.Unmarshal(data, &head), json.Unmarshal(data, &reply)))
	return reply, head.Error
}

func mustOwn[T any](c *client, subject string, seq uint64) T {
	c.t.Helper()
	reply, refusal := own[T](c, subject, seq)
	if refusal != nil {
		c.t.Fatalf("%s: %v", subject, refusal)
	}
	return reply
}

func (c *client) expectOwnCode(want int, subject string, seq uint64) {
	c.t.Helper()
	if _, err := own[struct{}](c, subject, seq); (err == nil) != (want == 0) || err != nil && err.ErrCode != want {
		c.t.Errorf("%s %d: got %v, want code %d", subject, seq, err, want)
	}
}

func (c *client) diagnose(name string) jsapi.Diagnosis {
	c.t.Helper()
	return mustOwn[jsapi.Diagnosis](c, "CONSUMER.DIAGNOSE.JOBS."+name, 0)
}

func (c *client) awaitLosses(name string, done func(jsapi.Losses) bool) {
	c.t.Helper()
	servertest.Eventually(c.t, "the counts of "+name+" are right", func() bool { return done(c.diagnose(name).Losses) })
}

func (c *client) expectCause(name string, want jsapi.Cause, words string) jsapi.Diagnosis {
	c.t.Helper()
	var d jsapi.Diagnosis
	servertest.Eventually(c.t, name+" is "+string(want), func() bool { d = c.diagnose(name); return d.Cause == want })
	if !strings.Contains(d.Summary, words) {
		c.t.Errorf("%q lacks %q", d.Summary, words)
	}
	return d
}

func (c *client) expectDead(place, want string) {
	c.t.Helper()
	var got []string
	for _, m := range mustOwn[jsapi.DeadList](c, "DEAD.LIST."+place, 0).Messages {
		got = append(got, strings.TrimSpace(fmt.Sprintf("%d %s %s %s", m.Seq, m.Subject, m.Reason, m.Detail)))
	}
	if text := strings.Join(got, "; "); text != want {
		c.t.Fatalf("%s lists %q, want %q", place, text, want)
	}
}

func (c *client) held(name string) jetstream.Stream {
	c.t.Helper()
	s, err := c.js.Stream(c.ctx, name)
	c.must(err)
	return s
}

func (s *site) deadStream(change func(*jetstream.StreamConfig)) {
	s.t.Helper()
	config := jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}, Replicas: s.replicas, Duplicates: 100 * time.Millisecond}
	if change != nil {
		change(&config)
	}
	s.stream(config)
}

func TestDeadLetters(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.deadStream(nil)
		s.queue("w", jetstream.ConsumerConfig{MaxDeliver: 2}, jsapi.DeadLetterKey, "dead.w")
		header := nats.Header{"Trace": {"t1"}, "Nats-Expected-Stream": {"JOBS"}, "Dotbus-Stream": {"FORGED"}}
		_, err := s.js.PublishMsg(s.ctx, &nats.Msg{Subject: "jobs.a", Header: header, Data: []byte("poison")})
		s.must(err)
		s.publish("jobs.b", "jobs.c")
		msgs := s.fetch(s.bind("w"), 3)
		s.answer(msgs[0], "-NAK")
		s.answer(s.fetch(s.bind("w"), 1)[0], "-NAK")
		s.answer(msgs[1], "+TERM no such customer")
		s.upset()

		s.awaitLosses("w", func(l jsapi.Losses) bool { return l == jsapi.Losses{Exhausted: 1, Terminated: 1, DeadLettered: 2} })
		s.expectHeld(s.held("JOBS"), 3)
		s.expectHeld(s.held("DEAD"), 1, 2)
		letter, err := s.held("DEAD").GetMsg(s.ctx, 1)
		s.must(err)
		got := []string{letter.Subject, string(letter.Data)}
		for _, name := range []string{"Trace", "Dotbus-Stream", "Dotbus-Consumer", "Dotbus-Subject", "Dotbus-Sequence", "Dotbus-Deliveries", "Dotbus-Reason"} {
			got = append(got, letter.Header.Get(name))
		}
		if text := strings.Join(got, " "); text != "dead.w poison t1 JOBS w jobs.a 1 2 max_deliver" {
			t.Errorf("the letter reads %q", text)
		}
		s.expectDead("DEAD", "1 jobs.a max_deliver; 2 jobs.b terminated no such customer")

		s.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
		s.expectOwnCode(0, "DEAD.DROP.DEAD", 2)
		s.expectHeld(s.held("DEAD"))
		if m := s.fetch(s.bind("w"), 1)[0]; m.Subject() != "jobs.a" || string(m.Data()) != "poison" || fmt.Sprint(m.Headers()) != fmt.Sprint(header) {
			t.Errorf("the retry is %s %q %v", m.Subject(), m.Data(), m.Headers())
		}
	})
}

func TestAnAckWaitEndsInADeadLetterWithNoPull(t *testing.T) {
	onEverySite(t, jetstream.LimitsPolicy, func(_ *testing.T, s *site) {
		s.deadStream(nil)
		s.queue("w", jetstream.ConsumerConfig{MaxDeliver: 1, AckWait: 200 * time.Millisecond}, jsapi.DeadLetterKey, "dead.w")
		s.publish("jobs.a")
		s.fetch(s.bind("w"), 1)
		s.upset()
		s.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })
		s.expectDead("DEAD", "1 jobs.a max_deliver")
	})
}

func TestRefusedDeadLettersAreHeld(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.deadStream(func(c *jetstream.StreamConfig) { c.MaxMsgSize, c.MaxMsgs, c.Discard = 500, 1, jetstream.DiscardNew })
		s.queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
		advisories := s.listen("$DOTBUS.EVENT.CONSUMER.DEAD_LETTER_HELD.JOBS.w")
		_, err := s.js.Publish(s.ctx, "jobs.large", make([]byte, 1000))
		s.must(err)
		s.publish("jobs.b", "jobs.c")
		for _, m := range s.fetch(s.bind("w"), 3) {
			s.answer(m, "+TERM")
		}
		if text := string(s.next(advisories).Data); !strings.Contains(text, "stream DEAD refuses") {
			t.Errorf("the advisory is %s", text)
		}
		s.upset()

		// The one that does not fit holds up no other, and then the target is full.
		s.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 && l.NumHeld == 2 && l.HeldBecause != "" })
		s.expectDead("JOBS.w", "1 jobs.large terminated; 3 jobs.c terminated")
		s.deadStream(nil)
		s.awaitLosses("w", func(l jsapi.Losses) bool { return l == jsapi.Losses{Terminated: 3, DeadLettered: 3} })
		s.expectHeld(s.held("JOBS"))
		s.expectHeld(s.held("DEAD"), 1, 2, 3)
	})
}

func TestDeadLettersUnderWayAreNeitherLostNorDoubled(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		const n = 2000
		s.deadStream(nil)
		s.queue("w", jetstream.ConsumerConfig{MaxAckPending: n}, jsapi.DeadLetterKey, "dead.w")
		for i := range n {
			s.must(s.nc.Publish("jobs.a", []byte(strconv.Itoa(i))))
		}
		msgs := s.fetch(s.bind("w"), n)
		for _, m := range msgs {
			s.must(m.Term())
		}
		s.answer(msgs[n-1], "+TERM")
		s.upset()
		s.awaitLosses("w", func(l jsapi.Losses) bool { return l == jsapi.Losses{Terminated: n, DeadLettered: n} })
		for i, m := range s.fetch(s.consumer("DEAD", jetstream.ConsumerConfig{AckPolicy: jetstream.AckNonePolicy}), n) {
			if string(m.Data()) != strconv.Itoa(i) || s.meta(m).NumPending != uint64(n-1-i) {
				t.Fatalf("letter %d is %q, with %d to come", i, m.Data(), s.meta(m).NumPending)
			}
		}
	})
}

func TestARetryGoesOnlyToTheConsumerThatFailed(t *testing.T) {
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			onEverySite(t, retention, func(t *testing.T, s *site) {
				s.deadStream(nil)
				s.queue("fails", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
				s.queue("copes", jetstream.ConsumerConfig{})
				s.publish("jobs.a")
				s.answer(s.fetch(s.bind("copes"), 1)[0], "+ACK")
				s.answer(s.fetch(s.bind("fails"), 1)[0], "+TERM")
				s.awaitLosses("fails", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })
				s.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
				s.upset()

				s.expectCause("copes", jsapi.CauseCaughtUp, "Caught up")
				s.publish("jobs.b")
				if got := s.drain(s.bind("copes")); len(got) != 1 || got[0].Subject() != "jobs.b" {
					t.Errorf("the other consumer got %d messages", len(got))
				}
				if got := s.drain(s.bind("fails")); len(got) != 2 || got[0].Subject() != "jobs.a" || s.meta(got[0]).NumDelivered != 1 {
					t.Errorf("the consumer that failed got %d messages", len(got))
				}
			})
		})
	}
}

func TestWhatIsGivenUpOnIsListedWithNoSetting(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.queue("w", jetstream.ConsumerConfig{MaxDeliver: 1})
		s.publish("jobs.a", "jobs.b", "jobs.c", "jobs.d")
		for i, m := range s.fetch(s.bind("w"), 3) {
			s.answer(m, []string{"-NAK", "-NAK", "+TERM bad"}[i])
		}
		s.upset()
		s.expectDead("JOBS.w", "1 jobs.a max_deliver; 2 jobs.b max_deliver; 3 jobs.c terminated bad")
		if m := mustOwn[jsapi.DeadContent](s.client, "DEAD.GET.JOBS.w", 2); string(m.Data) != "jobs.b" || m.Deliveries != 1 {
			t.Errorf("got %+v", m)
		}
		s.expectOwnCode(jsapi.ErrMsgGone.ErrCode, "DEAD.RETRY.JOBS.w", 3)
		s.expectOwnCode(jsapi.ErrNotGivenUp.ErrCode, "DEAD.DROP.JOBS.w", 4)
		s.expectOwnCode(jsapi.ErrNotGivenUp.ErrCode, "DEAD.DROP.JOBS", 4)
		s.expectOwnCode(0, "DEAD.RETRY.JOBS.w", 1)
		s.expectOwnCode(0, "DEAD.DROP.JOBS.w", 2)
		s.expectOwnCode(0, "DEAD.DROP.JOBS.w", 3)
		s.expectDead("JOBS.w", "")
		s.expectHeld(s.held("JOBS"), 1, 4)
		s.expectSeqs(s.drain(s.bind("w")), 1, 4)
	})
}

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
		if direct, err := s.srv.JetStream().Diagnose("$G", "JOBS", "full"); err != nil || direct.Cause != d.Cause {
			t.Errorf("asked in the process: %+v, %v", direct, err)
		}
	})
}

func TestBadQueueSettingsAreRefusedByName(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}})
	c.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}})
	c.stream(jetstream.StreamConfig{Name: "ECHO", Subjects: []string{"echo.>"}, RePublish: &jetstream.RePublish{Source: "echo.>", Destination: "jobs.>"}})
	c.consumer("DEAD", jetstream.ConsumerConfig{Durable: "back", FilterSubject: "dead.loop", Metadata: map[string]string{jsapi.DeadLetterKey: "jobs.again"}})
	for _, test := range []struct{ key, value, more, want string }{
		{"dotbus.dead_leter", "dead.x", "", "not a consumer setting"},
		{jsapi.DeadLetterKey, "dead.*", "", "without wildcards"},
		{jsapi.DeadLetterKey, "nowhere", "", `no stream captures "nowhere"`},
		{jsapi.DeadLetterKey, "jobs.dead", "", "come back"},
		{jsapi.DeadLetterKey, "dead.loop", "", "dead.loop, then jobs.again"},
		{jsapi.DeadLetterKey, "echo.x", "", "echo.x, then jobs.x"},
		{jsapi.DeadLetterKey, "dead.x", `"durable_name":"",`, "durable"},
		{jsapi.DeadLetterKey, "jobs.dead", `"filter_subject":"jobs.live",`, ""},
		{jsapi.OrderByKey, "0", "", "positions from 1"},
		{jsapi.OrderByKey, "1,,2", "", "positions from 1"},
		{jsapi.OrderByKey, "2", `"ack_policy":"all",`, "explicit"},
		{jsapi.OrderByKey, " 3, 1 ", "", ""},
		{jsapi.PrefetchKey, "-1", "", "from 1"},
		{jsapi.PrefetchKey, "1", `"deliver_subject":"out",`, "pull consumer"},
		{jsapi.RequeueKey, "yes", "", "true or false"},
	} {
		err := c.call("CONSUMER.CREATE.JOBS.c", fmt.Sprintf(`{"stream_name":"JOBS","config":{"durable_name":"c","ack_policy":"explicit",%s"metadata":{%q:%q}}}`, test.more, test.key, test.value))
		if (err == nil) != (test.want == "") || err != nil && !(strings.Contains(err.Description, test.want) && strings.Contains(err.Description, test.key)) {
			t.Errorf("%+v: got %v", test, err)
		}
	}
}

func TestPermissionsHoldForWhatIsGivenUpOn(t *testing.T) {
	t.Parallel()
	admin := start(t, `jetstream: true
		authorization { users: [
			{user: admin, password: pw}
			{user: blind, password: pw, permissions: {publish: ["$JS.>", "$DOTBUS.>"], subscribe: "_INBOX.>"}}
			{user: reader, password: pw, permissions: {publish: ["$JS.>", "$DOTBUS.>"], subscribe: ">"}}
			{user: janitor, password: pw, permissions: {publish: ["$DOTBUS.API.DEAD.*.DEAD", "jobs.>"], subscribe: ">"}}
			{user: barred, password: pw, permissions: {publish: {deny: "$JS.>"}}}
		]}`, login("admin"))
	as := func(user string) *client { return connect(t, admin.srv, login(user)) }
	admin.stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: jetstream.WorkQueuePolicy})
	admin.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}})
	admin.queue("w", jetstream.ConsumerConfig{FilterSubject: "jobs.w"}, jsapi.DeadLetterKey, "dead.w")
	admin.queue("p", jetstream.ConsumerConfig{FilterSubject: "jobs.p", MaxDeliver: 1})
	admin.publish("jobs.w", "jobs.p", "jobs.p")
	admin.answer(admin.fetch(admin.bind("w"), 1)[0], "+TERM")
	admin.answer(admin.fetch(admin.bind("p"), 2)[0], "-NAK")
	admin.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })

	for _, c := range []*client{as("blind"), as("barred")} {
		for _, verb := range []string{"LIST", "GET", "RETRY", "DROP"} {
			c.expectOwnCode(forbidden, "DEAD."+verb+".DEAD", 1)
			c.expectOwnCode(forbidden, "DEAD."+verb+".JOBS.p", 2)
		}
	}
	as("barred").expectOwnCode(forbidden, "CONSUMER.DIAGNOSE.JOBS.p", 0)
	if d := as("blind").diagnose("p"); d.Oldest[0].Seq != 3 || d.Oldest[0].Subject != "" {
		t.Errorf("a user who may not read was told %+v", d.Oldest)
	}
	reader := as("reader")
	reader.expectCode(forbidden, "CONSUMER.CREATE.JOBS.x",
		`{"stream_name":"JOBS","config":{"durable_name":"x","ack_policy":"explicit","filter_subject":"jobs.x","metadata":{"dotbus.dead_letter":"dead.x"}}}`)
	reader.expectCode(jsapi.ErrBadRequest.ErrCode, "DEAD.DROP.DEAD", `{"seq":1}`)
	reader.expectOwnCode(jsapi.ErrBadRequest.ErrCode, "CONSUMER.DELETE.JOBS.w", 0)
	reader.expectOwnCode(forbidden, "DEAD.RETRY.DEAD", 1) // it may not publish to jobs.w
	as("janitor").expectOwnCode(forbidden, "DEAD.RETRY.DEAD", 1)
	reader.expectOwnCode(0, "DEAD.RETRY.JOBS.p", 2)
	admin.expectDead("DEAD", "1 jobs.w terminated")
}

func TestDeadLettersFollowThePresentRightsOfWhoeverAskedForThem(t *testing.T) {
	t.Parallel()
	rights := func(publish, subscribe string) string {
		return withUser(`{publish: ["$JS.>", "` + publish + `"], subscribe: ["_INBOX.>", "` + subscribe + `"]}`)
	}
	admin := start(t, rights("dead.>", "jobs.>"), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "JOBS", Subjects: []string{"jobs.>"}})
	admin.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}})
	connect(t, admin.srv, login("u")).queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
	admin.publish("jobs.a")

	admin.must(admin.srv.Reconfigure(rights("dead.>", "jobs.b")))
	admin.answer(admin.fetch(admin.bind("w"), 1)[0], "+TERM")
	admin.awaitLosses("w", func(l jsapi.Losses) bool { return strings.Contains(l.HeldBecause, "reading this message") })
	admin.must(admin.srv.Reconfigure(rights("other", "jobs.>")))
	admin.awaitLosses("w", func(l jsapi.Losses) bool { return strings.Contains(l.HeldBecause, "sending dead letters") })
	admin.must(admin.srv.Reconfigure(rights("dead.>", "jobs.>")))
	admin.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })
}
