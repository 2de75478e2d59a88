package replica

import (
	"encoding/json"
	"errors"
	"slices"

	pb "go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"
)

type member struct {
	ID      uint64 `json:"id"`
	Node    string `json:"node"`
	Learner bool   `json:"learner,omitempty"`
}

// membership says who is in a group. A node has one member at most. A value never changes.
type membership struct {
	// Epoch rises when a group is restarted by force. Replicas of different epochs
	// have different logs, and never speak Raft to each other.
	Epoch uint64 `json:"epoch,omitempty"`
	// Index is that of the entry that made it.
	Index   uint64   `json:"index"`
	Members []member `json:"members"`
	// Barred lists the runs of nodes that were removed from the cluster while they were up.
	Barred []uint64 `json:"barred,omitempty"`
}

func quorum(voters int) int { return voters/2 + 1 }

func (m *membership) first(match func(member) bool) *member {
	if i := slices.IndexFunc(m.Members, match); i >= 0 {
		return &m.Members[i]
	}
	return nil
}

func (m *membership) find(id uint64) *member {
	return m.first(func(x member) bool { return x.ID == id })
}

func (m *membership) on(node string) *member {
	return m.first(func(x member) bool { return x.Node == node })
}

func (m *membership) nodes() []string {
	nodes := make([]string, len(m.Members))
	for i, x := range m.Members {
		nodes[i] = x.Node
	}
	return nodes
}

// voters counts those that match, or all if match is nil.
func (m *membership) voters(match func(member) bool) (n int) {
	for _, x := range m.Members {
		if !x.Learner && (match == nil || match(x)) {
			n++
		}
	}
	return n
}

func (m *membership) hasQuorum(match func(member) bool) bool {
	return m.voters(match) >= quorum(m.voters(nil))
}

func (m *membership) votes(id uint64) bool {
	x := m.find(id)
	return x != nil && !x.Learner
}

func (m *membership) soleVoter(id uint64) bool { return m.votes(id) && m.voters(nil) == 1 }

func (m *membership) confState() *pb.ConfState {
	conf := &pb.ConfState{AutoLeave: new(false)}
	for _, x := range m.Members {
		if x.Learner {
			conf.Learners = append(conf.Learners, x.ID)
		} else {
			conf.Voters = append(conf.Voters, x.ID)
		}
	}
	return conf
}

// change is one step from a membership to the next.
type change struct {
	kind   pb.ConfChangeType
	member member
}

func (m *membership) with(c change) *membership {
	next := *m
	next.Members = slices.DeleteFunc(slices.Clone(m.Members), func(x member) bool { return x.ID == c.member.ID })
	if c.kind != pb.ConfChangeRemoveNode {
		c.member.Learner = c.kind == pb.ConfChangeAddLearnerNode
		next.Members = append(next.Members, c.member)
	}
	return &next
}

// encode puts the whole of the next membership in the entry, beside Raft's change.
func (c change) encode(next *membership) *pb.ConfChangeV2 {
	return &pb.ConfChangeV2{
		Changes: []*pb.ConfChangeSingle{{Type: c.kind.Enum(), NodeId: new(c.member.ID)}},
		Context: mustJSON(next),
	}
}

func decodeChange(e *pb.Entry) (*pb.ConfChangeV2, *membership, error) {
	change, next := new(pb.ConfChangeV2), new(membership)
	if err := proto.Unmarshal(e.Data, change); err != nil {
		return nil, nil, err
	}
	if err := json.Unmarshal(change.Context, next); err != nil {
		return nil, nil, err
	}
	if len(change.Changes) != 1 || next.voters(nil) == 0 {
		return nil, nil, errors.New("not a valid change of members")
	}
	next.Index = e.GetIndex()
	return change, next, nil
}

// standing is what a leader knows of a member.
type standing struct {
	up      bool // its node answers
	gone    bool // its node says that it no longer exists
	flawed  bool
	current bool // it is up and has nearly all of the log
}

// situation is what a leader decides on.
type situation struct {
	self     uint64
	wanted   []string
	joiners  map[string]uint64 // blank replicas, by node
	standing func(member) standing
	// verified reports whether the leader's own copy is known to be whole. It is
	// asked only when another is about to be given up for it.
	verified func() bool
}

// next returns the change that brings the members nearer to those wanted. A
// removal of the leader itself means that it should hand over first.
//
// New members come in as learners and vote once they are current, and a sound
// member leaves only when its successors vote, so no step costs a quorum.
func (m *membership) next(s situation) (change, bool) {
	wanted := func(x member) bool { return slices.Contains(s.wanted, x.Node) }
	if x := m.first(func(x member) bool { return s.standing(x).gone || x.Learner && !wanted(x) }); x != nil {
		return change{pb.ConfChangeRemoveNode, *x}, true
	}
	if x := m.first(func(x member) bool { return x.Learner && s.standing(x).current }); x != nil {
		return change{pb.ConfChangeAddNode, *x}, true
	}
	for _, node := range s.wanted {
		if id := s.joiners[node]; id != 0 && m.on(node) == nil {
			return change{pb.ConfChangeAddLearnerNode, member{ID: id, Node: node}}, true
		}
	}
	if m.voters(wanted) < len(s.wanted) {
		return change{}, false
	}
	current := func(x member) bool { return s.standing(x).current }
	removable := func(x member) bool { return m.with(change{pb.ConfChangeRemoveNode, x}).hasQuorum(current) }
	for _, choose := range []func(member) bool{
		func(x member) bool { return !wanted(x) && !s.standing(x).up },
		func(x member) bool { return !wanted(x) && x.ID != s.self },
		func(x member) bool { return !wanted(x) },
		func(x member) bool { return s.standing(x).flawed && x.ID != s.self && removable(x) && s.verified() },
	} {
		if x := m.first(func(x member) bool { return choose(x) && removable(x) }); x != nil {
			return change{pb.ConfChangeRemoveNode, *x}, true
		}
	}
	return change{}, false
}
