package jetstream

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/letter"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// The DEAD requests name a stream and a consumer, for the messages that it gave
// up on; or a stream alone, for the dead letters that are stored in it.

const (
	deadPage = 256
	// deadPageScan bounds the messages that are read for one page of dead letters.
	deadPageScan = 4096
)

// deadConsumer returns the consumer that a request names, or nil if it names none.
func (r *request) deadConsumer() (*consumer, *jsapi.Error) {
	if r.consumer = r.tail; r.consumer == "" {
		return nil, nil
	}
	return r.shell()
}

// givenUpFrom describes what a consumer gave up on, if the reader may have it all.
func (c *consumer) givenUpFrom(reader *access.Reader, seq uint64, limit int) ([]jsapi.DeadMsg, *jsapi.Error) {
	st := c.h.lock()
	defer c.h.unlock()
	sc := st.ConsumerByID(c.id)
	if sc == nil {
		return nil, jsapi.ErrConsumerNotFound
	}
	list := []jsapi.DeadMsg{}
	for _, g := range sc.GivenUp(seq, limit) {
		if err := reader.MayHave([]byte(g.Subject)); err != nil {
			return nil, err
		}
		m, _ := st.Msg(g.Seq)
		list = append(list, c.h.describeGivenUp(c.name, g, m.Time))
	}
	return list, nil
}

func listDead(r *request, in *jsapi.DeadRequest) (page jsapi.DeadList, err *jsapi.Error) {
	c, err := r.deadConsumer()
	if err != nil {
		return page, err
	}
	if c == nil {
		return r.listLetters(in.Seq)
	}
	if page.Messages, err = c.givenUpFrom(r.reader(), in.Seq, deadPage+1); len(page.Messages) > deadPage {
		page.Messages, page.Next = page.Messages[:deadPage], page.Messages[deadPage].Seq
	}
	return page, err
}

func (r *request) listLetters(from uint64) (jsapi.DeadList, *jsapi.Error) {
	h, reader, page := r.host, r.reader(), jsapi.DeadList{Messages: []jsapi.DeadMsg{}}
	for scanned := 0; ; scanned++ {
		st := h.lock()
		seq, tookLetters := st.Next("", from), st.TookLetters()
		h.unlock()
		if seq == 0 {
			return page, nil
		}
		if len(page.Messages) == deadPage || scanned == deadPageScan {
			// One that never stored a letter has some only as a copy of a dead-letter stream, and then they show at once.
			if tookLetters || len(page.Messages) > 0 {
				page.Next = seq
			}
			return page, nil
		}
		from = seq + 1
		switch m, stored, err := h.readLetter(nil, seq); {
		case err == nil:
			if err := reader.MayHave(stored); err != nil {
				return page, err
			}
			page.Messages = append(page.Messages, m.DeadMsg)
		case !err.Is(jsapi.ErrNotGivenUp):
			return page, err
		}
	}
}

// readLetter returns the dead letter at seq as the message it was, and the subject that it is stored under.
func (h *hosted) readLetter(reader *access.Reader, seq uint64) (jsapi.DeadContent, []byte, *jsapi.Error) {
	m, err := h.readWhole(reader, atSeq(seq))
	if err != nil && !err.Is(jsapi.ErrMsgNotFound) {
		return jsapi.DeadContent{}, nil, err
	}
	about, header, ok := letter.Unwrap(m.Header)
	if !ok {
		return jsapi.DeadContent{}, nil, jsapi.ErrNotGivenUp.Withf("%d", seq)
	}
	about.Seq, about.GivenUp = seq, time.Unix(0, m.Time).UTC()
	return jsapi.DeadContent{DeadMsg: about, Header: header, Data: m.Payload}, m.Subject, nil
}

// findDead returns the one message that a request names, if the caller may read it, and its consumer unless it is a dead letter.
func (r *request) findDead(seq uint64) (m jsapi.DeadContent, c *consumer, err *jsapi.Error) {
	if c, err = r.deadConsumer(); err != nil {
		return m, nil, err
	}
	if c == nil {
		m, _, err = r.host.readLetter(r.reader(), seq)
		return m, nil, err
	}
	list, err := c.givenUpFrom(nil, seq, 1)
	if err != nil {
		return m, nil, err
	}
	if len(list) == 0 || list[0].Seq != seq {
		return m, nil, jsapi.ErrNotGivenUp.Withf("%d", seq)
	}
	return jsapi.DeadContent{DeadMsg: list[0]}, c, r.reader().MayHave([]byte(list[0].Subject))
}

