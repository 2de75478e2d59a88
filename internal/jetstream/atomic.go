package jetstream

import (
	"bytes"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// The messages of an atomic batch wait in the leader's memory, and reach the log
// as one command when the last of them commits it. So a batch that is abandoned,
// or whose leader fails, leaves nothing behind.

const (
	headerBatchID       = "Nats-Batch-Id"
	headerBatchSequence = "Nats-Batch-Sequence"
	headerBatchCommit   = "Nats-Batch-Commit"

	maxBatchID          = 64
	maxBatchMsgs        = 1000
	maxBatchBytes       = 32 << 20
	maxBatchesPerStream = 50
	maxBatchesPerServer = 1000
	maxStagedBytes      = 256 << 20 // of all batches on a server
	batchPatience       = 10 * time.Second
)

// staged is the batches of one stream that are not yet committed.
type staged struct {
	mu      sync.Mutex
	batches map[batchKey]*atomicBatch
	fast    map[batchKey]*fastBatch
}

// batchKey names a batch among its publisher's, so that nobody else can add to it, commit it or end it.
type batchKey struct {
	id      string
	account *broker.Account
	user    string
	conn    stream.Worker // of an atomic batch
	inbox   string        // of a fast one, which may outlast a reconnection
}

// stagedTotals is what all of a server's streams have staged.
type stagedTotals struct{ batches, bytes, fast atomic.Int64 }

type atomicBatch struct {
	batchKey
	messages []stream.Message
	size     int
	timer    *time.Timer
}

// inBatch reports whether m is for offerInBatch. Where batches are off, the stream itself refuses it.
func inBatch(setup *setup, m *broker.Message) bool {
	return setup.Config.AllowAtomic && len(wire.Field(m.Header, headerBatchID)) > 0
}

// offerInBatch stages a message, and proposes its batch if it is the last. Any refusal ends the batch.
func (h *hosted) offerInBatch(out *broker.Batch, setup *setup, m *broker.Message, reply []byte) *jsapi.Error {
	id := wire.Field(m.Header, headerBatchID)
	if len(id) > maxBatchID {
		return jsapi.ErrAtomicID
	}
	key := batchKey{id: string(id), account: m.Origin.Account, conn: h.service.workerOf(m.Origin)}
	h.staged.mu.Lock()
	batch, complete, err := h.stage(setup, key, m)
	if batch != nil && (complete || err != nil) {
		h.unstage(batch)
	}
	h.staged.mu.Unlock()

	switch {
	case err != nil && batch != nil:
		h.announceAbandoned(batch, reasonFor(err))
	case complete:
		return h.proposeBatch(setup, batch, reply)
	case err == nil && len(reply) > 0:
		out.Publish(h.bus(), &broker.Message{Subject: reply})
	}
	return err
}

// stage adds m to its batch, which it returns even with a refusal. It needs staged.mu.
func (h *hosted) stage(setup *setup, key batchKey, m *broker.Message) (batch *atomicBatch, complete bool, refusal *jsapi.Error) {
	batch = h.staged.batches[key]
	place, err := strconv.ParseUint(string(wire.Field(m.Header, headerBatchSequence)), 10, 64)
	commit, size := string(wire.Field(m.Header, headerBatchCommit)), len(m.Subject)+len(m.Header)+len(m.Payload)
	switch {
	case err != nil:
		return batch, false, jsapi.ErrAtomicSeqMissing
	case commit != "" && commit != "1" && commit != "eob":
		return batch, false, jsapi.ErrAtomicCommit
	case !meetsAPILevel(m.Header):
		return batch, false, jsapi.ErrAPILevel
	case batch == nil && (place != 1 || commit == "eob"), batch != nil && place != uint64(len(batch.messages)+1):
		return batch, false, jsapi.ErrAtomicIncomplete
	case commit == "eob": // it ends the batch without being part of it
		last := &batch.messages[len(batch.messages)-1]
		header := appendHeader(nil, last.Header, func(name []byte) bool { return string(name) == headerBatchCommit })
		last.Header = append(wire.AppendField(header, headerBatchCommit, "1"), wire.HeaderEnd...)
		return batch, true, nil
	case batch == nil:
		if batch = h.openBatch(key); batch == nil {
			return nil, false, jsapi.ErrAtomicTooMany
		}
	}
	switch totals := &h.service.staged; {
	case place > maxBatchMsgs:
		return batch, false, jsapi.ErrAtomicTooLarge.Withf("%d", maxBatchMsgs)
	case batch.size+size > maxBatchBytes:
		return batch, false, jsapi.ErrAtomicTooLarge.Withf("%d bytes", maxBatchBytes)
	case totals.bytes.Load()+int64(size) > maxStagedBytes:
		return batch, false, jsapi.ErrAtomicTooMany
	}
	if refusal = h.mayDirect(setup, m); refusal != nil {
		return batch, false, refusal
	}
	batch.messages = append(batch.messages, stream.Message{Subject: setup.storedAs(string(m.Subject)), Header: bytes.Clone(m.Header), Payload: bytes.Clone(m.Payload)})
	batch.size += size
	h.service.staged.bytes.Add(int64(size))
	batch.timer.Reset(batchPatience)
	return batch, commit != "", nil
}

// openBatch returns a new batch, or nil if there are too many. It needs staged.mu.
func (h *hosted) openBatch(key batchKey) *atomicBatch {
	if len(h.staged.batches) >= maxBatchesPerStream || h.service.staged.batches.Load() >= maxBatchesPerServer {
		return nil
	}
	batch := &atomicBatch{batchKey: key}
	batch.timer = time.AfterFunc(batchPatience, func() {
		h.staged.mu.Lock()
		open := h.staged.batches[key] == batch
		if open {
			h.unstage(batch)
		}
		h.staged.mu.Unlock()
		if open {
			h.announceAbandoned(batch, "timeout")
		}
	})
	if h.staged.batches == nil {
		h.staged.batches = map[batchKey]*atomicBatch{}
	}
	h.staged.batches[key] = batch
	h.service.staged.batches.Add(1)
	return batch
}

// unstage needs staged.mu.
func (h *hosted) unstage(batch *atomicBatch) {
	batch.timer.Stop()
	delete(h.staged.batches, batch.batchKey)
	h.service.staged.batches.Add(-1)
	h.service.staged.bytes.Add(-int64(batch.size))
}

func (h *hosted) dropBatches() {
	h.staged.mu.Lock()
	defer h.staged.mu.Unlock()
	for _, batch := range h.staged.batches {
		h.unstage(batch)
	}
	for _, batch := range h.staged.fast {
		h.closeFast(batch)
	}
}

func (h *hosted) proposeBatch(setup *setup, batch *atomicBatch, reply []byte) *jsapi.Error {
	b, p, err := h.beginStoring(setup, batch.size)
	if err != nil {
		return err
	}
	if len(reply) > 0 {
		p.owe(b, answerBatch, reply)
		p.batches = append(p.batches, batch.id)
	}
	b.Atomic(batch.messages)
	h.group.End()
	return nil
}

func (h *hosted) batchAck(id string, o *stream.Outcome, stored []stream.Stored) []byte {
	if o.Err != nil {
		return h.appendPubAck(nil, o, nil)
	}
	return mustJSON(jsapi.PubAck{
		Stream: h.name, Domain: h.service.domain, Seq: o.Seq, Value: string(o.Total(stored)), BatchID: id, BatchSize: o.Count,
	})
}

func reasonFor(refusal *jsapi.Error) string {
	switch {
	case refusal.Is(jsapi.ErrAtomicTooLarge):
		return "large"
	case refusal.Is(jsapi.ErrAPILevel):
		return "unsupported"
	}
	return "incomplete"
}

func (h *hosted) announceAbandoned(batch *atomicBatch, reason string) {
	h.account.announce(notice{advisoryPrefix + "STREAM.BATCH_ABANDONED." + h.name, advisory{
		Type: advisoryType + "stream_batch_abandoned", Stream: h.name, Batch: batch.id, Reason: reason,
	}})
}
