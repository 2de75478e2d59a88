package cluster

// Lane is one of a link's connections. Frames keep their order within a lane, and a
// busy lane delays no other.
type Lane uint8

const (
	// Control is for small frames that must not wait, such as heartbeats and votes.
	Control Lane = iota
	// Bulk is for log entries and snapshots.
	Bulk
	// Traffic carries subscriptions and clients' messages. A frame sent here arrives
	// after every subscription that was made on this node before it.
	Traffic
	laneCount
)

// Service names a part of the server that talks to its like on other nodes. The
// numbers are part of the protocol.
type Service uint8

// The services.
const (
	Replication Service = iota
	Streams
	Insight
	serviceCount
)

// Listener is one node's end of a service. None of its methods may block.
type Listener interface {
	// Receive borrows frame. It may run for several lanes and nodes at once.
	Receive(from string, frame []byte)
	// PeerUp and PeerDown take turns for each node. Frames may be lost between a
	// PeerDown and the next PeerUp. They may call Send, Nodes and Complete, and nothing else of the mesh.
	PeerUp(name string)
	PeerDown(name string)
}

// maxQueued is the backlog of a lane beyond which services' frames are dropped.
const maxQueued = 64 << 20

// Register sets a service's listener. Call it before Start.
func (m *Mesh) Register(s Service, l Listener) { m.services[s] = l }

// Send copies frame to a node's listener for s, without waiting. It reports false, and
// drops the frame, if the node is not connected or is too far behind.
func (m *Mesh) Send(node string, lane Lane, s Service, frame []byte) bool {
	l := m.links()[node]
	if l == nil {
		return false
	}
	conn := l.conns[lane]
	if conn.BackedUp() && conn.Pending() > maxQueued {
		return false
	}
	room := conn.Reserve(frameHead + 1 + len(frame))
	if room == nil {
		return false
	}
	conn.Commit(append(append(appendHead(room, kindService, 1+len(frame)), byte(s)), frame...))
	conn.Flush()
	return true
}

// receiveService drops a frame for a service that does not run on this node.
func (m *Mesh) receiveService(from string, body []byte) error {
	if len(body) == 0 {
		return errMalformed
	}
	if s := Service(body[0]); s < serviceCount && m.services[s] != nil {
		m.services[s].Receive(from, body[1:])
	}
	return nil
}

func (m *Mesh) tellServices(tell func(Listener, string), name string) {
	for _, l := range m.services {
		if l != nil {
			tell(l, name)
		}
	}
}
