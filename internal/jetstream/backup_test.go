package jetstream_test

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

// backup is a stream S, as a client keeps it.
type backup struct {
	Config json.RawMessage `json:"config"`
	State  json.RawMessage `json:"state"`

	archive []byte
}

func (b *backup) request() string { return fmt.Sprintf(`{"config":%s,"state":%s}`, b.Config, b.State) }

// backUp calls meanwhile after the first chunk, when the server can have sent no other.
func (c *client) backUp(meanwhile func()) *backup {
	c.t.Helper()
	// As the nats CLI does, subscribe late to an inbox that a wildcard already matches.
	inbox, b := c.nc.NewRespInbox(), new(backup)
	reply, err := c.nc.Request("$JS.API.STREAM.SNAPSHOT.S", []byte(`{"deliver_subject":"`+inbox+`","chunk_size":8192,"window_size":8192}`), servertest.Patience)
	c.must(err)
	if c.must(json.Unmarshal(reply.Data, b)); b.Config == nil {
		c.t.Fatalf("%s", reply.Data)
	}
	chunks := c.listen(inbox)
	for {
		m := c.next(chunks)
		if len(m.Data) == 0 {
			if statusOf(m) != "204 " {
				c.t.Fatalf("the backup ended with %s", statusOf(m))
			}
			return b
		}
		if b.archive == nil && meanwhile != nil {
			meanwhile()
		}
		b.archive = append(b.archive, m.Data...)
		c.must(m.Respond(nil))
	}
}

func (c *client) beginRestore(b *backup) (to string) {
	c.t.Helper()
	var accepted struct {
		Subject string `json:"deliver_subject"`
	}
	reply := c.request("$JS.API.STREAM.RESTORE.S", b.request())
	if c.must(json.Unmarshal(reply.Data, &accepted)); accepted.Subject == "" {
		c.t.Fatalf("%s", reply.Data)
	}
	return accepted.Subject
}

// upload sends chunks until one is refused.
func (c *client) upload(to string, chunks ...[]byte) *jsapi.Error {
	c.t.Helper()
	var reply jsapi.Reply
	for _, chunk := range chunks {
		if answer := c.request(to, string(chunk)).Data; len(answer) > 0 {
			c.must(json.Unmarshal(answer, &reply))
			break
		}
	}
	return reply.Error
}

func (c *client) restore(b *backup, archive []byte) *jsapi.Error {
	c.t.Helper()
	return c.upload(c.beginRestore(b), append(slices.Collect(slices.Chunk(archive, 50_000)), nil)...)
}

// replace deletes the stream and restores it.
func (c *client) replace(b *backup) {
	c.t.Helper()
	c.must(c.js.DeleteStream(c.ctx, "S"))
	if err := c.restore(b, b.archive); err != nil {
		c.t.Fatal(err)
	}
}

// bulk stores n messages that do not compress.
func (c *client) bulk(subject string, n int) {
	c.t.Helper()
	payload := make([]byte, 50_000)
	for range n {
		_, _ = rand.Read(payload) // it never fails
		_, err := c.js.Publish(c.ctx, subject, payload)
		c.must(err)
	}
}

func (c *client) contents(s jetstream.Stream) (all []string) {
	c.t.Helper()
	info, err := s.Info(c.ctx)
	c.must(err)
	for seq := info.State.FirstSeq; seq <= info.State.LastSeq; seq++ {
		if m, err := s.GetMsg(c.ctx, seq); !errors.Is(err, jetstream.ErrMsgNotFound) {
			c.must(err)
			all = append(all, fmt.Sprint(m.Sequence, m.Time, m.Subject, m.Header, string(m.Data)))
		}
	}
	return append(all, fmt.Sprint(info.State.Bytes, info.State.LastSeq))
}

func (c *client) expectContents(s jetstream.Stream, want []string) {
	c.t.Helper()
	if got := c.contents(s); !slices.Equal(got, want) {
		c.t.Fatalf("the stream has %d messages that differ from the %d it had", len(got)-1, len(want)-1)
	}
}

