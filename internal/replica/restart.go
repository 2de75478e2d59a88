package replica

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

func formatClusterID(id uint64) []byte { return strconv.AppendUint(nil, id, 16) }

// restart rebuilds the replicas from the last checkpoint and the journal after it.
func (n *Node) restart() error {
	replicas := map[storage.Group]*replica{}
	parts := n.store.TakeParts()
	if own := parts[nodeParts]; len(own) > 0 {
		id, err := strconv.ParseUint(string(own[0].Data), 16, 64)
		if err != nil {
			return fmt.Errorf("read the cluster's id: %w", err)
		}
		n.mesh.cluster = id
		delete(parts, nodeParts)
	}
	for _, id := range slices.Sorted(maps.Keys(parts)) {
		r, err := n.load(uint64(id), parts[id])
		if err != nil {
			return fmt.Errorf("load replica %x from the checkpoint: %w", id, err)
		}
		replicas[id] = r
		delete(parts, id)
	}
	heardAfter := map[*replica]uint64{} // how many frames were lost before each one's last command
	err := n.journal.Replay(func(rec storage.Record) error {
		r := replicas[rec.Group]
		if len(rec.Entries) > 0 && rec.Entries[0].Type == birthEntry {
			if r != nil {
				return nil
			}
			r, err := n.load(uint64(rec.Group), []storage.Part{{Key: recordKey, Data: rec.Entries[0].Data}})
			replicas[rec.Group] = r
			return err
		}
		if r == nil || r.dropped {
			return nil
		}
		if lost := n.journal.Lost(); lost > 0 && slices.ContainsFunc(rec.Entries, holdsCommands) {
			heardAfter[r] = lost
		}
		defer n.store.Throttle()
		return r.replay(rec)
	})
	if err != nil && !errors.Is(err, storage.ErrDamaged) {
		return fmt.Errorf("replay the journal: %w", err)
	}
	n.writer.end = n.journal.End()
	for _, id := range slices.Sorted(maps.Keys(replicas)) {
		if r := replicas[id]; r != nil && !r.dropped {
			if err := r.skipUnheard(n.journal.Lost() - heardAfter[r]); err != nil {
				return err
			}
			if err := r.resume(err); err != nil {
				return err
			}
		}
	}
	n.resumeErasing()
	return nil
}

func holdsCommands(e storage.Entry) bool {
	return pb.EntryType(e.Type) == pb.EntryNormal && len(e.Data) > 0
}

// load makes a replica from its parts. It returns nil if the group has a later one.
func (n *Node) load(id uint64, parts []storage.Part) (*replica, error) {
	var (
		rec   record
		tail  []*pb.Entry
		state []storage.Part
		err   error
	)
	for _, p := range parts {
		if key, ok := strings.CutPrefix(p.Key, stateKey); ok {
			state = append(state, storage.Part{Key: key, Data: p.Data})
		} else if p.Key == recordKey {
			err = errors.Join(err, json.Unmarshal(p.Data, &rec))
		} else if p.Key == tailKey {
			d := codec{data: p.Data, reading: true}
			d.entries(&tail)
			err = errors.Join(err, d.err)
		}
	}
	if err != nil {
		return nil, err
	}
	if rec.Group == 0 || rec.At.Membership == nil {
		return nil, errors.New("its record is missing")
	}
	g := &n.catalog.group
	if rec.Group != CatalogID {
		g = &n.stream(rec.Group).group
	}
	if g.rep != nil {
		// The group was founded anew, and the crash came before the old replica was forgotten.
		if g.rep.members().Epoch > rec.At.Membership.Epoch {
			n.discard(&replica{id: id, durable: true})
			return nil, nil
		}
		g.dropReplica()
	}
	r := g.newReplica(id, true, rec.At)
	r.condition, r.saving.hasTail = rec.condition, len(tail) > 0
	r.raiseHard(storage.HardState{Term: rec.Term, Vote: rec.Vote, Commit: rec.Commit})
	if !r.log.append(tail) {
		return nil, errors.New("its log has a gap")
	}
	if err := g.machine.restore(state); err != nil {
		return nil, err
	}
	if len(parts) == 1 {
		r.markDirty() // it may be known to the journal alone
	}
	return r, r.replayCommitted()
}

// raiseHard takes a hard state, unless the checkpoint was ahead of it.
func (r *replica) raiseHard(hard storage.HardState) {
	if h := &r.log.hard; hard.Term > h.Term || hard.Term == h.Term && h.Vote == 0 {
		h.Term, h.Vote = hard.Term, hard.Vote
	}
	r.log.hard.Commit = max(r.log.hard.Commit, hard.Commit)
}

