package jetstream

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

// census is what a node tells the others of its room and its load. They ask at each
// turn of their upkeep, so quotas that span nodes are enforced that much late.
type census struct {
	ID       string           `json:"id"`
	Tags     []string         `json:"tags,omitempty"`
	Leaving  bool             `json:"leaving,omitempty"`
	Limit    catalog.Bytes    `json:"limit"`
	Stored   catalog.Bytes    `json:"stored"`
	Accounts map[string]share `json:"accounts,omitempty"`
}

// share is what an account has in the streams that one node leads, counting every replica.
type share struct {
	Stored    catalog.Bytes `json:"stored"`
	Consumers int           `json:"consumers,omitempty"`
}

var storages = [...]jsapi.Storage{jsapi.FileStorage, jsapi.MemoryStorage}

// censusHere counts the consumers of the named account alone, since that takes a look at each stream.
func (s *Service) censusHere(account string) (census, *jsapi.Error) {
	c := census{ID: s.broker.Info().ServerID, Tags: s.tags, Leaving: s.leaving.Load(), Accounts: map[string]share{}}
	for _, kind := range storages {
		c.Limit[kind], c.Stored[kind] = s.usage[kind].limit.Load(), s.usage[kind].stored.Load()
	}
	for _, a := range s.allAccounts() {
		var part share
		if a.name == account {
			part.Consumers = a.consumers()
		}
		for _, kind := range storages {
			part.Stored[kind] = a.usage[kind].stored.Load()
		}
		if part != (share{}) {
			c.Accounts[a.name] = part
		}
	}
	return c, nil
}

// survey asks every node that is up for its census, and takes note of the answers.
func (s *Service) survey() map[string]census { return s.surveyFor("") }

func (s *Service) surveyFor(account string) map[string]census {
	nodes := s.remote.census.everywhere(account)
	s.surveyed.Store(&nodes)
	for _, a := range s.allAccounts() {
		for _, kind := range storages {
			var elsewhere int64
			for name, c := range nodes {
				if name != s.name {
					elsewhere += c.Accounts[a.name].Stored[kind]
				}
			}
			a.usage[kind].elsewhere.Store(elsewhere)
		}
	}
	return nodes
}

// weigh counts the replicas that this node only follows, and marks the streams that have one on a full node.
func (u *upkeep) weigh(streams []*hosted, nodes map[string]census) {
	for _, h := range streams {
		if !h.serving.Load() && (h.placedHere() || h.bytes.Load() > 0) {
			st := h.lock()
			if !h.gone.Load() {
				h.count(st)
			}
			h.unlock()
		}
		h.crowded.Store(slices.ContainsFunc(h.setup.Load().Nodes, func(node string) bool {
			c, known := nodes[node]
			return known && node != u.name && c.Limit[h.storage] >= 0 && c.Stored[h.storage] >= c.Limit[h.storage]
		}))
	}
}

// members names the nodes of the cluster, up or not.
func (s *Service) members() (names []string) {
	for _, r := range s.node.Catalog().Status().Replicas {
		names = append(names, r.Node)
	}
	return names
}

// site returns what the catalog needs to know to place a stream.
func (s *Service) site(kind jsapi.Storage) *catalog.Site {
	site := &catalog.Site{Cluster: s.clusterName}
	linked := append(slices.Clone(s.mesh.Nodes()), cluster.Node{Name: s.name, Tags: s.tags})
	peers, nodes := s.node.Peers(), s.surveyed.Load()
	for _, name := range s.members() {
		node := catalog.Node{Name: name, Limit: -1}
		p := slices.IndexFunc(peers, func(p replica.Peer) bool { return p.Name == name && p.Up })
		if l := slices.IndexFunc(linked, func(n cluster.Node) bool { return n.Name == name }); l >= 0 && p >= 0 {
			if nodes == nil || (*nodes)[name].ID == "" {
				nodes = new(s.survey()) // it has only just come
			}
			node.Run, node.Tags = peers[p].Run, linked[l].Tags
			if c, known := (*nodes)[name]; known {
				node.Limit, node.Leaving = c.Limit[kind], c.Leaving
			}
		}
		site.Nodes = append(site.Nodes, node)
	}
	return site
}

func (s *Service) allAccounts() []*account {
	s.reconciling.Lock()
	defer s.reconciling.Unlock()
	return slices.Collect(maps.Values(s.accounts))
}

// consumers counts those of the streams that this node leads.
func (a *account) consumers() (n int) {
	for _, h := range a.hostedStreams() {
		h.names.RLock()
		n += len(h.byName)
		h.names.RUnlock()
	}
	return n
}

// Joined returns why this node is not a working member of its cluster, or nil.
func (s *Service) Joined() error {
	if !s.clustered() || s.node.Catalog().Leader() != "" {
		return nil
	}
	return errors.Join(errors.New(s.noCatalog().Description), s.node.Err())
}

// caughtUp returns nil once every replica on this node has been current since it
// started. Until then, stopping another node may cost a stream its quorum.
func (s *Service) caughtUp() error {
	if !s.clustered() || s.wasCurrent.Load() {
		return nil
	}
	if err := s.catchUp(); err != nil {
		return err
	}
	var ids []uint64
	streams := slices.DeleteFunc(s.hostedStreams(), func(h *hosted) bool { return !h.placedHere() })
	for _, h := range streams {
		ids = append(ids, h.group.ID())
	}
	current := map[uint64]bool{}
	for _, groups := range s.remote.groups.everywhere(ids) {
		for id, g := range groups {
			current[id] = g.Leader == s.name || slices.ContainsFunc(g.Replicas, func(p jsapi.PeerInfo) bool { return p.Name == s.name && p.Current })
		}
	}
	for _, h := range streams {
		if !current[h.group.ID()] {
			return fmt.Errorf("the replica of stream %s of account %s is catching up", h.name, h.account.name)
		}
	}
	s.wasCurrent.Store(true)
	return nil
}

func (h *hosted) placedHere() bool {
	nodes := h.setup.Load().Nodes
	return len(nodes) == 0 || slices.Contains(nodes, h.service.name)
}
