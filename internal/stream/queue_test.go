package stream_test

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

func (r *rig) queue(key, value string) stream.ConsumerID {
	config := worker("q", "")
	config.MaxAckPending, config.Metadata = perEntry, jsapi.Metadata{key: value}
	return r.consumer(config)
}

// scatter publishes n messages on random keys, and returns the key of each by sequence.
func (r *rig) scatter(n, keys int) (keyOf []int) {
	random := rand.New(rand.NewPCG(3, 4))
	keyOf = make([]int, n+1)
	for seq := 1; seq <= n; seq++ {
		keyOf[seq] = random.IntN(keys)
		if r.Publish(fmt.Appendf(nil, "S.%d.%d", keyOf[seq], seq%3), nil, nil); r.Len() == perEntry || seq == n {
			r.commit()
		}
	}
	return keyOf
}

func TestABlockedKeysBacklogIsNotKept(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{})
	id := r.queue(jsapi.OrderByKey, "2")
	r.scatter(200_000, 1)
	r.Publish([]byte("S.free.0"), nil, nil)
	r.commit()
	r.restart()
	var delivered []uint64
	for r.ConsumerByID(id).Ready() > 0 {
		r.Deliver(id, stream.Demand{MaxMsgs: 10})
		r.commit()
		for _, d := range r.fx.Deliveries {
			delivered = append(delivered, d.Seq)
		}
	}
	same(t, "delivered", delivered, []uint64{1, 200_001})
	size := 0
	r.Checkpoint(false, func(key uint64, part []byte) { r.parts[key], size = append([]byte(nil), part...), size+len(part) })
	if size > 1000 {
		t.Errorf("the checkpoint has %d bytes", size)
	}
	r.restart()
	same(t, "parked", r.ConsumerByID(id).Parked(), 199_999)
}

// Each key's backlog is many times the list that is kept of it.
func TestLongBacklogsComeInOrder(t *testing.T) {
	const n = 20_000
	r := newRig(t, jsapi.StreamConfig{Retention: jsapi.WorkQueueRetention})
	id := r.queue(jsapi.OrderByKey, "2")
	keyOf, last, got := r.scatter(n, 7), map[int]uint64{}, 0
	for turn := 1; r.Msgs() > 0; turn++ {
		if r.consume(id); turn%500 == 0 {
			r.restart()
		}
		if r.commit(); turn > n {
			t.Fatalf("stuck after %d", got)
		}
		for _, d := range r.fx.Deliveries {
			if got++; d.Seq <= last[keyOf[d.Seq]] || d.Pending != uint64(n-got) {
				t.Fatalf("delivery %d is %+v, after %d", got, d, last[keyOf[d.Seq]])
			}
			last[keyOf[d.Seq]] = d.Seq
		}
	}
	same(t, "deliveries", got, n)
}

func TestAWholeStreamThatExpiresIsMissed(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{MaxAge: time.Second})
	plain, ordered := r.consumer(worker("p", "")), r.queue(jsapi.OrderByKey, "subject")
	r.fill(10_000, 5)
	for _, id := range []stream.ConsumerID{plain, ordered} {
		r.Deliver(id, stream.Demand{MaxMsgs: 50})
		r.Ack(id, 1)
	}
	r.commit()
	r.now += int64(2 * time.Second)
	r.Tick()
	r.commit()
	r.restart()
	same(t, "missed", []uint64{r.ConsumerByID(plain).Missed(), r.ConsumerByID(ordered).Missed()}, []uint64{9999, 9999})
}

func TestALetterIsStoredOnceAndInTurn(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{MaxMsgSize: 5, DuplicateWindow: time.Second})
	offer := func(ticket, after int64, payload string) string {
		r.Letter(stream.Postmark{Sender: "s", Ticket: ticket, After: after}, stream.Message{Subject: []byte("dead"), Payload: []byte(payload)})
		out := r.commit()
		return fmt.Sprint(out.Seq, out.Duplicate, out.Err != nil)
	}
	same(t, "the first", offer(10, 0, "a"), "1 false false")
	same(t, "one that is too large", offer(20, 10, "too large"), "0 false true")
	same(t, "the one behind it", offer(30, 20, "c"), "0 false true")
	r.now += int64(24 * time.Hour)
	r.restart()
	same(t, "the first again", offer(10, 0, "a"), "0 true false")
	same(t, "the third, now first in line", offer(30, 0, "c"), "2 false false")
}

func BenchmarkOrderedBacklog(b *testing.B) {
	const n = 1_000_000
	for _, by := range []string{"subject", "2"} {
		for _, keys := range []int{10, 300, 10_000} {
			b.Run(fmt.Sprintf("%s/%d-keys", by, keys), func(b *testing.B) {
				for b.Loop() {
					b.StopTimer()
					r := newRig(b, jsapi.StreamConfig{})
					id := r.queue(jsapi.OrderByKey, by)
					r.scatter(n, keys)
					b.StartTimer()
					for r.ConsumerByID(id).Pending() > 0 {
						r.consume(id)
						r.commit()
					}
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/msg")
			})
		}
	}
}
