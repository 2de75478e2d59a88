package server_test

import (
	"bufio"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/server"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestShutdownWritesWhatIsBuffered(t *testing.T) {
	s := servertest.Start(t, "")
	c := s.Login("")
	c.Expect("SUB a 1\r\n")
	const messages, frame = 20, len("MSG a 1 1000000\r\n\r\n") + 1_000_000
	payload := make([]byte, 1_000_000)
	for range messages { // more than the sockets hold
		s.Broker().Account(config.GlobalAccount).Publish(&broker.Message{Subject: []byte("a"), Payload: payload})
	}
	go s.Shutdown() //nolint:errcheck // checked when the test ends
	if n, err := io.Copy(io.Discard, c); int(n) != messages*frame || err != nil {
		t.Errorf("got %d of %d bytes: %v", n, messages*frame, err)
	}
	<-s.Done()
	if _, err := s.Connect(); !errors.Is(err, server.ErrStopped) || !errors.Is(s.Reload(), server.ErrStopped) {
		t.Errorf("a stopped server still serves: %v", err)
	}
}

func TestPortInUse(t *testing.T) {
	taken := servertest.Start(t, "").Addr().String()
	opts, err := config.Parse("listen: "+taken, nil)
	if err != nil {
		t.Fatal(err)
	}
	s, err := server.New(opts, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	if err := s.Start(); err == nil || !strings.Contains(err.Error(), taken) {
		t.Errorf("got %v", err)
	}
	<-s.Done()
}

func TestLameDuck(t *testing.T) {
	s := servertest.Start(t, "")
	err := s.ReloadWith(func(current *config.Options) (*config.Options, error) {
		next := *current
		next.LameDuck = config.LameDuck{Duration: 60e6, GracePeriod: 20e6} // shorter than a file may ask for
		return &next, nil
	})
	if err != nil {
		t.Fatal(err)
	}
	modern, old := s.Dial(), s.Login("")
	modern.Expect(`CONNECT {"verbose":false,"protocol":1}` + "\r\n")
	modern.Line() // the INFO that follows the first PONG

	s.LameDuck()
	if got := modern.Rest(); !strings.Contains(got, `"ldm":true`) {
		t.Errorf("a client that takes INFO got %q", got)
	}
	if got := old.Rest(); got != "" {
		t.Errorf("a client that takes no INFO got %q", got)
	}
	<-s.Done()
}

func TestShutdownCutsLameDuckShort(t *testing.T) {
	s := servertest.Start(t, `lame_duck_duration: "2h", lame_duck_grace_period: "1h"`)
	c := s.Login("")
	s.LameDuck()
	if _, err := s.Connect(); !errors.Is(err, server.ErrStopped) {
		t.Errorf("a new client got %v", err)
	}
	// The kernel may have given the port to another test, so what counts is who answers.
	if conn, err := net.Dial("tcp", s.Addr().String()); err == nil {
		_ = conn.SetDeadline(time.Now().Add(5 * time.Second))
		if line, _ := bufio.NewReader(conn).ReadString('\n'); strings.Contains(line, s.ID()) {
			t.Error("a new client got in")
		}
		_ = conn.Close()
	}
	c.Expect("SUB a 1\r\nPUB a 0\r\n\r\n", "MSG a 1 0") // it is served through the grace period
	if err := s.Shutdown(); err != nil {
		t.Fatal(err)
	}
	c.Rest()
}
