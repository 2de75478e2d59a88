package stream

import (
	"bytes"
	"math"
	"strconv"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

var (
	errMaxMsgs           = jsapi.ErrStoreFailed.Withf("maximum messages exceeded")
	errMaxBytes          = jsapi.ErrStoreFailed.Withf("maximum bytes exceeded")
	errMaxMsgsPerSubject = jsapi.ErrStoreFailed.Withf("maximum messages per subject exceeded")
	errOutOfSequences    = jsapi.ErrStoreFailed.Withf("sequence is too high")
	errRollupDenied      = jsapi.ErrRollup.Withf("rollup not permitted")
)

// incoming is a message on its way into the stream.
type incoming struct {
	subject, header, payload []byte
	crc                      uint32

	// What the header asks for.
	id     []byte
	rollup rollup
}

type rollup uint8

const (
	rollupNone rollup = iota
	rollupSubject
	rollupAll
)

func (m *incoming) size() uint64 { return uint64(len(m.subject) + len(m.header) + len(m.payload)) }

// directives are the header fields that the stream acts on. An empty one counts as absent.
type directives struct {
	id, rollup                      []byte
	stream, lastSeq, lastID         []byte // expected
	lastSubjectSeq, lastSubject     []byte // expected
	ttl, increment, batch, schedule []byte
}

func readDirectives(header []byte) (h directives) {
	if !bytes.Contains(header, []byte("Nats-")) {
		return h
	}
	for name, value := range wire.Fields(header) {
		var field *[]byte
		switch string(name) {
		case "Nats-Msg-Id":
			field = &h.id
		case "Nats-Rollup":
			field = &h.rollup
		case "Nats-Expected-Stream":
			field = &h.stream
		case "Nats-Expected-Last-Sequence":
			field = &h.lastSeq
		case "Nats-Expected-Last-Msg-Id":
			field = &h.lastID
		case "Nats-Expected-Last-Subject-Sequence":
			field = &h.lastSubjectSeq
		case "Nats-Expected-Last-Subject-Sequence-Subject":
			field = &h.lastSubject
		case "Nats-TTL":
			field = &h.ttl
		case "Nats-Incr":
			field = &h.increment
		case "Nats-Batch-Id":
			field = &h.batch
		case "Nats-Schedule":
			field = &h.schedule
		default:
			continue
		}
		if *field == nil && len(value) > 0 {
			*field = value
		}
	}
	return h
}

// publish judges a message and stores it. A refusal changes nothing.
func (s *State) publish(m *incoming, out *Outcome) {
	if s.admit(m, out); out.Err == nil && !out.Duplicate {
		out.Seq, out.Err = s.store(m, s.lastSeq+1, s.nextTime())
	}
}

// nextTime gives each message a time of its own, so that a time names one message.
func (s *State) nextTime() int64 { return max(s.now, after(s.lastTime, 1)) }

// admit reads m's header and refuses m, or finds it a duplicate, without changing anything.
func (s *State) admit(m *incoming, out *Outcome) {
	if out.Err = s.checkSize(m); out.Err != nil || len(m.header) == 0 {
		return
	}
	h := readDirectives(m.header)
	if h.stream != nil && string(h.stream) != s.config.Name {
		out.Err = jsapi.ErrWrongStream
		return
	}
	if m.id = h.id; m.id != nil {
		if out.Seq, out.Duplicate = s.ids.find(m.id); out.Duplicate {
			return
		}
	}
	if out.Err = s.checkExpectations(m, &h); out.Err == nil {
		out.Err = s.readRules(m, &h)
	}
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

// readRules notes on m the header fields that change how it is stored.
func (s *State) readRules(m *incoming, h *directives) *jsapi.Error {
	switch {
	case h.ttl != nil:
		return jsapi.ErrTTLDisabled
	case h.increment != nil:
		return jsapi.ErrCounterDisabled
	case h.batch != nil:
		return jsapi.ErrAtomicDisabled
	case h.schedule != nil:
		return jsapi.ErrSchedulesDisabled
	}
	return s.readRollup(m, h.rollup)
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
	if err := s.checkRoom(m, id); err != nil {
		s.msgs.Release(id)
		return 0, err
	}
	_, prev, count := s.msgs.Span(id)
	// What the message replaces goes first, so a key with one value is never linked to anything.
	switch limit := s.config.MaxMsgsPerSubject; {
	case m.rollup == rollupAll:
		s.empty(seq)
		id, count = s.msgs.Intern(m.subject), 0
	case m.rollup == rollupSubject:
		s.evict(id, count)
	case limit > 0 && count >= uint64(limit):
		s.evict(id, count+1-uint64(limit))
	}
	s.msgs.Append(seq, time, id, uint32(m.size()), uint32(len(m.header)))
	s.advance(m, seq, time)
	s.fx.Stored = append(s.fx.Stored, Stored{
		Seq: seq, Time: time, PrevSeq: prev, Subject: m.subject, Header: m.header, Payload: m.payload, CRC: m.crc,
	})
	s.announce(m.subject, seq, id, count == 0)
	s.trim()
	return seq, nil
}

func (s *State) advance(m *incoming, seq uint64, time int64) {
	s.lastSeq, s.lastTime, s.lastMsgID = seq, time, append(s.lastMsgID[:0], m.id...)
	if m.id != nil && s.config.DuplicateWindow > 0 {
		s.ids.add(m.id, seq, s.now)
	}
}

// checkRoom refuses a message that the limits could only make room for by dropping what they must keep.
func (s *State) checkRoom(m *incoming, id index.SubjectID) *jsapi.Error {
	c := s.config
	cost := s.cost(m.size(), 1, flag(len(m.header) > 0))
	switch {
	case c.MaxBytes > 0 && cost > uint64(c.MaxBytes):
		return errMaxBytes // it would be acknowledged and at once discarded, with all before it
	case s.msgs.Len() >= index.MaxMsgs:
		return errMaxMsgs
	case c.Discard != jsapi.DiscardNew:
		return nil
	}
	msgs, size := s.msgs.Len()+1, s.Bytes()+cost
	if first, _, count := s.msgs.Span(id); c.MaxMsgsPerSubject > 0 && count >= uint64(c.MaxMsgsPerSubject) {
		if c.DiscardNewPerSubject {
			return errMaxMsgsPerSubject
		}
		if msgs--; c.MaxBytes > 0 {
			replaced, _ := s.msgs.Get(first)
			size -= s.costOf(replaced)
		}
	}
	return s.checkLimits(msgs, size)
}

func (s *State) checkLimits(msgs, size uint64) *jsapi.Error {
	switch c := s.config; {
	case c.MaxMsgs > 0 && msgs > uint64(c.MaxMsgs):
		return errMaxMsgs
	case c.MaxBytes > 0 && size > uint64(c.MaxBytes):
		return errMaxBytes
	}
	return nil
}

// cost is what messages count toward max_bytes: their size, and the overhead
// that nats-server reports, so that limits mean the same on both.
func (s *State) cost(size, msgs, withHeader uint64) uint64 {
	if s.config != nil && s.config.Storage == jsapi.MemoryStorage {
		return size + 16*msgs
	}
	return size + 30*msgs + 4*withHeader
}

func (s *State) costOf(m index.Ref) uint64 {
	return s.cost(uint64(m.Size()), 1, flag(m.HeaderSize() > 0))
}
