package jetstream_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

const forbidden = 19001

func withUser(permissions string) string {
	return `jetstream { domain: d }
		authorization { users: [{user: admin, password: pw}, {user: u, password: pw, permissions: ` + permissions + `}] }`
}

func TestTheAPIPublishesOnlyWhereItsUserMay(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["$JS.>", "s.>"], subscribe: ">"}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowDirect: true})
	admin.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
	admin.publish("s.a")
	locked := admin.listen("locked.>")

	u := connect(t, admin.srv, login("u"))
	u.listen("locked.>")
	for _, to := range []string{"$JS.API.INFO", "$JS.API.DIRECT.GET.S.s.a", "$JS.API.CONSUMER.MSG.NEXT.S.C", "s.a", "$JS.ACK.S.C.1.1.1.1.1"} {
		u.must(u.nc.PublishRequest(to, "locked.x", nil))
	}
	u.must(u.nc.PublishRequest("$JS.ACK.S.C.1.1.1.1.1", "locked.x", []byte("+NXT")))
	u.expectCode(forbidden, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{"deliver_subject":"locked.x"}}`)
	u.expectCode(forbidden, "STREAM.CREATE.T", `{"republish":{"dest":"locked.>"}}`)
	u.expectCode(forbidden, "STREAM.UPDATE.S", `{"subjects":["s.>"],"republish":{"src":"s.*","dest":"locked.$1"}}`)
	u.expectCode(forbidden, "STREAM.CREATE.T", `{"subject_transform":{"src":"T","dest":"locked.x"}}`)

	// Its own inbox is fine, though it may not publish there.
	inbox := u.listen(u.nc.NewInbox())
	u.expectCode(0, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{"deliver_subject":"`+inbox.Subject+`"}}`)
	u.next(inbox)
	u.publish("s.a")

	admin.must(admin.nc.Publish("locked.end", nil))
	if m := admin.next(locked); m.Subject != "locked.end" {
		t.Errorf("%s got %q", m.Subject, m.Data)
	}
}

func TestARefusalNamesTheRule(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: {deny: "$JS.API.STREAM.DELETE.*"}, subscribe: {deny: "s.secret"}}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowDirect: true})
	admin.consumer("S", jetstream.ConsumerConfig{Durable: "all"})
	admin.publish("s.secret", "s.open")
	u := connect(t, admin.srv, login("u"))
	for _, r := range [][3]string{
		{"$JS.API.STREAM.MSG.GET.S", `{"seq":1}`, "s.secret"},
		{"$JS.API.CONSUMER.CREATE.S", `{"stream_name":"S","config":{}}`, "s.secret"},
		{"$JS.API.DIRECT.GET.S.s.secret", "", "s.secret"},
		{"$JS.API.CONSUMER.MSG.NEXT.S.all", "", "s.secret"},
		{"$JS.d.API.STREAM.DELETE.S", "", "$JS.API.STREAM.DELETE.*"},
	} {
		m := u.request(r[0], r[1])
		if text := statusOf(m) + string(m.Data); !strings.Contains(text, "403") || !strings.Contains(text, r[2]) {
			t.Errorf("%s: %s", r[0], text)
		}
	}
	u.expectSeqs(u.drain(u.consumer("S", jetstream.ConsumerConfig{FilterSubject: "s.open"})), 2)
}

func TestAGrantThatNamesTheStreamOpensIt(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{subscribe: "_INBOX.>", publish: [
		"$JS.API.STREAM.MSG.GET.*", "$JS.API.STREAM.MSG.GET.A", "$JS.API.STREAM.*.B", "$KV.b.mine.>", "$JS.API.STREAM.CREATE.*"]}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "A"})
	admin.stream(jetstream.StreamConfig{Name: "B"})
	admin.stream(jetstream.StreamConfig{Name: "KV_b", Subjects: []string{"$KV.b.>"}})
	admin.publish("A", "B", "$KV.b.mine.x", "$KV.b.theirs")
	u := connect(t, admin.srv, login("u"))
	u.expectCode(0, "STREAM.MSG.GET.A", `{"seq":1}`)
	u.expectCode(forbidden, "STREAM.MSG.GET.B", `{"seq":1}`)
	u.expectCode(0, "STREAM.MSG.GET.KV_b", `{"seq":1}`)
	u.expectCode(forbidden, "STREAM.MSG.GET.KV_b", `{"seq":2}`)
	u.expectCode(0, "STREAM.CREATE.C", `{"subjects":["unread.>"]}`)
	u.expectCode(forbidden, "STREAM.UPDATE.B", `{"subjects":["B","other.>"]}`)
}