func getDead(r *request, in *jsapi.DeadRequest) (jsapi.DeadContent, *jsapi.Error) {
	m, c, err := r.findDead(in.Seq)
	if err != nil || c == nil {
		return m, err
	}
	if m.Gone {
		return m, jsapi.ErrMsgGone.Withf("%d", in.Seq)
	}
	stored, err := r.host.readWhole(nil, atSeq(in.Seq))
	m.Header, m.Data = stored.Header, stored.Payload
	return m, err
}

func dropDead(r *request, in *jsapi.DeadRequest) (success, *jsapi.Error) {
	_, c, err := r.findDead(in.Seq)
	if err != nil {
		return success{}, err
	}
	if c != nil {
		return success{true}, r.host.command(c.id.Local(), func(b *stream.Batch) { b.Dismiss(c.id, in.Seq) }).Err
	}
	if err := r.mayDeleteLetter(); err != nil {
		return success{}, err
	}
	return success{true}, r.deleteLetter(in.Seq)
}

func (r *request) mayDeleteLetter() *jsapi.Error {
	if config := r.host.config(); config.Sealed || config.DenyDelete {
		return jsapi.ErrMsgDelete.Withf("stream %s does not let messages be deleted", r.stream)
	}
	if verdict := r.caller.Policy.Write(apiPrefix + "STREAM.MSG.DELETE." + r.stream); verdict.Denied() {
		return jsapi.ErrPermission.Withf("deleting from stream %s: %v", r.stream, verdict)
	}
	return nil
}

func (r *request) deleteLetter(seq uint64) *jsapi.Error {
	return r.host.commit(func(b *stream.Batch) { b.DeleteMsg(seq, false) }).Err
}

// retryDead gives a message to the consumer that failed, and then deletes its letter if it is one.
func retryDead(r *request, in *jsapi.DeadRequest) (success, *jsapi.Error) {
	m, c, err := r.findDead(in.Seq)
	if err != nil {
		return success{}, err
	}
	if c != nil {
		return success{true}, r.host.command(c.id.Local(), func(b *stream.Batch) { b.Revive(c.id, in.Seq, 0) }).Err
	}
	// Whoever can publish to this stream can write a letter, so it grants nothing: the caller's own rights decide.
	if err := cmp.Or(r.mayDeleteLetter(), r.caller.MayRetryFor(m.Stream, m.Consumer)); err != nil {
		return success{}, err
	}
	call := reviveCall{Letter: m, Once: fmt.Sprintf("dotbus-retry.%x.%d.%x", r.host.setup.Load().ID, m.Seq, m.GivenUp.UnixNano())}
	if verdict := r.caller.Policy.Publish([]byte(m.Subject)); !verdict.Allowed {
		call.MayNotStore = jsapi.ErrPermission.Withf("storing the message on %q again: %v", m.Subject, verdict)
	}
	if _, err := r.service.leaders.revive(r.account, m.Stream, m.Consumer, call); err != nil {
		if err.Is(jsapi.ErrStreamNotFound) || err.Is(jsapi.ErrConsumerNotFound) {
			err = jsapi.ErrRetry.Withf("consumer %s of stream %s is gone", m.Consumer, m.Stream)
		}
		return success{}, err
	}
	return success{true}, r.deleteLetter(in.Seq)
}

type reviveCall struct {
	Letter      jsapi.DeadContent
	Once        string
	MayNotStore *jsapi.Error
}

// reviveLetter runs at the leader of the stream that a letter came from.
func reviveLetter(r *request, in *reviveCall) (success, *jsapi.Error) {
	h, l, setup := r.host, &in.Letter, r.host.setup.Load()
	c, err := r.shell()
	if err != nil {
		return success{}, err
	}
	// A time of 0 would ask for a message on the consumer's own record.
	err = h.command(c.id.Local(), func(b *stream.Batch) { b.Revive(c.id, l.StreamSeq, max(unixNano(l.Stored), 1)) }).Err
	switch {
	case err == nil || !err.Is(jsapi.ErrMsgGone):
		return success{true}, err
	case in.MayNotStore != nil:
		return success{}, in.MayNotStore
	case c.id.Local() || !slices.ContainsFunc(setup.Holds, func(held string) bool { return subject.Match(held, l.Subject) }):
		return success{}, jsapi.ErrRetry.Withf("consumer %s of stream %s cannot be given a message on %q", c.name, h.name, l.Subject)
	}
	m, done := stream.Message{Subject: []byte(l.Subject), Header: l.Header, Payload: l.Data}, make(chan stream.Outcome, 1)
	if err := h.offerOwn(setup, m, done, func(b *stream.Batch) { b.Resubmit(c.id, in.Once, m) }); err != nil {
		return success{}, err
	}
	h.group.Kick()
	outcome, err := await(r.service, done)
	return success{true}, cmp.Or(err, outcome.Err)
}
