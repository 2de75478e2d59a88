package jetstream_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

func TestBadRequestsAreRefusedByName(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"o.*.b"}})
	consumer := func(config string) string { return `{"stream_name":"S","config":{` + config + `}}` }
	for _, r := range []struct {
		code          int
		subject, body string
	}{
		{10128, "STREAM.CREATE.a/b", `{"name":"a/b"}`},
		{10128, `STREAM.CREATE.a\b`, `{"name":"a\\b"}`},
		{10128, "STREAM.INFO.a/b", ""},
		{10128, "STREAM.DELETE.a/b", ""},
		{10052, "STREAM.CREATE." + strings.Repeat("n", 256), ""},
		{10127, "CONSUMER.CREATE.S.a/b", consumer(`"durable_name":"a/b"`)},
		{10127, "CONSUMER.CREATE.S", consumer(`"name":"../b"`)},
		{10127, "CONSUMER.DELETE.S.a/b", ""},

		{10056, "STREAM.CREATE.A", `{"name":"B"}`},
		{10056, "STREAM.UPDATE.A", `{"name":"S"}`},
		{10056, "CONSUMER.CREATE.S.C", `{"stream_name":"B","config":{}}`},
		{10017, "CONSUMER.CREATE.S.C", consumer(`"durable_name":"D"`)},
		{10017, "CONSUMER.DURABLE.CREATE.S.C", consumer(`"durable_name":"D"`)},
		{10020, "CONSUMER.CREATE.S", consumer(`"durable_name":"D"`)},
		{10131, "CONSUMER.CREATE.S.C.o.a.b", consumer(`"filter_subject":"o.*.b"`)},
		{10131, "CONSUMER.CREATE.S.C.o.a.b", consumer(``)},
		{10137, "CONSUMER.CREATE.S.C.o.a.b", consumer(`"filter_subjects":["o.a.b"]`)},

		{10065, "STREAM.CREATE.T", `{"subjects":["o.a.*"]}`},
		{10052, "STREAM.CREATE.T", `{"subjects":["t.>"],"republish":{"src":"t.a","dest":"t.b"}}`},
		{10081, "CONSUMER.CREATE.S.C", consumer(`"deliver_subject":"o.x.b"`)},
		{10058, "STREAM.CREATE.S", `{"subjects":["other"]}`},
		{10074, "STREAM.CREATE.T", `{"num_replicas":3}`},

		{10025, "STREAM.CREATE.T", `{"colour":"red"}`},
		{10025, "STREAM.PURGE.S", `{"subject":"o.a.b"}`},
		{10038, "STREAM.DELETE.S", `{"a":1}`},
		{10003, "STREAM.PURGE.S", `{"seq":1,"keep":1}`},
		{10003, "STREAM.PURGE.S", `{"filter":"o..b"}`},
		{10003, "STREAM.EXPLODE.S", ""},
		{10003, "STREAM.INFO", ""},
		{10003, "STREAM.INFO.S.more", ""},
	} {
		c.expectCode(r.code, r.subject, r.body)
	}
	for _, offset := range []string{"-1", "9223372036854775807"} {
		for _, subject := range []string{"STREAM.NAMES", "STREAM.LIST", "CONSUMER.NAMES.S", "CONSUMER.LIST.S"} {
			c.expectCode(0, subject, `{"offset":`+offset+`}`)
		}
		c.expectCode(0, "STREAM.INFO.S", `{"subjects_filter":">","offset":`+offset+`}`)
	}
	for level, refused := range map[string]bool{"5": false, "6": true, "x": true} {
		m, err := c.nc.RequestMsg(&nats.Msg{Subject: "$JS.API.INFO", Header: nats.Header{"Nats-Required-Api-Level": {level}}}, servertest.Patience)
		if c.must(err); strings.Contains(string(m.Data), "10185") != refused {
			t.Errorf("level %s: %s", level, m.Data)
		}
	}
}

func TestARefusedPublishLeavesNoTrace(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", MaxMsgs: 1, Discard: jetstream.DiscardNew})
		c.publish("S")
		id := jetstream.WithMsgID("once")
		_, err := c.js.Publish(c.ctx, "S", nil, id)
		c.expectRefusal(10077, err)
		c.expectHeld(s, 1)
		c.must(s.Purge(c.ctx))
		_, err = c.js.Publish(c.ctx, "S", nil, id, jetstream.WithExpectLastSequence(7))
		c.expectRefusal(10071, err)
		for _, duplicate := range []bool{false, true} {
			ack, err := c.js.Publish(c.ctx, "S", nil, id)
			if c.must(err); ack.Sequence != 2 || ack.Duplicate != duplicate {
				t.Fatalf("got %+v", ack)
			}
		}
	})
}

