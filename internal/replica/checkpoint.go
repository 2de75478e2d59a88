package replica

import (
	"errors"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// A checkpoint holds these parts for each replica, under the replica's id.
const (
	recordKey = "r" // a record, as JSON
	tailKey   = "t" // the entries that follow record.At
	stateKey  = "s" // comes before the key of each of the machine's parts

	// The node's own part is the cluster's id, in hexadecimal.
	nodeParts  storage.Group = 1
	clusterKey               = "cluster"
)

// record is what a replica keeps about itself.
type record struct {
	Group GroupID  `json:"group"`
	At    position `json:"at"`
	Term  uint64   `json:"term,omitempty"`
	Vote  uint64   `json:"vote,omitempty"`
	// Commit may lag, or lie beyond the tail.
	Commit uint64 `json:"commit,omitempty"`
	condition
}

// When a checkpoint is taken, besides when the journal has grown enough.
const (
	idleDelay   = 500 * time.Millisecond // after the last change,
	idleSpacing = 3 * time.Second        // but no more often than this
	maxDelay    = 30 * time.Second       // after the first change
	hurryDelay  = 100 * time.Millisecond // after a purge or a deletion
	maxRemoved  = 32 << 20               // after so many bytes of messages were removed
)

// saveState is a replica's part of the saver's state.
type saveState struct {
	dirty   bool
	compact bool // messages have been removed
	erase   bool // and any of them may have been deleted securely
	rewrite bool // the parts on disk belong to an earlier state
	hasTail bool // there may be a tail part on disk
}

// saver schedules checkpoints. One covers every replica that has changed, so
// that the journal before it is free.
//
// The loop notes each log as it stands at one place in the journal. A worker
// then copies each machine's changed parts under that group's lock alone, and
// does the writing while traffic goes on. By then a machine may have applied
// later entries. That is harmless: replay skips what has been applied.
type saver struct {
	dirty   []*replica
	dropped []*replica
	before  []func() bool // run on the loop while no checkpoint is under way, until they return true
	after   []func()      // run once a checkpoint that begins from now on is durable
	removed int
	cluster uint64 // an id to be stored

	busy       bool
	untrimmed  bool // no checkpoint has found the node idle since the last change
	due        time.Time
	lastChange time.Time
	lastIdle   time.Time
	err        error
}

func (s *saver) within(now time.Time, delay time.Duration) {
	if s.err != nil {
		delay = max(delay, hurryDelay)
	}
	s.due = earliest(s.due, now.Add(delay))
}

func (s *saver) hurry(now time.Time) { s.within(now, hurryDelay) }

func (s *saver) idleAt() time.Time {
	if !s.untrimmed || s.err != nil {
		return time.Time{}
	}
	at := s.lastChange.Add(idleDelay)
	if spaced := s.lastIdle.Add(idleSpacing); spaced.After(at) {
		return spaced
	}
	return at
}

func (s *saver) next() time.Time {
	if s.busy {
		return time.Time{}
	}
	return earliest(s.due, s.idleAt())
}

func (r *replica) markDirty() {
	if !r.durable && !r.saving.compact {
		return
	}
	n := r.node
	n.saver.lastChange, n.saver.untrimmed = n.now, true
	if !r.saving.dirty {
		r.saving.dirty = true
		n.saver.dirty = append(n.saver.dirty, r)
		n.saver.within(n.now, maxDelay)
	}
}

func (r *replica) noteRemovals(fx *stream.Effects) {
	n := r.node
	r.saving.compact = true
	for _, m := range fx.Removed {
		n.saver.removed += int(m.Size)
		if m.Erase {
			r.erase(m.Seq)
		}
	}
	if n.saver.removed >= maxRemoved && !r.durable {
		n.saver.within(n.now, 0) // for files, the journal's growth sets the pace
	} else if fx.Emptied != 0 || slices.ContainsFunc(fx.Outcomes, isPurge) {
		n.saver.hurry(n.now)
	}
}

func isPurge(o stream.Outcome) bool { return o.Op == stream.OpPurge }

// discard has the next checkpoint forget a replica.
func (n *Node) discard(r *replica) {
	n.saver.dropped = append(n.saver.dropped, r)
	n.saver.hurry(n.now)
}

// afterCheckpoint runs then once everything as it now stands is in a checkpoint.
func (n *Node) afterCheckpoint(then func()) {
	n.saver.after = append(n.saver.after, then)
	n.saver.within(n.now, 0)
}

// capture is a replica as the loop saw it when a checkpoint began.
type capture struct {
	replica *replica
	record  record
	tail    []*pb.Entry
	saveState
}

func (n *Node) startCheckpoint() {
	s := &n.saver
	if s.busy {
		return
	}
	s.before = slices.DeleteFunc(s.before, func(f func() bool) bool { return f() })
	if len(n.ready) > 0 || n.catalog.changed && n.phase == running && n.opts.CatalogChanged != nil {
		signal(n.wake)
	}
	if at := s.next(); at.IsZero() || at.After(n.now) {
		return
	}
	idle := n.now.Sub(s.lastChange) >= idleDelay
	if idle {
		s.lastIdle, s.untrimmed = n.now, false
	}
	captures := make([]capture, 0, len(s.dirty))
	for _, r := range s.dirty {
		if !r.dropped {
			captures = append(captures, r.capture())
		}
	}
	dropped, after, cluster, end := s.dropped, s.after, s.cluster, n.writer.end
	s.dirty, s.dropped, s.after, s.cluster, s.removed = nil, nil, nil, 0, 0
	s.busy, s.due = true, time.Time{}
	n.workers[checkpointWorker].add(func() func() {
		err := n.checkpoint(captures, dropped, cluster, end)
		if idle && err == nil {
			if err := n.store.Trim(); err != nil {
				n.log.Warn("cannot give back spare files", "error", err)
			}
		}
		return func() { n.finishCheckpoint(after, err) }
	})
}

func (r *replica) capture() capture {
	hard := r.log.hard
	c := capture{
		replica: r, saveState: r.saving, tail: slices.Clone(r.log.after(r.at.Index)),
		record: record{Group: r.group.id, Term: hard.Term, Vote: hard.Vote, Commit: hard.Commit, condition: r.condition},
	}
	r.saving, r.lender.shared = saveState{hasTail: len(c.tail) > 0}, r.log.last()
	return c
}

// checkpoint runs on its worker. What it stages survives a failure, and goes with the next one.
func (n *Node) checkpoint(captures []capture, dropped []*replica, cluster uint64, end storage.Position) error {
	if cluster != 0 {
		n.store.PutPart(nodeParts, clusterKey, formatClusterID(cluster))
	}
	for _, r := range dropped {
		if r.messages != nil {
			r.messages.Drop()
		}
		if r.durable {
			n.store.DropGroup(storage.Group(r.id))
		}
	}
	for _, c := range captures {
		// Files may want compressing or merging though nothing was removed.
		if c.compact || c.replica.durable && c.replica.messages != nil {
			c.replica.compact(c.erase)
		}
		if c.replica.durable {
			c.stage(n.store)
		}
	}
	// Even if only memory streams have changed, a failed commit or a retired journal may be waiting.
	if err := n.store.Commit(end); err != nil {
		return err
	}
	n.counters.checkpoints.Add(1)
	if err := n.journal.Release(end); err != nil {
		n.log.Warn("cannot reclaim the journal's space", "error", err)
	}
	return nil
}

func (r *replica) compact(erase bool) {
	s := r.group.machine.(*Stream)
	state := s.Lock()
	current := s.rep == r
	s.Unlock()
	if !current {
		return
	}
	var err error
	live := liveness{s, state}
	if erase {
		err = r.eraseRemoved(live)
	}
	if err = errors.Join(err, r.messages.Compact(live)); err != nil {
		r.logger().Warn("a stream's files could not be compacted", "error", err)
	}
}

func (c *capture) stage(store *storage.Store) {
	r, g, key := c.replica, c.replica.group, storage.Group(c.replica.id)
	g.mu.Lock()
	if g.rep != r {
		// It was dropped meanwhile. Its old parts must not outlive its journal records.
		g.mu.Unlock()
		store.DropGroup(key)
		return
	}
	if c.rewrite {
		store.DropGroup(key)
	}
	c.record.At = r.at
	if !r.blank() {
		g.machine.save(c.rewrite, func(part string, data []byte) {
			if data == nil {
				store.DeletePart(key, stateKey+part)
			} else {
				store.PutPart(key, stateKey+part, data)
			}
		})
	}
	if r.messages != nil {
		store.PutMessages(r.messages)
	}
	g.mu.Unlock()

	store.PutPart(key, recordKey, mustJSON(c.record))
	tail := slices.DeleteFunc(c.tail, func(e *pb.Entry) bool { return e.GetIndex() <= c.record.At.Index })
	if len(tail) > 0 {
		var encoded codec
		encoded.entries(&tail)
		store.PutPart(key, tailKey, encoded.data)
	} else if c.hasTail {
		store.DeletePart(key, tailKey)
	}
}

func (n *Node) finishCheckpoint(after []func(), err error) {
	s := &n.saver
	s.busy = false
	if err != nil && s.err == nil {
		n.log.Error("a checkpoint failed, and will be tried again; the journal still has everything", "error", err)
	}
	s.err = err
	if err != nil && n.phase != saving {
		s.after = append(after, s.after...)
		s.due = n.now.Add(hurryDelay)
		return
	}
	if n.retireJournalIfAsked(); n.store.Lingering() { // as when a backup is reading them
		s.within(n.now, idleSpacing)
	}
	for _, then := range after {
		then()
	}
}
