// Package monitor reports on a running server: it answers $SYS requests, publishes
// $SYS events, and serves the same reports over HTTP, beside Prometheus metrics.
//
// It only reads snapshots, when asked, and adds no work to the path of a message.
// The JSON follows nats-server's, so that the nats CLI and existing dashboards work.
package monitor

import (
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
)

// Server is what a Monitor reports on.
type Server struct {
	Broker *broker.Broker
	Log    *slog.Logger
	// Streams is nil if they are off.
	Streams *jetstream.Service
	// Ready reports whether the server has finished starting.
	Ready func() bool
	// Reload rereads the configuration.
	Reload func() error
	// Routes lists the links to other servers. It is nil outside a cluster.
	Routes func() []Route
}

// Monitor serves the reports of one server.
type Monitor struct {
	server   Server
	started  time.Time
	settings atomic.Pointer[settings]
	sequence atomic.Uint64 // of the messages it has sent
	draining atomic.Bool
	process  process
	closed   closedConns
	mux      *http.ServeMux
	web      *http.Server // nil unless it is listening
	httpPort atomic.Int32

	frontPage atomic.Pointer[string]
	syncs     syncTotals

	// Requests wait here for a worker, as a report is too slow for the path of a
	// message. Ordinary accounts have their own queue, so they cannot crowd out the operator.
	systemQueue, accountQueue chan *request
	services                  map[*broker.Account][]*broker.Subscription

	stopping chan struct{}
	workers  sync.WaitGroup
}

// settings is one version of the configuration.
type settings struct {
	*config.Options
	loaded time.Time
	login  *httpLogin
}

// queueLength bounds the requests that wait for each worker. Any more are refused.
const queueLength = 256

// New starts answering $SYS requests and publishing events. Close ends that.
func New(server Server, opts *config.Options) (*Monitor, error) {
	m := &Monitor{
		server:       server,
		started:      time.Now().UTC(),
		systemQueue:  make(chan *request, queueLength),
		accountQueue: make(chan *request, queueLength),
		services:     map[*broker.Account][]*broker.Subscription{},
		stopping:     make(chan struct{}),
	}
	m.mux = m.newMux()
	apply, err := m.PrepareReload(opts)
	if err != nil {
		return nil, err
	}
	apply()
	server.Broker.OnEvent(m.connectionChanged)
	m.workers.Go(func() { m.work(m.systemQueue) })
	m.workers.Go(func() { m.work(m.accountQueue) })
	m.workers.Go(m.beat)
	return m, nil
}

// PrepareReload checks opts and changes nothing. The function it returns puts them
// into force; call it once the broker has them, and never two at a time.
func (m *Monitor) PrepareReload(opts *config.Options) (apply func(), err error) {
	login, err := newHTTPLogin(opts.HTTP)
	if err != nil {
		return nil, err
	}
	return func() {
		m.settings.Store(&settings{Options: opts, loaded: time.Now().UTC(), login: login})
		m.subscribe()
	}, nil
}

// LameDuck announces that the server is handing its clients over to others.
func (m *Monitor) LameDuck() {
	m.draining.Store(true)
	m.announce("LAMEDUCK")
}

// Close announces the shutdown, closes the HTTP port and waits for the monitor's goroutines.
func (m *Monitor) Close() (err error) {
	m.announce("SHUTDOWN")
	close(m.stopping)
	if m.web != nil {
		err = m.web.Close()
	}
	for _, subs := range m.services {
		for _, sub := range subs {
			sub.Unsubscribe()
		}
	}
	m.workers.Wait()
	return err
}

// report builds one document from a request's options.
type report func(*Monitor, *params) (any, error)

// reports are served as $SYS.REQ.SERVER.<id>.<NAME> and as /<name>.
var reports = map[string]report{
	"VARZ":     (*Monitor).varz,
	"CONNZ":    (*Monitor).connz,
	"SUBSZ":    (*Monitor).subsz,
	"ACCOUNTZ": (*Monitor).accountz,
	"ACCSTATZ": (*Monitor).accountStatz,
	"JSZ":      (*Monitor).jsz,
	"HEALTHZ":  (*Monitor).healthz,
	"ROUTEZ":   (*Monitor).routez,
	"GATEWAYZ": (*Monitor).gatewayz,
	"LEAFZ":    (*Monitor).leafz,
}

// heading opens most reports.
type heading struct {
	ServerID string    `json:"server_id"`
	Now      time.Time `json:"now"`
}

func (m *Monitor) heading() heading {
	return heading{m.server.Broker.Info().ServerID, time.Now().UTC()}
}
