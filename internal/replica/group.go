package replica

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// machine is what differs between the catalog and a stream.
type machine interface {
	// seal passes the waiting commands to submit as entries, which it may not keep.
	seal(submit func(entry []byte, p Proposal))
	// lead reports that this node has begun or ceased to lead.
	lead(leading bool)
	// applied follows a run of apply calls.
	applied()

	// The group's lock is held for the rest.

	apply(entry []byte, fx *stream.Effects) error
	// save emits the parts that changed, or all. Nil data is a part that is gone.
	save(all bool, put func(key string, data []byte))
	restore(parts []storage.Part) error
	digest() uint64
}

// group is a node's handle on one Raft group. It outlives the local replica,
// which may be absent, or replaced by a new one.
type group struct {
	node    *Node
	id      GroupID
	machine machine

	// batchMu guards the commands that wait to be sealed. It is taken before mu.
	batchMu   sync.Mutex
	accepting bool // written by the loop
	closed    bool // likewise
	barriers  []func(error)

	// applyMu keeps compaction out between applying an entry and acting on it: the
	// entry may deliver messages that it also removes. It is taken before the others.
	applyMu sync.Mutex

	// mu guards the machine's state and how far it has applied.
	mu  sync.Mutex
	rep *replica // written by the loop

	room    chan struct{} // guarded by the node's flow
	kicked  atomic.Bool
	waiting atomic.Int64 // bytes in the open batch at the last kick
	leading atomic.Bool
	alone   atomic.Bool // leading, and the only voter
	leader  atomic.Pointer[string]
	status  atomic.Pointer[Status]

	// The rest belongs to the loop.
	place    int // in Node.all
	spec     Spec
	hosted   bool
	founded  bool // a replica has existed here during this run
	deleted  bool
	flights  []flight
	inFlight int  // bytes
	orphans  bool // flights have failed, yet will be applied
	reads    []*read
	census   census
}

// host takes a new spec.
func (g *group) host(spec Spec) {
	if g.deleted {
		return
	}
	n, first := g.node, !g.hosted
	refounded := spec.Unstarted && spec.Epoch > g.spec.Epoch
	if g.spec, g.hosted = spec, true; refounded && spec.Founder == n.run {
		g.dropReplica()
		g.founded = false
	}
	if g.rep == nil && !g.founded && (!n.clustered() || spec.Founder == n.run) {
		g.found(spec.Epoch)
	} else if first || g.rep == nil {
		g.ask()
	}
	if g.rep != nil {
		g.rep.unsettle()
	}
	g.refresh()
}

// wanted returns the nodes that should hold the replicas.
func (g *group) wanted() []string {
	switch {
	case g.id == CatalogID:
		return g.node.catalog.wantedNodes()
	case len(g.spec.Nodes) > 0 && g.node.clustered():
		return g.spec.Nodes
	case g.rep != nil:
		return g.rep.members().nodes()
	}
	return nil
}

func (g *group) wantedHere() bool {
	return g.id == CatalogID || len(g.spec.Nodes) == 0 || slices.Contains(g.spec.Nodes, g.node.opts.Name)
}

// refresh brings what the group shows to its users into line with Raft. It
// follows anything that might change who leads.
func (g *group) refresh() {
	r := g.rep
	g.askToStart()
	should := r != nil && r.established() && r.abandoned == 0 && g.hosted && (g.node.phase == running || g.leading.Load()) &&
		!r.tooFewVoters() && !r.awaitsStart()
	if should && r.transfer != nil {
		g.accept(false)
		should = g.leading.Load() && (len(g.flights) > 0 || g.waiting.Load() > 0) && !g.node.diskStuck()
	}
	if g.orphans && len(g.flights) == 0 {
		// The handler has missed their effects, so it starts afresh.
		g.setLeading(false)
	}
	g.setLeading(should)
	if should && r.transfer == nil && g.node.phase == running {
		g.accept(true)
	}
	g.alone.Store(should && len(r.members().Members) == 1)
	if r != nil && r.raft != nil {
		r.askReads()
	} else {
		g.failReads(g.whyNot(ErrNotLeader))
	}
	g.showLeader()
}

func (g *group) setLeading(leading bool) {
	if g.leading.Load() == leading {
		return
	}
	g.leading.Store(leading)
	if !leading {
		g.alone.Store(false)
		g.accept(false)
		g.failFlights(g.whyNot(ErrLeadershipLost))
		g.node.flow.add(-g.inFlight)
		if r := g.rep; r.established() {
			r.abandoned = len(g.flights)
		}
		g.flights, g.inFlight, g.orphans = nil, 0, false
		g.failBatch(g.whyNot(ErrNotLeader))
	} else {
		g.accept(g.node.phase == running)
	}
	g.publishStatus()
	g.announce()
	g.machine.lead(leading)
}

// whyNot replaces an error about leadership if the truth is that the group is no more.
func (g *group) whyNot(err error) error {
	if g.deleted || g.node.phase > running && !g.node.clustered() {
		return ErrClosed
	}
	return err
}

// accept opens or closes the group to new commands.
func (g *group) accept(accepting bool) {
	if g.accepting == accepting {
		return
	}
	g.batchMu.Lock()
	g.accepting = accepting
	g.batchMu.Unlock()
	if !accepting {
		g.Kick() // what was accepted still has to be sealed
	}
}

// showLeader updates the answer of Leader. Another node is named once it has
// said that it takes commands, and for as long as the local replica agrees.
func (g *group) showLeader() {
	name := g.census.leader
	if r := g.rep; g.accepting {
		name = g.node.opts.Name
	} else if r != nil && r.raft != nil && r.nodeOf(r.lead) != name {
		name = ""
	}
	if name == g.Leader() {
		return
	}
	g.leader.Store(new(name))
	g.publishStatus()
	if name == g.node.opts.Name {
		g.endSuccession(ErrNoSuccessor)
	} else if name != "" {
		g.endSuccession(nil)
	}
	if changed := g.node.opts.LeaderChanged; changed != nil && g.node.phase == running {
		changed(g.id)
	}
}

// ID returns the group's id.
func (g *group) ID() GroupID { return g.id }

// Leading reports whether this node leads the group and has applied all that is committed.
func (g *group) Leading() bool { return g.leading.Load() }

// Accepting reports whether this node takes the group's commands. A leader ceases to when it starts to hand over.
func (g *group) Accepting() bool {
	g.batchMu.Lock()
	defer g.batchMu.Unlock()
	return g.accepting
}

// Alone reports whether this node leads the group and is its only member.
func (g *group) Alone() bool { return g.alone.Load() }

// Leader returns the node that takes the group's commands, or "" if none is known.
func (g *group) Leader() string {
	if name := g.leader.Load(); name != nil {
		return *name
	}
	return ""
}

// Unlock ends what Lock began.
func (g *group) Unlock() { g.mu.Unlock() }
