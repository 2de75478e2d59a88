package broker

import (
	"iter"
	"math/rand/v2"
	"slices"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
)

// mapping rewrites the subjects of what clients publish, and of the requests that other
// accounts send to a service. It applies once: what it
// gives is not mapped again, so two mappings may point at each other.
type mapping struct {
	rank   int                  // of two that match, the one written first applies
	moves  []config.Destination // at most one of them, by weight, replaces the subject
	copies []config.Destination // each gets the message as well
}

// newMappings indexes an account's mappings by their sources. It returns nil for none.
func newMappings(list []config.Mapping) *subject.Index[*mapping] {
	if len(list) == 0 {
		return nil
	}
	all := new(subject.Index[*mapping])
	for rank, c := range list {
		m := &mapping{rank: rank}
		for _, d := range c.Destinations {
			if d.Copy {
				m.copies = append(m.copies, d)
			} else {
				m.moves = append(m.moves, d)
			}
		}
		all.Insert(c.Source, m)
	}
	return all
}

// findMapping needs the account's lock.
func (r *route) findMapping() {
	if r.mapping = nil; r.account.mappings == nil {
		return
	}
	var stem int
	r.candidates, stem = r.account.mappings.MatchStem(r.candidates[:0], r.subject)
	r.stem = max(r.stem, stem)
	for _, m := range r.candidates {
		if r.mapping == nil || m.rank < r.mapping.rank {
			r.mapping = m
		}
	}
}

const wholeWeight = 100

// move returns the transform for one message, or nil if it keeps its subject.
func (m *mapping) move() *subject.Transform {
	at := rand.IntN(wholeWeight)
	for i := range m.moves {
		if at -= m.moves[i].Weight; at < 0 {
			return m.moves[i].Transform
		}
	}
	return nil
}

// outcomes yields every transform that a message may meet, and nil if it may keep its subject.
func (m *mapping) outcomes() iter.Seq[*subject.Transform] {
	return func(yield func(*subject.Transform) bool) {
		moved := 0
		for _, d := range slices.Concat(m.moves, m.copies) {
			if !d.Copy {
				moved += d.Weight
			}
			if d.Weight > 0 && !yield(d.Transform) {
				return
			}
		}
		if moved < wholeWeight {
			yield(nil)
		}
	}
}

// spread calls send with m under the subject that via gives it and then, unless send
// returns false, under the subject of each copy.
func (b *Batch) spread(via *mapping, m *Message, send func(m *Message, isCopy bool) bool) {
	f := b.push(m)
	if f == nil {
		return
	}
	defer b.pop()
	if len(via.copies) > 0 && m.served == nil {
		f.served = &f.seen
		defer f.seen.reset()
	}
	if !send(f.rename(via.move(), m), false) {
		return
	}
	for i := range via.copies {
		if d := &via.copies[i]; d.Weight == wholeWeight || rand.IntN(wholeWeight) < d.Weight {
			send(f.rename(d.Transform, m), true)
		}
	}
}

// rename gives the frame's message the subject that t, which may be nil, makes of m's.
func (f *frame) rename(t *subject.Transform, m *Message) *Message {
	if f.Subject = m.Subject; t != nil {
		f.subject, _ = t.Append(f.subject[:0], m.Subject)
		f.Subject = f.subject
	}
	return &f.Message
}

// sendMapped is send with the mappings of a applied.
func (b *Batch) sendMapped(a *Account, m *Message) (receivers int) {
	r := b.routes.lookup(a, nil, m.Subject)
	if r.mapping == nil {
		return b.follow(r, m)
	}
	b.spread(r.mapping, m, func(m *Message, _ bool) bool {
		receivers += b.send(a, m)
		return true
	})
	return receivers
}
