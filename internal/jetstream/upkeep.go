package jetstream

import (
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

const (
	upkeepEvery = 500 * time.Millisecond
	// tombstoneLife is far longer than a node takes to make a deletion durable.
	tombstoneLife = time.Minute
)

// upkeep is what a node of a cluster does by the clock. One goroutine owns it.
type upkeep struct {
	*Service
	mendedFor []catalog.Node // the members when placements were last put right
	buried    []uint64       // the tombstones as of buriedAt
	buriedAt  time.Time
	lost      map[*hosted]bool // those whose loss of quorum was noticed
}

func (s *Service) keepUp() {
	u := upkeep{Service: s, lost: map[*hosted]bool{}}
	tick := time.NewTicker(upkeepEvery)
	defer tick.Stop()
	for {
		select {
		case <-s.life.Done():
			return
		case <-tick.C:
		}
		streams := s.hostedStreams()
		u.weigh(streams, s.survey())
		u.watchQuorums(streams)
		u.claim(streams)
		if s.node.Catalog().Leading() {
			u.mend(streams)
			u.forget()
		} else {
			u.mendedFor = nil
		}
	}
}

// claim records where the streams are that this node had as a single server.
func (u *upkeep) claim(streams []*hosted) {
	var commands []*catalog.Command
	for _, h := range streams {
		if entry := h.setup.Load(); len(entry.Nodes) == 0 && h.group.Leading() && u.node.Catalog().Leader() != "" {
			c := moveOff(entry.Stream, "", true)
			c.Stream.Nodes = []string{u.name}
			commands = append(commands, c)
		}
	}
	_, _ = u.proposeAll(commands) // the next turn tries again
}

// mend replaces replicas on nodes that have left the cluster, and fills up streams
// that have too few. It has work only when nodes have come or gone.
func (u *upkeep) mend(streams []*hosted) {
	nodes := u.site(jsapi.FileStorage).Nodes
	if slices.EqualFunc(nodes, u.mendedFor, func(a, b catalog.Node) bool { return a.Name == b.Name && a.Run == b.Run }) {
		return
	}
	members := u.members()
	// A node with a new disk is briefly no member, but it is up.
	left := func(node string) bool { return !slices.Contains(members, node) && !u.isUp(node) }
	var commands []*catalog.Command
	for _, h := range streams {
		entry := h.setup.Load().Stream
		gone := slices.DeleteFunc(slices.Clone(entry.Nodes), func(node string) bool { return !left(node) })
		if len(gone) == len(entry.Nodes) {
			continue // there is nothing to copy from, and its nodes may yet return
		}
		if len(gone) == 0 && len(entry.Nodes) < entry.Config.Replicas {
			gone = []string{""}
		}
		for _, node := range gone {
			commands = append(commands, moveOff(entry, node, true))
		}
	}
	if _, err := u.proposeAll(commands); err == nil {
		u.mendedFor = nodes
	}
}

// forget drops tombstones that every member has long since acted on.
func (u *upkeep) forget() {
	if time.Since(u.buriedAt) < tombstoneLife {
		return
	}
	ids := u.buried
	u.buriedAt, u.buried = time.Now(), nil
	tombstones := readCatalog(u.Service, (*catalog.State).Tombstones)
	if len(tombstones) == 0 {
		return
	}
	answers := u.remote.catchUp.everywhere(nothing{})
	if slices.ContainsFunc(u.members(), func(node string) bool { _, ok := answers[node]; return !ok }) {
		return
	}
	if u.buried = tombstones; len(ids) > 0 {
		u.propose(&catalog.Command{Op: catalog.Forget, IDs: ids})
	}
}

// watchQuorums announces, from one node, each stream that has had no leader for a while.
func (u *upkeep) watchQuorums(streams []*hosted) {
	lost := map[*hosted]bool{}
	for _, h := range streams {
		if !h.door.abandoned() || !h.account.enabled() {
			continue
		}
		if lost[h] = true; !u.lost[h] && u.speaksFor(h) {
			u.log.Warn("a stream has no leader", "account", h.account.name, "stream", h.name, "reason", h.noLeader().Description)
			h.announceGroup("QUORUM_LOST", "quorum_lost", advisory{Replicas: h.status(nil).Replicas})
		}
	}
	u.lost = lost
}

// speaksFor reports whether this node is the first of the stream's that is up or, if none is, the first of all.
func (u *upkeep) speaksFor(h *hosted) bool {
	nodes := append(slices.Clone(h.setup.Load().Nodes), u.members()...)
	first := slices.IndexFunc(nodes, u.isUp)
	return first < 0 || nodes[first] == u.name
}

// announceGroup publishes an advisory for a stream, and for each of its consumers, which share its leader.
func (h *hosted) announceGroup(event, kind string, a advisory) {
	a.Account = h.account.name
	st := h.lock()
	defer h.unlock()
	for _, name := range st.ConsumerNames() {
		h.notify("CONSUMER."+event, "consumer_"+kind, name, a)
	}
	a.Type, a.Stream = advisoryType+"stream_"+kind, h.name
	h.notices = append(h.notices, notice{advisoryPrefix + "STREAM." + event + "." + h.name, a})
}

// leaderChanged is called by a group.
func (s *Service) leaderChanged(id replica.GroupID) {
	h := s.byID(id)
	if h != nil {
		h.door.ring()
	}
	switch {
	case !s.clustered():
	case h != nil && h.group.Leader() == s.name && h.account.enabled():
		s.workers.start(func() {
			h.announceGroup("LEADER_ELECTED", "leader_elected", advisory{Leader: s.name, Replicas: h.clusterInfo().Replicas})
		})
	case id == replica.CatalogID && s.node.Catalog().Leader() == s.name:
		s.workers.start(func() {
			s.announceToOperators("DOMAIN.LEADER_ELECTED", advisory{
				Type: advisoryType + "domain_leader_elected", Leader: s.name, Cluster: s.clusterName, Replicas: s.Meta().Replicas,
			})
		})
	}
}

func (s *Service) announceToOperators(event string, about advisory) {
	for _, a := range s.allAccounts() {
		if a.config.Load() != nil && a.operates() {
			a.announce(notice{advisoryPrefix + event, about})
		}
	}
}

// maxProposing is how many of a list of commands are under way at once.
const maxProposing = 64

// proposeAll commits commands in any order. It returns how many failed, and why one did.
func (s *Service) proposeAll(commands []*catalog.Command) (failed int, why *jsapi.Error) {
	var mu sync.Mutex
	for some := range slices.Chunk(commands, maxProposing) {
		var all sync.WaitGroup
		for _, c := range some {
			all.Go(func() {
				// What is gone, or has moved, needs no moving.
				if err := s.propose(c).Err; err != nil && !err.Is(jsapi.ErrStreamNotFound) && !err.Is(jsapi.ErrPeerNotMember) {
					mu.Lock()
					defer mu.Unlock()
					failed, why = failed+1, err
				}
			})
		}
		all.Wait()
	}
	return failed, why
}
