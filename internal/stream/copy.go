package stream

import (
	"cmp"
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/wire"
)

// Origin says where a copied message comes from.
type Origin struct {
	// Seq and Time, unless zero, are the message's own, as for a mirror or a
	// restore. A sequence that the stream has passed makes it a duplicate.
	Seq  uint64
	Time int64
	// Source, unless empty, is the key of a mirror or source, and At the message's
	// place in that stream. A place that has been copied makes it a duplicate.
	Source string
	At     Place
	// After is the sequence of the place that must have been copied last. It keeps a
	// message from being stored when the one before it was refused.
	After uint64
}

// Place is where a message is in the stream it is copied from. Time is 0 if it is not known.
type Place struct {
	Seq  uint64 `json:"seq"`
	Time int64  `json:"time,omitempty"`
}

// Covers reports whether other is at or before p. A later message with an earlier
// sequence is not: it is from a new stream of the same name.
func (p Place) Covers(other Place) bool {
	return other.Seq <= p.Seq && (p.Time == 0 || other.Time <= p.Time)
}

var errCopyOutOfTurn = jsapi.ErrStoreFailed.Withf("the message before it was not stored")

// Copy offers a message that another stream has already accepted, so its
// Nats-Expected-* headers are not judged again.
func (b *Batch) Copy(from Origin, subject, header, payload []byte) {
	// A counter's total decides state, so it must be among the commands.
	var total string
	if len(header) > 0 && wire.Field(header, "Nats-Incr") != nil {
		var counter struct {
			Total string `json:"val"`
		}
		_ = json.Unmarshal(payload, &counter) // a counter stream refuses a message without a total
		total = counter.Total
	}
	b.add(OpCopy, from.Seq, uint64(from.Time), from.At.Seq, uint64(from.At.Time), from.After)
	b.bytes([]byte(from.Source))
	b.bytes([]byte(total))
	b.message(subject, header, payload)
}

// copy stores a message of a mirror, a source or a backup.
func (s *State) copy(from Origin, total []byte, m *incoming, out *Outcome) {
	reached := s.Place(from.Source)
	if from.Seq != 0 && from.Seq <= s.lastSeq || from.Source != "" && reached.Covers(from.At) {
		out.Seq, out.Duplicate = from.Seq, true
		return
	}
	if from.Source != "" && from.After != reached.Seq {
		out.Err = errCopyOutOfTurn
		return
	}
	var h directives
	h.read(m.header)
	// Only a source's messages are held against the window: the others must keep their sequences.
	first, repeated := s.ids.find(h.id)
	if !repeated {
		m.id = h.id
	}
	switch out.Err = s.checkSize(m); {
	case out.Err != nil:
	case repeated && from.Seq == 0:
		out.Seq, out.Duplicate = first, true
	case s.config.AllowMsgCounter:
		out.Err = s.copyTally(m, &h, from, total, wire.Field(m.header, "Nats-Counter-Sources"))
	default:
		s.readCopied(m, &h)
	}
	if out.Err == nil && !out.Duplicate {
		out.Seq, out.Err = s.store(m, cmp.Or(from.Seq, s.lastSeq+1), cmp.Or(from.Time, s.nextTime()))
	}
	if from.Source == "" && s.config.Mirror == nil {
		from.Source, from.At = placeIn(h.streamSource) // all there is to go by, if a backup has no places
	}
	if out.Err == nil && from.Source != "" {
		if s.sources == nil {
			s.sources = map[string]Place{}
		}
		s.sources[from.Source] = from.At
	}
}

// placeIn reads a Nats-Stream-Source header: stream, sequence, filter, destination, subject.
func placeIn(header []byte) (source string, at Place) {
	if header == nil {
		return "", at
	}
	fields := strings.Split(string(header), " ")
	if len(fields) < 4 {
		return "", at
	}
	at.Seq, _ = strconv.ParseUint(fields[1], 10, 62)
	return fields[0] + " " + fields[2] + " " + fields[3], at
}

// readCopied notes what a header asks for and this stream allows. The rest is just stored.
func (s *State) readCopied(m *incoming, h *directives) {
	_ = s.readRollup(m, h.rollup)
	_ = s.readTTL(m, h)
	if h.schedule != nil {
		_ = s.readSchedule(m, h)
	}
}

func (s *State) skipTo(last uint64) *jsapi.Error {
	if last > maxSeq {
		return errOutOfSequences
	}
	s.lastSeq = max(s.lastSeq, last)
	return nil
}

// Place returns the last place copied from the mirror or source with that key.
func (s *State) Place(source string) Place {
	at := s.sources[source]
	if s.config != nil && s.config.Mirror != nil && at.Seq < s.lastSeq {
		return Place{Seq: s.lastSeq} // it was restored from a backup
	}
	return at
}

// Places returns the Place of every mirror or source that the stream has had. It is never nil.
func (s *State) Places() map[string]Place { return maps.Collect(maps.All(s.sources)) }

// SetPlaces follows the messages of a backup. It replaces the places that their
// Nats-Stream-Source headers gave, which any publisher may have written.
func (b *Batch) SetPlaces(places map[string]Place) {
	b.add(OpSetPlaces)
	b.bytes(mustJSON(&places))
}
