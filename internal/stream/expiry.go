package stream

import (
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// expire removes what has outlived max_age or its own TTL, as far as the effort goes.
func (s *State) expire(left effort) {
	if s.allExpired() {
		s.condemnAll()
		s.empty(s.lastSeq + 1)
	}
	for m, at := s.firstToExpire(); at != 0 && at <= s.now && left > 0; m, at = s.firstToExpire() {
		s.removeExpired(m)
		left -= removalEffort
	}
}

// allExpired reports whether a large stream can go at once, as after a long stop.
func (s *State) allExpired() bool {
	c := s.config
	return s.msgs.Len() > 1<<12 && c.MaxAge > 0 && after(s.lastTime, c.MaxAge) <= s.now &&
		!c.Sealed && !c.AllowMsgTTL && c.SubjectDeleteMarkerTTL == 0
}

// firstToExpire returns the message that goes next and when, or a time of 0.
func (s *State) firstToExpire() (first index.Ref, at int64) {
	if s.config.Sealed || s.version == restoreVersion {
		return first, 0
	}
	if s.config.MaxAge > 0 {
		for m := range s.msgs.From(s.aged) {
			if m.Mark(index.Expiry) != never {
				first, at = m, max(after(m.Time(), s.config.MaxAge), 1)
				break
			}
			s.aged = m.Seq() + 1
		}
	}
	if m, ttlAt := s.ttls.first(&s.msgs); ttlAt != 0 && (at == 0 || ttlAt < at) {
		return m, ttlAt
	}
	return first, at
}

// agenda orders messages by one of their marks, where that is a time to come.
// The marks are the state; the heap is made from them, and may hold more.
type agenda struct {
	kind index.Mark
	heap flat.Heap
}

func pendingTime(mark int64) bool { return mark > 0 && mark != never }

func (a *agenda) set(msgs *index.Index, m index.Ref, at int64) {
	msgs.SetMark(m, a.kind, at)
	if uint64(len(a.heap)) > 2*msgs.Len()+64 {
		a.rebuild(msgs)
	} else if pendingTime(at) {
		a.heap.Push(flat.Timer{At: at, Seq: m.Seq()})
	}
}

func (a *agenda) rebuild(msgs *index.Index) {
	a.heap = nil
	for m := range msgs.Marked(a.kind) {
		if at := m.Mark(a.kind); pendingTime(at) {
			a.heap.Push(flat.Timer{At: at, Seq: m.Seq()})
		}
	}
}

func (a *agenda) first(msgs *index.Index) (m index.Ref, at int64) {
	for ; len(a.heap) > 0; a.heap.Pop() {
		if m, ok := msgs.Get(a.heap[0].Seq); ok && m.Mark(a.kind) == a.heap[0].At {
			return m, a.heap[0].At
		}
	}
	return m, 0
}
