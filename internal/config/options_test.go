package config

import (
	"crypto/tls"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/certtest"
)

const everything = `
server_name: n1
listen: "[::1]:5000"
http { port: 9000, user: ops, password: pw, base_path: "bus/" }
jetstream { store_dir: /data, domain: hub, sync_interval: always, limits { max_ack_pending: 10 } }
cluster { name: c, port: 7000, routes: [localhost, "nats://u:p@127.0.0.1:7001"] }
websocket { port: 8080, no_tls: true, allowed_origins: "https://example.com/" }
system_account: SYS
mappings { "old.*": [{dest: "new.{{wildcard(1)}}", copy: true}, {dest: "canary.$1", weight: 10%}] }
accounts {
  SYS {}
  A {
    jetstream { max_mem: 0, max_streams: 3, max_consumers: 0 }
    limits { max_conn: 5, max_subs: -1 }
    default_permissions { publish: [] }
    users: [
      {user: a1, password: x}
      {user: a2, password: x, permissions: {subscribe: {deny: "jobs.>  slow"}, allow_responses: {max: 2, expires: 1m}}}
    ]
    exports: [{stream: "events.>", accounts: [B]}, {service: "rpc.*.*", response: stream}]
  }
  B {
    imports: [
      {stream: {account: A, subject: "events.eu.*"}, prefix: a}
      {service: {account: A, subject: "rpc.*.*"}, to: "call.$2.$1"}
    ]
  }
}`

func TestEverything(t *testing.T) {
	o := mustParse(t, everything)
	equal(t, "listen", o.Listen.String(), "[::1]:5000")
	equal(t, "http", o.HTTP.Listen.String()+o.HTTP.BasePath, "[::1]:9000/bus")
	equal(t, "jetstream", o.JetStream, JetStream{Enabled: true, StoreDir: "/data", MaxMemory: -1, MaxStore: -1, Domain: "hub", MaxAckPending: 10})
	equal(t, "routes", fmt.Sprint(o.Cluster.Routes), "[nats://localhost:6222 nats://u:p@127.0.0.1:7001]")
	equal(t, "origins", o.WebSocket.AllowedOrigins, []string{"https://example.com"})
	equal(t, "users", o.Users, []auth.User{
		{Name: "a1", Password: "x", Account: "A", Permissions: &auth.Permissions{Publish: &auth.Rules{HasAllow: true}}},
		{Name: "a2", Password: "x", Account: "A", Permissions: &auth.Permissions{
			Subscribe: &auth.Rules{Deny: []string{"jobs.> slow"}},
			Responses: &auth.Responses{Max: 2, Expires: time.Minute},
		}},
	})

	quota := unlimitedQuota()
	quota.MaxMemory, quota.MaxStreams = 0, 3
	equal(t, "quota", o.Account("A").JetStream, quota)
	equal(t, "limits", o.Account("A").Limits, AccountLimits{MaxConnections: 5})
	equal(t, "streams beside other accounts", o.Account(GlobalAccount).JetStream, nil)

	var mapped []string
	for _, dest := range o.Account(GlobalAccount).Mappings[0].Destinations {
		to, _ := dest.Transform.Apply("old.x")
		mapped = append(mapped, fmt.Sprint(to, " ", dest.Weight, dest.Copy))
	}
	equal(t, "mapping", mapped, []string{"new.x 100 true", "canary.x 10 false"})

	stream, service := o.Account("B").Imports[0], o.Account("B").Imports[1]
	local, _ := stream.Transform.Apply("events.eu.x")
	equal(t, "stream import", stream.Local+" "+local, "a.events.eu.* a.events.eu.x")
	remote, _ := service.Transform.Apply("call.x.y")
	equal(t, "service import", service.Local+" "+remote, "call.*.* rpc.y.x")
	equal(t, "terms of the export", fmt.Sprint(service.ManyResponses, service.ResponseThreshold), "true 2m0s")
}

func TestWithoutAFile(t *testing.T) {
	o, err := Load("", nil)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "listeners", fmt.Sprint(o.listeners()), "[127.0.0.1:4222 <nil> 127.0.0.1:8222 <nil>]")
	equal(t, "store", o.JetStream.StoreDir, "./dotbus-data")
	equal(t, "quota", o.Account(GlobalAccount).JetStream, unlimitedQuota())
}

