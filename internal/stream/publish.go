package stream

import (
	"bytes"
	"cmp"
	"math"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

var (
	errOutOfSequences = jsapi.ErrStoreFailed.Withf("sequence is too high")
	errRollupDenied   = jsapi.ErrRollup.Withf("rollup not permitted")
)

// incoming is a message on its way into the stream.
type incoming struct {
	subject, header, payload []byte
	crc                      uint32
	retry                    bool

	// What the header asks for.
	id      []byte
	rollup  rollup
	ttl     time.Duration
	firesAt int64  // if it is a schedule
	cancels uint64 // the schedule that it ends
	value   int64  // its Value mark, if it is no schedule
	note    []byte
}

type rollup uint8

const (
	rollupNone rollup = iota
	rollupSubject
	rollupAll
)

func (m *incoming) size() uint64 { return uint64(len(m.subject) + len(m.header) + len(m.payload)) }

// publish judges a message and stores it. A refusal changes nothing.
func (s *State) publish(m *incoming, out *Outcome) {
	if s.admit(m, out); out.Err == nil && !out.Duplicate {
		out.Seq, out.Err = s.store(m, s.lastSeq+1, s.nextTime())
		out.counted = s.config.AllowMsgCounter
	}
}

// nextTime gives each message a time of its own, so that a time names one message.
func (s *State) nextTime() int64 { return max(s.now, after(s.lastTime, 1)) }

// admit reads m's header and refuses m, or finds it a duplicate, without changing anything.
func (s *State) admit(m *incoming, out *Outcome) {
	if out.Err = s.checkSize(m); out.Err != nil || len(m.header) == 0 && !s.config.AllowMsgCounter {
		return
	}
	var h directives
	h.read(m.header)
	if h.stream != nil && string(h.stream) != s.config.Name {
		out.Err = jsapi.ErrWrongStream
		return
	}
	if m.id = h.id; m.id != nil {
		if out.Seq, out.Duplicate = s.ids.find(m.id); out.Duplicate {
			return
		}
	}
	if out.Err = s.checkInBatch(m, &h); out.Err != nil {
		return
	}
	// None of these changes the state, so all may run and the first refusal stand.
	out.Err = cmp.Or(s.checkExpectations(m, &h), s.readTTL(m, &h), s.readSchedule(m, &h), s.readIncrement(m, &h), s.readRollup(m, h.rollup))
}

func (s *State) checkSize(m *incoming) *jsapi.Error {
	switch limit := int(s.config.MaxMsgSize); {
	case s.config.Sealed:
		return jsapi.ErrSealed
	case limit > 0 && len(m.header)+len(m.payload) > limit, m.size() > math.MaxInt32:
		return jsapi.ErrMsgTooLarge
	case len(m.header) > math.MaxUint16:
		return jsapi.ErrHeaderTooLarge
	}
	return nil
}

func (s *State) checkExpectations(m *incoming, h *directives) *jsapi.Error {
	if h.lastSubjectSeq != nil {
		last := s.LastOn(m.subject)
		if h.lastSubject != nil {
			if last = 0; subject.ValidPattern(h.lastSubject) {
				last = s.Last(string(h.lastSubject))
			}
		}
		if !spells(h.lastSubjectSeq, last) {
			return jsapi.ErrWrongLastSeq.Withf("%d", last)
		}
	} else if h.lastSubject != nil {
		return jsapi.ErrExpectedSubjectSeqMissing
	}
	if h.lastSeq != nil && !spells(h.lastSeq, s.lastSeq) {
		return jsapi.ErrWrongLastSeq.Withf("%d", s.lastSeq)
	}
	if h.lastID != nil && !bytes.Equal(h.lastID, s.lastMsgID) {
		return jsapi.ErrWrongLastMsgID.Withf("%s", s.lastMsgID)
	}
	return nil
}

func spells(text []byte, n uint64) bool {
	parsed, err := strconv.ParseUint(string(text), 10, 64)
	return err == nil && parsed == n
}

// RollsUpAll reports whether a message with this header asks to replace all of its stream.
func RollsUpAll(header []byte) bool {
	var h directives
	h.read(header)
	return bytes.EqualFold(h.rollup, []byte("all"))
}

func (s *State) readRollup(m *incoming, value []byte) *jsapi.Error {
	switch {
	case value == nil:
	case !s.config.AllowRollup || s.config.DenyPurge:
		return errRollupDenied
	case bytes.EqualFold(value, []byte("sub")):
		m.rollup = rollupSubject
	case bytes.EqualFold(value, []byte("all")):
		m.rollup = rollupAll
	default:
		return jsapi.ErrRollup.Withf("rollup value invalid: %q", value)
	}
	return nil
}

// store gives an admitted message its sequence, unless the stream has no room for it.
func (s *State) store(m *incoming, seq uint64, time int64) (uint64, *jsapi.Error) {
	if seq > maxSeq {
		return 0, errOutOfSequences
	}
	if s.config.Retention == jsapi.InterestRetention && !s.wantedByAny(m.subject, seq) {
		s.advance(m, seq, time)
		return seq, nil
	}
	id := s.msgs.Intern(m.subject)
	oldest, prev, count := s.msgs.Span(id)
	if err := s.checkRoomFor(m, oldest, count); err != nil {
		s.msgs.Release(id)
		return 0, err
	}
	// What the message replaces goes first, so a key with one value is never linked to anything.
	switch {
	case m.rollup == rollupAll:
		s.empty(seq)
		id, count = s.msgs.Intern(m.subject), 0
	case m.rollup == rollupSubject:
		s.rollUp(id, count, seq)
	case s.subjectFull(count):
		s.evict(id, 1, true)
	}
	if stored := s.msgs.Append(seq, time, id, uint32(m.size()), uint32(len(m.header))); len(m.header) > 0 {
		s.mark(stored, m)
	}
	s.fx.Stored = append(s.fx.Stored, Stored{
		Seq: seq, Time: time, PrevSeq: prev, Subject: m.subject, Header: m.header, Payload: m.payload, CRC: m.crc, Retry: m.retry,
	})
	s.announce(m.subject, seq, id, count == 0)
	s.advance(m, seq, time)
	s.makeRoom(m)
	return seq, nil
}

// mark keeps beside a stored message what its header asked for.
func (s *State) mark(stored index.Ref, m *incoming) {
	if m.ttl != 0 {
		s.ttls.set(&s.msgs, stored, after(max(stored.Time(), 0), m.ttl))
	}
	if m.firesAt != 0 {
		s.schedules.set(&s.msgs, stored, m.firesAt)
	} else if m.value != 0 {
		s.msgs.SetMark(stored, index.Value, m.value)
	}
	if m.note != nil {
		s.notes.set(stored.Seq(), m.note)
	}
}

// advance does what a message does whether or not retention keeps it.
func (s *State) advance(m *incoming, seq uint64, time int64) {
	s.lastSeq, s.lastTime, s.lastMsgID = seq, max(s.lastTime, time), append(s.lastMsgID[:0], m.id...)
	// A copy keeps its time, and one from long ago is past the window already.
	if window := s.config.DuplicateWindow; m.id != nil && window > 0 && after(time, window) > s.now {
		s.ids.add(m.id, seq, s.now)
	}
	if m.cancels != 0 {
		if schedule, ok := s.msgs.Get(m.cancels); ok {
			s.remove(schedule)
		}
	}
}
