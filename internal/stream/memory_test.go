package stream_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestMemoryFollowsWhatIsHeld(t *testing.T) {
	const n = 300_000
	base := heapInUse()
	r := newRig(t, jsapi.StreamConfig{})
	within := func(what string, limit int) {
		t.Helper()
		r.Batch, r.fx, r.entry = stream.Batch{}, stream.Effects{}, nil
		if used := heapInUse() - base; used > limit {
			t.Errorf("%s: %d bytes, want at most %d", what, used, limit)
		}
	}
	r.fill(n, n)
	within("a message on each subject", 72*n)
	for seq := range uint64(n) {
		if seq%500 != 0 {
			r.DeleteMsg(seq+1, false)
		}
	}
	r.commit()
	within("one in 500 left", 300*n/500)
	r.Purge(jsapi.PurgeRequest{})
	r.commit()
	within("purged", 32<<10)
	runtime.KeepAlive(r)
}

func TestIdleStreamsAndConsumersAreSmall(t *testing.T) {
	const n = 200
	base, states := heapInUse(), make([]*stream.State, n)
	for i := range states {
		r := newRig(t, jsapi.StreamConfig{Retention: jsapi.WorkQueueRetention})
		id := r.consumer(worker("c", "S.>"))
		r.fill(perEntry, 16)
		for range 2 {
			r.consume(id)
			r.commit()
		}
		same(t, "messages and deadline", []int64{int64(r.Msgs()), r.NextDeadline()}, []int64{0, 0})
		states[i] = r.State
	}
	runtime.GC() // and the pools
	if each := (heapInUse() - base) / n; each > 8<<10 {
		t.Errorf("a drained work queue takes %d bytes", each)
	}
	runtime.KeepAlive(states)
}

func TestAWholeStreamExpiresAtOnce(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{MaxAge: time.Minute})
	id := r.consumer(worker("c", ""))
	r.fill(10_000, 16)
	r.consume(id)
	r.commit()
	r.now += int64(time.Hour)
	r.Publish([]byte("a"), nil, nil)
	r.commit()
	c := r.ConsumerByID(id)
	same(t, "emptied, removed, held, pending and unacknowledged",
		[]int{int(r.fx.Emptied), len(r.fx.Removed), int(r.Msgs()), int(c.Pending()), c.AckPending()}, []int{10_001, 0, 1, 1, 0})
}
