package jetstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

// startTagged starts a node for each tag.
func startTagged(t *testing.T, tags ...string) *nodes {
	t.Helper()
	t.Parallel()
	var c servertest.Cluster
	for i, tag := range tags {
		c = append(c, servertest.Start(t, c.NodeConfig(i, "jetstream: true\nserver_tags: ["+tag+"]", "")))
	}
	return connectAll(t, c)
}

func (c *client) status() (status jsapi.ClusterStatus) {
	c.t.Helper()
	c.must(json.Unmarshal(c.request("$JS.API."+jsapi.ClusterStatusAPI, "").Data, &status))
	return status
}

func TestStreamsAreSpreadEvenly(t *testing.T) {
	c := startNodes(t, 4, "")
	for i := range 8 {
		c.on[i%4].stream(replicated(fmt.Sprint("S", i)))
	}
	servertest.Eventually(t, "each node has six replicas and leads two", func() bool {
		nodes := c.on[3].status().Nodes
		return len(nodes) == 4 && !slices.ContainsFunc(nodes, func(n jsapi.NodeStatus) bool { return n.Replicas != 6 || n.Leads != 2 })
	})
}

func TestPlacementAndReplicasChangeOnline(t *testing.T) {
	c := startTagged(t, "ssd", "hdd", "SSD")
	node := c.on[0]
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"S.*"}, Placement: &jetstream.Placement{Tags: []string{"hdd"}}}
	s := node.stream(config)
	worker := node.consumer("S", jetstream.ConsumerConfig{Durable: "w"})
	c.awaitNodes("S", "n2")
	for i, step := range []struct {
		replicas int
		tags     []string
		want     []string
	}{
		{3, nil, []string{"n1", "n2", "n3"}},
		{2, []string{"Ssd"}, []string{"n1", "n3"}},
		{1, []string{"!ssd"}, []string{"n2"}},
	} {
		node.publish("S.a")
		config.Replicas, config.Placement.Tags = step.replicas, step.tags
		_, err := node.js.UpdateStream(node.ctx, config)
		node.must(err)
		c.awaitNodes("S", step.want...)
		msgs := node.fetch(worker, 1)
		node.expectSeqs(msgs, uint64(i+1))
		node.must(msgs[0].DoubleAck(node.ctx))
	}
	node.expectHeld(s, 1, 2, 3)
	node.expectCode(jsapi.ErrNoMove.ErrCode, "STREAM.CANCEL_MOVE.S", "")
	for _, settings := range []string{`"num_replicas":5`, `"placement":{"tags":["tape"]}`, `"placement":{"cluster":"other"}`} {
		node.expectCode(jsapi.ErrNoPlacement.ErrCode, "STREAM.CREATE.T", `{"name":"T",`+settings+`}`)
	}
}

func TestPeersAreReplacedAndNodesRemoved(t *testing.T) {
	c := startNodes(t, 4, "")
	node := c.on[0]
	node.stream(replicated("S"))
	node.stream(jetstream.StreamConfig{Name: "ONE"})
	node.publish("S.a", "ONE")
	c.awaitNodes("S", "n1", "n2", "n3")
	c.awaitNodes("ONE", "n4")

	elected := node.listen("$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED.ONE")
	node.expectCode(jsapi.ErrPeerNotMember.ErrCode, "STREAM.PEER.REMOVE.S", `{"peer":"n4"}`)
	node.expectCode(0, "STREAM.PEER.REMOVE.S", `{"peer":"n2"}`)
	c.awaitNodes("S", "n1", "n3", "n4")
	node.expectCode(jsapi.ErrPeerRemap.ErrCode, "SERVER.REMOVE", `{"peer":"n4"}`)
	node.expectCode(0, "SERVER.EVACUATE", `{"peer":"n4"}`)
	c.awaitNodes("S", "n1", "n2", "n3")
	servertest.Eventually(t, "n4 is empty", func() bool { return node.status().Nodes[3].Replicas == 0 })
	if !strings.Contains(string(node.next(elected).Data), "stream_leader_elected") || c.describe("ONE").State.Msgs != 1 {
		t.Error("the unreplicated stream did not move whole, with an advisory")
	}
	node.must(node.js.DeleteStream(node.ctx, "ONE"))

	node.must(c.servers[2].Shutdown())
	node.expectCode(0, "SERVER.REMOVE", `{"peer_id":"n3"}`)
	c.awaitNodes("S", "n1", "n2", "n4")
	node.expectCode(jsapi.ErrServerNotMember.ErrCode, "SERVER.REMOVE", `{"peer":"n3"}`)
	node.expectCode(jsapi.ErrPeerRemap.ErrCode, "STREAM.PEER.EVACUATE.S", `{"peer":"n4"}`)

	before := node.status().Leader
	servertest.Eventually(t, "the leader steps down", func() bool { return node.call("META.LEADER.STEPDOWN", "") == nil })
	servertest.Eventually(t, "another node leads", func() bool { now := node.status().Leader; return now != "" && now != before })
}

