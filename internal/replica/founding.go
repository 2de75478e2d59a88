package replica

import (
	"slices"

	"github.com/dotbus/dotbus/internal/catalog"
)

// A stream's group begins on its founder alone, and grows. If the founder is lost
// meanwhile, the other nodes cannot tell from their own disks whether it took
// commands: they might be new ones. So the catalog is asked. It logs either that
// the group starts, or that another node founds it again in a later epoch.

// founderRounds is how long a group without a leader is left to a founder that is
// up. It doubles with each founding, in case it is slow disks that hold them up.
const founderRounds = 4

// claimMessage asks the catalog's leader to start a group or, if it names a founder, to refound it.
type claimMessage struct{ epoch, founder uint64 }

func (*claimMessage) kind() kind        { return kindClaim }
func (m *claimMessage) fields(c *codec) { c.numbers(&m.epoch, &m.founder) }

func (g *group) claim(m *claimMessage) {
	if n := g.node; n.catalog.Leading() {
		g.onClaim(m)
	} else {
		n.send(n.catalog.Leader(), Control, g.id, m)
	}
}

func (g *group) onClaim(m *claimMessage) {
	c := catalog.Command{Op: catalog.Start, Stream: catalog.Stream{ID: g.id, Epoch: m.epoch, Founder: m.founder}}
	if m.founder != 0 {
		c.Op = catalog.Refound
	}
	g.node.catalog.Propose(c.Encode(), func(catalog.Result, error) {}) // it is repeated until the spec changes
}

// awaitsStart reports whether the replica may be one that the catalog has given up, or
// will. It then serves neither commands nor reads.
func (r *replica) awaitsStart() bool { return r.group.spec.Unstarted && !r.at.Used || r.superseded() }

// superseded reports whether the catalog has had the group founded again since this replica was made.
func (r *replica) superseded() bool { return r.members().Epoch < r.group.spec.Epoch && !r.at.Used }

// askToStart has the catalog told, once a round, that the group is ready. A change of
// members that is not yet committed may be waiting for a voter that has just died.
func (g *group) askToStart() {
	r, now := g.rep, g.node.mesh.ticks
	if g.spec.Unstarted && r != nil && r.established() && now >= r.nextClaim && !r.changing && !r.tooFewVoters() {
		r.nextClaim = now + roundTicks
		g.claim(&claimMessage{epoch: r.members().Epoch})
	}
}

// neverStarted reports whether the group has taken no command. The reports count too,
// because a catalog that was recovered by force may have lost the start.
func (g *group) neverStarted(reports map[string]*report) bool {
	for _, m := range reports {
		if m.used {
			return false
		}
	}
	return g.spec.Unstarted
}

// mayRefound decides on a round of reports about a group that never started. It
// falls to the first of the group's nodes that is up.
func (g *group) mayRefound(reports map[string]*report) bool {
	for _, m := range reports {
		if m.led {
			return false
		}
	}
	first := slices.IndexFunc(g.spec.Nodes, g.node.isUp)
	return first >= 0 && g.spec.Nodes[first] == g.node.opts.Name
}

// refound asks to found the group again, unless its founder may yet get somewhere.
func (g *group) refound() {
	n := g.node
	founderUp := g.spec.Founder == n.run || slices.ContainsFunc(n.mesh.peers, func(p *peer) bool { return p.up && p.run == g.spec.Founder })
	if !founderUp || g.census.hopeless >= founderRounds<<min(g.spec.Epoch, 5) {
		g.census.hopeless = 0
		g.claim(&claimMessage{epoch: g.spec.Epoch + 1, founder: n.run})
	}
}
