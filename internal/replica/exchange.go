package replica

import (
	"errors"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"
)

// This file passes Raft's messages to and from other nodes.

func (r *replica) send(m *pb.Message) {
	if m.GetType() != pb.MsgApp || len(m.Entries) > 0 || r.worthNotice(m.GetTo()) {
		r.sendRaft(m, false)
	}
}

// worthNotice reports whether to send a follower an append that has no entries.
//
// Raft follows every commit with one, which doubles the frames of a busy stream
// to say what the next append or heartbeat says anyway. One in a tick is enough,
// unless somebody is waiting for the follower to apply.
func (r *replica) worthNotice(to uint64) bool {
	if !r.leads() || r.group.id == CatalogID {
		return true
	}
	f, now := r.follower(to), r.node.mesh.ticks
	if now >= f.nextNotice {
		f.nextNotice = now + 1
		return true
	}
	return now < f.readingUntil || r.progress(to).State != tracker.StateReplicate
}

func (r *replica) sendRaft(m *pb.Message, sleep bool) {
	lane := Control
	if m.GetType() == pb.MsgApp {
		lane = Bulk
	}
	r.node.send(r.nodeOf(m.GetTo()), lane, r.group.id,
		&raftMessage{epoch: r.members().Epoch, floor: r.floor, sleep: sleep, flawed: !r.whole(), Message: m})
}

// onRaft takes a Raft message from another node.
func (g *group) onRaft(from string, m *raftMessage) {
	r, kind := g.rep, m.GetType()
	fromLeader := kind == pb.MsgApp || kind == pb.MsgHeartbeat
	switch {
	case r != nil && m.epoch != r.members().Epoch:
		g.report(from, m.epoch > r.members().Epoch)
		return
	case r == nil || r.id != m.GetTo() || r.Lost:
		g.node.send(from, Control, g.id, &goneMessage{replica: m.GetTo()})
		return
	case r.raft == nil:
		if fromLeader && r.blank() {
			r.startFetch(from)
		}
		return
	case kind == pb.MsgHeartbeat && m.GetTerm() >= r.hard.Term && m.GetCommit() > r.log.last():
		r.lose(errors.New("it lacks entries that it once confirmed"))
		return
	case len(m.Entries) > 0 && kind == pb.MsgApp && g.node.writer.bytes > maxUnsynced:
		return // the disk is behind, and the leader will send them again
	case kind == pb.MsgTimeoutNow && r.unfit(), kind == pb.MsgReadIndex && (!r.established() || r.awaitsStart()):
		return
	}
	if r.members().find(m.GetFrom()) == nil {
		if r.routes == nil {
			r.routes = map[uint64]string{}
		}
		r.routes[m.GetFrom()] = from
		if kind == pb.MsgPreVote {
			g.report(from, false) // it may not know that it was removed
		}
	} else if r.leads() {
		r.hear(m)
	}
	switch {
	case kind == pb.MsgPreVote && m.GetFrom() == r.lead && m.GetTerm() > r.hard.Term:
		r.forgetLeader()
	case kind == pb.MsgVote:
		r.countdown = max(r.countdown, startTicks+r.stagger())
	}
	r.step(m.Message)
	if fromLeader && m.GetTerm() >= r.hard.Term {
		r.floor = m.floor
		r.trimLog(r.floor)
		if r.quiet = 0; kind == pb.MsgHeartbeat {
			r.asleep = m.sleep
		}
	}
}

// hear notes a member's message at the leader.
func (r *replica) hear(m *raftMessage) {
	f := r.follower(m.GetFrom())
	if f.heard = true; m.GetType() == pb.MsgReadIndex {
		f.readingUntil = r.node.mesh.ticks + heartbeatTicks
	}
	if m.flawed == f.flawedAt.IsZero() {
		if f.flawedAt = (time.Time{}); m.flawed {
			f.flawedAt = r.node.now
		}
		r.unsettle()
		r.group.publishStatus()
	}
	if kind := m.GetType(); r.asleep && kind != pb.MsgHeartbeatResp || kind == pb.MsgPreVote {
		r.wake()
	}
}

// onGone hears that a replica no longer exists, which once true stays true.
func (g *group) onGone(from string, m *goneMessage) {
	r := g.rep
	if r == nil || !r.leads() {
		return
	}
	if x := r.members().find(m.replica); x != nil && x.Node == from && !r.follower(x.ID).gone {
		r.follower(x.ID).gone = true
		r.unsettle()
		g.publishStatus()
	}
}
