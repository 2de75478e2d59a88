package cluster

import (
	"encoding/binary"
	"hash/crc32"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/broker"
)

// A subscriber that is slower than its publisher holds that publisher back, on
// whichever node it is. Not reading the link would do that, and would also slow all
// else between the two nodes to the pace of one client. So the link is always read,
// and the publisher's node is asked, on the Control lane, to pause that publisher
// alone. What is in flight meanwhile fits well within the subscriber's max_pending.

// flow names a publisher: a client by its connection, and a part of the server, such
// as a consumer, by the subject that it sends to.
type flow uint64

func (r *routed) flow() flow {
	if r.publisher != 0 {
		return flow(r.publisher)
	}
	return 1<<63 | flow(crc32.ChecksumIEEE(r.subject))
}

// flows is the pauses on one link, in both directions.
type flows struct {
	// held is this node's publishers that the peer has paused, each with the channel
	// that releases it. It is nil when there are none, and is never written to.
	held atomic.Pointer[map[flow]chan struct{}]

	mu    sync.Mutex
	asked map[flow]bool // the peer's publishers that this node has paused
	ended bool
}

// slowDown pauses the publisher of r for as long as it would wait on this node.
func (l *link) slowDown(r *routed, result broker.Result) {
	isClient, id := r.publisher != 0, r.flow()
	if isClient && !result.Behind.WorthWaitingFor() {
		return
	}
	f := &l.flows
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.asked[id] || f.ended {
		return
	}
	if f.asked == nil {
		f.asked = map[flow]bool{}
	}
	f.asked[id] = true
	body := binary.LittleEndian.AppendUint64(nil, uint64(id))
	send(l.conns[Control], kindHold, body)
	l.mesh.running.Go(func() {
		if isClient {
			result.Behind.WaitDrain()
		} else {
			select {
			case <-result.Resume:
			case <-l.ended:
			}
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		delete(f.asked, id)
		send(l.conns[Control], kindRelease, body)
	})
}

// obey carries out the peer's hold or release.
func (f *flows) obey(k kind, body []byte) error {
	in := fields{rest: body}
	id := flow(in.uint64())
	f.mu.Lock()
	defer f.mu.Unlock()
	held := map[flow]chan struct{}{}
	if now := f.held.Load(); now != nil {
		maps.Copy(held, *now)
	}
	switch release := held[id]; {
	case k == kindHold && release == nil && !f.ended:
		held[id] = make(chan struct{})
	case k == kindRelease && release != nil:
		close(release)
		delete(held, id)
	}
	if len(held) == 0 {
		f.held.Store(nil)
	} else {
		f.held.Store(&held)
	}
	return in.err()
}

func (f *flows) releaseAll() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.ended = true
	if held := f.held.Swap(nil); held != nil {
		for _, release := range *held {
			close(release)
		}
	}
}
