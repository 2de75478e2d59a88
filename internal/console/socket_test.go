package console_test

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/certtest"
	"github.com/dotbus/dotbus/internal/servertest"
)

const (
	open     = "http: \"127.0.0.1:-1\"\njetstream: true\n"
	accounts = open + `accounts {
  SHOP { jetstream: true, users: [
    {user: ada, password: secret}
    {user: intern, password: secret, permissions: {publish: "public.>", subscribe: ["public.>", "_INTERN.>"]}}
    {user: embedded, password: secret, allowed_connection_types: [IN_PROCESS]}
  ]}
  BANK { jetstream: true, users: [{user: bob, password: secret}] }
}`
)

type fields = map[string]any

type frame struct {
	ID     int
	Result json.RawMessage
	Error  struct{ Kind, Message string }
}

// page speaks to the console as its scripts do.
type page struct {
	t       *testing.T
	ctx     context.Context //nolint:containedctx // the test's
	socket  *websocket.Conn
	welcome frame
	lastID  int
}

func dialPage(t *testing.T, s *servertest.Server, login fields, options *websocket.DialOptions) *page {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 3*servertest.Patience)
	t.Cleanup(cancel)
	socket, _, err := websocket.Dial(ctx, s.ConsoleURL()+"socket", options) //nolint:bodyclose // the socket owns it
	must(t, err)
	t.Cleanup(func() { _ = socket.CloseNow() })
	socket.SetReadLimit(-1)
	p := &page{t: t, ctx: ctx, socket: socket}
	must(t, wsjson.Write(ctx, socket, login))
	p.welcome = p.await(0)
	return p
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (p *page) await(id int) frame {
	p.t.Helper()
	for {
		var f frame
		if must(p.t, wsjson.Read(p.ctx, p.socket, &f)); f.ID == id {
			return f
		}
	}
}

func (p *page) call(op, subject, body string) frame {
	p.t.Helper()
	p.lastID++
	must(p.t, wsjson.Write(p.ctx, p.socket, fields{"id": p.lastID, "op": op, "subject": subject, "body": body}))
	return p.await(p.lastID)
}

func (p *page) ticket() string {
	var w struct{ Ticket string }
	must(p.t, json.Unmarshal(p.welcome.Result, &w))
	return w.Ticket
}

func TestBrowsersFindThePageUnderAStrictPolicy(t *testing.T) {
	s := servertest.Start(t, open+"http_base_path: /bus")
	request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, s.MonitorURL()+"/", nil)
	request.Header.Set("Accept", "text/html")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	policy := response.Header.Get("Content-Security-Policy")
	if response.StatusCode != http.StatusOK || response.Request.URL.Path != "/bus/console/" ||
		!strings.Contains(policy, "default-src 'none'") || strings.Contains(policy, "unsafe") {
		t.Errorf("%s at %s, under %q", response.Status, response.Request.URL, policy)
	}
}

func TestOtherSitesAreRefused(t *testing.T) {
	s := servertest.Start(t, open)
	for name, options := range map[string]*websocket.DialOptions{
		"another site":   {HTTPHeader: http.Header{"Origin": {"http://shop.example"}}},
		"another port":   {HTTPHeader: http.Header{"Origin": {"http://127.0.0.1:1"}}},
		"a sandbox":      {HTTPHeader: http.Header{"Origin": {"null"}}},
		"a rebound name": {HTTPHeader: http.Header{"Origin": {"http://shop.example"}}, Host: "shop.example"},
	} {
		_, response, err := websocket.Dial(t.Context(), s.ConsoleURL()+"socket", options) //nolint:bodyclose // Dial has
		if err == nil || response.StatusCode != http.StatusForbidden {
			t.Errorf("%s: %v", name, err)
		}
	}
	proxied := dialPage(t, s, nil, &websocket.DialOptions{HTTPHeader: http.Header{"X-Forwarded-For": {"192.0.2.1"}}})
	if !strings.Contains(proxied.welcome.Error.Message, "own machine") {
		t.Errorf("through a proxy, with no login: %+v", proxied.welcome)
	}
}

func TestLogin(t *testing.T) {
	s := servertest.Start(t, accounts)
	ada := dialPage(t, s, fields{"user": "ada", "password": "secret"}, nil)
	for _, c := range []struct {
		login fields
		want  string
	}{
		{nil, "login_needed"},
		{fields{"ticket": "bm90IG91cnM="}, "login_needed"},
		{fields{"user": "ada", "password": "wrong"}, "wrong_login"},
		{fields{"user": "embedded", "password": "secret"}, "wrong_login"},
		{fields{"ticket": ada.ticket()}, ""},
	} {
		if got := dialPage(t, s, c.login, nil).welcome.Error; got.Kind != c.want || (got.Message == "") != (c.want == "") {
			t.Errorf("%v: got %+v, want %q", c.login, got, c.want)
		}
	}

	must(t, s.Reconfigure(strings.Replace(accounts, "ada, password: secret", "ada, password: changed", 1)))
	if _, _, err := ada.socket.Read(ada.ctx); err == nil || ada.ctx.Err() != nil {
		t.Errorf("the page outlived its password: %v", err)
	}
	if got := dialPage(t, s, fields{"ticket": ada.ticket()}, nil).welcome.Error; got.Kind != "wrong_login" {
		t.Errorf("the ticket outlived its password: %+v", got)
	}
}

