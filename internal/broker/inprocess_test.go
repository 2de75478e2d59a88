package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/servertest"
)

func global(s *servertest.Server) *broker.Account { return s.Broker().Account(config.GlobalAccount) }

func await[T any](t *testing.T, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(servertest.Patience):
		panic("nothing came in " + t.Name())
	}
}

func subscribe(t *testing.T, a *broker.Account, pattern string, r broker.Receiver) *broker.Subscription {
	t.Helper()
	sub, err := a.Subscribe(pattern, r)
	if err != nil {
		t.Fatal(err)
	}
	return sub
}

func on(subject string) *broker.Message { return &broker.Message{Subject: []byte(subject)} }

func TestReceiverMayUseTheBroker(t *testing.T) {
	s := servertest.Start(t, `authorization { user: u, password: secret }`)
	a := global(s)
	subscribe(t, a, "ask", broker.ReceiverFunc(func(b *broker.Batch, m *broker.Message) {
		subscribe(t, a, "other", broker.ReceiverFunc(nil)).Unsubscribe()
		for i := range 200 { // more subjects than a batch remembers
			b.Publish(a, on(fmt.Sprint("unheard.", i)))
		}
		b.Publish(a, &broker.Message{Subject: m.Reply, Shown: []byte("stored"), Payload: []byte(m.Origin.User)})
	}))
	subscribe(t, a, "decline", broker.ReceiverFunc(func(b *broker.Batch, _ *broker.Message) { b.Decline() }))
	c := s.Login("u")
	c.Expect("SUB inbox q 1\r\nSUB ask 2\r\n"+pub("ask inbox"), "MSG stored 1 1", "u", "MSG ask 2 inbox 0")
	c.Expect(pub("decline inbox"), "HMSG inbox 1 39 39", "NATS/1.0 503", "Nats-Subject: decline")
}

func TestReceiversThatAnswerEachOtherAreStopped(t *testing.T) {
	s := servertest.Start(t, "")
	a := global(s)
	subscribe(t, a, "loop", broker.ReceiverFunc(func(b *broker.Batch, m *broker.Message) { b.Publish(a, m) }))
	a.Publish(on("loop"))
	if n := s.Broker().Stats().Looped; n != 1 {
		t.Errorf("counted %d loops", n)
	}
}

// sink counts messages and batches, and holds publishers back until open is closed.
type sink struct {
	messages, batches atomic.Int64
	open              chan struct{}
}

func (s *sink) Deliver(b *broker.Batch, _ *broker.Message) {
	s.messages.Add(1)
	b.AtEnd(s)
}

func (s *sink) EndBatch(b *broker.Batch) {
	s.batches.Add(1)
	b.Hold(s.open)
}

func TestFinishersRunOncePerBatch(t *testing.T) {
	s := servertest.Start(t, "")
	sinks := make([]sink, 20)
	for i := range sinks {
		subscribe(t, global(s), "a", &sinks[i])
	}
	b := s.Broker().NewBatch()
	for range 2 {
		for range 5 {
			b.Publish(global(s), on("a"))
		}
		b.Flush()
	}
	for i := range sinks {
		if m, b := sinks[i].messages.Load(), sinks[i].batches.Load(); m != 10 || b != 2 {
			t.Errorf("receiver %d saw %d messages in %d batches", i, m, b)
		}
	}
}

func TestHoldStopsOnlyThePublisher(t *testing.T) {
	s := servertest.Start(t, "")
	stream := &sink{open: make(chan struct{})}
	subscribe(t, global(s), "a", stream)
	held, other := s.Login(""), s.Login("")
	held.Send(pub("a"))
	servertest.Eventually(t, "the batch ends", func() bool { return stream.batches.Load() == 1 })
	held.Send(pub("a"))
	for range 20 {
		other.Expect("")
	}
	if n := stream.messages.Load(); n != 1 {
		t.Fatalf("%d messages came while the publisher was held", n)
	}
	close(stream.open)
	held.Expect("")
	if n := stream.messages.Load(); n != 2 {
		t.Fatalf("%d messages came in all", n)
	}
}

func TestWatchInterest(t *testing.T) {
	s := servertest.Start(t, `accounts {
		A { users: [{user: a, password: secret}], exports: [{stream: "out.>"}] }
		B { users: [{user: b, password: secret}], imports: [{stream: {account: A, subject: "out.>"}, prefix: from}] }
	}`)
	a := s.Broker().Account("A")
	changes := make(chan struct{}, 10)
	anyone := a.WatchInterest("out.x", "", func() { changes <- struct{}{} })
	group := a.WatchInterest("out.x", "q", func() {})
	check := func(wantAnyone, wantGroup bool) {
		t.Helper()
		if anyone.Present() != wantAnyone || a.HasInterest([]byte("out.x")) != wantAnyone || group.Present() != wantGroup {
			t.Fatalf("interest is %v, and %v in the group", anyone.Present(), group.Present())
		}
	}
	check(false, false)
	near, far := s.Login("a"), s.Login("b")
	near.Expect("SUB out.* 1\r\n")
	check(true, false)
	far.Expect("SUB from.out.x q 1\r\n")
	near.Expect("UNSUB 1\r\n")
	check(true, true)
	await(t, changes)
	_ = far.Close()
	await(t, changes)
	servertest.Eventually(t, "the group has gone", func() bool { return !group.Present() })

	anyone.Stop()
	near.Expect("SUB out.x 1\r\n")
	if len(changes) > 0 {
		t.Error("a call came without a change, or after Stop")
	}
}

