package jetstream_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/server"
	"github.com/dotbus/dotbus/internal/servertest"
)

// nodes is a cluster with a client on each node.
type nodes struct {
	t       *testing.T
	servers servertest.Cluster
	on      []*client
	options []nats.Option
	gone    map[*server.Server]bool // those that were cut off
}

func startNodes(t *testing.T, n int, conf string, options ...nats.Option) *nodes {
	t.Helper()
	t.Parallel()
	return connectAll(t, servertest.StartCluster(t, n, "jetstream: true\n"+conf), options...)
}

func connectAll(t *testing.T, servers servertest.Cluster, options ...nats.Option) *nodes {
	t.Helper()
	c := &nodes{t: t, servers: servers, options: options, gone: map[*server.Server]bool{}}
	servers.WaitStreams()
	for _, s := range servers {
		c.on = append(c.on, connect(t, s, options...))
	}
	return c
}

// index returns the place of the named node.
func (c *nodes) index(name string) int {
	return slices.IndexFunc(c.servers, func(s *servertest.Server) bool { return s.Name() == name })
}

// rejoin starts the stopped node i, and gives it a new client.
func (c *nodes) rejoin(i, seed int) {
	c.t.Helper()
	c.servers.Rejoin(i, c.servers[seed], "jetstream: true")
	c.on[i] = connect(c.t, c.servers[i], c.options...)
	servertest.Eventually(c.t, "the node has rejoined", func() bool { return c.servers[i].JetStream().Joined() == nil })
}

// cutOff ends node i's links, and waits until the others know. What they send it before then gets no answer.
func (c *nodes) cutOff(i int) {
	c.t.Helper()
	c.servers[i].CutOff()
	for j, s := range c.servers {
		servertest.Eventually(c.t, s.Name()+" misses the node", func() bool {
			return j == i || c.gone[s.Server] || !slices.ContainsFunc(s.Mesh().Nodes(), func(n cluster.Node) bool { return n.Name == c.servers[i].Name() })
		})
	}
	c.gone[c.servers[i].Server] = true
}

// crash stops node i with no word to the others.
func (c *nodes) crash(i int) {
	c.t.Helper()
	c.cutOff(i)
	c.on[i].must(c.servers[i].Shutdown())
}

// describe returns a stream's info, once it has a leader.
func (c *nodes) describe(stream string) *jetstream.StreamInfo {
	c.t.Helper()
	return c.on[0].awaitStream(stream, "has a leader", func(*jetstream.StreamInfo) bool { return true })
}

// lead makes node i the stream's leader.
func (c *nodes) lead(stream string, i int) {
	c.t.Helper()
	name := c.servers[i].Name()
	servertest.Eventually(c.t, name+" leads "+stream, func() bool {
		return c.describe(stream).Cluster.Leader == name ||
			c.on[0].call("STREAM.LEADER.STEPDOWN."+stream, `{"placement":{"preferred":"`+name+`"}}`) == nil
	})
}

// nodesOf names, sorted, the nodes whose replica of a stream is current, and "?" for each other.
func (c *nodes) nodesOf(stream string) []string {
	group := c.describe(stream).Cluster
	names := []string{group.Leader}
	for _, r := range group.Replicas {
		if names = append(names, r.Name); !r.Current {
			names[len(names)-1] = "?"
		}
	}
	return slices.Sorted(slices.Values(names))
}

func (c *nodes) awaitNodes(stream string, want ...string) {
	c.t.Helper()
	servertest.Eventually(c.t, fmt.Sprint(stream, " is on ", want), func() bool { return slices.Equal(c.nodesOf(stream), want) })
}

func TestEveryStreamWorksThroughEveryNode(t *testing.T) {
	c := startNodes(t, 3, "")
	for _, replicas := range []int{1, 3} {
		name := fmt.Sprint("S", replicas)
		c.on[0].stream(jetstream.StreamConfig{Name: name, Subjects: []string{name + ".*"}, Replicas: replicas, AllowDirect: true})
		for i, node := range c.on {
			node.publish(name + ".a")
			s, err := node.js.Stream(t.Context(), name)
			node.must(err)
			if got := len(s.CachedInfo().Cluster.Replicas); got != replicas-1 {
				t.Errorf("%s lists %d other replicas", name, got)
			}
			last, err := s.GetLastMsgForSubject(t.Context(), name+".a")
			if node.must(err); last.Sequence != uint64(i+1) {
				t.Errorf("through node %d, the last message is %d", i, last.Sequence)
			}
			worker := node.consumer(name, jetstream.ConsumerConfig{Durable: "worker"})
			msgs := node.fetch(worker, 1)
			node.expectSeqs(msgs, uint64(i+1))
			node.must(msgs[0].DoubleAck(t.Context()))
			if info := node.info(worker); info.AckFloor.Stream != uint64(i+1) || info.Cluster.Leader == "" {
				t.Errorf("through node %d, the consumer is %+v", i, info)
			}
		}
	}
	for _, node := range c.on {
		var msgs uint64
		for info := range node.js.ListStreams(t.Context()).Info() {
			msgs += info.State.Msgs
		}
		if msgs != 6 {
			t.Errorf("the listing has %d messages, want 6", msgs)
		}
	}
}
