package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/servertest"
)

// withPermissions is a config in which u has the permissions and admin has all.
func withPermissions(permissions string) string {
	return `authorization { users: [{user: admin, password: secret}, {user: u, password: secret, permissions: {` + permissions + `}}] }`
}

func subscribeDenied(subject, tail string) string {
	return errLine(fmt.Sprintf("Permissions Violation for Subscription to %q%s", subject, tail))
}

func TestDenyFiltersAnOverlappingSubscription(t *testing.T) {
	s := servertest.Start(t, withPermissions(`subscribe: {deny: "*.secret"}`))
	u := s.Login("u")
	u.Expect("SUB foo.* 1\r\n")
	s.Login("admin").Expect(pub("foo.secret", "foo.ok"))
	u.Expect("", "MSG foo.ok 1 0")
}

func TestAllowMustContainTheSubscription(t *testing.T) {
	s := servertest.Start(t, withPermissions(`subscribe: "a.*"`))
	u := s.Login("u")
	u.Expect("SUB a.> 1\r\n", subscribeDenied("a.>", ""))
	s.Login("admin").Expect(pub("a.b.c"))
	u.Expect("")
}

func TestQueueRuleCannotCancelADeny(t *testing.T) {
	s := servertest.Start(t, withPermissions(`subscribe: {deny: ["admin.>", "> blocked"]}`))
	u, admin := s.Login("u"), s.Login("admin")
	u.Expect("SUB admin.x g 1\r\nSUB > g 2\r\n", subscribeDenied("admin.x", ` using queue "g"`))
	// The member that may have the messages gets all of them.
	admin.Expect("SUB admin.x g 1\r\n"+pub("admin.x", "admin.x", "other"), "MSG admin.x 1 0", "MSG admin.x 1 0")
	u.Expect("", "MSG other 2 0")
}

func TestAllowResponses(t *testing.T) {
	s := servertest.Start(t, withPermissions(`subscribe: "ask", allow_responses: {max: 1, expires: "1h"}`))
	service, asker := s.Login("u"), s.Login("admin")
	service.Expect("SUB ask 1\r\n")
	asker.Expect("SUB inbox.* 1\r\n" + pub("ask inbox.1"))
	service.Expect(pub("inbox.1", "inbox.1", "inbox.2"), "MSG ask 1 inbox.1 0", publishDenied("inbox.1"), publishDenied("inbox.2"))
	asker.Expect(pub("ask $JS.ACK.S.C.1"), "MSG inbox.1 1 0", errLine(`Permissions Violation for Publish with Reply of "$JS.ACK.S.C.1"`))

	if err := s.Reconfigure(withPermissions(`subscribe: "ask", allow_responses: {expires: "1ms"}`)); err != nil {
		t.Fatal(err)
	}
	asker.Expect(pub("ask inbox.3"))
	time.Sleep(5 * time.Millisecond)
	service.Expect(pub("inbox.3"), "MSG ask 1 inbox.3 0", publishDenied("inbox.3"))
}

func TestReloadReachesLiveConnections(t *testing.T) {
	s := servertest.Start(t, `authorization { users: [
		{user: admin, password: secret}, {user: u, password: secret}, {user: gone, password: secret}
	]}`)
	admin, u, gone := s.Login("admin"), s.Login("u"), s.Login("gone")
	u.Expect("SUB a.* 1\r\nSUB a.* q 2\r\nSUB a.secret 3\r\n" + pub("b"))
	if err := s.Reconfigure(withPermissions(`subscribe: {deny: "a.secret"}, publish: {deny: "b"}`)); err != nil {
		t.Fatal(err)
	}
	admin.Expect(pub("a.secret", "a.ok"))
	u.Expect(pub("b"), subscribeDenied("a.secret", ` (sid "3")`), "MSG a.ok 1 0", "MSG a.ok 2 0", publishDenied("b"))
	if got := gone.Rest(); got != errLine("Authorization Violation") {
		t.Errorf("the removed user got %q", got)
	}

	if err := s.Reconfigure(withPermissions(``) + "\nserver_name: other"); err == nil {
		t.Fatal("a reload changed the server's name")
	}
	u.Expect(pub("b"), publishDenied("b"))

	if err := s.Reconfigure(withPermissions(``)); err != nil {
		t.Fatal(err)
	}
	u.Expect(pub("b", "a.secret"), "MSG a.secret 1 0", "MSG a.secret 2 0")
}

