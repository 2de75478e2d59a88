package stream_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

const perEntry = 1000

var payload = make([]byte, 128)

// keys returns a function that names key i. Each call overwrites the last result.
func keys() func(i int) []byte {
	var buf []byte
	return func(i int) []byte {
		buf = append(strconv.AppendInt(append(buf[:0], "S.user-"...), int64(i), 10), ".profile"...)
		return buf
	}
}

// fill publishes n messages, going round the given number of subjects.
func (r *rig) fill(n, subjects int) {
	key := keys()
	for i := range n {
		if r.Publish(key(i%subjects), nil, nil); r.Len() == perEntry || i == n-1 {
			r.commit()
		}
	}
}

func worker(name, filter string) jsapi.ConsumerConfig {
	return jsapi.ConsumerConfig{Name: name, FilterSubject: filter, AckPolicy: jsapi.AckExplicit, AckWait: time.Minute}
}

// consume acknowledges the last entry's deliveries and takes more.
func (r *rig) consume(id stream.ConsumerID) {
	for _, d := range r.fx.Deliveries {
		r.Ack(id, d.Seq)
	}
	r.Deliver(id, stream.Demand{MaxMsgs: perEntry})
}

// loads are steady states. Each returns a function that does perEntry messages' worth of work.
var loads = map[string]func(failer) func(){
	"publish": func(t failer) func() { return publishing(newRig(t, jsapi.StreamConfig{MaxMsgs: 100_000}), 16) },
	"overwrite": func(t failer) func() {
		r := newRig(t, jsapi.StreamConfig{MaxMsgsPerSubject: 1, Discard: jsapi.DiscardNew})
		r.fill(200_000, 200_000)
		return publishing(r, 200_000)
	},
	"history": func(t failer) func() {
		r := newRig(t, jsapi.StreamConfig{MaxMsgsPerSubject: 5})
		r.fill(250_000, 50_000)
		return publishing(r, 50_000)
	},
	"with-ids": func(t failer) func() {
		r, h, n := newRig(t, jsapi.StreamConfig{MaxMsgs: 100_000, DuplicateWindow: 100}), []byte(nil), int64(0)
		return func() {
			for range perEntry {
				n++
				h = append(strconv.AppendInt(append(h[:0], "NATS/1.0\r\nNats-Msg-Id: "...), n, 10), "\r\n\r\n"...)
				r.Publish([]byte("a"), h, payload)
			}
			r.now++
			r.commit()
		}
	},
	"idle-consumers":     func(t failer) func() { return crowded(t, func(int) string { return "" }) },
	"filtered-consumers": func(t failer) func() { return crowded(t, func(i int) string { return fmt.Sprintf("S.user-%d.*", i) }) },
	"consume":            func(t failer) func() { return flowing(t, jsapi.StreamConfig{MaxMsgs: 100_000}, "") },
	"consume-filtered":   func(t failer) func() { return flowing(t, jsapi.StreamConfig{MaxMsgs: 100_000}, "S.*.profile") },
	"work-queue":         func(t failer) func() { return flowing(t, jsapi.StreamConfig{Retention: jsapi.WorkQueueRetention}, "") },
}

func publishing(r *rig, subjects int) func() {
	key, random := keys(), rand.New(rand.NewPCG(1, 2))
	return func() {
		for range perEntry {
			r.Publish(key(random.IntN(subjects)), nil, payload)
		}
		r.commit()
	}
}

func crowded(t failer, filter func(int) string) func() {
	r := newRig(t, jsapi.StreamConfig{MaxMsgs: 100_000})
	for i := range 10_000 {
		r.Watch(r.consumer(worker(strconv.Itoa(i), filter(i))))
	}
	return publishing(r, 10_000)
}

// flowing publishes, delivers and acknowledges each message.
func flowing(t failer, config jsapi.StreamConfig, filter string) func() {
	r := newRig(t, config)
	id, publish := r.consumer(worker("c", filter)), publishing(r, 16)
	r.fill(10_000, 16)
	return func() {
		r.consume(id)
		publish()
	}
}

func BenchmarkSteady(b *testing.B) {
	for name, load := range loads {
		b.Run(name, func(b *testing.B) {
			step := load(b)
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*perEntry), "ns/msg")
		})
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	for name, load := range loads {
		step := load(t)
		for range 120 {
			step()
		}
		if n := testing.AllocsPerRun(30, step); n > perEntry/20 {
			t.Errorf("%s: %v allocations for %d messages", name, n, perEntry)
		}
	}
}

func BenchmarkLarge(b *testing.B) {
	r := newRig(b, jsapi.StreamConfig{})
	r.fill(2_000_000, 500_000)
	parts := save(r.State, true, map[uint64][]byte{})
	b.Run("restore", func(b *testing.B) {
		for b.Loop() {
			must(stream.Restore(maps.All(parts)))
		}
	})
	b.Run("snapshot", func(b *testing.B) {
		for b.Loop() {
			r.Checkpoint(true, func(uint64, []byte) {})
		}
	})
	reading := func(r *rig, config jsapi.ConsumerConfig) func(*testing.B) {
		return func(b *testing.B) {
			for b.Loop() {
				id := r.consumer(config)
				r.Deliver(id, stream.Demand{MaxMsgs: perEntry})
				r.DeleteConsumer(id)
				r.commit()
			}
		}
	}
	b.Run("last-per-subject", reading(r, jsapi.ConsumerConfig{Name: "c", DeliverPolicy: jsapi.DeliverLastPerSubject}))
	b.Run("wildcard-among-many-subjects", reading(r, worker("c", "S.user-77.*")))

	long := newRig(b, jsapi.StreamConfig{})
	long.fill(10_000_000, 10_000)
	b.Run("unfiltered", reading(long, worker("c", "")))
	b.Run("one-in-10000", reading(long, worker("c", "S.user-77.profile")))
	middle := worker("c", "S.*.profile")
	middle.DeliverPolicy, middle.OptStartSeq = jsapi.DeliverByStartSeq, 5_000_000
	b.Run("wildcard-from-the-middle", reading(long, middle))
	b.Run("purge-subject", func(b *testing.B) {
		key := keys()
		for i := 0; b.Loop(); i++ {
			if i%10_000 == 9999 {
				b.StopTimer()
				long.fill(10_000_000, 10_000)
				b.StartTimer()
			}
			long.Purge(jsapi.PurgeRequest{Filter: string(key(i % 10_000))})
			long.commit()
		}
	})
}
