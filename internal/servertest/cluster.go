package servertest

import (
	"crypto/rand"
	"fmt"
	"slices"
	"testing"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// Cluster is servers named n1, n2 and so on that have all found each other.
type Cluster []*Server

// StartCluster runs n servers from the same config text. The first has no routes, and
// is the seed of the others.
func StartCluster(t testing.TB, n int, conf string) Cluster {
	t.Helper()
	var c Cluster
	for range n {
		c = append(c, Start(t, c.NodeConfig(len(c), conf, "")))
	}
	c.WaitLinked()
	return c
}

// NodeConfig returns conf with the name and cluster block of node i, counted from 0.
// The block holds extra too.
//
// Each cluster has a name of its own. Nodes go on dialling one that has stopped, and
// the kernel may give its port to a node of another test.
func (c Cluster) NodeConfig(i int, conf, extra string) string {
	name, routes := "test-"+rand.Text(), ""
	if len(c) > 0 {
		name = c[0].Options().Cluster.Name
	}
	if len(c) > 0 && (i > 0 || c[0].Name() != "n1") {
		routes = fmt.Sprintf(`routes: ["nats://%s"]`, c[0].Mesh().Addr())
	}
	return fmt.Sprintf("server_name: n%d\ncluster {\nname: %s\nlisten: \"127.0.0.1:-1\"\n%s\n%s\n}\n%s", i+1, name, routes, extra, conf)
}

// WaitLinked waits until each server has a link to every other.
func (c Cluster) WaitLinked() {
	for _, s := range c {
		s.t.Helper()
		Eventually(s.t, s.Name()+" has found the other nodes", func() bool { return len(s.Mesh().Nodes()) == len(c)-1 })
	}
}

// WaitStreams waits until each server can serve streams, and counts all the others as members.
func (c Cluster) WaitStreams() {
	for _, s := range c {
		s.t.Helper()
		Eventually(s.t, s.Name()+" has joined the cluster", func() bool {
			meta := s.JetStream().Meta()
			return meta.Leader != "" && len(meta.Replicas) == len(c)-1 &&
				(meta.Leader != s.Name() || !slices.ContainsFunc(meta.Replicas, func(p jsapi.PeerInfo) bool { return !p.Current }))
		})
	}
}

// CutOff ends a node's links to the others at once and for good. Its clients stay.
func (s *Server) CutOff() {
	s.t.Helper()
	s.must(s.Mesh().Close())
}

// Rejoin starts a stopped node on the same files, with the config text and a route to seed.
func (c Cluster) Rejoin(i int, seed *Server, conf string) {
	s := c[i]
	s.t.Helper()
	s.write(Cluster{seed}.NodeConfig(i, conf, ""))
	s.start()
}
