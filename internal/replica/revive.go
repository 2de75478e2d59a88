package replica

import (
	"cmp"
	"maps"
	"slices"
)

const (
	// hopelessRounds guards against reports that were each true, but never together.
	hopelessRounds = 2
	forceTicks     = 200
)

// judgeRound restarts a group that cannot elect a leader, if that falls to this node.
func (g *group) judgeRound() {
	n, c := g.node, &g.census
	c.reports[n.opts.Name] = g.ownReport()
	unstarted := g.neverStarted(c.reports)
	if unstarted && !g.mayRefound(c.reports) || !unstarted && !g.mayRevive(c.reports) {
		c.hopeless = 0
		return
	}
	if c.hopeless++; c.hopeless < hopelessRounds {
		return
	}
	if unstarted {
		g.refound()
		return
	}
	c.hopeless = 0
	epoch := max(uint64(n.now.UnixNano()), g.spec.Epoch+1)
	for _, m := range c.reports {
		epoch = max(epoch, m.epoch+1)
	}
	if c.reports[n.opts.Name].hasData() {
		g.rep.force(epoch)
		return
	}
	if !g.spec.Memory {
		n.log.Warn("no node has any data of a stream, so it starts again empty", "group", groupName(g.id))
	}
	g.found(epoch)
}

// mayRevive decides on a round of reports. A group on disk is restarted unasked
// only if that can lose nothing that still exists anywhere: every node of the
// cluster has answered, and no voter is left, or those that are left meet every
// quorum, or a sole voter has the only copy. A group in memory is expected to lose its
// data with its nodes.
func (g *group) mayRevive(reports map[string]*report) bool {
	n := g.node
	forced := n.mesh.ticks < n.mesh.forceUntil
	if !g.allAnswered(reports, forced) {
		return false
	}
	best, copies := "", 0
	for _, node := range slices.Sorted(maps.Keys(reports)) {
		m := reports[node]
		if m.led {
			return false
		}
		if m.hasData() {
			if copies++; best == "" || m.ahead(reports[best]) {
				best = node
			}
		}
	}
	if best == "" {
		candidates := g.spec.Nodes
		if len(candidates) == 0 {
			candidates = slices.Sorted(maps.Keys(reports))
		}
		first := slices.IndexFunc(candidates, func(node string) bool { return reports[node] != nil })
		return g.id != CatalogID && first >= 0 && candidates[first] == n.opts.Name && n.catalog.Leader() != ""
	}
	if best != n.opts.Name {
		return false
	}
	members := g.rep.members()
	left := func(x member) bool { return reports[x.Node] != nil && reports[x.Node].replica == x.ID }
	able := members.voters(func(x member) bool { return left(x) && !reports[x.Node].lost })
	voters := members.voters(nil)
	safe := copies == 1 && voters == 1 || members.voters(left) == 0 || able > voters-quorum(voters)
	return able < quorum(voters) && (forced || g.spec.Memory || safe)
}

// allAnswered reports whether a round has heard from every node that it must.
func (g *group) allAnswered(reports map[string]*report, forced bool) bool {
	n := g.node
	silent := func(node string) bool { return reports[node] == nil }
	switch catalog := n.catalog.rep; {
	case slices.ContainsFunc(n.mesh.peers, func(p *peer) bool { return p.up && silent(p.name) }):
		return false
	case forced:
		return true
	case catalog == nil || catalog.blank() || slices.ContainsFunc(g.spec.Nodes, silent):
		return false
	case g.id == CatalogID:
		// Its own list of the nodes may be out of date.
		return len(reports) >= minClusterSize && n.opts.Transport.Complete() && !slices.ContainsFunc(catalog.members().nodes(), silent)
	default:
		return n.catalog.Leader() != "" && (g.spec.Memory || !slices.ContainsFunc(catalog.members().nodes(), silent))
	}
}

// ahead reports whether a replica has a better log to restart a group from.
func (m *report) ahead(other *report) bool {
	sound := func(m *report) int {
		if m.lost {
			return 0
		}
		return 1
	}
	return cmp.Or(cmp.Compare(m.epoch, other.epoch), cmp.Compare(sound(m), sound(other)),
		cmp.Compare(m.lastTerm, other.lastTerm), cmp.Compare(m.lastIndex, other.lastIndex)) > 0
}

// force makes this replica the only member of its group, in a new epoch. All of
// its log takes effect, since any of it may have been confirmed.
func (r *replica) force(epoch uint64) {
	r.logger().Warn("restarting a group that has lost its quorum from this node's replica")
	r.restore(func() error {
		if err := r.replayTo(r.log.last()); err != nil {
			return err
		}
		g := r.group
		g.mu.Lock()
		defer g.mu.Unlock()
		r.at.Membership = &membership{Epoch: epoch, Index: r.at.Index, Members: []member{{ID: r.id, Node: r.node.opts.Name}}}
		r.condition = condition{Flawed: r.Flawed}
		r.log.restart(r.at.Index, r.at.Term)
		if s, ok := g.machine.(*Stream); ok {
			return s.skipTo(r.messages.Last()) // an unfinished snapshot may have brought later ones
		}
		return nil
	}, func() {})
}

// recoverMessage passes on a call of Recover.
type recoverMessage struct{}

func (*recoverMessage) kind() kind    { return kindRecover }
func (*recoverMessage) fields(*codec) {}

// Recover is the way back from a lost quorum, for when the nodes that cannot be
// reached are gone for good. For the next ten seconds, every group that cannot
// elect a leader is restarted from the best replica on the nodes that are up.
// Writes that only the missing nodes had are lost, and should those nodes
// return, their replicas of such groups are discarded.
func (n *Node) Recover() {
	n.post(func() {
		n.allowForce()
		for _, p := range n.mesh.peers {
			n.send(p.name, Control, CatalogID, new(recoverMessage))
		}
	})
}

func (n *Node) allowForce() {
	n.log.Warn("recovering from a lost quorum, as asked")
	n.mesh.forceUntil = n.mesh.ticks + forceTicks
}