func TestSecondConnectCannotChangeAccount(t *testing.T) {
	s := servertest.Start(t, `accounts { A { users: [{user: a, password: secret}] }, B { users: [{user: b, password: secret}] } }`)
	c := s.Login("a")
	c.Expect("SUB x 1\r\n")
	s.Login("b").Expect(pub("x"))
	c.Send(`CONNECT {"user":"b","pass":"secret"}` + "\r\n")
	if got := c.Rest(); got != errLine("Authorization Violation") {
		t.Errorf("got %q", got)
	}
}

func sharing(export, imports string) string {
	return `accounts {
		A { users: [{user: a, password: secret}], exports: [` + export + `] }
		B { users: [{user: b, password: secret}], imports: [` + imports + `] }
	}`
}

func TestServiceImport(t *testing.T) {
	for response, answers := range map[string]int{"singleton": 1, "stream": 2} {
		s := servertest.Start(t, sharing(`{service: "calc.*", response: `+response+`}`, `{service: {account: A, subject: "calc.*"}, to: "do.*"}`))
		service, asker := s.Login("a"), s.Login("b")
		asker.Expect("SUB inbox 1\r\n"+pub("do.sum inbox"), "HMSG inbox 1 38 38", "NATS/1.0 503", "Nats-Subject: do.sum")
		service.Expect("SUB calc.* 1\r\n")
		asker.Expect(pub("do.sum inbox"))
		request := strings.Fields(service.Line())
		if request[1] != "calc.sum" || !s.Broker().Account("A").HasInterest([]byte(request[3])) {
			t.Fatalf("the service got %q", request)
		}
		service.Expect(pub("inbox", request[3], request[3], request[3][:len(request[3])-1]+"x"))
		asker.Expect("", slices.Repeat([]string{"MSG inbox 1 0"}, answers)...)
	}
}

func TestShownSubjectSurvivesAServiceImport(t *testing.T) {
	s := servertest.Start(t, sharing(`{service: next}`, `{service: {account: A, subject: next}, to: pull}`))
	a := s.Broker().Account("A")
	subscribe(t, a, "next", broker.ReceiverFunc(func(b *broker.Batch, m *broker.Message) {
		subject, reply := m.Written()
		about := fmt.Appendf(nil, "%v %s %s %s", m.Imported, m.Origin.Account.Name(), subject, reply)
		b.Publish(a, &broker.Message{Subject: m.Reply, Shown: []byte("stored"), Reply: []byte("$JS.ACK.1"), Payload: about})
	}))
	s.Login("b").Expect("SUB inbox 1\r\n"+pub("pull inbox"), "MSG stored 1 $JS.ACK.1 17", "true B pull inbox")
}

func TestReloadChangesImports(t *testing.T) {
	const export, imports = `{stream: "news.>"}`, `{stream: {account: A, subject: "news.>"}, prefix: a}`
	s := servertest.Start(t, sharing(export, ""))
	from, to := s.Login("a"), s.Login("b")
	to.Expect("SUB > 1\r\n")
	watch := s.Broker().Account("A").WatchInterest("news.x", "", func() {})
	for _, imports := range []string{imports, imports, ""} {
		if err := s.Reconfigure(sharing(export, imports)); err != nil {
			t.Fatal(err)
		}
		from.Expect(pub("news.x"))
		got := to.Do("")
		if imported := imports != ""; watch.Present() != imported || slices.Equal(got, []string{"MSG a.news.x 1 0"}) != imported {
			t.Fatalf("with %q: got %q, and interest is %v", imports, got, watch.Present())
		}
	}
}

func TestCopiesComeOnceAndNeverChain(t *testing.T) {
	s := servertest.Start(t, `mappings {
		"orders.*":    [{destination: "orders.v1.{{wildcard(1)}}", copy: true}]
		"orders.v1.*": [{destination: "orders.{{wildcard(1)}}", copy: true}]
	}`)
	stream := new(sink)
	subscribe(t, global(s), "orders.created", stream)
	subscribe(t, global(s), "orders.v1.created", stream)
	c := s.Login("")
	c.Expect("SUB orders.created old\r\nSUB orders.v1.created new\r\nSUB orders.> both\r\nSUB orders.* q group\r\nSUB orders.v1.* q group2\r\n")
	for subject, want := range map[string]string{
		"orders.created":    "MSG orders.created both 0,MSG orders.created group 0,MSG orders.created old 0,MSG orders.v1.created new 0",
		"orders.v1.created": "MSG orders.created old 0,MSG orders.v1.created both 0,MSG orders.v1.created group2 0,MSG orders.v1.created new 0",
	} {
		if got := strings.Join(slices.Sorted(slices.Values(c.Do(pub(subject)))), ","); got != want {
			t.Errorf("%s:\n got %s\nwant %s", subject, got, want)
		}
	}
	if n := stream.messages.Load(); n != 2 {
		t.Errorf("a receiver on both subjects got %d messages for 2", n)
	}
}

