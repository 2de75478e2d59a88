package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

// Message is a message with its bytes.
type Message struct{ Subject, Header, Payload []byte }

// Atomic offers messages that are stored all, under consecutive sequences, or
// not at all. The outcome's Seq is the last of them, and its Count how many.
func (b *Batch) Atomic(messages []Message) {
	b.add(OpAtomic, uint64(len(messages)))
	for _, m := range messages {
		b.message(m.Subject, m.Header, m.Payload)
	}
}

// staging is what the earlier messages of an atomic batch would have done.
// It is empty outside of one.
type staging struct {
	msgs, size uint64 // of the whole stream
	count      int
	ids        map[string]bool
	tallies    map[string]tally
	subjects   map[string]*stagedSubject
}

type stagedSubject struct {
	oldest, held uint64   // of the messages that it had before the batch
	costs        []uint64 // of those from the batch
}

// publishAll judges every message of a batch before it stores any, so that storing cannot fail.
func (s *State) publishAll(messages []incoming, out *Outcome) {
	if out.Err = s.admitAll(messages); out.Err != nil {
		return
	}
	for i := range messages {
		out.Seq, out.Err = s.store(&messages[i], s.lastSeq+1, s.nextTime())
	}
	out.Count, out.counted = uint64(len(messages)), s.config.AllowMsgCounter
}

func (s *State) admitAll(messages []incoming) *jsapi.Error {
	switch n := uint64(len(messages)); {
	case !s.config.AllowAtomic:
		return jsapi.ErrAtomicDisabled
	case n == 0:
		return jsapi.ErrAtomicIncomplete
	case s.lastSeq+n > maxSeq || s.msgs.Len()+n > index.MaxMsgs:
		return errMaxMsgs
	}
	s.staged = staging{
		msgs: s.Msgs(), size: s.Bytes(),
		ids: map[string]bool{}, tallies: map[string]tally{}, subjects: map[string]*stagedSubject{},
	}
	defer func() { s.staged = staging{} }()
	for i := range messages {
		m, out := &messages[i], Outcome{}
		if s.admit(m, &out); out.Err != nil {
			return out.Err
		}
		if out.Duplicate || m.id != nil && s.staged.ids[string(m.id)] {
			return jsapi.ErrAtomicDuplicateID
		}
		if err := s.stage(m); err != nil {
			return err
		}
	}
	return nil
}

// checkInBatch refuses the expectations that earlier messages of the batch would make meaningless.
func (s *State) checkInBatch(m *incoming, h *directives) *jsapi.Error {
	switch {
	case s.staged.subjects == nil && h.batch == nil:
		return nil
	case !s.config.AllowAtomic:
		return jsapi.ErrAtomicDisabled
	case s.staged.subjects == nil:
		return jsapi.ErrAtomicIncomplete
	case h.lastID != nil:
		return jsapi.ErrAtomicHeader.Withf("Nats-Expected-Last-Msg-Id")
	case h.lastSeq != nil && s.staged.count > 0:
		return jsapi.ErrWrongLastSeq.Withf("%d", s.lastSeq+uint64(s.staged.count))
	case h.lastSubjectSeq == nil:
		return nil
	case h.lastSubject == nil && s.staged.subjects[string(m.subject)] != nil:
		return jsapi.ErrLastSeqInFlight
	case h.lastSubject != nil && subject.ValidPattern(h.lastSubject):
		for name := range s.staged.subjects {
			if subject.Match(h.lastSubject, name) {
				return jsapi.ErrLastSeqInFlight
			}
		}
	}
	return nil
}

// stage checks that there will be room for m. It counts on no room that a
// roll-up would make, and so can only err toward refusing.
func (s *State) stage(m *incoming) *jsapi.Error {
	b := &s.staged
	on := b.subjects[string(m.subject)]
	if on == nil {
		on = &stagedSubject{}
		if id, ok := s.msgs.Lookup(m.subject); ok {
			on.oldest, _, on.held = s.msgs.Span(id)
		}
		b.subjects[string(m.subject)] = on
	}
	cost, full := s.costOfIncoming(m), s.subjectFull(on.held+uint64(len(on.costs)))
	b.msgs, b.size = b.msgs+1, b.size+cost
	if full && on.held > 0 {
		replaced, _ := s.msgs.Get(on.oldest)
		b.msgs, b.size, on.oldest, on.held = b.msgs-1, b.size-s.costOf(replaced), s.msgs.After(replaced), on.held-1
	} else if full {
		b.msgs, b.size, on.costs = b.msgs-1, b.size-on.costs[0], on.costs[1:]
	}
	on.costs, b.ids[string(m.id)] = append(on.costs, cost), true
	b.count++
	return s.checkRoom(cost, full, b.msgs, b.size)
}
