package index

import (
	"bytes"
	"iter"
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/dotbus/dotbus/internal/subject"
)

// Selection is the subjects that match any of some filters. They are found when
// first needed; from then on its owner reports changes with Add and Drop.
// A nil Selection selects everything.
type Selection struct {
	filters   []string
	ids       *roaring.Bitmap
	numbering uint64
	edits     uint64 // for Index.searched only
}

// Select returns the Selection of the given filters, which is nil if they match everything.
func Select(filters []string) *Selection {
	if len(filters) == 0 || slices.Contains(filters, ">") || slices.Contains(filters, "") {
		return nil
	}
	return &Selection{filters: filters}
}

// Search is Select for one query: the result is valid until the index changes.
// A run of queries with one filter finds its subjects once.
func (x *Index) Search(filter string) *Selection {
	if s := x.searched; s != nil && s.filters[0] == filter && s.edits == x.names.edits {
		return s
	}
	s := Select([]string{filter})
	if s != nil {
		s.edits, x.searched = x.names.edits, s
	}
	return s
}

// Matches reports whether a subject is selected.
func (s *Selection) Matches(name []byte) bool {
	if s == nil {
		return true
	}
	for _, filter := range s.filters {
		if subject.Match(filter, name) {
			return true
		}
	}
	return false
}

// Add reports a new subject that matches.
func (s *Selection) Add(id SubjectID) {
	if s != nil && s.ids != nil {
		s.ids.Add(uint32(id))
	}
}

// Drop reports that a matching subject has lost its last message.
func (s *Selection) Drop(id SubjectID) {
	if s != nil && s.ids != nil {
		s.ids.Remove(uint32(id))
	}
}

func (x *Index) resolve(s *Selection) *roaring.Bitmap {
	if s.ids != nil && s.numbering == x.names.numbering {
		return s.ids
	}
	s.ids, s.numbering = roaring.New(), x.names.numbering
	var patterns []string
	var marks [][]tokenMark
	for _, filter := range s.filters {
		if subject.HasWildcard(filter) {
			patterns, marks = append(patterns, filter), append(marks, marksOf(filter))
		} else if id, ok := x.Lookup([]byte(filter)); ok {
			s.ids.Add(uint32(id))
		}
	}
	if len(patterns) == 0 {
		return s.ids
	}
	matches := matcher(patterns)
	for i, p := range x.names.pages {
		if len(x.names.pages) > sieveAbove && !p.mayMatch(marks) {
			continue
		}
		for j, name := range p.all {
			if matches(name) {
				s.ids.Add(uint32(i*subjectsPerPage + j))
			}
		}
	}
	return s.ids
}

// matcher returns the quickest test of many subjects against patterns with wildcards.
func matcher(patterns []string) func(name []byte) bool {
	if len(patterns) > 1 {
		var trie subject.Index[int]
		for i, pattern := range patterns {
			trie.Insert(pattern, i)
		}
		var found []int
		return func(name []byte) bool {
			found = trie.Match(found[:0], name)
			return len(found) > 0
		}
	}
	pattern := patterns[0]
	prefix := []byte(pattern[:strings.IndexAny(pattern, "*>")])
	suffix := []byte(pattern[strings.LastIndexAny(pattern, "*>")+1:])
	return func(name []byte) bool {
		return bytes.HasPrefix(name, prefix) && bytes.HasSuffix(name, suffix) && subject.Match(pattern, name)
	}
}

// Subjects yields the selected subjects, in no order that means anything.
func (x *Index) Subjects(s *Selection) iter.Seq[SubjectID] {
	return func(yield func(SubjectID) bool) {
		if s != nil {
			x.resolve(s).Iterate(func(id uint32) bool { return yield(SubjectID(id)) })
			return
		}
		for id := range x.names.all() {
			if !yield(id) {
				return
			}
		}
	}
}

// There are two ways to the selected messages. Scanning reads the subject of
// every message in a range, from memory in order. Following the links of the
// selected subjects visits only what is wanted, but misses the cache at each
// step. Each query below prices both, at linkCost scanned messages for a link.
const linkCost = 16

// distance returns about how many messages lie at or after seq.
func (x *Index) distance(seq uint64) uint64 {
	if x.msgs == 0 {
		return 0
	}
	last := x.pages[len(x.pages)-1].lastSeq()
	return min(uint64(len(x.pages)-x.pageOf(seq))*pageSlots, x.msgs, last+1-min(seq, last+1))
}

