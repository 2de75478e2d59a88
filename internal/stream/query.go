package stream

import (
	"bytes"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

// A filter given to a query is a valid pattern, or empty for every message.

// Config returns the stream's config, or nil before it has one. An update
// replaces it and never changes it, so it may be kept.
func (s *State) Config() *jsapi.StreamConfig { return s.config }

// ConfigVersion returns the version that came with the config.
func (s *State) ConfigVersion() uint64 { return s.version }

// Msgs returns the number of messages held.
func (s *State) Msgs() uint64 { return s.msgs.Len() }

// NumSubjects returns the number of subjects that have messages.
func (s *State) NumSubjects() int { return s.msgs.NumSubjects() }

// Bytes returns what the messages count toward max_bytes.
func (s *State) Bytes() uint64 { return s.cost(s.msgs.Size(), s.msgs.Len(), s.msgs.WithHeader()) }

// LastSeq returns the last sequence given out, whether or not its message is held.
func (s *State) LastSeq() uint64 { return s.lastSeq }

// FirstSeq returns the lowest sequence held; or the next to come if none is, or 0 if none ever was.
func (s *State) FirstSeq() uint64 {
	if m, ok := s.msgs.First(); ok {
		return m.Seq()
	}
	return s.lastSeq + flag(s.lastSeq > 0)
}

// Info sums the stream up.
func (s *State) Info() jsapi.StreamState {
	info := jsapi.StreamState{
		Msgs:        s.Msgs(),
		Bytes:       s.Bytes(),
		FirstSeq:    s.FirstSeq(),
		LastSeq:     s.lastSeq,
		LastTime:    timeOf(s.lastTime),
		NumSubjects: s.msgs.NumSubjects(),
		Consumers:   len(s.byID),
	}
	if m, ok := s.msgs.First(); ok {
		info.FirstTime, info.NumDeleted = timeOf(m.Time()), int(s.lastSeq+1-info.FirstSeq-info.Msgs)
	}
	if len(s.lost.Msgs) > 0 {
		info.Lost = &jsapi.LostData{Msgs: slices.Clone(s.lost.Msgs), Bytes: s.lost.Bytes}
	}
	return info
}

// Msg is what the state knows of a message.
type Msg struct {
	Seq     uint64
	Time    int64
	Size    uint32 // of subject, header and payload together
	Subject []byte // valid until the next Apply
}

// Has reports whether the stream holds a message at seq.
func (s *State) Has(seq uint64) bool { return s.msgs.Has(seq) }

// Msg describes the message at seq.
func (s *State) Msg(seq uint64) (Msg, bool) {
	m, ok := s.msgs.Get(seq)
	if !ok {
		return Msg{}, false
	}
	return Msg{Seq: seq, Time: m.Time(), Size: m.Size(), Subject: s.msgs.Name(m.Subject())}, true
}

// Next returns the first message at or after from that matches filter, or 0.
func (s *State) Next(filter string, from uint64) uint64 {
	return s.msgs.Next(s.msgs.Search(filter), max(from, 1))
}

// Last returns the last message that matches filter, or 0.
func (s *State) Last(filter string) uint64 {
	if filter != "" && !subject.HasWildcard(filter) {
		return s.LastOn([]byte(filter))
	}
	return s.msgs.Last(s.msgs.Search(filter))
}

// LastOn returns the last message on a literal subject, or 0.
func (s *State) LastOn(subject []byte) (last uint64) {
	if id, ok := s.msgs.Lookup(subject); ok {
		_, last, _ = s.msgs.Span(id)
	}
	return last
}

// SeqAt returns the first message stored at or after a time, or else the next sequence to come.
func (s *State) SeqAt(time int64) uint64 {
	if m, ok := s.msgs.SeekTime(time); ok {
		return m.Seq()
	}
	return s.lastSeq + 1
}

// Count returns the number of messages at or after from that match filter.
func (s *State) Count(filter string, from uint64) uint64 {
	return s.msgs.Count(s.msgs.Search(filter), max(from, 1))
}

// CountRange returns the number of messages from first to last.
func (s *State) CountRange(first, last uint64) uint64 {
	return s.msgs.CountBetween(first, min(last, s.lastSeq)+1)
}

// Usage is CountRange, with the summed lengths of those messages' subjects, headers and payloads.
func (s *State) Usage(first, last uint64) (msgs, bytes uint64) {
	return s.CountRange(first, last), s.msgs.SizeBetween(first, min(last, s.lastSeq)+1)
}

// LastPerSubject returns, in order, the last message up to upTo of each subject
// that matches a filter. It gives up, with false, on finding more than limit.
func (s *State) LastPerSubject(filters []string, upTo uint64, limit int) ([]uint64, bool) {
	return s.msgs.Lasts(index.Select(filters), upTo, limit)
}

// Subjects returns one page, by name, of the subjects that match filter, with their message counts.
func (s *State) Subjects(filter string, offset, limit int) (map[string]uint64, jsapi.Page) {
	ids := slices.Collect(s.msgs.Subjects(s.msgs.Search(filter)))
	byName := func(a, b index.SubjectID) int { return bytes.Compare(s.msgs.Name(a), s.msgs.Name(b)) }
	_, page := jsapi.Paginate(ids, offset, limit)
	flat.Partition(ids, page.Offset, byName)
	ids = ids[page.Offset:]
	flat.Partition(ids, limit, byName)
	ids = ids[:min(limit, len(ids))]
	counts := make(map[string]uint64, len(ids))
	for _, id := range ids {
		_, _, counts[string(s.msgs.Name(id))] = s.msgs.Span(id)
	}
	return counts, page
}

// Deleted returns up to limit of the sequences that are missing between the first and the last.
func (s *State) Deleted(limit int) (missing []uint64) {
	seq := s.FirstSeq()
	fill := func(end uint64) {
		for ; seq < end && len(missing) < limit; seq++ {
			missing = append(missing, seq)
		}
		seq++
	}
	if s.Info().NumDeleted == 0 {
		return nil
	}
	for m := range s.msgs.From(seq) {
		if fill(m.Seq()); len(missing) >= limit {
			break
		}
	}
	fill(s.lastSeq + 1)
	return missing
}
