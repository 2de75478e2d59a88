package jetstream_test

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
)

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

func TestALetterLargerThanItsTargetHoldsUpNoOther(t *testing.T) {
	onEverySite(t, jetstream.WorkQueuePolicy, func(t *testing.T, s *site) {
		s.deadStream(func(c *jetstream.StreamConfig) { c.MaxBytes = 2000 })
		s.queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
		_, err := s.js.Publish(s.ctx, "jobs.large", make([]byte, 3000))
		s.must(err)
		s.publish("jobs.small")
		for _, m := range s.fetch(s.bind("w"), 2) {
			s.answer(m, "+TERM")
		}
		s.upset()
		s.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 && l.NumHeld == 1 })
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
		{jsapi.RetryDelayKey, "30", "", "a duration"},
		{jsapi.PrefetchKey, "-1", "", "from 1"},
		{jsapi.PrefetchKey, "1", `"deliver_subject":"out",`, "pull consumer"},
		{jsapi.RequeueKey, "yes", "", "true or false"},
	} {
		err := c.call("CONSUMER.CREATE.JOBS.c", fmt.Sprintf(`{"stream_name":"JOBS","config":{"durable_name":"c","ack_policy":"explicit",%s"metadata":{%q:%q}}}`, test.more, test.key, test.value))
		if (err == nil) != (test.want == "") || err != nil && (!strings.Contains(err.Description, test.want) || !strings.Contains(err.Description, test.key)) {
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

	// Whoever declares it again takes it over.
	admin.must(admin.srv.Reconfigure(rights("other", "jobs.>")))
	admin.queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
	admin.srv.Restart()
	admin = connect(t, admin.srv, login("admin"))
	admin.publish("jobs.a")
	admin.answer(admin.fetch(admin.bind("w"), 1)[0], "+TERM")
	admin.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 2 })
}

func TestARetryIsNotRepublished(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{
		Name: "JOBS", Subjects: []string{"jobs.>"}, Retention: jetstream.WorkQueuePolicy,
		RePublish: &jetstream.RePublish{Source: "jobs.>", Destination: "seen.>"},
	})
	c.stream(jetstream.StreamConfig{Name: "DEAD", Subjects: []string{"dead.>"}})
	c.queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "dead.w")
	seen := c.listen("seen.>")
	c.publish("jobs.a")
	c.answer(c.fetch(c.bind("w"), 1)[0], "+TERM")
	c.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })
	c.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
	c.publish("jobs.b")
	c.expectSeqs(c.fetch(c.bind("w"), 2), 2, 3)
	c.expectHeard(seen, "seen.a", "seen.b")
}

func TestALargeLetterCrossesNodesAndComesBack(t *testing.T) {
	cluster := startNodes(t, 3, "")
	c, payload := cluster.on[0], bytes.Repeat([]byte("a line\n"), 100_000)
	c.stream(jetstream.StreamConfig{Name: "JOBS", Retention: jetstream.WorkQueuePolicy})
	c.stream(jetstream.StreamConfig{Name: "DEAD"})
	cluster.awaitNodes("JOBS", "n1")
	cluster.awaitNodes("DEAD", "n2")
	c.queue("w", jetstream.ConsumerConfig{}, jsapi.DeadLetterKey, "DEAD")
	_, err := c.js.Publish(c.ctx, "JOBS", payload)
	c.must(err)
	c.answer(c.fetch(c.bind("w"), 1)[0], "+TERM")
	c.awaitLosses("w", func(l jsapi.Losses) bool { return l.DeadLettered == 1 })
	c.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
	if got := c.fetch(c.bind("w"), 1)[0].Data(); !bytes.Equal(got, payload) {
		t.Errorf("%d other bytes came back", len(got))
	}
}
