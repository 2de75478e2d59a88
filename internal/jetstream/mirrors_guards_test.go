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
