package index

import (
	"math"
	"slices"
	"sort"
)

const pageSlots = 1024

// A page holds up to pageSlots messages in order of sequence, one column for
// each field. A column that would be all zeros, or is implied, is nil: a plain
// message alone on its subject costs eight bytes.
type page struct {
	base     uint64   // no message is below it, and none is 2^32 or more above
	offsets  []uint32 // sequence minus base; nil while that equals the slot
	subjects []uint32
	sizes    []uint32 // 0 once the message is removed
	headers  []uint32 // header lengths
	links    []link
	marks    [markKinds][]int64
	// The messages of one entry are a nanosecond apart, so times are kept as
	// runs: from offset runStarts[i] on, time is runTimes[i] plus the distance.
	runStarts []uint32
	runTimes  []int64

	span uint32 // the last offset
	live int
	head int // every slot before it is removed

	key     uint64 // of its checkpoint part, or 0 before it has one
	changed bool
}

// A link gives the distances to a message's neighbours on its subject. It means
// nothing on the side where the message is its subject's first or last, so
// removing from either end of a subject touches no other message.
type link [2]uint32

const (
	back  = 0
	forth = 1
	far   = math.MaxUint32 // the neighbour is in Index.far
)

// Mark names an optional number that the stream's rules keep beside a message.
type Mark uint8

// The marks. Each is 0 unless set.
const (
	Expiry Mark = iota
	Value
	markKinds
)

// Ref is a live message. It is valid until the index next changes.
type Ref struct {
	p    *page
	slot int
}

// Seq returns the message's sequence.
func (m Ref) Seq() uint64 { return m.p.base + uint64(m.p.offset(m.slot)) }

// Size returns the length of subject, header and payload together.
func (m Ref) Size() uint32 { return m.p.sizes[m.slot] }

// HeaderSize returns the length of the header.
func (m Ref) HeaderSize() uint32 { return cell(m.p.headers, m.slot) }

// Subject returns the number of the message's subject.
func (m Ref) Subject() SubjectID { return SubjectID(m.p.subjects[m.slot]) }

// Mark returns one of the message's marks.
func (m Ref) Mark(kind Mark) int64 { return cell(m.p.marks[kind], m.slot) }

// Time returns when the message was stored.
func (m Ref) Time() int64 {
	offset := m.p.offset(m.slot)
	run, exact := slices.BinarySearch(m.p.runStarts, offset)
	if !exact {
		run--
	}
	return m.p.runTimes[run] + int64(offset-m.p.runStarts[run])
}

// cell reads an optional column, which may end early.
func cell[T any](column []T, slot int) (value T) {
	if slot < len(column) {
		return column[slot]
	}
	return value
}

// reach returns a cell of one of p's optional columns, making the column long enough.
func reach[T any](p *page, column *[]T, slot int) *T {
	if slot >= len(*column) {
		grown := make([]T, cap(p.sizes))
		copy(grown, *column)
		*column = grown
	}
	return &(*column)[slot]
}

func newPage(base uint64, room int) *page {
	return &page{base: base, subjects: make([]uint32, 0, room), sizes: make([]uint32, 0, room)}
}

// restart makes an emptied page ready for reuse.
func (p *page) restart(base uint64) {
	clear(p.links)
	*p = page{base: base, subjects: p.subjects[:0], sizes: p.sizes[:0], links: p.links, headers: p.headers, runStarts: p.runStarts[:0], runTimes: p.runTimes[:0]}
	clear(p.headers)
}

func (p *page) offset(slot int) uint32 {
	if p.offsets == nil {
		return uint32(slot)
	}
	return p.offsets[slot]
}

func (p *page) lastSeq() uint64 { return p.base + uint64(p.span) }

// slotFrom returns the first slot, live or not, at or after seq.
func (p *page) slotFrom(seq uint64) int {
	switch {
	case seq <= p.base:
		return 0
	case p.offsets == nil || seq-p.base > math.MaxUint32:
		return int(min(seq-p.base, uint64(len(p.sizes))))
	}
	// Most often the slot is within a cache line or two of the guess.
	const near = 24
	offset, guess := uint32(seq-p.base), p.guess(seq)
	from, to := max(guess-near, 0), min(guess+near, len(p.offsets)-1)
	if p.offsets[guess] < offset && offset <= p.offsets[to] {
		from = guess
	} else if p.offsets[guess] >= offset && offset > p.offsets[from] {
		to = guess
	} else {
		from, to = 0, len(p.offsets)
	}
	slot, _ := slices.BinarySearch(p.offsets[from:to], offset)
	return from + slot
}

// guess returns the slot that seq would have if the page's messages were evenly spread.
func (p *page) guess(seq uint64) int {
	return int(min(seq-p.base, uint64(p.span)) * uint64(len(p.sizes)) / (uint64(p.span) + 1))
}

// push adds a message after all others.
func (p *page) push(seq uint64, time int64, subject SubjectID, size, header uint32) Ref {
	slot, offset := len(p.sizes), uint32(seq-p.base)
	if p.offsets == nil && offset != uint32(slot) {
		p.offsets = make([]uint32, slot, cap(p.sizes))
		for i := range p.offsets {
			p.offsets[i] = uint32(i)
		}
	}
	if p.offsets != nil {
		p.offsets = append(p.offsets, offset)
	}
	p.subjects = append(p.subjects, uint32(subject))
	p.sizes = append(p.sizes, size)
	if header != 0 {
		*reach(p, &p.headers, slot) = header
	}
	if run := len(p.runTimes) - 1; run < 0 || p.runTimes[run]+int64(offset-p.runStarts[run]) != time {
		p.runStarts, p.runTimes = append(p.runStarts, offset), append(p.runTimes, time)
	}
	p.live, p.span = p.live+1, offset
	return Ref{p, slot}
}

// pack returns one page that holds the live messages of the given ones.
func pack(pages []*page) *page {
	live := 0
	for _, p := range pages {
		live += p.live
	}
	packed := newPage(Ref{pages[0], pages[0].head}.Seq(), live)
	for _, p := range pages {
		for slot := p.head; slot < len(p.sizes); slot++ {
			if p.sizes[slot] == 0 {
				continue
			}
			m := Ref{p, slot}
			to := packed.push(m.Seq(), m.Time(), m.Subject(), m.Size(), m.HeaderSize()).slot
			if l := cell(p.links, slot); l != (link{}) {
				*reach(packed, &packed.links, to) = l
			}
			for kind := range markKinds {
				if mark := m.Mark(kind); mark != 0 {
					*reach(packed, &packed.marks[kind], to) = mark
				}
			}
		}
	}
	return packed
}

// slotAt returns the first slot, live or not, stored at or after time.
func (p *page) slotAt(time int64) int {
	return sort.Search(len(p.sizes), func(slot int) bool { return Ref{p, slot}.Time() >= time })
}
