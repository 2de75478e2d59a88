package jetstream

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

// clusterEndpoints is the part of the API that manages replicas and nodes.
var clusterEndpoints = map[string]*endpoint{
	"STREAM.LEADER.STEPDOWN":   {kind: "stream_leader_stepdown", names: 1, atLeader: true, logged: true, audited: true, run: inCluster(stepDownStream)},
	"CONSUMER.LEADER.STEPDOWN": {kind: "consumer_leader_stepdown", names: 2, atLeader: true, logged: true, audited: true, run: inCluster(stepDownConsumer)},
	"STREAM.PEER.REMOVE":       {kind: "stream_remove_peer", names: 1, audited: true, run: inCluster(replacePeer)},
	"STREAM.PEER.EVACUATE":     {kind: "stream_evacuate_peer", names: 1, audited: true, run: inCluster(replacePeer)},
	"STREAM.CANCEL_MOVE":       {kind: "stream_cancel_move", names: 1, atLeader: true, audited: true, run: inCluster(cancelMove)},
	"CONSUMER.PEER.REMOVE":     {kind: "consumer_remove_peer", names: 2, run: inCluster(moveConsumer)},
	"CONSUMER.PEER.EVACUATE":   {kind: "consumer_evacuate_peer", names: 2, run: inCluster(moveConsumer)},

	"META.LEADER.STEPDOWN": {kind: "meta_leader_stepdown", operator: true, audited: true, run: inCluster(stepDownMeta)},
	"SERVER.REMOVE":        {kind: "meta_server_remove", operator: true, audited: true, run: inCluster(removeServer)},
	"SERVER.EVACUATE":      {kind: "meta_server_evacuate", operator: true, audited: true, run: inCluster(evacuateServer)},
	"META.RESCUE":          {kind: "meta_rescue", operator: true, audited: true, withoutQuorum: true, run: inCluster(rescue)},
	jsapi.ClusterStatusAPI: {kind: "cluster_status", withoutQuorum: true, run: inCluster(clusterStatus)},
}

// inCluster is handle for a request that a single server refuses.
func inCluster[In, Out any](f func(*request, *In) (Out, *jsapi.Error)) func(*request) ([]byte, *jsapi.Error) {
	return handle(func(r *request, in *In) (none Out, _ *jsapi.Error) {
		if !r.service.clustered() {
			return none, jsapi.ErrClusterRequired
		}
		return f(r, in)
	})
}

// operates reports whether the account's clients may manage the cluster. With no
// logins nobody can enter the system account, and every client has the same rights.
func (a *account) operates() bool {
	return a.bus.Load() == a.service.broker.SystemAccount() || a.service.open.Load() && a.enabled()
}

type stepDownRequest struct {
	Placement *jsapi.Placement `json:"placement"`
}

// stepper is a group as far as handing it over goes.
type stepper interface {
	Status() replica.Status
	StepDown(preferred string, done func(error))
}

// successorPatience is how long a step-down waits for a replica that can take over.
const successorPatience = time.Second

// stepDown hands over a group that this node leads, to a node that suits the placement.
func (s *Service) stepDown(group stepper, p *jsapi.Placement) (nothing, *jsapi.Error) {
	successors := []string{""}
	if p != nil && (p.Preferred != "" || len(p.Tags) > 0 || p.Cluster != "" && p.Cluster != s.clusterName) {
		successors = nil
		for _, n := range s.site(jsapi.FileStorage).Nodes {
			if n.Name != s.name && n.Tagged(p) && cmp.Or(p.Preferred, n.Name) == n.Name && cmp.Or(p.Cluster, s.clusterName) == s.clusterName {
				successors = append(successors, n.Name)
			}
		}
	}
	// After an election, or a moment's silence of its node, a replica counts as behind until it next answers.
	for deadline := time.Now().Add(successorPatience); len(successors) > 0 && time.Now().Before(deadline); time.Sleep(doorRetry) {
		for _, to := range successors {
			switch err := wait(s, func(done func(error)) { group.StepDown(to, done) }); {
			case err == nil:
				return nothing{}, nil
			case !errors.Is(err, replica.ErrNoSuccessor):
				return nothing{}, failure(err)
			}
		}
	}
	return nothing{}, jsapi.ErrNoPlacement.Withf("no suitable peers for placement: no other replica is current, and among those asked for")
}

func stepDownStream(r *request, in *stepDownRequest) (success, *jsapi.Error) {
	_, err := r.service.stepDown(r.host.group, in.Placement)
	return success{true}, err
}

// stepDownConsumer moves the stream's lead, which is also that of its consumers.
func stepDownConsumer(r *request, in *stepDownRequest) (success, *jsapi.Error) {
	if _, err := r.shell(); err != nil {
		return success{}, err
	}
	return stepDownStream(r, in)
}

func stepDownMeta(r *request, in *stepDownRequest) (success, *jsapi.Error) {
	_, err := r.service.remote.stepDown.atLeader(r.service.node.Catalog(), in.Placement)
	return success{true}, r.service.blameCatalog(err)
}

