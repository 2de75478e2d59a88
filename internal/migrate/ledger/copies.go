package ledger

import (
	"bytes"
	"slices"
	"sort"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Entries is what the ledger says of a queue, in the order in which it was written.
//
// Twins, which are messages with one fingerprint, can be told apart only by count. A backlog is the
// latest part of a flow, so if it holds a twin that was not copied, it holds every later one too, and has
// more of them than have been copied since. So only the copies since the last gap prove anything.
// An earlier one may be of a twin that a consumer on RabbitMQ has long since taken.
type Entries struct {
	first, again, used, doubtful, refused []route.Fingerprint
	gapped                                bool
	// early is how many of the next copies may be of messages from before the gap.
	early int
}

// Copied adds a batch.
func (e *Entries) Copied(b Batch) {
	early := min(e.early, len(b.First))
	e.early -= early
	e.first = append(e.first, b.First[early:]...)
	e.doubtful = append(append(append(e.doubtful, b.First[:early]...), b.Again...), b.Traced...)
	e.refused = append(e.refused, b.Refused...)
	if !e.gapped { // or it may have waited out the gap with a bridge that then failed
		e.again = append(e.again, b.Again...)
	}
}

// Spent adds copies that the queue's backlog has been matched with.
func (e *Entries) Spent(prints []route.Fingerprint) { e.used = append(e.used, prints...) }

// Gap adds a gap, at which the bridge had up to inHand messages that it had yet to record.
func (e *Entries) Gap(inHand int) {
	*e = Entries{doubtful: append(e.doubtful, e.first...), refused: e.refused, gapped: true, early: max(e.early, inHand)}
}

// Copies is a multiset of the copies that prove something, in 17 bytes each, and a set of the others.
type Copies struct {
	sorted, doubtful []route.Fingerprint
	taken            []bool
}

func compare(a, b route.Fingerprint) int { return bytes.Compare(a[:], b[:]) }

func has(sorted []route.Fingerprint, p route.Fingerprint) bool {
	_, found := slices.BinarySearchFunc(sorted, p, compare)
	return found
}

// Copies counts each first delivery and one of those that only came again, and takes away the spent.
// A message with a refused twin does not count. It uses up the entries.
func (e *Entries) Copies() *Copies {
	e.doubtful = append(e.doubtful, e.refused...)
	for _, list := range [][]route.Fingerprint{e.first, e.again, e.doubtful, e.refused} {
		slices.SortFunc(list, compare)
	}
	again := slices.DeleteFunc(slices.Compact(e.again), func(p route.Fingerprint) bool { return has(e.first, p) })
	c := &Copies{sorted: append(e.first, again...), doubtful: slices.Compact(e.doubtful)}
	c.sorted = slices.DeleteFunc(c.sorted, func(p route.Fingerprint) bool { return has(e.refused, p) })
	slices.SortFunc(c.sorted, compare)
	c.taken = make([]bool, len(c.sorted))
	for _, p := range e.used {
		c.Take(p)
	}
	return c
}

// Doubts reports whether dotbus may have had the message, although [Copies.Take] finds no copy.
func (c *Copies) Doubts(p route.Fingerprint) bool { return has(c.doubtful, p) }

// Take removes one copy, and reports whether there was one.
func (c *Copies) Take(p route.Fingerprint) bool {
	// Equal fingerprints are taken from the left, so the first that is left can be searched for.
	i := sort.Search(len(c.sorted), func(i int) bool {
		order := compare(c.sorted[i], p)
		return order > 0 || order == 0 && !c.taken[i]
	})
	found := i < len(c.sorted) && c.sorted[i] == p
	if found {
		c.taken[i] = true
	}
	return found
}
