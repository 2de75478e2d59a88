package replica

import (
	"encoding/json"
	"errors"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

// A follower that the log no longer reaches pulls a snapshot, one chunk at a
// time, beside Raft. Messages come first, and only those after its last: a
// sequence always means the same message, so they go straight into its own
// files, and a transfer that breaks off loses nothing, even if another leader
// finishes it. When few are left, the leader copies its state and pins the log
// from there. The follower installs the state with a checkpoint, starts Raft on
// it, and says how far it is.
const (
	maxFetches = 16 // at once, for the node
	fetchTicks = 40 // to wait for a chunk
	// blankTicks is how long a blank replica that is not wanted here waits to be fed.
	blankTicks = 200
)

// behindMessage tells a follower that the leader's log begins after base.
type behindMessage struct{ replica, leader, term, base uint64 }

func (*behindMessage) kind() kind        { return kindBehind }
func (m *behindMessage) fields(c *codec) { c.numbers(&m.replica, &m.leader, &m.term, &m.base) }

// fetchMessage asks for the next chunk.
type fetchMessage struct {
	replica, request uint64
	after            uint64 // it has the messages up to here
	index, offset    uint64 // and this much of the state at index
}

func (*fetchMessage) kind() kind { return kindFetch }

func (m *fetchMessage) fields(c *codec) {
	c.numbers(&m.replica, &m.request, &m.after, &m.index, &m.offset)
}

type chunkMessage struct {
	replica, request uint64
	messages         []byte
	through          uint64 // those not sent up to here were gone
	applied          uint64 // by this index
	partial          bool   // or damaged
	// state is a piece of the snapshot at index, if that is not 0.
	index, size, offset uint64
	state               []byte
}

func (*chunkMessage) kind() kind { return kindChunk }

func (m *chunkMessage) fields(c *codec) {
	c.numbers(&m.replica, &m.request, &m.through, &m.applied, &m.index, &m.size, &m.offset)
	c.flags(&m.partial)
	c.bytes(&m.messages, &m.state)
}

func (c *codec) message(m *storage.Message) {
	time, crc := uint64(m.Time), uint64(m.CRC)
	c.numbers(&m.Seq, &time, &crc)
	c.bytes(&m.Subject, &m.Header, &m.Payload)
	m.Time, m.CRC = int64(time), uint32(crc)
	c.require(!c.reading || storage.Checksum(m.Payload) == m.CRC)
}

// catchUp is a follower's state for snapshots.
type catchUp struct {
	fetch     *fetch
	restoring bool // Raft is halted until a checkpoint has its new state
	unfed     int  // ticks that it has been blank with no fetch
	// fetchedAt is an index at which none of the messages that it has fetched was
	// removed yet. A restart makes it 0.
	fetchedAt uint64
}

type fetch struct {
	from    string
	running bool
	waited  int
	next    fetchMessage
	state   []byte
}

// fetches is the node's state for snapshots.
type fetches struct {
	running  int
	waiting  []*replica
	offered  int // bytes, in this tick
	deferred []func()
}

func (g *group) onBehind(from string, m *behindMessage) {
	switch r := g.rep; {
	case r == nil || r.id != m.replica || r.Lost || r.leads():
	case r.blank() || r.raft != nil && r.hard.Commit < m.base:
		r.startFetch(from)
	case r.raft != nil && r.hard.Term == m.term:
		r.confirmApplied(m.leader)
	}
}

// confirmApplied tells a leader that this log matches its own as far as it has
// been applied, as any committed prefix must.
func (r *replica) confirmApplied(leader uint64) {
	r.send(&pb.Message{Type: pb.MsgAppResp.Enum(), From: new(r.id), To: new(leader), Term: new(r.hard.Term), Index: new(r.at.Index)})
}

func (r *replica) startFetch(from string) {
	if r.restoring || r.fetch != nil && r.fetch.from == from {
		return
	}
	r.endFetch()
	r.fetch = &fetch{from: from, next: fetchMessage{replica: r.id}}
	if r.messages != nil {
		r.fetch.next.after = r.messages.Last()
	}
	r.node.fetches.waiting = append(r.node.fetches.waiting, r)
	r.node.admitFetches()
}

func (n *Node) admitFetches() {
	for f := &n.fetches; f.running < maxFetches && len(f.waiting) > 0; {
		r := shift(&f.waiting)
		f.running++
		r.fetch.running = true
		r.requestChunk()
	}
}

func (r *replica) endFetch() {
	f, all := r.fetch, &r.node.fetches
	if f == nil {
		return
	}
	if r.fetch = nil; f.running {
		all.running--
		r.node.admitFetches()
	} else {
		all.waiting = slices.DeleteFunc(all.waiting, func(other *replica) bool { return other == r })
	}
}

func (r *replica) requestChunk() {
	f := r.fetch
	f.waited, f.next.request, f.next.offset = 0, r.node.rand.Uint64(), uint64(len(f.state))
	r.node.send(f.from, Control, r.group.id, &f.next)
}

func (r *replica) tickCatchUp() {
	switch f := r.fetch; {
	case f != nil && f.running:
		r.unfed = 0
		if f.waited++; f.waited >= fetchTicks || !r.node.isUp(f.from) {
			r.endFetch() // the leader will speak up again
		}
	case f == nil && r.blank() && !r.restoring:
		if r.unfed++; r.unfed >= blankTicks && !r.group.wantedHere() {
			r.group.dropReplica()
		}
	}
}

func (g *group) onChunk(m *chunkMessage) {
	n, r := g.node, g.rep
	if r == nil || r.id != m.replica || r.fetch == nil || r.fetch.next.request != m.request {
		return
	}
	f := r.fetch
	f.next.request = 0
	if m.index != f.next.index {
		f.next.index, f.state = m.index, nil
	}
	if err := r.takeMessages(m); err != nil || m.offset != uint64(len(f.state)) {
		r.endFetch()
		return
	}
	f.next.after, f.state = m.through, append(f.state, m.state...)
	if m.index != 0 && uint64(len(f.state)) >= m.size {
		r.endFetch()
		r.install(f.from, f.state)
		return
	}
	// The next chunk waits for the disk to keep up.
	n.workers[flushWorker].add(func() func() {
		n.store.Throttle()
		return func() {
			if r.fetch == f {
				r.requestChunk()
			}
		}
	})
}

func (r *replica) takeMessages(m *chunkMessage) error {
	if r.messages == nil {
		return nil
	}
	if len(m.messages) > 0 && (r.messages.Last() == 0 || m.applied < r.fetchedAt) {
		r.fetchedAt = m.applied
	}
	r.HolesUntil, r.Flawed = max(r.HolesUntil, m.applied), r.Flawed || m.partial
	r.markDirty()
	if m.partial {
		r.scrub.due = r.node.now
	}
	c := codec{data: m.messages, reading: true}
	r.group.mu.Lock()
	defer r.group.mu.Unlock()
	for last := r.messages.Last(); len(c.data) > 0; {
		var msg storage.Message
		if c.message(&msg); c.err == nil && msg.Seq > last {
			r.messages.Append(msg)
			last = msg.Seq
		}
	}
	return c.err
}

// install replaces the machine's state with a snapshot's.
func (r *replica) install(from string, data []byte) {
	var (
		head  []byte
		parts []storage.Part
		at    position
	)
	c := codec{data: data, reading: true}
	c.bytes(&head)
	c.parts(&parts)
	if err := errors.Join(c.err, json.Unmarshal(head, &at)); err != nil || at.Membership == nil || at.Membership.voters(nil) == 0 {
		r.logger().Warn("refused a malformed snapshot", "node", from, "error", err)
		return
	}
	if at.Index <= r.hard.Commit {
		return // the log has got there first
	}
	erase := r.skipsErasure(at)
	if erase && r.durable {
		r.node.retireJournal()
	}
	r.restore(func() error {
		g := r.group
		g.mu.Lock()
		defer g.mu.Unlock()
		if err := g.machine.restore(parts); err != nil {
			return err
		}
		r.at, r.Diverged, r.saving.rewrite, r.saving.erase = at, false, true, erase
		r.log.restart(at.Index, at.Term)
		r.node.retained -= r.retained
		r.retained = 0
		r.node.counters.snapshots.Add(1)
		return nil
	}, func() {
		if leader := r.members().on(from); leader != nil {
			r.confirmApplied(leader.ID)
		}
	})
}

// restore changes a replica behind Raft's back. It halts Raft, runs change once
// the replica's writes have landed and no checkpoint is looking, and starts Raft
// again when the result is durable.
func (r *replica) restore(change func() error, started func()) {
	n := r.node
	r.halt()
	r.restoring = true
	r.group.refresh()
	start := func() {
		r.restoring = false
		if r.start(); r.raft != nil {
			started()
		}
	}
	n.saver.before = append(n.saver.before, func() bool {
		if r.dropped || r.unsynced > 0 {
			return r.dropped
		}
		if err := change(); err != nil {
			r.restoring = false
			r.lose(err)
			return true
		}
		r.saving.compact = r.messages != nil
		r.markDirty()
		if r.durable {
			n.afterCheckpoint(start)
		} else {
			start()
		}
		return true
	})
}
