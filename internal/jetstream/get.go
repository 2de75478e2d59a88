package jetstream

import (
	"bytes"
	"cmp"
	"errors"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// asksNothing reports whether a get names no message at all.
func asksNothing(g *jsapi.MsgGetRequest) bool {
	return g.Seq == 0 && g.LastFor == "" && g.NextFor == "" && g.StartTime == nil && len(g.MultiLast) == 0
}

// contradicts reports whether a get names messages in ways that do not go together.
func contradicts(g *jsapi.MsgGetRequest) bool {
	multi := len(g.MultiLast) > 0
	return g.LastFor != "" && (g.Seq > 0 || g.NextFor != "" || g.StartTime != nil || g.Batch > 0 || multi) ||
		g.Seq > 0 && g.StartTime != nil || multi && g.NextFor != "" ||
		!multi && (g.UpToSeq > 0 || g.UpToTime != nil) || g.UpToSeq > 0 && g.UpToTime != nil ||
		g.Batch < 0 || g.MaxBytes < 0
}

func wantsMany(g *jsapi.MsgGetRequest) bool { return g.Batch > 0 || len(g.MultiLast) > 0 }

// unixNano is time.Time.UnixNano, held within the years that it can express.
func unixNano(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

func startOf(st *stream.State, g *jsapi.MsgGetRequest) uint64 {
	if g.StartTime != nil {
		return st.SeqAt(unixNano(*g.StartTime))
	}
	return g.Seq
}

// locate returns the sequence of the one message that g names, or 0.
func locate(st *stream.State, g *jsapi.MsgGetRequest) uint64 {
	switch filter := cmp.Or(g.LastFor, g.NextFor, ">"); {
	case !subject.ValidPattern(filter):
		return 0
	case g.LastFor != "":
		return st.Last(filter)
	case g.NextFor != "" || g.StartTime != nil:
		return st.Next(filter, startOf(st, g))
	case st.Has(g.Seq):
		return g.Seq
	}
	return 0
}

var errNotCached = &jsapi.Error{Description: storage.ErrNotCached.Error()}

// fetch reads the message at the sequence that find returns. Unless it fails, the
// caller closes the reader when it is done with the message's bytes. With hurry,
// it fails with errNotCached rather than wait for the disk.
func (h *hosted) fetch(m *storage.Message, reader *access.Reader, hurry bool, find func(*stream.State) uint64) (*storage.Reader, *jsapi.Error) {
	seq := find(h.lock())
	if seq == 0 {
		h.unlock()
		return nil, jsapi.ErrMsgNotFound
	}
	messages := h.group.Reader()
	h.unlock()
	if hurry {
		messages.Hurry()
	}
	var err *jsapi.Error
	if *m, err = h.read(messages, reader, seq); err != nil {
		messages.Close()
	}
	return messages, err
}

func (h *hosted) read(messages *storage.Reader, reader *access.Reader, seq uint64) (storage.Message, *jsapi.Error) {
	m, err := messages.Read(seq)
	switch {
	case err == nil:
		return m, reader.MayHave(m.Subject)
	case errors.Is(err, storage.ErrNotCached):
		return m, errNotCached
	case h.readFailed(seq, err):
		if h.replicated() {
			return m, jsapi.ErrUnavailable // another replica has it, and is about to take over
		}
		return m, jsapi.ErrMsgNotFound
	}
	return m, jsapi.ErrStream.Withf("reading sequence %d: %v", seq, err)
}

// storedCopy is a message that owns its bytes.
type storedCopy struct {
	stream.Message
	Seq  uint64
	Time int64
}

// readWhole copies the one message that g names, if the reader may have it.
func (h *hosted) readWhole(reader *access.Reader, g *jsapi.MsgGetRequest) (storedCopy, *jsapi.Error) {
	var m storage.Message
	messages, err := h.fetch(&m, reader, false, func(st *stream.State) uint64 { return locate(st, g) })
	if err != nil {
		return storedCopy{}, err
	}
	defer messages.Close()
	return storedCopy{stream.Message{Subject: bytes.Clone(m.Subject), Header: bytes.Clone(m.Header), Payload: bytes.Clone(m.Payload)}, m.Seq, m.Time}, nil
}

func atSeq(seq uint64) *jsapi.MsgGetRequest { return &jsapi.MsgGetRequest{Seq: seq} }

// mayAskFor judges the subject that a get names. Without this, being refused or
// not would tell whether a message is there.
func (h *hosted) mayAskFor(reader *access.Reader, g *jsapi.MsgGetRequest) *jsapi.Error {
	if filter := cmp.Or(g.LastFor, g.NextFor); reader != nil && subject.ValidPattern(filter) {
		return reader.MayRead(h.setup.Load().Holds, []string{filter})
	}
	return nil
}

type messageReply struct {
	Message jsapi.StoredMsg `json:"message"`
}

func getMessage(r *request, in *jsapi.MsgGetRequest) (reply messageReply, err *jsapi.Error) {
	if asksNothing(in) || contradicts(in) || wantsMany(in) || in.MaxBytes > 0 {
		return reply, jsapi.ErrBadRequest
	}
	reader := r.reader()
	if err := r.host.mayAskFor(reader, in); err != nil {
		return reply, err
	}
	m, err := r.host.readWhole(reader, in)
	if err != nil {
		return reply, err
	}
	reply.Message = jsapi.StoredMsg{Subject: string(m.Subject), Seq: m.Seq, Data: m.Payload, Time: time.Unix(0, m.Time).UTC()}
	if !in.NoHeaders {
		reply.Message.Header = m.Header
	}
	return reply, nil
}
