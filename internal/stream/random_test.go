package stream_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

var (
	someSubjects = []string{"a.x", "a.y", "a.z", "b.x", "b.y", "c", "c.x.deep"}
	someFilters  = []string{"", ">", "a.x", "b.y", "a.*", "*.x", "c.>", "none"}
)

func pick[T any](t *rapid.T, from ...T) T { return rapid.SampledFrom(from).Draw(t, "") }

func upTo(t *rapid.T, n uint64) uint64 { return rapid.Uint64Range(0, n).Draw(t, "") }

// trial plays the same commands to the model and to two replicas. The leader is
// asked everything after each entry. The follower is seldom asked anything, so
// that it leaves undone all that it may; it also restarts, and has local consumers.
type trial struct {
	*model
	leader, follower *rig
	want             []stream.Outcome
	watched          map[stream.ConsumerID]bool
}

func drawLimits(t *rapid.T, c jsapi.StreamConfig) jsapi.StreamConfig {
	c.MaxMsgs, c.MaxBytes = pick[int64](t, -1, -1, -1, 3, 40), pick[int64](t, -1, -1, -1, 150, 2000)
	c.MaxMsgsPerSubject, c.MaxAge = pick[int64](t, -1, -1, 1, 3), pick(t, 0, 0, 20*time.Second)
	c.Discard = pick(t, jsapi.DiscardOld, jsapi.DiscardOld, jsapi.DiscardNew)
	c.DiscardNewPerSubject = c.Discard == jsapi.DiscardNew && pick(t, false, true)
	c.DuplicateWindow = pick(t, 2*time.Second, 15*time.Second)
	if c.Retention != jsapi.WorkQueueRetention && upTo(t, 3) == 3 {
		c.Retention = pick(t, jsapi.LimitsRetention, jsapi.InterestRetention)
	}
	return c
}

func (tr *trial) drawConsumer(t *rapid.T) jsapi.ConsumerConfig {
	name := pick(t, "p", "q", "r", "s")
	c := jsapi.ConsumerConfig{Name: name, Durable: name, AckPolicy: jsapi.AckExplicit}
	if i := slices.IndexFunc(tr.consumers, func(c *modelConsumer) bool { return c.config.Name == name }); i >= 0 {
		c = tr.consumers[i].config
	} else if tr.config.Retention != jsapi.WorkQueueRetention {
		c.AckPolicy = pick(t, jsapi.AckExplicit, jsapi.AckExplicit, jsapi.AckAll, jsapi.AckNone)
		switch c.DeliverPolicy = jsapi.DeliverPolicy(upTo(t, uint64(jsapi.DeliverLastPerSubject))); c.DeliverPolicy {
		case jsapi.DeliverByStartSeq:
			c.OptStartSeq = 1 + upTo(t, tr.lastSeq+5)
		case jsapi.DeliverByStartTime:
			c.OptStartTime = new(time.Unix(0, tr.now-int64(upTo(t, 5))*1e9+int64(upTo(t, 3))).UTC())
		}
	}
	if c.DeliverPolicy != jsapi.DeliverLastPerSubject || c.AckWait == 0 {
		c.FilterSubjects = pick(t, nil, nil, []string{"a.x"}, []string{"a.*"}, []string{"*.x", "a.*"}, []string{"b.y", "c", "c.>"})
	}
	drawQueue(t, &c, c.AckWait == 0)
	c.AckWait, c.MaxDeliver = pick(t, time.Second, 5*time.Second), pick(t, -1, 1, 3)
	c.Backoff = pick(t, nil, nil, []time.Duration{time.Second, 4 * time.Second})
	if c.AckPolicy != jsapi.AckNone {
		c.MaxAckPending = pick(t, -1, 2, 20)
	}
	return c
}

func (tr *trial) publish(p publication) {
	tr.leader.Publish([]byte(p.subject), p.header(), make([]byte, p.size))
	tr.want = append(tr.want, tr.model.publish(p))
}

