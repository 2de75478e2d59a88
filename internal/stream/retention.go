package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// Interest and work-queue streams keep a message while a consumer needs it.
// Such streams have no local consumers, so every consumer met here is replicated.

// needs reports whether c, whose filters match a live message, has yet to settle it.
// One that ran out of deliveries is not settled, and so is never lost unseen.
func (c *Consumer) needs(seq uint64) bool {
	if c.wants(seq) {
		return !c.foreign(seq)
	}
	if c.Parked() > 0 {
		if m, ok := c.stream.msgs.Get(seq); ok && c.order.holds(m) {
			return true
		}
	}
	return c.flight(seq) != nil
}

// wantedByAny reports whether some consumer needs the message at seq.
func (s *State) wantedByAny(name []byte, seq uint64) bool {
	for _, v := range s.viewsOf(name) {
		// Whoever needed the last message is likely to need this one, so start there.
		for range v.members {
			if v.laggard %= len(v.members); v.members[v.laggard].needs(seq) {
				return true
			}
			v.laggard++
		}
	}
	return false
}

// release removes a message that a consumer has just settled, unless the stream has a reason to keep it.
func (s *State) release(seq uint64) {
	if s.config.Retention == jsapi.LimitsRetention {
		return
	}
	if m, ok := s.msgs.Get(seq); ok && (len(s.byID) == 1 || !s.wantedByAny(s.msgs.Name(m.Subject()), seq)) {
		s.remove(m)
	}
}

// releaseFrom removes the selected messages of an interest stream, from seq on, that no consumer needs.
// If they may be many, that is left to a sweep.
func (s *State) releaseFrom(selection *index.Selection, seq uint64) {
	switch {
	case s.config.Retention != jsapi.InterestRetention:
	case len(s.byID) == 0:
		s.empty(s.lastSeq + 1)
	case s.msgs.Count(selection, seq) > stepRemovals:
		s.sweeps.unwanted = earliest(s.sweeps.unwanted, seq)
	default:
		s.visit(selection, seq, func(m index.Ref) bool {
			s.removeUnwanted(m)
			return true
		})
	}
}