func TestWeights(t *testing.T) {
	c := servertest.Start(t, `mappings { a: [{destination: b, weight: 60%}, {destination: c, weight: 10%}, {destination: d, weight: 25%, copy: true}] }`).Login("")
	got := map[string]int{}
	for _, line := range c.Do("SUB a 1\r\nSUB b 2\r\nSUB c 3\r\nSUB d 4\r\n" + strings.Repeat(pub("a"), 10_000)) {
		got[strings.Fields(line)[1]]++
	}
	for subject, want := range map[string]int{"a": 3000, "b": 6000, "c": 1000, "d": 2500} {
		if off := got[subject] - want; max(off, -off) > 400 || got["a"]+got["b"]+got["c"] != 10_000 { // eight standard deviations
			t.Fatalf("deliveries by subject: %v", got)
		}
	}
}

func TestPermissionsJudgeTheMappedSubject(t *testing.T) {
	s := servertest.Start(t, withPermissions(`publish: {allow: ["a", "new.*", "kept"], deny: ["old.denied", "secret"]}`)+`
		mappings { a: b, "old.*": "new.$1", kept: [{destination: unlisted, copy: true}, {destination: secret, copy: true}] }`)
	admin := s.Login("admin")
	admin.Expect("SUB b 1\r\nSUB new.* 2\r\nSUB unlisted 3\r\nSUB secret 4\r\n")
	s.Login("u").Expect(pub("a", "old.x", "old.denied", "kept"), publishDenied("b"), publishDenied("old.denied"), publishDenied("secret"))
	admin.Expect("", "MSG new.x 2 0", "MSG unlisted 3 0")
}

func TestCopiesComeOnceOnAnotherNode(t *testing.T) {
	nodes := servertest.StartCluster(t, 2, `mappings { "orders.*": [{destination: "orders.v1.$1", copy: true}] }`)
	far, stream := nodes[1].Login(""), new(sink)
	subscribe(t, global(nodes[1]), "orders.created", stream)
	subscribe(t, global(nodes[1]), "orders.v1.created", stream)
	far.Expect("SUB orders.> both\r\nSUB orders.v1.* new\r\nSUB end end\r\n")
	servertest.Eventually(t, "interest has spread", func() bool { return global(nodes[0]).HasInterest([]byte("end")) })
	nodes[0].Login("").Expect(pub("orders.created", "end"))
	for _, want := range []string{"MSG orders.created both 0", "", "MSG orders.v1.created new 0", "", "MSG end end 0"} {
		if got := far.Line(); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	if n := stream.messages.Load(); n != 1 {
		t.Errorf("a receiver on both subjects got %d messages", n)
	}
}

func TestFirstMappingWrittenApplies(t *testing.T) {
	c := servertest.Start(t, `mappings { "a.*": first, "a.b": second, "c.d": first, "c.*": second }`).Login("")
	c.Expect("SUB * 1\r\n"+pub("a.b", "c.e", "c.d"), "MSG first 1 0", "MSG second 1 0", "MSG first 1 0")
}

func TestServicesChainAndStreamsDoNot(t *testing.T) {
	s := servertest.Start(t, `accounts {
		A { users: [{user: a, password: secret}], exports: [{stream: news}, {service: ask}], mappings { ask: asked } }
		B { exports: [{stream: news}, {service: ask}], imports: [{stream: {account: A, subject: news}}, {service: {account: A, subject: ask}}] }
		C { users: [{user: c, password: secret}], imports: [{stream: {account: B, subject: news}}, {service: {account: B, subject: ask}}] }
	}`)
	a, c := s.Login("a"), s.Login("c")
	a.Expect("SUB asked 1\r\n")
	if !s.Broker().Account("C").HasInterest([]byte("ask")) {
		t.Error("the service's interest is not seen")
	}
	c.Expect("SUB news 1\r\nSUB inbox 2\r\n" + pub("ask inbox"))
	a.Expect(pub("news", strings.Fields(a.Line())[3]))
	c.Expect("", "MSG inbox 2 0")
}
