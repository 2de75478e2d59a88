package insight

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/cluster"
)

// peers asks the other nodes for their parts, and gives them this node's.
type peers struct {
	service *Service
	mesh    *cluster.Mesh

	mu     sync.Mutex
	lastID uint64
	open   map[exchange]chan<- *part // each gets one part, or nil if its node is gone
	left   map[string]time.Time
}

type exchange struct {
	node string
	id   uint64
}

// envelope is a frame between nodes: a question, or the part that answers it.
type envelope struct {
	ID       uint64
	Question *question `json:",omitempty"`
	Part     *part     `json:",omitempty"`
}

const (
	// nodePatience is how long a node has to answer, well within a client's usual timeout.
	nodePatience = 2 * time.Second
	// A node that has left is reported as missing for this long.
	nodeMemory = time.Hour
)

func newPeers(s *Service, mesh *cluster.Mesh) *peers {
	p := &peers{service: s, mesh: mesh, open: map[exchange]chan<- *part{}, left: map[string]time.Time{}}
	mesh.Register(cluster.Insight, p)
	return p
}

// gather returns the part of each node that answers in time, by name, and fills in a heading.
func (s *Service) gather(q *question) ([]*part, Heading) {
	heading := Heading{Account: q.Account, Time: time.Now().UTC()}
	var parts []*part
	if s.peers == nil {
		parts = []*part{s.look(q)}
	} else {
		parts, heading.Missing = s.peers.gather(q)
	}
	for _, p := range parts {
		heading.Nodes = append(heading.Nodes, p.Node)
	}
	return parts, heading
}

func (p *peers) gather(q *question) (parts []*part, missing []string) {
	nodes := p.mesh.Nodes()
	answers := make(chan *part, len(nodes))
	p.mu.Lock()
	p.lastID++
	id := p.lastID
	maps.DeleteFunc(p.left, func(_ string, since time.Time) bool { return time.Since(since) > nodeMemory })
	absent := maps.Clone(p.left)
	for _, n := range nodes {
		p.open[exchange{n.Name, id}], absent[n.Name] = answers, time.Time{}
	}
	p.mu.Unlock()
	for _, n := range nodes {
		if !p.send(n.Name, envelope{ID: id, Question: q}) {
			p.settle(exchange{n.Name, id}, nil)
		}
	}
	giveUp := func() {
		for _, n := range nodes {
			p.settle(exchange{n.Name, id}, nil)
		}
	}
	defer time.AfterFunc(nodePatience, giveUp).Stop()

	parts = append(parts, p.service.look(q))
	for range nodes {
		if answer := <-answers; answer != nil {
			parts = append(parts, answer)
			delete(absent, answer.Node)
		}
	}
	slices.SortFunc(parts, func(a, b *part) int { return cmp.Compare(a.Node, b.Node) })
	return parts, slices.Sorted(maps.Keys(absent))
}

func (p *peers) settle(e exchange, answer *part) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if to := p.open[e]; to != nil {
		delete(p.open, e)
		to <- answer
	}
}

func (p *peers) send(node string, e envelope) bool {
	frame, err := json.Marshal(e)
	return err == nil && p.mesh.Send(node, cluster.Bulk, cluster.Insight, frame)
}

// Receive needs no bound of its own, as each node bounds the questions that it asks at once.
func (p *peers) Receive(from string, frame []byte) {
	frame = bytes.Clone(frame)
	p.service.spawn(func() {
		var e envelope
		switch err := json.Unmarshal(frame, &e); {
		case err != nil: // the asker counts this node, or its peer, as missing
		case e.Question != nil:
			p.send(from, envelope{ID: e.ID, Part: p.service.look(e.Question)})
		default:
			p.settle(exchange{from, e.ID}, e.Part)
		}
	})
}

func (p *peers) PeerUp(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.left, name)
}

func (p *peers) PeerDown(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.left[name] = time.Now()
	for e, to := range p.open {
		if e.node == name {
			delete(p.open, e)
			to <- nil
		}
	}
}
