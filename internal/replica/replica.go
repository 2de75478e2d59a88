package replica

import (
	"encoding/json"
	"fmt"
	"log/slog"

	"go.etcd.io/raft/v3"
	pb "go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/dotbus/dotbus/internal/storage"
)

// position is how far a machine has applied its log.
type position struct {
	Index      uint64      `json:"index"`
	Term       uint64      `json:"term"`
	Membership *membership `json:"membership"`
	// Used says that the machine has applied a command.
	Used bool `json:"used,omitempty"`
	// Erased is the index of the last entry that deleted a message securely.
	Erased uint64 `json:"erased,omitempty"`
}

// condition is what is known to be wrong with a replica. It survives a restart.
type condition struct {
	// Lost says that its log or its votes may have gaps, so it is out of Raft for good.
	Lost bool `json:"lost,omitempty"`
	// Flawed says that some message cannot be read, and Diverged that its state
	// differs from the majority's. Its log is sound, so it votes until it is replaced.
	Flawed   bool `json:"flawed,omitempty"`
	Diverged bool `json:"diverged,omitempty"`
	// HolesUntil is the index up to which it may lack messages, because they had
	// been removed already on the node that a snapshot came from.
	HolesUntil uint64 `json:"holes_until,omitempty"`
}

// replica is one incarnation of a group's member on this node. Its id names it
// to Raft and to storage, is picked here at random, and is never used again, so
// no replica can forget a vote and yet cast another.
//
// It begins blank, with no state and no Raft, unless it founds the group.
type replica struct {
	node     *Node
	group    *group
	id       uint64
	durable  bool
	messages *storage.Messages // nil for the catalog
	at       position          // written by the loop, under the group's lock

	// The rest belongs to the loop.
	condition
	log      raftLog
	retained int           // bytes of applied entries in log
	raft     *raft.RawNode // nil while it is blank, lost, or being restored
	hard     storage.HardState
	role     raft.StateType
	lead     uint64
	routes   map[uint64]string // senders that are not members as far as it knows
	touched  bool              // it is in Node.ready
	toApply  []*pb.Message
	floor    uint64 // every member has the entries up to here
	dropped  bool

	writing
	saving saveState
	election
	leadership
	catchUp
	scrub  scrubState
	lender lender
}

// newReplica makes a replica the group's own.
func (g *group) newReplica(id uint64, durable bool, at position) *replica {
	r := &replica{node: g.node, group: g, id: id, durable: durable, at: at}
	r.log.restart(at.Index, at.Term)
	if g.id != CatalogID {
		if durable {
			r.messages = g.node.store.Messages(storage.Group(id))
		} else {
			r.messages = storage.NewMemoryMessages()
		}
	}
	r.scrub.due = g.node.now.Add(scrubInterval)
	g.mu.Lock()
	g.rep = r
	g.mu.Unlock()
	g.founded = true
	return r
}

// found starts a group from nothing, with this node as its one voter.
func (g *group) found(epoch uint64) {
	g.dropReplica()
	id := randomID(g.node.rand.Uint64())
	members := &membership{Epoch: epoch, Index: 1, Members: []member{{ID: id, Node: g.node.opts.Name}}}
	r := g.newReplica(id, !g.spec.Memory, position{Index: 1, Term: 1, Membership: members})
	r.writeBirth()
	r.start()
}

// dropReplica discards the local replica and its files.
func (g *group) dropReplica() {
	r := g.rep
	if r == nil {
		g.refresh()
		return
	}
	r.halt()
	g.refresh()
	r.dropped = true
	g.node.retained -= r.retained
	r.retained = 0
	g.mu.Lock()
	g.rep = nil
	if s, ok := g.machine.(*Stream); ok {
		s.state = nil // the catalog's stays readable until a snapshot replaces it
	}
	g.mu.Unlock()
	g.node.discard(r)
	g.publishStatus()
}

