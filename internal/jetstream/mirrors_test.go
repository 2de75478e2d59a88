package jetstream_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

type (
	source     = jetstream.StreamSource
	transforms = []jetstream.SubjectTransformConfig
)

// awaitStream waits until a stream's info is as wanted.
func (c *client) awaitStream(name, what string, wanted func(*jetstream.StreamInfo) bool) (info *jetstream.StreamInfo) {
	c.t.Helper()
	servertest.Eventually(c.t, name+" "+what, func() bool {
		s, err := c.js.Stream(c.ctx, name)
		if err == nil {
			info = s.CachedInfo()
		}
		return err == nil && wanted(info)
	})
	return info
}

func (c *client) awaitCount(name string, n int) *jetstream.StreamInfo {
	c.t.Helper()
	return c.awaitStream(name, fmt.Sprint("holds ", n), func(i *jetstream.StreamInfo) bool { return i.State.Msgs == uint64(n) })
}

func (c *client) awaitFault(name, text string) (at *jetstream.StreamSourceInfo) {
	c.t.Helper()
	c.awaitStream(name, "reports "+text, func(i *jetstream.StreamInfo) bool {
		if at = i.Mirror; at == nil {
			at = i.Sources[0]
		}
		return at.Error != nil && strings.Contains(at.Error.Description, text)
	})
	return at
}

// expectCopies waits for a stream to hold these messages, each given as "sequence subject payload".
func (c *client) expectCopies(name string, want ...string) (msgs []*jetstream.RawStreamMsg) {
	c.t.Helper()
	state := c.awaitCount(name, len(want)).State
	s, err := c.js.Stream(c.ctx, name)
	c.must(err)
	var got []string
	for seq := state.FirstSeq; seq <= state.LastSeq; seq++ {
		if m, err := s.GetMsg(c.ctx, seq); err == nil {
			msgs, got = append(msgs, m), append(got, fmt.Sprint(seq, " ", m.Subject, " ", string(m.Data)))
		}
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("%s holds %q, want %q", name, got, want)
	}
	return msgs
}

// flood stores the numbers from first up to end, each padded to size.
func (c *client) flood(subject string, first, end, size int) {
	c.t.Helper()
	var acks []jetstream.PubAckFuture
	for i := first; i < end; i++ {
		ack, err := c.js.PublishAsync(subject, fmt.Appendf(nil, "%-*d", size, i))
		c.must(err)
		if acks = append(acks, ack); len(acks) < 500 && i < end-1 {
			continue
		}
		for _, ack := range acks {
			select {
			case <-ack.Ok():
			case err := <-ack.Err():
				c.must(err)
			case <-c.ctx.Done():
				c.t.Fatal("a publish was never answered")
			}
		}
		acks = nil
	}
}

// expectFlood waits for a stream to hold the numbers below n, once each and in order.
func (c *client) expectFlood(name string, n int) {
	c.t.Helper()
	c.awaitCount(name, n)
	reader, err := c.js.OrderedConsumer(c.ctx, name, jetstream.OrderedConsumerConfig{})
	c.must(err)
	msgs, err := reader.Messages()
	c.must(err)
	defer msgs.Stop()
	for i := range n {
		m, err := msgs.Next()
		c.must(err)
		if got := strings.TrimSpace(string(m.Data())); got != strconv.Itoa(i) {
			c.t.Fatalf("message %d of %s is %s", i, name, got)
		}
	}
}

