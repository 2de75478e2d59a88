package jetstream

import (
	"bytes"
	"strconv"
	"sync"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// Deliver takes a message published to one of the stream's subjects.
func (h *hosted) Deliver(out *broker.Batch, m *broker.Message) {
	if h.deliveredIt(m) {
		out.Decline()
		return
	}
	setup := h.setup.Load()
	reply := m.Reply
	if setup.Config.NoAck || isAckSubject(reply) || !mayAnswer(m) {
		reply = nil
	}
	if err := h.offer(out, setup, m, reply); err == errNotLeader {
		out.Decline() // the door takes it to the next leader
	} else if err != nil && len(reply) > 0 {
		out.Publish(h.bus(), &broker.Message{Subject: reply, Payload: h.appendPubAck(nil, &stream.Outcome{Err: err}, nil)})
	}
	// With many streams in one read, this is cheaper than the batch's own check.
	if run := out.Run(); h.namedIn.Load() != run {
		h.namedIn.Store(run)
		out.AtEnd(h)
	}
}

// deliveredIt reports whether m comes from one of the stream's own consumers, whose
// inbox the stream happens to take. Storing it would give that consumer more to deliver, for ever.
func (h *hosted) deliveredIt(m *broker.Message) bool {
	if !isAckSubject(m.Reply) || m.Imported {
		return false
	}
	name, _ := cutToken(m.Reply[len(ackPrefix):])
	return string(name) == h.name
}

// offer adds a message to the open batch, unless there is no room for it.
func (h *hosted) offer(out *broker.Batch, setup *setup, m *broker.Message, reply []byte) *jsapi.Error {
	if isFast(m.Reply) {
		return h.offerFast(out, setup, m, reply)
	}
	if len(m.Header) > 0 {
		if inBatch(setup, m) {
			return h.offerInBatch(out, setup, m, reply)
		}
		if err := h.mayDirect(setup, m); err != nil {
			return err
		}
	}
	b, p, err := h.beginStoring(setup, len(m.Subject)+len(m.Header)+len(m.Payload))
	if err != nil {
		return err
	}
	if len(reply) > 0 {
		p.owe(b, answerPublish, reply)
	}
	b.Publish(p.storedSubject(setup, m), m.Header, m.Payload)
	h.group.End()
	return nil
}

// mayDirect refuses a header that asks for more than its publisher's rights cover.
func (h *hosted) mayDirect(setup *setup, m *broker.Message) *jsapi.Error {
	if policy := m.Origin.Policy; (policy != nil || m.Imported) && setup.Config.AllowRollup && stream.RollsUpAll(m.Header) {
		if m.Imported {
			return jsapi.ErrPermission.Withf("rolling up all of stream %s through an import, which grants one subject only", h.name)
		}
		purge := policy.Publish([]byte(apiPrefix + "STREAM.PURGE." + h.name))
		for _, pattern := range setup.Config.Subjects {
			if verdict := policy.Write(pattern); !verdict.Allowed && !purge.Allowed {
				return jsapi.ErrPermission.Withf("rolling up all of %q: %v", pattern, verdict)
			}
		}
	}
	return h.maySchedule(setup, m)
}

// storedSubject returns m's subject after the stream's transform. It is valid until the next call.
func (p *proposal) storedSubject(setup *setup, m *broker.Message) []byte {
	if setup.transform != nil {
		var matched bool
		if p.text, matched = setup.transform.Append(p.text[:0], m.Subject); matched {
			return p.text
		}
	}
	return m.Subject
}

// beginStoring is begin for a command that stores size bytes, if the quotas and the disk have room for them.
func (h *hosted) beginStoring(setup *setup, size int) (*stream.Batch, *proposal, *jsapi.Error) {
	metered := h.account.usage.limited(h.storage) || h.service.usage.limited(h.storage) || h.crowded.Load()
	if metered {
		if err := h.overQuota(setup.Config, int64(size)); err != nil {
			return nil, nil, err
		}
	}
	if h.storage == jsapi.FileStorage {
		if err := h.group.Admit(size); err != nil {
			return nil, nil, failure(err)
		}
	}
	b, p, err := h.begin()
	if err != nil {
		return nil, nil, err
	}
	if p.published = true; metered {
		p.charged += int64(size)
		h.charge(int64(size))
	}
	return b, p, nil
}

// EndBatch proposes what one read of a connection brought, and holds the
// connection back while the disk is behind.
func (h *hosted) EndBatch(out *broker.Batch) {
	h.namedIn.Store(0)
	h.group.Kick()
	out.Hold(h.group.Backlogged())
}

// pubAckHead returns a publish acknowledgement up to its sequence.
func pubAckHead(name, domain string) []byte {
	head := append([]byte(`{"stream":`), mustJSON(name)...)
	if domain != "" {
		head = append(append(head, `,"domain":`...), mustJSON(domain)...)
	}
	return append(head, `,"seq":`...)
}

func (h *hosted) appendPubAck(dst []byte, o *stream.Outcome, stored []stream.Stored) []byte {
	if o.Err != nil {
		return append(dst, mustJSON(jsapi.PubAck{Error: o.Err, Stream: h.name})...)
	}
	dst = strconv.AppendUint(append(dst, h.ackHead...), o.Seq, 10)
	if o.Duplicate {
		dst = append(dst, `,"duplicate":true`...)
	} else if total := o.Total(stored); total != nil {
		dst = append(append(append(dst, `,"val":"`...), total...), '"')
	}
	return append(dst, '}')
}

// scratch is room to build one outgoing message in.
type scratch struct {
	broker.Message
	subject, reply, header []byte
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func getScratch() *scratch {
	s, _ := scratches.Get().(*scratch)
	return s
}

func (s *scratch) release() {
	s.Message = broker.Message{}
	scratches.Put(s)
}

// republish sends a copy of each stored message, if the stream is set to.
func (h *hosted) republish(out *broker.Batch, setup *setup, stored []stream.Stored) {
	if setup.republish == nil {
		return
	}
	s := getScratch()
	defer s.release()
	for i := range stored {
		m := &stored[i]
		var matched bool
		if s.subject, matched = setup.republish.Append(s.subject[:0], m.Subject); !matched || m.Retry {
			continue
		}
		// What the publisher expected of this stream must not bind one that takes the copy.
		s.header = appendHeader(s.header[:0], m.Header, func(name []byte) bool {
			return describesOrigin(name) || bytes.HasPrefix(name, []byte("Nats-Expected-")) || bytes.HasPrefix(name, []byte("Nats-Batch-"))
		})
		s.header = appendOrigin(s.header, h.name, m.Subject, m.Seq, m.Time)
		s.header = appendNumber(s.header, headerLastSequence, m.PrevSeq)
		s.Payload = m.Payload
		if setup.Config.Republish.HeadersOnly {
			s.header, s.Payload = appendNumber(s.header, headerMsgSize, uint64(len(m.Payload))), nil
		}
		s.header = append(s.header, wire.HeaderEnd...)
		s.Subject, s.Header = s.subject, s.header
		out.Publish(h.bus(), &s.Message)
	}
}
