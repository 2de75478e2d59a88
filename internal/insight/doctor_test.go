package insight_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/insight"
	"github.com/dotbus/dotbus/internal/servertest"
	"github.com/dotbus/dotbus/internal/storage"
)

func (c client) awaitFindings(checks []string, want ...string) {
	c.t.Helper()
	await(c.t, func() []string { return c.findings(checks...) }, want...)
}

func TestAHealthySystemHasNoFindings(t *testing.T) {
	s := servertest.Start(t, "jetstream: true")
	c := connect(t, s, "c")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["orders.v1.>"]}`)
	c.addConsumer("S", "ship", "")
	c.listen("orders.v1.*.created")
	_, err := c.Subscribe("prices.v1.get", func(m *nats.Msg) { _ = m.Respond(nil) })
	c.must(err)
	c.store("orders.v1.7.created", "prices.v1.get")
	m, err := c.Request("$JS.API.CONSUMER.MSG.NEXT.S.ship", nil, servertest.Patience)
	c.must(err)
	c.must(m.AckSync())
	checkup := ask[insight.Checkup](c, insight.DoctorSubject, insight.DoctorRequest{Off: []string{"disk"}})
	if len(checkup.Findings) > 0 {
		t.Errorf("got %+v", checkup.Findings)
	}
}

func TestDoctorOnStreamsWorstFirst(t *testing.T) {
	s := servertest.Start(t, "jetstream: true")
	c := connect(t, s, "c")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["s.>"],"max_msgs":2}`)
	c.api("STREAM.CREATE.F", `{"name":"F","subjects":["f.>"],"max_msgs":1,"discard":"new"}`)
	c.addConsumer("S", "away", "")
	c.addConsumer("F", "picky", "")
	c.store("s.a", "s.a", "s.a", "f.a")
	m, err := c.Request("$JS.API.CONSUMER.MSG.NEXT.F.picky", nil, servertest.Patience)
	c.must(err)
	c.must(m.Term())
	c.awaitFindings(insight.Checks[1:],
		"error missed Consumer away of stream S has missed 1 message",
		"error stream-full Stream F is at 100% of its max_msgs",
		"warning stuck Consumer away of stream S is not moving. No worker is pulling…Start its workers",
		"warning dead Consumer picky of stream F has given up on 1 message")
}

func TestDoctorOnALaggingConsumer(t *testing.T) {
	s := servertest.Start(t, "jetstream: true")
	c := connect(t, s, "c")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["s.>"],"storage":"memory"}`)
	c.addConsumer("S", "slow", `,"max_ack_pending":1,"ack_wait":3600000000000`)
	for range 10_001 {
		c.must(c.Publish("s.a", nil))
	}
	c.store("s.a", "$JS.API.CONSUMER.MSG.NEXT.S.slow")
	c.awaitFindings([]string{"lagging", "stuck"}, "warning lagging Consumer slow of stream S has 10001 messages still to deliver")
}

func TestDoctorOnTraffic(t *testing.T) {
	s := servertest.Start(t, teams)
	admin, orders, mute := login(t, s, "admin"), login(t, s, "orders"), login(t, s, "mute")
	admin.listen("users.*.created")
	mute.send("users.1.created")
	admin.send("users.1.create", "late.one")
	admin.listen("late.one")
	admin.send("late.one")
	expectLike(t, admin.findings("denied", "unheard"),
		`warning denied The server refused 1 message to users.{id}.created from "mute"`,
		`warning unheard Nobody heard 1 message to users.{id}.create from "admin"…wants "created" where this has "create"`,
		`note unheard …late.one…heard since`)
	expect(t, orders.findings())
}

func TestDoctorLintsLiveTraffic(t *testing.T) {
	s := servertest.Start(t, `jetstream: true, authorization { users: [
		{user: admin, password: secret}, {user: deaf, password: secret, permissions: {publish: ">", subscribe: "news.>"}}] }`)
	c, deaf := login(t, s, "admin"), login(t, s, "deaf")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["prices.>"]}`)
	_, err := c.Subscribe("prices.get", func(m *nats.Msg) { _ = m.Respond(nil) })
	c.must(err)
	for i := range 60 {
		c.listen(fmt.Sprintf("rooms.%d.said", i))
	}
	deaf.must(deaf.PublishRequest("prices.get", "_INBOX.x", nil))
	deaf.send("orderCreated", "jobs.550e8400-e29b-41d4-a716-446655440000.done", "mail.ann@example.sent")
	c.awaitFindings([]string{"flat", "request-id", "captured-request", "permission-gap", "many-subs"},
		"warning flat orderCreated…Use order.created", "warning request-id jobs.{id}.done", "warning captured-request prices.get",
		"warning permission-gap …user deaf makes requests", "note many-subs …holds 60 subscriptions…Subscribe to rooms.>")
}

