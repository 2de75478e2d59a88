package catalog

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// Site is the cluster as the leader saw it when it proposed a command. Streams are
// placed when the command is applied, so that each of many made at once counts the others.
type Site struct {
	Cluster string `json:"cluster"`
	Nodes   []Node `json:"nodes"`
}

// Node is a member of the cluster.
type Node struct {
	Name string `json:"name"`
	// Run names its process. It is 0 for a node that is down, whose tags are not known.
	Run  uint64   `json:"run,omitempty"`
	Tags []string `json:"tags,omitempty"`
	// Limit is its room for the stream's kind of storage; negative is none.
	Limit int64 `json:"limit"`
	// Leaving says that it takes no more streams.
	Leaving bool `json:"leaving,omitempty"`
}

// Layout is where a stream was before it was last moved, and the settings that put it there.
type Layout struct {
	Nodes     []string         `json:"nodes"`
	Replicas  int              `json:"replicas"`
	Placement *jsapi.Placement `json:"placement,omitempty"`
}

// load counts a node's replicas, and those of them that were chosen to lead.
type load struct{ replicas, leads int }

func (s *State) weigh(st *Stream, sign int) {
	for i, node := range st.Nodes {
		l := s.loads[node]
		if l.replicas += sign; i == 0 {
			l.leads += sign
		}
		s.loads[node] = l
	}
}

func (site *Site) find(name string) *Node {
	if i := slices.IndexFunc(site.Nodes, func(n Node) bool { return n.Name == name }); i >= 0 {
		return &site.Nodes[i]
	}
	return nil
}

// Tagged reports whether the node has each of a placement's tags, and none that starts with "!".
func (n *Node) Tagged(p *jsapi.Placement) bool {
	return p == nil || !slices.ContainsFunc(p.Tags, func(tag string) bool {
		unwanted, negated := strings.CutPrefix(strings.ToLower(tag), "!")
		return slices.Contains(n.Tags, unwanted) == negated
	})
}

// place gives st its nodes. old is nil for a new stream. A stream stays where it is
// as far as it may, with the replicas on c.Stream.Nodes the last to be given up.
func (s *State) place(old, st *Stream, c *Command) *jsapi.Error {
	site, config := c.Site, st.Config
	if site == nil {
		return nil
	}
	if p := config.Placement; p != nil && p.Cluster != "" && p.Cluster != site.Cluster {
		return jsapi.ErrNoPlacement.Withf("no suitable peers for placement: this cluster is %q, not %q", site.Cluster, p.Cluster)
	}
	if old != nil && c.Op == Update && old.replicas() == st.replicas() && reflect.DeepEqual(old.Config.Placement, config.Placement) {
		return nil
	}
	if old != nil && len(old.Nodes) == 0 && len(c.Stream.Nodes) == 0 {
		return jsapi.ErrUnavailable.Withf(": the stream has yet to join the cluster")
	}
	want := int(st.replicas())
	nodes := kept(old, st, c)
	nodes = nodes[:min(len(nodes), want)]
	free, reasons := s.eligible(st, site, nodes, c.Avoid)
	for _, n := range free[:min(len(free), want-len(nodes))] {
		nodes = append(nodes, n.Name)
	}
	// With a node of three down, streams can still be made: a quorum is enough to start.
	if up := len(nodes); old == nil && 2*up > want && (config.Placement == nil || len(config.Placement.Tags) == 0) {
		for _, n := range site.Nodes {
			if n.Run == 0 && len(nodes) < want {
				nodes = append(nodes, n.Name)
			}
		}
	}
	if len(nodes) < want && (!c.Short || len(nodes) == 0) {
		return noPlacement(config, len(nodes), reasons)
	}
	if old == nil {
		s.chooseFounder(st, nodes, c)
	} else if len(old.Nodes) > 0 && !slices.Equal(nodes, old.Nodes) {
		st.Before = &Layout{old.Nodes, old.Config.Replicas, old.Config.Placement}
	}
	st.Nodes = nodes
	return nil
}

