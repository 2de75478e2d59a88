package replica

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// leadership is the state of one term as leader.
type leadership struct {
	since     time.Time
	followers map[uint64]*follower
	joiners   map[string]uint64
	invited   uint64 // the tick at which invitations last went out, plus one
	nextClaim uint64 // the tick from which it may ask the catalog again to start the group
	// mark is the commit index a moment ago. A follower that has it is current.
	mark, nextMark uint64
	unsettled      bool // the members may not be those wanted
	changing       bool // a change of members or an audit is in the log, not yet applied
	// abandoned counts the flights of a hand-over that could not wait for them.
	// Should it fail, the group takes no commands until they are applied.
	abandoned int
	transfer  *transfer
	offers    map[uint64]*offer
}

// follower is what the leader has heard from another member.
type follower struct {
	heard, gone              bool
	nextNotice, readingUntil uint64    // ticks; see worthNotice
	flawedAt                 time.Time // when it first said that it is not whole
}

func (r *replica) follower(id uint64) *follower {
	f := r.followers[id]
	if f == nil {
		if r.followers == nil {
			r.followers = map[uint64]*follower{}
		}
		f = new(follower)
		r.followers[id] = f
	}
	return f
}

func (r *replica) endLeadership() {
	if t := r.transfer; t != nil {
		r.group.census.succession = t
		t.expires = r.node.mesh.ticks + electionTicks
	}
	r.leadership = leadership{}
}

// progress returns Raft's view of a member.
func (r *replica) progress(id uint64) (found tracker.Progress) {
	r.raft.WithProgress(func(other uint64, _ raft.ProgressType, p tracker.Progress) {
		if other == id {
			found = p
		}
	})
	return found
}

func (r *replica) standing(m member) standing {
	if m.ID == r.id {
		return standing{up: true, current: true, flawed: !r.whole()}
	}
	f, p := r.follower(m.ID), r.progress(m.ID)
	s := standing{up: r.node.isUp(m.Node), gone: f.gone, flawed: !f.flawedAt.IsZero()}
	s.current = s.up && f.heard && !f.gone && p.State == tracker.StateReplicate && p.Match >= r.mark
	return s
}

// tooFewVoters holds a new group back until it has its replicas, so that the
// first write is as safe as any other. It does not wait for nodes that are down.
func (r *replica) tooFewVoters() bool {
	n, g, members := r.node, r.group, r.members()
	if !n.clustered() {
		return false
	}
	if g.id == CatalogID && n.mesh.cluster == 0 {
		return true
	}
	if r.at.Used || g.leading.Load() {
		return false
	}
	wanted := g.wanted()
	if g.id == CatalogID {
		return members.voters(nil) < quorum(max(minClusterSize, len(wanted))) || r.awaitsVoter(wanted)
	}
	return members.voters(nil) < quorum(len(wanted)) || r.awaitsVoter(wanted)
}

func (r *replica) awaitsVoter(wanted []string) bool {
	return r.node.now.Sub(r.since) < electionTicks*tick && slices.ContainsFunc(wanted, func(node string) bool {
		m := r.members().on(node)
		return r.node.isUp(node) && (m == nil || m.Learner)
	})
}

// unsettle has a leader look at its members again.
func (r *replica) unsettle() {
	if r.leads() && r.node.clustered() {
		r.unsettled = true
		r.wake()
	}
}

// reconcile takes the next step toward the wanted members.
func (r *replica) reconcile() {
	g, members := r.group, r.members()
	if !g.hosted || r.changing || r.transfer != nil || r.node.mesh.cluster == 0 {
		return
	}
	wanted := g.wanted()
	c, ok := members.next(situation{self: r.id, wanted: wanted, joiners: r.joiners, standing: r.standing, verified: r.verified})
	switch {
	case !ok:
		r.invite(wanted)
		r.unsettled = members.first(func(m member) bool { return m.Learner && r.node.isUp(m.Node) }) != nil ||
			slices.ContainsFunc(wanted, func(node string) bool { return members.on(node) == nil && r.node.isUp(node) })
	case c.member.ID == r.id:
		r.stepDown("", func(error) {})
	default:
		r.proposeChange(c)
	}
}

// maxBarred bounds membership.Barred.
const maxBarred = 16

func (r *replica) proposeChange(c change) {
	next := r.members().with(c)
	if p := r.node.peer(c.member.Node); p != nil && r.group.id == CatalogID && r.node.catalog.evicting(p.name) {
		next.Barred = append(slices.Clone(next.Barred[max(0, len(next.Barred)+1-maxBarred):]), p.run)
	}
	if r.raft.ProposeConfChange(c.encode(next)) != nil {
		return
	}
	r.changing = true
	delete(r.joiners, c.member.Node)
	if r.at.Used {
		r.logger().Info("changing a group's members", "change", changeNames[c.kind], "node", c.member.Node)
	}
	r.wake()
}

var changeNames = map[pb.ConfChangeType]string{
	pb.ConfChangeAddLearnerNode: "add", pb.ConfChangeAddNode: "promote", pb.ConfChangeRemoveNode: "remove",
}

// invite asks the wanted nodes that have no member for a blank replica.
func (r *replica) invite(wanted []string) {
	if now := r.node.mesh.ticks + 1; r.invited != now && r.membersDurable() {
		r.invited = now
		for _, node := range wanted {
			if r.members().on(node) == nil {
				r.group.report(node, false)
			}
		}
	}
}

// membersChanged follows the entry that changed them.
func (r *replica) membersChanged() {
	r.changing, r.routes, r.invited = false, nil, 0
	for id := range r.followers {
		if r.members().find(id) == nil {
			delete(r.followers, id)
			delete(r.offers, id)
		}
	}
	// Nobody is told to discard a replica until a restart could not bring back a
	// membership that needs it.
	r.write(&write{replica: r, hard: r.hard})
	r.unsettle()
	r.group.publishStatus()
}

func (r *replica) membersDurable() bool { return r.log.hard.Commit >= r.members().Index }
