// Package replica hosts a node's Raft groups: one for the catalog and one for
// each stream. It joins a state machine to its log and its files, and keeps the
// replicas of a group alike. A single server runs the same code with one voter
// in each group.
//
// All Raft state belongs to one goroutine, the loop, which never waits for a
// disk or a socket. It hands slow work to a few workers as jobs, and a job's
// result comes back as an event. The loop reads the clock and random numbers
// through the Node, so a test can stand in for the goroutines and replay a
// whole cluster from a seed.
//
// Every callback runs on the loop. It may call any method of this package
// except HandOver and Close, and it must not block.
//
// docs/replication.md has the protocols and the arguments for them.
package replica

import "errors"

var (
	// ErrNotLeader means that nothing was done, so the request may go to the leader.
	ErrNotLeader = errors.New("this node does not lead the group")
	// ErrLeadershipLost means that a proposal was logged, and the next leader may or may not apply it.
	ErrLeadershipLost = errors.New("leadership was lost before the write was confirmed")
	// ErrNoQuorum means that too few of the group's replicas answered.
	ErrNoQuorum = errors.New("too few replicas are reachable to form a quorum")
	// ErrNoSuccessor means that no other replica is whole and current, or not the one asked for.
	ErrNoSuccessor = errors.New("no suitable replica can take the lead")
	// ErrUnknownNode means that the cluster has no such member.
	ErrUnknownNode = errors.New("the node is not a member of the cluster")
	// ErrClosed means that the group was deleted or the node has stopped.
	ErrClosed = errors.New("the group is closed")
)