func TestMirrorKeepsSequencesAndTimes(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		origin := c.stream(jetstream.StreamConfig{Name: "O", Subjects: []string{"o.>"}})
		c.publish("o.a", "o.b", "o.a", "o.c")
		third, err := origin.GetMsg(c.ctx, 3)
		c.must(err)
		c.stream(jetstream.StreamConfig{Name: "ALL", Mirror: &source{Name: "O"}})
		c.stream(jetstream.StreamConfig{Name: "A", Mirror: &source{Name: "O", FilterSubject: "o.a", OptStartSeq: 2}})
		c.stream(jetstream.StreamConfig{Name: "T", Mirror: &source{Name: "O", OptStartTime: &third.Time, SubjectTransforms: transforms{
			{Source: "o.a", Destination: "x"}, {Source: "o.c"},
		}}})
		c.publish("o.a")
		all := c.expectCopies("ALL", "1 o.a o.a", "2 o.b o.b", "3 o.a o.a", "4 o.c o.c", "5 o.a o.a")
		c.expectCopies("A", "3 o.a o.a", "5 o.a o.a")
		c.expectCopies("T", "3 x o.a", "4 o.c o.c", "5 x o.a")
		if !all[2].Time.Equal(third.Time) || len(all[2].Header) > 0 {
			t.Errorf("the copy is %+v, of %+v", all[2], third)
		}
		if m := c.awaitStream("ALL", "has no lag", func(i *jetstream.StreamInfo) bool { return i.Mirror.Lag == 0 }).Mirror; m.Name != "O" || m.Active < 0 || m.Error != nil {
			t.Errorf("the mirror's info is %+v", m)
		}
		c.must(c.js.DeleteStream(c.ctx, "A"))
		c.awaitStream("O", "has lost a consumer", func(i *jetstream.StreamInfo) bool { return i.State.Consumers == 2 })
	})
}

func TestSourcesSayWhereMessagesCameFrom(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{Name: "EU", Subjects: []string{"eu.>"}})
		c.stream(jetstream.StreamConfig{Name: "US", Subjects: []string{"us.>"}})
		all := jetstream.StreamConfig{Name: "ALL", Subjects: []string{"own"}, Sources: []*source{{Name: "EU"}}}
		c.stream(all)
		c.publish("own")
		_, err := c.js.Publish(c.ctx, "eu.a", []byte("a"), jetstream.WithExpectStream("EU"))
		c.must(err)
		c.publish("us.b")
		c.awaitCount("ALL", 2)
		all.Sources = []*source{{Name: "US", SubjectTransforms: transforms{{Source: "us.*", Destination: "america.{{wildcard(1)}}"}}}}
		c.stream(all)
		c.publish("eu.late")
		msgs := c.expectCopies("ALL", "1 own own", "2 eu.a a", "3 america.b us.b")
		for i, want := range []string{"map[]", "map[Nats-Stream-Source:[EU 1 > > eu.a]]", "map[Nats-Stream-Source:[US 1 us.* america.{{wildcard(1)}} us.b]]"} {
			if got := fmt.Sprint(msgs[i].Header); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
		all.Sources = append(all.Sources, &source{Name: "EU"})
		c.stream(all) // it goes on where it was
		c.expectCopies("ALL", "1 own own", "2 eu.a a", "3 america.b us.b", "4 eu.late eu.late")
	})
}

var retentions = []jetstream.RetentionPolicy{jetstream.LimitsPolicy, jetstream.InterestPolicy, jetstream.WorkQueuePolicy}

func TestCopiesResumeAfterRestarts(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			c := start(t, "jetstream: true")
			c.stream(jetstream.StreamConfig{Name: "O", Retention: retention})
			c.stream(jetstream.StreamConfig{Name: "M", Mirror: &source{Name: "O"}})
			c.stream(jetstream.StreamConfig{Name: "S", Sources: []*source{{Name: "O"}}})
			const each = 3000
			for round := range 3 {
				c.flood("O", round*each, (round+1)*each, 100)
				c.srv.Restart()
				c = connect(t, c.srv)
			}
			c.expectFlood("M", 3*each)
			c.expectFlood("S", 3*each)
			if retention != jetstream.LimitsPolicy {
				c.awaitCount("O", 0)
			}
			c.must(c.js.DeleteStream(c.ctx, "M"))
			c.stream(jetstream.StreamConfig{Name: "S"})
			c.awaitStream("O", "has no consumers", func(i *jetstream.StreamInfo) bool { return i.State.Consumers == 0 })
		})
	}
}

