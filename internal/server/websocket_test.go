package server_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/certtest"
	"github.com/dotbus/dotbus/internal/servertest"
)

func webSocketBlock(more string) string {
	return "websocket {\nport: -1\nhandshake_timeout: 20\n" + more + "\n}\n"
}

func TestWebSocketClients(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority()
	for block, options := range map[string][]nats.Option{
		"no_tls: true":                    {nats.Compression(true)},
		"no_tls: true, compression: true": {nats.Compression(true)},
		tlsBlock(t, ca, "verify: true"):   {nats.Secure(ca.Config(ca.Issue("page")))},
	} {
		s := servertest.Start(t, webSocketBlock("host: 127.0.0.1\n"+block))
		if _, err := echoesThrough(t, s.WebSocketURL(), options...); err != nil {
			t.Errorf("%s: %v", block, err)
		}
	}
}

func TestWebSocketIsNoWayAroundALogin(t *testing.T) {
	t.Parallel()
	s := servertest.Start(t, tlsBlock(t, certtest.NewAuthority(), "verify_and_map: true")+
		webSocketBlock("host: 127.0.0.1, no_tls: true")+`authorization { users: [
			{user: "CN=worker"}
			{user: backend, password: secret, allowed_connection_types: [STANDARD]}
			{user: page, password: secret}
		] }`)
	for login, want := range map[[2]string]bool{{}: false, {"CN=worker"}: false, {"backend", "secret"}: false, {"page", "secret"}: true} {
		if _, err := echoesThrough(t, s.WebSocketURL(), nats.UserInfo(login[0], login[1])); (err == nil) != want {
			t.Errorf("%s: %v", login[0], err)
		}
	}
}

func TestWebSocketOrigins(t *testing.T) {
	t.Parallel()
	for block, origins := range map[string]map[string]bool{
		"":                  {"": true, "http://localhost:3000": true, "https://example.com": false, "null": false},
		"host: 127.0.0.1":   {"https://example.com": false, "http://localhost:3000": true},
		"same_origin: true": {"SELF": true, "http://127.0.0.1:1": false},
		`allowed_origins: ["https://app.example.com"]`: {
			"https://APP.example.com:443": true, "http://app.example.com": false, "https://app.example.com.example.org": false,
		},
	} {
		url := servertest.Start(t, webSocketBlock("no_tls: true\n"+block)).WebSocketURL()
		for origin, want := range origins {
			header := http.Header{"Origin": {strings.Replace(origin, "SELF", "http"+url[len("ws"):], 1)}}
			conn, response, err := websocket.Dial(t.Context(), url, &websocket.DialOptions{HTTPHeader: header}) //nolint:bodyclose // Dial does
			if err == nil {
				_ = conn.CloseNow()
			}
			if response == nil || (response.StatusCode != http.StatusForbidden) != want {
				t.Errorf("%q from %q: %v", block, origin, err)
			}
		}
	}
}

func TestOnlyASecretLetsAnyPageIn(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority()
	browser := &http.Client{Transport: &http.Transport{TLSClientConfig: ca.Config(ca.Issue("page"))}}
	defer browser.CloseIdleConnections()
	const password = "authorization { users: [{user: page, password: secret}] }\n"
	plain := webSocketBlock("host: 127.0.0.1, no_tls: true")
	secure := func(how string) string { return webSocketBlock("host: 127.0.0.1\n" + tlsBlock(t, ca, how)) }
	for conf, want := range map[string]bool{
		plain + password:                        true,
		plain + password + "no_auth_user: page": false,
		secure("verify: true") + password:       true,
		secure("verify_and_map: true") + `authorization { users: [{user: "CN=page"}] }`: false,
	} {
		options := &websocket.DialOptions{HTTPClient: browser, HTTPHeader: http.Header{"Origin": {"https://example.com"}}}
		conn, response, err := websocket.Dial(t.Context(), servertest.Start(t, conf).WebSocketURL(), options) //nolint:bodyclose // Dial does
		if err == nil {
			_ = conn.CloseNow()
		}
		if response == nil || (response.StatusCode != http.StatusForbidden) != want {
			t.Errorf("%s: %v", conf, err)
		}
	}
}

func TestWebSocketMessagesMayBeTextAndCutAnywhere(t *testing.T) {
	t.Parallel()
	conn, _, err := websocket.Dial(t.Context(), servertest.Start(t, webSocketBlock("no_tls: true")).WebSocketURL(), nil) //nolint:bodyclose // Dial does
	if err != nil {
		t.Fatal(err)
	}
	defer conn.CloseNow() //nolint:errcheck // the test is over
	for _, piece := range []string{"CONNECT {}\r\nSUB a 1\r\nPU", "", "B a 2\r\nh", "i\r\n"} {
		if err := conn.Write(t.Context(), websocket.MessageText, []byte(piece)); err != nil {
			t.Fatal(err)
		}
	}
	for got := ""; !strings.Contains(got, "MSG a 1 2\r\nhi\r\n"); {
		_, data, err := conn.Read(t.Context())
		if got += string(data); err != nil {
			t.Fatalf("got %q, %v", got, err)
		}
	}
}
