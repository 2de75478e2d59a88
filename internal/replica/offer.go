package replica

import (
	"bytes"
	"errors"
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/tracker"

	"github.com/dotbus/dotbus/internal/storage"
)

// This is the leader's side of a snapshot; fetch.go has the follower's.
const (
	chunkSize    = 1 << 20
	chunkMsgs    = 16 << 10
	chunkDamage  = 16       // damaged messages are slow to read
	offerPerTick = 12 << 20 // the node's throttle
	// finalChunks is about how many chunks of messages may be left to send when
	// the state is copied. From then on the log is pinned.
	finalChunks = 16
	offerTicks  = 100 // without progress, before an offer is withdrawn
)

// offer is the leader's state for one follower that is catching up.
type offer struct {
	busy     bool
	expires  uint64
	pin      uint64 // the entries after it are kept
	snapshot *snapshot
}

// snapshot is a machine's state at one index, without its messages.
type snapshot struct {
	index   uint64
	lastSeq uint64
	data    []byte // the position as JSON, and the parts
}

// pinned returns the index after which no entry may be forgotten.
func (r *replica) pinned() uint64 {
	pin := uint64(math.MaxUint64)
	for _, o := range r.offers {
		pin = min(pin, o.pin)
	}
	return pin
}

// warnLaggards tells the followers that the log no longer reaches to fetch a
// snapshot, and moves the pins of those that have one.
func (r *replica) warnLaggards() {
	n := r.node
	r.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		if id != r.id && p.Next <= r.log.base {
			n.send(r.nodeOf(id), Control, r.group.id, &behindMessage{replica: id, leader: r.id, term: r.hard.Term, base: r.log.base})
		}
		if o := r.offers[id]; o != nil && p.Match > o.pin {
			o.snapshot, o.pin, o.expires = nil, p.Match, n.mesh.ticks+offerTicks
		}
	})
	for id, o := range r.offers {
		if m := r.members().find(id); m == nil || n.mesh.ticks >= o.expires || r.standing(*m).current {
			delete(r.offers, id)
		}
	}
}

func (g *group) onFetch(from string, m *fetchMessage) {
	n, r := g.node, g.rep
	if r == nil || !r.leads() || r.members().find(m.replica) == nil {
		return
	}
	if n.fetches.offered >= offerPerTick {
		n.fetches.deferred = append(n.fetches.deferred, func() { g.onFetch(from, m) })
		return
	}
	o := r.offers[m.replica]
	if o == nil || o.snapshot != nil && o.snapshot.index < r.log.base {
		o = &offer{pin: math.MaxUint64}
		if r.offers == nil {
			r.offers = map[uint64]*offer{}
		}
		r.offers[m.replica] = o
	}
	if o.expires = n.mesh.ticks + offerTicks; o.busy {
		return
	}
	o.busy = true
	r.wake()
	snap, final := o.snapshot, o.snapshot == nil && r.nearEnd(m.after)
	if final {
		o.pin = r.at.Index
	}
	// If no replica is whole, a copy with gaps is better than none.
	lenient := !r.whole() && r.successor("") == nil
	n.workers[readWorker].add(func() func() {
		if final {
			snap = r.takeSnapshot()
		}
		chunk, damaged, err := r.readChunk(m, snap)
		return func() {
			o.busy, o.snapshot = false, snap
			if err == nil && chunk.applied < r.HolesUntil {
				// A new leader may not yet have applied the removal of messages that it never got.
				chunk.applied, damaged = r.HolesUntil, nil
			}
			for _, seq := range damaged {
				r.damaged(seq)
			}
			if err != nil {
				r.logger().Warn("cannot read a snapshot", "error", err)
			} else if len(damaged) == 0 || lenient || r.members().soleVoter(r.id) {
				chunk.partial = len(damaged) > 0
				n.fetches.offered += len(chunk.messages) + len(chunk.state)
				n.send(from, Bulk, g.id, chunk)
			}
		}
	})
}

