// Package server builds a running server from options. It owns the order in which the
// parts start and stop, reloading, and lame duck mode.
package server

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nkeys"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/transport"
	"github.com/dotbus/dotbus/internal/wire"
)

// ErrStopped is the reason given to connections that a shutdown closes, and the error
// of a call that needs a running server.
var ErrStopped = errors.New("server shutdown")

// Server is one node.
type Server struct {
	id, name string
	log      *slog.Logger
	opts     atomic.Pointer[config.Options]
	streams  atomic.Pointer[jetstream.Service]
	disk     storage.FS // nil for the store directory
	hub      *transport.Hub
	broker   *broker.Broker
	mesh     *cluster.Mesh  // nil outside a cluster
	addr     netip.AddrPort // of the client port; not valid without one

	clientPort, webPort *transport.Listener // nil if not opened

	monitoring

	lifecycle sync.Mutex // starting, reloading and stopping take turns
	listeners []*transport.Listener
	parts     []part
	follower  reloader

	lameDuck atomic.Bool
	draining sync.WaitGroup
	stop     sync.Once
	stopping chan struct{}
	done     chan struct{}
	err      error // set before done is closed
}

// New returns a server that has opened no port and no file yet.
func New(opts *config.Options, log *slog.Logger) (*Server, error) {
	id, err := newID()
	if err != nil {
		return nil, fmt.Errorf("making a server id: %w", err)
	}
	s := &Server{id: id, name: opts.ServerName, log: log, stopping: make(chan struct{}), done: make(chan struct{})}
	if s.name == "" {
		s.name = id
	}
	s.opts.Store(opts)
	info := wire.Info{
		ServerID: id, ServerName: s.name, Version: wire.NATSVersion, DotbusVersion: Version(),
		Proto: 1, Go: runtime.Version(), APILevel: wire.APILevel,
	}
	if s.broker, err = broker.New(opts, info, log); err != nil {
		return nil, err
	}
	s.hub = transport.NewHub(s.transportOptions(opts))
	return s, nil
}

// newID returns a public server key, which is the form that NATS tools expect of an id.
func newID() (string, error) {
	key, err := nkeys.CreateServer()
	if err != nil {
		return "", err
	}
	return key.PublicKey()
}

// pendingBudget is how many connections' worth of max_pending all may hold together.
const pendingBudget = 4

func (s *Server) transportOptions(opts *config.Options) transport.Options {
	each := int64(opts.Limits.MaxPending)
	return transport.Options{
		MaxPending: each, TotalPending: max(pendingBudget*each, 256<<20),
		WriteDeadline: opts.Limits.WriteDeadline, Logger: s.log,
	}
}

// Start starts the parts, and then opens the client ports. If it fails, the server
// is left shut down.
func (s *Server) Start() error { return s.start(true) }

// StartInProcess is Start without client ports: clients come through Connect alone.
func (s *Server) StartInProcess() error { return s.start(false) }

func (s *Server) start(listen bool) error {
	opts := s.Options()
	s.log.Info("starting dotbus", "version", Version(), "name", s.name, "id", s.id)
	s.logWarnings(opts)
	s.lifecycle.Lock()
	err := s.startParts()
	if err == nil && listen {
		err = s.listen(opts)
	}
	s.lifecycle.Unlock()
	if err != nil {
		s.shutdown(err)
		return err
	}
	s.ready.Store(true)
	s.log.Info("server is ready")
	return nil
}

func (s *Server) logWarnings(opts *config.Options) {
	for _, w := range opts.Warnings {
		s.log.Warn("check the config", "problem", w)
	}
}

// Shutdown stops the server and returns when it has stopped, with Err. What clients
// have been promised is written first. It may be called more than once.
func (s *Server) Shutdown() error {
	s.shutdown(nil)
	return s.err
}

// shutdown stops new clients first, the parts next, while their last replies can still
// reach clients, and the connections last.
func (s *Server) shutdown(cause error) {
	s.stop.Do(func() {
		close(s.stopping)
		s.lifecycle.Lock()
		defer s.lifecycle.Unlock()
		s.closeListeners()
		s.draining.Wait()
		for _, p := range slices.Backward(s.parts) {
			cause = errors.Join(cause, p.Close())
		}
		s.hub.Close(ErrStopped)
		s.broker.Stop()
		s.err = cause
		s.log.Info("server stopped")
		close(s.done)
	})
}

func (s *Server) stopped() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// Done is closed when the server has stopped: by Shutdown, or at the end of lame duck mode.
func (s *Server) Done() <-chan struct{} { return s.done }

// Err returns what went wrong while starting or stopping. It is nil until Done is closed.
func (s *Server) Err() error {
	select {
	case <-s.done:
		return s.err
	default:
		return nil
	}
}

// Connect returns a client connection that stays inside the process.
func (s *Server) Connect() (net.Conn, error) {
	if s.stopped() || s.lameDuck.Load() {
		return nil, ErrStopped
	}
	return s.hub.Pipe(s.broker.Accept)
}

// ID returns the server's id, which is new at each start.
func (s *Server) ID() string { return s.id }

// Name returns server_name, or else the id.
func (s *Server) Name() string { return s.name }

// Options returns the options in force.
func (s *Server) Options() *config.Options { return s.opts.Load() }

// Broker returns the server's message router.
func (s *Server) Broker() *broker.Broker { return s.broker }
