package storage

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
)

// Part is one keyed piece of a group's checkpointed state.
type Part struct {
	Key  string
	Data []byte
}

// checkpoints is the node's one store of parts: a log of changes in one file,
// rewritten when most of it is out of date. One sync commits the changes of
// any number of groups, and a group has no file of its own.
type checkpoints struct {
	store *Store
	// These are read without a lock.
	journalFrom  atomic.Uint64 // the position of the last commit
	journalBytes atomic.Int64  // Journal.bytes at the last commit
	lastSize     atomic.Int64  // of the last commit
	live         atomic.Int64  // the size of all current parts

	stageMu sync.Mutex // never held across I/O, since callers hold a stream's lock
	staged  map[Group]*groupChanges
	loaded  map[Group][]Part

	commitMu  sync.Mutex
	out       checkpointWriter
	index     map[Group]map[string]partPlace
	manifests map[Group]*manifest // as committed
	dirtyTail bool                // a failed commit may have left frames past the end
	erased    bool                // the file may have the subject of an erased message
	rewriteAt int64               // after a failed rewrite, the size at which to try again
}

// partPlace is where the current version of a part lies.
type partPlace struct {
	frame uint64
	size  int
}

// groupChanges is what the next commit does to one group.
type groupChanges struct {
	drop     bool              // first remove all it had
	parts    map[string][]byte // nil data deletes
	manifest *manifest
}

// Callers' keys are stored behind a prefix that keeps them apart from the manifest's.
const (
	partPrefix  = "p"
	manifestKey = "m"
)

// checkpointInterval is how much journal is worth a checkpoint. It bounds the
// work of a restart.
const checkpointInterval = 64 << 20

// TakeParts returns the parts of the checkpoint that Open loaded, sorted by key.
// They are the caller's, and a second call returns nothing.
func (s *Store) TakeParts() map[Group][]Part {
	c := &s.checkpoints
	c.stageMu.Lock()
	defer c.stageMu.Unlock()
	parts := c.loaded
	c.loaded = nil
	return parts
}

// stage lets change add to what the next commit does to a group.
func (c *checkpoints) stage(g Group, change func(*groupChanges)) {
	c.stageMu.Lock()
	defer c.stageMu.Unlock()
	if c.staged[g] == nil {
		c.staged[g] = &groupChanges{parts: map[string][]byte{}}
	}
	change(c.staged[g])
}

// add puts later changes on top of these.
func (gc *groupChanges) add(later *groupChanges) {
	if later.drop || later.manifest != nil {
		gc.manifest.unpin()
		gc.manifest = later.manifest
	}
	if later.drop {
		gc.drop = true
		clear(gc.parts)
	}
	maps.Copy(gc.parts, later.parts)
}

// PutPart has the next Commit store a copy of data under a key.
func (s *Store) PutPart(g Group, key string, data []byte) {
	data = append([]byte{}, data...)
	s.checkpoints.stage(g, func(gc *groupChanges) { gc.parts[partPrefix+key] = data })
}

// DeletePart has the next Commit remove a part.
func (s *Store) DeletePart(g Group, key string) {
	s.checkpoints.stage(g, func(gc *groupChanges) { gc.parts[partPrefix+key] = nil })
}

// PutMessages has the next Commit make m, as it is now, its group's messages.
// Call it under the lock that the group's parts are taken under. Messages in
// memory are ignored.
func (s *Store) PutMessages(m *Messages) {
	if m.store == nil {
		return
	}
	mf := m.manifest()
	later := &groupChanges{manifest: mf, parts: map[string][]byte{manifestKey: mf.encode()}}
	s.checkpoints.stage(m.group, func(gc *groupChanges) { gc.add(later) })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.messages[m.group] = m
}

// DropGroup has the next Commit remove a group's parts and its list of segments.
// The files go when, besides, its Messages have been dropped.
func (s *Store) DropGroup(g Group) {
	s.checkpoints.stage(g, func(gc *groupChanges) { gc.add(&groupChanges{drop: true}) })
}

// CheckpointDue reports whether the journal has grown enough since the last
// Commit. That takes less on a disk that is nearly full, and more when
// checkpoints are large.
func (s *Store) CheckpointDue() bool {
	c := &s.checkpoints
	interval := min(max(checkpointInterval, 4*c.lastSize.Load()), 4*checkpointInterval)
	return s.journal.bytes.Load()-c.journalBytes.Load() >= s.space.share(8, interval)
}

