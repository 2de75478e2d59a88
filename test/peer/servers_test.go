//go:build peer

package peer

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/servertest"
)

// side is a connection to one of the two servers. Its methods fail the test on an error.
type side struct {
	t  *testing.T
	nc *nats.Conn
}

func startDotbus(t *testing.T) *side {
	t.Helper()
	return &side{t, servertest.Start(t, "jetstream: true").Client()}
}

func startPeer(t *testing.T) *side {
	t.Helper()
	program := os.Getenv("DOTBUS_PEER")
	if program == "" {
		t.Fatal("set DOTBUS_PEER to the path of nats-server 2.15.3")
	}
	dir, s := t.TempDir(), &side{t: t}
	cmd := exec.CommandContext(t.Context(), program, "-a", "127.0.0.1", "-p", "-1", "-js", "-sd", dir, "--ports_file_dir", dir)
	s.must(cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test kills it
	servertest.Eventually(t, "nats-server listens", func() bool {
		var ports struct{ Nats []string }
		files, _ := filepath.Glob(filepath.Join(dir, "*.ports"))
		for _, file := range files {
			if text, _ := os.ReadFile(file); json.Unmarshal(text, &ports) == nil {
				s.nc, _ = nats.Connect(ports.Nats[0], nats.NoReconnect(), nats.Timeout(servertest.Patience))
			}
		}
		return s.nc != nil
	})
	t.Cleanup(s.nc.Close)
	return s
}

func (s *side) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// ask sends a request, and returns the subscription that gets its answers.
func (s *side) ask(subject, body string, header nats.Header) *nats.Subscription {
	s.t.Helper()
	sub, err := s.nc.SubscribeSync(s.nc.NewInbox())
	s.must(err)
	s.must(s.nc.PublishMsg(&nats.Msg{Subject: subject, Reply: sub.Subject, Data: []byte(body), Header: header}))
	return sub
}

// call makes an API request that must succeed.
func (s *side) call(subject, body string) []byte {
	s.t.Helper()
	return s.exchange("$JS.API."+subject, []byte(body))
}

func (s *side) exchange(subject string, body []byte) []byte {
	s.t.Helper()
	m, err := s.nc.Request(subject, body, servertest.Patience)
	s.must(err)
	var reply struct{ Error json.RawMessage }
	if len(m.Data) > 0 && (json.Unmarshal(m.Data, &reply) != nil || reply.Error != nil) {
		s.t.Fatalf("%s: %s", subject, m.Data)
	}
	return m.Data
}
