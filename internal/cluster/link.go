package cluster

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/transport"
)

// link is the connections, one for each lane, between this node and one other.
//
// Either node may dial, and both often do at once. To settle on one link without a
// race, only the node whose name sorts first decides: when all lanes of a link have
// logged in, it adopts the link or, if it has one already, closes it. The other node
// adopts whichever link it is told is open. No traffic flows before that, so none is
// lost on the link that loses.
type link struct {
	mesh    *Mesh
	id      string // drawn by the dialler; ties the lanes together
	dialled bool
	ready   chan struct{} // closed at adoption
	ended   chan struct{}

	// Set under Mesh.mu until the link is adopted, and constant from then on.
	name     string
	conns    [laneCount]*transport.Conn
	loggedIn int
	since    time.Time // of adoption
	// Under Mesh.mu.
	reason error // why it ended

	peer   atomic.Pointer[Node]
	rtt    atomic.Int64
	silent atomic.Int32 // pings sent since the peer was last heard
	remote remoteInterest
	flows  flows

	msgsIn, bytesIn   atomic.Int64
	msgsOut, bytesOut int64 // under the lock of the Traffic lane's queue
}

const (
	pingEvery = 500 * time.Millisecond
	// A peer is given up after so many pings in silence. Counting pings and not time
	// keeps a node that was itself paused from blaming the others.
	maxSilentPings = 8
)

var (
	errSpare    = errors.New("the two nodes have a link already")
	errReplaced = errors.New("the peer opened a new link")
	errSilent   = fmt.Errorf("the peer was silent for %v", maxSilentPings*pingEvery)
)

func (m *Mesh) newLink(id string, dialled bool) *link {
	l := &link{mesh: m, id: id, dialled: dialled, ready: make(chan struct{}), ended: make(chan struct{})}
	l.remote.link = l
	return l
}

func (l *link) decidedHere() bool { return l.mesh.name < l.name }

// identify records that one lane of l has logged in as node. It needs m.mu.
func (m *Mesh) identify(l *link, node Node) error {
	have := m.links()[node.Name]
	switch {
	case l.reason != nil:
		return l.reason
	case node.Name == m.name, have != nil && have.peer.Load().ID != node.ID:
		return fmt.Errorf("another running node is named %q; give each its own server_name", node.Name)
	case l.loggedIn == 0:
		l.name = node.Name
		l.peer.Store(&node)
	case l.peer.Load().ID != node.ID:
		return errors.New("the lanes of one link reached different nodes; a route must lead to one node")
	}
	l.loggedIn++
	return nil
}

// decide adopts or closes l, if that is this node's to do and l is whole. It needs m.mu.
func (m *Mesh) decide(l *link) {
	switch {
	case l.loggedIn < int(laneCount) || !l.decidedHere():
	case m.links()[l.name] != nil:
		m.end(l, errSpare)
	default:
		m.adopt(l)
	}
}

// opened handles the peer's word that it has adopted l.
func (m *Mesh) opened(l *link) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	have := m.links()[l.name]
	switch {
	case l.reason != nil || have == l:
		return l.reason
	case l.decidedHere() || l.conns[Control] == nil || l.conns[Bulk] == nil || l.conns[Traffic] == nil:
		return fmt.Errorf("%w: the link was opened out of turn", errMalformed)
	case have != nil:
		m.end(have, errReplaced)
	}
	m.adopt(l)
	return nil
}

func (m *Mesh) adopt(l *link) {
	l.since = time.Now()
	close(l.ready)
	delete(m.forming, l.id)
	for _, conn := range l.conns {
		send(conn, kindOpen, nil)
	}
	links := maps.Clone(m.links())
	links[l.name] = l
	m.adopted.Store(&links)
	m.countUnreached()
	m.local.tell(l.conns[Traffic])
	m.discover(*l.peer.Load())
	m.spreadNews()
	m.log.Info("node connected", "node", l.name, "remote", l.conns[Control].RemoteAddr())
	m.tellServices(Listener.PeerUp, l.name)
	m.onChange(m.self)
}

// end closes l for the first reason given. It needs m.mu.
func (m *Mesh) end(l *link, reason error) {
	if l.reason != nil {
		return
	}
	l.reason = reason
	close(l.ended)
	l.flows.releaseAll()
	if m.forming[l.id] == l {
		delete(m.forming, l.id)
	}
	for _, conn := range l.conns {
		if conn != nil {
			conn.Close(reason)
		}
	}
	if m.links()[l.name] != l {
		return
	}
	links := maps.Clone(m.links())
	delete(links, l.name)
	m.adopted.Store(&links)
	m.countUnreached()
	if m.ctx.Err() == nil {
		m.log.Warn("node disconnected", "node", l.name, "reason", reason)
	}
	m.tellServices(Listener.PeerDown, l.name)
	m.onChange(m.self)
}

func (l *link) close(reason error) {
	l.mesh.mu.Lock()
	defer l.mesh.mu.Unlock()
	l.mesh.end(l, reason)
}

func (m *Mesh) keepAlive() {
	tick := time.NewTicker(pingEvery)
	defer tick.Stop()
	for {
		select {
		case <-m.ctx.Done():
			return
		case <-tick.C:
		}
		for _, l := range m.links() {
			if l.silent.Add(1) > maxSilentPings {
				l.close(errSilent)
			} else {
				send(l.conns[Control], kindPing, binary.LittleEndian.AppendUint64(nil, uint64(time.Since(l.since))))
			}
		}
	}
}

func (l *link) ponged(body []byte) error {
	f := fields{rest: body}
	l.rtt.Store(int64(time.Since(l.since)) - int64(f.uint64()))
	return f.err()
}

func send(conn *transport.Conn, k kind, body []byte) {
	conn.Send(appendFrame(nil, k, body))
	conn.Flush()
}

func (l *link) describe() Peer {
	p := Peer{
		Node: *l.peer.Load(), Remote: l.conns[Control].RemoteAddr(), RTT: time.Duration(l.rtt.Load()),
		Since: l.since, Subscriptions: l.remote.count(),
	}
	for _, conn := range l.conns {
		p.Pending += conn.Pending()
	}
	p.In = broker.Count{Msgs: l.msgsIn.Load(), Bytes: l.bytesIn.Load()}
	l.conns[Traffic].Locked(func() { p.Out = broker.Count{Msgs: l.msgsOut, Bytes: l.bytesOut} })
	return p
}
