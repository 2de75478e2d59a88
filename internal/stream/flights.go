package stream

import (
	"iter"
	"slices"
	"sort"
	"sync"

	"github.com/dotbus/dotbus/internal/stream/flat"
)

// stage is where a delivered message stands. Its values are part of the checkpoint format.
type stage uint8

const (
	settled stage = iota // the slot is free
	fresh                // delivered once, at a time that rises with the sequence
	sent                 // its wait began at some other time
	delayed              // refused by the client, and due at a set time
	due                  // to be delivered again
	behind               // revived, and waiting for its key
	spent                // out of deliveries
)

// A flight is a message that was delivered and is not settled.
type flight struct {
	seq         uint64
	consumerSeq uint64 // of its first delivery
	at          int64  // when its wait began or, if delayed, ends; if spent, its ticket
	deliveries  uint32
	stage       stage
	holder      uint16 // its slot in the crew, or 0
}

// flights is a set of flights in order of sequence. They mostly come in that
// order and go in it too, so the set is a queue with gaps, closed now and then.
// A pointer into it is valid until the next insert or remove.
type flights struct {
	items []flight
	head  int // no slot before it is in use
	fresh int // no slot before it is fresh
	last  int // where search last ended
	len   int
}

// search returns where seq is or belongs. Flights are mostly looked for in runs,
// so it first tries a little way on from the last.
func (q *flights) search(seq uint64) (int, bool) {
	const near = 16
	low, high := q.head, len(q.items)
	if at := q.last; low <= at && at+near < high && q.items[at].seq <= seq && seq <= q.items[at+near].seq {
		low, high = at, at+near
	}
	q.last = low + sort.Search(high-low, func(i int) bool { return q.items[low+i].seq >= seq })
	return q.last, q.last < len(q.items) && q.items[q.last].seq == seq
}

func (q *flights) find(seq uint64) *flight {
	if q.len == 0 || seq < q.items[q.head].seq {
		return nil
	}
	i := q.head + int(min(seq-q.items[q.head].seq, uint64(len(q.items)-1-q.head)))
	if q.items[i].seq != seq {
		var found bool
		if i, found = q.search(seq); !found {
			return nil
		}
	}
	if q.items[i].stage == settled {
		return nil
	}
	return &q.items[i]
}

// first returns the flight with the lowest sequence, or nil.
func (q *flights) first() *flight {
	if q.len == 0 {
		return nil
	}
	return &q.items[q.head]
}

// firstFresh returns the fresh flight that has waited longest, or nil.
func (q *flights) firstFresh() *flight {
	for q.fresh = max(q.fresh, q.head); q.fresh < len(q.items); q.fresh++ {
		if q.items[q.fresh].stage == fresh {
			return &q.items[q.fresh]
		}
	}
	return nil
}

func (q *flights) insert(f flight) {
	if q.len++; q.items == nil {
		if spare, ok := spareFlights.Get().(*[]flight); ok {
			q.items = *spare
		}
	}
	if n := len(q.items); n == 0 || q.items[n-1].seq < f.seq {
		q.items = append(q.items, f)
		return
	}
	i, found := q.search(f.seq)
	if !found {
		q.items = slices.Insert(q.items, i, f)
	}
	q.items[i], q.fresh = f, min(q.fresh, i)
}

func (q *flights) remove(f *flight) {
	f.stage = settled
	q.len--
	if q.len == 0 || len(q.items) > 2*q.len+64 {
		q.items, q.head, q.fresh = slices.DeleteFunc(q.items, func(f flight) bool { return f.stage == settled }), 0, 0
		if cap(q.items) > 1<<14 {
			q.items = flat.Shrink(q.items)
		}
		return
	}
	for q.items[q.head].stage == settled {
		q.head++
	}
}

// spareFlights passes memory from consumers that have caught up to those at work,
// so that thousands of idle ones do not each keep room for their busiest moment.
var spareFlights sync.Pool

// rest gives up the memory of an empty set.
func (q *flights) rest() {
	if q.len == 0 && cap(q.items) > 16 {
		spareFlights.Put(new(q.items))
		*q = flights{}
	}
}

func (q *flights) all() iter.Seq[*flight] {
	return func(yield func(*flight) bool) {
		for i := q.head; i < len(q.items); i++ {
			if q.items[i].stage != settled && !yield(&q.items[i]) {
				return
			}
		}
	}
}
