package index

import (
	"bytes"
	"hash/maphash"
	"slices"
)

// A sieve is a Bloom filter of the tokens in a page of subjects, each with its
// position. A pattern that names a token which the page lacks skips the page, so
// "user-77.>" among a million subjects reads a few thousand of them. Sieves are
// made at the first such search; a stream that has none pays nothing.
type sieve [subjectsPerPage / 4]uint64

// sieveAbove is the number of pages from which sieves are worth their memory.
const sieveAbove = 8

// A tokenMark is three bits in one word of a sieve.
type tokenMark struct {
	word int
	bits uint64
}

func markOf(position int, token []byte) tokenMark {
	h := (maphash.Bytes(seed, token) + uint64(position)) * 0x9E3779B97F4A7C15
	return tokenMark{int(h >> 56), 1<<(h>>50&63) | 1<<(h>>44&63) | 1<<(h>>38&63)}
}

func (s *sieve) add(name []byte) {
	position := 0
	for token := range bytes.SplitSeq(name, []byte{'.'}) {
		m := markOf(position, token)
		s[m.word] |= m.bits
		position++
	}
}

// marksOf returns the marks that every subject matching pattern leaves.
func marksOf(pattern string) (marks []tokenMark) {
	for position, token := range bytes.Split([]byte(pattern), []byte{'.'}) {
		if string(token) != "*" && string(token) != ">" {
			marks = append(marks, markOf(position, token))
		}
	}
	return marks
}

// mayMatch reports whether p may hold a subject that matches one of the patterns with these marks.
func (p *subjectPage) mayMatch(patterns [][]tokenMark) bool {
	if p.sieve == nil {
		p.sieve = new(sieve)
		for _, name := range p.all {
			p.sieve.add(name)
		}
	}
	lacks := func(m tokenMark) bool { return p.sieve[m.word]&m.bits != m.bits }
	return slices.ContainsFunc(patterns, func(marks []tokenMark) bool { return !slices.ContainsFunc(marks, lacks) })
}
