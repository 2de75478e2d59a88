package jetstream

import (
	"iter"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// proposal is what the leader owes for one entry. Reply subjects are not in the
// log: they wait here, in an arena that is reused, so an answer costs no allocation.
type proposal struct {
	h       *hosted
	replies []byte
	answers []answer
	waiters []waiter
	rounds  []round
	batches []string   // the id for each answerBatch
	steps   []fastStep // one for each answerFast

	published bool  // the entry has messages
	charged   int64 // bytes counted as coming in the usage of the account and the server
	text      []byte
}

// answer is a reply that is owed for a command.
type answer struct {
	command int32
	end     int32 // of the reply subject in the arena
	kind    answerKind
}

type answerKind uint8

const (
	answerPublish answerKind = iota // with the message's sequence, or an error
	answerBatch                     // the same, for an atomic batch
	answerFast                      // as its fast batch calls for
	answerAck                       // with an empty message, only if all went well
)

type waiter struct {
	command int
	done    func(stream.Outcome)
}

// round is a Deliver command.
type round struct {
	command  int
	consumer *consumer
}

var proposals = sync.Pool{New: func() any { return new(proposal) }}

func newProposal(h *hosted) *proposal {
	p, _ := proposals.Get().(*proposal)
	p.h = h
	h.unapplied.Add(1)
	return p
}

// owe notes that the next command of b must be answered.
func (p *proposal) owe(b *stream.Batch, kind answerKind, reply []byte) {
	p.replies = append(p.replies, reply...)
	p.answers = append(p.answers, answer{int32(b.Len()), int32(len(p.replies)), kind})
}

func (p *proposal) owed() iter.Seq2[answer, []byte] {
	return func(yield func(answer, []byte) bool) {
		start := int32(0)
		for _, a := range p.answers {
			if !yield(a, p.replies[start:a.end]) {
				return
			}
			start = a.end
		}
	}
}

func (p *proposal) release() {
	p.h.unapplied.Add(-1)
	p.recycle()
}

func (p *proposal) recycle() {
	clear(p.waiters)
	clear(p.rounds)
	clear(p.steps)
	*p = proposal{replies: p.replies[:0], answers: p.answers[:0], waiters: p.waiters[:0], rounds: p.rounds[:0], steps: p.steps[:0], text: p.text[:0]}
	proposals.Put(p)
}

// Applied is called by the group once the entry is safe and applied.
func (p *proposal) Applied(fx *stream.Effects) {
	h := p.h
	st := h.lock()
	h.unapplied.Add(-1)
	if h.serving.Load() {
		h.count(st)
		now := time.Now()
		h.react(st, fx, p.rounds, now)
		h.scheduler.plan(st, now)
	} else if h.loading {
		h.count(st)
	}
	h.unlock()
	p.finish(h.service.answers, fx.Stored, func(command int) *stream.Outcome { return &fx.Outcomes[command] })
}

// Failed is called by the group if the entry was not committed, or may not have been.
func (p *proposal) Failed(err error) {
	h := p.h
	h.lock()
	h.unapplied.Add(-1)
	for _, r := range p.rounds {
		r.consumer.abandonRound(time.Now())
	}
	h.unlock()
	outcome := stream.Outcome{Err: failure(err)}
	out := h.service.broker.NewBatch()
	defer out.Close()
	p.finish(out, nil, func(int) *stream.Outcome { return &outcome })
}

func (p *proposal) finish(out *broker.Batch, stored []stream.Stored, outcome func(command int) *stream.Outcome) {
	h := p.h
	h.charge(-p.charged)
	if republish := h.setup.Load(); len(p.answers) > 0 || republish.republish != nil && len(stored) > 0 {
		bus := h.bus()
		h.republish(out, republish, stored)
		var m broker.Message
		steps := p.steps
		for a, reply := range p.owed() {
			o := outcome(int(a.command))
			switch {
			case a.kind == answerPublish:
				p.text = h.appendPubAck(p.text[:0], o, stored)
				m.Payload = p.text
			case a.kind == answerBatch:
				m.Payload, p.batches = h.batchAck(p.batches[0], o, stored), p.batches[1:]
			case a.kind == answerFast:
				h.answerFast(out, reply, &steps[0], o)
				steps = steps[1:]
				continue
			case o.Err == nil:
				m.Payload = nil
			default:
				continue // any answer would read as a confirmation
			}
			m.Subject = reply
			out.Publish(bus, &m)
		}
	}
	for _, w := range p.waiters {
		w.done(*outcome(w.command))
	}
	p.recycle()
}

// charge counts bytes that are on their way into the stream.
func (h *hosted) charge(bytes int64) {
	if bytes != 0 {
		h.account.usage[h.storage].coming.Add(bytes)
		h.service.usage[h.storage].coming.Add(bytes)
	}
}

// overQuota refuses a message for which the account or the server has no room.
func (h *hosted) overQuota(config *jsapi.StreamConfig, size int64) *jsapi.Error {
	switch {
	case config.MaxBytes > 0 && h.bytes.Load()+size > config.MaxBytes:
		return nil // the stream does not grow: it makes room, or refuses, by its own limit
	case !h.account.usage.hasRoom(h.storage, size, config.Replicas):
		return jsapi.ErrAccountLimits
	case !h.service.usage.hasRoom(h.storage, size+h.service.indexes.beside(h.storage), 1) || h.crowded.Load():
		return jsapi.ErrInsufficientResources
	}
	return nil
}
