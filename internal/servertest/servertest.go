// Package servertest runs real servers for tests: on a free loopback port, with their
// files in a temporary directory and their log in the test's output.
package servertest

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/server"
	"github.com/dotbus/dotbus/internal/storage"
)

// Patience is how long a test waits for something that must happen.
const Patience = time.Minute

// Server is a running server, which is shut down when its test ends.
type Server struct {
	*server.Server
	Dir  string // holds the config file and, under "data", the streams
	t    testing.TB
	disk storage.FS
}

// Start runs a server from config text; "jetstream: true" turns streams on. The
// client address and the store directory in the text are overridden.
func Start(t testing.TB, conf string) *Server {
	t.Helper()
	return StartOn(t, conf, nil)
}

// StartOn is Start with the streams kept on the given disk.
func StartOn(t testing.TB, conf string, disk storage.FS) *Server {
	t.Helper()
	s := &Server{Dir: t.TempDir(), t: t, disk: disk}
	s.write(conf)
	s.start()
	return s
}

func (s *Server) file() string { return filepath.Join(s.Dir, "server.conf") }

func (s *Server) write(conf string) {
	s.t.Helper()
	s.must(os.WriteFile(s.file(), []byte(conf+"\nport: 4222\n"), 0o600)) // a file with no key is refused
}

func (s *Server) start() {
	s.t.Helper()
	opts, err := config.Load(s.file(), func(o *config.Options) {
		o.Listen = config.Address{Host: "127.0.0.1", Port: 0}
		o.JetStream.StoreDir = filepath.Join(s.Dir, "data")
		lengthenHandshakes(o)
	})
	s.must(err)
	srv, err := server.New(opts, slog.New(slog.NewTextHandler(s.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})))
	s.must(err)
	srv.UseDisk(s.disk)
	s.must(srv.Start())
	s.Server = srv
	s.t.Cleanup(func() {
		if err := srv.Shutdown(); err != nil {
			s.t.Errorf("stopping the server: %v", err)
		}
	})
}

// lengthenHandshakes gives a busy machine time, wherever the text sets no timeout.
func lengthenHandshakes(o *config.Options) {
	for _, timeout := range []*time.Duration{&o.AuthTimeout, &o.Cluster.AuthTimeout, &o.WebSocket.HandshakeTimeout} {
		if *timeout == config.DefaultHandshakeTimeout {
			*timeout = Patience
		}
	}
}

// Restart stops the server and starts it on the same files, on a new port.
func (s *Server) Restart() {
	s.t.Helper()
	s.must(s.Shutdown())
	s.start()
}

// Reconfigure replaces the config text and reloads.
func (s *Server) Reconfigure(conf string) error {
	s.t.Helper()
	s.write(conf)
	return s.Reload()
}

// Client connects nats.go, which does not reconnect and is closed when the test ends.
func (s *Server) Client(options ...nats.Option) *nats.Conn {
	s.t.Helper()
	defaults := []nats.Option{nats.NoReconnect(), nats.Timeout(Patience), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})}
	nc, err := nats.Connect(s.URL(), append(defaults, options...)...)
	s.must(err)
	s.t.Cleanup(nc.Close)
	return nc
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// Eventually waits until done returns true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
