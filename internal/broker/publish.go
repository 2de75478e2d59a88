package broker

import (
	"log/slog"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// publish routes a client's message.
func (s *Session) publish(b *Batch, who *login, m *Message) {
	if len(m.Reply) > 0 && m.Reply[0] == '$' && (isAcknowledgement(m.Reply) || isSystemEvent(m.Reply)) {
		// Whoever answered would acknowledge a delivery, or forge an event, for the client.
		s.broker.counters.denied.Add(1)
		s.complain(b, wire.ReplyDenied(m.Reply))
		return
	}
	r := b.routes.lookup(who.Account, who.Policy, m.Subject)
	var receivers int
	switch {
	case r.plain:
		s.confirm(b)
		receivers = b.follow(r, m)
	case !r.verdict.Allowed && (r.verdict.Denied() || who.replies == nil || !who.replies.Use(m.Subject, b.Now())):
		s.refuse(b, r, "")
		return
	case r.mapping != nil:
		s.confirm(b)
		receivers = s.sendMapped(b, r.mapping, m)
	default:
		s.confirm(b)
		receivers = s.sendOn(b, r, m)
	}
	if receivers == 0 && len(m.Reply) > 0 && s.noResponders {
		s.sayNoResponders(b, m)
	}
}

// sendOn is Batch.follow for a subject that may be one that clients cannot use.
func (s *Session) sendOn(b *Batch, r *route, m *Message) int {
	if r.reserved {
		s.refuse(b, r, "system events come from the server alone")
		return 0
	}
	receivers := b.follow(r, m)
	if receivers == 0 && r.malformed {
		s.broker.counters.malformed.Add(1)
		s.complain(b, wire.PublishDenied(m.Subject, whyMalformed(m.Subject)))
	}
	return receivers
}

func whyMalformed(subj []byte) string {
	if err := subject.CheckLiteral(subj); err != nil {
		return err.Error()
	}
	return ""
}

func (s *Session) refuse(b *Batch, r *route, reason string) {
	s.broker.counters.denied.Add(1)
	if reason == "" {
		s.complain(b, wire.PublishDenied(r.subject, ""), "rule", r.verdict)
		return
	}
	s.complain(b, wire.PublishDenied(r.subject, reason))
}

// complain tells the client of every refused message, and the log of one a second.
func (s *Session) complain(b *Batch, why wire.Violation, attrs ...any) {
	s.send(b, why.Line())
	if now := b.Now().Unix(); now != s.complainedAt {
		s.complainedAt = now
		s.log(slog.LevelWarn, "message refused", append([]any{"reason", why}, attrs...)...)
	}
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
