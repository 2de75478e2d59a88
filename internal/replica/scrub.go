package replica

import (
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

// The scrub has two halves, for groups of more than one member. Each replica
// reads its live messages against their checksums, after a restart and then at
// intervals. And the leader logs an audit entry, at which every replica takes a
// digest of its state and compares it with the others'.
const (
	scrubInterval = 6 * time.Hour
	rescrubDelay  = time.Minute // for a flawed replica, whose damage may have aged out
	scrubPerTick  = 4 << 20     // the node's throttle, in bytes
	scrubMinCost  = 32 << 10
)

type scrubState struct {
	due        time.Time
	pass       *scrubPass
	began      time.Time // of the last pass
	cleanSince time.Time // when the last pass that found nothing began
	flawedAt   time.Time
	probed     []storage.Damage // since the last pass began
	auditDue   bool
	digests    []digestMessage // the latest of each member
}

// scrubPass ends at the first damage, which is enough to have a replica rebuilt.
// It belongs to the worker while a job is under way.
type scrubPass struct {
	replica    *replica
	after      uint64
	until      uint64
	holesUntil uint64
	damaged    []uint64
	done       bool
	err        error
}

type scrubber struct {
	queue []*scrubPass
	busy  bool
}

// tickScrub begins a pass if one is due.
func (r *replica) tickScrub() {
	s, n := &r.scrub, r.node
	if s.pass != nil || s.due.After(n.now) || r.at.Index < r.HolesUntil || len(r.members().Members) == 1 && r.whole() {
		return
	}
	s.began, s.due, s.probed = n.now, n.now.Add(scrubInterval), nil
	s.pass = &scrubPass{replica: r, holesUntil: r.HolesUntil}
	if r.messages == nil || !r.durable {
		r.finishScrub()
		return
	}
	s.pass.until = r.group.machine.(*Stream).Lock().LastSeq()
	r.group.Unlock()
	n.scrubber.queue = append(n.scrubber.queue, s.pass)
}

func (n *Node) continueScrub() {
	s := &n.scrubber
	if s.busy || len(s.queue) == 0 {
		return
	}
	s.busy = true
	passes := slices.Clone(s.queue[:min(len(s.queue), scrubPerTick/scrubMinCost)])
	n.workers[readWorker].add(func() func() {
		budget := scrubPerTick
		for _, p := range passes {
			for budget > 0 && !p.done {
				budget -= p.advance(budget)
			}
		}
		return func() {
			s.busy = false
			for len(s.queue) > 0 && s.queue[0].done {
				shift(&s.queue).replica.finishScrub()
			}
		}
	})
}

func (p *scrubPass) advance(budget int) (cost int) {
	run, err := p.replica.readRun(p.after, p.until, budget, func(*storage.Message) {})
	p.done = err != nil || len(run.damaged) > 0 || run.through >= p.until || run.through == p.after
	p.after, p.damaged, p.err = run.through, run.damaged, err
	return max(run.bytes, scrubMinCost)
}

func (r *replica) finishScrub() {
	s, p := &r.scrub, r.scrub.pass
	s.pass = nil
	switch {
	case r.dropped:
	case p.holesUntil != r.HolesUntil:
		s.due = r.node.now // a snapshot came between
	case p.err != nil:
		r.flaw("error", p.err)
	case len(p.damaged) > 0:
		for _, seq := range p.damaged {
			r.damaged(seq)
		}
		s.due = r.node.now.Add(rescrubDelay)
		if r.members().soleVoter(r.id) {
			s.due = r.node.now.Add(time.Second) // those are being dropped, and there may be more
		}
	case s.flawedAt.Before(s.began):
		s.cleanSince, s.auditDue = s.began, r.leads()
		if r.Flawed {
			r.Flawed = false
			r.conditionChanged()
		}
		r.unsettle()
	}
}

// verified reports whether the leader has read all of its own copy since it
// heard that another is flawed, and sees to it if not. Without that, it might
// have the only good copy of some message discarded.
func (r *replica) verified() bool {
	for _, f := range r.followers {
		if f.flawedAt.After(r.scrub.cleanSince) {
			if r.whole() && r.scrub.pass == nil {
				r.scrub.due = r.node.now
			}
			return false
		}
	}
	return r.whole()
}

// Damaged reports that a message which the state lists could not be read. If the
// stream has other voters, one of them takes over and this replica is rebuilt.
// If not, the message is recorded as lost. It does not block.
func (s *Stream) Damaged(seq uint64) {
	s.node.post(func() {
		if s.rep != nil {
			s.rep.damaged(seq)
		}
	})
}

func (r *replica) damaged(seq uint64) {
	s := r.group.machine.(*Stream)
	live := s.Lock().Has(seq)
	s.Unlock()
	switch {
	case r.dropped || !live || r.at.Index < r.HolesUntil:
	case !r.members().soleVoter(r.id):
		r.flaw("sequence", seq)
	default:
		if b, err := s.Begin(); err == nil {
			b.Lose(seq)
			s.End()
			s.Kick()
		}
	}
}

func (r *replica) flaw(details ...any) {
	r.scrub.due = r.node.now.Add(rescrubDelay)
	r.scrub.flawedAt = r.node.now
	if !r.Flawed {
		r.logger().Error("a replica cannot read a message, and will be rebuilt from the others", details...)
		r.Flawed = true
		r.conditionChanged()
	}
}

// conditionChanged saves the replica's condition and has the leader hear of it.
func (r *replica) conditionChanged() {
	r.markDirty()
	r.node.saver.hurry(r.node.now)
	if r.leads() {
		r.unsettle()
	} else if r.raft != nil && r.lead != 0 {
		r.send(&pb.Message{Type: pb.MsgHeartbeatResp.Enum(), From: new(r.id), To: new(r.lead), Term: new(r.hard.Term)})
	}
}

// onDamage hears from storage, on any goroutine.
func (n *Node) onDamage(d storage.Damage) {
	n.counters.damage.Add(1)
	if d.Repaired || d.Last == 0 || !n.clustered() {
		return
	}
	n.post(func() {
		for _, g := range n.all {
			if r := g.rep; r != nil && r.id == uint64(d.Group) {
				r.probe(d)
			}
		}
	})
}

// probe finds out whether damage has hit a live message, without waiting for the scrub to get there.
func (r *replica) probe(d storage.Damage) {
	if r.Flawed || r.blank() || slices.Contains(r.scrub.probed, d) {
		return
	}
	r.scrub.probed = append(r.scrub.probed, d)
	r.node.workers[readWorker].add(func() func() {
		p := &scrubPass{replica: r, after: max(d.First, 1) - 1, until: d.Last}
		for !p.done {
			p.advance(scrubPerTick)
		}
		return func() {
			for _, seq := range p.damaged {
				r.damaged(seq)
			}
		}
	})
}