func TestPurge(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"p.*"}})
		for range 5 {
			c.publish("p.a", "p.b")
		}
		c.must(s.DeleteMsg(c.ctx, 7))
		for i, body := range []string{`{"seq":1}`, `{"filter":"p.a","keep":2}`, `{"filter":"p.b","seq":6}`, `{"filter":"p.c"}`} {
			var reply struct{ Purged int }
			if c.must(json.Unmarshal(c.request("$JS.API.STREAM.PURGE.S", body).Data, &reply)); reply.Purged != []int{0, 2, 2, 0}[i] {
				t.Errorf("%s purged %d", body, reply.Purged)
			}
		}
		c.expectHeld(s, 5, 6, 8, 9, 10)
	})
}

func TestInterestRetention(t *testing.T) {
	onBothStorages(t, func(_ *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"i.*"}, Retention: jetstream.InterestPolicy})
		x := c.consumer("S", jetstream.ConsumerConfig{Durable: "X", FilterSubject: "i.a", AckPolicy: jetstream.AckAllPolicy})
		c.consumer("S", jetstream.ConsumerConfig{Durable: "Y", FilterSubjects: []string{"i.a", "i.b"}})
		c.publish("i.b", "i.a", "i.c")
		c.must(c.fetch(x, 1)[0].DoubleAck(c.ctx))
		c.expectHeld(s, 1, 2)
		c.must(s.DeleteConsumer(c.ctx, "Y"))
		c.expectHeld(s)
	})
}

func TestWorkQueueConsumersMayNotOverlap(t *testing.T) {
	onBothStorages(t, func(_ *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"w.>"}, Retention: jetstream.WorkQueuePolicy})
		c.consumer("S", jetstream.ConsumerConfig{Durable: "X", FilterSubject: "w.*.x"})
		_, err := s.CreateConsumer(c.ctx, jetstream.ConsumerConfig{Durable: "Y", FilterSubject: "w.y.*"})
		c.expectRefusal(10100, err)
		c.consumer("S", jetstream.ConsumerConfig{Durable: "Y", FilterSubject: "w.y.y"})
		_, err = s.UpdateConsumer(c.ctx, jetstream.ConsumerConfig{Durable: "Y", FilterSubject: "w.y.*"})
		c.expectRefusal(10100, err)
	})
}

func TestChangingSubjectsLosesAndRepeatsNothing(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"a.>"}})
	const updates, each = 20, 2000
	publisher := c.srv.Client()
	for i := range updates {
		var flood sync.WaitGroup
		var err error
		flood.Go(func() {
			for n := 0; n < each && err == nil; n++ {
				err = publisher.Publish("a.b", nil)
			}
		})
		c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{[]string{"a.*", "a.>"}[i%2]}})
		flood.Wait()
		c.must(err)
	}
	c.must(publisher.FlushTimeout(servertest.Patience))
	info, err := s.Info(c.ctx)
	if c.must(err); info.State.Msgs != updates*each {
		t.Errorf("%d stored of %d", info.State.Msgs, updates*each)
	}
}

func TestTransformAndRepublish(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{
			Name: "S", Subjects: []string{"in.*"},
			SubjectTransform: &jetstream.SubjectTransformConfig{Source: "in.*", Destination: "kept.{{wildcard(1)}}"},
			RePublish:        &jetstream.RePublish{Source: "kept.>", Destination: "out.>"},
		})
		copies := c.stream(jetstream.StreamConfig{Name: "COPIES", Subjects: []string{"out.>"}})
		out := c.listen("out.>")
		c.publish("in.a")
		_, err := c.js.PublishMsg(c.ctx, &nats.Msg{Subject: "in.a", Header: nats.Header{"Nats-Sequence": {"99"}}}, jetstream.WithExpectStream("S"))
		c.must(err)
		c.next(out)
		m := c.next(out)
		if got := fmt.Sprintln(m.Subject, m.Header["Nats-Subject"], m.Header["Nats-Sequence"], m.Header["Nats-Last-Sequence"]); got != "out.a [kept.a] [2] [1]\n" {
			t.Errorf("republished %s", got)
		}
		c.expectHeld(copies, 1, 2)
	})
}

