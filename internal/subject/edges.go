package subject

import (
	"hash/maphash"
	"math/bits"
)

// edgeSeed differs in every process, so no client can pick tokens that collide.
var edgeSeed = maphash.MakeSeed()

// edge leads to a literal child. The child knows its parent and token, so the
// table keeps only their hash and packs eight edges into a cache line.
type edge struct {
	hash  uint32
	child nodeID // none in an empty slot
}

func hashEdge(parent nodeID, token string) uint32 {
	const golden = 0x9e3779b97f4a7c15
	hi, lo := bits.Mul64(maphash.String(edgeSeed, token)^uint64(parent), golden)
	return uint32((hi ^ lo) >> 32)
}

// edgeTable is a hash table with linear probing, at most half full.
type edgeTable struct {
	slots []edge // a power of two of them
	used  int
}

func (t *edgeTable) home(hash uint32) uint32 { return hash & uint32(len(t.slots)-1) }
func (t *edgeTable) next(i uint32) uint32    { return t.home(i + 1) }

func (t *edgeTable) insert(e edge) {
	if t.used++; 2*t.used > len(t.slots) {
		old := t.slots
		t.slots = make([]edge, max(8, 2*len(old)))
		for _, kept := range old {
			if kept.child != none {
				t.place(kept)
			}
		}
	}
	t.place(e)
}

func (t *edgeTable) place(e edge) {
	i := t.home(e.hash)
	for t.slots[i].child != none {
		i = t.next(i)
	}
	t.slots[i] = e
}

// remove deletes an edge that is present. Later edges of its run move back
// into the gap, so that churn leaves no tombstones to lengthen searches.
func (t *edgeTable) remove(e edge) {
	gap := t.home(e.hash)
	for t.slots[gap] != e {
		gap = t.next(gap)
	}
	for i := t.next(gap); t.slots[i].child != none; i = t.next(i) {
		if fromHome, fromGap := t.home(i-t.slots[i].hash), t.home(i-gap); fromHome >= fromGap {
			t.slots[gap], gap = t.slots[i], i
		}
	}
	t.slots[gap] = edge{}
	t.used--
}
