package replica

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// GroupID names a group on every node.
type GroupID = uint64

// CatalogID is the catalog's group.
const CatalogID GroupID = 1

// NewGroupID picks the id of a new stream.
func NewGroupID() GroupID { return randomID(rand.Uint64()) }

// randomID keeps an id clear of the small and the huge values that are reserved.
func randomID(random uint64) uint64 { return random>>2 | 1<<62 }

// Options configure a Node.
type Options struct {
	// Dir is the data directory. FS, if set, stands in for it.
	Dir string
	FS  storage.FS
	// Name is this node's, unique in the cluster and the same from run to run.
	Name string
	// Transport reaches the other nodes. It is nil on a single server.
	Transport Transport
	// Catalog is an empty catalog, which Open fills.
	Catalog *catalog.State
	// SyncInterval bounds how long an async stream's writes wait for a sync.
	SyncInterval time.Duration
	Logger       *slog.Logger

	// CatalogChanged is called after the catalog has applied entries or a snapshot.
	CatalogChanged func()
	// LeaderChanged is called when the answer of a group's Leader method changes.
	LeaderChanged func(GroupID)
	// Applied is called after each run of Proposal.Applied calls, on their
	// goroutine, so that the answers of many streams can share a write to a socket.
	Applied func()
	// OnSync observes the time each journal sync took. It runs on a worker.
	OnSync func(time.Duration)
}

// Node is this server's share of all groups.
type Node struct {
	opts    Options
	log     *slog.Logger
	dir     *storage.Dir // nil if Options.FS stands in
	store   *storage.Store
	journal *storage.Journal
	clock   func() time.Time
	run     uint64 // tells this run of the process from any other
	catalog *Catalog
	// A simulation shrinks these, to meet with little data what needs much.
	retainLimit, chunkLimit int

	mu       sync.Mutex
	groups   map[GroupID]*group
	inbox    []func()
	kicks    []*group
	peerList []Peer
	trouble  error

	wake       chan struct{}
	workers    [workerCount]worker
	goroutines sync.WaitGroup
	done       chan struct{}
	started    atomic.Bool
	closeOnce  sync.Once
	closeErr   error
	flow       flow
	counters   counters

	// The rest belongs to the loop.
	now       time.Time
	rand      *rand.Rand
	all       []*group
	ready     []*replica // may have a Ready
	applying  []*replica // have committed entries to apply
	sealing   []*group   // have a batch that waits for its turn
	deadlines deadlines
	effects   stream.Effects
	fresh     []storage.Message // scratch space, as effects is
	retained  int               // bytes of applied entries kept for followers
	writer    writer
	saver     saver
	mesh      mesh
	fetches   fetches
	scrubber  scrubber
	flushing  bool
	draining  bool // leads only if no other node can
	phase     phase
}

// Open recovers the data directory. It makes no callback. When it returns, a
// single server's catalog is current.
func Open(opts Options) (*Node, error) {
	return open(opts, time.Now, rand.New(entropy{}))
}

// entropy is the runtime's generator, which cannot be predicted.
type entropy struct{}

func (entropy) Uint64() uint64 { return rand.Uint64() }

// open is Open with the clock and chance supplied.
func open(opts Options, clock func() time.Time, random *rand.Rand) (*Node, error) {
	n := &Node{
		opts: opts, clock: clock, now: clock(), rand: random, run: randomID(random.Uint64()),
		log:         cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		retainLimit: maxRetained, chunkLimit: chunkSize,
		groups: map[GroupID]*group{},
		wake:   make(chan struct{}, 1),
		done:   make(chan struct{}),
	}
	for i := range n.workers {
		n.workers[i].wake = make(chan struct{}, 1)
	}
	n.catalog = newCatalog(n)
	n.groups[CatalogID], n.all = &n.catalog.group, []*group{&n.catalog.group}
	if err := n.openStore(); err != nil {
		return nil, errors.Join(err, n.closeStore())
	}
	if err := n.restart(); err != nil {
		return nil, errors.Join(err, n.closeStore())
	}
	n.catalog.host(Spec{})
	n.settle()
	// Skipped sequences are in no log, so nothing may be written on top of them until a checkpoint has them.
	if n.journal.Lost() > 0 && n.saver.err != nil {
		return nil, errors.Join(fmt.Errorf("record the damage to the journal: %w", n.saver.err), n.closeStore())
	}
	return n, nil
}