func TestAStreamIsNoWayToRenameWhatOneMayNotRead(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["$JS.API.>", "mine.>"], subscribe: ["_INBOX.>", "mine.>"]}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "KV_b", Subjects: []string{"$KV.b.>"}})
	u := connect(t, admin.srv, login("u"))
	u.expectCode(forbidden, "STREAM.UPDATE.KV_b", `{"subjects":["$KV.b.>"],"republish":{"dest":"mine.>"}}`)
	u.expectCode(forbidden, "STREAM.INFO.KV_b", `{"subjects_filter":">"}`)
	u.expectCode(forbidden, "STREAM.CREATE.T", `{"subjects":["theirs.>"],"subject_transform":{"src":"theirs.>","dest":"mine.>"}}`)
	u.expectCode(0, "STREAM.CREATE.T", `{"subjects":["mine.a.>"],"republish":{"src":"mine.a.>","dest":"mine.b.>"}}`)
	u.expectCode(forbidden, "STREAM.UPDATE.T", `{"subjects":["mine.a.>","theirs.>"],"republish":{"dest":"mine.b.>"}}`)
}

func TestAStoredMessageCannotCallTheAPI(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["$JS.>", "mine"], subscribe: ["_INBOX.>", "mine"]}`), login("admin"))
	secret := admin.stream(jetstream.StreamConfig{Name: "S"})
	u := connect(t, admin.srv, login("u"))
	const create = "$JS.API.CONSUMER.CREATE.S.C"
	passedOn := admin.listen(create)
	u.stream(jetstream.StreamConfig{Name: "M", Subjects: []string{"mine"}, AllowDirect: true, RePublish: &jetstream.RePublish{Source: "mine", Destination: create}})
	u.request("mine", `{"stream_name":"S","config":{"durable_name":"C","deliver_subject":"_INBOX.u"}}`)
	u.must(u.nc.PublishRequest("$JS.API.DIRECT.GET.M.mine", create, nil))
	admin.next(passedOn)
	admin.next(passedOn)
	admin.consumer("S", jetstream.ConsumerConfig{Durable: "later"})
	if _, err := secret.Consumer(admin.ctx, "C"); !errors.Is(err, jetstream.ErrConsumerNotFound) {
		t.Errorf("the consumer was made: %v", err)
	}
}

func TestAWaitingReaderGetsNothingFromSubjectsAddedLater(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: "$JS.>", subscribe: ["_INBOX.>", "open.>"]}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"open.>"}})
	u := connect(t, admin.srv, login("u"))
	u.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
	pulled, pushed := u.ask("$JS.API.CONSUMER.MSG.NEXT.S.C", "9"), u.listen(u.nc.NewInbox())
	u.expectCode(0, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{"deliver_subject":"`+pushed.Subject+`"}}`)
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"open.>", "secret.>"}})
	admin.publish("secret.a")
	for _, sub := range []*nats.Subscription{pulled, pushed} {
		if m := u.next(sub); m.Header.Get("Status") != "403" {
			t.Errorf("got %+v", m)
		}
	}
	if meta := admin.meta(admin.fetch(admin.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 1)[0]); meta.NumDelivered != 1 {
		t.Errorf("the withheld delivery counts: %+v", meta)
	}
}

func TestAPushConsumerKeepsItsCreatorsRightsAfterARestart(t *testing.T) {
	t.Parallel()
	const rules = `{publish: "$JS.>", subscribe: ["_INBOX.>", "open.>"]}`
	for name, heir := range map[string]string{"the same user": "u", "a renamed one": "v"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			admin := start(t, withUser(rules), login("admin"))
			admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"open.>"}})
			connect(t, admin.srv, login("u")).expectCode(0, "CONSUMER.CREATE.S.C", `{"stream_name":"S","config":{"durable_name":"C","deliver_subject":"_INBOX.c"}}`)
			admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"open.>", "secret.>"}})
			admin.publish("open.a", "secret.a")
			admin.must(admin.srv.Reconfigure(strings.Replace(withUser(rules), "user: u,", "user: "+heir+",", 1)))
			admin.srv.Restart()
			u := connect(t, admin.srv, login(heir))
			pushed := u.listen("_INBOX.c")
			if first, second := u.next(pushed), u.next(pushed); first.Subject != "open.a" || second.Header.Get("Status") != "403" {
				t.Errorf("got %+v and %+v", first, second)
			}
		})
	}
}

