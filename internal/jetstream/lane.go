package jetstream

import (
	"errors"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// receiver is where one pull request's or push consumer's messages go. The state
// lock guards it.
type receiver struct {
	c              *consumer
	subject, queue string
	// The asker was judged at the time, but the stream's subjects, the consumer's filters and
	// the user's rules may all change afterwards. So the lane, which owns this, judges each message too.
	rights access.Standing
	barred bool // it was about to get one that it may not have
	lane   *lane
	worker stream.Worker // who pulled
}

// Reach says whether the receiver can take a round.
func (r *receiver) Reach() dispatch.Reach {
	if r.barred || !r.c.h.bus().HasQueueInterest([]byte(r.subject), r.queue) {
		return dispatch.Gone
	}
	if l := r.c.lanes[r.subject]; l != nil && (l.next.messages != nil || l.stalled) {
		return dispatch.Busy
	}
	return r.c.queue.reach(r.worker)
}

// maxWaitingStatuses bounds what piles up for a client that sends requests and reads nothing.
const maxWaitingStatuses = 1 << 16

// Notify sends a status.
func (r *receiver) Notify(s dispatch.Status) {
	if l := r.open(); len(l.next.parcels) < maxWaitingStatuses {
		l.next.parcels = append(l.next.parcels, parcel{to: r, status: &s})
	}
}

func (r *receiver) send(d *stream.Delivery, pin string) {
	l := r.open()
	if l.next.messages == nil {
		l.next.messages = r.c.h.group.Reader()
	}
	l.next.parcels = append(l.next.parcels, parcel{Delivery: *d, to: r, pin: pin})
}

// open returns the lane to the receiver's subject, and starts one if there is none.
func (r *receiver) open() *lane {
	if r.lane != nil && r.lane.next != nil {
		return r.lane
	}
	c := r.c
	if r.lane = c.lanes[r.subject]; r.lane == nil {
		if c.lanes == nil {
			c.lanes = map[string]*lane{}
		}
		r.lane = &lane{c: c, key: r.subject, next: newLoad()}
		c.lanes[r.subject] = r.lane
		c.h.service.workers.start(r.lane.run)
	}
	return r.lane
}

// lane sends, in order, what one consumer has for one subject. It is a goroutine
// that ends when there is nothing left, so a slow disk or a backed-up connection
// holds up this lane and nothing else. While it sends one load the next round
// fills another, and no further round includes it until it takes that up.
type lane struct {
	c   *consumer
	key string // the subject

	// The state lock guards these.
	next    *load // nil once the lane is done
	stalled bool
}

type load struct {
	parcels []parcel
	// messages keeps the parcels' messages readable, though the stream may have
	// let go of them since. It is nil if there are only statuses.
	messages *storage.Reader
}

var loads = sync.Pool{New: func() any { return new(load) }}

func newLoad() *load {
	l, _ := loads.Get().(*load)
	return l
}

func (l *load) empty() {
	if l.messages != nil {
		l.messages.Close()
	}
	clear(l.parcels)
	l.parcels, l.messages = l.parcels[:0], nil
}

// parcel is a delivery, a status or a mark.
type parcel struct {
	stream.Delivery
	to     *receiver
	pin    string
	status *dispatch.Status
	passed chan<- struct{} // hears that all before the mark has been written
}

// sendPatience bounds how long an answer waits for the deliveries that it reports.
const sendPatience = 100 * time.Millisecond

// awaitSent returns when what the consumer has delivered so far is written to
// its clients, so that an answer does not tell of messages that are yet to come.
// It does not wait for a client that is backed up, nor long for a slow disk.
func (c *consumer) awaitSent() {
	c.h.lock()
	passed, marks := make(chan struct{}, len(c.lanes)), 0
	for _, l := range c.lanes {
		if !l.stalled && len(l.next.parcels) < maxWaitingStatuses {
			l.next.parcels, marks = append(l.next.parcels, parcel{passed: passed}), marks+1
		}
	}
	c.h.unlock()
	if marks == 0 {
		return
	}
	timeout := time.NewTimer(sendPatience)
	defer timeout.Stop()
	for range marks {
		select {
		case <-passed:
		case <-timeout.C:
			return
		}
	}
}

// maxStalledLanes is how many lanes may wait for backed-up clients before such a client's
// further pulls wait too. Each pull to an inbox of its own would otherwise cost a goroutine.
const maxStalledLanes = 1024

// flushBytes is how much a lane gathers before it writes to the socket, so that
// the client can work on the start of a round while the rest is read.
const flushBytes = 64 << 10

func (l *lane) run() {
	s := &sending{lane: l, load: newLoad(), h: l.c.h, scratch: getScratch(), out: l.c.h.service.broker.NewBatch()}
	defer s.release()
	defer s.out.Close()
	s.subject = append(s.subject[:0], l.key...)
	for s.take() {
		for rest := s.parcels; len(rest) > 0; {
			n := together(rest)
			if s.messages != nil {
				s.messages.Expect(rest[n-1].Seq)
			}
			for i := range rest[:n] {
				s.send(&rest[i])
			}
			rest = rest[n:]
		}
		s.flush()
		s.empty()
		s.judged = nil
	}
}

// together returns how many of the first parcels are worth reading in one go: at least one.
func together(parcels []parcel) int {
	const maxSkipped = 8 << 10 // bytes that cost about as much to copy as another read does
	for i := 1; i < len(parcels); i++ {
		before, seq := &parcels[i-1], parcels[i].Seq
		if before.Seq == 0 || seq <= before.Seq || seq-before.Seq-1 > maxSkipped/max(1, uint64(before.Size)) {
			return i
		}
	}
	return len(parcels)
}

// sending is a lane's work in hand.
type sending struct {
	*lane
	*load
	*scratch
	h           *hosted
	out         *broker.Batch
	headersOnly bool
	unflushed   int
	refused     *receiver
	judged      *receiver // whose reader was last looked up, in this load
	reader      *access.Reader
}

// take swaps the load that was sent for the next, or ends the lane if that is empty.
func (s *sending) take() bool {
	st := s.h.lock()
	defer s.h.unlock()
	if len(s.next.parcels) == 0 {
		delete(s.c.lanes, s.key)
		loads.Put(s.next)
		loads.Put(s.load)
		s.next = nil
		return false
	}
	s.load, s.next, s.headersOnly = s.next, s.load, s.c.config.HeadersOnly
	if s.messages != nil {
		s.c.pump(st, time.Now())
	}
	return true
}

func (s *sending) readerOf(to *receiver) *access.Reader {
	if s.judged != to {
		s.judged, s.reader = to, to.rights.Reader(s.h.bus(), s.h.name)
	}
	return s.reader
}

func (s *sending) send(p *parcel) {
	if p.passed != nil {
		s.flush()
		p.passed <- struct{}{}
		return
	}
	if p.status != nil {
		s.publish(&broker.Message{Subject: s.subject, Queue: p.to.queue, Reply: []byte(p.status.Reply), Header: p.status.Header})
		return
	}
	stored, err := s.messages.Read(p.Seq)
	if err != nil {
		s.unreadable(p, err)
		return
	}
	if refusal := s.readerOf(p.to).MayHave(stored.Subject); refusal != nil || s.refused == p.to {
		if s.refused != p.to {
			s.refused = p.to
			s.c.locked(func(*stream.State, time.Time) { p.to.barred = true })
			s.publish(&broker.Message{Subject: s.subject, Queue: p.to.queue, Header: statusOf(refusal).Header})
		}
		s.takeBack(p)
		return
	}
	m := &s.Message
	s.reply = appendAckSubject(s.reply[:0], s.c.ackHead, &p.Delivery)
	m.Subject, m.Queue, m.Shown, m.Reply, m.Header, m.Payload = s.subject, p.to.queue, stored.Subject, s.reply, stored.Header, stored.Payload
	if s.headersOnly || p.pin != "" || hasStatus(stored.Header) {
		s.header = appendHeader(s.header[:0], stored.Header, func(name []byte) bool {
			return string(name) == dispatch.PinHeader || s.headersOnly && string(name) == headerMsgSize
		})
		if p.pin != "" {
			s.header = wire.AppendField(s.header, dispatch.PinHeader, p.pin)
		}
		if s.headersOnly {
			s.header, m.Payload = appendNumber(s.header, headerMsgSize, uint64(len(stored.Payload))), nil
		}
		s.header = append(s.header, wire.HeaderEnd...)
		m.Header = s.header
	}
	// If someone listens and still did not get it, trying again at once would not help.
	if !s.publish(m) && !s.h.bus().HasQueueInterest(s.subject, p.to.queue) {
		s.takeBack(p)
	}
}

// publish reports whether anyone got m. It waits for a connection that is backed up.
func (s *sending) publish(m *broker.Message) bool {
	result := s.out.Publish(s.h.bus(), m)
	if s.unflushed += len(m.Reply) + len(m.Header) + len(m.Payload); s.unflushed >= flushBytes || result.Resume != nil {
		s.flush()
	}
	s.wait(result.Resume)
	return result.Receivers > 0
}

func (s *sending) flush() {
	s.unflushed = 0
	s.wait(s.out.Flush()) // the subject may be another stream's
}

func (s *sending) wait(resume <-chan struct{}) {
	if resume == nil {
		return
	}
	s.h.service.stalledLanes.Add(1)
	defer s.h.service.stalledLanes.Add(-1)
	s.c.locked(func(*stream.State, time.Time) { s.stalled = true })
	select {
	case <-resume:
	case <-s.h.service.life.Done():
	}
	s.c.locked(func(*stream.State, time.Time) { s.stalled = false })
}

// takeBack makes a delivery that reached no client count for nothing.
func (s *sending) takeBack(p *parcel) {
	s.h.tell(s.c.id.Local(), func(b *stream.Batch) { b.Undeliver(s.c.id, p.Seq, p.Count) })
}

func (s *sending) unreadable(p *parcel, err error) {
	s.c.locked(func(*stream.State, time.Time) {
		if s.c.push == nil {
			s.c.pulls.Refund(p.to, int(p.Size))
		}
	})
	if s.h.readFailed(p.Seq, err) {
		return
	}
	s.c.locked(func(_ *stream.State, now time.Time) { s.c.retry = now.Add(retryDelay) })
	s.takeBack(p)
}

// tell is command that does not wait for the outcome.
func (h *hosted) tell(local bool, add func(*stream.Batch)) {
	if local {
		h.command(local, add)
	} else {
		h.submit(add, nil)
	}
}

// readFailed deals with a message that could not be read, and reports whether it is gone for good.
func (h *hosted) readFailed(seq uint64, err error) bool {
	gone := errors.Is(err, storage.ErrDamaged) || errors.Is(err, storage.ErrNotFound)
	live := h.lock().Has(seq)
	h.unlock()
	if live {
		h.service.log.Error("cannot read a stored message", "account", h.account.name, "stream", h.name, "seq", seq, "error", err)
		if gone {
			h.group.Damaged(seq)
		}
	}
	return gone
}
