// Package index knows which messages a stream holds: for each its subject,
// size and time, and for each subject its messages in order.
//
// Messages live in pages of flat columns, and subjects in pages of records and
// names, so the index grows a page at a time and gives the collector next to
// nothing to trace. Pages that removals have thinned are packed and merged, so
// memory follows the messages that are left and not the range they span.
package index

import (
	"iter"
	"math"
	"slices"
	"sort"

	"github.com/dotbus/dotbus/internal/stream/flat"
)

// MaxMsgs is the most messages that one index holds.
const MaxMsgs = math.MaxUint32 - 1

// Index is the live messages of one stream. The zero value is empty and ready.
// Even reads move its caches, so it is for one goroutine at a time.
type Index struct {
	pages []*page  // in order; each has a live message
	bases []uint64 // of pages, apart so that a search stays in cache
	hint  int      // the page last used
	spare *page    // the last emptied page, so that a queue that keeps moving does not allocate
	far   map[farLink]uint64

	names subjects

	msgs, size, withHeader uint64

	lastKey  uint64
	dropped  []uint64 // keys of saved pages that are gone
	searched *Selection
}

type farLink struct {
	seq  uint64
	side int
}

// Len returns the number of messages.
func (x *Index) Len() uint64 { return x.msgs }

// Size returns the sum of the messages' sizes.
func (x *Index) Size() uint64 { return x.size }

// WithHeader returns the number of messages that have a header.
func (x *Index) WithHeader() uint64 { return x.withHeader }

// pageOf returns the last page that starts at or before seq, or else the first.
func (x *Index) pageOf(seq uint64) int {
	if i := x.hint; i < len(x.bases) && x.bases[i] <= seq && (i+1 == len(x.bases) || seq < x.bases[i+1]) {
		return i
	}
	i, exact := slices.BinarySearch(x.bases, seq)
	if !exact && i > 0 {
		i--
	}
	x.hint = i
	return i
}

// Get returns the message at seq.
func (x *Index) Get(seq uint64) (Ref, bool) {
	if x.msgs == 0 {
		return Ref{}, false
	}
	p := x.pages[x.pageOf(seq)]
	m := Ref{p, p.slotFrom(seq)}
	return m, m.slot < len(p.sizes) && p.sizes[m.slot] != 0 && m.Seq() == seq
}

// Has reports whether there is a message at seq.
func (x *Index) Has(seq uint64) bool {
	_, ok := x.Get(seq)
	return ok
}

// First returns the oldest message.
func (x *Index) First() (Ref, bool) {
	if x.msgs == 0 {
		return Ref{}, false
	}
	return Ref{x.pages[0], x.pages[0].head}, true
}

// Seek returns the first message at or after seq.
func (x *Index) Seek(seq uint64) (Ref, bool) {
	for m := range x.From(seq) {
		return m, true
	}
	return Ref{}, false
}

// From yields the messages at or after seq, in order. The index must not change meanwhile.
func (x *Index) From(seq uint64) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for _, p := range x.pages[x.pageOf(seq):] {
			for slot := max(p.head, p.slotFrom(seq)); slot < len(p.sizes); slot++ {
				if p.sizes[slot] != 0 && !yield(Ref{p, slot}) {
					return
				}
			}
		}
	}
}

// Backward yields all messages, newest first. The index must not change meanwhile.
func (x *Index) Backward() iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for _, p := range slices.Backward(x.pages) {
			for slot := len(p.sizes) - 1; slot >= p.head; slot-- {
				if p.sizes[slot] != 0 && !yield(Ref{p, slot}) {
					return
				}
			}
		}
	}
}

// SeekTime returns the first message stored at or after time. Times must not fall as sequences rise.
func (x *Index) SeekTime(time int64) (Ref, bool) {
	i := sort.Search(len(x.pages), func(i int) bool {
		return Ref{x.pages[i], len(x.pages[i].sizes) - 1}.Time() >= time
	})
	if i == len(x.pages) {
		return Ref{}, false
	}
	return x.Seek(Ref{x.pages[i], x.pages[i].slotAt(time)}.Seq())
}