func (r *replica) members() *membership { return r.at.Membership }
func (r *replica) blank() bool          { return r.at.Index == 0 }
func (r *replica) whole() bool          { return !r.Flawed && !r.Diverged }
func (r *replica) leads() bool          { return r.raft != nil && r.role == raft.StateLeader }

// established reports whether it leads and has applied an entry of its own term,
// and so everything committed before.
func (r *replica) established() bool { return r.leads() && r.at.Term == r.hard.Term }

func (r *replica) logger() *slog.Logger { return r.node.log.With("group", groupName(r.group.id)) }

// nodeOf returns where the replica with the given id is, or "".
func (r *replica) nodeOf(id uint64) string {
	if m := r.members().find(id); m != nil {
		return m.Node
	}
	return r.routes[id]
}

// start runs Raft on the log as it stands.
func (r *replica) start() {
	if r.dropped || r.Lost || r.node.phase > running {
		return
	}
	r.log.conf = r.members().confState()
	r.log.hard.Commit = max(r.at.Index, min(r.log.hard.Commit, r.log.last()))
	r.hard, r.queued = r.log.hard, r.log.hard
	var err error
	r.raft, err = raft.NewRawNode(&raft.Config{
		ID: r.id, Storage: &r.log, Applied: r.at.Index, Logger: raftLogger{},
		ElectionTick: electionTicks, HeartbeatTick: heartbeatTicks,
		AsyncStorageWrites: true, CheckQuorum: true, PreVote: true,
		StepDownOnRemoval: true, DisableProposalForwarding: true,
		MaxSizePerMsg: fullBatch, MaxCommittedSizePerReady: 4 * fullBatch,
		MaxInflightMsgs: 256, MaxInflightBytes: maxGroupFlight,
		// Uncommitted bytes are bounded before they reach Raft, which could only drop them.
	})
	if err != nil {
		panic(err)
	}
	r.election = election{countdown: startTicks + r.stagger()}
	if r.members().soleVoter(r.id) {
		r.campaign()
	}
	r.group.publishStatus()
	r.touch()
}

// halt stops Raft. Writes under way still reach the log.
func (r *replica) halt() {
	r.raft, r.role, r.lead, r.toApply = nil, raft.StateFollower, 0, nil
	r.lender = lender{}
	r.endLeadership()
	r.endFetch()
}

// lose takes the replica out of Raft for good. The leader will have it replaced.
func (r *replica) lose(why error) {
	r.logger().Error("a replica is damaged; it has stopped voting and will be rebuilt from the others", "error", why)
	r.node.counters.damage.Add(1)
	r.Lost = true
	r.halt()
	r.markDirty()
	r.node.saver.within(r.node.now, 0)
	r.group.refresh()
}

// touch has the replica's Ready handled in this turn.
func (r *replica) touch() {
	if !r.touched {
		r.touched = true
		r.node.ready = append(r.node.ready, r)
	}
}

func (r *replica) step(m *pb.Message) {
	_ = r.raft.Step(m) // it refuses only answers from replicas that have been removed
	r.touch()
}

// advance does what Raft asks for.
func (r *replica) advance() {
	for r.raft != nil && r.raft.HasReady() {
		rd := r.raft.Ready()
		r.lender.fill(rd.Entries)
		term := r.hard.Term
		if hard := rd.HardState; hard != nil {
			r.hard = storage.HardState{Term: hard.GetTerm(), Vote: hard.GetVote(), Commit: hard.GetCommit()}
		}
		if soft := rd.SoftState; soft != nil {
			r.changeRole(soft.RaftState, soft.Lead)
		} else if r.hard.Term != term {
			r.changeRole(r.role, r.lead)
		}
		for _, m := range rd.Messages {
			switch m.GetTo() {
			case raft.LocalAppendThread:
				r.persist(m)
			case raft.LocalApplyThread:
				if r.toApply = append(r.toApply, m); len(r.toApply) == 1 {
					r.node.applying = append(r.node.applying, r)
				}
			default:
				r.send(m)
			}
		}
		r.group.confirmReads(rd.ReadStates)
	}
	r.touched = false
	if r.dropped {
		return
	}
	r.group.refresh()
	r.continueTransfer()
	if r.unsettled && r.established() {
		r.reconcile()
	}
}