func (n *Node) openStore() (err error) {
	fs := n.opts.FS
	if fs == nil {
		if n.dir, err = storage.OpenDir(n.opts.Dir); err != nil {
			return err
		}
		fs = n.dir
	}
	var seed [32]byte
	for i := range seed {
		seed[i] = byte(n.rand.Uint32())
	}
	opts := storage.Options{Logger: n.log, OnSync: n.opts.OnSync, OnDamage: n.onDamage, Rand: rand.New(rand.NewChaCha8(seed))}
	n.store, err = storage.Open(fs, opts)
	if errors.Is(err, storage.ErrDamaged) && n.clustered() {
		n.log.Error("the data directory is damaged beyond repair; setting its files aside and rebuilding from the other nodes", "error", err)
		if _, err = storage.SetAside(fs); err == nil {
			n.store, err = storage.Open(fs, opts)
		}
	}
	if err != nil {
		return fmt.Errorf("open the data directory: %w", err)
	}
	n.journal = n.store.Journal()
	return nil
}

func (n *Node) closeStore() (err error) {
	if n.store != nil {
		err = n.store.Close()
	}
	if n.dir != nil {
		err = errors.Join(err, n.dir.Close())
	}
	return err
}

func (n *Node) clustered() bool { return n.opts.Transport != nil }

// Start sets the node running. Every unreplicated stream that has been hosted
// has had its Lead call when Start returns.
func (n *Node) Start() {
	n.begin()
	n.started.Store(true)
	for i := range n.workers {
		n.goroutines.Go(func() { n.work(&n.workers[i]) })
	}
	n.goroutines.Go(n.loop)
}

func (n *Node) begin() {
	n.phase = running
	n.catalog.refresh()
	n.settle()
}

// Close finishes the writes under way, takes a checkpoint and stops.
func (n *Node) Close() error {
	n.closeOnce.Do(func() {
		n.post(n.beginClose)
		if n.started.Load() {
			n.goroutines.Wait()
		} else {
			n.settle()
		}
		n.flow.close()
		n.closeErr = errors.Join(n.saver.err, n.closeStore())
	})
	return n.closeErr
}

// Name returns this node's name.
func (n *Node) Name() string { return n.opts.Name }

// Catalog returns the metadata group.
func (n *Node) Catalog() *Catalog { return n.catalog }

// Spec is what the catalog says about a stream's group.
type Spec struct {
	// Memory keeps the stream off the disk. It cannot change.
	Memory bool
	// Async confirms writes before they are synced, while the group has one member.
	Async bool
	// Nodes are to hold the replicas. The leader changes the members, one step at
	// a time, until they are these. Without any, the group stays where it is.
	Nodes []string
	// Founder is the [Peer.Run] of the one of Nodes that starts a new group, and leads it first.
	Founder uint64
	// Unstarted holds commands back until the catalog has logged the group's start.
	// Epoch is the earliest in which it may take them.
	Unstarted bool
	Epoch     uint64
}

// Host makes a stream known to this node, or gives it a new spec. Every node
// hosts every stream: one that is not among spec.Nodes keeps no replica, but
// knows the leader. The handler given first stays. Host does not block.
func (n *Node) Host(id GroupID, spec Spec, handler Handler) *Stream {
	s := n.stream(id)
	spec.Nodes = slices.Clone(spec.Nodes)
	n.post(func() {
		if s.handler == nil {
			s.handler = handler
		}
		s.host(spec)
	})
	return s
}

// stream finds or makes the handle of a stream.
func (n *Node) stream(id GroupID) *Stream {
	n.mu.Lock()
	defer n.mu.Unlock()
	if g := n.groups[id]; g != nil {
		return g.machine.(*Stream)
	}
	s := newStream(n, id)
	n.groups[id] = &s.group
	n.inbox = append(n.inbox, func() { n.list(&s.group) })
	return s
}

func (n *Node) group(id GroupID) *group {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.groups[id]
}

// list and unlist keep the groups in an order that does not depend on a map.
func (n *Node) list(g *group) {
	g.place = len(n.all)
	n.all = append(n.all, g)
}

func (n *Node) unlist(g *group) {
	last := n.all[len(n.all)-1]
	n.all[g.place], last.place = last, g.place
	n.all = n.all[:len(n.all)-1]
}

// Delete removes a stream and its files from this node. It is for a committed
// tombstone only, and does not block.
func (n *Node) Delete(id GroupID) {
	n.mu.Lock()
	g := n.groups[id]
	if g == nil || id == CatalogID {
		n.mu.Unlock()
		return
	}
	delete(n.groups, id)
	n.mu.Unlock()
	n.post(func() {
		g.deleted = true
		g.dropReplica()
		g.startRead()
		g.endSuccession(ErrClosed)
		n.unlist(g)
	})
}

// Stored lists the streams that this node has found on its disk or been told to host.
func (n *Node) Stored() []GroupID {
	n.mu.Lock()
	defer n.mu.Unlock()
	ids := make([]GroupID, 0, len(n.groups))
	for id := range n.groups {
		if id != CatalogID {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}