func TestDirectGet(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, AllowDirect: true})
		c.publish("s.a", "s.a", "s.a", "s.b")
		for request, want := range map[string]string{
			".s.a ":                                  "3",
			".s.* ":                                  "4",
			".s.c ":                                  "404 Message Not Found",
			`.s.a {"seq":4}`:                         "408 Bad Request",
			" ":                                      "408 Empty Request",
			" {x":                                    "408 Malformed Request",
			` {"seq":2,"next_by_subj":"s.b"}`:        "4",
			` {"start_time":"1000-01-01T00:00:00Z"}`: "1",
			` {"seq":2,"batch":2}`:                   "2 3 204 EOB 1 3",
			` {"seq":1,"batch":9,"max_bytes":1}`:     "1 204 EOB 3 1",
			` {"batch":9,"next_by_subj":"s.b"}`:      "4 204 EOB 0 4",
			` {"multi_last":["s.*"]}`:                "3 4 204 EOB 0 4",
			` {"multi_last":["s.*"],"batch":1}`:      "3 204 EOB 1 3",
			` {"multi_last":["s.*"],"up_to_seq":2}`:  "2 204 EOB 0 2",
			` {"multi_last":["s.*"],"up_to_time":"2000-01-01T00:00:00Z"}`: "404 No Results",
		} {
			tail, body, _ := strings.Cut(request, " ")
			var got []string
			for answers := c.ask("$JS.API.DIRECT.GET.S"+tail, body); ; {
				m := c.next(answers)
				if m.Header.Get("Status") != "" {
					got = append(got, statusOf(m), m.Header.Get("Nats-Num-Pending"), m.Header.Get("Nats-Last-Sequence"))
					break
				}
				if got = append(got, m.Header.Get("Nats-Sequence")); m.Header.Get("Nats-Num-Pending") == "" {
					break
				}
			}
			if got := strings.TrimSpace(strings.Join(got, " ")); got != want {
				t.Errorf("%s: got %q, want %q", request, got, want)
			}
		}
		if _, err := c.nc.Request("$JS.API.DIRECT.GET.NONE.a", nil, servertest.Patience); !errors.Is(err, nats.ErrNoResponders) {
			t.Errorf("a get from no stream: %v", err)
		}
	})
}

func TestQuotas(t *testing.T) {
	t.Parallel()
	const conf = `jetstream { max_memory_store: 5000 }
		accounts { A { users: [{user: a, password: pw}], jetstream: %s }, B { users: [{user: b, password: pw}] } }`
	c := start(t, fmt.Sprintf(conf, "{max_file: 10000, max_streams: 2, max_consumers: 1}"), login("a"))
	connect(t, c.srv, login("b")).expectCode(10039, "INFO", "")
	c.expectCode(10047, "STREAM.CREATE.F", `{"max_bytes":10001}`)
	c.expectCode(10028, "STREAM.CREATE.M", `{"max_bytes":5001,"storage":"memory"}`)
	c.expectCode(0, "STREAM.CREATE.F", `{}`)
	c.expectCode(0, "STREAM.CREATE.M", `{"storage":"memory"}`)
	c.expectCode(10027, "STREAM.CREATE.X", `{}`)
	c.consumer("F", jetstream.ConsumerConfig{Durable: "C"})
	c.expectCode(10026, "CONSUMER.CREATE.F", `{"stream_name":"F","config":{}}`)

	fill := func(subject string) (stored int, err error) {
		for ; err == nil && stored < 100; stored++ {
			_, err = c.js.Publish(c.ctx, subject, make([]byte, 1000))
		}
		return stored - 1, err
	}
	stored, err := fill("F")
	if c.expectRefusal(10002, err); stored != 9 {
		t.Errorf("%d messages of 1,000 bytes under a quota of 10,000", stored)
	}
	_, err = fill("M")
	c.expectRefusal(10023, err)
	c.expectCode(0, "STREAM.PURGE.F", "")
	c.publish("F")

	// Taking streams away from an account keeps its data.
	c.must(c.srv.Reconfigure(fmt.Sprintf(conf, "false")))
	c.expectCode(10039, "STREAM.INFO.F", "")
	c.must(c.srv.Reconfigure(fmt.Sprintf(conf, "true")))
	if stored, err = fill("F"); err != nil {
		t.Fatalf("after %d messages: %v", stored, err)
	}
	info, err := c.js.AccountInfo(c.ctx)
	if c.must(err); info.Streams != 2 || info.Consumers != 1 || info.Store < 100_000 || info.API.Level != jsapi.Level {
		t.Errorf("account info %+v", info)
	}
}

func TestDomain(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream { domain: hub }")
	var err error
	c.js, err = jetstream.NewWithDomain(c.nc, "hub")
	c.must(err)
	c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	ack, err := c.js.Publish(c.ctx, "s.a", nil)
	if c.must(err); ack.Domain != "hub" {
		t.Errorf("acknowledged with %+v", ack)
	}
	c.expectSeqs(c.fetch(c.consumer("S", jetstream.ConsumerConfig{FilterSubject: "s.*"}), 1), 1)
	kv, err := c.js.CreateKeyValue(c.ctx, jetstream.KeyValueConfig{Bucket: "b"})
	c.must(err)
	_, err = kv.Put(c.ctx, "key", nil)
	c.must(err)
	_, err = kv.Get(c.ctx, "key")
	c.must(err)
}

