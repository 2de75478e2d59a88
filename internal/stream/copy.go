package stream

import (
	"cmp"
	"encoding/json"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/wire"
)

// Origin says where a copied message comes from.
type Origin struct {
	// Seq and Time, unless zero, are the message's own, as for a mirror or a
	// restore. A sequence that the stream has passed makes it a duplicate.
	Seq  uint64
	Time int64
	// Source, unless empty, names a source, and SourceSeq the message's place in it.
	// A place at or before the last one copied makes it a duplicate.
	Source    string
	SourceSeq uint64
}

// Copy offers a message that another stream has already accepted, so its
// Nats-Expected-* headers are not judged again.
func (b *Batch) Copy(from Origin, subject, header, payload []byte) {
	// A counter's total decides state, so it must be among the commands.
	var counter struct {
		Total string `json:"val"`
	}
	if len(header) > 0 && wire.Field(header, "Nats-Incr") != nil {
		_ = json.Unmarshal(payload, &counter) // a counter stream refuses a message without a total
	}
	b.add(OpCopy, from.Seq, uint64(from.Time), from.SourceSeq)
	b.bytes([]byte(from.Source))
	b.bytes([]byte(counter.Total))
	b.message(subject, header, payload)
}

// copy stores a message of a mirror, a source or a backup.
func (s *State) copy(from Origin, total []byte, m *incoming, out *Outcome) {
	if from.Seq != 0 && from.Seq <= s.lastSeq || from.Source != "" && from.SourceSeq <= s.sources[from.Source] {
		out.Seq, out.Duplicate = from.Seq, true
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
	if out.Err == nil && from.Source != "" {
		if s.sources == nil {
			s.sources = map[string]uint64{}
		}
		s.sources[from.Source] = from.SourceSeq
	}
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

// SourceSeq returns the last place copied from a source, or 0.
func (s *State) SourceSeq(source string) uint64 { return s.sources[source] }
