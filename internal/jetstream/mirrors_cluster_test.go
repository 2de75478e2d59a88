package jetstream_test

import (
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestCopiesSurviveRestartsOfNodes(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.WorkQueuePolicy} {
		t.Run(retention.String(), func(t *testing.T) {
			cluster := startNodes(t, 3, "")
			cluster.on[1].stream(jetstream.StreamConfig{Name: "O", Replicas: 3, Retention: retention})
			cluster.on[2].stream(jetstream.StreamConfig{Name: "M", Replicas: 3, Mirror: &source{Name: "O"}})
			cluster.on[0].stream(jetstream.StreamConfig{Name: "S", Replicas: 3, Sources: []*source{{Name: "O"}}})
			const each = 2000
			c := cluster.on[0] // the seed stays up, since it would come back on another port
			for round := range 3 {
				c.flood("O", round*each, (round+1)*each, 100)
				cluster.servers[1+round%2].Restart()
				cluster.servers.WaitLinked()
				cluster.servers.WaitStreams()
			}
			c.expectFlood("M", 3*each)
			c.expectFlood("S", 3*each)
			left := map[jetstream.RetentionPolicy]int{jetstream.LimitsPolicy: 3 * each}[retention]
			want := fmt.Sprintf("[{O  %s} {M  %[1]s}]", cluster.servers[0].Options().Cluster.Name)
			if got := fmt.Sprint(c.awaitCount("O", left).Alternates); got != want {
				t.Errorf("the alternates are %s", got)
			}
			if retention == jetstream.WorkQueuePolicy {
				c.must(c.js.DeleteStream(c.ctx, "M"))
				c.awaitConsumers("O", 1)
			}
		})
	}
}

func TestTraceHearsFromTheLeaderThroughEveryNode(t *testing.T) {
	cluster := startNodes(t, 3, "")
	cluster.on[0].stream(jetstream.StreamConfig{Name: "S"})
	for i, c := range cluster.on {
		c.awaitCount("S", min(i, 1))
		want := []string{"in $G S; js S S", "in $G S; js S S duplicate of sequence 1"}[min(i, 1)]
		c.expectTrace(c.trace("S", "Nats-Msg-Id", "1"), want)
	}
	for i, c := range cluster.on {
		ack, err := c.js.PublishMsg(c.ctx, &nats.Msg{Subject: "S", Header: nats.Header{"Nats-Trace-Dest": {"unheard"}}})
		if c.must(err); ack.Sequence != uint64(2+i) {
			t.Errorf("got %+v", ack)
		}
	}
}