func (n *Node) resumeOffers() {
	deferred := n.fetches.deferred
	n.fetches.offered, n.fetches.deferred = 0, nil
	for _, resume := range deferred {
		resume()
	}
}

// nearEnd reports whether few of the messages come after a sequence.
func (r *replica) nearEnd(after uint64) bool {
	s, ok := r.group.machine.(*Stream)
	if !ok {
		return true
	}
	state := s.Lock()
	defer s.Unlock()
	return state.Msgs() == 0 || state.CountRange(after+1, state.LastSeq())*(state.Bytes()/state.Msgs()) <= finalChunks*uint64(r.node.chunkLimit)
}

// takeSnapshot runs on a worker. It returns nil if the replica has been dropped.
func (r *replica) takeSnapshot() *snapshot {
	g := r.group
	g.mu.Lock()
	if g.rep != r {
		g.mu.Unlock()
		return nil
	}
	at, snap := r.at, &snapshot{index: r.at.Index}
	if s, ok := g.machine.(*Stream); ok {
		snap.lastSeq = s.current().LastSeq()
	}
	var parts []storage.Part
	g.machine.save(true, func(key string, data []byte) {
		if data != nil {
			parts = append(parts, storage.Part{Key: key, Data: bytes.Clone(data)})
		}
	})
	g.mu.Unlock()
	var c codec
	c.bytes(new(mustJSON(at)))
	c.parts(&parts)
	snap.data = c.data
	return snap
}

// readChunk runs on a worker. It sends messages until the follower has those of
// the snapshot, if there is one yet, and then the state.
func (r *replica) readChunk(m *fetchMessage, snap *snapshot) (chunk *chunkMessage, damaged []uint64, err error) {
	chunk = &chunkMessage{replica: m.replica, request: m.request, through: m.after}
	limit := uint64(math.MaxUint64)
	if snap != nil {
		limit = snap.lastSeq
	}
	if r.messages != nil && m.after < limit {
		var c codec
		run, err := r.readRun(m.after, limit, r.node.chunkLimit, c.message)
		if err != nil {
			return nil, nil, err
		}
		chunk.messages, chunk.through, chunk.applied, damaged = c.data, run.through, run.applied, run.damaged
	}
	if snap != nil && chunk.through >= limit {
		chunk.index, chunk.size = snap.index, uint64(len(snap.data))
		if m.index == snap.index {
			chunk.offset = min(m.offset, chunk.size)
		}
		chunk.state = snap.data[chunk.offset:min(chunk.offset+uint64(r.node.chunkLimit), chunk.size)]
	}
	return chunk, damaged, nil
}

// run is the outcome of readRun.
type run struct {
	through uint64 // every live message up to here was visited or is damaged
	applied uint64 // the index at which they were live
	bytes   int
	damaged []uint64
}

// readRun visits a stream's live messages after a sequence, up to a limit, until
// it has read so many bytes. It runs on a worker.
func (r *replica) readRun(after, limit uint64, budget int, visit func(*storage.Message)) (run, error) {
	s := r.group.machine.(*Stream)
	state := s.Lock()
	if s.rep != r {
		s.Unlock()
		return run{}, ErrClosed
	}
	found := run{through: max(after, min(limit, state.LastSeq())), applied: r.at.Index}
	var seqs []uint64
	for seq := state.Next("", after+1); seq != 0 && seq <= limit && len(seqs) <= chunkMsgs; seq = state.Next("", seq+1) {
		seqs = append(seqs, seq)
	}
	reader := r.messages.Reader()
	s.Unlock()
	defer reader.Close()
	for i, seq := range seqs {
		if i == chunkMsgs || found.bytes >= budget || len(found.damaged) == chunkDamage {
			found.through = seq - 1
			break
		}
		switch m, err := reader.Read(seq); {
		case errors.Is(err, storage.ErrDamaged) || errors.Is(err, storage.ErrNotFound):
			found.damaged = append(found.damaged, seq)
		case err != nil:
			return found, err
		default:
			visit(&m)
			found.bytes += len(m.Subject) + len(m.Header) + len(m.Payload) + 32
		}
	}
	return found, nil
}
