package jetstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/archive"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// A restore creates its stream in the catalog marked as Restoring, so that no
// node serves or lists it. The stream's leader then turns the archive into
// ordinary commands as it arrives, which makes the restore as replicated and as
// durable as any publish. Only when the last of them is committed does the catalog
// open the stream.
//
// Whoever leads a stream that is Restoring is bound to end that: by finishing the
// load, or by abandoning the stream if the load fails, its client is silent, or
// it was begun before a restart or by another leader. So no crash leaves half a stream.

// restore is a leader's duty toward a stream that is Restoring.
type restore struct {
	h       *hosted
	life    context.Context // ends with the leadership
	end     context.CancelCauseFunc
	uploads chan *upload // takes the one request that brings the archive
	refusal atomic.Pointer[jsapi.Error]
}

var (
	errInterrupted = errors.New("the stream was deleted, or its server stopped or ceased to lead it")
	errSilent      = fmt.Errorf("no part of the archive came for %v", transferPatience)

	errBeingRestored = jsapi.ErrRestoreNameInUse.Withf(": another restore is under way, and is dropped if it stalls for %v", transferPatience)
)

type restoreReply struct {
	DeliverSubject string `json:"deliver_subject"`
}

func restoreStream(r *request, in *manifest) (restoreReply, *jsapi.Error) {
	if len(r.body) == 0 {
		return restoreReply{}, jsapi.ErrBadRequest
	}
	wanted := &jsapi.StreamRequest{StreamConfig: in.Config}
	config := &wanted.StreamConfig
	if err := r.resolve(wanted); err != nil {
		return restoreReply{}, err
	}
	if err := cmp.Or(r.mayConfigure(config, nil), r.caller.MayFill(r.stream, catalog.Stores(config))); err != nil {
		return restoreReply{}, err
	}
	result := r.create(config, true)
	switch {
	case result.Err != nil:
		return restoreReply{}, result.Err
	case result.Conflict && result.Stream.Restoring:
		return restoreReply{}, errBeingRestored
	case result.Conflict:
		return restoreReply{}, jsapi.ErrRestoreNameInUse
	}
	r.service.reconcile()
	h := r.account.stream([]byte(r.stream))
	if h == nil {
		return restoreReply{}, jsapi.ErrStreamNotFound
	}
	call := uploadCall{Stream: result.Stream.ID, Subject: r.subject, Sender: r.service.senderOf(r.origin)}
	reply, err := r.service.remote.upload.atLeader(h.group, call)
	switch err {
	case errNotLeader:
		err = h.noLeader()
	case nil: // the leader's answer may have overtaken the news of its subscription
		r.service.allowTime(func() bool { return h.bus().HasExactInterest(reply.DeliverSubject) })
	}
	return reply, err
}

// uploadCall brings a restore's request to the stream's leader.
type uploadCall struct {
	Stream  uint64       `json:"stream"`
	Subject string       `json:"subject"`
	Sender  relay.Sender `json:"sender"`
}

// openUpload hands the request to the restore that this node, as the stream's leader, has waiting.
func (s *Service) openUpload(call uploadCall) (restoreReply, *jsapi.Error) {
	h := s.byID(call.Stream)
	if h == nil {
		return restoreReply{}, errNotLeader
	}
	h.configuring.Lock()
	rs := h.restore
	h.configuring.Unlock()
	if rs == nil {
		return restoreReply{}, errNotLeader
	}
	m := &broker.Message{Subject: []byte(call.Subject), Origin: h.originOf(&call.Sender)}
	r := h.account.newRequest(m, nil, address{stream: []byte(h.name)})
	u := newUpload(rs.life, r)
	select {
	case rs.uploads <- u:
		r.announceTransfer("RESTORE_CREATE", advisory{})
		return restoreReply{u.subject}, nil
	case <-rs.life.Done():
		u.close()
		return restoreReply{}, jsapi.ErrRestore.Withf("%v", context.Cause(rs.life))
	}
}

// tendRestore starts or stops this node's duty, and reports whether the stream
// is Restoring. It needs h.configuring.
func (h *hosted) tendRestore() bool {
	restoring := h.setup.Load().Restoring
	switch mine := restoring && h.leading && !h.retired; {
	case mine && h.restore == nil:
		h.restore = &restore{h: h, uploads: make(chan *upload)}
		h.restore.life, h.restore.end = context.WithCancelCause(h.service.life)
		h.service.workers.start(h.restore.run)
	case !mine && h.restore != nil:
		h.restore.end(errInterrupted)
		h.restore = nil
	}
	return restoring
}

