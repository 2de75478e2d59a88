package stream

import (
	"bytes"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// longRollup is a subject whose messages below a sequence are replaced, and were too many for one entry to remove.
type longRollup struct {
	subject []byte
	below   uint64
}

// ChooseRules is called before b is sealed. It lets a rollup of many messages go in steps.
func (s *State) ChooseRules(b *Batch) {
	for _, name := range b.rollups {
		if id, known := s.msgs.Lookup(name); known {
			if _, _, count := s.msgs.Span(id); count > stepRemovals {
				b.needs = rulesTwo
			}
		}
	}
}

// RollingUp reports whether the stream still holds messages that a rollup has replaced.
func (s *State) RollingUp() bool { return len(s.sweeps.rollups) > 0 }

// rollUp removes the count messages of a subject that is about to get one at seq, or begins to.
func (s *State) rollUp(id index.SubjectID, count, seq uint64) {
	if s.rules >= rulesTwo && count > stepRemovals {
		s.sweeps.rollups, count = append(s.sweeps.rollups, longRollup{bytes.Clone(s.msgs.Name(id)), seq}), 1
	}
	s.evict(id, count, false)
}

// sweepRollups returns the effort that is left: none, unless all are done.
func (s *State) sweepRollups(left effort) effort {
	for s.RollingUp() && left > 0 {
		if m, ok := s.sweeps.rollups[0].oldest(&s.msgs); ok {
			s.remove(m)
			left -= removalEffort
		} else {
			s.sweeps.rollups = slices.Delete(s.sweeps.rollups, 0, 1)
		}
	}
	return left
}

// oldest returns the first message that has yet to go.
func (r *longRollup) oldest(msgs *index.Index) (m index.Ref, ok bool) {
	if id, known := msgs.Lookup(r.subject); known {
		if first, _, _ := msgs.Span(id); first < r.below {
			return msgs.Get(first)
		}
	}
	return m, false
}

func (w *sweeps) encode(dst []byte) []byte {
	dst = flat.AppendNumbers(dst, w.unwanted, w.excess)
	for _, r := range w.rollups {
		dst = flat.AppendNumbers(flat.AppendBytes(dst, r.subject), r.below)
	}
	return dst
}

func (w *sweeps) decode(r *flat.Reader) {
	w.unwanted, w.excess = r.AtMost(maxSeq+1), r.AtMost(maxSeq+1)
	for r.Len() > 0 {
		w.rollups = append(w.rollups, longRollup{bytes.Clone(r.Bytes()), r.AtMost(maxSeq)})
	}
}
