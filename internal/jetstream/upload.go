package jetstream

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
)

const (
	restorePrefix = "$JS.SNAPSHOT.RESTORE."
	// maxChunksAhead is how many chunks a client may send without waiting for an answer.
	maxChunksAhead = 16
)

var errChunksAhead = errors.New("the client sent chunks of the archive without waiting for answers")

// upload reads the archive that a client sends as requests, of which an empty one
// is the last. A chunk is answered when its reading begins, so the next one travels meanwhile.
type upload struct {
	request *request
	subject string
	sub     *broker.Subscription
	chunks  chan chunk
	life    context.Context
	end     context.CancelCauseFunc

	rest     []byte // of the chunk being read
	last     *chunk // the empty one, once it has come
	silent   bool
	received int64
}

type chunk struct{ reply, data []byte }

func newUpload(life context.Context, r *request) *upload {
	// Knowing the subject is the right to send to it, so it cannot be guessed.
	u := &upload{request: r, subject: restorePrefix + r.stream + "." + rand.Text(), chunks: make(chan chunk, maxChunksAhead)}
	u.life, u.end = context.WithCancelCause(life)
	u.sub = r.account.subscribe(broker.SubscribeOptions{Subject: u.subject}, u)
	return u
}

// Deliver takes a chunk.
func (u *upload) Deliver(out *broker.Batch, m *broker.Message) {
	// A chunk from another node brings no rights with it, so its reply is judged by those of whoever began the restore.
	if m.Origin.Internal || m.Lent() || !mayAnswer(m) || m.Origin.Remote && len(m.Reply) > 0 && u.request.caller.MayDeliverTo(string(m.Reply), "") != nil {
		out.Decline()
		return
	}
	select {
	case u.chunks <- chunk{bytes.Clone(m.Reply), bytes.Clone(m.Payload)}:
	default:
		u.end(errChunksAhead)
	}
}

func (u *upload) Read(p []byte) (int, error) {
	for len(u.rest) == 0 {
		if u.last != nil {
			return 0, io.EOF
		}
		c, err := u.next(u.life)
		switch {
		case err != nil:
			return 0, err
		case len(c.data) == 0:
			u.last = &c
		case len(c.reply) > 0:
			out := u.request.service.broker.NewBatch()
			out.Publish(u.request.account.bus.Load(), &broker.Message{Subject: c.reply})
			out.Close()
		}
		u.rest = c.data
		u.received += int64(len(c.data))
	}
	n := copy(p, u.rest)
	u.rest = u.rest[n:]
	return n, nil
}

func (u *upload) next(life context.Context) (chunk, error) {
	if life.Err() != nil { // a chunk may have been dropped, so none after it is good
		return chunk{}, context.Cause(life)
	}
	select {
	case c := <-u.chunks:
		return c, nil
	case <-time.After(transferPatience):
		u.silent = true
		return chunk{}, errSilent
	case <-life.Done():
		return chunk{}, context.Cause(life)
	}
}

// answer gives the outcome to the last chunk or, if the restore failed before that, to the next.
func (u *upload) answer(body []byte, refusal *jsapi.Error) {
	r := u.request
	if u.last == nil {
		if u.silent {
			return
		}
		c, err := u.next(r.service.life)
		if u.last = &c; err != nil {
			return
		}
	}
	out := r.service.broker.NewBatch()
	defer out.Close()
	r.account.respond(out, &endpoint{kind: "stream_create"}, u.last.reply, body, refusal)
}

func (u *upload) close() {
	unsubscribe([]*broker.Subscription{u.sub})
	u.end(nil)
}
