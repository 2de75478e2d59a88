package stream

import (
	"bytes"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// A part's key is its kind in the top byte, over a number. Kinds are below 0x80,
// which leaves the keys from 1<<63 up to whoever stores the parts.
type partKind uint64

const (
	partSummary        partKind = iota + 1 // format, clock, sequences, the duplicate window's bounds, sources, sweeps
	partConfig                             // version and JSON
	partMessages                           // a page of the index
	partSubjects                           // a page of the index
	partIDs                                // a chunk of the duplicate window
	partConsumerConfig                     // what seldom changes, by consumer id
	partConsumerState                      // position and flights, by consumer id
	partNotes                              // a page of notes
	partChains                             // the chains that are broken, if any

	kindShift = 56
)

// partsFormat is the version of all parts' layouts.
const partsFormat = 1

// unsaved is what changed since the last checkpoint, besides the index and the duplicate window.
type unsaved struct {
	summary, config, chains bool
	consumers               map[ConsumerID]*Consumer // nil for one that was saved and is deleted
}

type unsavedConsumer struct {
	state, config bool
	everSaved     bool
}

func (s *State) markUnsaved(c *Consumer) {
	if s.unsaved.consumers == nil {
		s.unsaved.consumers = map[ConsumerID]*Consumer{}
	}
	s.unsaved.consumers[c.id], c.unsaved.state = c, true
}

func (s *State) forgetParts(c *Consumer) {
	s.markUnsaved(c)
	if s.unsaved.consumers[c.id] = nil; !c.unsaved.everSaved {
		delete(s.unsaved.consumers, c.id)
	}
}

// Checkpoint emits the parts that changed since the last one, and nil for each
// that is gone. With all, it emits every part instead and does not count as a
// checkpoint: that is a snapshot, whose parts replace all of its receiver's.
// The bytes are valid during the call only.
func (s *State) Checkpoint(all bool, emit func(key uint64, part []byte)) {
	s.tallyAll()
	as := func(kind partKind) index.Emit {
		return func(number uint64, part []byte) { emit(uint64(kind)<<kindShift|number, part) }
	}
	if all || s.unsaved.summary {
		as(partSummary)(0, s.encodeSummary())
	}
	if s.config != nil && (all || s.unsaved.config) {
		as(partConfig)(0, s.encodeConfig())
	}
	if all && len(s.broken) > 0 || !all && s.unsaved.chains {
		as(partChains)(0, s.broken.encode())
	}
	s.msgs.Save(all, as(partMessages), as(partSubjects))
	s.ids.save(all, as(partIDs))
	s.notes.save(all, as(partNotes))

	list := s.unsaved.consumers
	if all {
		list = s.byID
	}
	for _, id := range slices.Sorted(maps.Keys(list)) {
		switch c := list[id]; {
		case id.Local():
		case c == nil:
			as(partConsumerConfig)(uint64(id), nil)
			as(partConsumerState)(uint64(id), nil)
		default:
			if all || c.unsaved.config {
				as(partConsumerConfig)(uint64(id), c.encodeConfig())
			}
			as(partConsumerState)(uint64(id), c.encodeState())
			if !all {
				c.unsaved = unsavedConsumer{everSaved: true}
			}
		}
	}
	if !all {
		s.unsaved = unsaved{}
	}
}

// ChangedBytes returns about how much the next Checkpoint will emit.
func (s *State) ChangedBytes() int {
	n := s.msgs.ChangedBytes() + 64*int(flag(s.unsaved.summary))
	_, chunks := s.ids.unsaved()
	for _, c := range chunks {
		n += len(c.data)
	}
	for _, c := range s.unsaved.consumers {
		if n += 64; c != nil {
			n += 16 * (c.unacked.len + c.dead.len)
		}
	}
	return n
}

func (s *State) encodeSummary() []byte {
	part := flat.AppendNumbers(nil, partsFormat, uint64(s.now), s.lastSeq, uint64(s.lastTime), s.purgedBelow, s.logged.made, s.ids.first, s.ids.end)
	part = flat.AppendColumn(flat.AppendNumbers(part, s.lost.Bytes), s.lost.Msgs)
	part = flat.AppendNumbers(flat.AppendBytes(part, s.lastMsgID), uint64(len(s.sources)))
	for _, name := range slices.Sorted(maps.Keys(s.sources)) {
		part = flat.AppendNumbers(flat.AppendBytes(part, name), s.sources[name].Seq, uint64(s.sources[name].Time))
	}
	if part = s.encodeLetters(part); s.sweeps.underWay() {
		part = s.sweeps.encode(part)
	}
	return part
}

func (s *State) decodeSummary(part []byte) error {
	r := flat.NewReader(part)
	if format := r.Number(); format != partsFormat {
		return fmt.Errorf("it is in format %d, and this build reads only %d", format, partsFormat)
	}
	s.now, s.lastSeq, s.lastTime = int64(r.AtMost(1<<63-1)), r.AtMost(maxSeq), int64(r.Number())
	s.purgedBelow, s.logged.made = r.AtMost(s.lastSeq+1), r.AtMost(1<<(kindShift-2))
	s.ids.first, s.ids.end = r.AtMost(maxSeq), r.AtMost(maxSeq)
	s.lost = jsapi.LostData{Bytes: r.Number(), Msgs: flat.ReadColumn[uint64](&r)}
	s.lastMsgID, s.logged.now = bytes.Clone(r.Bytes()), s.now
	if n := r.Count(2); n > 0 {
		s.sources = make(map[string]Place, n)
		for range n {
			name := string(r.Bytes())
			s.sources[name] = Place{r.Number(), int64(r.Number())}
		}
	}
	if s.decodeLetters(&r); r.Len() > 0 {
		s.sweeps.decode(&r)
	}
	return r.Close()
}

func (s *State) encodeConfig() []byte {
	return flat.AppendBytes(flat.AppendNumbers(nil, s.version), mustJSON(s.config))
}

func readJSON[T any](r *flat.Reader) *T {
	v := new(T)
	r.Require(json.Unmarshal(r.Bytes(), v) == nil)
	return v
}

// loader gathers the parts that can only be read once the summary is.
type loader struct {
	*State
	index                index.Loader
	summarized           bool
	ids, configs, states map[uint64][]byte
}

// Restore returns the State that a set of parts describes. They may come in any
// order, and none is kept. No parts at all give a new State.
func Restore(parts iter.Seq2[uint64, []byte]) (*State, error) {
	l := loader{State: New(), ids: map[uint64][]byte{}, configs: map[uint64][]byte{}, states: map[uint64][]byte{}}
	empty := true
	for key, part := range parts {
		empty = false
		if err := l.take(partKind(key>>kindShift), key&(1<<kindShift-1), part); err != nil {
			return nil, fmt.Errorf("stream checkpoint, part %#x: %w", key, err)
		}
	}
	if empty {
		return l.State, nil
	}
	if err := l.finish(); err != nil {
		return nil, fmt.Errorf("stream checkpoint: %w", err)
	}
	return l.State, nil
}

func (l *loader) take(kind partKind, number uint64, part []byte) error {
	switch kind {
	case partSummary:
		l.summarized = true
		return l.decodeSummary(part)
	case partConfig:
		r := flat.NewReader(part)
		l.version, l.config = r.Number(), readJSON[jsapi.StreamConfig](&r)
		return r.Close()
	case partMessages:
		return l.index.Messages(number, part)
	case partSubjects:
		return l.index.Subjects(number, part)
	case partChains:
		return l.decodeChains(part)
	case partNotes:
		return l.notes.load(part)
	case partIDs:
		l.ids[number] = bytes.Clone(part)
	case partConsumerConfig:
		l.configs[number] = bytes.Clone(part)
	case partConsumerState:
		l.states[number] = bytes.Clone(part)
	default:
		return flat.ErrMalformed
	}
	return nil
}

func (l *loader) finish() (err error) {
	if l.msgs, err = l.index.Finish(); err != nil {
		return err
	}
	switch {
	case !l.summarized || len(l.configs) != len(l.states) || l.config == nil && l.msgs.Len()+uint64(len(l.configs)) > 0:
		return fmt.Errorf("a part is missing: %w", flat.ErrMalformed)
	case slices.ContainsFunc(l.addressed, func(a address) bool { return !l.msgs.Has(a.seq) }):
		return fmt.Errorf("a retried message is missing: %w", flat.ErrMalformed)
	case l.msgs.Last(nil) > l.lastSeq:
		return fmt.Errorf("a message lies past the last sequence: %w", flat.ErrMalformed)
	}
	l.ttls.rebuild(&l.msgs)
	if l.config != nil && l.config.AllowMsgSchedules {
		l.schedules.rebuild(&l.msgs)
	}
	if err := l.State.ids.load(l.ids); err != nil {
		return fmt.Errorf("duplicate window: %w", err)
	}
	for _, id := range slices.Sorted(maps.Keys(l.configs)) {
		if err := l.loadConsumer(ConsumerID(id), l.configs[id], l.states[id]); err != nil {
			return fmt.Errorf("consumer %d: %w", id, err)
		}
	}
	return nil
}
