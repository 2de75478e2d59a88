package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/dotbus/dotbus/internal/archive"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

const (
	snapshotAckPrefix = "$JS.SNAPSHOT.ACK."

	minChunk, defaultChunk   = 1 << 10, 128 << 10
	defaultWindow, maxWindow = 8 << 20, 32 << 20

	// maxTransfers bounds the snapshots and restores under way on a node.
	maxTransfers = 32
	// transferPatience is how long either waits for its client's next step.
	transferPatience = 10 * time.Second
)

// admitTransfer takes one of the node's places for a transfer. endTransfer gives it back.
func (s *Service) admitTransfer() *jsapi.Error {
	if s.transfers.Add(1) > maxTransfers {
		s.endTransfer()
		return jsapi.ErrTooManyRequests.Withf(": %d backups and restores are under way", maxTransfers)
	}
	return nil
}

func (s *Service) endTransfer() { s.transfers.Add(-1) }

// allowTime gives a subscription that is on its way up to two seconds to arrive.
func (s *Service) allowTime(arrived func() bool) {
	for end := time.Now().Add(2 * time.Second); !arrived() && time.Now().Before(end) && s.life.Err() == nil; {
		time.Sleep(time.Millisecond)
	}
}

type snapshotRequest struct {
	DeliverSubject string `json:"deliver_subject"`
	NoConsumers    bool   `json:"no_consumers"`
	ChunkSize      int    `json:"chunk_size"`
	WindowSize     int    `json:"window_size"`
	Check          bool   `json:"jsck"` // every message is checked in any case
}

// manifest describes a backup. A snapshot returns it and a restore is given it.
type manifest struct {
	Config jsapi.StreamConfig `json:"config"`
	State  jsapi.StreamState  `json:"state"`
}

// snapshot is a stream as it was at one moment. The stream goes on meanwhile:
// the reader keeps what is removed from it readable.
type snapshot struct {
	h *hosted
	manifest
	consumers []archive.Consumer
	places    map[string]stream.Place
	letters   *stream.LetterRecord
	held      stream.Held
	messages  *storage.Reader
}

func snapshotStream(r *request, in *snapshotRequest) (*manifest, *jsapi.Error) {
	if len(r.body) == 0 {
		return nil, jsapi.ErrBadRequest
	}
	if !subject.ValidLiteral(in.DeliverSubject) {
		return nil, jsapi.ErrSnapshotSubject
	}
	h := r.host
	if err := cmp.Or(r.reader().MayRead(h.setup.Load().Holds, nil), r.caller.MayDeliverTo(in.DeliverSubject, "")); err != nil {
		return nil, err
	}
	if err := r.service.admitTransfer(); err != nil {
		return nil, err
	}
	s, out := h.snapshot(!in.NoConsumers), newChunker(h, in)
	began := time.Now().UTC()
	r.announceTransfer("SNAPSHOT_CREATE", advisory{State: &s.State})
	r.answered = func() {
		started := r.service.workers.start(func() {
			defer r.service.endTransfer()
			defer s.messages.Close()
			if err := s.sendTo(out); err != nil {
				r.service.log.Warn("a backup failed", "account", h.account.name, "stream", h.name, "error", err)
				return
			}
			r.announceTransfer("SNAPSHOT_COMPLETE", advisory{Start: began, End: time.Now().UTC()})
		})
		if !started {
			s.messages.Close()
			out.close(context.Canceled)
		}
	}
	return &s.manifest, nil
}

func (h *hosted) snapshot(withConsumers bool) *snapshot {
	st := h.lock()
	defer h.unlock()
	s := &snapshot{h: h, manifest: manifest{*h.config(), st.Info()}, places: st.Places(), letters: st.LetterRecord(), held: st.Held(), messages: h.group.Reader()}
	for _, name := range st.ConsumerNames() {
		// Local and direct consumers last only as long as their readers, who make new ones.
		if c := st.Consumer(name); withConsumers && !c.ID().Local() && !c.Config().Direct {
			config := *c.Config()
			config.Metadata = config.Metadata.Portable()
			s.consumers = append(s.consumers, archive.Consumer{Config: &config, Progress: c.Progress()})
		}
	}
	s.State.Consumers, s.State.Lost, s.Config.Metadata = len(s.consumers), nil, s.Config.Metadata.Portable()
	return s
}

