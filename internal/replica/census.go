package replica

import (
	"cmp"
	"maps"
	"slices"
)

// report is what a node knows of a group. A leader sends one to all when it
// begins or ceases to take commands, and any node answers one that asks.
type report struct {
	replica uint64 // the sender's, or 0
	epoch   uint64
	term    uint64
	// config is the index of the membership that member speaks of. It is 0 if the
	// sender cannot vouch for one.
	config              uint64
	lastTerm, lastIndex uint64

	blank, lost bool
	led         bool // its replica has a leader, or is being restored
	leading     bool
	member      bool // the receiver's node has a member
	invite      bool // it has none, and should offer a blank replica
	asking      bool
}

func (*report) kind() kind { return kindReport }

func (m *report) fields(c *codec) {
	c.numbers(&m.replica, &m.epoch, &m.term, &m.config, &m.lastTerm, &m.lastIndex)
	c.flags(&m.blank, &m.lost, &m.led, &m.leading, &m.member, &m.invite, &m.asking)
}

func (m *report) hasData() bool { return m.replica != 0 && !m.blank }

// census is what a node has heard of a group from the others.
type census struct {
	leader      string
	epoch, term uint64 // in which it leads
	succession  *transfer

	// While no leader is known, every node is asked in rounds.
	leaderless int // ticks
	reports    map[string]*report
	hopeless   int // rounds in a row that found no way to elect one
}

const (
	roundTicks = 10
	// hopelessRounds guards against reports that were each true, but never together.
	hopelessRounds = 2
	forceTicks     = 200
)

func (g *group) ownReport() *report {
	r := g.rep
	if r == nil {
		return new(report)
	}
	m := &report{
		replica: r.id, epoch: r.members().Epoch, term: r.hard.Term, lastTerm: r.log.lastTerm(), lastIndex: r.log.last(),
		blank: r.blank(), lost: r.Lost, led: r.lead != 0 || r.restoring, leading: g.leading.Load(),
	}
	if r.raft != nil && r.membersDurable() {
		m.config = r.members().Index
	}
	return m
}

func (g *group) report(to string, asking bool) {
	m := g.ownReport()
	m.asking = asking
	if r := g.rep; m.config != 0 {
		m.member = r.members().on(to) != nil
		m.invite = !m.member && r.established() && g.hosted && slices.Contains(g.wanted(), to)
	}
	g.node.send(to, Control, g.id, m)
}

func (g *group) announce() { g.reportToAll(false) }
func (g *group) ask()      { g.reportToAll(true) }

func (g *group) reportToAll(asking bool) {
	for _, p := range g.node.mesh.peers {
		if p.up {
			g.report(p.name, asking)
		}
	}
}

func (g *group) onReport(from string, m *report) {
	c := &g.census
	if m.leading && (c.leader == "" || cmp.Or(cmp.Compare(m.epoch, c.epoch), cmp.Compare(m.term, c.term)) >= 0) {
		c.leader, c.epoch, c.term = from, m.epoch, m.term
	} else if !m.leading && c.leader == from {
		c.leader = ""
	}
	if c.reports != nil {
		c.reports[from] = m
	}
	if r := g.rep; r != nil && r.outdatedBy(m) {
		r.logger().Info("discarding a replica that is no longer a member of its group")
		g.dropReplica()
	}
	invited := m.invite && g.hosted
	if invited && g.rep == nil {
		blank := position{Membership: &membership{Epoch: m.epoch}}
		g.newReplica(randomID(g.node.rand.Uint64()), !g.spec.Memory, blank)
	}
	if r := g.rep; r != nil && r.leads() && m.blank && m.epoch == r.members().Epoch && r.members().on(from) == nil {
		if r.joiners == nil {
			r.joiners = map[string]uint64{}
		}
		r.joiners[from] = m.replica
		r.unsettle()
	}
	if m.asking || invited && g.rep.blank() {
		g.report(from, false)
	}
	g.showLeader()
}

// outdatedBy reports whether another node vouches that the group has gone on without this replica.
func (r *replica) outdatedBy(m *report) bool {
	members := r.members()
	if m.config == 0 || m.epoch != members.Epoch {
		return m.config != 0 && m.epoch > members.Epoch
	}
	return !r.blank() && !m.member && m.config >= members.Index
}

func (g *group) endSuccession(err error) {
	if t := g.census.succession; t != nil {
		g.census.succession = nil
		t.finish(err)
	}
}

func (g *group) tick() {
	c := &g.census
	if g.rep != nil {
		g.rep.tick()
	}
	if len(g.reads) > 0 {
		g.tickReads()
	}
	if c.succession != nil && g.node.mesh.ticks >= c.succession.expires {
		g.endSuccession(ErrNoSuccessor)
	}
	if !g.hosted || g.Leader() != "" || g.rep != nil && g.rep.leads() {
		c.leaderless, c.reports, c.hopeless = 0, nil, 0
		return
	}
	if c.leaderless++; c.leaderless%roundTicks == 1 {
		if c.reports != nil {
			g.judgeRound()
		}
		c.reports = map[string]*report{}
		g.ask()
	}
}

// judgeRound restarts a group that cannot elect a leader, if that falls to this node.
func (g *group) judgeRound() {
	n, c := g.node, &g.census
	c.reports[n.opts.Name] = g.ownReport()
	if !g.mayRevive(c.reports) {
		c.hopeless = 0
		return
	}
	if c.hopeless++; c.hopeless < hopelessRounds {
		return
	}
	c.hopeless = 0
	epoch := uint64(n.now.UnixNano())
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
