package replica

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/stream"
)

// Bounds on commands that have been accepted and not yet applied, in bytes.
const (
	// fullBatch is where a batch is sealed without waiting for the journal to be
	// free, and where its publishers wait if it cannot be.
	fullBatch = 1 << 20
	// maxBatch ends a batch whatever else happens. Many publishers can each add a
	// message before any is held back, and an entry must fit in a frame.
	maxBatch       = 4 << 20
	maxGroupFlight = 8 << 20
	maxNodePending = 64 << 20
	// maxUnsynced is where a node stops taking entries from leaders, who can do without it.
	maxUnsynced = 2 * maxNodePending
)

// Proposal hears what became of an entry. It gets one call, with no lock held,
// and the proposals of a group get theirs in order.
type Proposal interface {
	// Applied says that the entry is durable on a quorum and has been applied.
	// The effects are valid during the call.
	Applied(*stream.Effects)
	// Failed says that the entry is not confirmed. Unless the error is
	// ErrNotLeader, it may still take effect.
	Failed(error)
}

// flight is an entry that has been proposed. A node takes commands only once it
// has applied every entry of earlier terms, so the entries it then applies are
// its flights, in order.
type flight struct {
	proposal Proposal // nil if nobody waits
	size     int
}

// Kick has the waiting commands sealed as soon as the journal is free.
func (g *group) Kick() {
	if g.kicked.Swap(true) {
		return
	}
	n := g.node
	n.mu.Lock()
	n.kicks = append(n.kicks, g)
	n.mu.Unlock()
	signal(n.wake)
}

// count records the size of the open batch. The batch lock is held.
func (g *group) count(size int) {
	g.node.flow.add(size - int(g.waiting.Swap(int64(size))))
}

func (n *Node) sealBatches() {
	waiting := n.sealing[:0]
	for _, g := range n.sealing {
		if g.mustWait() {
			waiting = append(waiting, g)
			continue
		}
		g.kicked.Store(false)
		switch {
		case !g.leading.Load():
		case n.writer.err != nil && g.rep.durable:
			g.failBatch(n.writer.err)
		default:
			g.machine.seal(g.submit)
			if g.rep.transfer != nil {
				g.rep.touch()
			}
		}
	}
	clear(n.sealing[len(waiting):])
	n.sealing = waiting
}

func (n *Node) sealDue() bool {
	for _, g := range n.sealing {
		if !g.mustWait() {
			return true
		}
	}
	return false
}

// mustWait reports whether the open batch should go on growing. An entry sealed
// during a sync would be written no sooner, and Raft is paid by the entry.
func (g *group) mustWait() bool {
	w := &g.node.writer
	switch {
	case !g.leading.Load() || w.err != nil && g.rep.durable:
		return false
	case g.orphans || g.inFlight >= maxGroupFlight:
		return true
	}
	return w.busy && g.rep.waitsForSync() && g.waiting.Load() < fullBatch
}

func (g *group) submit(entry []byte, p Proposal) {
	r := g.rep
	if err := r.propose(entry); err != nil {
		// Raft has stepped down during this turn.
		r.touch()
		g.failFlights(ErrLeadershipLost)
		g.orphans = true
		fail(p, ErrNotLeader)
		return
	}
	g.flights = append(g.flights, flight{proposal: p, size: len(entry)})
	g.inFlight += len(entry)
	g.node.flow.add(len(entry))
	r.wake()
}

// land finishes the oldest flight, whose entry has just been applied.
func (g *group) land(fx *stream.Effects) {
	f := shift(&g.flights)
	g.inFlight -= f.size
	g.node.flow.add(-f.size)
	if f.proposal != nil {
		f.proposal.Applied(fx)
	}
}

func (g *group) failFlights(err error) {
	for i := range g.flights {
		p := g.flights[i].proposal
		g.flights[i].proposal, g.orphans = nil, true
		fail(p, err)
	}
}

func (g *group) failBatch(err error) {
	g.machine.seal(func(_ []byte, p Proposal) { fail(p, err) })
}

func fail(p Proposal, err error) {
	if p != nil {
		p.Failed(err)
	}
}

// flow holds publishers back while too much has been accepted and not yet applied.
type flow struct {
	pending atomic.Int64

	mu     sync.Mutex
	held   []*group // those with a room channel
	closed bool
}

func (f *flow) add(bytes int) {
	if bytes != 0 {
		f.pending.Add(int64(bytes))
	}
}

func (f *flow) hasRoom(g *group) bool {
	return g.waiting.Load() < fullBatch && f.pending.Load() < maxNodePending
}

// hold returns a channel that is closed when the group has room. A turn of the loop must follow.
func (f *flow) hold(g *group) <-chan struct{} {
	f.mu.Lock()
	defer f.mu.Unlock()
	if g.room == nil && !f.closed {
		g.room = make(chan struct{})
		f.held = append(f.held, g)
	}
	return g.room
}

func (f *flow) release() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = slices.DeleteFunc(f.held, func(g *group) bool {
		if !f.closed && !f.hasRoom(g) {
			return false
		}
		close(g.room)
		g.room = nil
		return true
	})
}

func (f *flow) close() {
	f.mu.Lock()
	f.closed = true
	f.mu.Unlock()
	f.release()
}
