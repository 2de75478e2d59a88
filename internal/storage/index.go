package storage

import (
	"sort"
	"sync"
)

// offsetIndex finds a sequence in a segment to within a few records. It has an
// entry every indexStride bytes: the sequence less the segment's first, and an
// offset, as two little-endian 32-bit numbers. Records before that offset have
// lower sequences, and those from it on do not. It is the same on disk.
type offsetIndex []byte

const (
	indexEntry  = 8
	indexStride = 1024
	// indexBudget bounds the loaded indexes of sealed segments. It covers 2 GiB
	// of small messages.
	indexBudget = 32 << 20
)

func (x offsetIndex) len() int           { return len(x) / indexEntry }
func (x offsetIndex) delta(i int) uint64 { return uint64(le.Uint32(x[i*indexEntry:])) }
func (x offsetIndex) offset(i int) int64 { return int64(le.Uint32(x[i*indexEntry+4:])) }

// note adds an entry if the last one is far enough behind.
func (x offsetIndex) note(delta uint64, offset int64) offsetIndex {
	if len(x) > 0 && offset-x.offset(x.len()-1) < indexStride {
		return x
	}
	return le.AppendUint32(le.AppendUint32(x, uint32(delta)), uint32(offset))
}

// span is a run of whole records: all those from one sequence up to another.
type span struct {
	from, to   uint64 // to is excluded
	start, end int64
}

// search returns the last entry at or before a sequence. Each step of a binary
// search misses the processor's cache, so it first tries where the entry would
// be if the sequences were evenly spread.
func (x offsetIndex) search(delta uint64) int {
	const near = 8
	low, high := 0, x.len() // the entry is in [low, high)
	if last := x.delta(high - 1); delta < last {
		guess := int(delta * uint64(high-1) / last)
		if at := guess - near; at > low && x.delta(at) <= delta {
			low = at
		}
		if at := guess + near; at < high && x.delta(at) > delta {
			high = at
		}
	}
	return low + sort.Search(high-low, func(i int) bool { return x.delta(low+i) > delta }) - 1
}

// locate returns the least span that has a sequence and, unless through comes first, ahead more bytes.
func (x offsetIndex) locate(seg *segmentInfo, seq, through uint64, ahead int) span {
	i := x.search(seq - seg.first)
	sp := span{from: seg.first + x.delta(i), to: seg.last + 1, start: x.offset(i), end: seg.size}
	next := i + 1
	for next < x.len() && x.offset(next) < sp.start+int64(ahead) && seg.first+x.delta(next) <= through {
		next++
	}
	if next < x.len() {
		sp.to, sp.end = seg.first+x.delta(next), x.offset(next)
	}
	return sp
}

// fits reports whether locate can rely on the index.
func (x offsetIndex) fits(seg *segmentInfo) bool {
	if len(x) == 0 || len(x)%indexEntry != 0 || x.delta(0) != 0 || x.offset(x.len()-1) > seg.size {
		return false
	}
	for i := 1; i < x.len(); i++ {
		if x.delta(i) <= x.delta(i-1) || x.offset(i) <= x.offset(i-1) {
			return false
		}
	}
	return true
}

// loadIndex returns a sealed segment's index. It is rebuilt from the records
// if it is damaged, or if the server stopped before the segment was sealed.
func (m *Messages) loadIndex(seg *segment) (offsetIndex, error) {
	if x := seg.index.Load(); x != nil {
		return *x, nil
	}
	x, err := m.readIndex(seg)
	if err == nil && x == nil {
		x, err = m.rebuildIndex(seg)
	}
	if err == nil {
		m.store.indexes.add(seg, x)
	}
	return x, err
}

// readIndex returns the index that ends a segment, or nil.
func (m *Messages) readIndex(seg *segment) (offsetIndex, error) {
	if seg.indexSize < recordHead {
		return nil, nil
	}
	p := make([]byte, seg.indexSize)
	if err := m.readAt(seg, p, seg.size); err != nil {
		return nil, err
	}
	var record Message
	if kind, ok := parseRecord(p, m.salt, &record); ok && kind == kindIndex && offsetIndex(record.Payload).fits(&seg.segmentInfo) {
		return record.Payload, nil
	}
	if seg.reports.Add(1) <= maxReports {
		m.store.report(Damage{File: seg.name(), Offset: seg.size, Group: m.group, Repaired: true})
	}
	return nil, nil
}

func (m *Messages) rebuildIndex(seg *segment) (offsetIndex, error) {
	x := offsetIndex{}.note(0, int64(len(segmentHeader)))
	err := m.scanSegment(seg, seg.segmentInfo, 0, func(r *foundRecord, next uint64, base int64) {
		if r.gap == r.start { // else the damaged record before it may have been the next
			x = x.note(next-seg.first, base+int64(r.start))
		}
	})
	return x, err
}

// scanSegment passes on a segment's sound records from an offset on. With each go the sequence
// after the one before it, and the file offset that its own offsets count from.
func (m *Messages) scanSegment(seg *segment, info segmentInfo, from int64, visit func(r *foundRecord, next uint64, base int64)) error {
	var buf []byte
	next, base := info.first, max(from, int64(len(segmentHeader)))
	for size := int64(1 << 20); base < info.size; {
		buf = sized(buf, int(min(size, info.size-base)))
		if err := m.readAt(seg, buf, base); err != nil {
			return err
		}
		final, end := base+int64(len(buf)) == info.size, 0
		for r := range soundRecords(buf, m.salt, next, info.last) {
			visit(r, next, base)
			next, end = r.Seq+1, r.end
		}
		if final {
			break
		}
		if base += int64(end); end == 0 { // a large record, or a long stretch of damage
			size *= 2
		}
	}
	return nil
}

// indexCache drops the indexes that were loaded first when there are too many.
type indexCache struct {
	mu     sync.Mutex
	loaded []cachedIndex
	bytes  int
}

type cachedIndex struct {
	seg  *segment
	size int
}

func (c *indexCache) add(seg *segment, x offsetIndex) {
	if !seg.index.CompareAndSwap(nil, &x) {
		return
	}
	const overhead = 256 // the entry keeps the segment itself in memory
	c.mu.Lock()
	defer c.mu.Unlock()
	c.loaded = append(c.loaded, cachedIndex{seg: seg, size: cap(x) + overhead})
	c.bytes += cap(x) + overhead
	for c.bytes > indexBudget {
		c.loaded[0].seg.index.Store(nil)
		c.bytes -= c.loaded[0].size
		c.loaded[0], c.loaded = cachedIndex{}, c.loaded[1:]
	}
}
