package replica

import (
	"math/bits"
	"sync"

	pb "go.etcd.io/raft/v3/raftpb"
)

// Raft copies each proposal into new memory. Left to that, every published byte
// becomes garbage, and the collector lets the heap grow to twice the indexes.
//
// Raft never reads a normal entry's data, and looks at its size only to pace
// followers. So a group of one member proposes a placeholder, and puts the data
// in, in a recycled buffer, as soon as Raft shows the entry it made. The buffer
// is taken back once the entry has been written, applied and trimmed.

const (
	minLoan      = 1 << 10
	loanClasses  = 13 // up to 4 MiB
	placeholding = "\x00"
)

// loanPools holds buffers of minLoan<<class bytes.
var loanPools [loanClasses]sync.Pool

func loanClass(size int) int { return bits.Len(uint(size-1) / minLoan) }

type loan struct {
	index uint64
	data  *[]byte
}

// lender is a replica's entries that are in recycled buffers.
type lender struct {
	promised []*[]byte // for placeholders that Raft has not shown yet
	loans    []loan
	// shared is the last entry that a checkpoint may be reading. Those up to it are left to the collector.
	shared uint64
}

// propose hands Raft an entry, which it does not keep.
func (r *replica) propose(entry []byte) error {
	class, writtenBehind := loanClass(len(entry)), r.durable && !r.waitsForSync()
	if len(entry) < minLoan || class >= loanClasses || len(r.members().Members) > 1 || writtenBehind {
		return r.raft.Propose(entry)
	}
	if err := r.raft.Propose([]byte(placeholding)); err != nil {
		return err
	}
	data, _ := loanPools[class].Get().(*[]byte)
	if data == nil {
		data = new(make([]byte, 0, minLoan<<class))
	}
	*data = append((*data)[:0], entry...)
	r.lender.promised = append(r.lender.promised, data)
	return nil
}

// fill gives the placeholders among a Ready's entries their data. The Ready's messages share those entries.
func (l *lender) fill(entries []*pb.Entry) {
	for _, e := range entries {
		if len(l.promised) > 0 && e.GetType() == pb.EntryNormal && string(e.Data) == placeholding {
			data := shift(&l.promised)
			e.Data, l.loans = *data, append(l.loans, loan{e.GetIndex(), data})
		}
	}
}

// reclaim ends the loans of the entries up to index, and reuses their buffers if nothing else has seen them.
func (l *lender) reclaim(index uint64, alone bool) {
	for len(l.loans) > 0 && (l.loans[0].index <= index || !alone) {
		if done := shift(&l.loans); alone && done.index > l.shared {
			loanPools[loanClass(cap(*done.data))].Put(done.data)
		}
	}
}
