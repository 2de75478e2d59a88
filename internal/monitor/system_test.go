package monitor_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/servertest"
)

const teams = `
server_name: n1
server_tags: [eu]
http: "127.0.0.1:-1"
accounts {
  $SYS { users: [{user: sys, password: hunter2}] }
  A {
    users: [
      {user: a, password: hunter2}
      {user: limited, password: hunter2, permissions: {publish: {deny: "locked.>"}}}
    ]
    exports: [{stream: ">"}]
  }
  B { users: [{user: b, password: hunter2}], imports: [{stream: {account: A, subject: "$SYS.>"}}] }
}
`

func as(s *servertest.Server, user string) *nats.Conn {
	return s.Client(nats.UserInfo(user, "hunter2"), nats.Name(user+"-app"))
}

// document is a JSON reply, event or page.
type document struct {
	t    *testing.T
	text []byte
}

// get returns the value at a path of keys and indexes, as text. "#" is a list's length.
func (d document) get(path string) string {
	d.t.Helper()
	var node any
	decoder := json.NewDecoder(strings.NewReader(string(d.text)))
	decoder.UseNumber()
	if err := decoder.Decode(&node); err != nil {
		d.t.Fatalf("%v in %s", err, d.text)
	}
	for step := range strings.SplitSeq(path, ".") {
		list, _ := node.([]any)
		object, _ := node.(map[string]any)
		if i, err := strconv.Atoi(step); err == nil && i < len(list) {
			node = list[i]
		} else if node = object[step]; step == "#" {
			node = len(list)
		}
	}
	return fmt.Sprint(node)
}

