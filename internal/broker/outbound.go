package broker

import "github.com/dotbus/dotbus/internal/wire"

// send queues a line, to be written at the end of b.
func (s *Session) send(b *Batch, line string) {
	if buf := s.conn.Reserve(len(line)); buf != nil {
		s.touch(b)
		s.conn.Commit(append(buf, line...))
	}
}

func (s *Session) sendNow(line string) {
	s.conn.Send([]byte(line))
	s.conn.Flush()
}

// touch has b write to the connection at its end. It needs the connection's lock.
// Batches that take turns may each list it more than once, which only costs a call.
func (s *Session) touch(b *Batch) {
	if s.touchedIn != b.epoch {
		s.touchedIn = b.epoch
		b.touched = append(b.touched, s.conn)
	}
}

// deliver appends m to the connection, and reports whether it was taken.
//
// Whether sub has ended is read under the connection's lock. So nothing for it follows
// the PONG that confirms an UNSUB, which a draining client relies on, and a limit on
// its messages is exact however many publishers there are.
func (s *Session) deliver(b *Batch, sub *Subscription, m *Message) bool {
	// Routing saw only the inbox of a consumer's delivery. A deny rule holds however the message comes.
	if len(m.Shown) > 0 && s.login.Load().Policy.Receive(m.Shown, sub.queue).Denied() {
		return false
	}
	buf := s.conn.Reserve(m.frameSize() + len(sub.sid))
	if buf == nil {
		return false
	}
	if sub.ended.Load() {
		s.commit(b, buf) // the flush gives back any buffer that Reserve took
		return false
	}
	s.commit(b, s.appendMessage(buf, b, sub, m))
	return true
}

// frameSize is at least the size of m's frame, without the sid.
func (m *Message) frameSize() int {
	return wire.MsgOverhead + max(len(m.Subject), len(m.Shown)) + len(m.Reply) + len(m.Header) + len(m.Payload)
}

// appendMessage frames m for sub and counts it. It needs the connection's lock.
func (s *Session) appendMessage(buf []byte, b *Batch, sub *Subscription, m *Message) []byte {
	if len(m.Reply) > 0 {
		if replies := s.login.Load().replies; replies != nil {
			replies.Grant(m.Reply, b.Now())
		}
	}
	if sub.delivered++; sub.delivered == sub.limit {
		sub.ended.Store(true)
		b.spent = append(b.spent, sub)
	}
	s.out.Msgs++
	s.out.Bytes += int64(len(m.Header) + len(m.Payload))

	shown := m.Subject
	if len(m.Shown) > 0 {
		shown = m.Shown
	}
	switch hasHeader := len(m.Header) > 0; {
	case hasHeader && !s.takesHeaders:
		return wire.AppendMsg(buf, shown, sub.sid, m.Reply, nil, m.Payload)
	case m.tail != nil:
		return wire.AppendRelayed(buf, shown, sub.sid, hasHeader, m.tail)
	}
	return wire.AppendMsg(buf, shown, sub.sid, m.Reply, m.Header, m.Payload)
}

// commit queues frames and releases the connection's lock.
func (s *Session) commit(b *Batch, frames []byte) {
	s.touch(b)
	s.conn.Commit(frames)
	if s.conn.BackedUp() {
		b.backedUp = s.conn
	}
	for n := len(b.spent); n > 0; n = len(b.spent) {
		sub := b.spent[n-1]
		b.spent[n-1], b.spent = nil, b.spent[:n-1]
		s.unsubscribe(sub)
	}
}
