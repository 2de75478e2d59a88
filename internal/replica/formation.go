package replica

import (
	"errors"
	"slices"
)

const (
	minClusterSize = 3
	// agreedTicks is how long the nodes must agree on a founder, so that none of
	// their answers is out of date.
	agreedTicks = 3
)

// formation is how nodes that belong to no cluster come to share one.
//
// Each names in its pings the node that it would have found the cluster: the one
// with streams if there is one, and otherwise the first by name. A node founds it
// when every node that it is linked to names it, at least three take part, and
// no configured route is missing. It stores a new id, and its catalog, with one
// voter, grows like any group. Every other node, then or later, joins the first
// cluster that it hears of. So an empty disk never starts one beside a live one.
type formation struct {
	choice   string
	agreed   int
	founding bool
}

func (n *Node) hasStreams() bool { return len(n.all) > 1 }

func (n *Node) form() {
	m := &n.mesh
	if m.cluster != 0 || m.founding {
		return
	}
	m.choice = n.chooseFounder()
	linked := slices.DeleteFunc(slices.Clone(m.peers), func(p *peer) bool { return !p.linked })
	dissent := slices.ContainsFunc(linked, func(p *peer) bool { return !p.heard || p.cluster != 0 || p.choice != n.opts.Name })
	if m.choice != n.opts.Name || dissent || len(linked)+1 < minClusterSize || !n.opts.Transport.Complete() {
		m.agreed = 0
		return
	}
	if m.agreed++; m.agreed < agreedTicks {
		return
	}
	id := randomID(n.rand.Uint64())
	m.founding, n.saver.cluster = true, id
	if n.catalog.rep == nil {
		n.catalog.found(0)
	}
	n.catalog.rep.markDirty()
	n.afterCheckpoint(func() {
		n.log.Info("founded a cluster", "id", string(formatClusterID(id)))
		n.enter(id)
	})
}

// chooseFounder returns "" if there can be none.
func (n *Node) chooseFounder() string {
	choice, hasStreams := n.opts.Name, n.hasStreams()
	for _, p := range n.mesh.peers {
		switch {
		case !p.heard:
		case p.hasStreams && hasStreams:
			n.warnOnce(p, "only one node can bring streams into a new cluster; start the others with empty data directories", "other", choice)
			return ""
		case p.hasStreams || !hasStreams && p.name < choice:
			choice, hasStreams = p.name, p.hasStreams
		}
	}
	return choice
}

var errOwnStreams = errors.New("this node has streams of its own, so it cannot join a cluster that has already formed; " +
	"back them up and start it with an empty data directory")

// meetCluster hears from a member of a cluster that this node is not in.
func (n *Node) meetCluster(p *peer) {
	switch {
	case n.mesh.cluster != 0 || n.mesh.founding:
		n.warnOnce(p, "it belongs to another cluster")
	case n.hasStreams():
		n.warnOnce(p, errOwnStreams.Error())
		n.setTrouble(errOwnStreams)
	default:
		n.catalog.dropReplica()
		n.saver.cluster = p.cluster
		n.saver.within(n.now, 0)
		n.log.Info("joined a cluster", "id", string(formatClusterID(p.cluster)))
		n.enter(p.cluster)
	}
}

func (n *Node) enter(cluster uint64) {
	n.flushPeers() // these frames still say that it belongs to none
	n.mesh.cluster = cluster
	if r := n.catalog.rep; r != nil {
		r.since = n.now
		r.unsettle()
	}
	n.ping()
}
