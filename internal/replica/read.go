package replica

import (
	"encoding/binary"
	"slices"

	"go.etcd.io/raft/v3"
)

const (
	readRetryTicks = 6
	readTicks      = 40 // before a barrier fails
)

// read is one round of ReadIndex, for all the barriers that came during a turn.
type read struct {
	id      uint64
	done    []func(error)
	askedOf uint64 // the leader
	index   uint64 // 0 until it has answered
	age     int
}

// Barrier calls done once this node's state holds every write that was confirmed,
// on any node, before the call. It works on any replica. The only member of a
// group calls done before it returns.
func (g *group) Barrier(done func(error)) {
	if g.alone.Load() {
		done(nil)
		return
	}
	g.batchMu.Lock()
	closed := g.closed
	first := !closed && len(g.barriers) == 0
	if !closed {
		g.barriers = append(g.barriers, done)
	}
	g.batchMu.Unlock()
	if closed {
		done(ErrClosed)
	} else if first {
		g.node.post(g.startRead)
	}
}

func (g *group) startRead() {
	g.batchMu.Lock()
	barriers := g.barriers
	g.barriers, g.closed = nil, g.deleted || g.node.phase > running
	g.batchMu.Unlock()
	if len(barriers) > 0 {
		g.reads = append(g.reads, &read{id: g.node.rand.Uint64(), done: barriers})
	}
	if r := g.rep; r == nil || r.raft == nil || g.closed {
		g.failReads(g.whyNot(ErrNotLeader))
	} else {
		r.touch()
	}
}

// askReads puts the reads to the leader, once there is one that knows what is committed.
func (r *replica) askReads() {
	if r.raft == nil || r.lead == 0 || r.leads() && !r.established() || r.awaitsStart() {
		return
	}
	for _, read := range r.group.reads {
		if read.index == 0 && read.askedOf != r.lead {
			read.askedOf = r.lead
			r.raft.ReadIndex(binary.LittleEndian.AppendUint64(nil, read.id))
			r.wake()
		}
	}
}

func (g *group) confirmReads(states []raft.ReadState) {
	for _, state := range states {
		id := binary.LittleEndian.Uint64(state.RequestCtx)
		if i := slices.IndexFunc(g.reads, func(r *read) bool { return r.id == id }); i >= 0 {
			// The answer is as good for the barriers that came earlier.
			for _, r := range g.reads[:i+1] {
				if r.index == 0 {
					r.index = state.Index
				}
			}
		}
	}
	g.finishReads()
}

func (g *group) finishReads() {
	for len(g.reads) > 0 && g.reads[0].index != 0 && g.reads[0].index <= g.rep.at.Index {
		shift(&g.reads).finish(nil)
	}
}

func (g *group) failReads(err error) {
	for len(g.reads) > 0 {
		shift(&g.reads).finish(err)
	}
}

func (r *read) finish(err error) {
	for _, done := range r.done {
		done(err)
	}
}

func (g *group) tickReads() {
	for _, r := range g.reads {
		if r.age++; r.age%readRetryTicks == 0 {
			r.askedOf = 0
			g.rep.touch()
		}
	}
	for len(g.reads) > 0 && g.reads[0].age >= readTicks {
		shift(&g.reads).finish(ErrNoQuorum)
	}
}