func TestHiddenStreamSubjectsAreNotMisjudged(t *testing.T) {
	s := servertest.Start(t, `jetstream: true, authorization { users: [{user: admin, password: secret}
		{user: till, password: secret, permissions: {publish: ["sales.>", "$DOTBUS.>"], subscribe: "_INBOX.>"}}] }`)
	admin, till := login(t, s, "admin"), login(t, s, "till")
	admin.api("STREAM.CREATE.A", `{"name":"A","subjects":["sales.1.>"]}`)
	admin.api("STREAM.CREATE.B", `{"name":"B","subjects":["sales.2.>"]}`)
	till.send("sales.1.made", "sales.2.made")
	expect(t, picture(till.topology(everything)), "sales.{id}.made till:2/0/0 [stream A on sales.{id}.made, stream B on sales.{id}.made]")
	expect(t, till.findings("stream-overlap", "dead-filter"))
}

func TestDoctorOnAQuotaAndHeldDeadLetters(t *testing.T) {
	s := servertest.Start(t, `jetstream: true, accounts { A { jetstream { max_mem: 100000 }, users: [{user: c, password: secret}] } }`)
	c := login(t, s, "c")
	c.api("STREAM.CREATE.S", `{"name":"S","subjects":["s.>"],"storage":"memory"}`)
	c.api("STREAM.CREATE.FULL", `{"name":"FULL","subjects":["dead.>"],"max_msgs":1,"discard":"new"}`)
	c.addConsumer("S", "picky", `,"metadata":{"dotbus.dead_letter":"dead.s"}`)
	c.store("s.a", "dead.before")
	m, err := c.Request("$JS.API.CONSUMER.MSG.NEXT.S.picky", nil, servertest.Patience)
	c.must(err)
	c.must(m.Term())
	_, err = c.Request("s.big", make([]byte, 95_000), servertest.Patience)
	c.must(err)
	c.awaitFindings([]string{"quota", "dead"},
		"error dead Consumer picky of stream S cannot move 1 message to its dead-letter subject",
		"warning quota The account uses 95% of its max_mem")
}

func TestDoctorOnAMirrorWithoutItsOrigin(t *testing.T) {
	c := connect(t, servertest.Start(t, "jetstream: true"), "c")
	c.raw("$JS.API.STREAM.CREATE.M", json.RawMessage(`{"name":"M","mirror":{"name":"GONE"}}`))
	c.awaitFindings([]string{"source"}, "error source Stream M cannot copy from GONE: stream not found")
}

func TestDoctorOnAStreamWithoutALeader(t *testing.T) {
	nodes := servertest.StartCluster(t, 3, "jetstream: true")
	c := connect(t, nodes[0], "c")
	c.api("STREAM.CREATE.S", `{"name":"S","num_replicas":3}`)
	servertest.Eventually(t, "the first node has its replica", func() bool { return len(c.findings("replica", "no-leader", "node-missing")) == 0 })
	c.must(nodes[1].Shutdown())
	c.must(nodes[2].Shutdown())
	c.awaitFindings([]string{"no-leader"}, "error no-leader Stream S has no leader")
}

func TestDoctorOnASlowSubscriber(t *testing.T) {
	s := servertest.Start(t, `max_pending: 2MB, write_deadline: "200ms", authorization { users: [{user: admin, password: secret}, {user: slow, password: secret}] }`)
	s.Login("slow").Expect("SUB big.one 1\r\n")
	c := login(t, s, "admin")
	payload := []byte(strings.Repeat("x", 1<<19))
	for s.Broker().Stats().SlowConsumers == 0 {
		c.must(c.Publish("big.one", payload))
		c.must(c.Flush())
	}
	c.awaitFindings([]string{"slow-subscriber"}, `error slow-subscriber The server closed 1 connection of user "slow"`)
}

// crampedDisk has little room left.
type crampedDisk struct{ storage.FS }

func (crampedDisk) Free() (int64, error) { return 100 << 20, nil }

func TestOnlyOperatorsHearOfTheDisk(t *testing.T) {
	s := servertest.StartOn(t, "jetstream: true\n"+teams, crampedDisk{storage.NewMemFS()})
	expectLike(t, login(t, s, "ops").findings("disk"), "error disk …100 MiB left")
	expect(t, login(t, s, "admin").findings("disk"))
}
