package jetstream

import (
	"sync"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// This file is the inner side of a door: what becomes of the messages that have
// waited at one, on this node or another.

// leads reports whether the stream takes commands on this node.
func (h *hosted) leads() bool { return h.serving.Load() && h.group.Accepting() }

// take serves one message on the leader.
func (h *hosted) take(out *broker.Batch, kind relay.Kind, m *broker.Message) {
	switch kind {
	case relay.Publish:
		h.Deliver(out, m)
	case relay.Ack:
		h.serveAck(out, m)
	case relay.Flow:
		h.serveFlow(out, m)
	default:
		if e, to := route(h.account.pathOf(m.Subject)); e != nil {
			h.account.run(out, m, e, to, h)
		}
	}
}

// takeAll serves a run for as long as this node leads, and returns what is left of it.
func (h *hosted) takeAll(out *broker.Batch, run []byte) (left []byte) {
	return h.each(run, func(kind relay.Kind, m *broker.Message) bool {
		if h.serving.Load() && out.Taken(func() { h.take(out, kind, m) }) {
			return true
		}
		if !h.leads() {
			return false
		}
		h.refuse(out, kind, m, nil)
		return true
	})
}

func (h *hosted) refuseAll(out *broker.Batch, run []byte, why *jsapi.Error) (left []byte) {
	return h.each(run, func(kind relay.Kind, m *broker.Message) bool {
		h.refuse(out, kind, m, why)
		return true
	})
}

// each calls f for the messages of a run. If f returns false, so does each, with that message and the rest.
func (h *hosted) each(run []byte, f func(relay.Kind, *broker.Message) bool) (left []byte) {
	s := getScratch()
	defer s.release()
	r, m := relay.NewReader(run), &s.Message
	for r.Next() {
		if r.NewSender {
			m.Origin = h.originOf(&r.Sender)
		}
		m.Subject, m.Reply, m.Header, m.Payload, m.Imported = r.Subject, r.Reply, r.Header, r.Payload, r.Imported
		if !f(r.Kind, m) {
			return r.Remainder()
		}
	}
	if err := r.Err(); err != nil {
		h.service.log.Error("dropped messages from another node", "stream", h.name, "error", err)
	}
	return nil
}

var noResponders = dispatch.NewStatus(503, "")

// refuse answers a message that will not be served. Without a reason, nobody was there for it.
func (h *hosted) refuse(out *broker.Batch, kind relay.Kind, m *broker.Message, why *jsapi.Error) {
	a := h.account
	var e *endpoint
	if kind == relay.Request {
		e, _ = route(a.pathOf(m.Subject))
	}
	switch {
	case len(m.Reply) == 0 || isAckSubject(m.Reply) || kind == relay.Publish && h.config().NoAck:
	case e != nil && e.quick == nil && why == nil:
		a.respond(out, e, m.Reply, nil, jsapi.ErrStreamNotFound)
	case e != nil && e.quick == nil:
		a.respond(out, e, m.Reply, nil, why)
	case why == nil || kind == relay.Ack: // clients take any other answer to an acknowledgement for a confirmation
		a.sendStatus(out, m.Reply, noResponders)
	case kind == relay.Publish:
		out.Publish(h.bus(), &broker.Message{Subject: m.Reply, Payload: h.appendPubAck(nil, &stream.Outcome{Err: why}, nil)})
	default:
		a.sendStatus(out, m.Reply, statusOf(why))
	}
}

// again sends a request back through the door, because this node turned out not to lead.
func (r *request) again() {
	out := r.service.broker.NewBatch()
	defer out.Close()
	r.host.door.hold(out, relay.Request, &broker.Message{Subject: []byte(r.subject), Reply: []byte(r.reply), Payload: r.body, Origin: r.origin})
}

func (s *Service) appendSender(run []byte, o *broker.Origin) []byte {
	sender := s.senderOf(o)
	return sender.Append(run)
}

func (s *Service) senderOf(o *broker.Origin) relay.Sender {
	worker := s.workerOf(o)
	return relay.Sender{
		Internal: o.Internal, Conn: o.ConnID, Run: worker.Run, Node: []byte(worker.Node),
		Account: []byte(o.Account.Name()), User: []byte(o.User), Policy: o.Policy.Encoded(),
	}
}

// originOf gives a sender the rights that it has on its own node. One that cannot be placed has none.
func (h *hosted) originOf(sender *relay.Sender) *broker.Origin {
	o := &broker.Origin{Account: h.bus(), ConnID: sender.Conn, User: string(sender.User), Internal: sender.Internal, Remote: true}
	o.Node, o.Run = string(sender.Node), sender.Run
	if string(sender.Account) != h.account.name {
		o.Account = h.service.broker.Account(string(sender.Account))
	}
	var err error
	if o.Policy, err = h.service.policies.decode(sender.Policy); err != nil || o.Account == nil {
		o.Account, o.Internal = h.bus(), true
	}
	return o
}

// policies keeps senders' permissions compiled.
type policies struct {
	mu    sync.Mutex
	known map[string]*auth.Policy
}

const maxPolicies = 4096

func (p *policies) decode(text []byte) (*auth.Policy, error) {
	if len(text) == 0 {
		return nil, nil //nolint:nilnil // a nil Policy allows everything
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if policy := p.known[string(text)]; policy != nil {
		return policy, nil
	}
	policy, err := auth.DecodePolicy(text)
	if err == nil {
		if p.known == nil || len(p.known) == maxPolicies {
			p.known = map[string]*auth.Policy{}
		}
		p.known[string(text)] = policy
	}
	return policy, err
}

// carry sends a frame behind this node's subscriptions and messages so far, so
// that the leader knows where an answer goes. It reports whether the node is linked.
func (s *Service) carry(out *broker.Batch, node string, head relay.Head, run []byte) bool {
	encoded := head.Encode()
	_, linked := s.mesh.Carry(out, node, encoded[:], run)
	return linked
}

// offer sends what waits at a door. It needs the door's lock.
func (s *Service) offer(out *broker.Batch, leader string, d *door) bool {
	head := relay.Head{Step: relay.Offer, Stream: d.h.group.ID(), Spell: d.spell}.Encode()
	resume, linked := s.mesh.Carry(out, leader, head[:], *d.waiting)
	if d.sender != nil && d.sender.Internal { // a client waits for the link as it does for any receiver
		out.Hold(resume)
	}
	return linked
}

// TakeCargo is called by the mesh with a frame from another node's door, or for one of ours.
func (s *Service) TakeCargo(out *broker.Batch, from string, frame []byte) error {
	head, run, err := relay.CutHead(frame)
	if err != nil {
		return err
	}
	h := s.byID(head.Stream)
	switch head.Step {
	case relay.Offer:
		spell := spell{from, head.Stream, head.Spell}
		if _, refused := s.refused.Load(spell); h != nil && !refused {
			run = h.takeAll(out, run)
		}
		if len(run) > 0 {
			s.refused.Store(spell, nil)
			head.Step = relay.Return
			s.carry(out, from, head, run)
		}
	case relay.Fence:
		s.refused.Delete(spell{from, head.Stream, head.Spell})
		head.Step = relay.Fenced
		s.carry(out, from, head, nil)
	default:
		if h != nil {
			h.door.hear(out, head, run)
		}
	}
	return nil
}

// spell is a time during which one node offers to this one.
type spell struct {
	from           string
	stream, number uint64
}

// byID returns the stream with that group, or nil. It takes no lock.
func (s *Service) byID(id uint64) *hosted {
	found, _ := s.index.Load(id)
	h, _ := found.(*hosted)
	return h
}
