package jetstream

import (
	"bytes"
	"cmp"
	"math"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// A fast batch is publishes that are stored as they come, and acknowledged once
// for every so many. Each one's reply subject says what it is:
//
//	prefix.id.flow.ok-or-fail.place.operation.$FI
//
// Every request of a batch becomes a command, a Tick if it has no message, and
// is answered when that is applied. So answers keep their order, and none speaks
// for a message that is not yet synced.

const (
	fastSuffix = ".$FI"

	defaultFlow      = 10
	maxFastPerStream = 1000
	maxFastPerServer = 50_000
)

// The operations.
const (
	fastStart = iota
	fastAppend
	fastCommit
	fastEnd // a commit whose own message is not stored
	fastPing
)

type fastRequest struct {
	inbox, id       []byte
	flow, place, op uint64
	tolerant        bool // of gaps and refusals
}

func isFast(reply []byte) bool {
	return len(reply) > len(fastSuffix) && string(reply[len(reply)-len(fastSuffix):]) == fastSuffix
}

func parseFast(reply []byte) (r fastRequest, refusal *jsapi.Error) {
	rest, ok := reply[:len(reply)-len(fastSuffix)], true
	token := func() []byte {
		dot := bytes.LastIndexByte(rest, '.')
		last := rest[dot+1:]
		rest, ok = rest[:max(dot, 0)], ok && dot > 0
		return last
	}
	number := func() uint64 {
		n, err := strconv.ParseUint(string(token()), 10, 63)
		ok = ok && err == nil
		return n
	}
	r.op, r.place = number(), number()
	mode := token()
	r.flow, r.id, r.tolerant = min(cmp.Or(number(), defaultFlow), math.MaxUint16), token(), string(mode) == "ok"
	r.inbox = rest
	switch first := r.place == 1; {
	case !ok, !r.tolerant && string(mode) != "fail", r.op > fastPing, r.place == 0,
		r.op == fastStart && !first, first && (r.op == fastAppend || r.op == fastEnd):
		return r, jsapi.ErrBatchPattern
	case len(r.id) > maxBatchID:
		return r, jsapi.ErrBatchID
	}
	return r, nil
}

type fastBatch struct {
	batchKey
	chain    uint64
	flow     uint64
	tolerant bool

	// How far it has come in. staged.mu guards these.
	received uint64
	ending   bool // its last step is on its way
	heard    time.Time
	timer    *time.Timer

	// How far it is applied. These belong to whoever finishes proposals.
	acked, stored uint64 // places in the batch
	lastSeq       uint64
	ended         bool
}

// fastStep is a request on its way through the log.
type fastStep struct {
	batch   *fastBatch
	place   uint64 // how far the batch has got with it
	refusal *jsapi.Error

	message, ping, last bool
}

// fastFlow is any answer but the last.
type fastFlow struct {
	Type     string       `json:"type"`
	Expected uint64       `json:"last_seq,omitempty"`
	Place    uint64       `json:"seq"`
	Flow     uint64       `json:"msgs,omitempty"`
	Error    *jsapi.Error `json:"error,omitempty"`
}

func (b *fastBatch) ack(place uint64) []byte {
	return mustJSON(fastFlow{Type: "ack", Place: place, Flow: b.flow})
}

func (h *hosted) tellFast(out *broker.Batch, reply, text []byte) {
	if len(reply) > 0 && text != nil {
		out.Publish(h.bus(), &broker.Message{Subject: reply, Payload: text})
	}
}

// offerFast takes one request of a fast batch.
func (h *hosted) offerFast(out *broker.Batch, setup *setup, m *broker.Message, reply []byte) *jsapi.Error {
	if !setup.Config.AllowBatched {
		return jsapi.ErrBatchDisabled
	}
	r, err := parseFast(m.Reply)
	if err != nil {
		return err
	}
	// The lock is held until the command is in the batch, so that none can follow its chain's end.
	h.staged.mu.Lock()
	news, err := h.takeFast(setup, m, reply, &r, out.Now())
	h.staged.mu.Unlock()
	h.tellFast(out, reply, news)
	return err
}

// takeFast returns what the client is to hear at once, if anything. It needs staged.mu.
func (h *hosted) takeFast(setup *setup, m *broker.Message, reply []byte, r *fastRequest, now time.Time) (news []byte, err *jsapi.Error) {
	key := batchKey{id: string(r.id), account: m.Origin.Account, user: m.Origin.User, inbox: string(r.inbox)}
	batch := h.staged.fast[key]
	if batch == nil {
		if r.place > 1 || r.op == fastPing {
			return nil, jsapi.ErrBatchUnknown
		}
		if batch = h.openFast(key, r); batch == nil {
			return nil, jsapi.ErrBatchTooMany
		}
		if r.op == fastStart {
			news = batch.ack(0)
		}
	}
	if batch.ending {
		return nil, nil // a refusal now would overtake the answer that says how much was stored
	}
	step := fastStep{batch: batch, message: r.op <= fastCommit, ping: r.op == fastPing, last: r.op == fastCommit || r.op == fastEnd}
	next := r.place
	if step.ping { // it names the last message that was sent
		next++
	}
	if next != batch.received+1 {
		news = mustJSON(fastFlow{Type: "gap", Expected: batch.received + 1, Place: next})
		if !batch.tolerant || next <= batch.received {
			step = fastStep{batch: batch, last: true}
		}
	}
	if !step.last || step.message {
		batch.received = r.place
	}
	if step.place, batch.heard = batch.received, now; !meetsAPILevel(m.Header) {
		err = jsapi.ErrAPILevel
	} else {
		err = h.proposeFast(setup, m, reply, &step)
	}
	if batch.ending = step.last; err != nil {
		h.closeFast(batch)
	}
	return news, err
}

func (h *hosted) proposeFast(setup *setup, m *broker.Message, reply []byte, step *fastStep) (err *jsapi.Error) {
	var b *stream.Batch
	var p *proposal
	if step.message {
		if step.refusal = h.mayDirect(setup, m); step.refusal == nil {
			b, p, step.refusal = h.beginStoring(setup, len(m.Subject)+len(m.Header)+len(m.Payload))
		}
		step.message, step.last = step.refusal == nil, step.last || step.refusal != nil && !step.batch.tolerant
	}
	if !step.message {
		if b, p, err = h.begin(); err != nil {
			return err
		}
	}
	p.owe(b, answerFast, reply)
	p.steps = append(p.steps, *step)
	switch {
	case !step.message:
		b.Tick()
	case step.batch.tolerant:
		b.Publish(p.storedSubject(setup, m), m.Header, m.Payload)
	default:
		b.PublishInChain(step.batch.chain, p.storedSubject(setup, m), m.Header, m.Payload)
	}
	h.group.End()
	return nil
}

// answerFast tells the client what the outcome of one step means for its batch.
func (h *hosted) answerFast(out *broker.Batch, reply []byte, step *fastStep, o *stream.Outcome) {
	batch, err := step.batch, cmp.Or(step.refusal, o.Err)
	if batch.ended {
		return
	}
	if step.message && err == nil {
		if batch.stored = step.place; !o.Duplicate || batch.lastSeq == 0 {
			batch.lastSeq = o.Seq
		}
	}
	broken := err != nil && !batch.tolerant
	if batch.ended = step.last || broken; batch.ended {
		h.staged.mu.Lock()
		h.closeFast(batch)
		h.staged.mu.Unlock()
	}
	if batch.ended && batch.stored == 0 && err != nil {
		h.tellFast(out, reply, h.appendPubAck(nil, &stream.Outcome{Err: err}, nil))
	} else {
		h.reportFast(out, reply, step, err)
	}
	if broken {
		h.submit(func(b *stream.Batch) { b.EndChain(batch.chain) }, nil)
	}
}

func (h *hosted) reportFast(out *broker.Batch, reply []byte, step *fastStep, err *jsapi.Error) {
	batch := step.batch
	if err != nil {
		h.tellFast(out, reply, mustJSON(fastFlow{Type: "err", Place: step.place, Error: err}))
	}
	switch due := step.place - step.place%batch.flow; {
	case batch.ended:
		h.tellFast(out, reply, h.batchAck(batch.id, &stream.Outcome{Seq: batch.lastSeq, Count: batch.stored}, nil))
	case due > batch.acked || step.ping:
		batch.acked = due
		h.tellFast(out, reply, batch.ack(due))
	}
}

// openFast returns a new batch, or nil if there are too many. It needs staged.mu.
func (h *hosted) openFast(key batchKey, r *fastRequest) *fastBatch {
	if len(h.staged.fast) >= maxFastPerStream || h.service.staged.fast.Load() >= maxFastPerServer {
		return nil
	}
	batch := &fastBatch{batchKey: key, chain: rand.Uint64(), flow: r.flow, tolerant: r.tolerant}
	batch.timer = time.AfterFunc(batchPatience, func() {
		h.staged.mu.Lock()
		defer h.staged.mu.Unlock()
		if left := batchPatience - time.Since(batch.heard); left > 0 && h.staged.fast[batch.batchKey] == batch {
			batch.timer.Reset(left)
		} else {
			h.closeFast(batch)
		}
	})
	if h.staged.fast == nil {
		h.staged.fast = map[batchKey]*fastBatch{}
	}
	h.staged.fast[batch.batchKey] = batch
	h.service.staged.fast.Add(1)
	return batch
}

// closeFast has a batch take no more requests. It needs staged.mu.
func (h *hosted) closeFast(batch *fastBatch) {
	if h.staged.fast[batch.batchKey] == batch {
		batch.timer.Stop()
		delete(h.staged.fast, batch.batchKey)
		h.service.staged.fast.Add(-1)
	}
}