func TestFullTargetHoldsItsSourceBack(t *testing.T) {
	t.Parallel()
	for _, retention := range retentions {
		t.Run(retention.String(), func(t *testing.T) {
			t.Parallel()
			c := start(t, "jetstream: true")
			c.stream(jetstream.StreamConfig{Name: "O", Retention: retention})
			target := jetstream.StreamConfig{Name: "S", Sources: []*source{{Name: "O"}}, MaxBytes: 2000, Discard: jetstream.DiscardNew}
			c.stream(target)
			c.flood("O", 0, 1, 10)
			c.flood("O", 1, 2, 3000)
			c.flood("O", 2, 10, 10) // these would fit
			c.awaitFault("S", "maximum bytes exceeded")
			c.awaitStream("S", "lags by 9", func(i *jetstream.StreamInfo) bool { return i.Sources[0].Lag == 9 && i.State.Msgs == 1 })
			target.MaxBytes = -1
			c.stream(target)
			c.expectFlood("S", 10)
			c.awaitStream("S", "is well", func(i *jetstream.StreamInfo) bool { return i.Sources[0].Error == nil && i.Sources[0].Lag == 0 })
		})
	}
}

func TestOriginThatIsMadeAgain(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "M", Mirror: &source{Name: "O"}, MirrorDirect: true})
	c.stream(jetstream.StreamConfig{Name: "S", Sources: []*source{{Name: "O"}}})
	c.awaitFault("M", "stream not found")
	origin := jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}, AllowDirect: true}
	c.stream(origin)
	c.publish("o.a", "o.b")
	c.awaitCount("M", 2)
	c.awaitCount("S", 2)
	answerer := func() string { return c.request("$JS.API.DIRECT.GET.O.o.a", "").Header.Get("Nats-Stream") }
	before := answerer()
	c.must(c.js.DeleteStream(c.ctx, "O"))
	if after := answerer(); before != "O" || after != "M" {
		t.Errorf("direct gets were answered by %q and then %q", before, after)
	}
	c.stream(origin)
	c.publish("o.c")
	c.expectCopies("S", "1 o.a o.a", "2 o.b o.b", "3 o.c o.c")
	c.awaitFault("M", "made again")

	c.must(c.js.DeleteStream(c.ctx, "O"))
	c.stream(jetstream.StreamConfig{Name: "M", Subjects: origin.Subjects})
	c.publish("o.d")
	c.expectCopies("M", "1 o.a o.a", "2 o.b o.b", "3 o.d o.d")
}

func TestCyclesAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream { domain: hub }")
	for _, step := range []struct {
		code         int
		verb, config string
	}{
		{10052, "CREATE.A", `"mirror":{"name":"A"}`},
		{10052, "CREATE.A", `"mirror":{"name":"A","external":{"api":"$JS.hub.API"}}`},
		{0, "CREATE.A", `"subjects":["a.>"],"sources":[{"name":"B","filter_subject":"b.>"}]`},
		{0, "CREATE.B", `"subjects":["b.>"],"sources":[{"name":"A","filter_subject":"a.>"}]`},
		{0, "CREATE.C", `"mirror":{"name":"A"}`},
		{10052, "UPDATE.B", `"subjects":["b.>"],"sources":[{"name":"C"}]`},
		{10052, "CREATE.D", `"sources":[{"name":"A"},{"name":"C"}]`},
		{10052, "UPDATE.B", `"subjects":["b.>"],"sources":[{"name":"A","subject_transforms":[{"src":"b.>","dest":"b.again.>"}]}]`},
		{0, "UPDATE.B", `"subjects":["b.>"],"sources":[{"name":"C","subject_transforms":[{"src":"a.>","dest":"far.>"}]}]`},
	} {
		c.expectCode(step.code, "STREAM."+step.verb, "{"+step.config+"}")
	}
}