func (c *client) expectNoStream() {
	c.t.Helper()
	c.expectCode(10059, "STREAM.INFO.S", "")
	if names := c.request("$JS.API.STREAM.NAMES", "").Data; bytes.Contains(names, []byte(`"S"`)) {
		c.t.Fatalf("%s", names)
	}
}

func TestABackupIsOfOneMoment(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, RePublish: &jetstream.RePublish{Destination: "copy.>"}})
		c.publish("s.a", "s.b", "s.a", "s.b", "s.a")
		c.bulk("s.big", 60)
		_, err := c.js.Publish(c.ctx, "s.id", nil, jetstream.WithMsgID("once"))
		c.publish("s.last")
		c.must(errors.Join(err, s.DeleteMsg(c.ctx, 2), s.DeleteMsg(c.ctx, 67)))
		worker := c.consumer("S", jetstream.ConsumerConfig{Durable: "C", FilterSubject: "s.a", AckWait: time.Hour})
		c.must(c.fetch(worker, 2)[1].DoubleAck(c.ctx))
		want, position := c.contents(s), c.info(worker)
		events, copies := c.listen("$JS.EVENT.ADVISORY.STREAM.>"), c.listen("copy.s.a")

		b := c.backUp(func() {
			c.must(s.Purge(c.ctx))
			c.publish("s.later")
		})
		servertest.Eventually(t, "the backup is announced complete", func() bool {
			return c.next(events).Subject == "$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_COMPLETE.S"
		})
		c.expectCode(10130, "STREAM.RESTORE.S", b.request())
		c.expectCode(10056, "STREAM.RESTORE.T", b.request())
		c.replace(b)
		for _, event := range []string{"DELETED", "RESTORE_CREATE", "CREATED", "RESTORE_COMPLETE"} {
			if got := c.next(events).Subject; got != "$JS.EVENT.ADVISORY.STREAM."+event+".S" {
				t.Errorf("got %s, want %s", got, event)
			}
		}
		c.expectContents(s, want)
		if got := c.info(worker); got.Delivered.Stream != position.Delivered.Stream || got.NumAckPending != 1 || got.NumPending != 1 {
			t.Errorf("the consumer is at %+v, and was at %+v", got, position)
		}
		if n, _, _ := copies.Pending(); n > 0 {
			t.Error("restored messages were republished")
		}
		if ack, err := c.js.Publish(c.ctx, "s.id", nil, jetstream.WithMsgID("once")); err != nil || !ack.Duplicate {
			t.Errorf("a recent id was forgotten: %+v, %v", ack, err)
		}
	})
}

func TestARestoreKeepsWhatItsConfigWouldRefuse(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*jetstream.StreamConfig){
		"sealed":        func(c *jetstream.StreamConfig) { c.Sealed = true },
		"smaller":       func(c *jetstream.StreamConfig) { c.MaxMsgSize = 1 },
		"moved":         func(c *jetstream.StreamConfig) { c.Subjects = []string{"t.>"} },
		"interest":      func(c *jetstream.StreamConfig) { c.Retention = jetstream.InterestPolicy },
		"full":          func(c *jetstream.StreamConfig) { c.MaxMsgs, c.Discard = 2, jetstream.DiscardNew },
		"a later start": func(c *jetstream.StreamConfig) { c.FirstSeq = 100 },
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, "jetstream: true")
			config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}}
			s := c.stream(config)
			c.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
			c.publish("s.a", "s.b", "s.c")
			change(&config)
			c.stream(config)
			c.replace(c.backUp(nil))
			c.expectHeld(s, 1, 2, 3)
		})
	}
}

