package stream

import (
	"encoding/binary"
	"iter"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// Held is the sequences that a stream held at one moment. It is a list of gaps
// and runs, so it takes a few bytes for each gap and nothing for each message.
type Held []byte

// Held returns the sequences of the messages held now.
func (s *State) Held() (held Held) {
	var end, first, count uint64
	closeRun := func() {
		held = binary.AppendUvarint(binary.AppendUvarint(held, first-end), count)
		end = first + count
	}
	if first = s.FirstSeq(); s.Info().NumDeleted == 0 {
		count = s.Msgs()
	} else {
		for m := range s.msgs.From(first) {
			if m.Seq() != first+count {
				closeRun()
				first, count = m.Seq(), 0
			}
			count++
		}
	}
	closeRun()
	return held
}

// All yields the sequences in order.
func (h Held) All() iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for rest, seq := h, uint64(0); len(rest) > 0; {
			gap, n := binary.Uvarint(rest)
			count, m := binary.Uvarint(rest[n:])
			rest = rest[n+m:]
			for seq += gap; count > 0; seq, count = seq+1, count-1 {
				if !yield(seq) {
					return
				}
			}
		}
	}
}

// BeginRestore gives a new stream a config under which it keeps a backup's
// messages as they are: nothing expires, is rolled up, is refused for its size,
// or goes for lack of interest. Copy the messages, put and import the consumers,
// and end with SetConfig, which applies the real config to what was loaded.
func (b *Batch) BeginRestore(config jsapi.StreamConfig) {
	config.Sealed, config.AllowRollup, config.MaxMsgSize, config.FirstSeq = false, false, -1, 0
	config.MaxMsgs, config.MaxBytes, config.DiscardNewPerSubject = -1, -1, false
	if config.Retention == jsapi.InterestRetention {
		config.Retention = jsapi.LimitsRetention
	}
	b.SetConfig(&config, restoreVersion)
}

// restoreVersion is below that of any real config.
const restoreVersion = 0

// LetterRecord is what a backup says of a stream's dead letters, besides the messages.
type LetterRecord struct {
	// Took says that the stream has stored some.
	Took bool `json:"took,omitempty"`
	// Retried has the messages that were stored again for one consumer alone, under its name, or under "" if it is gone.
	Retried map[string][]uint64 `json:"retried,omitempty"`
}

// LetterRecord returns nil if there is nothing to say.
func (s *State) LetterRecord() *LetterRecord {
	if !s.TookLetters() && len(s.addressed) == 0 {
		return nil
	}
	record := &LetterRecord{Took: s.TookLetters(), Retried: map[string][]uint64{}}
	for _, a := range s.addressed {
		var name string
		if c := s.byID[a.to]; c != nil {
			name = c.Name()
		}
		record.Retried[name] = append(record.Retried[name], a.seq)
	}
	return record
}

// ImportLetters follows the messages and consumers of a backup.
func (b *Batch) ImportLetters(record *LetterRecord) {
	b.add(OpImportLetters)
	b.bytes(mustJSON(record))
	b.needs = rulesTwo
}

// nobody is a number that no consumer gets.
const nobody ConsumerID = 1

// importLetters takes what is usable of a record, which may come from anywhere.
func (s *State) importLetters(record *LetterRecord) {
	if record.Took {
		s.setSender("", 0)
	}
	if s.config.Retention == jsapi.WorkQueueRetention {
		return
	}
	addressees := map[uint64]ConsumerID{}
	for _, name := range slices.Sorted(maps.Keys(record.Retried)) {
		to := nobody
		if c := s.byName[name]; c != nil && !c.id.Local() {
			to = c.id
		}
		for _, seq := range record.Retried[name] {
			if s.msgs.Has(seq) {
				addressees[seq] = to
			}
		}
	}
	s.addressed = nil
	for _, seq := range slices.Sorted(maps.Keys(addressees)) {
		s.addressed = append(s.addressed, address{seq, addressees[seq]})
	}
	for _, c := range slices.Clone(s.ordered) { // what is for others is not parked
		c.catchUp()
		c.beginOrder(c.endOrder())
		c.changed()
	}
}

// SubjectsOutside returns patterns for the held subjects that match none of those
// given: the subjects themselves or, if there are more than limit, ">".
func (s *State) SubjectsOutside(patterns []string, limit int) (outside []string) {
	selection := index.Select(patterns)
	for id := range s.msgs.Subjects(nil) {
		if name := s.msgs.Name(id); len(patterns) == 0 || !selection.Matches(name) {
			if outside = append(outside, string(name)); len(outside) > limit {
				return []string{">"}
			}
		}
	}
	return outside
}
