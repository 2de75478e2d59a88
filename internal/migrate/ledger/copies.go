package ledger

import (
	"bytes"
	"slices"
	"sort"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Copies is a multiset of fingerprints, in 17 bytes each.
type Copies struct {
	sorted []route.Fingerprint
	taken  []bool
}

func compare(a, b route.Fingerprint) int { return bytes.Compare(a[:], b[:]) }

// NewCopies counts each of first, one of those that are only in again, and takes away used.
func NewCopies(first, again, used []route.Fingerprint) *Copies {
	slices.SortFunc(first, compare)
	slices.SortFunc(again, compare)
	again = slices.DeleteFunc(slices.Compact(again), func(p route.Fingerprint) bool {
		_, found := slices.BinarySearchFunc(first, p, compare)
		return found
	})
	c := &Copies{sorted: append(first, again...)}
	slices.SortFunc(c.sorted, compare)
	c.taken = make([]bool, len(c.sorted))
	for _, p := range used {
		c.Take(p)
	}
	return c
}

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