// A marker for an expired key takes the next sequence, which must not be one of the archive's.
func TestNothingExpiresInTheMiddleOfARestore(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, SubjectDeleteMarkerTTL: time.Hour, MaxMsgsPerSubject: 1}
	s := c.stream(config)
	for i := range 30 {
		c.bulk(fmt.Sprint("s.", i), 1)
	}
	b := c.backUp(nil)
	b.Config = []byte(`{"name":"S","subjects":["s.>"],"subject_delete_marker_ttl":3600000000000,"max_msgs_per_subject":1,"max_age":100000000}`)
	time.Sleep(100 * time.Millisecond)
	c.replace(b)
	if info, err := s.Info(c.ctx); err != nil || info.State.LastSeq != 60 {
		t.Fatalf("want 30 messages and then their 30 markers: %+v, %v", info.State, err)
	}
}

func TestAFailedRestoreLeavesNothing(t *testing.T) {
	t.Parallel()
	prepare := func(t *testing.T) (*client, *backup) {
		t.Parallel()
		c := start(t, "jetstream: true")
		c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
		c.bulk("s.a", 30)
		b := c.backUp(nil)
		c.must(c.js.DeleteStream(c.ctx, "S"))
		return c, b
	}
	sendHalf := func(c *client, b *backup) string {
		to := c.beginRestore(b)
		if err := c.upload(to, b.archive[:500_000], b.archive[500_000:900_000]); err != nil {
			c.t.Fatal(err)
		}
		c.expectNoStream()
		c.expectCode(10130, "STREAM.CREATE.S", string(b.Config))
		if _, err := c.nc.Request("s.a", nil, servertest.Patience); !errors.Is(err, nats.ErrNoResponders) {
			c.t.Fatalf("a publish got %v", err)
		}
		return to
	}
	expectGone := func(c *client, b *backup) {
		servertest.Eventually(c.t, "the half stream is gone", func() bool {
			info, err := c.js.AccountInfo(c.ctx)
			return err == nil && info.Streams == 0 && info.Store == 0
		})
		c.expectNoStream()
		if err := c.restore(b, b.archive); err != nil {
			c.t.Fatal(err)
		}
	}
	t.Run("bad archive", func(t *testing.T) {
		c, b := prepare(t)
		flipped := bytes.Clone(b.archive)
		flipped[len(flipped)/2] ^= 1
		for _, bad := range [][]byte{nil, b.archive[:len(b.archive)/2], b.archive[:len(b.archive)-1], flipped} {
			if err := c.restore(b, bad); err == nil || !strings.Contains(err.Description, "the archive is") {
				t.Fatalf("got %v", err)
			}
			c.expectNoStream()
		}
		expectGone(c, b)
	})
	t.Run("silent client", func(t *testing.T) {
		c, b := prepare(t)
		sendHalf(c, b)
		expectGone(c, b)
	})
	t.Run("deleted", func(t *testing.T) {
		c, b := prepare(t)
		to := sendHalf(c, b)
		c.must(c.js.DeleteStream(c.ctx, "S"))
		if c.upload(to, b.archive[900_000:], nil) == nil {
			t.Error("the restore went on")
		}
		expectGone(c, b)
	})
	t.Run("restart", func(t *testing.T) {
		c, b := prepare(t)
		sendHalf(c, b)
		c.srv.Restart()
		expectGone(connect(t, c.srv), b)
	})
	t.Run("over the quota", func(t *testing.T) {
		_, b := prepare(t)
		c := start(t, "jetstream { max_file: 1MB }")
		if err := c.restore(b, b.archive); err == nil || !err.Is(jsapi.ErrInsufficientResources) {
			t.Fatalf("got %v", err)
		}
		c.expectNoStream()
	})
}