func TestHalfALoginIsNoWayToTheGuest(t *testing.T) {
	s := servertest.Start(t, accounts+"\nno_auth_user: ada")
	proxied := &websocket.DialOptions{HTTPHeader: http.Header{"X-Forwarded-For": {"192.0.2.1"}}}
	for _, login := range []fields{nil, {"password": "x"}, {"token": "x"}, {"user": "ada"}, {"user": " "}, {"inbox": "x"}} {
		if got := dialPage(t, s, login, proxied).welcome; got.Result != nil {
			t.Errorf("%v is let in from afar", login)
		}
	}
}

func TestATokenLogsInToAServerWithTLS(t *testing.T) {
	s := servertest.Start(t, open+"authorization { token: secret }\ntls { "+certtest.NewAuthority().Files(t)+" }")
	p := dialPage(t, s, fields{"token": "secret"}, nil)
	if p.welcome.Result == nil || p.call("ask", "$JS.API.INFO", "").Result == nil {
		t.Errorf("%+v", p.welcome)
	}
}

func TestAPageHasItsUsersAccountAndPermissions(t *testing.T) {
	s := servertest.Start(t, accounts)
	as := func(user, inbox string) *page {
		return dialPage(t, s, fields{"user": user, "password": "secret", "inbox": inbox}, nil)
	}
	ada, bob, intern := as("ada", ""), as("bob", ""), as("intern", "_INTERN")
	ada.call("ask", "$JS.API.STREAM.CREATE.ORDERS", `{"name":"ORDERS","subjects":["public.orders"]}`)
	for p, want := range map[*page]bool{ada: true, bob: false} {
		if got := p.call("ask", "$JS.API.STREAM.NAMES", ""); got.Result == nil || strings.Contains(string(got.Result), "ORDERS") != want {
			t.Errorf("streams: %s %v", got.Result, got.Error)
		}
	}
	for _, c := range []struct{ op, subject, want string }{
		{"ask", "$JS.API.STREAM.DELETE.ORDERS", "denied"},
		{"publish", "private.a", "denied"},
		{"publish", "private.a", "denied"},
		{"tail", "private.>", "denied"},
		{"request", "public.nobody", "no_responders"},
		{"request", "public.orders", ""},
		{"publish", "public.a", ""},
	} {
		if got := intern.call(c.op, c.subject, "x").Error; got.Kind != c.want || (got.Message == "") != (c.want == "") {
			t.Errorf("%s %s: got %+v, want %q", c.op, c.subject, got, c.want)
		}
	}
	if got := as("intern", "").call("request", "public.orders", "").Error; got.Kind != "denied" {
		t.Errorf("with an inbox that is not allowed: %+v", got)
	}
}

func TestBadCallsAreRefusedAndThePageGoesOn(t *testing.T) {
	p := dialPage(t, servertest.Start(t, open), nil, nil)
	for _, c := range [][4]string{
		{"publish", "a b", "", "not a subject"},
		{"publish", "a\r\nPUB b 0", "", "not a subject"},
		{"request", "a.*", "", "not a subject"},
		{"publish", strings.Repeat("a", 5000), "", "too long"},
		{"tail", "a.>.b", "", "not a pattern"},
		{"tail", strings.Repeat("a", 5000), "", "too long"},
		{"publish", "a", strings.Repeat("x", 1<<20+1), "maximum payload"},
		{"dance", "a", "", "unknown operation"},
	} {
		if got := p.call(c[0], c[1], c[2]).Error.Message; !strings.Contains(got, c[3]) {
			t.Errorf("%s %.20q: got %.100q, want %q", c[0], c[1], got, c[3])
		}
	}
}

type sample struct {
	Messages []struct{ Subject string }
	Sampled  bool
}

func (p *page) sample() (s sample) {
	p.t.Helper()
	must(p.t, json.Unmarshal(p.await(p.lastID).Result, &s))
	return s
}

func TestATailShowsATrickleWholeAndSamplesAFlood(t *testing.T) {
	s := servertest.Start(t, open)
	p, nc := dialPage(t, s, nil, nil), s.Client()
	p.call("tail", "t.>", "")
	send := func(subject string, n int) {
		for range n {
			must(t, nc.Publish(subject, nil))
		}
		must(t, nc.Flush())
	}
	for range 4 { // more in all than one round's allowance
		send("t.trickle", 20)
		for got := 0; got < 20; {
			next := p.sample()
			if got += len(next.Messages); next.Sampled {
				t.Fatal("a trickle was sampled")
			}
		}
	}

	const flood = 100_000
	send("t.flood", flood)
	for sampled := false; !sampled; {
		sampled = p.sample().Sampled
	}
	if sent := s.Broker().Stats().Out.Msgs; sent >= flood {
		t.Errorf("the broker sent the tail %d messages of a flood of %d", sent, flood)
	}
	servertest.Eventually(t, "the tail listens again", func() bool {
		_, err := nc.Request("t.after", nil, 50*time.Millisecond)
		return err == nats.ErrTimeout //nolint:errorlint // it is returned bare
	})
}

func TestConnectionsAreSearchedByTheServer(t *testing.T) {
	s := servertest.Start(t, open)
	s.Client(nats.Name("Billing"))
	got := string(dialPage(t, s, nil, nil).call("ask_all", "$SYS.REQ.SERVER.PING.CONNZ", `{"search":"bILL"}`).Result)
	if !strings.Contains(got, `"total":1,`) || !strings.Contains(got, "Billing") {
		t.Error(got)
	}
}
