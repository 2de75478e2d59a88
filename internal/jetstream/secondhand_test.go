package jetstream_test

import (
	"errors"
	"fmt"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
)

const neighbours = `accounts {
	A { jetstream: true, users: [{user: a, password: pw}]
		exports: [{stream: "lent.>"}, {stream: "$JS.ACK.>"}, {service: "to.a.>"}], imports: [{service: {account: B, subject: "to.b.>"}}] }
	B { jetstream: true, users: [{user: b, password: pw}]
		exports: [{service: "to.b.>"}]
		imports: [{stream: {account: A, subject: "lent.>"}}, {stream: {account: A, subject: "$JS.ACK.>"}}, {service: {account: A, subject: "to.a.>"}}] }
}`

func TestASecondHandRollUpOfAllRemovesNothing(t *testing.T) {
	cluster := startNodes(t, 3, neighbours, login("b"))
	b, a := cluster.on[0], connect(t, cluster.servers[0], login("a"))
	b.stream(jetstream.StreamConfig{Name: "T", Subjects: []string{"t.>", "lent.>", "to.b.>"}, AllowRollup: true, Replicas: 3})
	cluster.lead("T", 1)
	b.stream(jetstream.StreamConfig{Name: "R", AllowRollup: true, RePublish: &jetstream.RePublish{Source: "R", Destination: "t.republished"}})
	b.stream(jetstream.StreamConfig{Name: "P", AllowRollup: true})
	b.expectCode(0, "CONSUMER.CREATE.P.c", `{"stream_name":"P","config":{"durable_name":"c","deliver_subject":"t.pushed","ack_policy":"none"}}`)
	b.publish("t.kept")

	a.expectRefused(forbidden, a.offer("to.b.x", "", "Rollup", "all"))
	for i, way := range []struct {
		from    *client
		subject string
	}{{b, "R"}, {b, "P"}, {a, "lent.x"}} {
		way.from.must(way.from.nc.PublishMsg(&nats.Msg{Subject: way.subject, Header: nats.Header{"Nats-Rollup": {"all"}}}))
		info := b.awaitStream("T", "has the message", func(info *jetstream.StreamInfo) bool { return info.State.LastSeq == uint64(i+2) })
		if info.State.FirstSeq != 1 {
			t.Fatalf("a message on %s rolled the stream up", way.subject)
		}
	}
}

func TestALentAcknowledgementSettlesNothingThroughAnyNode(t *testing.T) {
	cluster := startNodes(t, 3, neighbours, login("b"))
	b := cluster.on[0]
	kept := b.stream(jetstream.StreamConfig{Name: "S", Retention: jetstream.WorkQueuePolicy, Replicas: 3})
	b.publish("S")
	delivered := b.fetch(b.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 1)[0]
	for i, server := range cluster.servers {
		a := connect(t, server, login("a"))
		a.must(errors.Join(a.nc.Publish(delivered.Reply(), nil), a.nc.Flush()))
		cluster.on[i].publish("S") // it goes through the same door, behind
	}
	b.expectHeld(kept, 1, 2, 3, 4)
}

func TestALoopThroughAnotherAccountEnds(t *testing.T) {
	t.Parallel()
	a := start(t, "jetstream: true\n"+neighbours, login("a"))
	b := connect(t, a.srv, login("b"))
	const config = `{"subjects":["to.%s.>"],"republish":{"src":"to.%[1]s.>","dest":"to.%s.>"}}`
	a.expectCode(0, "STREAM.CREATE.S", fmt.Sprintf(config, "a", "b"))
	b.expectCode(0, "STREAM.CREATE.S", fmt.Sprintf(config, "b", "a"))
	passing := b.listen("to.b.>")
	// A publisher's own count is not believed.
	a.must(a.nc.PublishMsg(&nats.Msg{Subject: "to.a.x", Header: nats.Header{"Dotbus-Hops": {"99"}}}))
	for hops := 0; hops <= 16; hops += 2 {
		if got, _ := strconv.Atoi(b.next(passing).Header.Get("Dotbus-Hops")); got != hops {
			t.Fatalf("got %d hops, want %d", got, hops)
		}
	}
	b.expectAck(b.offer("to.b.end", "", "Expected-Last-Sequence", "8"), jsapi.PubAck{Seq: 9})
}
