package replica

import (
	"fmt"
	"slices"
	"time"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

const (
	// retryWrite is the pause after the journal could not be written.
	retryWrite = 100 * time.Millisecond
	// maxSyncTime is how long a sync may take before the node hands over what it leads.
	maxSyncTime = 3 * time.Second
	// maxAsyncDelay is the longest that an async stream's entries wait for company,
	// whatever the sync interval allows: until they are written, even a crash of
	// the process loses them.
	maxAsyncDelay = 50 * time.Millisecond
	// birthEntry is the type of the record that founds a group. It is not one of Raft's.
	birthEntry = 0xff
)

// write is one record on its way to the journal.
type write struct {
	replica   *replica
	entries   []*pb.Entry
	hard      storage.HardState
	responses []*pb.Message // may be delivered once it is synced
	birth     []byte
	size      int
	early     bool // Raft was told at once that it is stored
}

// writing is a replica's part of the writer's state.
type writing struct {
	queued    storage.HardState // as last sent to the journal
	unsynced  int               // writes that Raft waits for
	lastWrite *write
}

// writer is the group commit: one sync is under way at a time, and it covers
// the records of all groups that came during the one before.
type writer struct {
	queue []*write
	due   time.Time // when the queue must go, if no write is under way
	bytes int       // in all writes that are not yet synced
	early int       // bytes in the queue that nobody waits for
	busy  bool
	began time.Time
	// failed were appended, and their sync failed. The journal writes them afresh
	// at the next one.
	failed []*write
	err    error
	// end is where the journal stands as far as the replicas' logs have heard.
	end storage.Position
	// retire asks for the journal's files to be overwritten, for a secure delete.
	retire bool
}

// nextWrite returns when a write is to begin, or the zero time.
func (n *Node) nextWrite() time.Time {
	switch w := &n.writer; {
	case w.busy || w.due.IsZero() || n.phase > finishing:
		return time.Time{}
	case n.phase == finishing && w.err == nil:
		return n.now
	default:
		return w.due
	}
}

// diskStuck reports whether the journal fails, or has not answered for so long that it may never.
func (n *Node) diskStuck() bool {
	return n.writer.err != nil || n.writer.busy && n.now.Sub(n.writer.began) > maxSyncTime
}

func (n *Node) writeDue() bool {
	at := n.nextWrite()
	return !at.IsZero() && !at.After(n.now)
}

func (n *Node) enqueue(w *write, delay time.Duration) {
	n.writer.queue = append(n.writer.queue, w)
	n.writer.bytes += w.size
	n.writeWithin(delay)
}

func (n *Node) writeWithin(delay time.Duration) {
	if n.writer.err == nil {
		n.writer.due = earliest(n.writer.due, n.now.Add(delay))
	}
}

// waitsForSync reports whether the replica's commands are confirmed only after a sync.
func (r *replica) waitsForSync() bool {
	return r.durable && (!r.group.spec.Async || len(r.members().Members) > 1)
}

// persist takes Raft's request to store entries and votes.
func (r *replica) persist(m *pb.Message) {
	voted := r.hard.Term != r.queued.Term || r.hard.Vote != r.queued.Vote
	if len(m.Entries) == 0 && !voted {
		// A new commit index alone is not worth a sync: it goes with the next record.
		if r.unsynced > 0 {
			r.lastWrite.responses = append(r.lastWrite.responses, m.Responses...)
		} else {
			r.respond(m.Responses)
		}
		return
	}
	w := &write{replica: r, entries: m.Entries, size: sizeOf(m.Entries), hard: r.hard, responses: m.Responses}
	plain := !slices.ContainsFunc(w.entries, func(e *pb.Entry) bool { return e.GetType() != pb.EntryNormal })
	if r.durable && !r.waitsForSync() && plain && !voted && r.unsynced == 0 {
		r.writeBehind(w)
	} else {
		r.write(w)
	}
}

func (r *replica) write(w *write) {
	r.queued = w.hard
	if !r.durable {
		r.stored(w)
		return
	}
	r.unsynced++
	r.lastWrite = w
	r.node.enqueue(w, 0)
}

func (r *replica) writeBehind(w *write) {
	n := r.node
	w.early = true
	n.flow.add(w.size)
	delay := min(n.opts.SyncInterval, maxAsyncDelay)
	if n.writer.early += w.size; n.writer.early >= fullBatch {
		delay = 0
	}
	n.enqueue(w, delay)
	r.stored(w)
}

// writeBirth makes a new group known to the journal, ahead of its first entries.
func (r *replica) writeBirth() {
	r.write(&write{replica: r, hard: r.log.hard, birth: mustJSON(record{Group: r.group.id, At: r.at})})
}

// stored adds a write to the log, and lets Raft act on it.
func (r *replica) stored(w *write) {
	if !r.log.append(w.entries) {
		panic(fmt.Sprintf("group %x: entry %d does not follow %d", r.group.id, w.entries[0].GetIndex(), r.log.last()))
	}
	settled := r.membersDurable()
	r.log.hard = w.hard
	r.markDirty()
	r.respond(w.responses)
	if !settled && r.membersDurable() && r.leads() {
		r.unsettle()
		r.group.announce()
	}
}

func (r *replica) respond(responses []*pb.Message) {
	if r.raft == nil {
		return
	}
	for _, m := range responses {
		if m.GetTo() == r.id {
			r.step(m)
		} else {
			r.send(m)
		}
	}
}

func (n *Node) startWrite() {
	if !n.writeDue() {
		return
	}
	w := &n.writer
	writes, retire := w.queue, w.retire
	w.queue, w.due, w.early, w.retire, w.busy = nil, time.Time{}, 0, false, true
	w.began = n.now
	records := make([]storage.Record, 0, len(writes))
	for _, w := range writes {
		if !w.replica.dropped {
			records = append(records, w.record())
		}
	}
	n.workers[journalWorker].add(func() func() {
		// Waiting here for the segments to catch up slows leaders and followers alike.
		n.store.Throttle()
		for _, record := range records {
			n.journal.Append(record)
		}
		err := n.journal.Sync()
		end := n.journal.End()
		if err == nil && retire {
			end, err = n.journal.Retire()
		}
		return func() {
			n.finishWrite(writes, end, retire, err)
			if !n.saver.busy && n.store.CheckpointDue() { // one that is under way has not reset the count yet
				n.saver.within(n.now, 0)
			}
		}
	})
}

func (w *write) record() storage.Record {
	record := storage.Record{Group: storage.Group(w.replica.id), State: w.hard, Entries: make([]storage.Entry, len(w.entries))}
	for i, e := range w.entries {
		record.Entries[i] = storage.Entry{Index: e.GetIndex(), Term: e.GetTerm(), Type: uint8(e.GetType()), Data: e.Data}
	}
	if w.birth != nil {
		record.Entries = []storage.Entry{{Index: 1, Term: 1, Type: birthEntry, Data: w.birth}}
	}
	return record
}

func (n *Node) finishWrite(writes []*write, end storage.Position, retired bool, err error) {
	w := &n.writer
	w.busy = false
	if w.failed != nil {
		writes, w.failed = append(w.failed, writes...), nil
	}
	if err != nil {
		w.failed, w.retire = writes, w.retire || retired
		n.writeFailed(err)
		return
	}
	if w.err != nil {
		n.log.Info("the journal can be written again")
		w.err, w.due = nil, n.now
		n.counters.diskErr.Store(nil)
	}
	w.end = end
	if retired {
		n.saver.within(n.now, 0)
	}
	for _, done := range writes {
		r := done.replica
		if w.bytes -= done.size; done.early {
			n.flow.add(-done.size)
			r.markDirty()
			continue
		}
		if r.unsynced--; r.unsynced == 0 {
			r.lastWrite = nil
		}
		if !r.dropped {
			r.stored(done)
		}
	}
}

// writeFailed answers everyone who waits for the journal with an error. The
// entries stay in Raft's log, and take effect if a later sync succeeds.
func (n *Node) writeFailed(err error) {
	if n.writer.err == nil {
		n.log.Error("the journal cannot be written; writes are refused until it can", "error", err)
	}
	n.writer.err, n.writer.due = err, n.now.Add(retryWrite)
	n.counters.diskErr.Store(&err)
	n.saver.hurry(n.now) // it may free some room
	for _, g := range n.all {
		if g.rep != nil && g.rep.durable {
			g.failFlights(err)
		}
	}
}