func TestListenersOpenOnlyWithALoginOrAnAddress(t *testing.T) {
	const (
		others = "http_port: 2\nwebsocket { port: 3, no_tls: true }\ncluster { port: 4 }\nport: 1\n"
		login  = "authorization { user: a, password: b }\n"
		closed = "[127.0.0.1:1 127.0.0.1:3 127.0.0.1:2 127.0.0.1:4]"
	)
	for text, want := range map[string]string{
		"":                        closed,
		login + "no_auth_user: a": closed,
		"accounts { $SYS { users: [{user: s, password: s}] } }": closed,
		login:           "[0.0.0.0:1 0.0.0.0:3 127.0.0.1:2 127.0.0.1:4]",
		"host: 0.0.0.0": "[0.0.0.0:1 127.0.0.1:3 127.0.0.1:2 127.0.0.1:4]",
		"cluster { port: 4, authorization { user: a, password: b } }": "[127.0.0.1:1 127.0.0.1:3 127.0.0.1:2 0.0.0.0:4]",
		"http { port: 2, user: a, password: b }":                      "[127.0.0.1:1 127.0.0.1:3 0.0.0.0:2 127.0.0.1:4]",
	} {
		equal(t, text, fmt.Sprint(mustParse(t, others+text).listeners()), want)
	}
}

func TestSystemLoginAloneLetsClientsIn(t *testing.T) {
	const system = "accounts { $SYS { users: [{user: s, password: s}] } }\n"
	equal(t, "alone", mustParse(t, system).NoAuthUser, AnonymousUser)
	equal(t, "with authorization", mustParse(t, system+"authorization { timeout: 1 }").NoAuthUser, "")
}

func TestOverrideComesBeforeTheRules(t *testing.T) {
	o, err := Parse("port: 1", func(o *Options) {
		o.Listen.Port, o.JetStream.Enabled = 2, true
		o.Users = []auth.User{{Name: "a", Password: "b"}}
	})
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "listen", o.Listen.String(), "0.0.0.0:2")
	equal(t, "account", o.Users[0].Account, GlobalAccount)
	equal(t, "quota", o.Account(GlobalAccount).JetStream, unlimitedQuota())
}

func TestRefusals(t *testing.T) {
	imports := func(exports, imports string) string {
		return "accounts { A { exports: [" + exports + "] }, B { imports: [" + imports + "] }, C {} }"
	}
	for text, want := range map[string]string{
		"leafnodes { port: 7422 }":                  `"leafnodes" is not supported`,
		"syslog: true":                              `"syslog" is not supported`,
		"client_advertise: 'nats://a'":              "host or host:port",
		"authorization { token: $2a$11$cut }":       "config:1:24: token: ",
		"port: 70000":                               "a port from 1 to 65535",
		"host: 'a:1'":                               "without a port",
		"max_payload: 128MB":                        "may not exceed max_pending",
		"lame_duck_duration: 5s":                    "must be shorter",
		"store_dir: a\njetstream { store: b }":      "already set at config:1:12",
		"websocket { port: 80 }":                    "no_tls: true",
		"websocket { no_tls: true }":                "needs a port",
		"http { user: a }":                          "both a user and a password",
		"https_port: 8443":                          "top-level tls block",
		"tls { cert_file: a }":                      "both cert_file and key_file",
		"system_account: S":                         "not listed under accounts",
		"accounts { $G {} }":                        "reserved",
		"accounts { $SYS { jetstream: on } }":       "cannot have jetstream",
		"authorization { token: '' }":               "not empty",
		"authorization { password: a }":             "no user",
		"authorization { token: a, user: b }":       "cannot be combined",
		"authorization { permissions { pub: a } }":  "it has none",
		"authorization { users: [{password: a}] }":  "needs a name",
		"cluster { routes: [a] }":                   "routes need a cluster port",
		"cluster { port: 1, routes: [a.example] }":  "would bind loopback",
		"mappings { a: [{dest: b}, {dest: c}] }":    "add up to 200%",
		"mappings { a: [{dest: a, weight: 50}] }":   "never drops",
		"mappings { a: 'b.$1' }":                    `cannot map "a" to "b.$1"`,
		"mappings { a..b: c }":                      "not a valid subject",
		imports("{stream: a, service: a}", ""):      "exactly one of",
		imports("{stream: a, response: chunk}", ""): "only a service",
		imports("{stream: a, accounts: [X]}", ""):   `no account "X"`,

		imports("{stream: a.*}", "{stream: {account: A, subject: a.>}}"):                               "does not export",
		imports("{stream: a}", "{service: {account: A, subject: a}}"):                                  "does not export",
		imports("{stream: a, accounts: []}", "{stream: {account: A, subject: a}}"):                     "does not export",
		imports("{stream: a.>}, {stream: a.b, accounts: [C]}", "{stream: {account: A, subject: a.b}}"): "does not export",
		imports("{stream: a.*}", "{stream: {account: A, subject: a.*}, to: b}"):                        "cannot import",
		"authorization { users: [{user: a, password: b}] }\naccounts { A { users: [{user: a}] } }":     "listed twice",
		"authorization { users: [{user: a, permissions: {publish: 'a q'}}] }":                          "not a valid subject",
		"authorization { user: a, password: b }\ncluster { listen: '0.0.0.0:6222' }":                   "go around that",
	} {
		_, err := Parse(text, nil)
		wantError(t, err, want)
	}
	mustParse(t, "syslog: false\nprof_port: 0\nhttps_port: 0\njetstream { strict: true }")
	mustParse(t, `server_name: "", log_file: "", jetstream { domain: "" }`)
}