func (r *replica) replay(rec storage.Record) error {
	if r.Lost || r.blank() {
		return nil
	}
	entries := make([]*pb.Entry, len(rec.Entries))
	for i, e := range rec.Entries {
		entries[i] = newEntry(e.Index, e.Term, pb.EntryType(e.Type), e.Data)
	}
	r.markDirty()
	if !r.log.append(entries) {
		if len(r.members().Members) > 1 {
			r.lose(fmt.Errorf("entries %d to %d are missing from the journal", r.log.last()+1, entries[0].GetIndex()-1))
			return nil
		}
		if err := r.skipLost(entries); err != nil {
			return err
		}
	}
	r.raiseHard(rec.State)
	return r.replayCommitted()
}

func (r *replica) replayCommitted() error { return r.replayTo(r.log.hard.Commit) }

// replayTo applies the log up to index without Raft.
func (r *replica) replayTo(index uint64) error {
	for _, e := range r.log.after(r.at.Index) {
		if e.GetIndex() > index {
			break
		}
		if _, err := r.applyEntry(e); err != nil {
			return fmt.Errorf("group %x cannot apply entry %d: %w", r.group.id, e.GetIndex(), err)
		}
		r.markDirty()
	}
	r.trimLog(r.at.Index)
	return nil
}

// skipLost carries the only replica of a group over entries that the journal has
// lost beyond repair. The next entry says how high the sequences could have been
// before it, so none is issued twice.
func (r *replica) skipLost(next []*pb.Entry) error {
	first := next[0]
	r.logger().Error("the journal has lost entries of a group that has no other replica",
		"first", r.log.last()+1, "last", first.GetIndex()-1)
	r.node.counters.damage.Add(1)
	if err := r.replayTo(r.log.last()); err != nil {
		return err
	}
	r.at.Index, r.at.Term = first.GetIndex()-1, first.GetTerm()
	r.log.restart(r.at.Index, r.at.Term)
	r.log.append(next)
	r.node.saver.within(r.node.now, 0)
	if s, ok := r.group.machine.(*Stream); ok && first.GetType() == pb.EntryNormal && len(first.Data) > 0 {
		return s.skipTo(stream.ProposalOf(first.Data))
	}
	return nil
}

// maxFrameMessages is more than one frame of the journal can hold: a message takes at least 9 bytes of an entry.
const maxFrameMessages = maxUnsynced / 8

// skipUnheard keeps the only replica of a stream from issuing again the sequences
// that lost frames may have held, when no later entry says how many those were.
func (r *replica) skipUnheard(frames uint64) error {
	s, ok := r.group.machine.(*Stream)
	if frames == 0 || !ok || r.blank() || r.Lost || len(r.members().Members) > 1 {
		return nil
	}
	if err := r.replayTo(r.log.last()); err != nil {
		return err
	}
	// A mirror gets the same messages under the same sequences again.
	if config := s.current().Config(); config == nil || config.Mirror != nil || config.Sealed || len(r.members().Members) > 1 {
		return nil
	}
	last := s.current().LastSeq()
	r.logger().Error("the journal may have lost a stream's last writes, so it skips the sequences that they could have had",
		"stream", s.current().Config().Name, "after_seq", last, "skipped", frames*maxFrameMessages)
	r.markDirty()
	r.node.saver.within(r.node.now, 0)
	return s.skipTo(last + frames*maxFrameMessages)
}

// resume starts a replica that has been replayed. damage is not nil if some of
// the journal was unreadable, and there is no telling whose records it held.
func (r *replica) resume(damage error) error {
	n, members := r.node, r.members()
	alone := len(members.Members) == 1 && members.soleVoter(r.id)
	switch {
	case !n.clustered() && !alone:
		return errors.New("the data directory belongs to a cluster, and the configuration has no cluster block")
	case r.blank() || r.Lost:
	case damage != nil && n.mesh.cluster != 0:
		// Even one that seems to be alone: what was lost may have brought it peers.
		r.lose(damage)
	case alone:
		// A single server may have been given another name.
		renamed := *members
		renamed.Members = []member{{ID: r.id, Node: n.opts.Name}}
		r.at.Membership = &renamed
		r.start()
	case members.find(r.id) != nil && members.find(r.id).Node != n.opts.Name:
		return fmt.Errorf("the data directory belongs to the node %q, and this one is named %q", members.find(r.id).Node, n.opts.Name)
	default:
		r.scrub.due = n.now
		r.start()
	}
	return nil
}