func TestListingsArePaged(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	const count = jsapi.InfosPage + 10
	answers := c.listen(c.nc.NewInbox())
	for i := range count {
		c.must(c.nc.PublishRequest(fmt.Sprintf("$JS.API.STREAM.CREATE.S%03d", i), answers.Subject, []byte("{}")))
	}
	for range count {
		c.next(answers)
	}
	listed, list := 0, c.js.ListStreams(c.ctx)
	for info := range list.Info() {
		if want := fmt.Sprintf("S%03d", listed); info.Config.Name != want {
			t.Fatalf("listed %s in place of %s", info.Config.Name, want)
		}
		listed++
	}
	if c.must(list.Err()); listed != count {
		t.Errorf("listed %d of %d", listed, count)
	}
}

func TestRestart(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "GONE"})
	c.publish("GONE")
	c.must(c.js.DeleteStream(c.ctx, "GONE"))
	c.stream(jetstream.StreamConfig{Name: "S", AllowDirect: true})
	c.publish("S", "S", "S", "S")
	msgs := c.fetch(c.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 4)
	c.must(errors.Join(msgs[0].Ack(), msgs[2].Ack(), msgs[1].Nak(), msgs[3].Nak()))
	c.expectCode(0, "CONSUMER.INFO.S.C", "") // which waits for those
	for range 2 {
		c.srv.Restart()
	}
	c = connect(t, c.srv)
	c.expectCode(10059, "STREAM.INFO.GONE", "")
	for range 2 { // from the disk, and then from memory
		if m := c.request("$JS.API.DIRECT.GET.S.S", ""); m.Header.Get("Nats-Sequence") != "4" {
			t.Errorf("got %+v", m)
		}
	}
	c.publish("S")
	msgs = c.fetch(c.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 3)
	if c.expectSeqs(msgs, 2, 4, 5); c.meta(msgs[0]).NumDelivered != 2 {
		t.Errorf("redelivered as %+v", c.meta(msgs[0]))
	}
}

func TestALongPurgeRemovesWhatAShortOneWould(t *testing.T) {
	t.Parallel()
	const total = 60_000                          // on s.even and s.odd in turn
	for body, want := range map[string][2]uint64{ // messages left, and the first of them
		`{"filter":"s.odd"}`:              {total / 2, 2},
		`{"filter":"*.odd","keep":7}`:     {total/2 + 7, 2},
		`{"filter":"s.even","seq":50001}`: {total - 25_000, 1},
		`{"seq":50001}`:                   {total - 50_000, 50_001},
		`{"keep":3}`:                      {3, total - 2},
	} {
		t.Run(body, func(t *testing.T) {
			t.Parallel()
			c := start(t, "jetstream: true")
			s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
			c.srv.Login("").Expect(strings.Repeat("PUB s.odd 0\r\n\r\nPUB s.even 0\r\n\r\n", total/2))
			if reply := c.request("$JS.API.STREAM.PURGE.S", body); !strings.Contains(string(reply.Data), fmt.Sprintf(`"purged":%d}`, total-want[0])) {
				t.Errorf("got %s", reply.Data)
			}
			c.srv.Restart()
			c = connect(t, c.srv)
			s, err := c.js.Stream(c.ctx, s.CachedInfo().Config.Name)
			c.must(err)
			if state := s.CachedInfo().State; state.Msgs != want[0] || state.FirstSeq != want[1] {
				t.Errorf("%d are left, from %d; want %v", state.Msgs, state.FirstSeq, want)
			}
		})
	}
}

func TestALoweredLimitAndALostInterestRemoveManyMessages(t *testing.T) {
	t.Parallel()
	const total = 40_000
	c := start(t, "jetstream: true")
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Retention: jetstream.InterestPolicy}
	s := c.stream(config)
	c.consumer("S", jetstream.ConsumerConfig{Durable: "all"})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "odd", FilterSubject: "s.odd"})
	c.srv.Login("").Expect(strings.Repeat("PUB s.odd 0\r\n\r\nPUB s.even 0\r\n\r\n", total/2))
	c.must(s.DeleteConsumer(c.ctx, "all"))
	c.awaitCount("S", total/2)
	config.MaxMsgs = 3
	c.stream(config)
	if first := c.awaitCount("S", 3).State.FirstSeq; first != total-5 {
		t.Errorf("the first message is %d", first)
	}
}