// scan yields the selected messages at or after seq.
func (x *Index) scan(s *Selection, seq uint64) iter.Seq[Ref] {
	return func(yield func(Ref) bool) {
		ids := x.resolve(s)
		var known [256]struct { // recent answers of ids
			id       uint32 // plus 1
			selected bool
		}
		for m := range x.From(seq) {
			id := uint32(m.Subject())
			k := &known[id%256]
			if k.id != id+1 {
				k.id, k.selected = id+1, ids.Contains(id)
			}
			if k.selected && !yield(m) {
				return
			}
		}
	}
}

// since yields a subject's sequences at or after from, newest first.
func (x *Index) since(id SubjectID, from uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		r := x.names.record(id)
		for seq := r.last; seq >= from && yield(seq) && seq != r.first; {
			m, _ := x.Get(seq)
			seq = x.neighbour(m, back)
		}
	}
}

// Count returns the number of selected messages at or after from.
func (x *Index) Count(s *Selection, from uint64) (n uint64) {
	distance := x.distance(from)
	switch {
	case distance == 0:
		return 0
	case s == nil && distance > x.msgs/2:
		return x.msgs - x.CountBetween(0, from)
	case s == nil:
		return x.CountBetween(from, math.MaxUint64)
	}
	var total, split uint64 // all selected messages, and those of subjects with some on each side of from
	for id := range x.Subjects(s) {
		r := x.names.record(id)
		total += uint64(r.count)
		if r.first >= from {
			n += uint64(r.count)
		} else if r.last >= from {
			split += uint64(r.count)
		}
	}
	switch {
	case split == 0:
	case total == x.msgs:
		return x.Count(nil, from)
	case split*linkCost < min(distance, x.msgs-distance):
		for id := range x.Subjects(s) {
			if x.names.record(id).first < from {
				for range x.since(id, from) {
					n++
				}
			}
		}
	case distance <= x.msgs/2:
		n = 0
		for range x.scan(s, from) {
			n++
		}
	default:
		n = total
		for m := range x.scan(s, 0) {
			if m.Seq() >= from {
				break
			}
			n--
		}
	}
	return n
}

// Collect appends, in order, the first selected sequences at or after from:
// want of them or more, if there are as many. total is what Count would give.
func (x *Index) Collect(dst []uint64, s *Selection, from, total uint64, want int) []uint64 {
	start := len(dst)
	if s != nil && total*4*linkCost+x.resolve(s).GetCardinality() < x.distance(from) {
		for id := range x.Subjects(s) {
			dst = slices.AppendSeq(dst, x.since(id, max(from, 1)))
		}
		slices.Sort(dst[start:])
		return dst
	}
	end := start + int(min(uint64(want), total))
	take := func(m Ref) bool {
		dst = append(dst, m.Seq())
		return len(dst) < end
	}
	switch {
	case end == start:
	case s == nil:
		x.From(from)(take)
	default:
		x.scan(s, from)(take)
	}
	return dst
}

// Next returns the first selected sequence at or after from, or 0.
func (x *Index) Next(s *Selection, from uint64) (next uint64) {
	// A broad filter is answered by the nearest messages, without finding its subjects.
	looked := 0
	for m := range x.From(from) {
		if s.Matches(x.Name(m.Subject())) {
			return m.Seq()
		}
		if looked++; looked == 16 {
			break
		}
	}
	if looked < 16 {
		return 0
	}
	before, follows := x.Get(from - 1)
	for id := range x.Subjects(s) {
		r := x.names.record(id)
		seq := r.first
		switch {
		case r.last < from:
			continue
		case r.first >= from:
		case follows && before.Subject() == id:
			seq = x.After(before)
		default:
			for m := range x.scan(s, from) {
				return m.Seq()
			}
		}
		if next == 0 || seq < next {
			next = seq
		}
	}
	return next
}

// Last returns the last selected sequence, or 0.
func (x *Index) Last(s *Selection) (last uint64) {
	for m := range x.Backward() {
		if s.Matches(x.Name(m.Subject())) {
			return m.Seq()
		}
		break
	}
	for id := range x.Subjects(s) {
		last = max(last, x.names.record(id).last)
	}
	return last
}

// Lasts returns, in order, each selected subject's last sequence up to upTo.
// It gives up, with false, on finding more than limit.
func (x *Index) Lasts(s *Selection, upTo uint64, limit int) ([]uint64, bool) {
	var lasts []uint64
	for id := range x.Subjects(s) {
		if x.names.record(id).first > upTo {
			continue
		}
		if len(lasts) == limit {
			return nil, false
		}
		for seq := range x.since(id, 1) {
			if seq <= upTo {
				lasts = append(lasts, seq)
				break
			}
		}
	}
	slices.Sort(lasts)
	return lasts, true
}
