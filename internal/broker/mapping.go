package broker

import (
	"math/rand/v2"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
)

// mapping rewrites the subjects of what clients publish, and of the requests that other
// accounts send to a service. It applies once: what it
// gives is not mapped again, so two mappings may point at each other.
type mapping struct {
	source string
	moves  []config.Destination // at most one of them, by weight, replaces the subject
	copies []config.Destination // each gets the message as well
}

// mappings are those of one account, in the order in which they were written.
type mappings []*mapping

func newMappings(list []config.Mapping) mappings {
	var all mappings
	for _, c := range list {
		m := &mapping{source: c.Source}
		for _, d := range c.Destinations {
			if d.Copy {
				m.copies = append(m.copies, d)
			} else {
				m.moves = append(m.moves, d)
			}
		}
		all = append(all, m)
	}
	return all
}

// find returns the first mapping whose source matches subj, or nil.
func (all mappings) find(subj []byte) *mapping {
	for _, m := range all {
		if subject.Match(m.source, subj) {
			return m
		}
	}
	return nil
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

// spread calls send with m under the subject that via gives it and then, unless send
// returns false, under the subject of each copy.
func (b *Batch) spread(via *mapping, m *Message, send func(m *Message, isCopy bool) bool) {
	f := b.push(m)
	if f == nil {
		return
	}
	defer b.pop()
	if len(via.copies) > 0 && m.served == nil {
		if f.seen == nil {
			f.seen = map[recipient]struct{}{}
		}
		f.served = f.seen
		defer clear(f.seen)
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
