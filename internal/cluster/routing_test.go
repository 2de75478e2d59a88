package cluster_test

import (
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func waitInterest(t *testing.T, s *servertest.Server, account, subject string, want bool) {
	t.Helper()
	servertest.Eventually(t, fmt.Sprintf("interest in %s on %s is %v", subject, s.Name(), want), func() bool {
		return s.Broker().Account(account).HasInterest([]byte(subject)) == want
	})
}

// settle waits until all that nc has subscribed to so far is known on s.
func settle(t *testing.T, nc *nats.Conn, s *servertest.Server) {
	t.Helper()
	marker := nats.NewInbox()
	must(nc.SubscribeSync(marker))
	waitInterest(t, s, config.GlobalAccount, marker, true)
}

func TestAMessageCrossesALinkOnceAndOnlyToInterest(t *testing.T) {
	c := servertest.StartCluster(t, 3, "")
	listener := c[1].Client()
	var subs []*nats.Subscription
	for _, pattern := range []string{"orders.us.create", "orders.*.create", "orders.>"} {
		subs = append(subs, must(listener.SubscribeSync(pattern)))
	}
	subs = append(subs, must(listener.QueueSubscribeSync("orders.>", "workers")))
	settle(t, listener, c[2])

	talker := c[2].Client()
	_ = talker.Publish("unheard", nil)
	_ = talker.PublishMsg(&nats.Msg{Subject: "orders.us.create", Reply: "r", Header: nats.Header{"K": {"v"}}, Data: []byte("hi")})
	for _, sub := range subs {
		if m := must(sub.NextMsg(servertest.Patience)); string(m.Data) != "hi" || m.Reply != "r" || m.Header.Get("K") != "v" {
			t.Errorf("%s got %+v", sub.Subject, m)
		}
	}
	for _, p := range c[2].Mesh().Peers() {
		if want := map[string]int64{"n1": 0, "n2": 1}[p.Name]; p.Out.Msgs != want {
			t.Errorf("%d messages went to %s, want %d", p.Out.Msgs, p.Name, want)
		}
	}
	listener.Close()
	waitInterest(t, c[2], config.GlobalAccount, "orders.us.create", false)
}

func TestRequestsCrossNodes(t *testing.T) {
	c := servertest.StartCluster(t, 2, "")
	service := c[0].Client()
	must(service.Subscribe("echo", func(m *nats.Msg) { _ = m.Respond(m.Data) }))
	settle(t, service, c[1])
	// A new inbox for each request: its subscription must arrive before the request does.
	caller := c[1].Client(nats.UseOldRequestStyle())
	for _, size := range []int{0, 1, 700, 1 << 20} {
		for range 20 {
			if m := must(caller.Request("echo", make([]byte, size), servertest.Patience)); len(m.Data) != size {
				t.Fatalf("got %d bytes of %d", len(m.Data), size)
			}
		}
	}
	_ = c[0].Shutdown()
	waitInterest(t, c[1], config.GlobalAccount, "echo", false)
	if _, err := caller.Request("echo", nil, servertest.Patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("got %v, want no responders", err)
	}
}

func TestQueueGroupsPreferLocalMembersAndWeighTheRest(t *testing.T) {
	c := servertest.StartCluster(t, 3, "")
	var got [3]atomic.Int64
	join := func(node, members int) {
		nc := c[node].Client()
		for range members {
			must(nc.QueueSubscribe("jobs", "workers", func(*nats.Msg) { got[node].Add(1) }))
		}
		settle(t, nc, c[0])
	}
	talker, sent := c[0].Client(), int64(0)
	publish := func(n int64) {
		for range n {
			_ = talker.Publish("jobs", nil)
		}
		sent += n
		servertest.Eventually(t, "all are delivered", func() bool { return got[0].Load()+got[1].Load()+got[2].Load() == sent })
	}
	join(1, 1)
	join(2, 3)
	publish(4000)
	if n := got[1].Load(); n < 800 || n > 1200 {
		t.Errorf("the node with one member of four got %d of 4000", n)
	}
	join(0, 1)
	publish(100)
	if n := got[0].Load(); n != 100 {
		t.Errorf("the local member got %d of 100", n)
	}
}

const twoAccounts = `accounts {
	A { users: [{user: a, password: secret}], exports: [{service: "time"}, {stream: "news.>"}] }
	B { users: [{user: b, password: secret}], imports: [
		{service: {account: A, subject: "time"}}, {stream: {account: A, subject: "news.>"}, prefix: a}] }
	%s
}`

func TestAccountsAndImportsHoldAcrossNodes(t *testing.T) {
	c := servertest.StartCluster(t, 2, fmt.Sprintf(twoAccounts, ""))
	a, b := c[0].Client(nats.UserInfo("a", "secret")), c[1].Client(nats.UserInfo("b", "secret"))
	all := must(b.SubscribeSync(">"))
	must(a.Subscribe("time", func(m *nats.Msg) { _ = m.Respond([]byte("noon")) }))
	waitInterest(t, c[0], "B", "anything", true)
	waitInterest(t, c[1], "A", "time", true)

	for _, subject := range []string{"private", "news.one", "news.two"} {
		_ = a.Publish(subject, nil)
	}
	for _, want := range []string{"a.news.one", "a.news.two"} {
		if m := must(all.NextMsg(servertest.Patience)); m.Subject != want {
			t.Errorf("got %s, want %s", m.Subject, want)
		}
	}
	_ = all.Unsubscribe()
	if m := must(b.Request("time", nil, servertest.Patience)); string(m.Data) != "noon" {
		t.Errorf("got %q", m.Data)
	}
}

func TestInterestWaitsForAnAccountThatAReloadBrings(t *testing.T) {
	c := servertest.StartCluster(t, 2, fmt.Sprintf(twoAccounts, ""))
	withC := fmt.Sprintf(twoAccounts, "C { users: [{user: c, password: secret}] }")
	if err := c[0].Reconfigure(c.NodeConfig(0, withC, "")); err != nil {
		t.Fatal(err)
	}
	nc := c[0].Client(nats.UserInfo("c", "secret"))
	must(nc.SubscribeSync("early"))
	_ = nc.Flush()
	must(c[0].Client(nats.UserInfo("a", "secret")).SubscribeSync("marker"))
	waitInterest(t, c[1], "A", "marker", true)
	if err := c[1].Reconfigure(c.NodeConfig(1, withC, "")); err != nil {
		t.Fatal(err)
	}
	waitInterest(t, c[1], "C", "early", true)
}

func TestASlowSubscriberOnAnotherNodeLosesNothing(t *testing.T) {
	c := servertest.StartCluster(t, 2, "max_pending: 48MB")
	slow := c[1].Login("")
	slow.Expect("SUB flood 1\r\n")
	waitInterest(t, c[0], config.GlobalAccount, "flood", true)

	const messages, size = 2400, 64 << 10 // three times max_pending
	talker, sent := c[0].Client(), make(chan struct{})
	go func() {
		defer close(sent)
		for range messages {
			_ = talker.Publish("flood", make([]byte, size))
		}
	}()
	defer func() { <-sent }()
	frame := fmt.Sprintf("MSG flood 1 %d\r\n%s\r\n", size, make([]byte, size))
	slow.ReadSlowly(strings.Repeat(frame, 4), messages/4, 3*time.Millisecond)
}

func TestClientsLearnOfNodesAndForgetALameDuck(t *testing.T) {
	c := servertest.StartCluster(t, 3, "")
	nc := c[0].Client()
	knows := func(s *servertest.Server) bool { return strings.Contains(strings.Join(nc.Servers(), " "), s.URL()) }
	servertest.Eventually(t, "the client knows every node", func() bool { return knows(c[1]) && knows(c[2]) })
	c[2].Client()
	c[2].LameDuck()
	servertest.Eventually(t, "the client forgets the lame duck", func() bool { return !knows(c[2]) })
}
