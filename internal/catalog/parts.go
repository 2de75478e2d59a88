package catalog

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
)

// A checkpoint has one part for each group, keyed by its id in hexadecimal. The
// part is the Stream as JSON, or the tombstone.
const tombstone = "deleted"

// Changed emits the parts that changed since it was last called; nil data is a
// part that was dropped. With all, it emits every part and forgets nothing.
func (s *State) Changed(all bool, put func(key string, data []byte)) {
	ids := slices.Collect(maps.Keys(s.unsaved))
	if all {
		ids = slices.AppendSeq(s.Tombstones(), maps.Keys(s.streams))
	} else {
		s.unsaved = map[uint64]struct{}{}
	}
	slices.Sort(ids)
	for _, id := range ids {
		var data []byte
		if st := s.streams[id]; st != nil {
			data = mustJSON(st)
		} else if s.Deleted(id) {
			data = []byte(tombstone)
		}
		put(strconv.FormatUint(id, 16), data)
	}
}

// Restore adds one part to a catalog that started empty. Parts may come in any order.
func (s *State) Restore(key string, data []byte) error {
	id, err := strconv.ParseUint(key, 16, 64)
	if err != nil {
		return fmt.Errorf("catalog part %q: %w", key, err)
	}
	s.unseen[id] = struct{}{}
	if string(data) == tombstone {
		s.tombstones[id] = struct{}{}
		return nil
	}
	st := new(Stream)
	if err := json.Unmarshal(data, st); err != nil {
		return fmt.Errorf("catalog part %q: %w", key, err)
	}
	if st.ID != id || st.Config == nil || s.streams[id] != nil || s.Stream(st.Account, st.Config.Name) != nil {
		return fmt.Errorf("catalog part %q is not a stream of its own", key)
	}
	s.add(st)
	return nil
}