// sendTo sends the archive, and then the status that says whether it is whole.
func (s *snapshot) sendTo(out *chunker) (err error) {
	defer func() { out.close(err) }()
	// The nats CLI subscribes only once it has the reply, to an inbox that its
	// wildcard for replies matches too. Chunks sent before then would be lost.
	s.h.service.allowTime(func() bool { return s.h.bus().HasExactInterest(string(out.to)) })
	if err := out.await(out.watch.Present, errNoInterest); err != nil {
		return err
	}
	w, err := archive.NewWriter(out, archive.State{StreamState: s.State, Places: s.places, Letters: s.letters}, s.consumers, time.Now())
	if err != nil {
		return err
	}
	defer w.Close()
	var lost []uint64
	for seq := range s.held.All() {
		m, err := s.messages.Read(seq)
		switch {
		case err != nil && s.h.readFailed(seq, err):
			lost = append(lost, seq) // read on, so that one attempt has all the damage dealt with
		case err != nil:
			return fmt.Errorf("reading sequence %d: %w", seq, err)
		case lost == nil:
			if err := w.Write(&archive.Message{Seq: seq, Time: m.Time, Subject: m.Subject, Header: m.Header, Payload: m.Payload}); err != nil {
				return err
			}
		}
	}
	if lost != nil {
		return fmt.Errorf("%d messages are damaged, the first at sequence %d; they are now being repaired or listed as lost, so try again", len(lost), lost[0])
	}
	return w.Finish()
}

var (
	errNoInterest     = errors.New("No Interest")      //nolint:staticcheck // the protocol's text
	errNoFlowResponse = errors.New("No Flow Response") //nolint:staticcheck // the same
)

// chunker sends bytes to a client in chunks, with no more than a window of them unanswered.
type chunker struct {
	h            *hosted
	to           []byte
	size, window int64 // in bytes, and in chunks
	ackHead      string
	sent         int64
	acked        atomic.Int64
	wake         chan struct{}
	acks         *broker.Subscription
	watch        *broker.Watch
}

func newChunker(h *hosted, in *snapshotRequest) *chunker {
	size := min(max(cmp.Or(max(in.ChunkSize, 0), defaultChunk), minChunk), int(h.service.maxPayload.Load()))
	c := &chunker{
		h: h, to: []byte(in.DeliverSubject), size: int64(size), wake: make(chan struct{}, 1),
		window:  int64(max(min(cmp.Or(max(in.WindowSize, 0), defaultWindow), maxWindow)/size, 1)),
		ackHead: snapshotAckPrefix + h.name + "." + nuid.Next() + ".",
	}
	c.acks = h.account.subscribe(broker.SubscribeOptions{Subject: c.ackHead + ">"}, broker.ReceiverFunc(func(*broker.Batch, *broker.Message) {
		c.acked.Add(1)
		c.signal()
	}))
	c.watch = h.bus().WatchInterest(in.DeliverSubject, "", c.signal)
	return c
}

func (c *chunker) signal() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// await waits until ready, and fails with late if the client takes too long.
func (c *chunker) await(ready func() bool, late error) error {
	life := c.h.service.life
	if ready() {
		return life.Err()
	}
	step, cancel := context.WithTimeoutCause(life, transferPatience, late)
	defer cancel()
	for !ready() {
		select {
		case <-c.wake:
		case <-step.Done():
			return context.Cause(step)
		}
	}
	return nil
}

func (c *chunker) Write(p []byte) (int, error) {
	out := c.h.service.broker.NewBatch()
	defer out.Close()
	for rest := p; len(rest) > 0; {
		if err := c.await(func() bool { return c.sent-c.acked.Load() < c.window || !c.watch.Present() }, errNoFlowResponse); err != nil {
			return 0, err
		}
		if !c.watch.Present() {
			return 0, errNoInterest
		}
		size := min(c.size, int64(len(rest)))
		c.sent++
		reply := strconv.AppendInt(append(strconv.AppendInt([]byte(c.ackHead), size, 10), '.'), c.sent, 10)
		out.Publish(c.h.bus(), &broker.Message{Subject: c.to, Reply: reply, Payload: rest[:size]})
		out.Flush()
		rest = rest[size:]
	}
	return len(p), nil
}

func (c *chunker) close(err error) {
	header := []byte("NATS/1.0 204\r\n\r\n")
	switch {
	case errors.Is(err, errNoInterest):
		header = dispatch.NewStatus(408, errNoInterest.Error()).Header
	case errors.Is(err, errNoFlowResponse):
		header = dispatch.NewStatus(408, errNoFlowResponse.Error()).Header
	case errors.Is(err, context.Canceled):
		header = serverShutdown.Header
	case err != nil:
		header = dispatch.NewStatus(500, err.Error()).Header
	}
	out := c.h.service.broker.NewBatch()
	out.Publish(c.h.bus(), &broker.Message{Subject: c.to, Header: header})
	out.Close()
	c.watch.Stop()
	unsubscribe([]*broker.Subscription{c.acks})
}
