package replica

import (
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
)

// auditEntry borrows the one type of entry that has no other use here.
const auditEntry = pb.EntryConfChange

// digestMessage is a replica's digest at an audit entry.
type digestMessage struct{ replica, index, sum uint64 }

func (*digestMessage) kind() kind        { return kindDigest }
func (m *digestMessage) fields(c *codec) { c.numbers(&m.replica, &m.index, &m.sum) }

func (r *replica) proposeAudit() {
	if r.scrub.auditDue && r.established() && !r.changing && r.transfer == nil {
		r.scrub.auditDue = false
		r.changing = r.raft.ProposeConfChange(&pb.ConfChange{Type: pb.ConfChangeUpdateNode.Enum()}) == nil
		r.wake()
	}
}

// audit follows an audit entry.
func (r *replica) audit() {
	g := r.group
	r.changing = false
	g.mu.Lock()
	own := &digestMessage{replica: r.id, index: r.at.Index, sum: g.machine.digest()}
	g.mu.Unlock()
	for _, m := range r.members().Members {
		r.node.send(m.Node, Control, g.id, own)
	}
	g.onDigest(own)
}

func (g *group) onDigest(m *digestMessage) {
	r := g.rep
	if r == nil || r.members().find(m.replica) == nil {
		return
	}
	s := &r.scrub
	s.digests = append(slices.DeleteFunc(s.digests, func(d digestMessage) bool {
		return d.replica == m.replica || d.index < m.index
	}), *m)
	own := slices.IndexFunc(s.digests, func(d digestMessage) bool { return d.replica == r.id })
	if own < 0 || r.Diverged {
		return
	}
	for _, d := range s.digests {
		agrees := func(x member) bool { return slices.Contains(s.digests, digestMessage{x.ID, d.index, d.sum}) }
		if d.index == s.digests[own].index && d.sum != s.digests[own].sum && r.members().hasQuorum(agrees) {
			r.logger().Error("a replica's state differs from the majority's, and it will be rebuilt", "index", d.index)
			r.node.counters.damage.Add(1)
			r.Diverged = true
			r.conditionChanged()
			return
		}
	}
}
