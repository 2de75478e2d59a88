package replica

import (
	"runtime"
	"sync"
	"time"
)

// A job does slow work on a worker, and returns what the loop is to do next.
type job func() (then func())

// Each worker runs its jobs in order. They are apart so that a sync of the
// journal never waits behind a checkpoint, nor a checkpoint behind a snapshot.
const (
	journalWorker = iota
	checkpointWorker
	flushWorker // writes segments behind the journal
	readWorker  // snapshots and the scrub
	workerCount
)

type worker struct {
	mu    sync.Mutex
	queue []job
	wake  chan struct{}
}

func (w *worker) add(j job) {
	w.mu.Lock()
	w.queue = append(w.queue, j)
	w.mu.Unlock()
	signal(w.wake)
}

func (w *worker) take() job {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.queue) == 0 {
		return nil
	}
	return shift(&w.queue)
}

// shift removes and returns the head of a queue.
func shift[T any](queue *[]T) T {
	var zero T
	q := *queue
	head := q[0]
	q[0] = zero
	if len(q) == 1 {
		*queue = q[:0]
	} else {
		*queue = q[1:]
	}
	return head
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (n *Node) work(w *worker) {
	for {
		select {
		case <-w.wake:
			for n.runJob(w) {
			}
		case <-n.done:
			return
		}
	}
}

func (n *Node) runJob(w *worker) bool {
	j := w.take()
	if j != nil {
		n.post(j())
	}
	return j != nil
}

// post has the loop run an event. It may be called from anywhere.
func (n *Node) post(event func()) {
	n.mu.Lock()
	n.inbox = append(n.inbox, event)
	n.mu.Unlock()
	signal(n.wake)
}

type phase uint8

const (
	opening   phase = iota // no callbacks yet
	running                // the usual state
	finishing              // takes nothing new, and completes its writes
	saving                 // takes the last checkpoint
	stopped
)

func (n *Node) loop() {
	defer close(n.done)
	timer := time.NewTimer(0)
	defer timer.Stop()
	var armed time.Time
	for n.phase != stopped {
		select {
		case <-n.wake:
		case <-timer.C:
			armed = time.Time{}
		}
		// A timer that fires early costs one idle turn, so it is only ever brought forward.
		if next := n.turn(); !next.IsZero() && (armed.IsZero() || next.Before(armed)) {
			armed = next
			timer.Reset(time.Until(next))
		}
	}
}

// settle stands in for the goroutines until nothing is left but to wait.
func (n *Node) settle() {
	for busy := true; busy && n.phase != stopped; {
		n.turn()
		for i := range n.workers {
			for n.runJob(&n.workers[i]) {
			}
		}
		busy = n.woken()
	}
}

func (n *Node) woken() bool {
	select {
	case <-n.wake:
		return true
	default:
		return false
	}
}

// turn is one pass of the loop. It returns when to run again at the latest, or
// the zero time.
//
// The order is what makes commit overlap with apply. The sync that just ended
// commits some entries, but first the commands that gathered meanwhile are
// sealed and sent to the disk and the followers. Only then are the committed
// entries applied and answered, while the next sync is under way. No timer
// delays a write: a lone publisher waits for one sync, and a thousand share one.
func (n *Node) turn() time.Time {
	n.now = n.clock()
	n.mu.Lock()
	events, kicks := n.inbox, n.kicks
	n.inbox, n.kicks = nil, nil
	n.mu.Unlock()
	for _, event := range events {
		event()
	}
	n.sealing = append(n.sealing, kicks...)
	n.tickIfDue()
	n.proposeDeadlines()

	n.sealBatches()
	n.handleReady()
	n.startWrite()
	n.flushPeers()

	if n.writer.busy && len(n.applying) > 0 {
		runtime.Gosched() // with one processor, the write would otherwise start after the apply
	}
	n.applyCommitted()
	n.handleReady()
	n.flushPeers()
	n.flow.release()
	n.startFlush()

	n.continueClose()
	if n.phase == stopped {
		return time.Time{}
	}
	n.startCheckpoint()
	if len(n.applying) > 0 || n.writeDue() || n.sealDue() {
		signal(n.wake)
	}
	return earliest(n.mesh.nextTick, n.deadlines.next(), n.nextWrite(), n.saver.next())
}

// earliest ignores zero times.
func earliest(times ...time.Time) (first time.Time) {
	for _, t := range times {
		if !t.IsZero() && (first.IsZero() || t.Before(first)) {
			first = t
		}
	}
	return first
}

func (n *Node) handleReady() {
	for i := 0; i < len(n.ready); i++ { //nolint:intrange // the list grows meanwhile
		n.ready[i].advance()
	}
	clear(n.ready)
	n.ready = n.ready[:0]
}

func (n *Node) applyCommitted() {
	for _, r := range n.applying {
		r.applyCommitted()
	}
	if len(n.applying) > 0 && n.opts.Applied != nil {
		n.opts.Applied()
	}
	clear(n.applying)
	n.applying = n.applying[:0]
	n.limitRetained()
	n.catalog.notify()
}

func (n *Node) startFlush() {
	if n.flushing {
		return
	}
	select {
	case <-n.store.FlushNeeded():
		n.flushing = true
		n.workers[flushWorker].add(func() func() {
			_ = n.store.Flush() // it keeps what it cannot write, and Admit tells the publishers
			return func() { n.flushing = false }
		})
	default:
	}
}

func (n *Node) beginClose() {
	n.phase = finishing
	for _, g := range n.all {
		g.accept(false)
	}
}

func (n *Node) continueClose() {
	writing := n.writer.busy || n.writer.retire || len(n.writer.queue) > 0 || len(n.applying) > 0 || n.sealDue()
	if n.phase != finishing || writing && n.writer.err == nil {
		return
	}
	n.phase = saving
	for _, g := range n.all {
		if g.rep != nil {
			g.rep.halt()
		}
		g.refresh()
		g.startRead()
		g.endSuccession(ErrClosed)
	}
	n.flushPeers()
	n.saver.err = nil
	n.afterCheckpoint(func() { n.phase = stopped })
}
