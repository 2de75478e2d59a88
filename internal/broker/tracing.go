package broker

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// A traced message takes the same path as any other, with a trace attached that
// notes each step. Only a client's own publish starts one. Other nodes are asked to
// go on with it by a note beside the message, not by its header: the header also
// travels into other accounts and streams, where its destination must mean nothing.

const (
	headerTraceDest = "Nats-Trace-Dest"
	headerTraceOnly = "Nats-Trace-Only"
	headerTraceHop  = "Nats-Trace-Hop"

	// traceNote starts the last of a forwarded message's queues. No queue's name can.
	traceNote    = "\t"
	maxTraceDest = 1024
)

// Storer is a Receiver that is a stream.
type Storer interface {
	// Foresee says, changing nothing, what the stream would do with m. It returns
	// false if m is not for storing.
	Foresee(m *Message) (Storing, bool)
}

// Storing is what a stream does with a traced message.
type Storing struct {
	Stream     string `json:"stream,omitempty"`
	Subject    string `json:"subject,omitempty"`
	NoInterest bool   `json:"nointerest,omitempty"`
	Refusal    string `json:"-"`
}

// Traced tells a Storer that m's way is being recorded.
func (m *Message) Traced() bool { return m.trace != nil }

// AwaitVerdict is for a Storer that is being given a traced message. It holds the
// report back until the result is called, once, with why m was not stored, or "".
func (m *Message) AwaitVerdict() func(refusal string) {
	t, step := m.trace, m.trace.storing
	t.open.Add(1)
	return func(refusal string) {
		step.Error = refusal
		out := t.account.broker.NewBatch()
		defer out.Close()
		t.finish(out)
	}
}

func mayAskForTrace(header []byte) bool { return bytes.Contains(header, []byte(headerTraceDest)) }

// publishTraced is publish for a message whose header may name a trace destination.
func (s *Session) publishTraced(b *Batch, who *login, m *Message) {
	dest := wire.Field(m.Header, headerTraceDest)
	if len(dest) == 0 {
		s.observe(b, s.publish(b, who, m), m)
		return
	}
	b.catchUp()
	if why := who.refuseTraceTo(dest); why != "" {
		s.broker.counters.denied.Add(1)
		s.complain(b, wire.PublishDenied(dest[:min(len(dest), maxTraceDest)], why))
		return
	}
	var only bool
	switch strings.ToLower(string(wire.Field(m.Header, headerTraceOnly))) {
	case "1", "true", "on":
		only = true
	}
	t := newTrace(who.Account, m, string(dest), only, "", &traceStep{Kind: new(peerClient), ID: s.id, Name: s.clientName()})
	m.trace = t
	if lane := s.publish(b, who, m); !only {
		s.observe(b, lane, m)
	}
	m.trace = nil
	t.finish(b)
}

// refuseTraceTo says why the server may not send a report to dest for o, or returns "".
func (o *Origin) refuseTraceTo(dest []byte) string {
	switch {
	case len(dest) > maxTraceDest || !subject.ValidLiteral(dest) || isAcknowledgement(dest) || isSystemEvent(dest) || isCopyTraffic(dest):
		return "it cannot be a trace destination"
	case !o.MayReplyTo(dest):
		return "named as a trace destination"
	}
	return ""
}

func (s *Session) clientName() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.client.name
}

// deliverTraced is deliver for a traced message.
func (b *Batch) deliverTraced(s *Subscription, m *Message) (n int) {
	t := m.trace
	plain := *m
	plain.trace = nil
	if s.kind == kindCrossing || s.kind == kindReplies {
		// The trace ends at the account's edge, and says nothing of what lies beyond.
		if m.final {
			return 0
		}
		if t.leave(s.kind == kindCrossing && !s.crossing.Service, m); t.only {
			return 1
		}
		return b.deliver(s, &plain)
	}
	step := &traceStep{Type: "eg", Kind: new(peerSystem), Sub: s.pattern, Queue: s.queue}
	if s.kind == kindClient {
		step.Kind, step.ID, step.Name = new(peerClient), s.session.id, s.session.clientName()
	} else if storer, ok := s.receiver.(Storer); ok {
		if storing, ok := storer.Foresee(&plain); ok {
			step = &traceStep{Type: "js", Storing: storing, Error: storing.Refusal}
			t.storing, plain.trace = step, t
		}
	}
	switch {
	case s.kind == kindClient && !t.only:
		n = b.deliver(s, &plain)
	case !s.takes(m):
	case t.only:
		n = 1
	default:
		n = b.handOver(s, &plain)
	}
	if n > 0 {
		t.add(step)
	}
	return n
}

// forward notes that the message goes to another node, and asks that node to report too.
func (t *trace) forward(queues []string, link Link) []string {
	t.report.Hops++
	hop := strconv.Itoa(t.report.Hops)
	step := &traceStep{Type: "eg", Kind: new(peerRouter), Hop: hop}
	if named, ok := link.(fmt.Stringer); ok {
		step.Name = named.String()
	}
	t.add(step)
	return append(queues, traceNote+strings.Join([]string{hop, strconv.FormatBool(t.only), t.dest, t.report.Server.Name}, " "))
}

// publishRemoteTraced is PublishRemote for a message that came with a note from forward.
func (b *Batch) publishRemoteTraced(a *Account, m *Message, c course, note string) Result {
	fields := strings.SplitN(strings.TrimPrefix(note, traceNote), " ", 4)
	if len(fields) < 4 {
		return Result{}
	}
	c.trace = newTrace(a, m, fields[2], fields[1] == "true", fields[0], &traceStep{Kind: new(peerRouter), Name: fields[3]})
	defer c.trace.finish(b)
	return b.publish(a, m, &a.remote, c)
}