// Commit makes all that was staged durable, atomically, as the state from which
// the journal is replayed at a position. It then removes the files that no
// longer count. If it fails, the changes stay staged for the next Commit.
func (s *Store) Commit(replayFrom Position) error {
	c := &s.checkpoints
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if err := s.Err(); err != nil {
		return err
	}
	if replayFrom < c.position() || replayFrom > s.journal.End() {
		return fmt.Errorf("checkpoint at %d is outside the journal, which runs from %d to %d", replayFrom, c.position(), s.journal.End())
	}
	journalBytes := s.journal.bytes.Load()
	c.stageMu.Lock()
	changes := c.staged
	c.staged = map[Group]*groupChanges{}
	c.stageMu.Unlock()

	if err := s.space.spend(func() error { return c.commit(changes, replayFrom) }); err != nil {
		c.restage(changes)
		return fmt.Errorf("write a checkpoint: %w", err)
	}
	c.journalBytes.Store(journalBytes)
	for g, gc := range changes {
		c.erased = c.erased || gc.manifest.erasesSince(c.manifests[g])
		if gc.drop || gc.manifest != nil {
			c.manifests[g].unpin()
			delete(c.manifests, g)
		}
		if gc.manifest != nil {
			c.manifests[g] = gc.manifest
		}
	}
	// The checkpoint stands whatever becomes of these, and the next one tries them again.
	if err := errors.Join(s.sweep(), c.rewriteIfStale()); err != nil {
		s.log.Warn("cannot reclaim disk space", "error", err)
	}
	s.space.measure()
	return nil
}

// restage puts the changes of a failed commit back, beneath those staged since.
func (c *checkpoints) restage(changes map[Group]*groupChanges) {
	c.stageMu.Lock()
	defer c.stageMu.Unlock()
	for g, later := range c.staged {
		if gc := changes[g]; gc != nil {
			gc.add(later)
		} else {
			changes[g] = later
		}
	}
	c.staged = changes
}

func (c *checkpoints) commit(changes map[Group]*groupChanges, replayFrom Position) error {
	if len(changes) == 0 && replayFrom == c.position() {
		return nil
	}
	groups := slices.Sorted(maps.Keys(changes))
	var manifests []*manifest
	for _, g := range groups {
		if mf := changes[g].manifest; mf != nil {
			manifests = append(manifests, mf)
			if mf.erasesSince(c.manifests[g]) {
				if err := c.store.beginErasing(); err != nil {
					return err
				}
			}
		}
	}
	if err := c.store.syncSegments(manifests); err != nil {
		return err
	}
	if c.dirtyTail {
		if err := c.out.cutTail(); err != nil {
			return err
		}
	}
	c.dirtyTail = true
	out := c.out // a copy, so that a failure leaves the end where it was
	for _, g := range groups {
		gc := changes[g]
		if gc.drop {
			out.add(checkpointOp{kind: opDrop, group: g})
		}
		for _, key := range slices.Sorted(maps.Keys(gc.parts)) {
			op := checkpointOp{kind: opPut, group: g, key: key, data: gc.parts[key]}
			if op.data == nil {
				op.kind = opDelete
			}
			out.add(op)
		}
	}
	ops, err := out.commit(replayFrom)
	if err != nil {
		return err
	}
	c.lastSize.Store(out.log.size - c.out.log.size)
	c.out, c.dirtyTail = out, false
	c.committed(ops, replayFrom)
	c.store.marks.set(checkpointMark, c.out.next)
	return nil
}

// committed brings the index up to date with a commit that is on the disk.
func (c *checkpoints) committed(ops []checkpointOp, replayFrom Position) {
	live := 0
	for _, op := range ops {
		places := c.index[op.group]
		if op.kind == opDrop {
			for _, place := range places {
				live -= place.size
			}
			delete(c.index, op.group)
			continue
		}
		live -= places[op.key].size
		delete(places, op.key)
		if op.kind == opPut {
			if places == nil {
				places = map[string]partPlace{}
				c.index[op.group] = places
			}
			places[op.key] = partPlace{frame: op.frame, size: op.size()}
			live += op.size()
		}
	}
	c.live.Add(int64(live))
	c.journalFrom.Store(uint64(replayFrom))
}

func (c *checkpoints) position() Position { return Position(c.journalFrom.Load()) }

func (c *checkpoints) trim() error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	err := c.rewriteIfStale()
	c.out.frame.trim()
	return err
}

func (c *checkpoints) close() error {
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	if c.out.file == nil {
		return nil
	}
	return c.out.file.Close()
}
