package stream

import (
	"math"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

func (s *State) checkPurge(r jsapi.PurgeRequest) *jsapi.Error {
	switch {
	case s.config.Sealed:
		return jsapi.ErrSealed
	case s.config.DenyPurge:
		return jsapi.ErrPurge.Withf("stream purge not permitted")
	case r.Seq > 0 && r.Keep > 0, r.Seq > maxSeq, r.Filter != "" && !subject.ValidPattern(r.Filter):
		return jsapi.ErrBadRequest
	}
	return nil
}

func (s *State) purge(r jsapi.PurgeRequest) (purged uint64, err *jsapi.Error) {
	if err := s.checkPurge(r); err != nil {
		return 0, err
	}
	selection := s.msgs.Search(r.Filter)
	if s.takesAll(selection, r) {
		purged, s.lastSeq = s.msgs.Len(), max(s.lastSeq+1, r.Seq)-1
		s.empty(s.lastSeq + 1)
		return purged, nil
	}
	total, end := s.msgs.Count(selection, 1), uint64(math.MaxUint64)
	if r.Seq > 0 {
		end = r.Seq
	}
	s.visit(selection, 1, func(m index.Ref) bool {
		if m.Seq() >= end || total-purged <= r.Keep {
			return false
		}
		s.remove(m)
		purged++
		return true
	})
	if selection == nil && purged > 0 {
		s.purgedBelow = s.FirstSeq()
	}
	return purged, nil
}

func (s *State) takesAll(selection *index.Selection, r jsapi.PurgeRequest) bool {
	return selection == nil && r.Keep == 0 && (r.Seq == 0 || r.Seq > s.lastSeq)
}

// A node applies one entry at a time, so a purge that removes millions of messages
// one by one would hold up all its streams. Such a purge is cut into steps, each an
// entry of its own that removes, and looks at, no more messages than these.
const (
	stepRemovals = 1 << 14
	stepLooks    = 1 << 18
)

// LongPurge reports whether a purge should go in steps, and the sequence below which it
// removes what matches. Messages that arrive from now on are not part of it.
func (s *State) LongPurge(r jsapi.PurgeRequest) (end uint64, long bool) {
	if s.msgs.Len() <= stepRemovals || s.checkPurge(r) != nil {
		return 0, false
	}
	selection := s.msgs.Search(r.Filter)
	if total := s.msgs.Count(selection, 1); s.takesAll(selection, r) || total-min(total, r.Keep) <= stepRemovals {
		return 0, false
	}
	if end = s.lastSeq + 1; r.Seq > 0 {
		return min(r.Seq, end), true
	}
	kept := uint64(0)
	for m := range s.msgs.Backward() {
		if kept == r.Keep {
			break
		}
		if selection.Matches(s.msgs.Name(m.Subject())) {
			end, kept = m.Seq(), kept+1
		}
	}
	return end, true
}

// PurgeStep removes some of the messages that match filter, from one sequence up to
// but not including end. The outcome's Seq is where the next step starts, or end.
func (b *Batch) PurgeStep(filter string, from, end uint64) {
	b.add(OpPurgeStep, from, end)
	b.bytes([]byte(filter))
}

func (s *State) purgeStep(filter string, from, end uint64) (purged, next uint64, err *jsapi.Error) {
	if err := s.checkPurge(jsapi.PurgeRequest{Filter: filter, Seq: from}); err != nil {
		return 0, 0, err
	}
	var seqs []uint64
	selection, looked := index.Select([]string{filter}), 0
	next = end
	for m := range s.msgs.From(from) {
		if looked++; m.Seq() >= end || looked > stepLooks || len(seqs) == stepRemovals {
			next = min(m.Seq(), end)
			break
		}
		if selection.Matches(s.msgs.Name(m.Subject())) {
			seqs = append(seqs, m.Seq())
		}
	}
	for _, seq := range seqs {
		if m, ok := s.msgs.Get(seq); ok {
			s.remove(m)
		}
	}
	if selection == nil && len(seqs) > 0 {
		s.purgedBelow = s.FirstSeq()
	}
	return uint64(len(seqs)), next, nil
}