func TestSingleServerBringsItsStreamsIntoACluster(t *testing.T) {
	t.Parallel()
	single := start(t, "jetstream: true\nserver_name: n3")
	single.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"S.*"}})
	single.publish("S.a", "S.b")
	single.must(single.fetch(single.consumer("S", jetstream.ConsumerConfig{Durable: "w"}), 1)[0].DoubleAck(single.ctx))
	single.must(single.srv.Shutdown())

	servers := append(servertest.StartCluster(t, 2, "jetstream: true"), single.srv)
	servers.Rejoin(2, servers[0], "jetstream: true")
	c := connectAll(t, servers)
	c.awaitNodes("S", "n3")
	_, err := c.on[0].js.UpdateStream(c.on[0].ctx, replicated("S"))
	c.on[0].must(err)
	c.awaitNodes("S", "n1", "n2", "n3")
	if view := c.expectAlike("S", "w"); len(view.Messages) != 2 || view.Floor != 1 {
		t.Errorf("the stream holds %+v", view)
	}
}

const clusterUsers = `
accounts {
  A { jetstream { max_file: 30KB }, users: [
    {user: owner, password: pw}
    {user: narrow, password: pw, permissions: {publish: ["$JS.>", "S.open"], subscribe: ["_INBOX.>", "S.open"]}}
  ]}
  OPS { users: [{user: operator, password: pw}] }
}
system_account: OPS`

func TestPermissionsAndQuotasHoldThroughEveryNode(t *testing.T) {
	c := startNodes(t, 3, clusterUsers, login("owner"))
	owner := c.on[0]
	owner.stream(replicated("S"))
	owner.publish("S.open", "S.secret")
	owner.consumer("S", jetstream.ConsumerConfig{Durable: "all"})
	forged := owner.listen("forged")
	for _, s := range c.servers {
		narrow := connect(t, s, login("narrow"))
		narrow.expectCode(0, "STREAM.MSG.GET.S", `{"seq":1}`)
		narrow.expectCode(jsapi.ErrPermission.ErrCode, "STREAM.MSG.GET.S", `{"seq":2}`)
		for _, subject := range []string{"$JS.API.DIRECT.GET.S.S.secret", "$JS.API.CONSUMER.MSG.NEXT.S.all"} {
			if got := statusOf(narrow.request(subject, "")); !strings.HasPrefix(got, "403") {
				t.Errorf("through %s, %s gave %q", s.Name(), subject, got)
			}
		}
		if _, err := narrow.nc.RequestWithContext(narrow.ctx, "$JS.API.CONSUMER.MSG.NEXT.S.none", nil); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("through %s, a pull from no consumer gave %v", s.Name(), err)
		}
		narrow.must(narrow.nc.PublishRequest("S.open", "forged", nil))
		narrow.publish("S.open")
	}
	owner.publish("S.open")
	if n, _, _ := forged.Pending(); n != 0 {
		t.Errorf("%d answers went where their asker may not publish", n)
	}
	owner.expectCode(jsapi.ErrPermission.ErrCode, "META.LEADER.STEPDOWN", "")
	operator := connect(t, c.servers[1], login("operator"))
	servertest.Eventually(t, "the operator moves the lead", func() bool { return operator.call("META.LEADER.STEPDOWN", "") == nil })
	if streams := operator.status().Streams; len(streams) != 1 || streams[0].Account != "A" {
		t.Errorf("the operator sees %+v", streams)
	}

	// Three copies of this use most of the quota, for streams on any node.
	_, err := owner.js.Publish(owner.ctx, "S.open", make([]byte, 8000))
	owner.must(err)
	for i, node := range c.on {
		name := fmt.Sprint("ONE", i)
		node.stream(jetstream.StreamConfig{Name: name})
		servertest.Eventually(t, fmt.Sprint("node ", i, " knows what the account has"), func() bool {
			info, err := node.js.AccountInfo(node.ctx)
			return err == nil && info.Store == 3*c.describe("S").State.Bytes && info.Consumers == 1
		})
	}
	for i := range c.on {
		if err := owner.refusal(fmt.Sprint("ONE", i), strings.Repeat("x", 8000)); err == nil || !err.Is(jsapi.ErrAccountLimits) {
			t.Errorf("a publish over the quota gave %v", err)
		}
	}
}
