package replica

import (
	"slices"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

// raftLog is Raft's view of what a replica has in the journal. It is all in
// memory: the entries not yet applied, and before them those that a follower
// may still need. A follower that needs older ones gets a snapshot, so the
// journal is read only at start-up.
type raftLog struct {
	base, baseTerm uint64 // of the entry before the first
	entries        []*pb.Entry
	hard           storage.HardState
	conf           *pb.ConfState // for InitialState
}

var _ raft.Storage = (*raftLog)(nil)

func (l *raftLog) last() uint64 { return l.base + uint64(len(l.entries)) }

func (l *raftLog) lastTerm() uint64 {
	term, _ := l.Term(l.last())
	return term
}

// after returns the entries that follow index, which is not below the base.
func (l *raftLog) after(index uint64) []*pb.Entry {
	return l.entries[min(index, l.last())-l.base:]
}

// append replaces everything from the first of the entries on. It ignores those
// at or below the base, and reports false if they would leave a gap.
func (l *raftLog) append(entries []*pb.Entry) bool {
	if len(entries) == 0 {
		return true
	}
	before := entries[0].GetIndex() - 1
	if before > l.last() {
		return false
	}
	if before < l.base {
		entries, before = entries[min(l.base-before, uint64(len(entries))):], l.base
	}
	if before < l.last() {
		// Raft may still hold a slice of the entries being replaced.
		l.entries = slices.Clone(l.entries[:before-l.base])
	}
	l.entries = append(l.entries, entries...)
	return true
}

// trim forgets the entries up to index, and returns their size.
func (l *raftLog) trim(index uint64) (bytes int) {
	if index <= l.base {
		return 0
	}
	gone := l.entries[:index-l.base]
	bytes = sizeOf(gone)
	l.base, l.baseTerm = index, gone[len(gone)-1].GetTerm()
	clear(gone)
	if l.entries = l.entries[len(gone):]; len(l.entries) == 0 {
		l.entries = nil
	}
	return bytes
}

// restart makes a snapshot the base. Later entries are kept if they follow from it.
func (l *raftLog) restart(index, term uint64) {
	if have, err := l.Term(index); err == nil && have == term {
		l.trim(index)
	} else {
		l.base, l.baseTerm, l.entries = index, term, nil
	}
	l.hard.Commit = index
	if term > l.hard.Term {
		l.hard.Term, l.hard.Vote = term, 0
	}
}

// entryOverhead is about what an entry takes in memory beside its data.
const entryOverhead = 160

func sizeOf(entries []*pb.Entry) (bytes int) {
	for _, e := range entries {
		bytes += len(e.Data) + entryOverhead
	}
	return bytes
}

func (l *raftLog) InitialState() (*pb.HardState, *pb.ConfState, error) {
	return &pb.HardState{Term: new(l.hard.Term), Vote: new(l.hard.Vote), Commit: new(l.hard.Commit)}, l.conf, nil
}

func (l *raftLog) Entries(lo, hi, maxSize uint64) ([]*pb.Entry, error) {
	if lo <= l.base {
		return nil, raft.ErrCompacted
	}
	if hi > l.last()+1 {
		return nil, raft.ErrUnavailable
	}
	entries, size := l.entries[lo-l.base-1:hi-l.base-1], uint64(0)
	for i, e := range entries {
		if size += uint64(len(e.Data)) + entryOverhead; size > maxSize && i > 0 {
			entries = entries[:i]
			break
		}
	}
	return slices.Clone(entries), nil
}

func (l *raftLog) Term(index uint64) (uint64, error) {
	switch {
	case index < l.base:
		return 0, raft.ErrCompacted
	case index == l.base:
		return l.baseTerm, nil
	case index > l.last():
		return 0, raft.ErrUnavailable
	}
	return l.entries[index-l.base-1].GetTerm(), nil
}

func (l *raftLog) LastIndex() (uint64, error)  { return l.last(), nil }
func (l *raftLog) FirstIndex() (uint64, error) { return l.base + 1, nil }

// Snapshot never has one: snapshots travel beside Raft.
func (l *raftLog) Snapshot() (*pb.Snapshot, error) {
	return nil, raft.ErrSnapshotTemporarilyUnavailable
}

// Bounds, for the whole node, on applied entries kept in memory for followers.
const (
	maxRetained = 64 << 20
	// maxPinned is where even the entries that follow a snapshot under way are let go.
	maxPinned = 256 << 20
)

// trimLog forgets the applied entries up to index.
func (r *replica) trimLog(index uint64) {
	freed := r.log.trim(min(index, r.at.Index))
	r.retained -= freed
	r.node.retained -= freed
}

// limitRetained halves every log while the node keeps too much. Followers that
// were further behind than that will need a snapshot.
func (n *Node) limitRetained() {
	if n.retained <= n.retainLimit {
		return
	}
	for _, g := range n.all {
		if r := g.rep; r != nil && r.retained > 0 {
			if n.retained > maxPinned {
				r.offers = nil
			}
			r.trimLog(min(r.log.base+(r.at.Index-r.log.base+1)/2, r.pinned()))
		}
	}
}