func TestMayReplyTo(t *testing.T) {
	s := servertest.Start(t, `authorization { users: [
		{user: u, password: secret, permissions: {publish: ["api", "open"]}}
		{user: other, password: secret}
	]}`)
	origins := make(chan *broker.Origin, 1)
	subscribe(t, global(s), "api", broker.ReceiverFunc(func(_ *broker.Batch, m *broker.Message) { origins <- m.Origin }))
	s.Login("other").Expect("SUB locked.> 1\r\nSUB _INBOX.> 2\r\n")
	s.Login("u").Expect("SUB _INBOX.u.* 1\r\nSUB mine 2\r\nSUB locked.x 3\r\n" + pub("api"))
	origin := await(t, origins)
	for reply, want := range map[string]bool{"open": true, "_INBOX.u.1": true, "mine": true, "_INBOX.other.1": false, "locked.x": false, "unheard": false} {
		if got := origin.MayReplyTo([]byte(reply)); got != want {
			t.Errorf("%s: got %v", reply, got)
		}
	}
}

type link struct{ got []string }

func (l *link) Forward(_ *broker.Batch, _ *broker.Account, m *broker.Message, queues []string) {
	l.got = append(l.got, fmt.Sprint(string(m.Subject), slices.Sorted(slices.Values(queues))))
}

func TestLinksGetAMessageOnce(t *testing.T) {
	s := servertest.Start(t, "")
	a, far, c := global(s), new(link), s.Login("")
	for _, sub := range [][2]string{{"a.b", ""}, {"a.*", ""}, {"a.b", "q"}, {"a.b", "r"}, {"a.b", "near"}} {
		if _, err := a.SubscribeRemote(far, sub[0], sub[1]); err != nil {
			t.Fatal(err)
		}
	}
	c.Expect("SUB a.b near 1\r\n")
	a.Publish(on("a.b"))
	a.Publish(on("a.c"))
	c.Expect("", "MSG a.b 1 0")

	b := s.Broker().NewBatch()
	b.PublishRemote(a, on("a.b"), []string{"q"})
	b.PublishRemote(a, on("a.b"), []string{"near"})
	b.Close()
	c.Expect("", "MSG a.b 1 0")
	if got := strings.Join(far.got, " "); got != "a.b[q r] a.c[]" {
		t.Errorf("the link got %s", got)
	}
}

func TestObserveAndEvents(t *testing.T) {
	s := servertest.Start(t, `accounts { A { users: [{user: a, password: secret}] } }`)
	events, seen := make(chan broker.Event, 10), make(chan string, 10)
	s.Broker().OnEvent(func(e broker.Event) { events <- e })
	c := s.Login("a")
	c.Expect("SUB before q 1\r\n")
	stop := s.Broker().Account("A").Observe(func(pattern, queue string, delta int) {
		if !strings.HasPrefix(pattern, "$") {
			seen <- fmt.Sprint(pattern, "/", queue, delta)
		}
	})
	defer stop()
	c.Expect("SUB after 2\r\nPUB after 2\r\nhi\r\nUNSUB 2\r\n", "MSG after 2 2", "hi")
	_ = c.Close()
	for _, want := range []string{"before/q1", "after/1", "after/-1", "before/q-1"} {
		if got := await(t, seen); got != want {
			t.Errorf("observed %s, want %s", got, want)
		}
	}
	one := broker.Count{Msgs: 1, Bytes: 2}
	if first, last := await(t, events), await(t, events); first.Kind != broker.Connected || last.Kind != broker.Disconnected ||
		last.Conn.User != "a" || last.Conn.Traffic != (broker.Traffic{In: one, Out: one}) {
		t.Errorf("got %+v, then %+v", first, last)
	}
	if got := s.Broker().Stats().In; got != one {
		t.Errorf("the totals lost a closed connection: %+v", got)
	}
	s.Dial().Send("CONNECT {}\r\n")
	if e := await(t, events); e.Kind != broker.AuthFailed {
		t.Errorf("got %+v", e)
	}
}

func TestSystemEventsWithoutLogins(t *testing.T) {
	s := servertest.Start(t, "")
	c := s.Login("")
	c.Expect("SUB > 1\r\nSUB *.SERVER.> q 2\r\nSUB $SYS.SERVER.x.> 3\r\n")
	s.Broker().SystemAccount().Publish(on("$SYS.SERVER.x.STATSZ"))
	c.Expect("", "MSG $SYS.SERVER.x.STATSZ 3 0")
}

func TestGroupWhoseMembersAreReplacedDuringADelivery(t *testing.T) {
	a, successor := global(servertest.Start(t, "")), new(sink)
	join := func(r broker.Receiver) *broker.Subscription {
		sub, err := a.SubscribeWith(broker.SubscribeOptions{Subject: "work", Queue: "q"}, r)
		if err != nil {
			t.Fatal(err)
		}
		return sub
	}
	first := join(new(sink))
	subscribe(t, a, "work", broker.ReceiverFunc(func(*broker.Batch, *broker.Message) { // runs before groups are served
		join(successor)
		first.Unsubscribe()
	}))
	if res := a.Publish(on("work")); res.Receivers != 2 || successor.messages.Load() != 1 {
		t.Errorf("%d got it, and the new member %d times", res.Receivers, successor.messages.Load())
	}
}
