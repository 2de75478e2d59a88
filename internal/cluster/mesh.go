// Package cluster joins servers into a full mesh. It finds the other nodes from any
// one of them, tells each what this node's clients subscribe to, carries messages to
// where there is interest, and carries frames for services such as replication.
//
// Locks are taken in this order: Mesh.mu, link.remote.mu, a broker account's,
// Mesh.local.mu, a connection's own.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/transport"
)

// Node is what a server tells the others about itself.
type Node struct {
	Name string   `json:"name"` // unique in the cluster
	ID   string   `json:"id"`   // new at each start
	Tags []string `json:"tags,omitempty"`
	// Streams says that it has JetStream on.
	Streams bool `json:"streams,omitempty"`
	// Address is its cluster port. Without a host, it is where its connections come from.
	Address string `json:"address"`
	// Where its clients connect; empty while it takes none.
	ClientURLs    []string `json:"client_urls,omitempty"`
	WebSocketURLs []string `json:"websocket_urls,omitempty"`
}

// Peer is another node and this one's link to it.
type Peer struct {
	Node
	Remote        netip.AddrPort
	RTT           time.Duration // 0 until it has answered a ping
	Since         time.Time
	Pending       int64 // bytes waiting to be written
	Subscriptions int
	broker.Traffic
}

// settings are the options in force.
type settings struct {
	config.Cluster
	password *auth.Verifier // nil without a login
}

// Mesh is this node's links to the others.
type Mesh struct {
	broker   *broker.Broker
	log      *slog.Logger
	hub      *transport.Hub
	listener *transport.Listener
	settings atomic.Pointer[settings]
	name, id string
	services [serviceCount]Listener
	carrier  Carrier
	onChange func(self Node)
	local    localInterest

	ctx     context.Context // ends at Close
	cancel  context.CancelFunc
	running sync.WaitGroup

	adopted   atomic.Pointer[map[string]*link] // by name; replaced, under mu, and never written to
	unreached atomic.Int32                     // configured routes that lead to no connected node

	mu        sync.Mutex
	self      Node
	forming   map[string]*link // accepted links that lack a lane, by link id
	targets   map[string]*target
	complaint map[string]time.Time // when each recent warning was last logged
}

var errStopping = errors.New("the server is stopping")

// New binds the cluster port. No node is let in or dialled before Start.
func New(opts *config.Options, self Node, br *broker.Broker, log *slog.Logger) (*Mesh, error) {
	set, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		broker: br, log: log, name: self.Name, id: self.ID, self: self, onChange: func(Node) {},
		forming: map[string]*link{}, targets: map[string]*target{}, complaint: map[string]time.Time{},
	}
	// The links have a hub of their own, so that clients' backlogs never get one cut off.
	m.hub = transport.NewHub(transport.Options{MaxPending: 2 * maxQueued, TotalPending: 1 << 30, Logger: log})
	if m.listener, err = m.hub.Listen(set.Listen.String()); err != nil {
		m.hub.Close(errStopping)
		return nil, fmt.Errorf("cannot listen for other nodes: %w", err)
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.adopted.Store(&map[string]*link{})
	m.unreached.Store(int32(len(set.Routes)))
	m.local.init()
	m.settings.Store(set)
	return m, nil
}

func newSettings(opts *config.Options) (set *settings, err error) {
	set = &settings{Cluster: opts.Cluster}
	if set.User != "" {
		if set.password, err = auth.NewVerifier(set.Password); err != nil {
			return nil, fmt.Errorf("the cluster password: %w", err)
		}
	}
	return set, nil
}

// OnChange has changed called whenever this node or one of Nodes changes. Set it
// before Start. Calls take turns, and may not call anything of the mesh but Nodes.
func (m *Mesh) OnChange(changed func(self Node)) { m.onChange = changed }

// Start lets other nodes in and dials the configured routes.
func (m *Mesh) Start() {
	set := m.settings.Load()
	m.apply(set)
	m.listener.Serve(m.accept)
	m.running.Go(m.keepAlive)
	m.running.Go(func() { m.local.flushUntil(m.ctx.Done()) })
	m.log.Info("listening for other nodes", "address", m.Addr(), "cluster", set.Name)
	if set.Listen.LoopbackByDefault {
		m.log.Info("only nodes on this machine can join; to open up, configure cluster.authorization or give cluster.listen a host")
	}
}

// PrepareReload checks opts. The function it returns puts them into force. A changed
// login or certificate applies to links made from then on.
func (m *Mesh) PrepareReload(opts *config.Options) (apply func(), err error) {
	set, err := newSettings(opts)
	if err != nil {
		return nil, err
	}
	return func() { m.apply(set) }, nil
}

func (m *Mesh) apply(set *settings) {
	m.settings.Store(set)
	var encrypt *transport.TLS
	if set.TLS != nil {
		encrypt = &transport.TLS{Config: set.TLS.Config, Timeout: set.TLS.Timeout, First: true}
	}
	m.listener.SetTLS(encrypt)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.self.Address = advertised(set, m.Addr().Port())
	m.local.observe(m.broker.Accounts())
	for _, l := range m.links() {
		l.remote.rebind()
	}
	m.setRoutes(set.Routes)
	m.countUnreached()
	m.spreadNews()
}

// Advertise tells the other nodes where this one's clients connect.
func (m *Mesh) Advertise(clientURLs, webSocketURLs []string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.self.ClientURLs, m.self.WebSocketURLs = clientURLs, webSocketURLs
	m.spreadNews()
	m.onChange(m.self)
}

// Close sends what is queued, closes the links, and returns when all has stopped.
func (m *Mesh) Close() error {
	m.mu.Lock()
	m.cancel()
	m.local.observe(nil)
	m.mu.Unlock()
	m.hub.Close(errStopping)
	m.running.Wait()
	return nil
}

// Addr returns the address of the cluster port.
func (m *Mesh) Addr() netip.AddrPort { return m.listener.Addr() }

func (m *Mesh) links() map[string]*link { return *m.adopted.Load() }

// Nodes returns the other nodes that are connected, sorted by name. It takes no lock.
func (m *Mesh) Nodes() []Node {
	var nodes []Node
	for _, l := range m.sortedLinks() {
		nodes = append(nodes, *l.peer.Load())
	}
	return nodes
}

// Peers is Nodes with the figures of each link.
func (m *Mesh) Peers() []Peer {
	var peers []Peer
	for _, l := range m.sortedLinks() {
		peers = append(peers, l.describe())
	}
	return peers
}

func (m *Mesh) sortedLinks() []*link {
	links := m.links()
	sorted := make([]*link, 0, len(links))
	for _, name := range slices.Sorted(maps.Keys(links)) {
		sorted = append(sorted, links[name])
	}
	return sorted
}

// complain logs a warning that retries would repeat, once a minute at most.
func (m *Mesh) complain(what, peer string, cause error) {
	const remembered = 256
	key := what + peer
	m.mu.Lock()
	maps.DeleteFunc(m.complaint, func(_ string, at time.Time) bool { return time.Since(at) > time.Minute })
	_, said := m.complaint[key]
	say := !said && len(m.complaint) < remembered && m.ctx.Err() == nil
	if say {
		m.complaint[key] = time.Now()
	}
	m.mu.Unlock()
	if say {
		m.log.Warn(what, "peer", peer, "error", cause)
	}
}