func TestCountersAddUpAcrossSources(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	var sources []*source
	for _, name := range []string{"eu", "us"} {
		c.stream(jetstream.StreamConfig{Name: name, AllowMsgCounter: true, MaxMsgsPerSubject: 1})
		for range 3 {
			_, err := c.js.PublishMsg(c.ctx, &nats.Msg{Subject: name, Header: nats.Header{"Nats-Incr": {"+2"}}})
			c.must(err)
		}
		sources = append(sources, &source{Name: name, SubjectTransforms: transforms{{Source: name, Destination: "hits"}}})
	}
	c.stream(jetstream.StreamConfig{Name: "SUM", AllowMsgCounter: true, Sources: sources})
	c.expectCopies("SUM", `1 hits {"val":"6"}`, `2 hits {"val":"12"}`)
}

func TestARollupInOneSourceLeavesTheRest(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "EU", AllowRollup: true})
	c.stream(jetstream.StreamConfig{Name: "ALL", Subjects: []string{"own"}, AllowRollup: true, Sources: []*source{{Name: "EU"}}})
	c.publish("own")
	_, err := c.js.PublishMsg(c.ctx, &nats.Msg{Subject: "EU", Header: nats.Header{"Nats-Rollup": {"all"}}, Data: []byte("state")})
	c.must(err)
	c.expectCopies("ALL", "1 own own", "2 EU state")
}

func TestSourceThroughAConsumerOfOnesOwn(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "Q", Retention: jetstream.WorkQueuePolicy})
	c.expectCode(0, "CONSUMER.CREATE.Q.c", `{"stream_name":"Q","config":{"durable_name":"c","deliver_subject":"d","ack_policy":"flow_control","max_ack_pending":10}}`)
	c.listen("d") // what another listener was sent is sent again
	c.flood("Q", 0, 100, 1)
	through := func(deliver string) []*source {
		return []*source{{Name: "Q", Consumer: &jetstream.StreamConsumerSource{Name: "c", DeliverSubject: deliver}}}
	}
	c.stream(jetstream.StreamConfig{Name: "S", Sources: through("wrong")})
	c.awaitFault("S", "delivers to d")
	c.stream(jetstream.StreamConfig{Name: "S", Sources: through("d")})
	c.expectFlood("S", 100)
	c.awaitCount("Q", 0)
	c.must(c.js.DeleteStream(c.ctx, "S"))
	if state := c.awaitCount("Q", 0).State; state.Consumers != 1 {
		t.Errorf("the user's consumer is gone: %+v", state)
	}
}

func TestCopiesAcrossAccounts(t *testing.T) {
	t.Parallel()
	const conf = `jetstream: true
		accounts {
			A { jetstream: true, users: [{user: a, password: pw}]
				exports: [{service: "$JS.API.CONSUMER.>"}, {stream: "to.b.>"}, {service: "$JS.FC.Q.>"}] }
			B { jetstream: true, users: [{user: b, password: pw}]
				imports: [{service: {account: A, subject: "$JS.API.CONSUMER.>"}, to: "a.API.CONSUMER.>"},
					{stream: {account: A, subject: "to.b.>"}}, {service: {account: A, subject: "$JS.FC.Q.>"}}] }
		}`
	a := start(t, conf, login("a"))
	b := connect(t, a.srv, login("b"))
	external := &jetstream.ExternalStream{APIPrefix: "a.API", DeliverPrefix: "to.b"}
	a.stream(jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}})
	a.stream(jetstream.StreamConfig{Name: "Q", Retention: jetstream.WorkQueuePolicy})
	a.stream(jetstream.StreamConfig{Name: "R", Retention: jetstream.WorkQueuePolicy})
	a.flood("o.x", 0, 200, 64<<10) // more than a window, and its flow control is not imported
	a.flood("Q", 0, 2500, 1)
	a.flood("R", 0, 1, 1)
	b.stream(jetstream.StreamConfig{Name: "O", Mirror: &source{Name: "O", FilterSubject: "o.*", External: external}})
	b.stream(jetstream.StreamConfig{Name: "S", Sources: []*source{{Name: "Q", External: external}}})
	b.stream(jetstream.StreamConfig{Name: "R", Sources: []*source{{Name: "R", External: external}}})
	b.expectFlood("O", 200)
	b.expectFlood("S", 2500)
	a.awaitCount("Q", 0)
	b.awaitFault("R", "import the service $JS.FC.>")
	a.awaitCount("R", 1)
}

