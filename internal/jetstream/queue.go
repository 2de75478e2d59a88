package jetstream

import "sync/atomic"

// Requests wait their turn in bounded memory. Past these, they are refused.
const (
	maxRunningRequests = 256
	maxRunningListings = 8
	maxQueuedRequests  = 10_000
	maxQueuedBytes     = 64 << 20
)

type apiQueue struct {
	requests, bytes atomic.Int64
	running         chan struct{}
}

func (s *Service) queueFor(e *endpoint) *apiQueue {
	if e.listing {
		return &s.listings
	}
	return &s.queue
}

// enqueue has serve called when its turn comes, unless the queue is full.
func (s *Service) enqueue(q *apiQueue, size int, serve func()) bool {
	leave := func() {
		q.requests.Add(-1)
		q.bytes.Add(-int64(size))
	}
	if requests, bytes := q.requests.Add(1), q.bytes.Add(int64(size)); requests > maxQueuedRequests || bytes > maxQueuedBytes {
		leave()
		return false
	}
	s.workers.start(func() {
		q.running <- struct{}{}
		defer func() {
			<-q.running
			leave()
		}()
		serve()
	})
	return true
}
