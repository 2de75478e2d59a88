package jetstream_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

func TestNobodyMovesTheConsumerOfACopy(t *testing.T) {
	t.Parallel()
	for _, retention := range []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy} {
		c := start(t, "jetstream: true")
		origin := c.stream(jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}, Retention: retention})
		c.stream(jetstream.StreamConfig{Name: "M", Mirror: &source{Name: "O"}})
		c.awaitStream("O", "has the consumer", func(i *jetstream.StreamInfo) bool { return i.State.Consumers == 1 })
		c.publish("o.a")
		c.awaitCount("M", 1)
		name := <-origin.ConsumerNames(c.ctx).Name()
		var info struct{ Config map[string]any }
		c.must(json.Unmarshal(c.request("$JS.API.CONSUMER.INFO.O."+name, "").Data, &info))
		info.Config["filter_subject"] = "o.b"
		narrowed, err := json.Marshal(map[string]any{"stream_name": "O", "config": info.Config})
		c.must(err)
		for verb, body := range map[string]string{"CREATE": string(narrowed), "RESET": `{"seq":3}`} {
			if err := c.call("CONSUMER."+verb+".O."+name, body); err == nil || !strings.Contains(err.Description, "mirror or source") {
				t.Errorf("%v, %s: got %v", retention, verb, err)
			}
		}
		// Nor does anybody take its place.
		c.must(origin.DeleteConsumer(c.ctx, name))
		if err := c.call("CONSUMER.CREATE.O."+name, string(narrowed)); err == nil || !strings.Contains(err.Description, "is kept for") {
			t.Errorf("%v: making it anew gave %v", retention, err)
		}
		c.awaitStream("O", "has a consumer again", func(i *jetstream.StreamInfo) bool { return i.State.Consumers == 1 })
		c.publish("o.a", "o.b")
		c.expectCopies("M", "1 o.a o.a", "2 o.a o.a", "3 o.b o.b")
	}
}