func (rs *restore) run() {
	h := rs.h
	begun := h.lock().Config() != nil
	h.unlock()
	if begun {
		rs.abandon(errInterrupted)
		return
	}
	select {
	case u := <-rs.uploads:
		rs.serve(u)
	case <-time.After(transferPatience):
		rs.abandon(errSilent)
	case <-rs.life.Done():
	}
}

func (rs *restore) serve(u *upload) {
	defer u.close()
	r, began := u.request, time.Now().UTC()
	err := rs.complete(u)
	if err != nil {
		rs.abandon(err)
		refusal, ok := errors.AsType[*jsapi.Error](err)
		if !ok {
			refusal = jsapi.ErrRestore.Withf("%v", err)
		}
		u.answer(nil, refusal)
		return
	}
	r.account.announceStream("CREATED", "create", r.stream)
	r.announceTransfer("RESTORE_COMPLETE", advisory{Start: began, End: time.Now().UTC(), Bytes: u.received})
	u.answer(mustJSON(rs.h.info()), nil)
}

// complete loads the archive and opens the stream.
func (rs *restore) complete(u *upload) error {
	h := rs.h
	if err := h.service.admitTransfer(); err != nil {
		return err
	}
	defer h.service.endTransfer()
	h.countLoad(true)
	defer h.countLoad(false)
	if err := rs.load(u.request, u); err != nil {
		return err
	}
	// Messages outlive a change of subjects, and rights are judged on all that a stream may hold.
	const maxListed = 64
	entry := h.setup.Load()
	strays := h.lock().SubjectsOutside(entry.Holds, maxListed)
	h.unlock()
	if err := u.request.caller.MayFill(h.name, strays); err != nil {
		return err
	}
	if err := h.service.propose(&catalog.Command{Op: catalog.Restored, Stream: catalog.Stream{ID: entry.ID, Holds: strays}}).Err; err != nil {
		return err
	}
	return nil
}

// abandon deletes the stream. It goes on trying for as long as that is this node's duty.
func (rs *restore) abandon(why error) {
	h := rs.h
	h.service.log.Warn("a restore was abandoned", "account", h.account.name, "stream", h.name, "reason", why)
	for rs.life.Err() == nil {
		err := h.service.propose(&catalog.Command{Op: catalog.Abandon, Stream: catalog.Stream{ID: h.setup.Load().ID}}).Err
		if err == nil || err.Is(jsapi.ErrStreamNotFound) {
			break
		}
		select {
		case <-time.After(time.Second):
		case <-rs.life.Done():
		}
	}
}

// countLoad starts or stops counting the stream's bytes while it is not served.
func (h *hosted) countLoad(on bool) {
	h.lock()
	defer h.unlock()
	if h.loading = on; !on && !h.serving.Load() {
		h.count(nil)
	}
}

// headerRoom is for the headers that a server adds to a message of the largest size.
const headerRoom = 64 << 10

func (rs *restore) load(r *request, from io.Reader) error {
	h := rs.h
	entry := h.setup.Load()
	if err := h.commit(func(b *stream.Batch) { b.BeginRestore(*entry.Config) }).Err; err != nil {
		return err
	}
	memory := h.service.restores.Open(h.service.settings.Load().MaxMemory / 8)
	defer memory.Close()
	a, err := archive.NewReader(from, int(h.service.maxPayload.Load())+headerRoom, memory)
	if err != nil {
		return err
	}
	consumers, err := rs.readConsumers(r, a)
	if err != nil {
		return err
	}
	if err := rs.copyMessages(a); err != nil {
		return err
	}
	h.submit(func(b *stream.Batch) { b.SkipTo(a.State.LastSeq) }, rs.note)
	if a.State.Places != nil {
		h.submit(func(b *stream.Batch) { b.SetPlaces(a.State.Places) }, rs.note)
	}
	if err := rs.addConsumers(consumers); err != nil {
		return err
	}
	if a.State.Letters != nil {
		h.submit(func(b *stream.Batch) { b.ImportLetters(a.State.Letters) }, rs.note)
	}
	rs.note(h.commit(func(b *stream.Batch) { b.SetConfig(entry.Config, entry.Version) }))
	return rs.failure()
}

