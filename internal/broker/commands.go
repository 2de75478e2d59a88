package broker

import (
	"errors"
	"log/slog"

	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// LevelTrace is the level at which each protocol command is logged, if tracing is on.
const LevelTrace = slog.LevelDebug - 4

var errHeadersNotAgreed = errors.New("HPUB on a connection without header support")

// Receive carries out the whole commands at the start of in, as one batch. It returns
// how many bytes they took, and the least that the next one needs.
func (s *Session) Receive(in []byte) (consumed, need int) {
	if s.failed.Load() {
		return len(in), 0
	}
	b := s.broker.NewBatch()
	s.lastHeard.Store(int64(clock()))
	var (
		cmd       wire.Command
		published Count
		set       = s.broker.settings.Load()
		who       = s.login.Load()
		parser    = wire.Parser{MaxControlLine: set.Limits.MaxControlLine, MaxPayload: set.Limits.MaxPayload}
	)
	if who != nil {
		parser = who.parser
		s.startPublishing(b, who)
	}
	for consumed < len(in) {
		n, err := parser.Parse(in[consumed:], &cmd)
		if who == nil && cmd.Verb != wire.None && cmd.Verb != wire.Connect {
			// Judged on the first line alone, so no payload is held for a stranger.
			if who = s.logIn(&wire.Hello{}); who == nil {
				break
			}
			parser = who.parser
			s.startPublishing(b, who)
			continue
		}
		if err != nil {
			s.fail(err.(wire.Violation)) //nolint:errorlint // Parse returns nothing else
			break
		}
		if n > len(in)-consumed {
			need = n
			break
		}
		consumed += n
		if set.Log.Trace {
			s.trace(&cmd)
		}
		if cmd.Verb == wire.Pub || cmd.Verb == wire.HPub && s.takesHeaders {
			if published.Msgs++; published.Msgs == 1 {
				s.startMeter(b, who)
			}
			size := len(cmd.Header) + len(cmd.Payload)
			published.Bytes += int64(size)
			m := &b.incoming
			m.Subject, m.Reply, m.Header, m.Payload, m.tail = cmd.Subject, cmd.Reply, cmd.Header, cmd.Payload, cmd.Tail
			if len(m.Header) > 0 && mayAskForTrace(m.Header) {
				s.publishTraced(b, who, m)
			} else if lane := s.publish(b, who, m); !s.meter.Count(lane, size) {
				s.look(b, lane, m)
			}
			continue
		}
		b.catchUp()
		s.count(&published)
		if s.command(b, &cmd); s.failed.Load() {
			break
		}
		if who = s.login.Load(); who != nil {
			parser = who.parser
			s.startPublishing(b, who)
		}
	}
	b.catchUp()
	s.count(&published)
	b.CloseRead(s.conn)
	if s.failed.Load() {
		return len(in), 0
	}
	return consumed, need
}

// startPublishing sets what all of a client's messages in one batch have in common.
func (s *Session) startPublishing(b *Batch, who *login) {
	m := &b.incoming
	m.Origin, m.written, m.noEcho = &who.Origin, m, nil
	if !s.echo {
		m.noEcho = s
	}
}

func (s *Session) count(published *Count) {
	if published.Msgs > 0 {
		s.inMsgs.Add(published.Msgs)
		s.inBytes.Add(published.Bytes)
		s.meter.End()
		*published = Count{}
	}
}

func (s *Session) command(b *Batch, cmd *wire.Command) {
	switch cmd.Verb {
	case wire.Connect:
		s.connect(b, cmd.Payload)
	case wire.Sub:
		s.subscribe(b, cmd)
	case wire.Unsub:
		s.limit(cmd.SID, cmd.Max)
		s.confirm(b)
	case wire.Ping:
		s.send(b, wire.PongLine)
		s.greet(b)
	case wire.Pong:
		s.pong()
	case wire.HPub:
		s.failQuietly(errHeadersNotAgreed)
	}
}

func (s *Session) confirm(b *Batch) {
	if s.verbose {
		s.send(b, wire.OKLine)
	}
}

func (s *Session) trace(cmd *wire.Command) {
	switch cmd.Verb {
	case wire.Pub, wire.HPub:
		s.log(LevelTrace, cmd.Verb.String(), "subject", string(cmd.Subject), "reply", string(cmd.Reply), "bytes", len(cmd.Header)+len(cmd.Payload))
	case wire.Sub:
		s.log(LevelTrace, "SUB", "subject", string(cmd.Subject), "queue", string(cmd.Queue), "sid", string(cmd.SID))
	case wire.Unsub:
		s.log(LevelTrace, "UNSUB", "sid", string(cmd.SID), "max", cmd.Max)
	case wire.Connect, wire.Ping, wire.Pong: // the body of CONNECT holds secrets
		s.log(LevelTrace, cmd.Verb.String())
	}
}

func (s *Session) subscribe(b *Batch, cmd *wire.Command) {
	if !subject.ValidPattern(cmd.Subject) {
		s.send(b, wire.InvalidSubject.Line())
		return
	}
	sub := newClientSubscription(s, cmd)
	if refusal := s.register(sub); refusal != "" {
		s.log(slog.LevelWarn, "subscription refused", "reason", refusal)
		s.send(b, refusal.Line())
		return
	}
	s.confirm(b)
	sub.account.watches.recheck(sub.pattern)
}

// register adds sub, unless its sid is taken. Holding s.mu throughout means that a
// reload either sees the subscription or is seen by it.
func (s *Session) register(sub *Subscription) wire.Violation {
	s.mu.Lock()
	defer s.mu.Unlock()
	who := s.login.Load()
	sub.account = who.Account
	switch have := s.subs[sub.sid]; {
	case s.closed || have != nil && !have.ended.Load():
		return ""
	case !who.Policy.Subscribe(sub.pattern, sub.queue).Allowed:
		s.broker.counters.denied.Add(1)
		return wire.SubscribeDenied(sub.pattern, sub.queue)
	case have == nil && over(len(s.subs)+1, who.maxSubs):
		return wire.TooManySubscriptions
	}
	if s.subs == nil {
		s.subs = map[string]*Subscription{}
	}
	s.subs[sub.sid] = sub
	sub.filter = who.filterFor(sub)
	sub.account.mu.Lock()
	defer sub.account.mu.Unlock()
	sub.account.insert(sub)
	return ""
}

// limit ends a subscription once it has had n messages in all.
func (s *Session) limit(sid []byte, n int) {
	s.mu.Lock()
	sub := s.subs[string(sid)]
	s.mu.Unlock()
	if sub == nil {
		return
	}
	reached := true
	if n > 0 {
		s.conn.Locked(func() {
			if sub.limit, reached = n, sub.delivered >= n; reached {
				sub.ended.Store(true)
			}
		})
	}
	if reached {
		s.unsubscribe(sub)
	}
}

func (s *Session) unsubscribe(sub *Subscription) {
	s.mu.Lock()
	if s.subs[sub.sid] == sub {
		delete(s.subs, sub.sid)
	}
	s.mu.Unlock()
	sub.Unsubscribe()
}

// dropSubscriptions ends the session's subscriptions, and lets it make no more.
func (s *Session) dropSubscriptions() {
	s.mu.Lock()
	subs := s.subs
	s.subs, s.closed = nil, true
	s.mu.Unlock()
	for _, sub := range subs {
		sub.Unsubscribe()
	}
}