func (tr *trial) streamCommand(t *rapid.T) {
	b, out := &tr.leader.Batch, stream.Outcome{}
	switch pick(t, "publish", "publish", "publish", "publish", "publish", "burst", "consumer", "consumer", "delete", "purge", "config") {
	case "publish":
		p := publication{subject: pick(t, someSubjects...), size: pick(t, 0, 10, 200), id: pick(t, "", "", "", "i", "j", "k")}
		switch upTo(t, 20) {
		case 11:
			p.lastSeq = new(tr.lastSeq + upTo(t, 1))
		case 12:
			p.lastOn = new(lastSeq(tr.matching(p.subject)) + upTo(t, 1))
		case 13:
			p.rollup = pick(t, "sub", "sub", "all")
		}
		tr.publish(p)
		return
	case "burst":
		for i := range pick(t, 10, 10, 10, 30, 300) {
			tr.publish(publication{subject: someSubjects[i*i%11%len(someSubjects)]})
		}
		return
	case "consumer":
		config := tr.drawConsumer(t)
		b.PutConsumer(&config, jsapi.CreateOrUpdate, 0)
		out = tr.putConsumer(config)
	case "delete":
		if len(tr.msgs) == 0 {
			return
		}
		msg := pick(t, tr.msgs...)
		b.DeleteMsg(msg.seq, false)
		tr.removeAll([]modelMsg{msg})
		out.Seq = msg.seq
	case "purge":
		r := pick(t, jsapi.PurgeRequest{}, jsapi.PurgeRequest{Keep: upTo(t, 9)}, jsapi.PurgeRequest{Seq: upTo(t, tr.lastSeq+2)})
		r.Filter = pick(t, someFilters...)
		b.Purge(r)
		out = tr.purge(r)
	case "config":
		tr.config = drawLimits(t, tr.config)
		tr.leader.version++
		b.SetConfig(&tr.config, tr.leader.version)
		tr.dropUnneeded()
		tr.enforce()
	}
	tr.want = append(tr.want, out)
}

func (tr *trial) consumerCommand(t *rapid.T, c *modelConsumer) {
	b, out := &tr.leader.Batch, stream.Outcome{}
	seq := pick(t, append(slices.Sorted(maps.Keys(c.flights)), upTo(t, tr.lastSeq+1))...)
	switch pick(t, "deliver", "deliver", "deliver", "deliver", "ack", "ack", "ack", "nak", "progress", "term", "term", "queue", "queue", "delete") {
	case "queue":
		out = tr.queueCommand(t, c)
	case "deliver":
		most, shares := pick(t, 1, 3, 100), drawShares(t)
		b.Deliver(c.id, stream.Demand{MaxMsgs: most, Shares: shares})
		out = tr.deliver(c, most, shares)
	case "ack":
		b.Ack(c.id, seq)
		tr.ack(c, seq)
	case "nak":
		delay := pick(t, 0, 3*time.Second)
		b.Nak(c.id, seq, delay)
		tr.nak(c, seq, delay)
	case "progress":
		b.Progress(c.id, seq)
		tr.progress(c, seq)
	case "term":
		b.Term(c.id, seq, []byte("why"))
		tr.term(c, seq)
		tr.promote()
	case "delete":
		b.DeleteConsumer(c.id)
		tr.deleteConsumer(c)
	}
	tr.want = append(tr.want, out)
}

func (tr *trial) entry(t *rapid.T) {
	deadline, before := tr.leader.NextDeadline(), tr.describe()
	tr.leader.now += int64(pick(t, 0, 0, 1, -time.Second, time.Second, 4*time.Second))
	tr.advance(tr.leader.now)
	if (deadline == 0 || deadline > tr.now) && before != tr.describe() {
		t.Fatalf("something fell due at %d, before the deadline %d", tr.now, deadline)
	}
	tr.want = []stream.Outcome{{}}
	tr.leader.Tick()
	tr.postLetters(t)
	for range upTo(t, 5) {
		if len(tr.consumers) > 0 && pick(t, true, false) {
			tr.consumerCommand(t, pick(t, tr.consumers...))
		} else {
			tr.streamCommand(t)
		}
	}
	tr.leader.commit()
	tr.checkEffects(t)
	tr.checkState(t)

	f := tr.follower
	if err := f.Apply(tr.leader.entry, &f.fx); err != nil {
		t.Fatal(err)
	}
	same(t, "the follower's effects", replicated(f.fx), replicated(tr.leader.fx))
}

// describe prints what time alone can change.
func (m *model) describe() string {
	text := fmt.Sprint(len(m.msgs))
	for _, c := range m.consumers {
		text += fmt.Sprint(c.unacked(), m.ready(c))
	}
	return text
}

// replicated leaves out the effects that depend on who leads.
func replicated(fx stream.Effects) stream.Effects {
	fx.Woken = nil
	fx.Events = slices.DeleteFunc(slices.Clone(fx.Events), func(e stream.Event) bool { return e.Consumer.Local() })
	return fx
}

func same[T any](t failer, what string, got, want T) {
	t.Helper()
	if g, w := fmt.Sprintf("%+v", got), fmt.Sprintf("%+v", want); g != w {
		t.Fatalf("%s:\n got %s\nwant %s", what, g, w)
	}
}

