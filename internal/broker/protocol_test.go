package broker_test

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/dotbus/dotbus/internal/servertest"
)

// pub returns commands that publish an empty message to each subject.
func pub(subjects ...string) string {
	return "PUB " + strings.Join(subjects, " 0\r\n\r\nPUB ") + " 0\r\n\r\n"
}

func errLine(text string) string { return "-ERR '" + text + "'" }

func publishDenied(subject string) string {
	return errLine(fmt.Sprintf("Permissions Violation for Publish to %q", subject))
}

func TestWildcardWalkthrough(t *testing.T) {
	s := servertest.Start(t, "")
	creates, us := s.Login(""), s.Login("")
	creates.Expect("SUB orders.*.create 1\r\n")
	us.Expect("SUB orders.us.> 1\r\n")
	s.Login("").Expect(pub("orders.us.create", "orders.eu.create", "orders.apac.create", "orders.us.ship", "orders.us.v2.create", "orders.create"))
	creates.Expect("", "MSG orders.us.create 1 0", "MSG orders.eu.create 1 0", "MSG orders.apac.create 1 0")
	us.Expect("", "MSG orders.us.create 1 0", "MSG orders.us.ship 1 0", "MSG orders.us.v2.create 1 0")
}

func TestFaultsThatCloseTheConnection(t *testing.T) {
	s := servertest.Start(t, "max_payload: 100")
	unknown, tooLarge := errLine("Unknown Protocol Operation"), errLine("Maximum Payload Violation")
	for input, want := range map[string]string{
		"PUB a -1\r\n":                         unknown,
		"PUB a 4294967297\r\n":                 tooLarge,
		"PUB a 99999999999999999999\r\n":       tooLarge,
		"PUB a 101\r\n":                        tooLarge,
		"HPUB a 20 10\r\n":                     unknown,
		"PUB a 2\r\nlonger\r\n":                unknown,
		"SUB " + strings.Repeat("a", 5000):     errLine("maximum control line exceeded"),
		"CONNECT {\r\n":                        "",
		"CONNECT {\"protocol\":2}\r\n":         errLine("invalid client protocol"),
		"CONNECT {\"no_responders\":true}\r\n": errLine("no responders requires headers support"),
		"CONNECT {\"verbose\":false}\r\nHPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n": "",
	} {
		c := s.Login("")
		c.Send(input)
		if got := c.Rest(); got != want {
			t.Errorf("%.60q: got %q, want %q", input, got, want)
		}
	}
	s.Login("").Expect("PUB a 100\r\n" + strings.Repeat("x", 100) + "\r\n")
}

func TestUntidyInput(t *testing.T) {
	c := servertest.Start(t, "").Login("")
	for _, b := range []byte("sub\ta  1\r\npub  a\tr 0\r\n\r\nPub a 6\r\nPING\r\n\r\n") {
		c.Send(string(b))
	}
	c.Expect("", "MSG a 1 r 0", "MSG a 1 6", "PING")
}

func TestSubjectsAreChecked(t *testing.T) {
	s := servertest.Start(t, "")
	c, invalid := s.Login(""), errLine("Invalid Subject")
	c.Expect("SUB a..b 1\r\nSUB a. 2\r\nSUB a.>.b 3\r\nSUB a* 4\r\n"+pub("ab", "a*"), invalid, invalid, invalid, "MSG a* 4 0")

	c.Expect("SUB > 5\r\nSUB > 6 7\r\n")
	refused := []string{"a.*", "a..b", "a.>", "$SYS.SERVER.x.SHUTDOWN", "$SYS.ACCOUNT.x.CONNECT"}
	for _, subject := range refused {
		if got := c.Do(pub(subject)); len(got) != 1 || !strings.HasPrefix(got[0], strings.TrimSuffix(publishDenied(subject), "'")) {
			t.Errorf("%s: got %q", subject, got)
		}
	}
	if stats := s.Broker().Stats(); stats.Malformed != 3 || stats.Denied != 2 {
		t.Errorf("counted %d malformed and %d denied", stats.Malformed, stats.Denied)
	}
	c.Expect("UNSUB 7\r\n"+pub("$JS.API.CONSUMER.CREATE.S.C.a.*"), "MSG $JS.API.CONSUMER.CREATE.S.C.a.* 5 0")
}

func TestConnectOptions(t *testing.T) {
	s := servertest.Start(t, "")
	plain := s.Dial() // no CONNECT at all: verbose, echoing, and without headers
	plain.Expect("SUB a 1\r\nSUB b 1\r\n", "+OK", "+OK")
	plain.Expect(pub("b"), "+OK")

	quiet := s.Dial()
	quiet.Expect(`CONNECT {"verbose":false,"echo":false,"headers":true}` + "\r\nSUB a 1\r\nSUB a q 2\r\nHPUB a 18 20\r\nNATS/1.0\r\nA: b\r\n\r\nhi\r\n")
	plain.Expect("", "MSG a 1 2", "hi")
}

func TestNoRespondersGoesToTheAskerAlone(t *testing.T) {
	s := servertest.Start(t, "")
	asker, other := s.Login(""), s.Login("")
	other.Expect("SUB inbox.* 1\r\n")
	asker.Expect("SUB inbox.* 1\r\n"+pub("nobody inbox.1"), "HMSG inbox.1 1 38 38", "NATS/1.0 503", "Nats-Subject: nobody")
	other.Expect("")
}

