package stream_test

import (
	"strconv"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// sheddings each fill a stream with n messages, and return a function that adds the command after which all but 100 must go.
var sheddings = map[string]func(r *rig, n int) (cause func()){
	"max_msgs":             lowering(jsapi.StreamConfig{MaxMsgs: 100}),
	"max_msgs_per_subject": lowering(jsapi.StreamConfig{MaxMsgsPerSubject: 1}),
	"both":                 lowering(jsapi.StreamConfig{MaxMsgsPerSubject: 1, MaxMsgs: 100}),
	"rollup": func(r *rig, n int) func() {
		r.configure(jsapi.StreamConfig{AllowRollup: true})
		r.fill(n-100, 1)
		return func() {
			r.Publish(keys()(0), header("Nats-Rollup", "sub"), nil)
			for range 99 {
				r.Publish(keys()(0), nil, nil)
			}
		}
	},
	"max_age": func(r *rig, n int) func() {
		r.configure(jsapi.StreamConfig{MaxAge: time.Hour, DuplicateWindow: time.Hour})
		key := keys()
		for i := range n - 100 {
			if r.Publish(key(i%100), header("Nats-Msg-Id", strconv.Itoa(i)), nil); r.Len() == perEntry {
				r.commit()
			}
		}
		r.Tick()
		r.commit()
		r.now += int64(time.Minute)
		r.Publish(key(0), header("Nats-Msg-Id", "late"), nil)
		r.fill(99, 100)
		return func() {
			r.now += int64(time.Hour - time.Second)
			r.Tick()
		}
	},
	"interest": func(r *rig, n int) func() {
		r.configure(jsapi.StreamConfig{Retention: jsapi.InterestRetention})
		all, late := r.consumer(worker("all", "")), worker("late", "S.*.profile")
		late.DeliverPolicy, late.OptStartSeq = jsapi.DeliverByStartSeq, uint64(n-99)
		r.consumer(late)
		r.fill(n, 100)
		return func() { r.DeleteConsumer(all) }
	},
}

func lowering(to jsapi.StreamConfig) func(*rig, int) func() {
	return func(r *rig, n int) func() {
		r.consumer(worker("c", "S.*.profile"))
		r.fill(n, 100)
		return func() { r.SetConfig(&to, r.version+1) }
	}
}

func (r *rig) tickDue() bool { return r.NextDeadline() != 0 && r.NextDeadline() <= r.now }

func TestManyMessagesGoInSteps(t *testing.T) {
	const n, most = 40_000, 20_000
	for name, prepare := range sheddings {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, jsapi.StreamConfig{})
			prepare(r, n)()
			for more := true; more; r.Tick() {
				if r.commit(); len(r.fx.Removed) > most {
					t.Fatalf("one entry removed %d messages", len(r.fx.Removed))
				}
				r.restart()
				more = r.tickDue()
				same(t, "shedding", r.Shedding(), r.Msgs() > 100)
			}
			same(t, "messages and the first", []uint64{r.Msgs(), r.FirstSeq()}, []uint64{100, n - 99})
		})
	}
}

// A build that knows only the first rules can follow every log but one with a long rollup, and its own logs mean what they did.
func TestOnlyALongRollupNeedsTheSecondRules(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{AllowRollup: true})
	rollUp := func(count int) {
		r.fill(count, 1)
		r.Publish(keys()(0), header("Nats-Rollup", "sub"), nil)
	}
	rollUp(16_384)
	r.commit()
	same(t, "rules and messages", []uint64{uint64(r.entry[0]), r.Msgs()}, []uint64{1, 1})
	rollUp(20_000)
	same(t, "the error of an entry under the first rules", r.Apply(r.Seal(r.now, 0), &r.fx), nil)
	same(t, "messages", r.Msgs(), 1)
	rollUp(20_000)
	r.commit()
	same(t, "rules", r.entry[0], 2)
}

func TestPublishesWhileAStreamSheds(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{})
	r.Publish([]byte("rare"), nil, nil)
	r.fill(60_000, 10)
	r.configure(jsapi.StreamConfig{MaxMsgsPerSubject: 1, MaxMsgs: 12})
	for r.Shedding() {
		r.Publish([]byte("new"), nil, nil)
		r.commit()
	}
	same(t, "messages and the first, which no limit calls for removing", []uint64{r.Msgs(), r.FirstSeq()}, []uint64{12, 1})
}

func TestAnIDExpiresBeforeItsMemoryIsFreed(t *testing.T) {
	const n = 40_000
	r := newRig(t, jsapi.StreamConfig{DuplicateWindow: time.Second})
	for i := range n {
		r.Publish([]byte("a"), header("Nats-Msg-Id", strconv.Itoa(i)), nil)
	}
	r.commit()
	r.now += int64(time.Second)
	for _, duplicate := range []bool{false, true, true, true} {
		r.Publish([]byte("a"), header("Nats-Msg-Id", strconv.Itoa(n-1)), nil)
		if out := r.commit(); out.Seq != n+1 || out.Duplicate != duplicate {
			t.Fatalf("got %+v", out)
		}
		r.restart()
	}
}

// BenchmarkShedding reports the longest entry while 5 million messages go.
func BenchmarkShedding(b *testing.B) {
	for name, prepare := range sheddings {
		b.Run(name, func(b *testing.B) {
			var longest time.Duration
			for b.Loop() {
				b.StopTimer()
				r := newRig(b, jsapi.StreamConfig{})
				prepare(r, 5_000_000)()
				b.StartTimer()
				for more := true; more; r.Tick() {
					began := time.Now()
					r.commit()
					longest, more = max(longest, time.Since(began)), r.tickDue()
				}
			}
			b.ReportMetric(float64(longest)/1e6, "ms/longest")
		})
	}
}
