package jetstream

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// site returns what the catalog needs to know to place a stream, or nil on a single server.
func (s *Service) site(config *jsapi.StreamConfig) *catalog.Site {
	if !s.clustered() {
		return nil
	}
	site := &catalog.Site{Cluster: s.clusterName}
	linked := append([]cluster.Node{{Name: s.name, Tags: s.tags}}, s.mesh.Nodes()...)
	peers := s.node.Peers()
	for _, member := range s.node.Catalog().Status().Replicas {
		node := catalog.Node{Name: member.Node, Limit: s.usage[config.Storage].limit.Load()}
		for _, p := range peers {
			at := slices.IndexFunc(linked, func(n cluster.Node) bool { return n.Name == p.Name })
			if p.Name == node.Name && p.Up && at >= 0 {
				node.Run, node.Tags = p.Run, linked[at].Tags
			}
		}
		site.Nodes = append(site.Nodes, node)
	}
	slices.SortFunc(site.Nodes, func(a, b catalog.Node) int { return strings.Compare(a.Name, b.Name) })
	return site
}