// note keeps the first refusal of the restore's commands.
func (rs *restore) note(o stream.Outcome) {
	if o.Err != nil {
		rs.refusal.CompareAndSwap(nil, o.Err)
	}
}

func (rs *restore) failure() error {
	if err := rs.refusal.Load(); err != nil {
		return err
	}
	return context.Cause(rs.life)
}

// readConsumers judges each consumer as if the caller were creating it. Whoever
// has the archive can read it, so only what a consumer would send on is judged.
func (rs *restore) readConsumers(r *request, a *archive.Reader) ([]*archive.Consumer, error) {
	entry := rs.h.setup.Load()
	if quota := r.account.quota().MaxConsumers; quota >= 0 && a.State.Consumers > quota {
		return nil, jsapi.ErrMaxConsumers
	}
	var consumers []*archive.Consumer
	for {
		c, err := a.Consumer()
		if c == nil {
			return consumers, err
		}
		// A backup of a replicated stream may be restored with fewer replicas.
		if c.Config.Replicas > entry.Config.Replicas || entry.Config.Retention != jsapi.LimitsRetention && c.Config.Replicas != entry.Config.Replicas {
			c.Config.Replicas = 0
		}
		refusal := c.Config.Resolve(entry.Config, r.service.limits(r.account), false)
		if refusal == nil && c.Config.SendsUnasked() {
			refusal = r.caller.MayConsume(r.stream, r.after, entry.Holds, c.Config)
		}
		if refusal != nil {
			return nil, refusal.Withf(" (consumer %s)", c.Config.Name)
		}
		r.service.markRestored(c.Config)
		consumers = append(consumers, c)
	}
}

// copyRun is how many bytes of messages are proposed at a time.
const copyRun = 256 << 10

func (rs *restore) copyMessages(a *archive.Reader) error {
	h, note := rs.h, rs.note
	// While it loads, the stream has no max_bytes to make room by, so every byte is held against the quotas.
	entry := &setup{Stream: &catalog.Stream{Config: new(jsapi.StreamConfig)}}
	defer h.group.Kick()
	var m archive.Message
	for run := 0; ; {
		if err := a.Message(&m); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		size := len(m.Subject) + len(m.Header) + len(m.Payload)
		b, p, err := h.beginStoring(entry, size)
		if err != nil {
			return err
		}
		p.waiters = append(p.waiters, waiter{b.Len(), note})
		b.Copy(stream.Origin{Seq: m.Seq, Time: m.Time}, m.Subject, m.Header, m.Payload)
		h.group.End()
		if run += size; run >= copyRun {
			if run = 0; rs.pace() != nil {
				return rs.failure()
			}
		}
	}
}

// pace proposes what has been added, and waits while the disk is behind.
func (rs *restore) pace() error {
	rs.h.group.Kick()
	if room := rs.h.group.Backlogged(); room != nil {
		select {
		case <-room:
		case <-rs.life.Done():
		}
	}
	return rs.failure()
}

func (rs *restore) addConsumers(consumers []*archive.Consumer) error {
	h := rs.h
	for _, c := range consumers {
		h.submit(func(b *stream.Batch) { b.PutConsumer(c.Config, jsapi.CreateOnly, 0) }, func(o stream.Outcome) {
			if o.Err != nil {
				rs.note(stream.Outcome{Err: o.Err.Withf(" (consumer %s)", c.Config.Name)})
			}
		})
	}
	rs.note(h.commit((*stream.Batch).Tick))
	for _, c := range consumers {
		if err := rs.pace(); err != nil {
			return err
		}
		// nats-server does not record which messages last_per_subject passes over. One that has not begun can start afresh.
		if c.Config.DeliverPolicy == jsapi.DeliverLastPerSubject && c.Progress.FirstPass == nil && c.Progress.Delivered.Consumer == 0 {
			continue
		}
		sc := h.lock().Consumer(c.Config.Name)
		h.unlock()
		if sc == nil {
			return errInterrupted
		}
		h.submit(func(b *stream.Batch) { b.ImportConsumer(sc.ID(), c.Progress) }, rs.note)
	}
	return nil
}