// kept returns the nodes that the stream has, or is wished on, and that it may stay on, best first.
func kept(old, st *Stream, c *Command) []string {
	nodes := slices.Clone(c.Stream.Nodes)
	if old != nil {
		for _, name := range old.Nodes {
			if !slices.Contains(nodes, name) {
				nodes = append(nodes, name)
			}
		}
	}
	retagged := old == nil || !reflect.DeepEqual(old.Config.Placement, st.Config.Placement)
	nodes = slices.DeleteFunc(nodes, func(name string) bool {
		n := c.Site.find(name)
		return name == c.Avoid || retagged && (n == nil || !n.Tagged(st.Config.Placement))
	})
	down := func(name string) int {
		if n := c.Site.find(name); n == nil || n.Run == 0 {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(nodes, func(a, b string) int { return down(a) - down(b) })
	return nodes
}

// eligible returns the nodes that could take a new replica, the least loaded first, and why the others could not.
func (s *State) eligible(st *Stream, site *Site, have []string, avoid string) (free []Node, reasons []string) {
	kind := st.Config.Storage
	for _, n := range site.Nodes {
		switch {
		case slices.Contains(have, n.Name) || n.Name == avoid:
		case n.Run == 0:
			reasons = append(reasons, n.Name+" is offline")
		case n.Leaving:
			reasons = append(reasons, n.Name+" is stopping")
		case !n.Tagged(st.Config.Placement):
			reasons = append(reasons, n.Name+": tags not matched")
		case n.Limit == 0 || n.Limit > 0 && s.reserved[n.Name][kind]+st.reservation() > n.Limit:
			reasons = append(reasons, n.Name+": insufficient storage")
		default:
			free = append(free, n)
		}
	}
	slices.SortStableFunc(free, func(a, b Node) int {
		return cmp.Or(
			cmp.Compare(s.loads[a.Name].replicas, s.loads[b.Name].replicas),
			cmp.Compare(s.loads[a.Name].leads, s.loads[b.Name].leads),
			cmp.Compare(s.reserved[a.Name][kind], s.reserved[b.Name][kind]),
		)
	})
	return free, reasons
}

func noPlacement(config *jsapi.StreamConfig, found int, reasons []string) *jsapi.Error {
	return jsapi.ErrNoPlacement.Withf("%s", strings.Join(append([]string{
		"no suitable peers for placement", fmt.Sprintf("%d of %d found", found, max(config.Replicas, 1)),
	}, reasons...), ", "))
}

// chooseFounder puts first the node that is to start the group: the one wished for, or that leads least.
func (s *State) chooseFounder(st *Stream, nodes []string, c *Command) {
	best := 0
	for i, name := range nodes {
		if c.Site.find(name).Run != 0 && s.loads[name].leads < s.loads[nodes[best]].leads && !slices.Contains(c.Stream.Nodes, nodes[0]) {
			best = i
		}
	}
	nodes[0], nodes[best] = nodes[best], nodes[0]
	st.Founder, st.Unstarted = c.Site.find(nodes[0]).Run, true
}

// revert puts a stream back where it was before its last move.
func (s *State) revert(c *Command) Result {
	old := s.streams[c.Stream.ID]
	switch {
	case old == nil:
		return Result{Err: jsapi.ErrStreamNotFound}
	case old.Before == nil:
		return Result{Err: jsapi.ErrNoMove}
	}
	st, config := *old, *old.Config
	config.Replicas, config.Placement = old.Before.Replicas, old.Before.Placement
	st.Config, st.Nodes, st.Before, st.Version = &config, old.Before.Nodes, nil, old.Version+1
	return s.put(old, &st, &Command{Quota: unlimited})
}

// move places a stream anew, under the settings that it has.
func (s *State) move(c *Command) Result {
	old := s.streams[c.Stream.ID]
	switch {
	case old == nil:
		return Result{Err: jsapi.ErrStreamNotFound}
	case c.Avoid != "" && !slices.Contains(old.Nodes, c.Avoid):
		return Result{Err: jsapi.ErrPeerNotMember}
	}
	st := *old
	if err := s.place(old, &st, c); err != nil {
		return Result{Err: err}
	}
	if len(st.Nodes) == len(old.Nodes) && c.Avoid == "" {
		return Result{Stream: old}
	}
	st.Version++
	return s.put(old, &st, &Command{Quota: unlimited})
}

var unlimited = Quota{Streams: -1, Account: -1, Node: -1}