// has checks pairs of path and value.
func (d document) has(pairs ...string) {
	d.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := d.get(pairs[i]); got != pairs[i+1] {
			d.t.Errorf("%s is %s, want %s, in %s", pairs[i], got, pairs[i+1], d.text)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func ask(t *testing.T, nc *nats.Conn, subject, body string) document {
	t.Helper()
	reply, err := nc.Request("$SYS.REQ."+subject, []byte(body), servertest.Patience)
	must(t, err)
	return document{t, reply.Data}
}

func unanswered(t *testing.T, nc *nats.Conn, subject string) {
	t.Helper()
	if _, err := nc.Request("$SYS.REQ."+subject, nil, servertest.Patience); !errors.Is(err, nats.ErrNoResponders) {
		t.Errorf("%s: got %v, want no responders", subject, err)
	}
}

func listen(t *testing.T, nc *nats.Conn, subject string) *nats.Subscription {
	t.Helper()
	sub, err := nc.SubscribeSync(subject)
	must(t, err)
	must(t, nc.Flush())
	return sub
}

func next(t *testing.T, sub *nats.Subscription) document {
	t.Helper()
	msg, err := sub.NextMsg(servertest.Patience)
	must(t, err)
	return document{t, msg.Data}
}

func TestSystemRequests(t *testing.T) {
	s := servertest.Start(t, teams)
	sys, a := as(s, "sys"), as(s, "a")
	listen(t, a, "orders.*")
	must(t, a.Publish("orders.new", []byte("12345")))
	must(t, a.Flush())

	ask(t, sys, "SERVER.PING", "").has("server.name", "n1", "statsz.connections", "2", "statsz.active_servers", "1")
	ask(t, sys, "SERVER."+s.ID()+".VARZ", "").has("data.server_id", s.ID(), "data.auth_required", "true", "data.max_payload", "1048576")
	ask(t, sys, "SERVER.PING.CONNZ", `{"acc": "A", "auth": true, "subscriptions": true}`).has(
		"data.total", "1", "data.connections.0.authorized_user", "a", "data.connections.0.in_bytes", "5",
		"data.connections.0.out_msgs", "1", "data.connections.0.subscriptions_list", "[orders.*]")
	ask(t, sys, "SERVER.PING.CONNZ", `{"filter_subject": "orders.x"}`).has("data.total", "1", "data.connections.0.name", "a-app")
	ask(t, sys, "SERVER.PING.CONNZ", `{"sort": "subs", "offset": 9223372036854775807}`).has("data.total", "2", "data.num_connections", "0")
	ask(t, sys, "ACCOUNT.A.SUBSZ", `{"subscriptions": true, "test": "orders.x"}`).has("data.total", "1", "data.subscriptions_list.0.msgs", "1")
	ask(t, sys, "ACCOUNT.B.INFO", "").has("data.imports.0.account", "A")
	ask(t, sys, "ACCOUNT.A.CONNS", "").has("conns", "1", "received.bytes", "5")
	ask(t, sys, "ACCOUNT.PING.STATZ", "").has("data.account_statz.#", "2")
	ask(t, sys, "ACCOUNT.X.INFO", "").has("error.code", "404")
	ask(t, sys, "SERVER.PING.CONNZ", `{"sort": "size"}`).has("error.code", "400")
	ask(t, sys, "SERVER.PING.VARZ", `[`).has("error.code", "400")
	ask(t, sys, "SERVER.PING.VARZ", strings.Repeat(" ", 100_000)).has("error.code", "413")
	unanswered(t, sys, "SERVER.OTHER.VARZ")
	unanswered(t, sys, "SERVER.PING.RELOAD")
}

func TestRequestsPickServers(t *testing.T) {
	sys := as(servertest.Start(t, teams), "sys")
	replies := listen(t, sys, "replies")
	for _, other := range []string{`{"server_name": "n2"}`, `{"server_name": "n", "exact_match": true}`, `{"tags": ["eu", "us"]}`, `{"cluster": "c"}`} {
		must(t, sys.PublishRequest("$SYS.REQ.SERVER.PING.VARZ", "replies", []byte(other)))
	}
	must(t, sys.PublishRequest("$SYS.REQ.SERVER.PING.IDZ", "replies", []byte(`{"server_name": "n", "tags": ["EU"]}`)))
	next(t, replies).has("name", "n1") // requests are answered in order, so the others got nothing
}

func TestAccountsSeeOnlyThemselves(t *testing.T) {
	s := servertest.Start(t, teams)
	as(s, "a")
	b := as(s, "b")
	ask(t, b, "SERVER.PING.CONNZ", `{"acc": "A", "state": 2}`).has("data.total", "1", "data.connections.0.name", "b-app")
	ask(t, b, "ACCOUNT.PING.STATZ", `{"accounts": ["A"]}`).has("data.account_statz.#", "1", "data.account_statz.0.acc", "B")
	ask(t, as(s, "limited"), "USER.INFO", "").has("data.user", "limited", "data.account", "A", "data.permissions.publish.deny", "[locked.>]")
	for _, subject := range []string{"SERVER.PING", "SERVER.PING.VARZ", "ACCOUNT.A.CONNZ", "SERVER." + s.ID() + ".RELOAD"} {
		unanswered(t, b, subject)
	}
}

func TestRepliesGoOnlyWhereTheAskerMayPublish(t *testing.T) {
	s := servertest.Start(t, teams)
	a, b, limited := as(s, "a"), as(s, "b"), as(s, "limited")
	inA, inB := listen(t, a, "locked.x"), listen(t, b, "locked.x") // B imports A's requests as a stream
	must(t, limited.PublishRequest("$SYS.REQ.ACCOUNT.PING.CONNZ", "locked.x", nil))
	ask(t, limited, "USER.INFO", "") // answered after the one above would have been
	for nc, sub := range map[*nats.Conn]*nats.Subscription{a: inA, b: inB} {
		must(t, nc.Publish("locked.x", []byte(`{"first": true}`)))
		next(t, sub).has("first", "true")
	}
}

func TestEvents(t *testing.T) {
	s := servertest.Start(t, teams)
	sys := as(s, "sys")
	ofA, ofServer := listen(t, sys, "$SYS.ACCOUNT.A.*"), listen(t, sys, "$SYS.SERVER.*.CLIENT.>")
	shutdown := make(chan *nats.Msg, 1)
	_, err := sys.ChanSubscribe("$SYS.SERVER.*.SHUTDOWN", shutdown)
	must(t, err)
	must(t, sys.Publish("$SYS.ACCOUNT.A.CONNECT", []byte(`{"type": "forged"}`)))
	must(t, sys.Flush())

	a := as(s, "a")
	next(t, ofA).has("type", "io.nats.server.advisory.v1.client_connect", "client.user", "a", "client.host", "127.0.0.1", "server.name", "n1")
	must(t, a.Publish("x", []byte("123")))
	must(t, a.Flush())
	id, _ := a.GetClientID()
	ask(t, sys, "SERVER."+s.ID()+".KICK", fmt.Sprintf(`{"cid": %d}`, id)).has("error", "<nil>")
	next(t, ofA).has("type", "io.nats.server.advisory.v1.client_disconnect", "sent.bytes", "3", "reason", "Kicked")
	ask(t, sys, "SERVER.PING.CONNZ", `{"state": 1}`).has("data.total", "1", "data.connections.0.reason", "Kicked")
	as(s, "a").Close()
	next(t, ofA).has("type", "io.nats.server.advisory.v1.client_connect")
	next(t, ofA).has("reason", "Client Closed")

	if _, err := nats.Connect(s.URL(), nats.UserInfo("a", "wrong"), nats.Timeout(servertest.Patience)); err == nil {
		t.Fatal("a wrong password was accepted")
	}
	next(t, ofServer).has("reason", "Authentication Failure")
	must(t, s.Shutdown())
	servertest.Eventually(t, "the shutdown is announced", func() bool { return len(shutdown) == 1 })
}

func TestWithoutLoginsEveryoneMayLook(t *testing.T) {
	s := servertest.Start(t, "")
	nc := s.Client()
	events, everything := listen(t, nc, "$SYS.ACCOUNT.*.CONNECT"), listen(t, nc, ">")
	s.Client(nats.Name("second"))
	for next(t, events).get("client.name") != "second" {
	}
	must(t, nc.Publish("x", []byte(`{"first": true}`)))
	next(t, everything).has("first", "true")
	must(t, everything.Unsubscribe())

	ask(t, nc, "SERVER.PING", "").has("statsz.connections", "2")
	ask(t, nc, "SERVER."+s.ID()+".RELOAD", "").has("error.code", "403")
}

func TestReloadByRequest(t *testing.T) {
	s := servertest.Start(t, teams)
	sys := as(s, "sys")
	reload := func(conf string) document {
		must(t, os.WriteFile(s.Options().File, []byte(conf), 0o600))
		return ask(t, sys, "SERVER."+s.ID()+".RELOAD", "")
	}
	var debug atomic.Bool // as the command line follows the log's settings
	s.FollowReloads(func(o *config.Options) (func(), error) { return func() { debug.Store(o.Log.Debug) }, nil })
	if reload(teams + "debug: true"); !debug.Load() {
		t.Error("the program around the server did not see the reload")
	}
	reload(strings.Replace(teams, "n1", "n2", 1)).has("error.description", "a change to server_name needs a restart")
	reload(strings.Replace(teams, "accounts {", "accounts { C { users: [{user: c, password: hunter2}] }", 1)).has("error", "<nil>")
	ask(t, as(s, "c"), "USER.INFO", "").has("data.account", "C")
}