func TestAReloadReachesDeliveriesThatWereAskedForBefore(t *testing.T) {
	t.Parallel()
	wide := withUser(`{publish: "$JS.>", subscribe: ["_INBOX.>", "s.>"]}`)
	admin := start(t, wide, login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	u := connect(t, admin.srv, login("u"))
	u.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
	pulled, pushed := u.ask("$JS.API.CONSUMER.MSG.NEXT.S.C", "9"), u.listen(u.nc.NewInbox())
	u.expectCode(0, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{"ack_policy":"explicit","deliver_subject":"`+pushed.Subject+`"}}`)
	admin.must(admin.srv.Reconfigure(withUser(`{publish: "$JS.>", subscribe: ["_INBOX.>", "s.open"]}`)))
	admin.publish("s.secret")
	for _, sub := range []*nats.Subscription{pulled, pushed} {
		if m := u.next(sub); m.Header.Get("Status") != "403" {
			t.Errorf("got %+v", m)
		}
	}
	admin.must(admin.srv.Reconfigure(wide))
	if m := u.next(pushed); m.Subject != "s.secret" {
		t.Errorf("once it is allowed again, got %+v", m)
	}
}

func TestTheAPIThroughAnImport(t *testing.T) {
	t.Parallel()
	c := start(t, `jetstream: true
		accounts {
			JS { jetstream: true, exports: [{service: "$JS.API.>", response: stream}, {service: "$JS.ACK.>"}, {service: "s.>"}] }
			U { users: [{user: u, password: pw}], imports: [
				{service: {account: JS, subject: "$JS.API.>"}}, {service: {account: JS, subject: "$JS.ACK.>"}}, {service: {account: JS, subject: "s.>"}}] }
		}`, login("u"))
	s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Retention: jetstream.WorkQueuePolicy})
	c.publish("s.a", "s.b")
	for _, m := range c.fetch(c.consumer("S", jetstream.ConsumerConfig{Durable: "C", FilterSubject: "s.*"}), 2) {
		c.must(m.DoubleAck(c.ctx))
	}
	c.expectHeld(s)
}

// Whatever a user's subscribe rules, no way of asking gets them a message on a
// subject that they could not have subscribed to.
func TestNoCallGetsAUserAMessageTheyMayNotHave(t *testing.T) {
	t.Parallel()
	subjects := []string{"s.a", "s.b", "s.a.a", "s.a.b", "s.b.a", "old.a"}
	pattern := rapid.SampledFrom(append([]string{"s.>", "s.*", "s.a.>", "s.*.a", "*.a", "old.>"}, subjects...))
	admin := start(t, withUser("{}"), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>", "old.>"}})
	for _, s := range subjects {
		_, err := admin.js.Publish(admin.ctx, s, []byte("<"+s+">"))
		admin.must(err)
	}
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowDirect: true})

	handed, refused := 0, 0
	rapid.Check(t, func(rt *rapid.T) {
		allow, deny := rapid.SliceOfN(pattern, 0, 3).Draw(rt, "allow"), rapid.SliceOfN(pattern, 0, 2).Draw(rt, "deny")
		lists, err := json.Marshal(map[string][]string{"allow": append([]string{"_INBOX.>"}, allow...), "deny": append([]string{"x"}, deny...)})
		admin.must(errors.Join(err, admin.srv.Reconfigure(withUser(`{publish: "$JS.>", subscribe: `+strings.ReplaceAll(string(lists), `\u003e`, ">")+`}`))))
		u := connect(t, admin.srv, login("u"))
		defer u.nc.Close()

		filter, seq := pattern.Draw(rt, "filter"), rapid.IntRange(1, len(subjects)).Draw(rt, "seq")
		admin.consumer("S", jetstream.ConsumerConfig{Name: "theirs", FilterSubjects: strings.Fields(rapid.SampledFrom([]string{"", filter}).Draw(rt, "theirs")), MemoryStorage: true})
		defer func() { admin.must(admin.js.DeleteConsumer(admin.ctx, "S", "theirs")) }()
		got := slices.Concat(
			u.answers("$JS.API.STREAM.MSG.GET.S", fmt.Sprintf(`{"seq":%d}`, seq)),
			u.answers("$JS.API.STREAM.MSG.GET.S", fmt.Sprintf(`{"last_by_subj":%q}`, filter)),
			u.answers("$JS.d.API.DIRECT.GET.S."+filter, ""),
			u.answers("$JS.API.DIRECT.GET.S", fmt.Sprintf(`{"seq":%d,"next_by_subj":%q}`, seq, filter)),
			u.answers("$JS.API.DIRECT.GET.S", fmt.Sprintf(`{"seq":%d,"batch":9}`, seq)),
			u.answers("$JS.API.DIRECT.GET.S", fmt.Sprintf(`{"multi_last":[%q]}`, filter)),
			u.answers("$JS.API.CONSUMER.MSG.NEXT.S.theirs", `{"batch":2,"no_wait":true,"max_bytes":9999}`),
			u.answers("$JS.ACK.S.theirs.1.1.1.1.1", `+NXT {"batch":9,"no_wait":true}`),
			u.pushed(filter),
		)
		for _, s := range subjects {
			matches := func(p string) bool { return subject.Match(p, s) }
			switch may := slices.ContainsFunc(allow, matches) && !slices.ContainsFunc(deny, matches); {
			case !bytes.Contains(got, []byte("<"+s+">")):
				refused++
			case may:
				handed++
			default:
				rt.Fatalf("got the message on %s", s)
			}
		}
	})
	if handed == 0 || refused == 0 {
		t.Errorf("%d messages handed over and %d not: the test shows nothing", handed, refused)
	}
}

// answers returns the payloads that a request brings, up to the end of its batch.
func (c *client) answers(subject, body string) (payloads []byte) {
	for sub := c.ask(subject, body); ; {
		m := c.next(sub)
		var reply struct{ Message jsapi.StoredMsg }
		if json.Unmarshal(m.Data, &reply) == nil {
			return reply.Message.Data
		}
		if payloads = append(payloads, m.Data...); m.Header.Get("Status") != "" || m.Reply == "" && m.Header.Get("Nats-Num-Pending") == "" {
			return payloads
		}
	}
}

// pushed returns the payloads that a push consumer with the filter brings.
func (c *client) pushed(filter string) (payloads []byte) {
	sub := c.listen(c.nc.NewInbox())
	var info jsapi.ConsumerInfo
	config := fmt.Sprintf(`{"stream_name":"S","config":{"deliver_subject":%q,"filter_subject":%q}}`, sub.Subject, filter)
	c.must(json.Unmarshal(c.request("$JS.API.CONSUMER.CREATE.S", config).Data, &info))
	for range info.NumPending + info.Delivered.Consumer {
		payloads = append(payloads, c.next(sub).Data...)
	}
	return payloads
}

func TestARollUpOfAllNeedsRightsOnAll(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["s.mine", "t.>"], subscribe: "_INBOX.>"}`), login("admin"))
	s := admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, AllowRollup: true})
	admin.stream(jetstream.StreamConfig{Name: "T", Subjects: []string{"t.>"}, AllowRollup: true})
	admin.publish("s.theirs", "s.mine")
	u := connect(t, admin.srv, login("u"))
	rollUp := func(subject, what string) error {
		_, err := u.js.PublishMsg(u.ctx, &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Rollup": {what}}})
		return err
	}
	u.expectRefusal(forbidden, rollUp("s.mine", "ALL"))
	u.must(errors.Join(rollUp("s.mine", "sub"), rollUp("t.a", "all")))
	admin.expectHeld(s, 1, 3)
}

