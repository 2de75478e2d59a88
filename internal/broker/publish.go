package broker

import (
	"log/slog"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
	"github.com/dotbus/dotbus/internal/wire"
)

// publish routes a client's message, and returns the lane in which to count it.
func (s *Session) publish(b *Batch, who *login, m *Message) traffic.Lane {
	if len(m.Reply) > 0 && m.Reply[0] == '$' && (isAcknowledgement(m.Reply) || isSystemEvent(m.Reply)) {
		// Whoever answered would acknowledge a delivery, or forge an event, for the client.
		s.broker.counters.denied.Add(1)
		s.complain(b, wire.ReplyDenied(m.Reply))
		return traffic.Other.With(traffic.Denied)
	}
	r, kinship := b.routes.last, traffic.Same
	if !r.isFor(&who.Origin, m.Subject) {
		r, kinship = b.routes.lookup(who.Account, who.Policy, m.Subject), traffic.Other
	} else if r.look != b.looks {
		kinship = traffic.Repeated
	}
	if r.undeclared != nil && !s.admitUndeclared(b, r, m) {
		return kinship.With(traffic.Denied)
	}
	receivers, taken := 0, true
	switch {
	case r.plain && r.onlyClients && (len(r.subs) > 1 || len(b.fanOut.messages) > 0) && m.trace == nil:
		if b.putOff(r, m) {
			receivers = 1
		}
	case r.plain:
		b.catchUp()
		receivers = b.follow(r, m)
	case r.mapping == nil || r.verdict.Denied():
		b.catchUp()
		receivers, taken = s.sendChecked(b, who, r, m, false)
	default:
		b.catchUp()
		// Permissions judge the subject that a message ends up on.
		b.spread(r.mapping, m, func(m *Message, isCopy bool) bool {
			if m.trace != nil {
				m.trace.mapped(m)
			}
			n, ok := s.sendChecked(b, who, b.routes.lookup(who.Account, who.Policy, m.Subject), m, isCopy)
			receivers += n
			taken = ok || isCopy
			return ok
		})
	}
	if !taken {
		return kinship.With(traffic.Denied)
	}
	s.confirm(b)
	if receivers > 0 {
		return kinship.With(traffic.Heard)
	}
	if len(m.Reply) > 0 && s.noResponders {
		s.sayNoResponders(b, m)
	}
	return kinship.With(traffic.Unheard)
}

// Why a message is refused, beside its publisher's permissions.
const (
	refusedReserved   = "system events come from the server alone"
	refusedUndeclared = "the schema does not declare it"
)

// permits reports whether the publisher may use r for other than an answer. A copy is
// the server's doing, so it need not be allowed, but a deny stops it.
func (r *route) permits(isCopy bool) bool { return r.verdict.Allowed || isCopy && !r.verdict.Denied() }

// sendChecked follows r if the client may use its subject, and otherwise tells it why not.
func (s *Session) sendChecked(b *Batch, who *login, r *route, m *Message, isCopy bool) (receivers int, ok bool) {
	allowed := r.permits(isCopy) || !r.verdict.Denied() && who.replies != nil && who.replies.Use(m.Subject, b.Now())
	switch {
	case !allowed:
		s.broker.counters.denied.Add(1)
		s.complain(b, wire.PublishDenied(m.Subject, ""), "rule", r.verdict)
		return 0, false
	case r.reserved:
		s.broker.counters.denied.Add(1)
		s.complain(b, wire.PublishDenied(m.Subject, refusedReserved))
		return 0, false
	}
	malformed := r.malformed
	if receivers = b.follow(r, m); receivers == 0 && malformed {
		s.broker.counters.malformed.Add(1)
		s.complain(b, wire.PublishDenied(m.Subject, subject.CheckLiteral(m.Subject).Error()))
		return 0, false
	}
	return receivers, true
}

// complain tells the client of every refused message, and the log of one a second.
func (s *Session) complain(b *Batch, why wire.Violation, attrs ...any) {
	s.send(b, why.Line())
	if t := b.incoming.trace; t != nil {
		t.refuse(why)
	}
	if s.mayWarn(b) {
		s.log(slog.LevelWarn, "message refused", append([]any{"reason", why}, attrs...)...)
	}
}

// mayWarn lets the log hear of one of the client's messages in each second.
func (s *Session) mayWarn(b *Batch) bool {
	last := s.complainedAt
	s.complainedAt = b.Now().Unix()
	return s.complainedAt != last
}

// sayNoResponders answers a request that reached no one. Only the asker is told, and
// not others who listen on its reply subject.
func (s *Session) sayNoResponders(b *Batch, request *Message) {
	r := b.routes.lookup(request.Origin.Account, nil, request.Reply)
	sub := s.ownIn(r.subs)
	for i := 0; sub == nil && i < len(r.groups); i++ {
		sub = s.ownIn(r.groups[i].near)
	}
	if sub == nil {
		return
	}
	b.catchUp()
	f := b.push(&Message{Subject: request.Reply})
	f.reply = wire.AppendStatus(f.reply[:0], 503, "")
	f.reply = append(wire.AppendField(f.reply, "Nats-Subject", request.Subject), wire.HeaderEnd...)
	f.Header = f.reply
	s.deliver(b, sub, &f.Message)
	b.pop()
}

func (s *Session) ownIn(subs []*Subscription) *Subscription {
	for _, sub := range subs {
		if sub.session == s {
			return sub
		}
	}
	return nil
}