func (tr *trial) checkEffects(t *rapid.T) {
	fx := &tr.leader.fx
	for i, want := range tr.want {
		got := fx.Outcomes[i]
		if (got.Err == nil) != (want.Err == nil) || got.Err != nil && !errors.Is(got.Err, want.Err) ||
			got.Seq != want.Seq || got.Count != want.Count || got.Duplicate != want.Duplicate {
			t.Fatalf("command %d: got %+v, want %+v", i, got, want)
		}
	}
	deliveries := slices.Clone(fx.Deliveries)
	for i := range deliveries {
		deliveries[i].Time, deliveries[i].Size = 0, 0
	}
	same(t, "deliveries", deliveries, tr.deliveries)
	gaveUp := slices.DeleteFunc(slices.Clone(fx.Events), func(e stream.Event) bool { return e.Kind != stream.MaxDeliveries })
	same(t, "messages given up on", len(gaveUp), tr.gaveUp)
	for _, c := range tr.consumers {
		woken := slices.Contains(fx.Woken, c.id)
		same(t, "woken", woken, tr.watched[c.id] && tr.ready(c) > 0)
		if tr.watched[c.id] = tr.watched[c.id] && !woken; pick(t, true, false) {
			tr.watched[c.id] = !tr.leader.Watch(c.id)
		}
	}
}

func (tr *trial) checkState(t *rapid.T) {
	s := tr.leader.State
	same(t, "summary", []uint64{s.Msgs(), s.Bytes(), s.FirstSeq(), s.LastSeq()}, []uint64{uint64(len(tr.msgs)), tr.bytes(), tr.firstSeq(), tr.lastSeq})
	for _, want := range tr.msgs {
		if got, ok := s.Msg(want.seq); !ok || got.Time != want.time || string(got.Subject) != want.subject {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	filter, from := pick(t, someFilters...), upTo(t, tr.lastSeq+1)
	found, counts := tr.matching(filter), map[string]uint64{}
	same(t, "last of "+filter, s.Last(filter), lastSeq(found))
	for _, msg := range found {
		counts[msg.subject]++
	}
	offset := int(upTo(t, 4))
	for i, name := range slices.Sorted(maps.Keys(counts)) {
		if i < offset || i >= offset+3 {
			delete(counts, name)
		}
	}
	subjects, _ := s.Subjects(filter, offset, 3)
	same(t, "subjects of "+filter, subjects, counts)
	found = slices.DeleteFunc(found, func(msg modelMsg) bool { return msg.seq < from })
	same(t, "count of "+filter, s.Count(filter, from), uint64(len(found)))
	same(t, "next of "+filter, s.Next(filter, from), lastSeq(found[:min(1, len(found))]))

	for _, c := range tr.consumers {
		consumer, unacked := s.ConsumerByID(c.id), c.unacked()
		info := consumer.Info(tr.now)
		same(t, "pending, unacknowledged, redelivered and ready",
			[]int{int(info.NumPending), info.NumAckPending, info.NumRedelivered, consumer.Ready()},
			[]int{len(tr.pending(c)), len(unacked), len(c.seqs(func(f *modelFlight) bool { return f.count > 1 })), tr.ready(c)})
		tr.checkQueue(t, c, consumer)
		for _, msg := range tr.pending(c) {
			if c.parked[msg.seq] {
				unacked = slices.Sorted(slices.Values(append(unacked, msg.seq)))
				break
			}
		}
		floor := info.AckFloor
		if len(unacked) > 0 && floor.Stream >= unacked[0] || len(unacked) == 0 && (floor.Stream != info.Delivered.Stream || floor.Consumer != c.delivered) {
			t.Fatalf("the ack floor is %+v with %v unacknowledged of %+v", floor, unacked, info.Delivered)
		}
	}
}

// disturb does to the follower what must make no difference.
func (tr *trial) disturb(t *rapid.T) {
	switch f := tr.follower; pick(t, "restart", "checkpoint", "snapshot", "digest", "local") {
	case "restart":
		f.restart()
	case "checkpoint":
		save(f.State, false, f.parts)
	case "snapshot":
		f.parts = save(tr.leader.State, true, map[uint64][]byte{})
		var err error
		if f.State, err = stream.Restore(maps.All(f.parts)); err != nil {
			t.Fatal(err)
		}
	case "digest":
		same(t, "digest", f.Digest(), tr.leader.Digest())
	case "local":
		config := tr.drawConsumer(t)
		f.PutConsumer(&config, jsapi.CreateOrUpdate, 0)
		for _, name := range f.ConsumerNames() {
			f.Deliver(f.Consumer(name).ID(), stream.Demand{MaxMsgs: 2})
		}
		if err := f.ApplyLocal(f.Seal(tr.now+1e12, 0), &f.fx); err != nil {
			t.Fatal(err)
		}
	}
}

func TestAgainstModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := drawLimits(t, jsapi.StreamConfig{
			Name: "S", AllowRollup: true,
			Retention: pick(t, jsapi.LimitsRetention, jsapi.InterestRetention, jsapi.WorkQueueRetention),
		})
		tr := &trial{
			model:  &model{config: config, now: epoch, ids: map[string]modelID{}},
			leader: newRig(t, config), follower: newRig(t, config),
			watched: map[stream.ConsumerID]bool{},
		}
		t.Repeat(map[string]func(*rapid.T){"entry": tr.entry, "another": tr.entry, "a third": tr.entry, "disturb": tr.disturb})
		same(t, "digest", tr.follower.Digest(), tr.leader.Digest())
	})
}
