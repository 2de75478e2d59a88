// Package broker routes messages: it holds the accounts, their subscriptions, queue
// groups, mappings and imports, and a Session for each client, which is fed bytes and
// knows no socket.
//
// Clients, streams, system services and links to other nodes all get messages through
// one path. A part of the server subscribes with [Account.Subscribe] and publishes
// through a [Batch].
//
// Locks are taken in this order: Broker.mu, Session.mu, Account.mu, a connection's own.
// None is held while a Receiver, Finisher, Link or Watch is called.
package broker

import (
	"cmp"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/wire"
)

// Broker is the message router of one server.
type Broker struct {
	log         *slog.Logger
	replyPrefix string // of the reply subjects that stand in for those of other accounts
	batches     sync.Pool
	settings    atomic.Pointer[settings]
	listeners   atomic.Pointer[[]func(Event)]
	counters    counters

	reloading sync.Mutex // one reload at a time; taken before mu
	crossings map[crossingKey]*Subscription

	mu       sync.Mutex
	info     wire.Info
	accounts map[string]*Account // with those that a reload has removed
	sessions map[uint64]*Session
	lastID   uint64
}

type counters struct {
	slowConsumers, stale, authFailures, denied, malformed, undeclared, looped atomic.Int64
}

// New returns a broker. Of info it takes what does not follow from opts: the server's
// id, name, version and address.
func New(opts *config.Options, info wire.Info, log *slog.Logger) (*Broker, error) {
	br := &Broker{
		log:         log,
		replyPrefix: "_R_." + info.ServerID[max(0, len(info.ServerID)-8):] + ".",
		info:        info,
		accounts:    map[string]*Account{},
		sessions:    map[uint64]*Session{},
	}
	br.listeners.Store(new([]func(Event)))
	br.batches.New = func() any {
		return &Batch{broker: br, epoch: newEpochs(), finishing: map[Finisher]struct{}{}}
	}
	apply, err := br.PrepareReload(opts)
	if err != nil {
		return nil, err
	}
	apply()
	return br, nil
}

// Stop ends the broker's timers. Call it after the transport has closed the connections.
func (br *Broker) Stop() {
	br.mu.Lock()
	defer br.mu.Unlock()
	for _, a := range br.accounts {
		a.replies.stop()
	}
}

// Account returns the named account, or nil.
func (br *Broker) Account(name string) *Account { return br.settings.Load().accounts[name] }

// SystemAccount returns the account in which system events and requests travel.
func (br *Broker) SystemAccount() *Account {
	set := br.settings.Load()
	return set.accounts[set.SystemAccount]
}

// Accounts returns the accounts, sorted by name.
func (br *Broker) Accounts() []*Account {
	return slices.SortedFunc(maps.Values(br.settings.Load().accounts), func(a, b *Account) int { return cmp.Compare(a.name, b.name) })
}

// Info returns the part of what the server says of itself that is the same for every client.
func (br *Broker) Info() wire.Info {
	br.mu.Lock()
	defer br.mu.Unlock()
	return br.info
}

// UpdateInfo changes what the server says of itself, and tells connected clients.
// The change must replace slices and not write to them.
func (br *Broker) UpdateInfo(change func(*wire.Info)) {
	br.mu.Lock()
	change(&br.info)
	br.mu.Unlock()
	for _, s := range br.liveSessions() {
		s.announce()
	}
}

// Kick closes a client's connection, and reports whether there was one.
func (br *Broker) Kick(connID uint64, reason error) bool {
	s := br.session(connID)
	if s != nil {
		s.conn.Close(reason)
	}
	return s != nil
}

func (br *Broker) session(id uint64) *Session {
	br.mu.Lock()
	defer br.mu.Unlock()
	return br.sessions[id]
}

// liveSessions returns the sessions, oldest first.
func (br *Broker) liveSessions() []*Session {
	br.mu.Lock()
	all := slices.Collect(maps.Values(br.sessions))
	br.mu.Unlock()
	slices.SortFunc(all, func(a, b *Session) int { return cmp.Compare(a.id, b.id) })
	return all
}

var clockStart = time.Now()

func clock() time.Duration { return time.Since(clockStart) }
