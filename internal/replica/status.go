package replica

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// Status describes a group as this node sees it, a tick ago at most.
type Status struct {
	Leader string
	// Since is when this node became the leader, if it is.
	Since time.Time
	// Replicas lists the members by name, this node's among them. It is empty on a node that has none.
	Replicas []ReplicaStatus
}

// ReplicaStatus describes one member. Only the leader knows Current, Damaged and Lag.
type ReplicaStatus struct {
	Node    string
	Learner bool
	Offline bool
	// Current says that it votes, is whole, and has nearly all of the log, so that it could lead.
	Current bool
	Damaged bool
	Lag     uint64 // in entries, each a batch of commands
	// Active is how long ago its node was last heard.
	Active time.Duration
}

// Status describes the group. It does not block.
func (g *group) Status() Status {
	published := g.status.Load()
	if published == nil {
		return Status{}
	}
	status := *published
	status.Replicas = slices.Clone(status.Replicas)
	for _, p := range g.node.Peers() {
		if i := slices.IndexFunc(status.Replicas, func(r ReplicaStatus) bool { return r.Node == p.Name }); i >= 0 {
			status.Replicas[i].Active, status.Replicas[i].Offline = p.Active, !p.Up
		}
	}
	return status
}

func (g *group) publishStatus() {
	status := &Status{Leader: g.Leader()}
	if r := g.rep; r != nil {
		status.Since = r.since
		for _, m := range r.members().Members {
			replica := ReplicaStatus{Node: m.Node, Learner: m.Learner, Offline: !r.reachable(m)}
			if r.leads() {
				s := r.standing(m)
				replica.Damaged = s.flawed || s.gone
				replica.Current = s.current && !m.Learner && !s.flawed
				if m.ID != r.id {
					replica.Lag = r.hard.Commit - min(r.hard.Commit, r.progress(m.ID).Match)
				}
			}
			status.Replicas = append(status.Replicas, replica)
		}
		slices.SortFunc(status.Replicas, func(a, b ReplicaStatus) int { return strings.Compare(a.Node, b.Node) })
	}
	g.status.Store(status)
}

// Peer is a node that this one has known during this run.
type Peer struct {
	Name string
	// Run names the node's process, for [Spec.Founder].
	Run uint64
	// Up says that it belongs to the cluster and answers.
	Up bool
	// Active is how long ago it was last heard.
	Active time.Duration

	lastHeard *atomic.Int64
}

// Peers lists this node, and then the others by name. The cluster's members,
// whether or not they have been heard from, are the replicas of the catalog.
func (n *Node) Peers() []Peer {
	n.mu.Lock()
	peers := append([]Peer{{Name: n.opts.Name, Run: n.run, Up: true}}, n.peerList...)
	n.mu.Unlock()
	for i := 1; i < len(peers); i++ {
		peers[i].Active = max(0, n.clock().Sub(time.Unix(0, peers[i].lastHeard.Load())))
	}
	return peers
}

func (n *Node) publishPeers() {
	var peers []Peer
	for _, p := range n.mesh.peers {
		if p.run != 0 {
			peers = append(peers, Peer{Name: p.name, Run: p.run, Up: p.up, lastHeard: p.lastHeard})
		}
	}
	n.mu.Lock()
	n.peerList = peers
	n.mu.Unlock()
}

type counters struct {
	checkpoints, snapshots, damage, elections atomic.Uint64
	diskErr                                   atomic.Pointer[error]
}

// Stats are a node's figures. The counts start at 0 with the process.
type Stats struct {
	// PendingBytes have been accepted and not yet applied.
	PendingBytes int64
	Checkpoints  uint64
	// Snapshots counts those installed here, and Elections those won here by replicas that have peers.
	Snapshots, Elections uint64
	// Damage counts the damaged spots and replicas found, repaired or not.
	Damage uint64
}

// Stats returns the node's figures.
func (n *Node) Stats() Stats {
	c := &n.counters
	return Stats{
		PendingBytes: n.flow.pending.Load(), Checkpoints: c.checkpoints.Load(),
		Snapshots: c.snapshots.Load(), Elections: c.elections.Load(), Damage: c.damage.Load(),
	}
}

// Err returns what keeps this node from storing or replicating, or nil.
func (n *Node) Err() error {
	n.mu.Lock()
	err := errors.Join(n.trouble, n.store.Err())
	n.mu.Unlock()
	if disk := n.counters.diskErr.Load(); disk != nil {
		return errors.Join(err, *disk)
	}
	return err
}

func (n *Node) setTrouble(err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.trouble = err
}

func groupName(id GroupID) string {
	if id == CatalogID {
		return "catalog"
	}
	return strconv.FormatUint(id, 16)
}

// DiskFree returns how many bytes are left on the node's disk.
func (n *Node) DiskFree() (int64, error) { return n.store.Free() }
