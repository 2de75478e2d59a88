package replica

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// switchboard joins nodes that run on their own goroutines and the real clock,
// which is what the simulation leaves out.
type switchboard struct {
	t      testing.TB
	mu     sync.RWMutex
	nodes  map[string]*Node
	frames atomic.Int64
	disk   func() storage.FS
}

var liveNames = []string{"n1", "n2", "n3"}

type port struct {
	*switchboard
	name string
}

func (p port) Complete() bool { return true }

func (p port) Send(to string, _ Lane, frame []byte) {
	p.frames.Add(1)
	if n := p.node(to); n != nil {
		n.Receive(p.name, frame)
	}
}

func (b *switchboard) node(name string) *Node {
	b.mu.RLock()
	defer b.mu.RUnlock()
	return b.nodes[name]
}

func memoryDisk() storage.FS { return storage.NewMemFS() }

func startLive(t testing.TB, disk func() storage.FS) *switchboard {
	b := &switchboard{t: t, disk: disk, nodes: map[string]*Node{}}
	for _, name := range liveNames {
		b.start(name)
	}
	eventually(t, "the cluster forms", func() bool { return b.node("n3").Catalog().Leader() != "" })
	return b
}

// start runs a node on an empty disk.
func (b *switchboard) start(name string) {
	log := slog.New(slog.NewTextHandler(b.t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})).With("self", name)
	n, err := Open(Options{FS: b.disk(), Name: name, Transport: port{b, name}, Catalog: catalog.New(), Logger: log})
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
	b := startLive(t, memoryDisk)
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
					if err == nil && o.Err == nil {
						confirmed[o.Seq] = payload
					}
					answered <- struct{}{}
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
	board := startLive(b, memoryDisk)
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

// countdown is a handler that reports how many commands each entry confirmed.
type countdown chan int

func (countdown) Lead(bool)                     {}
func (c countdown) Seal(*stream.Batch) Proposal { return c }
func (c countdown) Applied(fx *stream.Effects)  { c <- len(fx.Outcomes) }
func (countdown) Failed(err error)              { panic(err) }

// BenchmarkThreeReplicas publishes to real disks, with no network between the nodes.
func BenchmarkThreeReplicas(b *testing.B) {
	for _, shape := range []struct{ streams, window int }{{1, 50}, {1, 4096}, {50, 4096}} {
		b.Run(fmt.Sprintf("streams=%d/window=%d", shape.streams, shape.window), func(b *testing.B) {
			board := startLive(b, func() storage.FS {
				dir, err := storage.OpenDir(b.TempDir())
				if err != nil {
					b.Fatal(err)
				}
				b.Cleanup(func() { dir.Close() })
				return dir
			})
			confirmed := make(countdown, 2*shape.window)
			spec := Spec{Nodes: liveNames, Founder: board.node("n1").Peers()[0].Run}
			send := func(s *Stream, add func(*stream.Batch)) {
				batch, err := s.Begin()
				if err != nil {
					b.Fatal(err)
				}
				add(batch)
				s.End()
				s.Kick()
			}
			var streams []*Stream
			for id := range GroupID(shape.streams) {
				for _, name := range liveNames[1:] {
					board.node(name).Host(id+2, spec, confirmed)
				}
				s := board.node("n1").Host(id+2, spec, confirmed)
				eventually(b, "the stream is ready", func() bool { return s.Leading() && allCurrent(s.Status()) })
				send(s, setConfig(1, nil))
				<-confirmed
				streams = append(streams, s)
			}
			subject, payload := []byte("s.orders.created"), make([]byte, 128)
			add := func(batch *stream.Batch) { batch.Publish(subject, nil, payload) }
			b.ReportAllocs()
			board.frames.Store(0)
			sent, room := 0, shape.window
			for b.Loop() {
				if room == 0 {
					room = <-confirmed
				}
				send(streams[sent%len(streams)], add)
				sent, room = sent+1, room-1
			}
			for room < shape.window {
				room += <-confirmed
			}
			b.ReportMetric(float64(board.frames.Load())/float64(sent), "frames/op")
		})
	}
}
