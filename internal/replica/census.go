package replica

import (
	"cmp"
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
	used        bool // its replica has applied a command
	led         bool // its replica has a leader, or is being restored
	leading     bool
	member      bool // the receiver's node has a member
	invite      bool // it has none, and should offer a blank replica
	asking      bool
}

func (*report) kind() kind { return kindReport }

func (m *report) fields(c *codec) {
	c.numbers(&m.replica, &m.epoch, &m.term, &m.config, &m.lastTerm, &m.lastIndex)
	c.flags(&m.blank, &m.lost, &m.led, &m.leading, &m.member, &m.invite, &m.asking, &m.used)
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

const roundTicks = 10

func (g *group) ownReport() *report {
	r := g.rep
	if r == nil {
		return new(report)
	}
	m := &report{
		replica: r.id, epoch: r.members().Epoch, term: r.hard.Term, lastTerm: r.log.lastTerm(), lastIndex: r.log.last(),
		blank: r.blank(), lost: r.Lost, used: r.at.Used, led: r.lead != 0 || r.restoring, leading: g.leading.Load(),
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
	if r := g.rep; r != nil && r.superseded() {
		g.dropReplica()
	} else if r != nil {
		r.tick()
	}
	g.askToStart() // a claim can be lost, and nothing else stirs a group of one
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