func TestOnlyTheSystemAccountPurgesAnAccount(t *testing.T) {
	t.Parallel()
	a := start(t, `jetstream: true, system_account: SYS
		accounts {
			A { jetstream: enabled, users: [{user: a, password: pw}] }
			B { jetstream: enabled, users: [{user: b, password: pw}] }
			SYS { users: [{user: sys, password: pw}] }
		}`, login("a"))
	b := connect(t, a.srv, login("b"))
	a.stream(jetstream.StreamConfig{Name: "S"})
	b.stream(jetstream.StreamConfig{Name: "S"})
	b.expectCode(forbidden, "ACCOUNT.PURGE.A", "")
	a.expectCode(0, "STREAM.INFO.S", "")
	connect(t, a.srv, login("sys")).expectCode(0, "ACCOUNT.PURGE.A", "")
	a.expectCode(10059, "STREAM.INFO.S", "")
	b.expectCode(0, "STREAM.INFO.S", "")
}

func TestOnlyAServiceImportReachesAnotherAccountsAPI(t *testing.T) {
	t.Parallel()
	a := start(t, `jetstream: true
		accounts {
			A { jetstream: true, users: [{user: a, password: pw}], exports: [{stream: ">"}, {service: echo}] }
			B { jetstream: true, users: [{user: b, password: pw}, {user: u, password: pw, permissions: {publish: echo}}]
			    imports: [{stream: {account: A, subject: "$JS.>"}}, {service: {account: A, subject: echo}}] }
		}`, login("a"))
	b := connect(t, a.srv, login("b"))
	kept := b.stream(jetstream.StreamConfig{Name: "S", Retention: jetstream.WorkQueuePolicy})
	b.publish("S")
	delivered := b.fetch(b.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 1)[0]

	// What A says to its own streams is not said to B's.
	a.must(a.nc.Publish(delivered.Reply(), nil))
	a.expectCode(10059, "STREAM.PURGE.S", "")
	// Nor does a service's answer call the API for a user who may not.
	echo, u := a.listen("echo"), connect(t, a.srv, login("u"))
	u.must(u.nc.PublishRequest("echo", "$JS.API.STREAM.PURGE.S", nil))
	a.must(errors.Join(a.next(echo).Respond(nil), a.nc.Flush()))

	b.publish("S", "S")
	b.expectHeld(kept, 1, 2, 3)
}
