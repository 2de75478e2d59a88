package broker

import (
	"math/rand/v2"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
)

// mapping rewrites the subjects that clients publish to. It applies once: what it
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

// sendMapped sends a client's message to where a mapping moves and copies it.
func (s *Session) sendMapped(b *Batch, via *mapping, m *Message) (receivers int) {
	f := b.push(m) // a client's message is the outermost, so there is room
	defer b.pop()
	if len(via.copies) > 0 {
		f.served = b.served
		defer clear(b.served)
	}
	sendTo := func(t *subject.Transform) {
		if f.Subject = m.Subject; t != nil {
			f.subject, _ = t.Append(f.subject[:0], m.Subject)
			f.Subject = f.subject
		}
		// The user need not be allowed the new subject, but a deny of it holds.
		r := b.routes.lookup(m.Origin.Account, m.Origin.Policy, f.Subject)
		if r.verdict.Denied() {
			s.refuse(b, r, "")
			return
		}
		receivers += s.sendOn(b, r, &f.Message)
	}
	sendTo(via.move())
	for i := range via.copies {
		if d := &via.copies[i]; d.Weight == wholeWeight || rand.IntN(wholeWeight) < d.Weight {
			sendTo(d.Transform)
		}
	}
	return receivers
}
