package replica

import (
	"bytes"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// Lane is one of two ordered channels to a node.
type Lane uint8

const (
	// Control carries small messages that must not wait behind data.
	Control Lane = iota
	// Bulk carries entries and snapshots.
	Bulk
)

// Transport links a node to the others. It calls the node's PeerUp, PeerDown and Receive.
type Transport interface {
	// Send queues a copy of a frame. It never blocks, and may lose the frame.
	Send(node string, lane Lane, frame []byte)
	// Complete reports whether every configured route is connected, or is this node.
	Complete() bool
}

// peer is another node, as the loop knows it.
type peer struct {
	name    string
	linked  bool // the transport says so
	heard   bool // and it has spoken lately
	up      bool // and it is of this cluster
	silent  int  // ticks
	run     uint64
	cluster uint64
	warned  bool
	pingMessage
	lastHeard *atomic.Int64 // Unix nanoseconds
	out       [2][]byte     // by lane
}

// mesh is the loop's view of the cluster.
type mesh struct {
	cluster  uint64  // 0 until this node belongs to one
	peers    []*peer // sorted by name
	leads    uint64  // replicated groups that this node led at its last ping
	ticks    uint64
	nextTick time.Time
	formation
	forceUntil uint64 // the tick until which groups without a quorum are restarted
}

// pingMessage goes to every linked node at each heartbeat. It stands in for the
// heartbeats of the sleeping groups.
type pingMessage struct {
	leads      uint64 // how many replicated groups it leads
	unfit      bool   // it should be given no more
	hasStreams bool
	choice     string // whom it would have found the cluster
}

func (*pingMessage) kind() kind { return kindPing }

func (m *pingMessage) fields(c *codec) {
	c.numbers(&m.leads)
	c.flags(&m.unfit, &m.hasStreams)
	c.text(&m.choice)
}

// PeerUp tells the node that the transport can reach another. It does not block.
func (n *Node) PeerUp(name string) {
	n.post(func() {
		p := n.peer(name)
		if p == nil {
			p = &peer{name: name, lastHeard: new(atomic.Int64)}
			n.mesh.peers = append(n.mesh.peers, p)
			slices.SortFunc(n.mesh.peers, func(a, b *peer) int { return strings.Compare(a.name, b.name) })
		}
		p.linked = true
		n.ping()
	})
}

// PeerDown tells the node that its link to another has closed. It does not block.
func (n *Node) PeerDown(name string) {
	n.post(func() {
		if p := n.peer(name); p != nil {
			p.linked, p.heard = false, false
			n.review(p)
		}
	})
}

// Receive takes a frame that another node has sent. It does not keep it, and does not block.
func (n *Node) Receive(from string, data []byte) {
	f, err := decodeFrame(bytes.Clone(data))
	n.post(func() {
		p := n.peer(from)
		switch {
		case p == nil || !p.linked || n.phase != running:
		case err != nil:
			n.warnOnce(p, "refused a frame", "error", err)
		default:
			n.onFrame(p, f)
		}
	})
}

func (n *Node) warnOnce(p *peer, problem string, details ...any) {
	if !p.warned {
		p.warned = true
		n.log.Error("cannot replicate with a node", append([]any{"node", p.name, "problem", problem}, details...)...)
	}
}

func (n *Node) onFrame(p *peer, f frame) {
	if p.run != f.run {
		p.heard, p.warned = false, false
		n.review(p) // it has restarted, and forgotten whatever it led
	}
	p.run, p.cluster, p.heard, p.silent = f.run, f.cluster, true, 0
	p.lastHeard.Store(n.now.UnixNano())
	if p.cluster != 0 && p.cluster != n.mesh.cluster {
		n.meetCluster(p)
	}
	n.review(p)
	for _, m := range f.messages {
		if ping, ok := m.message.(*pingMessage); ok {
			p.pingMessage = *ping
		} else if g := n.group(m.group); g != nil && p.up {
			g.receive(p.name, m.message)
		}
	}
}

func (g *group) receive(from string, m message) {
	switch m := m.(type) {
	case *raftMessage:
		g.onRaft(from, m)
	case *goneMessage:
		g.onGone(from, m)
	case *report:
		g.onReport(from, m)
	case *behindMessage:
		g.onBehind(from, m)
	case *fetchMessage:
		g.onFetch(from, m)
	case *chunkMessage:
		g.onChunk(m)
	case *digestMessage:
		g.onDigest(m)
	case *recoverMessage:
		g.node.allowForce()
	case *claimMessage:
		g.onClaim(m)
	}
}

// review tells the groups if a peer has come or gone.
func (n *Node) review(p *peer) {
	up := p.heard && p.cluster != 0 && p.cluster == n.mesh.cluster
	if up == p.up {
		return
	}
	p.up = up
	n.publishPeers()
	if !up && p.linked && p.silent >= electionTicks {
		n.log.Warn("a node has fallen silent", "node", p.name)
	}
	for _, g := range n.all {
		if g.rep != nil {
			g.rep.peerChanged(p)
		}
		if !up && g.census.leader == p.name {
			g.census.leader = ""
			g.showLeader()
		} else if up && g.leading.Load() {
			g.report(p.name, false)
		}
	}
}

func (n *Node) peer(name string) *peer {
	for _, p := range n.mesh.peers {
		if p.name == name {
			return p
		}
	}
	return nil
}

func (n *Node) isUp(name string) bool {
	p := n.peer(name)
	return name == n.opts.Name || p != nil && p.up
}

// send adds a message to the next frame for a node, unless that is down.
func (n *Node) send(to string, lane Lane, group GroupID, m message) {
	if p := n.peer(to); p != nil && p.up {
		n.sendTo(p, lane, group, m)
	}
}

func (n *Node) sendTo(p *peer, lane Lane, group GroupID, m message) {
	if len(p.out[lane]) == 0 {
		p.out[lane] = appendFrameHead(p.out[lane], n.mesh.cluster, n.run)
	}
	if p.out[lane] = appendMessage(p.out[lane], group, m); len(p.out[lane]) >= fullBatch {
		n.flush(p, lane)
	}
}

func (n *Node) flush(p *peer, lane Lane) {
	frame := p.out[lane]
	if len(frame) == 0 {
		return
	}
	n.opts.Transport.Send(p.name, lane, frame)
	if p.out[lane] = frame[:0]; cap(frame) > 4*fullBatch {
		p.out[lane] = nil
	}
}

func (n *Node) flushPeers() {
	for _, p := range n.mesh.peers {
		n.flush(p, Control)
		n.flush(p, Bulk)
	}
}

func (n *Node) ping() {
	m := &pingMessage{unfit: n.unfit(), hasStreams: n.hasStreams(), choice: n.mesh.choice}
	for _, g := range n.all {
		if g.leading.Load() && !g.alone.Load() {
			m.leads++
		}
	}
	n.mesh.leads = m.leads
	for _, p := range n.mesh.peers {
		if p.linked && n.phase == running {
			n.sendTo(p, Control, 0, m)
		}
	}
}

// tickIfDue advances the timers. Ticks that were missed are not made up for:
// a node that was paused must not blame its peers for the silence.
func (n *Node) tickIfDue() {
	m := &n.mesh
	if !n.clustered() || n.phase != running {
		m.nextTick = time.Time{}
		return
	}
	if n.now.Before(m.nextTick) {
		return
	}
	m.nextTick = n.now.Add(tick)
	m.ticks++
	for _, p := range m.peers {
		if p.silent++; p.silent >= electionTicks && p.heard {
			p.heard = false
			n.review(p)
		}
	}
	n.form()
	if m.ticks%heartbeatTicks == 0 {
		n.ping()
	}
	for _, g := range n.all {
		g.tick()
	}
	n.resumeOffers()
	n.continueScrub()
}
