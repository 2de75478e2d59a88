package jetstream

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

// errNotLeader says that nothing was done, so the request may go to whoever leads.
// It is told from other refusals by its address.
var errNotLeader = jsapi.ErrUnavailable.Withf(": the leader is changing")

var errLeadershipLost = jsapi.ErrUnavailable.Withf(": the leader lost its quorum before the write was confirmed, so it may or may not take effect")

// peering is the part of a Service that deals with other nodes. A single server
// has it too, with no mesh, and makes every call to itself.
type peering struct {
	mesh        *cluster.Mesh
	clusterName string
	tags        []string

	open       atomic.Bool // the server has no logins
	leaving    atomic.Bool
	wasCurrent atomic.Bool
	surveyed   atomic.Pointer[map[string]census]

	index    sync.Map // of *hosted, by group
	refused  sync.Map // has a key for each spell in which an offer was returned
	policies policies
	calls    calls
	remote   procedures
}

type nothing struct{}

// procedures is all that nodes ask of each other.
type procedures struct {
	propose  procedure[*catalog.Command, catalog.Result]
	catchUp  procedure[nothing, nothing]
	describe procedure[uint64, *jsapi.StreamInfo]
	list     procedure[[]uint64, []*jsapi.StreamInfo]
	groups   procedure[[]uint64, map[uint64]*jsapi.ClusterInfo]
	census   procedure[string, census]
	leaving  procedure[string, nothing]
	upload   procedure[uploadCall, restoreReply]
	stepDown procedure[*jsapi.Placement, nothing]
	remove   procedure[string, nothing]
}

func (s *Service) declareProcedures() {
	c := &s.calls
	c.service, c.last, c.open = s, rand.Uint64(), map[uint64]openCall{}
	c.handlers = map[string]func([]byte) ([]byte, *jsapi.Error){}
	s.remote = procedures{
		propose:  declare(c, "propose", s.proposeHere),
		catchUp:  declare(c, "catch_up", func(nothing) (nothing, *jsapi.Error) { return nothing{}, s.catchUp() }),
		describe: declare(c, "describe", s.describeHere),
		list:     declare(c, "list", s.listHere),
		leaving:  declare(c, "leaving", s.clearDoors),
		upload:   declare(c, "upload", s.openUpload).subscribing(),
		groups:   declare(c, "groups", s.groupsHere),
		census:   declare(c, "census", s.censusHere),
		remove:   declare(c, "remove", s.removeHere),
		stepDown: declare(c, "step_down", func(p *jsapi.Placement) (nothing, *jsapi.Error) { return s.stepDown(s.node.Catalog(), p) }),
	}
}

// replication carries the groups' frames over the mesh.
type replication struct{ *cluster.Mesh }

func (r replication) Send(node string, lane replica.Lane, frame []byte) {
	r.Mesh.Send(node, cluster.Lane(lane), cluster.Replication, frame)
}

// replicaEnd hides from the groups the nodes that have streams off.
type replicaEnd struct {
	*replica.Node
	mesh *cluster.Mesh
}

func (e replicaEnd) PeerUp(name string) {
	if slices.ContainsFunc(e.mesh.Nodes(), func(n cluster.Node) bool { return n.Name == name && n.Streams }) {
		e.Node.PeerUp(name)
	}
}

func (s *Service) transport() replica.Transport {
	if s.mesh == nil {
		return nil
	}
	return replication{s.mesh}
}

func (s *Service) joinMesh() {
	if s.mesh != nil {
		s.mesh.Register(cluster.Replication, replicaEnd{s.node, s.mesh})
		s.mesh.Register(cluster.Streams, &s.calls)
		s.mesh.RegisterCarrier(s)
		s.workers.start(s.keepUp)
	}
}

func (s *Service) clustered() bool { return s.mesh != nil }

func (s *Service) isUp(node string) bool {
	return slices.ContainsFunc(s.node.Peers(), func(p replica.Peer) bool { return p.Name == node && p.Up })
}

// catchUp returns once this node has acted on every change to the catalog that
// any client has seen confirmed.
func (s *Service) catchUp() *jsapi.Error {
	if !s.clustered() {
		return nil
	}
	err := s.persist(func() *jsapi.Error {
		if s.node.Catalog().Leader() == "" || wait(s, s.node.Catalog().Barrier) != nil {
			return errNotLeader
		}
		return nil
	})
	if err != nil {
		return s.noCatalog()
	}
	s.reconcile()
	return nil
}

// wait calls a method of a group and returns what it reports.
func wait(s *Service, start func(done func(error))) error {
	done := make(chan error, 1)
	start(func(err error) { done <- err })
	err, late := await(s, done)
	if late != nil {
		return late
	}
	return err
}

// noCatalog says why streams cannot be listed or changed.
func (s *Service) noCatalog() *jsapi.Error {
	members := s.members()
	if len(members) < 2 {
		return jsapi.ErrUnavailable.Withf(": no quorum: the cluster has not formed; it needs three nodes with streams on, and every configured route")
	}
	return s.noQuorum("the cluster", members)
}

