package index

import (
	"bytes"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/dotbus/dotbus/internal/subject"
)

type row struct {
	seq          uint64
	time, mark   int64
	subject      string
	size, header uint32
}

// pair is an Index beside the plain list that it must agree with.
type pair struct {
	*testing.T
	*rand.Rand
	x                  Index
	rows               []row
	last               row
	messages, subjects map[uint64][]byte
}

func (p *pair) append(n, subjects int) {
	for range n {
		r := row{seq: p.last.seq + 1, time: p.last.time + 1, size: 1 + p.Uint32N(99)}
		r.subject = fmt.Sprintf("s.%d.%d", p.IntN(subjects), p.IntN(2))
		switch p.IntN(3000) {
		case 0:
			r.seq += 1 << 33
		case 1, 2, 3:
			r.seq, r.time, r.header, r.mark, r.subject = r.seq+7, r.time+1e9, 12, -5, "rare"
		}
		m := p.x.Append(r.seq, r.time, p.x.Intern([]byte(r.subject)), r.size, r.header)
		if r.mark != 0 {
			p.x.SetMark(m, Value, r.mark)
		}
		p.rows, p.last = append(p.rows, r), r
	}
}

func (p *pair) remove(from, to int, share float64) {
	gone := map[uint64]bool{}
	for _, i := range p.Perm(to - from) {
		if seq := p.rows[from+i].seq; p.Float64() < share {
			m, _ := p.x.Get(seq)
			id := m.Subject()
			p.x.Remove(m)
			p.x.Release(id)
			gone[seq] = true
		}
	}
	p.rows = slices.DeleteFunc(p.rows, func(r row) bool { return gone[r.seq] })
	p.x.Tidy()
}

func (p *pair) reload() {
	into := func(parts map[uint64][]byte) Emit {
		return func(key uint64, part []byte) {
			if parts[key] = bytes.Clone(part); part == nil {
				delete(parts, key)
			}
		}
	}
	if p.x.Save(false, into(p.messages), into(p.subjects)); p.IntN(2) == 0 {
		return
	}
	var l Loader
	var err error
	for key, part := range p.messages {
		p.must(l.Messages(key, part))
	}
	for key, part := range p.subjects {
		p.must(l.Subjects(key, part))
	}
	p.x, err = l.Finish()
	p.must(err)
}

func (p *pair) must(err error) {
	if err != nil {
		p.Fatal(err)
	}
}

func equal[T comparable](p *pair, what string, got, want T) {
	if got != want {
		p.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (p *pair) check() {
	x, lasts, i := &p.x, map[string]uint64{}, 0
	for m := range x.From(0) {
		r := row{m.Seq(), m.Time(), m.Mark(Value), string(x.Name(m.Subject())), m.Size(), m.HeaderSize()}
		equal(p, "row", r, p.rows[i])
		equal(p, "before", x.Before(m), lasts[r.subject])
		if prev, ok := x.Get(lasts[r.subject]); ok {
			equal(p, "after", x.After(prev), r.seq)
		}
		lasts[r.subject] = r.seq
		i++
	}
	equal(p, "sizes", [3]int{i, int(x.Len()), x.NumSubjects()}, [3]int{len(p.rows), len(p.rows), len(lasts)})
	if i == 0 {
		return
	}
	for _, filter := range []string{">", "rare", "s.3.*", "*.*.1", "none", "*." + p.rows[i/3].subject[2:]} {
		at := p.rows[p.IntN(i)]
		from, s := at.seq+p.Uint64N(2), x.Search(filter)
		m, _ := x.SeekTime(at.time)
		equal(p, "time", m.Seq(), at.seq)
		var later []uint64
		earlier := map[string]uint64{}
		for _, r := range p.rows {
			if !subject.Match(filter, r.subject) {
				continue
			}
			if r.seq >= from {
				later = append(later, r.seq)
			} else {
				earlier[r.subject] = r.seq
			}
		}
		equal(p, "count", x.Count(s, from), uint64(len(later)))
		equal(p, "next", x.Next(s, from), append(later, 0)[0])
		got := x.Collect(nil, s, from, uint64(len(later)), 50)
		equal(p, "collect", len(got) >= min(50, len(later)) && slices.Equal(got, later[:len(got)]), true)
		got, _ = x.Lasts(s, from-1, math.MaxInt)
		equal(p, "lasts", slices.Equal(got, slices.Sorted(maps.Values(earlier))), true)
	}
}

func TestAgainstList(t *testing.T) {
	for seed := range uint64(8) {
		p := &pair{T: t, Rand: rand.New(rand.NewPCG(seed, 1)), messages: map[uint64][]byte{}, subjects: map[uint64][]byte{}}
		for range 60 {
			switch n := len(p.rows); p.IntN(20) {
			default:
				p.append(p.IntN(6000), []int{1, 20, 1e6}[p.IntN(3)])
			case 0, 1, 2, 3, 4:
				from := p.IntN(n + 1)
				p.remove(from, from+p.IntN(n+1-from), []float64{0.5, 0.9, 1}[p.IntN(3)])
			case 5, 6, 7:
				p.remove(0, n, []float64{0.7, 0.999}[p.IntN(2)])
			case 8, 9, 10, 11:
				p.reload()
			case 12:
				p.x.Clear()
				p.rows = nil
			}
			p.check()
		}
	}
}
