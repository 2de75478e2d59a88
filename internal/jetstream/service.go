// Package jetstream is the shell around streams: it answers $JS.API, turns
// publishes and acknowledgements into commands, and sends what the commands call
// for. The rules live below it, in packages stream, catalog, dispatch and access.
//
// A publish runs on its connection's goroutine, which adds it to the stream's
// open batch (publish.go). Package replica seals the batch (commands.go), and once
// the entry is synced and applied the answers go out (proposal.go). Deliveries
// are planned in rounds (consumer.go), and are read from disk and sent by a
// goroutine that lasts only while there is something to send (lane.go). API
// requests go through one table (endpoints.go). In a cluster all this happens on
// the stream's leader, and every node has a door that leads there (door.go).
//
// Locks, in the order taken: Service.reconciling, hosted.configuring, door.mu, a
// group's batch lock, its state lock. Nothing is published while either of the last two
// is held, because the message may be bound for the same stream.
package jetstream

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/archive"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
	"github.com/dotbus/dotbus/internal/storage"
)

// Service is JetStream on one node.
type Service struct {
	broker *broker.Broker
	log    *slog.Logger
	name   string // of this server
	domain string
	node   *replica.Node
	peering
	// answers gathers what the entries of one sync owe. Only Proposal.Applied uses it.
	answers *broker.Batch

	settings atomic.Pointer[config.JetStream]
	onSync   atomic.Pointer[func(time.Duration)]
	usage    usage
	indexes  memoryIndexes
	queue    apiQueue
	longGets apiQueue // they run at the pace of their readers, so must not take the turns of other requests
	listings apiQueue // their replies are large, so few are built at once
	staged   stagedTotals
	presence presence
	leaders  leaderCalls

	stalledLanes atomic.Int64

	maxPayload atomic.Int64
	transfers  atomic.Int32 // snapshots and restores under way
	restores   archive.Budget
	copiers    copiers

	reconciling sync.Mutex
	streams     map[uint64]*hosted // guarded by reconciling
	accounts    map[string]*account

	life    context.Context // ends when the service closes
	end     context.CancelFunc
	workers workers
}

// Open recovers the streams in the store directory, or on disk if that is not nil, and starts to serve them.
// The mesh is nil on a single server, and must not have been started.
func Open(br *broker.Broker, mesh *cluster.Mesh, name string, opts *config.Options, disk storage.FS, log *slog.Logger) (*Service, error) {
	s := &Service{
		broker: br, answers: br.NewBatch(), log: log, name: name, domain: opts.JetStream.Domain,
		streams: map[uint64]*hosted{}, accounts: map[string]*account{},
		copiers: copiers{wake: make(chan struct{}, 1), origins: map[*hosted]struct{}{}},
	}
	s.mesh, s.clusterName, s.tags = mesh, opts.Cluster.Name, opts.ServerTags
	s.declareProcedures()
	s.declareLeaderCalls()
	s.queue.running = make(chan struct{}, maxRunningRequests)
	s.listings.running = make(chan struct{}, maxRunningListings)
	s.longGets.running = make(chan struct{}, maxRunningRequests)
	s.life, s.end = context.WithCancel(context.Background())
	node, err := replica.Open(replica.Options{
		Dir: opts.JetStream.StoreDir, FS: disk, Name: name, Logger: log, SyncInterval: opts.JetStream.SyncInterval,
		Catalog: catalog.New(), CatalogChanged: s.reconcile, OnSync: s.synced, Applied: func() { s.answers.Flush() },
		Transport: s.transport(), LeaderChanged: s.leaderChanged,
	})
	if err != nil {
		return nil, fmt.Errorf("opening the streams in %s: %w", opts.JetStream.StoreDir, err)
	}
	s.node = node
	s.presence.run = node.Peers()[0].Run
	br.OnEvent(s.connectionChanged)
	s.Reload(opts)
	stored := node.Stored()
	s.reconcile()
	node.Start()
	s.workers.start(s.tendCopiers)
	if s.joinMesh(); !s.clustered() {
		s.forgetTombstones(stored)
	}
	return s, nil
}

// Reload applies the accounts and limits of opts. The broker must know the accounts already.
func (s *Service) Reload(opts *config.Options) {
	settings := opts.JetStream
	s.indexes.counted.Store(settings.MaxMemory < 0)
	if settings.MaxMemory < 0 {
		settings.MaxMemory = defaultMaxMemory()
	}
	s.settings.Store(&settings)
	s.open.Store(!opts.HasLogins())
	s.maxPayload.Store(int64(opts.Limits.MaxPayload))
	s.usage.setLimits(settings.MaxMemory, settings.MaxStore)

	s.reconciling.Lock()
	defer s.reconciling.Unlock()
	for _, c := range opts.Accounts {
		s.account(c.Name)
	}
	for name, a := range s.accounts {
		a.configure(opts.Account(name))
	}
	for _, h := range s.streams {
		h.configure()
		if h.serving.Load() {
			h.readmit()
		}
	}
}

// Close tells waiting clients, stops serving and closes the store.
func (s *Service) Close() error {
	s.HandOver()
	s.reconciling.Lock()
	for _, a := range s.accounts {
		a.configure(nil)
	}
	for _, h := range s.streams {
		h.retire(serverShutdown)
	}
	s.end()
	s.reconciling.Unlock()
	s.workers.close()
	return s.node.Close()
}

func (s *Service) limits(a *account) jsapi.ServerLimits {
	settings := s.settings.Load()
	limits := jsapi.ServerLimits{
		DuplicateWindow: settings.MaxDuplicateWindow,
		MaxAckPending:   settings.MaxAckPending,
		MaxRequestBatch: settings.MaxRequestBatch,
	}
	if most := a.quota().MaxAckPending; most > 0 {
		limits.MaxAckPending = min(most, cmp.Or(limits.MaxAckPending, most))
	}
	return limits
}

// patience is how long a request waits for a group to have a leader and commit.
const patience = 15 * time.Second

// await waits for a value that a group's callback sends.
func await[T any](s *Service, ready <-chan T) (T, *jsapi.Error) {
	timeout := time.NewTimer(patience)
	defer timeout.Stop()
	var none T
	select {
	case v := <-ready:
		return v, nil
	case <-timeout.C:
	case <-s.life.Done():
	}
	return none, jsapi.ErrUnavailable
}

// workers owns the goroutines of a Service.
type workers struct {
	mu     sync.RWMutex
	closed bool
	all    sync.WaitGroup
}

// start runs f on a goroutine of its own, unless the service has closed.
func (w *workers) start(f func()) (started bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	if !w.closed {
		w.all.Go(f)
	}
	return !w.closed
}

func (w *workers) close() {
	w.mu.Lock()
	w.closed = true
	w.mu.Unlock()
	w.all.Wait()
}