func TestAutoUnsubscribeIsExactUnderManyPublishers(t *testing.T) {
	s := servertest.Start(t, "")
	c := s.Login("")
	c.Expect("SUB a 1\r\nUNSUB 1 150\r\n")
	var publishers sync.WaitGroup
	for range 4 {
		p := s.Login("")
		publishers.Go(func() { p.Expect(strings.Repeat(pub("a"), 100)) })
	}
	publishers.Wait()
	c.Expect("", slices.Repeat([]string{"MSG a 1 0"}, 150)...)
	if n := s.Broker().Connections(false)[0].NumSubs; n != 0 {
		t.Errorf("%d subscriptions are left", n)
	}
}

func TestQueueGroupSpansPatternsAndSharesEvenly(t *testing.T) {
	s := servertest.Start(t, "")
	c := s.Login("")
	c.Expect("SUB a.b q 1\r\nSUB a.* q 2\r\nSUB a.b q 3\r\nSUB a.b other 4\r\nSUB a.b 5\r\n")
	got := map[string]int{}
	for _, line := range c.Do(strings.Repeat(pub("a.b"), 900)) {
		got[strings.Fields(line)[2]]++
	}
	if got["1"]+got["2"]+got["3"] != 900 || min(got["1"], got["2"], got["3"]) < 250 || got["4"] != 900 || got["5"] != 900 {
		t.Errorf("deliveries by sid: %v", got)
	}
}

func TestBeforeLogin(t *testing.T) {
	s := servertest.Start(t, `authorization { user: u, password: secret, timeout: 60 }`)
	refused := errLine("Authorization Violation")
	for input, want := range map[string]string{
		"PUB a 1000000\r\n": refused, // without waiting for the payload
		"SUB a 1\r\n":       refused,
		"PING\r\n":          refused,
		`CONNECT {"user":"u","pass":"wrong"}` + "\r\nSUB a 1\r\n": refused,
		"CONNECT " + strings.Repeat("x", 5000):                    errLine("maximum control line exceeded"),
	} {
		c := s.Dial()
		c.Send(input)
		if got := c.Rest(); got != want {
			t.Errorf("%.60q: got %q, want %q", input, got, want)
		}
	}
	s = servertest.Start(t, `authorization { user: u, password: secret, timeout: 0.05 }`)
	if got := s.Dial().Rest(); got != errLine("Authentication Timeout") {
		t.Errorf("a silent client got %q", got)
	}
}

func TestSilentClientGoesStale(t *testing.T) {
	s := servertest.Start(t, `ping_interval: "20ms", ping_max: 2`)
	if got, want := s.Dial().Rest(), "PING\r\nPING\r\n"+errLine("Stale Connection"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	if n := s.Broker().Stats().StaleConnections; n != 1 {
		t.Errorf("counted %d stale connections", n)
	}
}

func TestLimits(t *testing.T) {
	s := servertest.Start(t, `
		max_connections: 3
		max_subscriptions: 2
		accounts {
			A { users: [{user: a, password: secret}], limits { max_connections: 1, max_subscriptions: 1, max_payload: 5 } }
			B { users: [{user: b, password: secret}] }
		}`)
	a, b, tooMany := s.Login("a"), s.Login("b"), errLine("maximum subscriptions exceeded")
	a.Expect("SUB x 1\r\nSUB y 2\r\n", tooMany)
	b.Expect("SUB x 1\r\nSUB y 2\r\nSUB z 3\r\nUNSUB 1\r\nSUB z 3\r\n", tooMany)

	second := s.Dial()
	if got := s.Dial().Rest(); got != errLine("maximum connections exceeded") {
		t.Errorf("the fourth connection got %q", got)
	}
	second.Send(`CONNECT {"user":"a","pass":"secret"}` + "\r\n")
	if got := second.Rest(); got != errLine("maximum account active connections exceeded") {
		t.Errorf("the account's second connection got %q", got)
	}
	a.Send("PUB x 6\r\n")
	if got := a.Rest(); got != errLine("Maximum Payload Violation") {
		t.Errorf("a payload over the account's limit got %q", got)
	}
}

func TestFanOutKeepsOrderAmongOtherDeliveries(t *testing.T) {
	s := servertest.Start(t, "")
	c, other := s.Login(""), s.Login("")
	other.Expect("SUB wide 1\r\n")
	c.Expect("SUB wide 1\r\nUNSUB 1 3\r\nSUB narrow 2\r\nSUB work q 3\r\n"+pub("wide", "narrow", "work", "wide", "wide", "wide", "narrow")+"UNSUB 2\r\n"+pub("narrow"),
		"MSG wide 1 0", "MSG narrow 2 0", "MSG work 3 0", "MSG wide 1 0", "MSG wide 1 0", "MSG narrow 2 0")
	other.Expect("", slices.Repeat([]string{"MSG wide 1 0"}, 4)...)

	// More than fits the lanes at once, from one message and from many.
	var commands strings.Builder
	for sid := range 1000 {
		fmt.Fprintf(&commands, "SUB many s%d\r\n", sid)
	}
	var want []string
	for i := range 60 {
		payload := fmt.Sprint(i, strings.Repeat("x", 1000*(i%20/19)))
		fmt.Fprintf(&commands, "PUB many %d\r\n%s\r\n", len(payload), payload)
		want = append(want, slices.Repeat([]string{payload}, 1000)...)
	}
	got := slices.DeleteFunc(c.Do(commands.String()), func(line string) bool { return strings.HasPrefix(line, "MSG ") })
	if !slices.Equal(got, want) {
		t.Errorf("got %d payloads for %d, or in another order", len(got), len(want))
	}
}
