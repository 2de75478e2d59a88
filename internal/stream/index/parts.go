package index

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
)

// A checkpoint holds the pages of messages and the names of subjects. Links,
// each subject's span and the hash table are worked out again on loading. That
// is quick, it keeps a new message from changing any page but the last, and it
// leaves a damaged part no way to make them disagree.
//
//	message page: base, then the columns offsets, subjects, sizes, headers,
//	              run starts, run times and marks
//	subject page: for each record its name, which is empty for a free one

// Emit takes a part, or nil for one that is gone. The bytes are valid during the call.
type Emit func(key uint64, part []byte)

// Save emits the pages that changed since the last Save. With all it emits
// every page instead, and does not count as a Save.
func (x *Index) Save(all bool, messages, subjects Emit) {
	var buf []byte
	for i, p := range x.pages {
		if !all && !p.changed {
			continue
		}
		key := uint64(i + 1)
		if !all {
			if p.key == 0 {
				x.lastKey++
				p.key = x.lastKey
			}
			key, p.changed = p.key, false
		}
		buf = p.encode(buf[:0])
		messages(key, buf)
	}
	t := &x.names
	for i, p := range t.pages {
		if all || p.changed {
			buf = p.encode(buf[:0])
			subjects(uint64(i), buf)
			p.changed = p.changed && all
		}
	}
	if all {
		return
	}
	for _, key := range x.dropped {
		messages(key, nil)
	}
	for i := len(t.pages); i < t.saved; i++ {
		subjects(uint64(i), nil)
	}
	x.dropped, t.saved = nil, len(t.pages)
}

// ChangedBytes returns about how much the next Save will emit.
func (x *Index) ChangedBytes() (n int) {
	for _, p := range x.pages {
		if p.changed {
			n += 8*len(p.sizes) + 4*len(p.offsets) + 4*len(p.headers) + 12*len(p.runTimes)
		}
	}
	for _, p := range x.names.pages {
		if p.changed {
			n += len(p.names) - p.garbage
		}
	}
	return n
}

func (p *page) encode(dst []byte) []byte {
	n := len(p.sizes)
	dst = flat.AppendNumbers(dst, p.base)
	for _, column := range [][]uint32{p.offsets, p.subjects, p.sizes, p.headers[:min(n, len(p.headers))], p.runStarts} {
		dst = flat.AppendColumn(dst, column)
	}
	dst = flat.AppendColumn(dst, p.runTimes)
	for _, column := range p.marks {
		dst = flat.AppendColumn(dst, column[:min(n, len(column))])
	}
	return dst
}

func (p *subjectPage) encode(dst []byte) []byte {
	for i := range p.records {
		var name []byte
		if r := &p.records[i]; r.name != 0 {
			name = p.name(r)
		}
		dst = flat.AppendBytes(dst, name)
	}
	return dst
}

func rising(column []uint32) bool {
	for i := 1; i < len(column); i++ {
		if column[i] <= column[i-1] {
			return false
		}
	}
	return true
}

// Loader rebuilds an Index from its parts, in any order.
type Loader struct {
	x        Index
	subjects map[uint64]*subjectPage
}

// Messages takes a page of messages.
func (l *Loader) Messages(key uint64, part []byte) error {
	r := flat.NewReader(part)
	p := &page{key: key, base: r.AtMost(math.MaxUint64 - math.MaxUint32)}
	for _, column := range []*[]uint32{&p.offsets, &p.subjects, &p.sizes, &p.headers, &p.runStarts} {
		*column = flat.ReadColumn[uint32](&r)
	}
	p.runTimes = flat.ReadColumn[int64](&r)
	n := len(p.sizes)
	for kind := range p.marks {
		p.marks[kind] = flat.ReadColumn[int64](&r)
		r.Require(len(p.marks[kind]) <= n)
	}
	for _, size := range p.sizes {
		p.live += int(min(size, 1))
	}
	p.head = slices.IndexFunc(p.sizes, func(size uint32) bool { return size != 0 })
	r.Require(key != 0 && p.base != 0 && p.live > 0 && n <= pageSlots && len(p.subjects) == n && len(p.headers) <= n)
	r.Require(p.offsets == nil || len(p.offsets) == n && rising(p.offsets))
	r.Require(len(p.runStarts) == len(p.runTimes) && len(p.runStarts) > 0 && p.runStarts[0] == 0 && rising(p.runStarts))
	if err := r.Close(); err != nil {
		return err
	}
	p.span = p.offset(n - 1)
	l.x.pages = append(l.x.pages, p)
	l.x.lastKey = max(l.x.lastKey, key)
	return nil
}

// Subjects takes a page of subjects.
func (l *Loader) Subjects(key uint64, part []byte) error {
	p := &subjectPage{names: bytes.Clone(part), records: make([]subjectRecord, 0, min(len(part), subjectsPerPage))}
	r := flat.NewReader(part)
	for r.Len() > 0 && len(p.records) < subjectsPerPage {
		record := subjectRecord{name: uint32(len(part)-r.Len()) + 1}
		if len(r.Bytes()) == 0 {
			record.name = 0
			p.garbage++
		}
		p.records = append(p.records, record)
	}
	if l.subjects == nil {
		l.subjects = map[uint64]*subjectPage{}
	}
	l.subjects[key] = p
	r.Require(len(p.records) > 0)
	return r.Close()
}

// Finish checks that the parts fit together and returns their Index.
func (l *Loader) Finish() (Index, error) {
	x := &l.x
	for i := range len(l.subjects) {
		p := l.subjects[uint64(i)]
		if p == nil || i < len(l.subjects)-1 && len(p.records) != subjectsPerPage {
			return Index{}, fmt.Errorf("page %d of subjects is missing or short", i)
		}
		x.names.pages = append(x.names.pages, p)
	}
	x.names.saved = len(x.names.pages)
	slices.SortFunc(x.pages, func(a, b *page) int { return cmp.Compare(a.base, b.base) })
	for i, p := range x.pages {
		if i > 0 && x.pages[i-1].lastSeq() >= p.base {
			return Index{}, fmt.Errorf("two pages hold sequence %d", p.base)
		}
		x.bases = append(x.bases, p.base)
	}
	if err := x.relink(); err != nil {
		return Index{}, err
	}
	return *x, x.names.rehash()
}

// relink chains the messages of each subject. Each pass writes only to the
// message at hand: the first looks back through last, the second ahead through first.
func (x *Index) relink() error {
	span := x.names.span()
	for m := range x.From(0) {
		if int(m.Subject()) >= span {
			return fmt.Errorf("message %d has no subject", m.Seq())
		}
		x.count(m)
		s := x.names.record(m.Subject())
		if s.count > 0 {
			x.setLink(m, back, s.last)
		}
		s.last = m.Seq()
		s.count++
	}
	for m := range x.Backward() {
		s := x.names.record(m.Subject())
		if s.first != 0 {
			x.setLink(m, forth, s.first)
		}
		s.first = m.Seq()
	}
	return nil
}

func (t *subjects) rehash() error {
	if t.span() > 0 {
		t.table.Reserve(t.span())
	}
	for id := range SubjectID(t.span()) {
		r := t.record(id)
		if (r.name == 0) != (r.count == 0) {
			return fmt.Errorf("subject %d has a name or messages but not both", id)
		}
		if r.name == 0 {
			t.free = append(t.free, id)
			continue
		}
		name := t.name(id)
		hash := hashOf(name)
		if _, twice := t.find(hash, name); twice {
			return fmt.Errorf("subject %d is listed twice", id)
		}
		t.table.Insert(hash, uint32(id))
	}
	return nil
}
