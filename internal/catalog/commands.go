package catalog

import (
	"encoding/json"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// Op is the kind of a Command. Its values are part of the log's format.
type Op string

// The commands.
const (
	// Create adds Stream, unless its name is taken.
	Create Op = "create"
	// Update gives the stream Stream.ID the config of Stream. Stream.Version is the
	// version that the proposer checked the change against.
	Update Op = "update"
	// Delete replaces the stream Stream.ID with a tombstone.
	Delete Op = "delete"
	// Forget drops tombstones, once no node has files of those groups.
	Forget Op = "forget"
	// Move takes the stream Stream.ID off the node Avoid, and fills its replicas up.
	Move Op = "move"
	// Revert undoes the last change to the nodes of the stream Stream.ID.
	Revert Op = "revert"
)

// Command is one entry of the catalog's log. Configs in it are resolved and valid.
type Command struct {
	Op     Op       `json:"op"`
	Stream Stream   `json:"stream,omitzero"`
	Quota  Quota    `json:"quota,omitzero"`
	IDs    []uint64 `json:"ids,omitempty"`

	// Site is nil on a single server. With one, Stream.Nodes are those to be preferred.
	Site  *Site  `json:"site,omitempty"`
	Avoid string `json:"avoid,omitempty"`
	// Short accepts fewer nodes than the stream has replicas.
	Short bool `json:"short,omitempty"`
}

// Quota holds the limits that apply to a command; negative is none. They travel
// in the log because nodes reload their configs at different times.
type Quota struct {
	Streams int   `json:"streams"`
	Account int64 `json:"account"` // reserved bytes of the stream's kind of storage
	Node    int64 `json:"node"`    // the same, for all accounts on each node
}

// Result is the outcome of a Command.
type Result struct {
	// Stream is the entry that was made or deleted, or the one in the way.
	Stream *Stream
	// Conflict says that nothing was done, because Create found the name taken or
	// Update found another version.
	Conflict bool
	Err      *jsapi.Error
}

// Encode returns the command as a log entry.
func (c *Command) Encode() []byte { return mustJSON(c) }

// mustJSON encodes values that came from JSON, so failing to is our own bug.
func mustJSON[T any](v *T) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

// Apply carries out an encoded Command.
func (s *State) Apply(entry []byte) Result {
	var c Command
	if err := json.Unmarshal(entry, &c); err != nil {
		return Result{Err: jsapi.ErrStream.Withf("unreadable catalog command: %v", err)}
	}
	switch {
	case c.Op == Create && c.Stream.Config != nil:
		return s.create(&c)
	case c.Op == Update && c.Stream.Config != nil:
		return s.update(&c)
	case c.Op == Move:
		return s.move(&c)
	case c.Op == Revert:
		return s.revert(&c)
	case c.Op == Delete:
		return s.delete(c.Stream.ID)
	case c.Op == Restored, c.Op == Abandon:
		return s.endRestore(c.Op, &c.Stream)
	case c.Op == Start, c.Op == Refound:
		return s.start(c.Op, &c.Stream)
	case c.Op == Forget:
		for _, id := range c.IDs {
			delete(s.tombstones, id)
			s.unsaved[id] = struct{}{}
		}
		return Result{}
	}
	return Result{Err: jsapi.ErrStream.Withf("unknown catalog command %q", c.Op)}
}

func (s *State) create(c *Command) Result {
	st, quota := c.Stream, c.Quota
	if have := s.Stream(st.Account, st.Config.Name); have != nil {
		return Result{Stream: have, Conflict: true}
	}
	if s.streams[st.ID] != nil || s.Deleted(st.ID) {
		return Result{Err: jsapi.ErrStreamCreate.Withf("group id %x is taken", st.ID)}
	}
	if a := s.accounts[st.Account]; quota.Streams == 0 || a != nil && quota.Streams > 0 && len(a.byName) >= quota.Streams {
		return Result{Err: jsapi.ErrMaxStreams}
	}
	st.Version = 1
	return s.put(nil, &st, c)
}

func (s *State) update(c *Command) Result {
	change := &c.Stream
	old := s.streams[change.ID]
	switch {
	case old == nil || old.Config.Name != change.Config.Name:
		return Result{Err: jsapi.ErrStreamNotFound}
	case old.Version != change.Version:
		return Result{Stream: old, Conflict: true}
	}
	st := *old
	st.Config, st.Version = change.Config, old.Version+1
	return s.put(old, &st, c)
}

func (s *State) put(old, st *Stream, c *Command) Result {
	if s.overlaps(st) {
		return Result{Err: jsapi.ErrSubjectsOverlap}
	}
	if err := s.CheckCycles(st.Account, st.Config, withinAccount); err != nil {
		return Result{Err: err}
	}
	if err := s.checkLoops(st); err != nil {
		return Result{Err: err}
	}
	if err := s.place(old, st, c); err != nil {
		return Result{Err: err}
	}
	if !s.fits(old, st, c.Quota, c.Site) {
		return Result{Err: Insufficient(st.Config.Storage)}
	}
	st.Holds = Widen(st.Holds, Stores(st.Config))
	if old != nil {
		s.remove(old)
	}
	s.add(st)
	s.touch(st.ID)
	return Result{Stream: st}
}

// Insufficient is the error for running out of a kind of storage.
func Insufficient(storage jsapi.Storage) *jsapi.Error {
	if storage == jsapi.MemoryStorage {
		return jsapi.ErrInsufficientMemory
	}
	return jsapi.ErrInsufficientStorage
}

func (s *State) overlaps(st *Stream) bool {
	a := s.accounts[st.Account]
	if a == nil {
		return false
	}
	for _, pattern := range st.Config.Subjects {
		for owner := range a.claims.overlapping(pattern) {
			if owner != st.Config.Name {
				return true
			}
		}
	}
	return false
}

// fits reports whether the quota has room for st in place of old. A change that
// takes no more room always fits, so a lowered quota does not freeze a stream.
func (s *State) fits(old, st *Stream, quota Quota, site *Site) bool {
	within := func(reserved Bytes, more, limit int64) bool {
		return limit < 0 || more <= 0 || reserved[st.Config.Storage]+more <= limit
	}
	if old == nil && (quota.Account == 0 || quota.Node == 0 && site == nil) {
		return false
	}
	for _, node := range st.homes() {
		more := st.reservation()
		if old != nil && slices.Contains(old.homes(), node) {
			more -= old.reservation()
		}
		limit := quota.Node
		if site != nil && site.find(node) != nil {
			limit = site.find(node).Limit
		}
		if !within(s.reserved[node], more, limit) {
			return false
		}
	}
	return within(s.Reserved(st.Account), st.reservation()*st.replicas()-old.reservation()*old.replicas(), quota.Account)
}

func (s *State) delete(id uint64) Result {
	st := s.streams[id]
	if st == nil {
		return Result{Err: jsapi.ErrStreamNotFound}
	}
	s.remove(st)
	s.tombstones[id] = struct{}{}
	s.touch(id)
	return Result{Stream: st}
}

// Stores returns patterns for all the subjects that a stream so configured can store.
func Stores(c *jsapi.StreamConfig) []string {
	if c.Mirror != nil || len(c.Sources) > 0 {
		return []string{">"}
	}
	if c.SubjectTransform == nil {
		return c.Subjects
	}
	t, err := subject.NewTransform(c.SubjectTransform.Source, c.SubjectTransform.Destination)
	if err != nil {
		return []string{">"}
	}
	kept := slices.DeleteFunc(slices.Clone(c.Subjects), func(p string) bool { return subject.Contains(t.Source(), p) })
	return append(kept, t.Pattern())
}

// Widen returns patterns for the subjects of both lists, and changes neither.
func Widen(have, more []string) []string {
	out := slices.Clip(have)
	for _, pattern := range more {
		if !slices.ContainsFunc(have, func(p string) bool { return subject.Contains(p, pattern) }) {
			out = append(out, pattern)
		}
	}
	if len(out) > 4*jsapi.MaxSubjects {
		return []string{">"}
	}
	return out
}