func TestTLS(t *testing.T) {
	files := certtest.NewAuthority().Files(t)
	o := mustParse(t, `
		tls { verify: true, min_version: "1.3", handshake_first: auto, `+files+` }
		https_port: 8443
		cluster { port: 6222, tls { `+files+` } }`)
	equal(t, "client", o.TLS.Config.ClientAuth, tls.RequireAndVerifyClientCert)
	equal(t, "cluster", o.Cluster.TLS.Config.ClientAuth, tls.RequireAndVerifyClientCert)
	equal(t, "https", o.HTTP.TLS.Config.ClientAuth, tls.NoClientCert)
	equal(t, "version", o.TLS.Config.MinVersion, tls.VersionTLS13)
	equal(t, "fallback", o.TLS.HandshakeFallback, autoHandshakeFallback)
	equal(t, "a verified certificate is a login", fmt.Sprint(o.listeners()), "[0.0.0.0:4222 <nil> 127.0.0.1:8443 0.0.0.0:6222]")
}

func TestReload(t *testing.T) {
	const login = "authorization { user: a, password: b }"
	reload := func(from, to string) (*Options, error) {
		path := writeFiles(t, "a.conf", from)
		o, err := Load(path, func(o *Options) { o.Listen.Port = 1 })
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(to), 0o600); err != nil {
			t.Fatal(err)
		}
		return o.Reload()
	}
	next, err := reload("port: 2", "port: 3\n"+login)
	if err != nil {
		t.Fatal(err)
	}
	equal(t, "listener", next.Listen.String(), "127.0.0.1:1")
	equal(t, "users", len(next.Users), 1)

	_, err = reload(login, "")
	wantError(t, err, "follows whether there are logins")
	_, err = reload("server_name: a", "server_name: b\nhttp: 8222")
	wantError(t, err, "a change to server_name, http.listen needs a restart")
	_, err = reload("", "prot: 1")
	wantError(t, err, "a.conf:1:1: unknown key")
}

func BenchmarkParse(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		var text strings.Builder
		text.WriteString("accounts {\n")
		for i := range n {
			fmt.Fprintf(&text, "A%d { users: [{user: u%[1]d, password: p, permissions: {publish: a.>}}] }\n", i)
		}
		text.WriteString("}")
		b.Run(fmt.Sprint(n, "-accounts"), func(b *testing.B) {
			for b.Loop() {
				if _, err := Parse(text.String(), nil); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
