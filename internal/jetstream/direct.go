package jetstream

import (
	"bytes"
	"cmp"
	"math"
	"slices"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

var (
	messageNotFound  = dispatch.NewStatus(404, "Message Not Found")
	noResults        = dispatch.NewStatus(404, "No Results")
	emptyRequest     = dispatch.NewStatus(408, "Empty Request")
	malformedRequest = dispatch.NewStatus(408, "Malformed Request")
	badRequest       = dispatch.NewStatus(408, "Bad Request")
	tooManyResults   = dispatch.NewStatus(413, "Too Many Results")
	tooManyRequests  = dispatch.NewStatus(429, "Too Many Requests")
	endOfBatch       = dispatch.NewStatus(204, "EOB")
)

// Bounds on one direct get.
const (
	maxLastSubjects = 1024
	maxDirectBytes  = 64 << 20
	directChunkSize = 1024 // sequences looked up at a time

)

// directGet answers with the stored message itself. One message that is in
// memory, from a stream that has no other replica, is read on the spot. All else
// may have to wait, and the client's goroutine serves other connections too.
func directGet(h *hosted, out *broker.Batch, m *broker.Message, to address) {
	if !h.config().AllowDirect && string(to.stream) == h.name { // under another name, it stands in for its origin
		out.Decline()
		return
	}
	d := direct{h: h, out: out, hurry: true, reply: m.Reply, reader: h.account.callerOf(m).Reader(h.name, to.after())}
	// A key is worth sparing the decoding and its garbage.
	if d.reader == nil && len(m.Payload) == 0 && isKey(to.tail) && !h.replicated() &&
		d.one(false, func(st *stream.State) uint64 { return st.LastOn(to.tail) }) {
		return
	}
	g := &jsapi.MsgGetRequest{LastFor: string(to.tail)}
	switch {
	case len(to.tail) > 0 && len(m.Payload) > 0:
		d.status(badRequest) // permissions saw only the subject
	case jsapi.Decode(m.Payload, g) != nil:
		d.status(malformedRequest)
	case asksNothing(g):
		d.status(emptyRequest)
	case contradicts(g):
		d.status(badRequest)
	case !wantsMany(g) && !h.replicated() && d.serve(g):
	case !d.later(g, m):
		d.status(tooManyRequests)
	}
}

// isKey reports whether a filter is surely a literal. One that is malformed matches nothing either way.
func isKey(filter []byte) bool {
	return len(filter) > 0 && bytes.IndexByte(filter, '*') < 0 && filter[len(filter)-1] != '>'
}

// direct is a direct get being answered.
type direct struct {
	h      *hosted
	out    *broker.Batch
	reply  []byte
	reader *access.Reader
	hurry  bool // it must not wait for the disk
}

func (d direct) later(g *jsapi.MsgGetRequest, m *broker.Message) bool {
	own := direct{h: d.h, reply: bytes.Clone(d.reply), reader: d.reader}
	subj, body, origin := bytes.Clone(m.Subject), bytes.Clone(m.Payload), m.Origin
	queue := &d.h.service.queue
	if wantsMany(g) {
		queue = &d.h.service.longGets
	}
	return d.h.service.enqueue(queue, len(body), func() {
		own.out = own.h.service.broker.NewBatch()
		defer own.out.Close()
		if own.h.replicated() || wantsMany(g) {
			if err := own.h.settle(); err == errNotLeader {
				own.h.door.hold(own.out, relay.Request, &broker.Message{Subject: subj, Reply: own.reply, Payload: body, Origin: origin})
				return
			} else if err != nil {
				own.refuse(err)
				return
			}
		}
		own.serve(g)
	})
}

// serve reports whether it has answered, which it may not have if it is in a hurry.
func (d direct) serve(g *jsapi.MsgGetRequest) bool {
	switch err := d.h.mayAskFor(d.reader, g); {
	case err != nil:
		d.refuse(err)
	case len(g.MultiLast) > 0:
		d.lastOfEach(g)
	case g.Batch > 0:
		d.run(g)
	default:
		return d.one(g.NoHeaders, func(st *stream.State) uint64 { return locate(st, g) })
	}
	return true
}

func (d direct) status(s dispatch.Status) { d.h.account.sendStatus(d.out, d.reply, s) }

func (d direct) refuse(err *jsapi.Error) {
	if err.Is(jsapi.ErrMsgNotFound) {
		d.status(messageNotFound)
	} else {
		d.status(statusOf(err))
	}
}

func (d direct) one(bare bool, find func(*stream.State) uint64) (answered bool) {
	var m storage.Message
	messages, err := d.h.fetch(&m, d.reader, d.hurry, find)
	if err == errNotCached {
		return false
	} else if err != nil {
		d.refuse(err)
		return true
	}
	// A client that asks faster than it reads is not read until it has caught up.
	d.out.Hold(d.send(&m, bare, nil).Resume)
	messages.Close()
	return true
}

// place is where a batch stands.
type place struct {
	pending, last uint64
	msgs, bytes   int // that may still be sent
}

func (d direct) send(m *storage.Message, bare bool, at *place) broker.Result {
	s := getScratch()
	defer s.release()
	s.Subject, s.Payload = d.reply, m.Payload
	if !bare {
		s.header = appendOrigin(appendHeader(s.header[:0], m.Header, describesOrigin), d.h.name, m.Subject, m.Seq, m.Time)
		if at != nil {
			s.header = appendNumber(appendNumber(s.header, headerNumPending, at.pending), headerLastSequence, at.last)
		}
		s.header = append(s.header, wire.HeaderEnd...)
		s.Header = s.header
	}
	return d.out.Publish(d.h.bus(), &s.Message)
}

func newPlace(g *jsapi.MsgGetRequest, pending uint64) place {
	return place{pending: pending, msgs: cmp.Or(g.Batch, math.MaxInt), bytes: min(cmp.Or(g.MaxBytes, maxDirectBytes), maxDirectBytes)}
}

func (at *place) open() bool { return at.pending > 0 && at.msgs > 0 && at.bytes > 0 }

func (at *place) end() dispatch.Status {
	return endOfBatch.WithNumber(headerNumPending, at.pending).WithNumber(headerLastSequence, at.last)
}

// run sends the messages that match a filter, from a start on.
func (d direct) run(g *jsapi.MsgGetRequest) {
	filter := cmp.Or(g.NextFor, ">")
	if !subject.ValidPattern(filter) {
		d.status(badRequest)
		return
	}
	if err := d.reader.MayRead(d.h.setup.Load().Holds, []string{filter}); err != nil {
		d.refuse(err)
		return
	}
	st := d.h.lock()
	from := startOf(st, g)
	at := newPlace(g, st.Count(filter, from))
	d.h.unlock()
	if at.pending == 0 {
		d.status(messageNotFound)
		return
	}
	var seqs []uint64
	for at.open() {
		st, seqs = d.h.lock(), seqs[:0]
		for len(seqs) < min(at.msgs, directChunkSize) {
			seq := st.Next(filter, from)
			if seq == 0 {
				break
			}
			seqs, from = append(seqs, seq), seq+1
		}
		messages := d.h.group.Reader()
		d.h.unlock()
		if !d.sendAll(messages, seqs, g.NoHeaders, &at) {
			return
		}
		if len(seqs) == 0 {
			at.pending = 0 // the rest went meanwhile
		}
	}
	d.status(at.end())
}

// lastOfEach sends the last message on each matching subject, as of one moment.
func (d direct) lastOfEach(g *jsapi.MsgGetRequest) {
	if len(g.MultiLast) > maxLastSubjects {
		d.status(tooManyResults)
		return
	}
	if slices.ContainsFunc(g.MultiLast, func(f string) bool { return !subject.ValidPattern(f) }) {
		d.status(badRequest)
		return
	}
	if err := d.reader.MayRead(d.h.setup.Load().Holds, g.MultiLast); err != nil {
		d.refuse(err)
		return
	}
	st := d.h.lock()
	upTo := cmp.Or(g.UpToSeq, st.LastSeq())
	if g.UpToTime != nil {
		upTo = st.SeqAt(min(unixNano(*g.UpToTime), math.MaxInt64-1)+1) - 1
	}
	var seqs []uint64
	fits := true
	if upTo > 0 {
		seqs, fits = st.LastPerSubject(g.MultiLast, upTo, maxLastSubjects)
	}
	skip, _ := slices.BinarySearch(seqs, startOf(st, g))
	seqs = seqs[skip:]
	messages := d.h.group.Reader()
	d.h.unlock()
	defer messages.Close()

	switch at := newPlace(g, uint64(len(seqs))); {
	case !fits:
		d.status(tooManyResults)
	case len(seqs) == 0:
		d.status(noResults)
	case d.sendAll(messages, seqs, g.NoHeaders, &at):
		d.status(at.end().WithNumber(headerUpToSequence, upTo))
	}
}

// sendAll sends messages while the batch has room, and closes their reader. It
// reports whether the batch may go on.
func (d direct) sendAll(messages *storage.Reader, seqs []uint64, bare bool, at *place) bool {
	defer messages.Close()
	for _, seq := range seqs {
		if !at.open() {
			break
		}
		at.pending--
		m, err := d.h.read(messages, d.reader, seq)
		if err != nil && err.Is(jsapi.ErrMsgNotFound) {
			continue
		}
		if err != nil {
			d.refuse(err)
			return false
		}
		result := d.send(&m, bare, at)
		at.last, at.msgs, at.bytes = seq, at.msgs-1, at.bytes-len(m.Subject)-len(m.Header)-len(m.Payload)
		if result.Resume != nil {
			d.out.Flush()
			if _, err := await(d.h.service, result.Resume); err != nil {
				return false
			}
		}
		if result.Receivers == 0 {
			return false
		}
	}
	return true
}