type peerRequest struct {
	Peer string `json:"peer"`
	ID   string `json:"peer_id"` // a node's id is its name
}

func (in *peerRequest) node() (string, *jsapi.Error) {
	if name := cmp.Or(in.ID, in.Peer); name != "" {
		return name, nil
	}
	return "", jsapi.ErrBadRequest.Withf(": no peer is named")
}

// replacePeer moves one replica to another node. The old one votes until the new one is whole.
func replacePeer(r *request, in *peerRequest) (success, *jsapi.Error) {
	node, err := in.node()
	entry := r.entry()
	if err != nil || entry == nil {
		return success{}, cmp.Or(err, jsapi.ErrStreamNotFound)
	}
	if err = r.service.propose(moveOff(entry, node, false)).Err; err != nil && err.Is(jsapi.ErrNoPlacement) {
		err = jsapi.ErrPeerRemap.Withf(", and the peer stays: %s", err.Description)
	}
	return success{true}, err
}

// moveOff replaces a stream's replica on a node. With short, it may be left with fewer than it asks for.
func moveOff(entry *catalog.Stream, node string, short bool) *catalog.Command {
	return &catalog.Command{Op: catalog.Move, Stream: catalog.Stream{ID: entry.ID, Config: entry.Config}, Avoid: node, Short: short}
}

func moveConsumer(*request, *peerRequest) (success, *jsapi.Error) {
	return success{}, jsapi.ErrBadRequest.Withf(": a consumer is kept with its stream, so move the stream's peer")
}

func cancelMove(r *request, _ *noBody) (*jsapi.StreamInfo, *jsapi.Error) {
	entry, members := r.host.setup.Load(), r.host.group.Status().Replicas
	unsettled := func(m replica.ReplicaStatus) bool { return m.Learner || !slices.Contains(entry.Nodes, m.Node) }
	if len(members) == len(entry.Nodes) && !slices.ContainsFunc(members, unsettled) {
		return nil, jsapi.ErrNoMove
	}
	if err := r.service.propose(&catalog.Command{Op: catalog.Revert, Stream: catalog.Stream{ID: entry.ID}}).Err; err != nil {
		return nil, err
	}
	return r.describe()
}

// streamsOn returns the streams that are placed on a member of the cluster.
func (s *Service) streamsOn(in *peerRequest) (node string, streams []*catalog.Stream, err *jsapi.Error) {
	if node, err = in.node(); err != nil {
		return "", nil, err
	}
	if !slices.Contains(s.members(), node) {
		return "", nil, jsapi.ErrServerNotMember
	}
	all := readCatalog(s, func(c *catalog.State) []*catalog.Stream { return slices.Collect(c.All()) })
	return node, slices.DeleteFunc(all, func(st *catalog.Stream) bool { return !slices.Contains(st.Nodes, node) }), nil
}

func evacuateServer(r *request, in *peerRequest) (success, *jsapi.Error) {
	node, streams, err := r.service.streamsOn(in)
	if err != nil {
		return success{}, err
	}
	if err := soleCopies(node, streams); err != nil && !r.service.isUp(node) {
		return success{}, err
	}
	var commands []*catalog.Command
	for _, entry := range streams {
		commands = append(commands, moveOff(entry, node, false))
	}
	if failed, err := r.service.proposeAll(commands); err != nil {
		return success{}, jsapi.ErrPeerRemap.Withf(" for %d of %d streams, which stay on %s: %s", failed, len(streams), node, err.Description)
	}
	return success{true}, nil
}

// soleCopies refuses to give up a node that has the only replica of some stream.
func soleCopies(node string, streams []*catalog.Stream) *jsapi.Error {
	var names []string
	for _, st := range streams {
		if len(st.Nodes) == 1 {
			names = append(names, st.Account+"/"+st.Config.Name)
		}
	}
	if slices.Sort(names); len(names) == 0 {
		return nil
	}
	return jsapi.ErrPeerRemap.Withf(": %s has the only replica of %.2000s; evacuate it while it runs, or delete those streams", node, strings.Join(names, ", "))
}

// removeServer takes a node out for good. The catalog's leader then replaces its replicas.
func removeServer(r *request, in *peerRequest) (success, *jsapi.Error) {
	s := r.service
	node, streams, err := s.streamsOn(in)
	if err = cmp.Or(err, soleCopies(node, streams)); err != nil {
		return success{}, err
	}
	if _, err := s.remote.remove.atLeader(s.node.Catalog(), node); err != nil {
		return success{}, s.blameCatalog(err)
	}
	var commands []*catalog.Command
	for _, entry := range streams {
		commands = append(commands, moveOff(entry, node, true))
	}
	_, _ = s.proposeAll(commands) // what fails here is made up for by mend
	s.announceToOperators("SERVER.REMOVED", advisory{Type: advisoryType + "server_removed", Server: node, ServerID: node, Cluster: s.clusterName})
	return success{true}, nil
}

