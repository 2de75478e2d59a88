package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// remove takes a message out of the stream, and its subject if it was the last.
func (s *State) remove(m index.Ref) {
	id := m.Subject()
	_, _, count := s.msgs.Span(id)
	s.unlist(m, count == 1)
	s.msgs.Release(id)
}

func (s *State) unlist(m index.Ref, withSubject bool) {
	seq, id := m.Seq(), m.Subject()
	s.fx.Removed = append(s.fx.Removed, Removal{Seq: seq, Size: m.Size()})
	if len(s.ordered) > 0 {
		s.forewarn(m)
	}
	if len(s.addressed) > 0 {
		s.dropAddress(seq)
	}
	s.msgs.Remove(m)
	s.notes.drop(seq)
	s.retract(seq, id, withSubject)
}

// evict removes the n oldest messages of a subject that is about to get a new one:
// for a limit, or because the new one replaces them.
func (s *State) evict(id index.SubjectID, n uint64, forLimit bool) {
	for range n {
		first, _, _ := s.msgs.Span(id)
		m, _ := s.msgs.Get(first)
		if forLimit {
			s.condemn(m)
		}
		s.unlist(m, false)
	}
}

// empty removes every message. The next will be at first or above.
func (s *State) empty(first uint64) {
	s.forewarnAll()
	s.addressed = nil
	s.msgs.Clear()
	s.notes.clear()
	s.ttls.heap, s.schedules.heap = nil, nil
	s.fx.Emptied, s.purgedBelow = first, first
	s.retractAll()
}

// visit calls f, in order, for the selected messages at or after from, until it
// returns false. f may remove the message that it is given.
func (s *State) visit(selection *index.Selection, from uint64, f func(index.Ref) bool) {
	var seqs []uint64
	for left := s.msgs.Count(selection, from); left > 0; left -= uint64(len(seqs)) {
		seqs = s.msgs.Collect(seqs[:0], selection, from, left, 4096)
		for _, seq := range seqs {
			if m, _ := s.msgs.Get(seq); !f(m) {
				return
			}
			from = seq + 1
		}
	}
}

func (s *State) deleteMsg(seq uint64, erase bool) *jsapi.Error {
	m, ok := s.msgs.Get(seq)
	switch {
	case s.config.Sealed:
		return jsapi.ErrSealed
	case s.config.DenyDelete:
		return jsapi.ErrMsgDelete.Withf("message delete not permitted")
	case seq > s.lastSeq:
		return jsapi.ErrMsgDelete.Withf("stream store EOF")
	case seq < s.FirstSeq():
		return jsapi.ErrMsgDelete.Withf("no message found")
	case !ok:
		return jsapi.ErrSeqNotFound.Withf("sequence %d not found", seq)
	}
	s.remove(m)
	s.fx.Removed[len(s.fx.Removed)-1].Erase = erase
	return nil
}

// maxLostListed bounds the damaged messages that a stream's info names; the latest are kept.
const maxLostListed = 1000

func (s *State) lose(seq uint64) {
	if m, ok := s.msgs.Get(seq); ok {
		s.lost.Bytes += s.costOf(m)
		s.lost.Msgs = append(s.lost.Msgs[max(0, len(s.lost.Msgs)+1-maxLostListed):], seq)
		s.remove(m)
	}
}
