package replica

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// switchboard joins nodes that run on their own goroutines and the real clock,
// which is what the simulation leaves out.
type switchboard struct {
	t     testing.TB
	mu    sync.RWMutex
	nodes map[string]*Node
}

var liveNames = []string{"n1", "n2", "n3"}

type port struct {
	*switchboard
	name string
}

func (p port) Complete() bool { return true }

func (p port) Send(to string, _ Lane, frame []byte) {
	if n := p.node(to); n != nil {
		n.Receive(p.name, frame)
	}
}

func (b *switchboard) node(name string) *Node {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.nodes[name]
}

func startLive(t testing.TB) *switchboard {
	b := &switchboard{t: t, nodes: map[string]*Node{}}
	for _, name := range liveNames {
		b.start(name)
	}
	eventually(t, "the cluster forms", func() bool { return b.node("n3").Catalog().Leader() != "" })
	return b
}

// start runs a node on an empty disk.
func (b *switchboard) start(name string) {
	log := slog.New(slog.NewTextHandler(b.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("self", name)
	n, err := Open(Options{FS: storage.NewMemFS(), Name: name, Transport: port{b, name}, Catalog: catalog.New(), Logger: log})
	if err != nil {
		b.t.Fatal(err)
	}
	n.Start()
	b.t.Cleanup(func() { _ = n.Close() })
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, other := range b.nodes {
		other.PeerUp(name)
		n.PeerUp(other.Name())
	}
	b.nodes[name] = n
}

func (b *switchboard) stop(name string) {
	n := b.node(name)
	ctx, cancel := context.WithTimeout(b.t.Context(), patience)
	defer cancel()
	if err := n.HandOver(ctx); err != nil {
		b.t.Error(err)
	}
	if err := n.Close(); err != nil {
		b.t.Error(err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.nodes, name)
	for _, other := range b.nodes {
		other.PeerDown(name)
	}
}

func (b *switchboard) host(name string, id GroupID, founder uint64) *client {
	c, hosted := new(client), make(chan struct{})
	c.onLead = func(leading bool) {
		if <-hosted; leading {
			c.submit(setConfig(1, nil), ignore)
		}
	}
	c.stream = b.node(name).Host(id, Spec{Nodes: liveNames, Founder: founder}, c)
	close(hosted)
	return c
}

func allCurrent(status Status) bool {
	current := 0
	for _, r := range status.Replicas {
		if r.Current {
			current++
		}
	}
	return current == len(liveNames)
}

func TestReplacingEveryDiskUnderLoad(t *testing.T) {
	b := startLive(t)
	var (
		mu        sync.Mutex
		clients   = map[string]*client{}
		confirmed = map[uint64]string{}
		founder   = b.node("n1").Peers()[0].Run
	)
	for _, name := range liveNames {
		clients[name] = b.host(name, testGroup, founder)
	}
	leader := func() *client {
		mu.Lock()
		defer mu.Unlock()
		for _, c := range clients {
			if c.stream.Leading() {
				return c
			}
		}
		return clients["n1"]
	}
	ctx, stop := context.WithCancel(t.Context())
	var publishers sync.WaitGroup
	for p := range 4 {
		publishers.Go(func() {
			for i := 0; ctx.Err() == nil; i++ {
				payload, c := fmt.Sprintf("%d-%02000d", p, i), leader()
				answered := make(chan struct{}, 2)
				c.stream.Barrier(func(error) { answered <- struct{}{} })
				c.submit(publish(payload), func(o stream.Outcome, err error) {
					mu.Lock()
					defer mu.Unlock()
					if answered <- struct{}{}; err == nil && o.Err == nil {
						confirmed[o.Seq] = payload
					}
				})
				<-answered
				<-answered
				time.Sleep(time.Millisecond)
			}
		})
	}
	whole := func() bool {
		n := b.node(b.node("n1").Catalog().Leader())
		return n != nil && allCurrent(n.Catalog().Status()) && allCurrent(leader().stream.Status())
	}
	for _, name := range liveNames {
		eventually(t, "every replica is current", whole)
		b.stop(name)
		eventually(t, "the node is missed", func() bool { return !allCurrent(leader().stream.Status()) })
		b.start(name)
		eventually(t, "the node has the catalog", func() bool { return len(b.node(name).Catalog().Status().Replicas) == 3 })
		c := b.host(name, testGroup, founder)
		mu.Lock()
		clients[name] = c
		mu.Unlock()
		eventually(t, "the node has its replicas", func() bool {
			return len(c.stream.Status().Replicas) == 3
		})
	}
	stop()
	publishers.Wait()
	for name, c := range clients {
		eventually(t, name+" has every confirmed message", func() bool {
			got, err := contents(c.stream)
			maps.DeleteFunc(got, func(seq uint64, _ string) bool { return confirmed[seq] == "" })
			return err == nil && len(got) > 0 && maps.Equal(got, confirmed)
		})
	}
}

// BenchmarkIdleGroups reports what each sleeping replica costs. Its time is that of a second's sleep.
func BenchmarkIdleGroups(b *testing.B) {
	const groups = 2000
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	board := startLive(b)
	before := heap()
	var streams []*Stream
	for id := range GroupID(groups) {
		founder := board.node(liveNames[id%3]).Peers()[0].Run
		for _, name := range liveNames {
			streams = append(streams, board.host(name, id+2, founder).stream)
		}
	}
	for _, s := range streams {
		eventually(b, "the group has a leader", func() bool { return s.Leader() != "" })
	}
	time.Sleep(idleSpacing + time.Second)
	for b.Loop() {
		time.Sleep(time.Second)
	}
	b.ReportMetric((heap()-before)/float64(len(streams)), "B/replica")
}
