package stream

import (
	"cmp"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// copy stores a message of a mirror, a source or a backup.
func (s *State) copy(from Origin, m *incoming, out *Outcome) {
	if from.Seq != 0 && from.Seq <= s.lastSeq || from.Source != "" && from.SourceSeq <= s.sources[from.Source] {
		out.Seq, out.Duplicate = from.Seq, true
		return
	}
	if out.Err = s.checkSize(m); out.Err != nil {
		return
	}
	h := readDirectives(m.header)
	// Only a source's messages are held against the window: the others must keep their sequences.
	first, repeated := s.ids.find(h.id)
	if !repeated {
		m.id = h.id
	}
	if repeated && from.Seq == 0 {
		out.Seq, out.Duplicate = first, true
	} else {
		_ = s.readRollup(m, h.rollup) // where roll-ups are off, it is a message like any other
		out.Seq, out.Err = s.store(m, cmp.Or(from.Seq, s.lastSeq+1), cmp.Or(from.Time, s.nextTime()))
	}
	if out.Err == nil && from.Source != "" {
		if s.sources == nil {
			s.sources = map[string]uint64{}
		}
		s.sources[from.Source] = from.SourceSeq
	}
}

func (s *State) skipTo(last uint64) *jsapi.Error {
	if last > maxSeq {
		return errOutOfSequences
	}
	s.lastSeq = max(s.lastSeq, last)
	return nil
}

// SourceSeq returns the last place copied from a source, or 0.
func (s *State) SourceSeq(source string) uint64 { return s.sources[source] }