func TestASourceIsJudgedOnAllThatAGivenConsumerMayBring(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{subscribe: {deny: "o.secret"}}`), login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}})
	connect(t, admin.srv, login("u")).expectCode(forbidden, "STREAM.CREATE.S", `{"subject_transform":{"src":">","dest":"mine.>"},
		"sources":[{"name":"O","subject_transforms":[{"src":"o.open"}],"consumer":{"name":"all","deliver_subject":"to.all"}}]}`)
}

func TestCyclesThroughOtherAccountsAreRefused(t *testing.T) {
	t.Parallel()
	const (
		account = `%s { jetstream: true, users: [{user: %[1]s, password: pw}], imports: [%s]
			exports: [{service: "$JS.API.CONSUMER.>"}, {stream: "from.%[1]s.>"}] }
		`
		imports = `{service: {account: %s, subject: "$JS.API.CONSUMER.>"}, to: "%[1]s.API.CONSUMER.>"}, {stream: {account: %[1]s, subject: "from.%[1]s.>"}}`
		config  = `{"subjects":["%s"],"sources":[{"name":"S","filter_subject":"%s","external":{"api":"%s.API","deliver":"from.%[3]s"}}]}`
	)
	accounts := func(ofB string) string {
		return "jetstream: true\naccounts {\n" + fmt.Sprintf(account, "a", fmt.Sprintf(imports, "b")) + fmt.Sprintf(account, "b", ofB) + "}"
	}
	a := start(t, accounts(""), login("a"))
	b := connect(t, a.srv, login("b"))
	a.expectCode(0, "STREAM.CREATE.S", fmt.Sprintf(config, "a", "*", "b"))
	b.expectCode(0, "STREAM.CREATE.S", fmt.Sprintf(config, "b", "*", "a"))
	a.publish("a")

	// A reload closes the cycle.
	a.must(a.srv.Reconfigure(accounts(fmt.Sprintf(imports, "a"))))
	b.awaitFault("S", "detected cycle")

	b.expectCode(0, "STREAM.UPDATE.S", `{"subjects":["b"]}`)
	b.expectCode(10052, "STREAM.UPDATE.S", fmt.Sprintf(config, "b", "*", "a"))

	// Filters can keep each stream's messages from coming round.
	a.expectCode(0, "STREAM.UPDATE.S", fmt.Sprintf(config, "a", "b", "b"))
	b.expectCode(0, "STREAM.UPDATE.S", fmt.Sprintf(config, "b", "a", "a"))
	b.expectCopies("S", "1 a a")
}

func TestLoopsThroughRepublishAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	for _, step := range []struct {
		code         int
		verb, config string
	}{
		{0, "CREATE.A", `"subjects":["a.>"],"republish":{"src":"a.in.>","dest":"b.>"}`},
		{10052, "CREATE.B", `"subjects":["b.>"],"republish":{"src":"b.>","dest":"a.in.>"}`},
		{0, "CREATE.B", `"subjects":["b.>"],"republish":{"src":"b.>","dest":"a.out.>"}`},
		{10052, "UPDATE.A", `"subjects":["a.>"],"republish":{"src":">","dest":"b.>"}`},
		{0, "CREATE.COPY", `"sources":[{"name":"O"}],"republish":{"src":">","dest":"o.>"}`},
		{10052, "CREATE.O", `"subjects":["o.>"]`},
		{0, "UPDATE.COPY", `"sources":[{"name":"O"}]`},
		{0, "CREATE.O", `"subjects":["o.>"]`},
	} {
		c.expectCode(step.code, "STREAM."+step.verb, "{"+step.config+"}")
	}
}

func TestARestoredSourceBelievesNoPublishersHeader(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "O"})
	c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"own"}, Sources: []*source{{Name: "O"}}})
	c.publish("O")
	c.awaitCount("S", 1)
	c.offer("own", "forged", "Stream-Source", "O 1000 > > O")
	c.replace(c.backUp(nil))
	c.publish("O")
	c.expectCopies("S", "1 O O", "2 own forged", "3 O O")
}

func (c *client) awaitConsumers(name string, n int) {
	c.t.Helper()
	c.awaitStream(name, fmt.Sprint("has ", n, " consumers"), func(i *jetstream.StreamInfo) bool { return i.State.Consumers == n })
}

// bReadsA takes whether A has JetStream.
const bReadsA = `jetstream: true
	accounts {
		A { jetstream: %t, users: [{user: a, password: pw}]
			exports: [{service: "$JS.API.CONSUMER.>"}, {stream: "to.b.>"}, {service: "$JS.FC.>"}] }
		B { jetstream: true, users: [{user: b, password: pw}]
			imports: [{service: {account: A, subject: "$JS.API.CONSUMER.>"}, to: "a.API.CONSUMER.>"},
				{stream: {account: A, subject: "to.b.>"}}, {service: {account: A, subject: "$JS.FC.>"}}] }
	}`

func TestACopyThatIsGoneLeavesNoConsumerOnAnOriginOutOfReach(t *testing.T) {
	t.Parallel()
	a := start(t, fmt.Sprintf(bReadsA, true), login("a"))
	b := connect(t, a.srv, login("b"))
	from := &source{Name: "O", External: &jetstream.ExternalStream{APIPrefix: "a.API", DeliverPrefix: "to.b"}}
	a.stream(jetstream.StreamConfig{Name: "O", Retention: jetstream.InterestPolicy})
	b.stream(jetstream.StreamConfig{Name: "M", Mirror: from})
	b.stream(jetstream.StreamConfig{Name: "S", Sources: []*source{from}})
	b.stream(jetstream.StreamConfig{Name: "STAYS", Sources: []*source{from}})
	a.awaitConsumers("O", 3)

	a.must(a.srv.Reconfigure(fmt.Sprintf(bReadsA, false)))
	b.must(b.js.DeleteStream(b.ctx, "M"))
	_, err := b.js.UpdateStream(b.ctx, jetstream.StreamConfig{Name: "S", Subjects: []string{"S"}})
	b.must(err)
	a.srv.Restart()
	a.must(a.srv.Reconfigure(fmt.Sprintf(bReadsA, true)))
	a, b = connect(t, a.srv, login("a")), connect(t, a.srv, login("b"))
	a.publish("O")
	a.awaitConsumers("O", 1)
	b.awaitCount("STAYS", 1)
	a.awaitCount("O", 0)
}

func TestARestoredOriginHoldsMessagesUntilItsCopyIsBack(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	mirror := jetstream.StreamConfig{Name: "M", Mirror: &source{Name: "S"}}
	c.stream(jetstream.StreamConfig{Name: "S", Retention: jetstream.InterestPolicy})
	c.stream(mirror)
	c.awaitConsumers("S", 1)
	saved := c.backUp(nil)
	c.must(c.js.DeleteStream(c.ctx, "M"))
	c.awaitConsumers("S", 0)

	c.replace(saved)
	// Once this one's consumer is gone, the restored one has been looked at too.
	c.stream(jetstream.StreamConfig{Name: "OTHER", Mirror: &source{Name: "S"}})
	c.awaitConsumers("S", 2)
	c.must(c.js.DeleteStream(c.ctx, "OTHER"))
	c.awaitConsumers("S", 1)
	c.publish("S")
	c.stream(mirror)
	c.awaitCount("M", 1)
	c.awaitCount("S", 0)
	c.awaitConsumers("S", 1)
}

func TestAnOriginHoldsMessagesWhileASourceChangesItsConsumer(t *testing.T) {
	t.Parallel()
	a := start(t, fmt.Sprintf(bReadsA, true), login("a"))
	b := connect(t, a.srv, login("b"))
	a.stream(jetstream.StreamConfig{Name: "O", Retention: jetstream.InterestPolicy})
	from := &source{Name: "O", External: &jetstream.ExternalStream{APIPrefix: "a.API", DeliverPrefix: "not.exported"}}
	// The second is another stream of the same name, which never gets a consumer.
	config := jetstream.StreamConfig{Name: "S", Sources: []*source{from, {Name: "O"}}}
	b.stream(config)
	a.awaitConsumers("O", 1)
	a.publish("O", "O")

	from.External.DeliverPrefix = "to.b"
	_, err := b.js.UpdateStream(b.ctx, config)
	b.must(err)
	b.awaitCount("S", 2)
	a.awaitConsumers("O", 1)
	a.awaitCount("O", 0)
}

func TestASourceThatTurnsToAGivenConsumerLeavesNoOther(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "O", Retention: jetstream.InterestPolicy})
	c.expectCode(0, "STREAM.CREATE.S", `{"sources":[{"name":"O"}]}`)
	c.awaitConsumers("O", 1)
	c.expectCode(0, "STREAM.UPDATE.S", `{"sources":[{"name":"O","consumer":{"name":"own","deliver_subject":"to.own"}}]}`)
	c.awaitFault("S", "consumer not found")
	c.publish("O")
	c.expectCode(0, "CONSUMER.CREATE.O.own", `{"stream_name":"O","config":{"durable_name":"own","deliver_subject":"to.own","ack_policy":"flow_control"}}`)
	c.awaitCount("S", 1)
	c.awaitConsumers("O", 1)
	c.awaitCount("O", 0)
}

func TestAMirrorThatIsMadeAgainNeedsNoSecondConsumer(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "O", Retention: jetstream.WorkQueuePolicy, MaxConsumers: 1})
	for range 5 {
		c.stream(jetstream.StreamConfig{Name: "M", Mirror: &source{Name: "O"}})
		c.publish("O")
		c.awaitCount("M", 1)
		c.awaitCount("O", 0)
		c.must(c.js.DeleteStream(c.ctx, "M"))
	}
}