// blameCatalog explains the end of a wait for the catalog's leader.
func (s *Service) blameCatalog(err *jsapi.Error) *jsapi.Error {
	if err == errNotLeader {
		return s.noCatalog()
	}
	return err
}

// noLeader says why the stream cannot be used.
func (h *hosted) noLeader() *jsapi.Error {
	return h.service.noQuorum("stream "+h.name, h.setup.Load().Nodes)
}

func (s *Service) noQuorum(what string, nodes []string) *jsapi.Error {
	down := slices.DeleteFunc(slices.Sorted(slices.Values(nodes)), s.isUp)
	if len(down) == 0 || 2*len(down) < len(nodes) {
		return jsapi.ErrUnavailable.Withf(": %s has no leader", what)
	}
	return jsapi.ErrUnavailable.Withf(": %s has no quorum: node %s cannot reach %s", what, s.name, strings.Join(down, ", "))
}

// describeHere returns the info of a stream that this node leads.
func (s *Service) describeHere(id uint64) (*jsapi.StreamInfo, *jsapi.Error) {
	h := s.byID(id)
	if h == nil || !h.serving.Load() {
		return nil, errNotLeader
	}
	if err := h.settle(); err != nil {
		return nil, err
	}
	h.awaitFeeds()
	h.awaitShedding()
	return h.info(), nil
}

// listHere returns the infos of those of the streams that this node leads.
func (s *Service) listHere(ids []uint64) (infos []*jsapi.StreamInfo, _ *jsapi.Error) {
	for _, id := range ids {
		if h := s.byID(id); h != nil && h.serving.Load() {
			infos = append(infos, h.info())
		}
	}
	return infos, nil
}

// infos describes streams of an account, each as its leader sees it. It leaves out those that have none.
func (a *account) infos(names []string) map[string]*jsapi.StreamInfo {
	var ids []uint64
	for _, name := range names {
		if h := a.stream([]byte(name)); h != nil {
			ids = append(ids, h.group.ID())
		}
	}
	found := map[string]*jsapi.StreamInfo{}
	for _, infos := range a.service.remote.list.everywhere(ids) {
		for _, info := range infos {
			found[info.Config.Name] = info
		}
	}
	return found
}

// clusterInfo describes a group as this node sees it.
func (s *Service) clusterInfo(id replica.GroupID, status replica.Status) *jsapi.ClusterInfo {
	if !s.clustered() {
		return &jsapi.ClusterInfo{Leader: s.name}
	}
	info := &jsapi.ClusterInfo{Name: s.clusterName, RaftGroup: strconv.FormatUint(id, 16), Leader: status.Leader, LeaderSince: status.Since.UTC()}
	for _, r := range status.Replicas {
		if r.Node != s.name {
			info.Replicas = append(info.Replicas, jsapi.PeerInfo{
				Name: r.Node, Peer: r.Node, Current: r.Current && !r.Offline, Offline: r.Offline, Active: r.Active, Lag: r.Lag,
			})
		}
	}
	return info
}

func (h *hosted) clusterInfo() *jsapi.ClusterInfo {
	status := h.group.Status()
	if h.serving.Load() {
		status.Leader = h.service.name // also while it hands over
	}
	return h.service.clusterInfo(h.group.ID(), status)
}

// consumerCluster describes where a consumer is kept. One that asks for a single
// replica, or is not in the log, lists only the leader.
func (h *hosted) consumerCluster(single bool) *jsapi.ClusterInfo {
	if !h.service.clustered() {
		return nil
	}
	info := h.clusterInfo()
	if single {
		info.Replicas = nil
	}
	return info
}

// handOverPatience bounds a hand-over, which takes a few round trips when the others are well.
const handOverPatience = 5 * time.Second

// HandOver gives away the lead of every stream that another node can take, and
// returns when nothing that was sent to this node is left unanswered.
func (s *Service) HandOver() {
	if !s.clustered() {
		return
	}
	s.leaving.Store(true)
	ctx, cancel := context.WithTimeout(s.life, handOverPatience)
	defer cancel()
	if err := s.node.HandOver(ctx); err != nil {
		s.log.Warn("could not hand over every stream", "error", err)
	}
	s.remote.leaving.everywhere(s.name)
	for deadline := time.Now().Add(time.Second); s.queue.requests.Load() > 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
}

// BeginHandOver is HandOver without the wait.
func (s *Service) BeginHandOver() { s.workers.start(s.HandOver) }

// clearDoors returns when this node has taken back what it offered to one that is leaving.
func (s *Service) clearDoors(leaver string) (nothing, *jsapi.Error) {
	s.workers.start(func() { s.survey() }) // so that no new stream is placed there
	deadline := time.Now().Add(time.Second)
	for _, h := range s.hostedStreams() {
		for !h.door.clearOf(leaver) && time.Now().Before(deadline) {
			time.Sleep(time.Millisecond)
		}
	}
	return nothing{}, nil
}

// Meta describes the group that keeps the catalog, whose members are the cluster's nodes. It is nil on a single server.
func (s *Service) Meta() *jsapi.ClusterInfo {
	if !s.clustered() {
		return nil
	}
	return s.clusterInfo(replica.CatalogID, s.node.Catalog().Status())
}