// CountBetween returns the number of messages from first up to, but without, end.
func (x *Index) CountBetween(first, end uint64) (n uint64) {
	if x.msgs == 0 || first >= end {
		return 0
	}
	for _, p := range x.pages[x.pageOf(first):] {
		switch {
		case p.base >= end:
			return n
		case p.base >= first && p.lastSeq() < end:
			n += uint64(p.live)
		default:
			for _, size := range p.sizes[p.slotFrom(first):p.slotFrom(end)] {
				n += uint64(min(size, 1))
			}
		}
	}
	return n
}

// SizeBetween returns the sum of the sizes of the messages from first up to, but without, end.
func (x *Index) SizeBetween(first, end uint64) (sum uint64) {
	switch x.CountBetween(first, end) {
	case 0:
		return 0
	case x.Len():
		return x.Size()
	}
	for _, p := range x.pages[x.pageOf(first):] {
		if p.base >= end {
			break
		}
		for _, size := range p.sizes[p.slotFrom(first):p.slotFrom(end)] {
			sum += uint64(size)
		}
	}
	return sum
}

// Append adds a message, above every sequence that the index has held, on a
// subject that Intern or Lookup just gave. size may not be 0.
func (x *Index) Append(seq uint64, time int64, id SubjectID, size, header uint32) Ref {
	p := x.tail(seq)
	m := p.push(seq, time, id, size, header)
	p.changed = true
	x.count(m)

	s := x.names.record(id)
	if s.count == 0 {
		s.first = seq
	} else {
		prev, _ := x.Get(s.last)
		x.setLink(prev, forth, seq)
		x.setLink(m, back, s.last)
	}
	s.last = seq
	s.count++
	return m
}

func (x *Index) count(m Ref) {
	x.msgs++
	x.size += uint64(m.Size())
	x.withHeader += uint64(min(m.HeaderSize(), 1))
}

// tail returns the page that takes seq.
func (x *Index) tail(seq uint64) *page {
	n := len(x.pages)
	if n > 0 && len(x.pages[n-1].sizes) < pageSlots && seq-x.bases[n-1] <= math.MaxUint32 {
		return x.pages[n-1]
	}
	var p *page
	switch {
	case x.spare != nil:
		p, x.spare = x.spare, nil
		p.restart(seq)
	case n > 0 && len(x.pages[n-1].sizes) == pageSlots:
		p = newPage(seq, pageSlots)
	default:
		p = newPage(seq, 8)
	}
	x.pages, x.bases = append(x.pages, p), append(x.bases, seq)
	if n > 0 && x.thin(n-1) {
		x.repack(n - 1)
	}
	return p
}

// SetMark sets one of a message's marks.
func (x *Index) SetMark(m Ref, kind Mark, value int64) {
	*reach(m.p, &m.p.marks[kind], m.slot) = value
	m.p.changed = true
}

// Marked yields the messages that have a mark of the given kind, in order.
func (x *Index) Marked(kind Mark) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		for _, p := range x.pages {
			for slot, mark := range p.marks[kind] {
				if mark != 0 && p.sizes[slot] != 0 && !yield(Ref{p, slot}) {
					return
				}
			}
		}
	}
}

func (x *Index) setLink(m Ref, side int, to uint64) {
	seq := m.Seq()
	distance := max(seq, to) - min(seq, to)
	if distance >= far {
		if x.far == nil {
			x.far = map[farLink]uint64{}
		}
		x.far[farLink{seq, side}], distance = to, far
	}
	reach(m.p, &m.p.links, m.slot)[side] = uint32(distance)
}

// neighbour follows a link of a message that is not at that end of its subject.
func (x *Index) neighbour(m Ref, side int) uint64 {
	switch distance := m.p.links[m.slot][side]; {
	case distance == far:
		return x.far[farLink{m.Seq(), side}]
	case side == back:
		return m.Seq() - uint64(distance)
	default:
		return m.Seq() + uint64(distance)
	}
}

