package jetstream

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// A delivery's reply subject is ackPrefix, the stream and the consumer, and then
// its delivery count, stream sequence, consumer sequence, time and pending count.
const (
	ackPrefix  = "$JS.ACK."
	flowPrefix = "$JS.FC."
)

func isAckSubject(subject []byte) bool {
	return len(subject) > len(ackPrefix) && string(subject[:len(ackPrefix)]) == ackPrefix
}

func appendAckSubject(dst []byte, head string, d *stream.Delivery) []byte {
	dst = strconv.AppendUint(append(dst, head...), uint64(d.Count), 10)
	dst = strconv.AppendUint(append(dst, '.'), d.Seq, 10)
	dst = strconv.AppendUint(append(dst, '.'), d.ConsumerSeq, 10)
	dst = strconv.AppendInt(append(dst, '.'), d.Time, 10)
	return strconv.AppendUint(append(dst, '.'), d.Pending, 10)
}

func cutToken(subject []byte) (token, rest []byte) {
	if i := bytes.IndexByte(subject, '.'); i >= 0 {
		return subject[:i], subject[i+1:]
	}
	return subject, nil
}

// ack is a client's answer to a delivery.
type ack struct {
	op    stream.Op // 0 if the body is not one that the protocol has
	seq   uint64
	delay time.Duration
	rest  []byte // the reason of a term, or the pull request of a +NXT
	next  bool
}

// parseAck reads the five numbers of an acknowledgement's subject, and its body.
func parseAck(numbers, body []byte) ack {
	_, numbers = cutToken(numbers)
	digits, numbers := cutToken(numbers)
	seq, err := strconv.ParseUint(string(digits), 10, 64)
	if err != nil || bytes.Count(numbers, []byte{'.'}) != 2 {
		return ack{}
	}
	if string(body) == "+ACK" {
		return ack{op: stream.OpAck, seq: seq}
	}
	verb, rest, _ := bytes.Cut(bytes.TrimSpace(body), []byte{' '})
	a := ack{seq: seq, rest: bytes.TrimSpace(rest)}
	switch string(verb) {
	case "", "+ACK", "+OK":
		a.op = stream.OpAck
	case "+NXT":
		a.op, a.next = stream.OpAck, true
	case "+WPI":
		a.op = stream.OpProgress
	case "+TERM":
		a.op, a.rest = stream.OpTerm, a.rest[:min(len(a.rest), maxTermReason)]
	case "-NAK":
		a.op, a.delay = stream.OpNak, parseDelay(a.rest)
	}
	return a
}

const maxTermReason = 4 << 10

// parseDelay reads a nak's delay, as JSON or as a duration. One that cannot be
// read is none: the message still comes again, which is what the client wants most.
func parseDelay(text []byte) time.Duration {
	if len(text) == 0 {
		return 0
	}
	var options struct{ Delay time.Duration }
	if json.Unmarshal(text, &options) != nil {
		options.Delay, _ = time.ParseDuration(string(text))
	}
	return options.Delay
}

func (a *ack) addTo(b *stream.Batch, id stream.ConsumerID) {
	switch a.op {
	case stream.OpNak:
		b.Nak(id, a.seq, a.delay)
	case stream.OpProgress:
		b.Progress(id, a.seq)
	case stream.OpTerm:
		b.Term(id, a.seq, a.rest)
	default:
		b.Ack(id, a.seq)
	}
}

// serveAck takes an acknowledgement. One that has a reply subject is confirmed
// when it is as safe as a publish.
func (h *hosted) serveAck(out *broker.Batch, m *broker.Message) {
	name, numbers := cutToken(m.Subject[len(ackPrefix)+len(h.name)+1:])
	c, a := h.consumer(name), parseAck(numbers, m.Payload)
	if c == nil || a.op == 0 {
		out.Decline()
		return
	}
	confirm := m.Reply
	if a.next || !mayAnswer(m) {
		confirm = nil
	}
	if c.id.Local() {
		st := h.lock()
		a.addTo(h.localBatch(), c.id)
		h.applyLocal(st, nil, time.Now())
		h.unlock()
		if len(confirm) > 0 {
			out.Publish(h.bus(), &broker.Message{Subject: confirm})
		}
	} else if b, p, err := h.begin(); err == nil {
		if len(confirm) > 0 {
			p.owe(b, answerAck, confirm)
		}
		a.addTo(b, c.id)
		h.group.End()
		out.AtEnd(h)
	} else {
		out.Decline() // the door takes it to the next leader
		return
	}
	if !c.acked.Load() {
		c.acked.Store(true)
	}
	if a.next && len(m.Reply) > 0 && mayAnswer(m) {
		h.pullAfterAck(out, c, *m, a.rest)
	}
}

// pullAfterAck serves the second half of a +NXT. It is a pull like any other, and needs the same rights.
func (h *hosted) pullAfterAck(out *broker.Batch, c *consumer, m broker.Message, body []byte) {
	m.Subject, m.Payload = []byte(apiPrefix+pullEndpoint+"."+h.name+"."+c.name), body
	if verdict := h.account.callerOf(&m).Policy.Publish(m.Subject); !verdict.Allowed {
		h.account.sendStatus(out, m.Reply, statusOf(jsapi.ErrPermission.Withf("pulling: %v", verdict)))
		return
	}
	h.pull(out, c, &m)
}

// serveFlow takes the answer to a flow control request.
func (h *hosted) serveFlow(out *broker.Batch, m *broker.Message) {
	name, _ := cutToken(m.Subject[len(flowPrefix)+len(h.name)+1:])
	c := h.consumer(name)
	if c == nil {
		out.Decline()
		return
	}
	acks := false
	c.locked(func(*stream.State, time.Time) {
		if c.push != nil {
			c.push.Confirm(string(m.Subject))
			acks = c.push.Rules.Acks
		}
	})
	if seq, err := strconv.ParseUint(string(wire.Field(m.Header, "Nats-Last-Stream")), 10, 64); acks && err == nil {
		h.tell(c.id.Local(), func(b *stream.Batch) { b.Ack(c.id, seq) })
	}
}
