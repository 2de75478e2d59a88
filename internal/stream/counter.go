package stream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math/big"
	"slices"
	"strconv"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// Every message of a counter stream holds its subject's running total. The
// state cannot read payloads, so it keeps each total too: in the message's Value
// mark or, if that is too small or sources contributed, in a note.

const (
	countPrefix = `{"val":"`
	countSuffix = `"}`

	// maxCountDigits keeps the arithmetic of one message cheap.
	maxCountDigits = 1024
)

// A tally is a total, and the Nats-Counter-Sources header that goes with it.
type tally struct {
	small   int64
	large   *big.Int // instead of small
	sources []byte
}

func parseTally(text []byte) (t tally, ok bool) {
	var err error
	if t.small, err = strconv.ParseInt(string(text), 10, 64); err == nil || len(text) > maxCountDigits {
		return t, err == nil
	}
	t.large, ok = new(big.Int).SetString(string(text), 10)
	return t, ok
}

func (t tally) big() *big.Int { return cmp.Or(t.large, big.NewInt(t.small)) }

func (t tally) plus(d tally) tally {
	if sum := t.small + d.small; t.large == nil && d.large == nil && (sum > t.small) == (d.small > 0) {
		t.small = sum
	} else if t.large = new(big.Int).Add(t.big(), d.big()); t.large.IsInt64() {
		t.small, t.large = t.large.Int64(), nil
	}
	return t
}

func (t tally) appendTo(dst []byte) []byte {
	if t.large != nil {
		return t.large.Append(dst, 10)
	}
	return strconv.AppendInt(dst, t.small, 10)
}

// lastTally returns the total of a subject, which is that of its last message.
func (s *State) lastTally(subject []byte) tally {
	if t, ok := s.staged.tallies[string(subject)]; ok {
		return t
	}
	m, ok := s.msgs.Get(s.LastOn(subject))
	if !ok {
		return tally{}
	}
	note := s.notes.get(m.Seq())
	if note == nil {
		return tally{small: m.Mark(index.Value)}
	}
	r := flat.NewReader(note)
	t, _ := parseTally(r.Bytes())
	t.sources = r.Bytes()
	return t
}

// readIncrement turns a client's increment into the message that holds the new total.
func (s *State) readIncrement(m *incoming, h *directives) *jsapi.Error {
	switch counter := s.config.AllowMsgCounter; {
	case !counter && h.increment == nil:
		return nil
	case !counter:
		return jsapi.ErrCounterDisabled
	case h.increment == nil:
		return jsapi.ErrCounterIncrMissing
	case len(m.payload) > 0:
		return jsapi.ErrCounterPayload
	}
	increment, ok := parseTally(h.increment)
	if !ok || h.rollup != nil || h.stream != nil || h.lastSeq != nil || h.lastID != nil || h.lastSubjectSeq != nil {
		return jsapi.ErrCounterIncrInvalid
	}
	return s.setTally(m, s.lastTally(m.subject).plus(increment))
}

func (s *State) setTally(m *incoming, t tally) *jsapi.Error {
	start := len(s.fx.made)
	s.fx.made = append(t.appendTo(append(s.fx.made, countPrefix...)), countSuffix...)
	m.payload = slices.Clip(s.fx.made[start:])
	total := countIn(m.payload)
	if len(total) > maxCountDigits {
		return jsapi.ErrCounterIncrInvalid
	}
	if len(t.sources) > 0 || bytes.Contains(m.header, []byte("Nats-Counter-Sources")) {
		m.header = withField(m.header, "Nats-Counter-Sources", string(t.sources))
	}
	if m.crc, m.value = Checksum(m.payload), t.small; t.large != nil || len(t.sources) > 0 {
		m.note = flat.AppendBytes(flat.AppendBytes(nil, total), t.sources)
	}
	if s.staged.tallies != nil {
		s.staged.tallies[string(m.subject)] = t
	}
	return nil
}

// copyTally takes in a counter's message from another stream, where its total was as given.
// A message with a sequence of its own is kept as it is. One from a source adds
// what that source's total has moved by, so gaps in the source lose no counts.
func (s *State) copyTally(m *incoming, h *directives, from Origin, total, sources []byte) *jsapi.Error {
	theirs, ok := parseTally(total)
	if !ok {
		return jsapi.ErrCounterBroken
	}
	if from.Seq != 0 {
		theirs.sources = sources
		return s.setTally(m, theirs)
	}
	// The header reads: stream, sequence, filter, destination, subject in the source.
	stream, subject := from.Source, string(m.subject)
	if fields := bytes.Split(h.streamSource, []byte{' '}); len(fields) >= 5 {
		stream, subject = string(fields[0]), string(fields[4])
	}
	ours, seen := s.lastTally(m.subject), map[string]map[string]string{}
	if len(ours.sources) > 0 && (json.Unmarshal(ours.sources, &seen) != nil || seen == nil) {
		return jsapi.ErrCounterBroken
	}
	before, ok := parseTally([]byte(cmp.Or(seen[stream][subject], "0")))
	if !ok {
		return jsapi.ErrCounterBroken
	}
	if seen[stream] == nil {
		seen[stream] = map[string]string{}
	}
	seen[stream][subject] = string(total)
	moved := tally{large: new(big.Int).Sub(theirs.big(), before.big())}
	ours.sources, m.header = mustJSON(&seen), withField(m.header, "Nats-Incr", moved.large.String())
	return s.setTally(m, ours.plus(moved))
}

func countIn(payload []byte) []byte {
	return payload[len(countPrefix) : len(payload)-len(countSuffix)]
}

// Total returns the counter's value after a publish or atomic batch, or nil if it
// was not to a counter. stored is from the same Effects.
func (o *Outcome) Total(stored []Stored) []byte {
	if !o.counted {
		return nil
	}
	i, found := slices.BinarySearchFunc(stored, o.Seq, func(m Stored, seq uint64) int { return cmp.Compare(m.Seq, seq) })
	if !found {
		return nil
	}
	return countIn(stored[i].Payload)
}
