package broker

import "slices"

// EventKind says what happened to a connection.
type EventKind uint8

// The kinds of event. Disconnected follows only Connected.
const (
	Connected EventKind = iota + 1
	Disconnected
	AuthFailed
)

// Event is a change in a client connection.
type Event struct {
	Kind   EventKind
	Conn   ConnInfo
	Reason error // nil for Connected
}

// OnEvent has listener called for every event from now on, with no lock held. It may
// publish, and must be quick. By Disconnected, the connection's subscriptions are gone.
func (br *Broker) OnEvent(listener func(Event)) {
	br.mu.Lock()
	defer br.mu.Unlock()
	all := append(slices.Clip(*br.listeners.Load()), listener)
	br.listeners.Store(&all)
}

func (s *Session) emit(kind EventKind, reason error) {
	if listeners := *s.broker.listeners.Load(); len(listeners) > 0 {
		event := Event{Kind: kind, Conn: s.snapshot(false), Reason: reason}
		for _, listener := range listeners {
			listener(event)
		}
	}
}
