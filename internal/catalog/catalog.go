// Package catalog is the state machine of the metadata group: which streams
// exist, with what settings, and on which nodes. It decides what only a view of
// all streams can: name clashes, subject overlap and quotas. It has no I/O, lock
// or clock.
//
// The catalog says what should be. Each node then makes it so: it hosts the
// groups listed here, and removes a group's files only for a tombstone, never
// because the catalog lacks it.
package catalog

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// Stream is one entry of the catalog. It never changes: an update replaces it.
type Stream struct {
	// ID names the stream's group. The proposer picks it at random, so that files
	// left by another catalog are never taken for this stream's.
	ID      uint64              `json:"id"`
	Account string              `json:"account"`
	Config  *jsapi.StreamConfig `json:"config"`
	// Version starts at 1 and counts updates.
	Version uint64    `json:"version"`
	Created time.Time `json:"created"`
	// Holds has a pattern for every subject that the stream was ever set to store.
	// Messages outlive a change of subjects, so read rights are judged against it.
	Holds []string `json:"holds,omitempty"`
	// Restoring keeps the stream from clients until its backup is loaded whole.
	Restoring bool `json:"restoring,omitempty"`

	// Nodes hold the replicas, and Founder is the run of the node that starts the
	// group. Both are zero on a single server.
	Nodes   []string `json:"nodes,omitempty"`
	Founder uint64   `json:"founder,omitempty"`
	Before  *Layout  `json:"before,omitempty"`
	// Unstarted says that the group has yet to take a command, and Epoch rises
	// each time it is founded again. See [Start].
	Unstarted bool   `json:"unstarted,omitempty"`
	Epoch     uint64 `json:"epoch,omitempty"`
}

// Bytes is an amount for each kind of storage, indexed by [jsapi.Storage].
type Bytes [2]int64

// State is the catalog.
type State struct {
	streams    map[uint64]*Stream
	accounts   map[string]*account
	tombstones map[uint64]struct{}
	reserved   map[string]Bytes // by node
	loads      map[string]load  // likewise

	unsaved map[uint64]struct{} // ids changed since the last checkpoint
	unseen  map[uint64]struct{} // and since the last call of Touched
}

type account struct {
	byName   map[string]*Stream
	names    []string // sorted; nil if they need sorting again
	claims   claims
	reserved Bytes

	republishers map[string]string // the pattern that each stream with a republish sends to
}

// New returns an empty catalog.
func New() *State {
	s := &State{unseen: map[uint64]struct{}{}}
	s.Reset()
	return s
}

// Reset empties the catalog, before it is restored from a snapshot.
func (s *State) Reset() {
	for id := range s.streams {
		s.unseen[id] = struct{}{}
	}
	*s = State{
		streams:    map[uint64]*Stream{},
		accounts:   map[string]*account{},
		tombstones: map[uint64]struct{}{},
		reserved:   map[string]Bytes{},
		loads:      map[string]load{},
		unsaved:    map[uint64]struct{}{},
		unseen:     s.unseen,
	}
}

// Stream returns an account's stream, or nil.
func (s *State) Stream(account, name string) *Stream {
	if a := s.accounts[account]; a != nil {
		return a.byName[name]
	}
	return nil
}

// ByID returns the stream with that group, or nil.
func (s *State) ByID(id uint64) *Stream { return s.streams[id] }

// All yields every stream, in no particular order.
func (s *State) All() iter.Seq[*Stream] { return maps.Values(s.streams) }

// Deleted reports whether the group has a tombstone.
func (s *State) Deleted(id uint64) bool {
	_, ok := s.tombstones[id]
	return ok
}

// Tombstones returns the groups that were deleted and not yet forgotten.
func (s *State) Tombstones() []uint64 { return slices.Sorted(maps.Keys(s.tombstones)) }

// Names returns, sorted, the names of an account's streams that take some subject
// matching the filter; all of them if it is empty. The caller must not change the slice.
func (s *State) Names(account, filter string) []string {
	a := s.accounts[account]
	switch {
	case a == nil:
		return nil
	case filter == "":
		if a.names == nil {
			a.names = slices.DeleteFunc(slices.Sorted(maps.Keys(a.byName)), a.restoring)
		}
		return a.names
	}
	return slices.DeleteFunc(slices.Compact(slices.Sorted(a.claims.overlapping(filter))), a.restoring)
}

func (a *account) restoring(name string) bool { return a.byName[name].Restoring }

// Reserved returns the max_bytes of an account's streams, summed over their replicas.
func (s *State) Reserved(account string) Bytes {
	if a := s.accounts[account]; a != nil {
		return a.reserved
	}
	return Bytes{}
}

// ReservedOn returns the max_bytes of the streams on a node. A single server's name is empty.
func (s *State) ReservedOn(node string) Bytes { return s.reserved[node] }

// Touched returns the groups that have come, gone or changed since the last call.
// Those that are gone come first, since a name may have passed from one to another.
func (s *State) Touched() []uint64 {
	ids := slices.SortedFunc(maps.Keys(s.unseen), func(a, b uint64) int {
		return cmp.Or(cmp.Compare(s.version(a), s.version(b)), cmp.Compare(a, b))
	})
	s.unseen = map[uint64]struct{}{}
	return ids
}

func (s *State) version(id uint64) uint64 {
	if st := s.streams[id]; st != nil {
		return st.Version
	}
	return 0
}

func (s *State) touch(id uint64) { s.unsaved[id], s.unseen[id] = struct{}{}, struct{}{} }

func (s *State) add(st *Stream) {
	a := s.accounts[st.Account]
	if a == nil {
		a = &account{byName: map[string]*Stream{}, republishers: map[string]string{}}
		s.accounts[st.Account] = a
	}
	s.streams[st.ID], a.byName[st.Config.Name], a.names = st, st, nil
	for _, pattern := range st.Config.Subjects {
		a.claims.add(pattern, st.Config.Name)
	}
	if under := republishedUnder(st.Config); under != "" {
		a.republishers[st.Config.Name] = under
	}
	s.reserve(a, st, +1)
}

func (s *State) remove(st *Stream) {
	a := s.accounts[st.Account]
	delete(s.streams, st.ID)
	delete(a.byName, st.Config.Name)
	delete(a.republishers, st.Config.Name)
	a.names = nil
	for _, pattern := range st.Config.Subjects {
		a.claims.remove(pattern)
	}
	s.reserve(a, st, -1)
}

func (s *State) reserve(a *account, st *Stream, sign int64) {
	s.weigh(st, int(sign))
	a.reserved[st.Config.Storage] += sign * st.reservation() * st.replicas()
	for _, node := range st.homes() {
		bytes := s.reserved[node]
		bytes[st.Config.Storage] += sign * st.reservation()
		s.reserved[node] = bytes
	}
}

// maxReservation is beyond any disk, and low enough that sums do not overflow.
const maxReservation = 1 << 46

// reservation is the room set aside for one replica. A nil stream has none.
func (st *Stream) reservation() int64 {
	if st == nil {
		return 0
	}
	return min(max(st.Config.MaxBytes, 0), maxReservation)
}

func (st *Stream) replicas() int64 {
	if st == nil {
		return 0
	}
	return int64(max(st.Config.Replicas, 1))
}

func (st *Stream) homes() []string {
	if len(st.Nodes) == 0 {
		return []string{""}
	}
	return st.Nodes
}
