package jetstream

import (
	"crypto/rand"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// Foresee tells a trace where a message would be stored, and of the refusals that follow from the config alone.
func (g *gate) Foresee(m *broker.Message) (broker.Storing, bool) {
	if g.kind != relay.Publish {
		return broker.Storing{}, false
	}
	h := g.door.h
	setup := h.setup.Load()
	config, stored := setup.Config, new(proposal).storedSubject(setup, m)
	s := broker.Storing{Stream: h.name, Subject: string(stored)}
	switch {
	case config.Sealed:
		s.Refusal = jsapi.ErrSealed.Description
	case config.MaxMsgSize > 0 && len(m.Header)+len(m.Payload) > int(config.MaxMsgSize):
		s.Refusal = jsapi.ErrMsgTooLarge.Description
	case config.Retention == jsapi.InterestRetention && h.leads():
		st := h.lock()
		s.NoInterest = !slices.ContainsFunc(st.ConsumerNames(), func(name string) bool { return st.Consumer(name).Matches(stored) })
		h.unlock()
	}
	return s, true
}

// enterTraced sends a traced message in with a reply subject of the server's own, so
// that the report can tell what the leader decided, on whichever node that is. The
// answer is then passed on. It returns false for a message that may get no answer.
func (d *door) enterTraced(out *broker.Batch, m *broker.Message) bool {
	h, setup := d.h, d.h.setup.Load()
	if setup.Config.NoAck || isFast(m.Reply) || inBatch(setup, m) {
		return false
	}
	var reply []byte
	if !isAckSubject(m.Reply) && mayAnswer(m) {
		reply = slices.Clone(m.Reply)
	}
	inbox, answered := "$JS.S."+rand.Text(), make(chan string, 1)
	sub := h.account.subscribe(broker.SubscribeOptions{Subject: inbox}, broker.ReceiverFunc(func(out *broker.Batch, answer *broker.Message) {
		if len(reply) > 0 {
			out.Publish(h.bus(), &broker.Message{Subject: reply, Header: answer.Header, Payload: answer.Payload})
		}
		select {
		case answered <- refusalIn(answer.Payload):
		default:
		}
	}))
	verdict := m.AwaitVerdict()
	h.service.workers.start(func() {
		defer sub.Unsubscribe()
		refusal, late := await(h.service, answered)
		if late != nil {
			refusal = noVerdict
		}
		verdict(refusal)
	})
	d.hold(out, relay.Publish, &broker.Message{
		Subject: m.Subject, Reply: []byte(inbox), Header: m.Header, Payload: m.Payload, Origin: m.Origin, Imported: m.Imported,
	})
	return true
}

const noVerdict = "the stream did not say whether it stored the message"

// refusalIn returns why a publish acknowledgement's message was not stored, or "".
func refusalIn(answer []byte) string {
	var ack jsapi.PubAck
	switch {
	case json.Unmarshal(answer, &ack) != nil:
		return noVerdict
	case ack.Error != nil:
		return ack.Error.Description
	case ack.Duplicate:
		return fmt.Sprintf("duplicate of sequence %d", ack.Seq)
	}
	return ""
}
