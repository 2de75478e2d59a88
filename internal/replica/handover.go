package replica

import (
	"context"
	"slices"
)

// transfer is a hand-over of the lead. The group takes no new commands, answers
// those it has, and only then lets Raft move, so that no outcome is left unknown.
type transfer struct {
	to      uint64
	begun   bool
	expires uint64 // in ticks
	done    []func(error)
}

func (t *transfer) finish(err error) {
	for _, done := range t.done {
		done(err)
	}
}

// StepDown hands the lead to the preferred node or, for "", to the one that
// leads least. done is called once another node takes commands, or with an error.
func (g *group) StepDown(preferred string, done func(error)) {
	g.node.post(func() {
		if g.leading.Load() {
			g.rep.stepDown(preferred, done)
		} else {
			done(ErrNotLeader)
		}
	})
}

func (r *replica) stepDown(preferred string, done func(error)) {
	if r.transfer == nil {
		to := r.successor(preferred)
		if to == nil {
			done(ErrNoSuccessor)
			return
		}
		to.leads++ // until its next ping says better
		r.node.mesh.leads -= min(1, r.node.mesh.leads)
		r.transfer = &transfer{to: r.members().on(to.name).ID, expires: r.node.mesh.ticks + 2*electionTicks}
		r.wake()
	}
	r.transfer.done = append(r.transfer.done, done)
}

// successor picks the node of a voter that is fit to lead, or returns nil.
func (r *replica) successor(preferred string) (best *peer) {
	wanted := r.group.wanted()
	for _, m := range r.members().Members {
		p := r.node.peer(m.Node)
		if p == nil || m.Learner || p.unfit || preferred != "" && m.Node != preferred || !slices.Contains(wanted, m.Node) {
			continue
		}
		if s := r.standing(m); s.current && !s.flawed && (best == nil || p.leads < best.leads) {
			best = p
		}
	}
	return best
}

// rebalance hands a sleeping group to a node that leads far fewer, as one does
// after a restart. A small difference is left alone: an operator may have chosen it.
func (r *replica) rebalance() {
	const tolerated = 4
	if to := r.successor(""); to != nil && r.node.mesh.leads > to.leads+max(tolerated, to.leads/4) {
		r.stepDown(to.name, func(error) {})
	}
}

func (r *replica) continueTransfer() {
	if t := r.transfer; t != nil && !t.begun && !r.group.leading.Load() {
		t.begun = true
		t.expires = r.node.mesh.ticks + electionTicks + 1 // Raft gives up after electionTicks
		r.raft.TransferLeader(t.to)
		r.touch()
	}
}

// unfit reports whether another replica had better lead.
func (r *replica) unfit() bool { return !r.whole() || r.node.unfit() }

func (n *Node) unfit() bool { return n.draining || n.diskStuck() || n.store.Err() != nil }

// HandOver gives away the lead of every group that another node can take, ahead
// of a planned stop. From then on this node leads only where no other can.
func (n *Node) HandOver(ctx context.Context) error {
	if !n.clustered() || !n.started.Load() {
		return nil
	}
	finished := make(chan struct{})
	n.post(func() { n.handOver(func() { close(finished) }) })
	select {
	case <-finished:
		return nil
	case <-n.done:
		return ErrClosed
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (n *Node) handOver(finished func()) {
	n.draining = true
	n.ping()
	left := 1
	done := func(error) {
		if left--; left == 0 {
			finished()
		}
	}
	for _, g := range n.all {
		if g.rep != nil && g.rep.established() {
			left++
			g.rep.stepDown("", done)
		}
	}
	done(nil)
}
