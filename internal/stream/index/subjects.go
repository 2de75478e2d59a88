package index

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"iter"

	"github.com/dotbus/dotbus/internal/stream/flat"
)

// SubjectID numbers a subject. Numbers are reused, change in Tidy, and differ
// between replicas, so they never decide anything that a client can see.
type SubjectID uint32

const subjectsPerPage = 1024

// The seed keeps clients from choosing subjects that collide.
var seed = maphash.MakeSeed()

func hashOf(name []byte) uint32 { return uint32(maphash.Bytes(seed, name)) }

type subjectRecord struct {
	first, last uint64
	count       uint32
	name        uint32 // 1 + where its length and bytes start in the page's names; 0 for a free record
}

type subjectPage struct {
	records []subjectRecord
	names   []byte
	garbage int // bytes of names that belong to no record
	sieve   *sieve
	changed bool
}

type subjects struct {
	pages []*subjectPage
	table flat.Table
	free  []SubjectID

	numbering uint64 // rises whenever all numbers change
	edits     uint64 // rises whenever a subject comes or goes
	saved     int    // pages in the last checkpoint
}

// successor returns an empty table to take the place of t.
func (t *subjects) successor() subjects {
	return subjects{numbering: t.numbering + 1, edits: t.edits + 1, saved: t.saved}
}

func (t *subjects) record(id SubjectID) *subjectRecord {
	return &t.pages[id/subjectsPerPage].records[id%subjectsPerPage]
}

func (p *subjectPage) name(r *subjectRecord) []byte {
	field := p.names[r.name-1:]
	size, n := binary.Uvarint(field)
	return field[n : n+int(size) : n+int(size)]
}

func (t *subjects) name(id SubjectID) []byte {
	p := t.pages[id/subjectsPerPage]
	return p.name(&p.records[id%subjectsPerPage])
}

// span returns the first number that has never been used.
func (t *subjects) span() int {
	if len(t.pages) == 0 {
		return 0
	}
	return (len(t.pages)-1)*subjectsPerPage + len(t.pages[len(t.pages)-1].records)
}

func (t *subjects) find(hash uint32, name []byte) (SubjectID, bool) {
	id, ok := t.table.Find(hash, func(id uint32) bool { return bytes.Equal(t.name(SubjectID(id)), name) })
	return SubjectID(id), ok
}

func (t *subjects) add(hash uint32, name []byte) SubjectID {
	var id SubjectID
	if n := len(t.free); n > 0 {
		id, t.free = t.free[n-1], t.free[:n-1]
	} else {
		id = t.extend()
	}
	p := t.pages[id/subjectsPerPage]
	p.records[id%subjectsPerPage].name = uint32(len(p.names)) + 1
	p.names, p.changed = flat.AppendBytes(p.names, name), true
	if p.sieve != nil {
		p.sieve.add(name)
	}
	t.table.Insert(hash, uint32(id))
	t.edits++
	return id
}

func (t *subjects) extend() SubjectID {
	id := SubjectID(t.span())
	if id%subjectsPerPage == 0 {
		p := &subjectPage{}
		if id > 0 { // the names to come are most likely as long as the last ones
			p.records = make([]subjectRecord, 0, subjectsPerPage)
			p.names = make([]byte, 0, len(t.pages[len(t.pages)-1].names)*65/64)
		}
		t.pages = append(t.pages, p)
	}
	p := t.pages[len(t.pages)-1]
	p.records = append(p.records, subjectRecord{})
	return id
}

// all yields the place and name of each subject in p.
func (p *subjectPage) all(yield func(int, []byte) bool) {
	for i := range p.records {
		if r := &p.records[i]; r.name != 0 && !yield(i, p.name(r)) {
			return
		}
	}
}

func (t *subjects) all() iter.Seq2[SubjectID, []byte] {
	return func(yield func(SubjectID, []byte) bool) {
		for i, p := range t.pages {
			for j, name := range p.all {
				if !yield(SubjectID(i*subjectsPerPage+j), name) {
					return
				}
			}
		}
	}
}

// NumSubjects returns the number of subjects.
func (x *Index) NumSubjects() int { return x.names.table.Len() }

// Edition is the same for as long as each number stands for the same subject.
func (x *Index) Edition() uint64 { return x.names.edits }

// Name returns a subject's name, which is valid until the index next changes.
func (x *Index) Name(id SubjectID) []byte { return x.names.name(id) }

// Span returns a subject's first and last sequences and its number of messages.
func (x *Index) Span(id SubjectID) (first, last, count uint64) {
	r := x.names.record(id)
	return r.first, r.last, uint64(r.count)
}

// Lookup returns the number of a subject.
func (x *Index) Lookup(name []byte) (SubjectID, bool) { return x.names.find(hashOf(name), name) }

// Intern returns the number of a subject, adding it if it is new. Append or Release must follow.
func (x *Index) Intern(name []byte) SubjectID {
	hash := hashOf(name)
	if id, ok := x.names.find(hash, name); ok {
		return id
	}
	return x.names.add(hash, name)
}

// Release forgets a subject if it has no messages.
func (x *Index) Release(id SubjectID) {
	t := &x.names
	p, r := t.pages[id/subjectsPerPage], t.record(id)
	if r.count > 0 {
		return
	}
	name := p.name(r)
	t.table.Delete(hashOf(name), uint32(id))
	t.free = append(t.free, id)
	t.edits++
	r.name, p.changed = 0, true
	if p.garbage += len(name) + 1; p.garbage > len(p.names)/2 && p.garbage > 2*len(p.records)+512 {
		p.compact()
	}
}

func (p *subjectPage) compact() {
	names := make([]byte, 0, len(p.names)-p.garbage)
	for i := range p.records {
		if r := &p.records[i]; r.name != 0 {
			name := p.name(r)
			r.name = uint32(len(names)) + 1
			names = flat.AppendBytes(names, name)
		}
	}
	p.names, p.garbage, p.sieve = names, 0, nil
}

// Tidy numbers the subjects afresh if most numbers are unused, so that a few
// survivors do not pin the pages of all that went. That visits every message,
// and so it waits until enough subjects have gone to pay for the visit.
func (x *Index) Tidy() {
	old := &x.names
	if uint64(len(old.free)) <= 3*uint64(old.table.Len())+x.msgs/8+subjectsPerPage {
		return
	}
	fresh := old.successor()
	fresh.table.Reserve(old.table.Len())
	renumbered := make([]uint32, old.span())
	for id, name := range old.all() {
		to := fresh.add(hashOf(name), name)
		r, was := fresh.record(to), old.record(id)
		r.first, r.last, r.count = was.first, was.last, was.count
		renumbered[id] = uint32(to)
	}
	for _, p := range x.pages {
		for slot, size := range p.sizes {
			if size != 0 {
				p.subjects[slot] = renumbered[p.subjects[slot]]
			}
		}
		p.changed = true
	}
	x.names = fresh
}