func (r *replica) applyCommitted() {
	g, fx := r.group, &r.node.effects
	g.applyMu.Lock()
	defer g.applyMu.Unlock()
	for len(r.toApply) > 0 {
		m := shift(&r.toApply)
		for _, e := range m.Entries {
			change, err := r.applyEntry(e)
			switch {
			case err != nil:
				r.jam(e, err)
				return
			case change != nil:
				r.raft.ApplyConfChange(change)
				r.membersChanged()
			case e.GetType() == auditEntry:
				r.audit()
			case len(e.Data) > 0 && g.leading.Load():
				g.land(fx)
			case len(e.Data) > 0 && r.abandoned > 0:
				r.abandoned--
			}
		}
		for _, response := range m.Responses {
			r.step(response)
		}
	}
	if r.raft == nil {
		return
	}
	r.markDirty()
	r.release()
	g.machine.applied()
	g.finishReads()
}

// applyEntry applies the next committed entry. It returns the change of members, if it is one.
func (r *replica) applyEntry(e *pb.Entry) (change *pb.ConfChangeV2, err error) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case e.GetType() == pb.EntryConfChangeV2:
		var members *membership
		if change, members, err = decodeChange(e); err != nil {
			return nil, err
		}
		r.at.Membership = members
	case e.GetType() == pb.EntryNormal && len(e.Data) > 0:
		if err := g.machine.apply(e.Data, &r.node.effects); err != nil {
			return nil, err
		}
		r.at.Used = true
	}
	r.at.Index, r.at.Term = e.GetIndex(), e.GetTerm()
	size := len(e.Data) + entryOverhead
	r.retained += size
	r.node.retained += size
	return change, nil
}

// jam stops a replica at an entry that it cannot apply, such as one written by a
// later version. Its log is kept, so a restart with the right version goes on.
func (r *replica) jam(e *pb.Entry, err error) {
	err = fmt.Errorf("group %x cannot apply entry %d: %w", r.group.id, e.GetIndex(), err)
	r.node.log.Error("a group has stopped", "error", err)
	r.node.setTrouble(err)
	r.halt()
	r.group.refresh()
}

// release forgets the applied entries that every member has.
func (r *replica) release() {
	if len(r.members().Members) == 1 {
		r.floor = r.at.Index
	} else if r.leads() {
		r.floor = r.at.Index
		r.raft.WithProgress(func(_ uint64, _ raft.ProgressType, p tracker.Progress) { r.floor = min(r.floor, p.Match) })
	}
	r.trimLog(r.floor)
	r.lender.reclaim(r.floor, len(r.members().Members) == 1)
}

func mustJSON[T any](v T) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

// raftLogger is silent, since this package logs what matters with the names of
// nodes, and it keeps Raft's panics.
type raftLogger struct{}

func (raftLogger) Debug(...any)              {}
func (raftLogger) Debugf(string, ...any)     {}
func (raftLogger) Info(...any)               {}
func (raftLogger) Infof(string, ...any)      {}
func (raftLogger) Warning(...any)            {}
func (raftLogger) Warningf(string, ...any)   {}
func (raftLogger) Error(...any)              {}
func (raftLogger) Errorf(string, ...any)     {}
func (raftLogger) Fatal(v ...any)            { panic(fmt.Sprint(v...)) }
func (raftLogger) Fatalf(f string, v ...any) { panic(fmt.Sprintf(f, v...)) }
func (raftLogger) Panic(v ...any)            { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(f string, v ...any) { panic(fmt.Sprintf(f, v...)) }