func TestBackupsKeepToPermissions(t *testing.T) {
	t.Parallel()
	admin := start(t, withUser(`{publish: ["$JS.>", "s.>"], subscribe: {deny: "old.secret"}}`), login("admin"))
	u := connect(t, admin.srv, login("u"))
	snapshot := func(to string) string { return `{"deliver_subject":"` + to + `"}` }
	config := jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}}
	s := admin.stream(config)
	u.expectCode(forbidden, "STREAM.SNAPSHOT.S", snapshot("locked.x"))
	u.expectCode(10015, "STREAM.SNAPSHOT.S", snapshot("s.*"))
	u.replace(u.backUp(nil))

	refused := func(what string) *backup {
		b := admin.backUp(nil)
		admin.must(admin.js.DeleteStream(admin.ctx, "S"))
		if err := u.restore(b, b.archive); err == nil || err.ErrCode != forbidden || !strings.Contains(err.Description, what) {
			t.Fatalf("got %v, want a refusal of %s", err, what)
		}
		if err := admin.restore(b, b.archive); err != nil {
			t.Fatal(err)
		}
		return b
	}
	admin.expectCode(0, "CONSUMER.CREATE.S.P", `{"stream_name":"S","config":{"durable_name":"P","deliver_subject":"locked.x"}}`)
	refused("locked.x")
	admin.must(s.DeleteConsumer(admin.ctx, "P"))

	// A message on a subject that the config no longer lists is guarded all the same.
	admin.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"old.>"}})
	admin.publish("old.secret")
	admin.stream(config)
	b := refused("old.secret")
	u.expectCode(forbidden, "STREAM.SNAPSHOT.S", snapshot(nats.NewInbox()))
	u.expectCode(forbidden, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{}}`)

	b.Config = []byte(`{"name":"S","subjects":["locked.>"]}`)
	u.expectCode(forbidden, "STREAM.RESTORE.S", b.request())
}

func TestBackupsWorkThroughEveryNode(t *testing.T) {
	c := startNodes(t, 3, "")
	s := c.on[0].stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Replicas: 3})
	c.on[0].bulk("s.a", 20)
	worker := c.on[0].consumer("S", jetstream.ConsumerConfig{Durable: "C", AckWait: time.Hour})
	c.on[0].must(c.on[0].fetch(worker, 3)[1].DoubleAck(t.Context()))
	want := c.on[0].contents(s)
	var b *backup
	for _, node := range c.on {
		b = node.backUp(nil)
		node.replace(b)
	}
	leader := func() int {
		info, err := s.Info(t.Context())
		c.on[0].must(err)
		return c.index(info.Cluster.Leader)
	}

	// What was restored is on the other nodes too.
	gone := leader()
	c.on[0].must(c.servers[gone].Shutdown())
	node := c.on[(gone+1)%3]
	var err error
	servertest.Eventually(t, "the stream has a new leader", func() bool {
		s, err = node.js.Stream(t.Context(), "S")
		return err == nil
	})
	node.expectContents(s, want)
	worker, err = s.Consumer(t.Context(), "C")
	if node.must(err); worker.CachedInfo().NumAckPending != 2 || worker.CachedInfo().NumPending != 17 {
		t.Errorf("the consumer is %+v", worker.CachedInfo())
	}
}

func TestARestoreEndsWithItsLeader(t *testing.T) {
	c := startNodes(t, 3, "")
	c.on[0].stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}, Replicas: 3})
	c.on[0].bulk("s.a", 20)
	b := c.on[0].backUp(nil)
	c.on[0].must(c.on[0].js.DeleteStream(t.Context(), "S"))
	begun := c.on[0].listen("$JS.EVENT.ADVISORY.STREAM.RESTORE_CREATE.S")
	if err := c.on[0].upload(c.on[0].beginRestore(b), b.archive[:500_000], b.archive[500_000:900_000]); err != nil {
		t.Fatal(err)
	}
	var advisory struct{ Server string }
	c.on[0].must(json.Unmarshal(c.on[0].next(begun).Data, &advisory))
	gone := c.index(advisory.Server)
	c.on[0].must(c.servers[gone].Shutdown())

	node := c.on[(gone+1)%3]
	servertest.Eventually(t, "the name is free", func() bool { return node.call("STREAM.CREATE.S", string(b.Config)) == nil })
	s, err := node.js.Stream(t.Context(), "S")
	node.must(err)
	node.expectHeld(s)
}

func TestARestoreKeepsTheFirstPassOfLastPerSubject(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}})
	c.publish("s.a", "s.a", "s.b", "s.b", "s.c", "s.c")
	config := jetstream.ConsumerConfig{Durable: "begun", DeliverPolicy: jetstream.DeliverLastPerSubjectPolicy, FilterSubject: "s.*"}
	c.answer(c.fetch(c.consumer("S", config), 1)[0], "+ACK")
	config.Durable = "unused"
	c.consumer("S", config)
	c.publish("s.c", "s.c")
	c.replace(c.backUp(nil))
	c.srv.Restart()
	c = connect(t, c.srv)
	for name, want := range map[string][]uint64{"begun": {4, 6, 7, 8}, "unused": {2, 4, 6, 7, 8}} {
		consumer, err := c.js.Consumer(c.ctx, "S", name)
		c.must(err)
		if pending := consumer.CachedInfo().NumPending; pending != uint64(len(want)) {
			t.Errorf("%s has %d pending", name, pending)
		}
		c.expectSeqs(c.drain(consumer), want...)
	}
}

func TestARestoredRetryGoesOnlyToTheConsumerThatFailed(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S", Retention: jetstream.InterestPolicy})
	dead := c.stream(jetstream.StreamConfig{Name: "DEAD"})
	fails := c.consumer("S", jetstream.ConsumerConfig{Durable: "fails", Metadata: map[string]string{jsapi.DeadLetterKey: "DEAD"}})
	copes := c.consumer("S", jetstream.ConsumerConfig{Durable: "copes"})
	c.publish("S")
	c.answer(c.fetch(copes, 1)[0], "+ACK")
	c.answer(c.fetch(fails, 1)[0], "+TERM")
	c.awaitCount("S", 0)
	c.expectHeld(dead, 1)
	c.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
	c.publish("S")
	c.replace(c.backUp(nil))
	c.expectSeqs(c.drain(copes), 3)
	c.expectSeqs(c.drain(fails), 2, 3)
}

func TestARestoredOrderParksNoRetryOfAnotherConsumer(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"subject", "2"} {
		c := start(t, "jetstream: true")
		c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, Retention: jetstream.InterestPolicy})
		dead := c.stream(jetstream.StreamConfig{Name: "DEAD"})
		fails := c.consumer("S", jetstream.ConsumerConfig{Durable: "fails", Metadata: map[string]string{jsapi.DeadLetterKey: "DEAD"}})
		c.publish("s.a")
		c.answer(c.fetch(fails, 1)[0], "+TERM")
		c.awaitCount("S", 0)
		c.expectHeld(dead, 1)
		ordered := c.consumer("S", jetstream.ConsumerConfig{Durable: "ordered", AckWait: time.Hour, Metadata: map[string]string{jsapi.OrderByKey: key}})
		c.publish("s.a", "s.a")
		c.expectOwnCode(0, "DEAD.RETRY.DEAD", 1)
		c.publish("s.b")
		out := c.fetch(ordered, 2)
		c.expectSeqs(out, 2, 5)

		c.replace(c.backUp(nil))
		c.answer(out[0], "+ACK")
		c.expectSeqs(c.drain(ordered), 3)
		info, err := ordered.Info(c.ctx)
		if c.must(err); info.NumPending != 0 {
			t.Errorf("by %s, %d messages are pending", key, info.NumPending)
		}
	}
}

func TestABackupHasNothingThatALongRollupReplaced(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	const n = 20_000
	c.stream(jetstream.StreamConfig{Name: "S", AllowRollup: true})
	for range n {
		c.must(c.nc.Publish("S", nil))
	}
	c.awaitCount("S", n)
	c.must(c.nc.PublishMsg(&nats.Msg{Subject: "S", Header: nats.Header{"Nats-Rollup": {"sub"}}}))
	c.replace(c.backUp(nil))
	if state := c.held("S").CachedInfo().State; state.Msgs != 1 || state.FirstSeq != n+1 {
		t.Errorf("the stream has %d messages from %d on", state.Msgs, state.FirstSeq)
	}
}