func (s *Service) removeHere(node string) (nothing, *jsapi.Error) {
	switch err := wait(s, func(done func(error)) { s.node.Catalog().RemoveNode(node, done) }); {
	case errors.Is(err, replica.ErrUnknownNode):
		return nothing{}, jsapi.ErrServerNotMember
	case err != nil:
		return nothing{}, failure(err)
	}
	return nothing{}, nil
}

type rescueRequest struct {
	// QuorumNeeded is how many nodes the operator expects to be left.
	QuorumNeeded int `json:"quorum_needed"`
}

type rescueReply struct {
	Server     string `json:"server"`
	ServerID   string `json:"server_id"`
	PrevQuorum int    `json:"prev_quorum"`
	NewQuorum  int    `json:"new_quorum"`
}

// rescue restarts the groups that have lost their quorum, from the nodes that are up.
func rescue(r *request, in *rescueRequest) (*rescueReply, *jsapi.Error) {
	s := r.service
	up, before := s.survey(), len(s.members())/2+1
	switch {
	case in.QuorumNeeded < 1:
		return nil, jsapi.ErrRescue.Withf("quorum_needed must be at least 1")
	case len(up) < in.QuorumNeeded:
		return nil, jsapi.ErrRescue.Withf("%d nodes are asked for, and only %s can be reached", in.QuorumNeeded, strings.Join(slices.Sorted(maps.Keys(up)), ", "))
	case s.node.Catalog().Leader() != "" && !slices.ContainsFunc(s.hostedStreams(), func(h *hosted) bool { return h.group.Leader() == "" }):
		return nil, jsapi.ErrRescue.Withf("the cluster and all its streams have a leader")
	}
	s.node.Recover()
	for deadline := time.Now().Add(holdLimit); s.node.Catalog().Leader() == "" && time.Now().Before(deadline); {
		time.Sleep(doorRetry)
	}
	replyOf := func(node string) *rescueReply { return &rescueReply{node, up[node].ID, before, len(up)/2 + 1} }
	r.answered = func() { // tools wait to hear from each node
		out := s.broker.NewBatch()
		defer out.Close()
		for node := range up {
			if node != s.name {
				r.account.respond(out, r.endpoint, []byte(r.reply), mustJSON(replyOf(node)), nil)
			}
		}
	}
	return replyOf(s.name), nil
}

// clusterStatus describes the nodes, and the streams that the caller's account may know of.
func clusterStatus(r *request, _ *noBody) (*jsapi.ClusterStatus, *jsapi.Error) {
	s := r.service
	status := &jsapi.ClusterStatus{Name: s.clusterName, Leader: s.node.Catalog().Leader(), Streams: []jsapi.StreamStatus{}}
	var ids []uint64
	streams := slices.DeleteFunc(s.hostedStreams(), func(h *hosted) bool { return h.account != r.account && !r.account.operates() })
	for _, h := range streams {
		ids = append(ids, h.group.ID())
	}
	led := map[uint64]*jsapi.ClusterInfo{}
	for _, groups := range s.remote.groups.everywhere(ids) {
		maps.Copy(led, groups)
	}
	for _, h := range streams {
		status.Streams = append(status.Streams, h.status(led[h.group.ID()]))
	}
	slices.SortFunc(status.Streams, func(a, b jsapi.StreamStatus) int {
		return cmp.Or(cmp.Compare(a.Account, b.Account), cmp.Compare(a.Name, b.Name))
	})
	up := s.survey()
	for _, name := range slices.Compact(slices.Sorted(slices.Values(append(s.members(), slices.Collect(maps.Keys(up))...)))) {
		census, online := up[name]
		status.Nodes = append(status.Nodes, jsapi.NodeStatus{Name: name, Online: online, Stopping: census.Leaving, Tags: census.Tags})
	}
	status.Tally()
	if status.Leader == "" {
		status.Problem = s.noCatalog().Description
	}
	return status, nil
}

// status describes a stream from what its leader says, or from the catalog if it has none.
func (h *hosted) status(led *jsapi.ClusterInfo) jsapi.StreamStatus {
	entry := h.setup.Load()
	status := jsapi.StreamStatus{Account: h.account.name, Name: h.name, Wanted: entry.Config.Replicas}
	if led != nil {
		status.Leader, status.Replicas = led.Leader, led.Replicas
		return status
	}
	for _, node := range slices.Sorted(slices.Values(entry.Nodes)) {
		status.Replicas = append(status.Replicas, jsapi.PeerInfo{Name: node, Peer: node, Offline: !h.service.isUp(node)})
	}
	return status
}

// groupsHere describes those of the groups that this node leads.
func (s *Service) groupsHere(ids []uint64) (map[uint64]*jsapi.ClusterInfo, *jsapi.Error) {
	led := map[uint64]*jsapi.ClusterInfo{}
	for _, id := range ids {
		if h := s.byID(id); h != nil && h.group.Leading() {
			led[id] = h.clusterInfo()
		}
	}
	return led, nil
}
