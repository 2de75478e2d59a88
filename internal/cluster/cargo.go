package cluster

import "github.com/dotbus/dotbus/internal/broker"

// Carrier is a part of the server that moves clients' messages between nodes in a form
// of its own. Its frames travel among those of the Traffic lane, share their writes, and
// are never dropped while the link stands.
type Carrier interface {
	// TakeCargo borrows frame, and is called as [broker.Receiver.Deliver] is. An error ends the link.
	TakeCargo(b *broker.Batch, from string, frame []byte) error
}

// RegisterCarrier sets who gets cargo. Call it before Start.
func (m *Mesh) RegisterCarrier(c Carrier) { m.carrier = c }

// Carry queues head and body as one frame for a node's Carrier, to be written when b is
// flushed. If the link has fallen behind, resume is closed once it has caught up.
func (m *Mesh) Carry(b *broker.Batch, node string, head, body []byte) (resume <-chan struct{}, linked bool) {
	l := m.links()[node]
	if l == nil {
		return nil, false
	}
	conn, size := l.conns[Traffic], len(head)+len(body)
	room := conn.Reserve(frameHead + size)
	if room == nil {
		return nil, false
	}
	conn.Commit(append(append(appendHead(room, kindCargo, size), head...), body...))
	b.Forwarded(conn)
	if conn.BackedUp() {
		resume = conn.Drained()
	}
	return resume, true
}

func (in *inbox) unload(l *link, frame []byte) error {
	if l.mesh.carrier == nil {
		return nil
	}
	if in.batch == nil {
		in.batch = l.mesh.broker.NewBatch()
	}
	return l.mesh.carrier.TakeCargo(in.batch, l.name, frame)
}
