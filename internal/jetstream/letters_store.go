package jetstream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

type storeLettersCall struct {
	Sender, Subject string
	Letters         []sealedLetter
}

type sealedLetter struct {
	Ticket          int64
	Header, Payload []byte
}

type storeLettersReply struct {
	Stored  int // the first so many
	Refusal *jsapi.Error
}

// storeLetters runs at the target's leader.
func storeLetters(r *request, in *storeLettersCall) (reply storeLettersReply, _ *jsapi.Error) {
	h, setup := r.host, r.host.setup.Load()
	name, outcomes := setup.storedAs(in.Subject), make(chan stream.Outcome, len(in.Letters))
	mark, offered := stream.Postmark{Sender: in.Sender}, 0
	for _, l := range in.Letters {
		mark.After, mark.Ticket = mark.Ticket, l.Ticket
		m := stream.Message{Subject: name, Header: l.Header, Payload: l.Payload}
		if reply.Refusal = h.offerOwn(setup, m, outcomes, func(b *stream.Batch) { b.Letter(mark, m) }); reply.Refusal != nil {
			break
		}
		offered++
	}
	for h.group.Kick(); reply.Stored < offered; reply.Stored++ {
		outcome, err := await(r.service, outcomes)
		if err != nil {
			return reply, err
		}
		if outcome.Err != nil {
			reply.Refusal = outcome.Err
			break
		}
	}
	return reply, nil
}

// offerOwn has add put a command that stores m in the open batch, if there is room for m.
func (h *hosted) offerOwn(setup *setup, m stream.Message, outcome chan<- stream.Outcome, add func(*stream.Batch)) *jsapi.Error {
	b, p, err := h.beginStoring(setup, len(m.Subject)+len(m.Header)+len(m.Payload))
	if err != nil {
		return err
	}
	p.waiters = append(p.waiters, waiter{b.Len(), func(o stream.Outcome) { outcome <- o }})
	add(b)
	h.group.End()
	return nil
}