// Before returns the sequence of the message before m on its subject, or 0.
func (x *Index) Before(m Ref) uint64 {
	if x.names.record(m.Subject()).first == m.Seq() {
		return 0
	}
	return x.neighbour(m, back)
}

// After returns the sequence of the message after m on its subject, or 0.
func (x *Index) After(m Ref) uint64 {
	if x.names.record(m.Subject()).last == m.Seq() {
		return 0
	}
	return x.neighbour(m, forth)
}

// Remove takes a message out. Its subject stays, even if now empty, until Release.
func (x *Index) Remove(m Ref) {
	seq, p := m.Seq(), m.p
	switch s := x.names.record(m.Subject()); {
	case s.count == 1:
		*s = subjectRecord{name: s.name}
	case s.first == seq:
		s.first = x.neighbour(m, forth)
		s.count--
	case s.last == seq:
		s.last = x.neighbour(m, back)
		s.count--
	default:
		prev, _ := x.Get(x.neighbour(m, back))
		next, _ := x.Get(x.neighbour(m, forth))
		x.setLink(prev, forth, next.Seq())
		x.setLink(next, back, prev.Seq())
		s.count--
	}
	if len(x.far) > 0 {
		delete(x.far, farLink{seq, back})
		delete(x.far, farLink{seq, forth})
	}
	x.msgs--
	x.size -= uint64(m.Size())
	x.withHeader -= uint64(min(m.HeaderSize(), 1))

	p.sizes[m.slot], p.changed = 0, true
	if p.live--; p.live == 0 {
		x.drop(x.pageOf(seq))
		return
	}
	for p.sizes[p.head] == 0 {
		p.head++
	}
	if p.live*3 <= len(p.sizes) {
		if i := x.pageOf(seq); x.thin(i) {
			x.repack(i)
		}
	}
}

// thin reports whether page i is worth packing. The first and last pages never
// are, so a stream that is emptied from the front copies nothing.
func (x *Index) thin(i int) bool {
	return i > 0 && i < len(x.pages)-1 && x.pages[i].live*3 <= len(x.pages[i].sizes)
}

// mergeable reports whether pages first to last would fill no more than three quarters of one.
func (x *Index) mergeable(first, last int) bool {
	if first < 0 || last >= len(x.pages)-1 {
		return false
	}
	live := 0
	for _, p := range x.pages[first : last+1] {
		live += p.live
	}
	return live <= pageSlots*3/4 && x.pages[last].lastSeq()-x.bases[first] <= math.MaxUint32
}

// repack squeezes the removed messages out of page i, and takes in the neighbours that then fit.
func (x *Index) repack(i int) {
	first, last := i, i
	if x.mergeable(first-1, last) {
		first--
	}
	if x.mergeable(first, last+1) {
		last++
	}
	packed := pack(x.pages[first : last+1])
	packed.changed = true
	for _, p := range x.pages[first : last+1] {
		x.forget(p)
	}
	x.pages = slices.Replace(x.pages, first, last+1, packed)
	x.bases = slices.Replace(x.bases, first, last+1, packed.base)
}

func (x *Index) drop(i int) {
	p := x.pages[i]
	x.forget(p)
	if x.spare = p; x.msgs == 0 && cap(p.sizes) > pageSlots/8 {
		x.spare = nil // an empty stream stays small
	}
	if i == 0 && len(x.pages) > 1 {
		x.pages[0] = nil
		x.pages, x.bases = x.pages[1:], x.bases[1:]
		return
	}
	x.pages, x.bases = flat.Shrink(slices.Delete(x.pages, i, i+1)), flat.Shrink(slices.Delete(x.bases, i, i+1))
	if x.mergeable(i-1, i) {
		x.repack(i)
	}
}

func (x *Index) forget(p *page) {
	if p.key != 0 {
		x.dropped = append(x.dropped, p.key)
	}
}

// Clear removes every message and subject.
func (x *Index) Clear() {
	for _, p := range x.pages {
		x.forget(p)
	}
	*x = Index{lastKey: x.lastKey, dropped: x.dropped, names: x.names.successor()}
}
