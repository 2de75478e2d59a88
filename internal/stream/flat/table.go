// Package flat holds the pointer-free containers and the byte codec that a
// stream's state is built from.
package flat

// Table finds 32-bit values by a 32-bit hash. The keys stay with the caller,
// who tells apart the values that share a hash. The zero value is empty and ready.
//
// It is open addressing with linear probing. A large table is 256 shards that
// grow and shrink on their own, so no insert ever copies more than a sliver of it.
type Table struct {
	shards []shard
	n      int
}

// A slot is the hash above value+1, or 0 when free.
type shard struct {
	slots []uint64
	n     int
}

const (
	manyShards = 256
	shardAbove = 8192 // values that one shard holds before the table is split
	minSlots   = 8
)

// Len returns the number of values.
func (t *Table) Len() int { return t.n }

func (t *Table) shard(hash uint32) *shard { return &t.shards[int(hash)&(len(t.shards)-1)] }

func (s *shard) home(hash uint32) int { return int(uint64(hash) * uint64(len(s.slots)) >> 32) }

func (s *shard) after(i int) int {
	if i+1 == len(s.slots) {
		return 0
	}
	return i + 1
}

// Find returns the value under hash for which is holds.
func (t *Table) Find(hash uint32, is func(value uint32) bool) (uint32, bool) {
	if t.n == 0 {
		return 0, false
	}
	s := t.shard(hash)
	for i := s.home(hash); s.slots[i] != 0; i = s.after(i) {
		if slot := s.slots[i]; uint32(slot>>32) == hash && is(uint32(slot)-1) {
			return uint32(slot) - 1, true
		}
	}
	return 0, false
}

// Touch reads the slot at which a search for hash begins, for the sake of the processor's cache.
func (t *Table) Touch(hash uint32) uint32 {
	s := t.shard(hash)
	return uint32(s.slots[s.home(hash)])
}

// Reserve makes room for n values in all.
func (t *Table) Reserve(n int) {
	count := 1
	if n > shardAbove {
		count = manyShards
	}
	old := t.shards
	t.shards = make([]shard, count)
	for i := range t.shards {
		t.shards[i].slots = make([]uint64, max(minSlots, n/count*3/2))
	}
	for _, s := range old {
		for _, slot := range s.slots {
			if slot != 0 {
				t.shard(uint32(slot >> 32)).insert(slot)
			}
		}
	}
}

// Insert adds a value below 2^32-1.
func (t *Table) Insert(hash, value uint32) {
	if t.shards == nil || t.n >= shardAbove && len(t.shards) == 1 {
		t.Reserve(t.n + 1)
	}
	t.shard(hash).insert(uint64(hash)<<32 | uint64(value+1))
	t.n++
}

func (s *shard) insert(slot uint64) {
	if (s.n+1)*5 > len(s.slots)*4 {
		s.resize(len(s.slots) * 3 / 2)
	}
	i := s.home(uint32(slot >> 32))
	for s.slots[i] != 0 {
		i = s.after(i)
	}
	s.slots[i] = slot
	s.n++
}

func (s *shard) resize(size int) {
	old := s.slots
	*s = shard{slots: make([]uint64, size)}
	for _, slot := range old {
		if slot != 0 {
			s.insert(slot)
		}
	}
}

// Delete removes a value that is in the table.
func (t *Table) Delete(hash, value uint32) {
	s := t.shard(hash)
	hole := s.home(hash)
	for s.slots[hole] != uint64(hash)<<32|uint64(value+1) {
		if s.slots[hole] == 0 {
			panic("flat: deleting a value that is not in the table")
		}
		hole = s.after(hole)
	}
	// Pull back each later slot of the run whose probe passed through the hole.
	for i := s.after(hole); s.slots[i] != 0; i = s.after(i) {
		home := s.home(uint32(s.slots[i] >> 32))
		if hole < i && (home <= hole || home > i) || hole > i && home <= hole && home > i {
			s.slots[hole], hole = s.slots[i], i
		}
	}
	s.slots[hole] = 0
	s.n--
	t.n--
	switch {
	case len(t.shards) > 1 && t.n < shardAbove/8:
		t.Reserve(t.n)
	case len(s.slots) > 8*minSlots && s.n*6 < len(s.slots):
		s.resize(len(s.slots) / 2)
	}
}
