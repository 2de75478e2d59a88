package server_test

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/certtest"
	"github.com/dotbus/dotbus/internal/servertest"
)

// echoesThrough connects, and sends itself a message larger than any buffer on the way.
func echoesThrough(t *testing.T, url string, options ...nats.Option) (*nats.Conn, error) {
	t.Helper()
	nc, err := nats.Connect(url, append(options, nats.NoReconnect(), nats.Timeout(servertest.Patience))...)
	if err != nil {
		return nil, err
	}
	t.Cleanup(nc.Close)
	inbox, payload := nats.NewInbox(), bytes.Repeat([]byte("0123456789"), 70_000)
	sub, err := nc.SubscribeSync(inbox)
	if err != nil {
		t.Fatal(err)
	}
	if err := nc.Publish(inbox, payload); err != nil {
		t.Fatal(err)
	}
	if m, err := sub.NextMsg(servertest.Patience); err != nil || !bytes.Equal(m.Data, payload) {
		t.Fatalf("the message did not come back whole: %v", err)
	}
	return nc, nil
}

func tlsBlock(t *testing.T, ca *certtest.Authority, more string) string {
	t.Helper()
	return "tls {\n" + ca.Files(t) + "timeout: 20\n" + more + "\n}\n"
}

func TestWhoGetsThroughTLS(t *testing.T) {
	t.Parallel()
	ca := certtest.NewAuthority()
	var (
		trusting = nats.Secure(ca.Config())
		worker   = nats.Secure(ca.Config(ca.Issue("worker")))
		stranger = nats.Secure(ca.Config(ca.Issue("stranger")))
		forger   = nats.Secure(ca.Config(certtest.NewAuthority().Issue("worker")))
		first    = nats.TLSHandshakeFirst()
	)
	type clients [][]nats.Option
	for name, c := range map[string]struct {
		block, rest string
		in, out     clients
	}{
		"after INFO":    {in: clients{{trusting}}, out: clients{{}}},
		"first":         {block: "handshake_first: true", in: clients{{trusting, first}}},
		"fallback":      {block: `handshake_first: "10ms"`, in: clients{{trusting}}},
		"long fallback": {block: `handshake_first: "20s"`, in: clients{{trusting, first}}},
		"optional":      {rest: "allow_non_tls: true", in: clients{{trusting}, {}}},
		"mutual":        {block: "verify: true", in: clients{{worker}, {stranger}}, out: clients{{trusting}, {forger}}},
		"mapped": {
			block: "verify_and_map: true", rest: "allow_non_tls: true\n" + `authorization { users: [{user: "CN=worker"}] }`,
			in: clients{{worker}}, out: clients{{stranger}, {forger}, {nats.UserInfo("CN=worker", "")}},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url := "nats://" + servertest.Start(t, tlsBlock(t, ca, c.block)+c.rest).Addr().String()
			for i, options := range append(c.in, c.out...) {
				if _, err := echoesThrough(t, url, options...); (err == nil) != (i < len(c.in)) {
					t.Errorf("client %d: %v", i, err)
				}
			}
		})
	}
}

func TestClientsThatSkipTheHandshakeAreClosed(t *testing.T) {
	t.Parallel()
	files := certtest.NewAuthority().Files(t)
	for _, c := range []struct{ timeout, sends, gets string }{
		{"20", "CONNECT {}\r\nPING\r\n", "-ERR 'Secure Connection - TLS Required'\r\n"},
		{"0.05", "", ""},
		{"0.05", "\x16\x03\x01", ""},
	} {
		conn, err := net.Dial("tcp", servertest.Start(t, "tls {\n"+files+"timeout: "+c.timeout+"\n}").Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		_ = conn.SetDeadline(time.Now().Add(servertest.Patience))
		lines := bufio.NewReader(conn)
		if info, _ := lines.ReadString('\n'); !strings.Contains(info, `"tls_required":true`) {
			t.Errorf("greeted with %s", info)
		}
		_, _ = io.WriteString(conn, c.sends)
		if got, err := io.ReadAll(lines); err != nil || string(got) != c.gets {
			t.Errorf("after %q: got %q, %v", c.sends, got, err)
		}
		_ = conn.Close()
	}
}

func TestReloadChangesTLS(t *testing.T) {
	t.Parallel()
	old, renewed := certtest.NewAuthority(), certtest.NewAuthority()
	s := servertest.Start(t, "")
	reload := func(ca *certtest.Authority, more string) {
		if err := s.Reconfigure(tlsBlock(t, ca, more)); err != nil {
			t.Fatal(err)
		}
	}
	connect := func(config *tls.Config) *nats.Conn { return s.Client(nats.Secure(config)) }

	plain := s.Client()
	reload(old, "verify: true")
	servertest.Eventually(t, "the unencrypted client is closed", plain.IsClosed)

	kept := connect(old.Config(old.Issue("a")))
	reload(old, "verify: true")
	if err := kept.Flush(); err != nil {
		t.Errorf("a new server certificate cut off a client: %v", err)
	}

	reload(renewed, "verify: true")
	servertest.Eventually(t, "the client of the dropped authority is closed", kept.IsClosed)
	connect(renewed.Config(renewed.Issue("b")))
}
