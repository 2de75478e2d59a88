package replica

import (
	"time"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// Times, in ticks.
const (
	tick           = 50 * time.Millisecond
	heartbeatTicks = 2
	// electionTicks of silence, from a node or from a leader that is awake, mean that it is gone.
	electionTicks = 20
	startTicks    = 6   // for a replica that has just started to hear from a leader
	unfitTicks    = 12  // the head start that other candidates get over an unfit one
	drowsyTicks   = 6   // of nothing to do, before a leader puts its group to sleep
	refreshTicks  = 200 // between the heartbeats of a sleeping group
)

// election is the state of a replica's timers.
//
// Only a leader that is awake ticks Raft. A follower's election timer is kept
// here instead, because it has more to go on than Raft's: when the link to the
// leader's node closes, it need not wait at all, and while the group sleeps the
// pings between the nodes stand in for its heartbeats. Until a follower forgets
// its leader, it refuses to help elect another.
type election struct {
	asleep    bool
	quiet     int // ticks since a follower heard a heartbeat, or a leader had work
	countdown int // ticks until it campaigns, while it knows no leader
	attempts  int
}

// wake keeps a leader sending heartbeats, and has its Ready handled.
func (r *replica) wake() {
	if r.leads() {
		r.asleep, r.quiet = false, 0
	}
	r.touch()
}

func (r *replica) changeRole(role raft.StateType, lead uint64) {
	hadLeader := r.lead != 0
	r.endLeadership()
	r.role, r.lead = role, lead
	r.asleep, r.quiet = false, 0
	if r.messages != nil {
		r.messages.SetStandby(role != raft.StateLeader)
	}
	if lead != 0 {
		r.attempts = 0
	} else if hadLeader {
		r.countdown = r.stagger()
	}
	if role == raft.StateLeader {
		r.since, r.mark, r.nextMark = r.node.now, r.hard.Commit, r.hard.Commit
		r.endFetch()
		if !r.members().soleVoter(r.id) {
			r.node.counters.elections.Add(1)
		}
		r.unsettle()
	}
	// Even if it leads again by now, its flights belong to an earlier term.
	r.group.setLeading(false)
}

// stagger spreads the voters' campaigns so that they seldom split the vote, in
// an order that differs from group to group so that the leaders are spread too.
func (r *replica) stagger() int {
	rank := func(id uint64) uint64 { return (id ^ r.hard.Term) * 0x9e3779b97f4a7c15 }
	ahead := r.members().voters(func(m member) bool { return r.node.isUp(m.Node) && rank(m.ID) < rank(r.id) })
	ticks := 1 + 3*ahead
	if r.unfit() {
		ticks += unfitTicks
	}
	return ticks
}

func (r *replica) campaign() {
	_ = r.raft.Campaign() // it has no error to give
	r.touch()
}

func (r *replica) forgetLeader() {
	_ = r.raft.ForgetLeader() // likewise
	r.touch()
}

func (r *replica) tick() {
	if r.tickCatchUp(); r.raft == nil {
		return
	}
	r.tickScrub()
	switch {
	case r.leads():
		r.tickLeader()
	case r.lead != 0:
		if r.quiet++; r.quiet >= electionTicks && !r.asleep || r.quiet >= 3*refreshTicks {
			r.forgetLeader()
		}
	default:
		if r.countdown--; r.countdown > 0 {
			return
		}
		// Each attempt waits longer, in case it is a slow disk that holds the votes up.
		r.countdown = r.stagger() + 4<<min(r.attempts, 3) + r.node.rand.IntN(4)
		if members := r.members(); members.votes(r.id) && members.hasQuorum(r.reachable) {
			r.attempts++
			r.campaign()
		}
	}
}

func (r *replica) reachable(m member) bool { return r.node.isUp(m.Node) }

func (r *replica) tickLeader() {
	if len(r.members().Members) == 1 && !r.unsettled {
		return
	}
	if r.asleep {
		if r.node.mesh.ticks%electionTicks == 0 && r.unfit() {
			r.wake() // to look for a successor
		} else if (r.node.mesh.ticks+r.id)%refreshTicks == 0 {
			r.sendSleep()
			r.group.announce()
			r.rebalance()
		}
		return
	}
	// No heartbeat may be on its way out, or it would wake the followers again.
	if r.quiet++; r.quiet > drowsyTicks && !r.touched && r.maySleep() {
		r.asleep = true
		r.sendSleep()
		r.group.publishStatus() // it stands until the group wakes
		return
	}
	r.raft.Tick()
	r.touch()
	r.mark, r.nextMark = r.nextMark, r.hard.Commit
	r.release()
	if t := r.transfer; t != nil && r.node.mesh.ticks >= t.expires {
		r.transfer = nil
		t.finish(ErrNoSuccessor)
	} else if t == nil && r.unfit() {
		r.stepDown("", func(error) {})
	}
	if r.node.mesh.ticks%heartbeatTicks == 0 {
		r.unsettled = true // what its members are like is not all told by events
		r.warnLaggards()
	}
	r.proposeAudit()
	r.group.publishStatus()
}

// maySleep reports whether a leader has nothing to tell or to hear from anyone it can reach.
func (r *replica) maySleep() bool {
	g, members := r.group, r.members()
	if r.unsettled || r.changing || r.transfer != nil || len(r.offers) > 0 || len(g.reads) > 0 ||
		r.unsynced > 0 || r.at.Index < r.log.last() || !g.leading.Load() || !members.hasQuorum(r.reachable) {
		return false
	}
	return members.first(func(m member) bool {
		if m.ID == r.id || !r.reachable(m) {
			return false
		}
		p := r.progress(m.ID)
		return !r.follower(m.ID).heard || p.State != tracker.StateReplicate || p.Match < r.at.Index
	}) == nil
}

// sendSleep sends the heartbeat after which followers expect no more.
func (r *replica) sendSleep() {
	for _, m := range r.members().Members {
		if m.ID != r.id {
			r.sendRaft(&pb.Message{
				Type: pb.MsgHeartbeat.Enum(), From: new(r.id), To: new(m.ID), Term: new(r.hard.Term),
				Commit: new(min(r.progress(m.ID).Match, r.hard.Commit)),
			}, true)
		}
	}
}

// peerChanged follows a node's coming or going.
func (r *replica) peerChanged(p *peer) {
	m := r.members().on(p.name)
	switch {
	case r.raft == nil:
	case r.leads():
		if m != nil {
			r.follower(m.ID).heard = false
			r.raft.ReportUnreachable(m.ID)
		}
		r.unsettle()
		r.group.publishStatus()
	case r.lead == 0:
		r.attempts, r.countdown = 0, min(r.countdown, startTicks+r.stagger())
	case !p.up && r.nodeOf(r.lead) == p.name:
		r.forgetLeader()
	}
}