func TestCopyingIsReading(t *testing.T) {
	t.Parallel()
	admin := start(t, `jetstream: true
		authorization { users: [{user: admin, password: pw},
			{user: u, password: pw, permissions: {publish: ["$JS.API.>", "mine.>"], subscribe: ["_INBOX.>", "open.>"]}},
			{user: spy, password: pw, permissions: {subscribe: {deny: "secret.>"}, publish: {deny: "$JS.API.CONSUMER.*.OPEN.>"}}}] }`, login("admin"))
	admin.stream(jetstream.StreamConfig{Name: "OPEN", Subjects: []string{"open.a"}})
	admin.stream(jetstream.StreamConfig{Name: "MIXED", Subjects: []string{"open.b", "secret.>"}})
	u, spy := connect(t, admin.srv, login("u")), connect(t, admin.srv, login("spy"))
	const refused = 19001
	for i, step := range []struct {
		who    *client
		code   int
		mirror string
	}{
		{u, 0, `"name":"OPEN"`},
		{u, refused, `"name":"MIXED"`},
		{u, refused, `"name":"LATER"`},
		{u, refused, `"name":"MIXED","external":{"api":"$JS.API"}`},
		{u, refused, `"name":"MIXED","external":{"api":"locked"}`},
		{u, refused, `"name":"OPEN","external":{"api":"$JS.API","deliver":"locked"}`},
		{u, refused, `"name":"MIXED","consumer":{"name":"c","deliver_subject":"d"}`},
		{u, 0, `"name":"MIXED","filter_subject":"open.>"`},
		{u, 0, `"name":"MIXED","subject_transforms":[{"src":"open.>","dest":"mine.>"}]`},
		{u, refused, `"name":"MIXED","subject_transforms":[{"src":"open.>","dest":"locked.>"}]`},
		{u, refused, `"name":"OPEN","subject_transforms":[{"src":">","dest":"mine.>"}]`},
		{spy, refused, `"name":"MIXED"`},
		{spy, refused, `"name":"OPEN"`},
	} {
		step.who.expectCode(step.code, fmt.Sprint("STREAM.CREATE.M", i), `{"mirror":{`+step.mirror+`}}`)
	}
	u.expectCode(refused, "STREAM.UPDATE.M0", `{"mirror":{"name":"OPEN"},"subject_transform":{"src":">","dest":"mine.>"}}`)

	heard := spy.listen(">")
	admin.stream(jetstream.StreamConfig{Name: "COPY", Mirror: &source{Name: "MIXED"}})
	admin.publish("secret.x")
	admin.awaitCount("COPY", 1)
	admin.must(admin.nc.Publish("end", nil))
	for m := spy.next(heard); m.Subject != "end"; m = spy.next(heard) {
		if m.Subject == "secret.x" {
			t.Fatal("a subscriber overheard the mirror")
		}
	}
}

func TestRestoredCopiesGoOnWhereTheyWere(t *testing.T) {
	t.Parallel()
	from := &source{Name: "O", SubjectTransforms: transforms{{Source: "o.a"}, {Source: "o.b", Destination: "b"}}}
	for _, config := range []jetstream.StreamConfig{{Name: "S", Mirror: from}, {Name: "S", Sources: []*source{from}}} {
		c := start(t, "jetstream: true")
		c.stream(jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}})
		c.stream(config)
		c.publish("o.a", "o.b")
		c.awaitCount("S", 2)
		saved := c.backUp(func() {})
		c.publish("o.a")
		c.replace(saved)
		c.expectCopies("S", "1 o.a o.a", "2 b o.b", "3 o.a o.a")
	}
}
