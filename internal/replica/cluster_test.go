package replica

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// scenario runs a scripted story in the simulated world, on several seeds.
func scenario(t *testing.T, nodes int, story func(w *world)) {
	t.Helper()
	for seed := range uint64(4) {
		tell(t, seed, nodes, story)
	}
}

func tell(t *testing.T, seed uint64, nodes int, story func(w *world)) {
	t.Helper()
	w := newWorld(seed, nodes)
	var trace strings.Builder
	w.trace = &trace
	if problem := attempt(func() { story(w) }); problem != "" {
		t.Fatalf("%s\nseed %d: %s", &trace, seed, problem)
	}
}

// threeReplicas starts every server, and fills a stream on the first three that n1 leads.
func (w *world) threeReplicas() *ledger {
	w.startAll()
	l := w.create("A", "n1", "n2", "n3")
	w.load(l, 300*time.Millisecond)
	return l
}

func (w *world) load(l *ledger, d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); w.run(5 * time.Millisecond) {
		w.act(l)
	}
}

func (w *world) isolate(s *server) {
	w.logf("%s is isolated", s.name)
	for _, other := range w.servers {
		s.linkTo(other).cut, other.linkTo(s).cut = true, true
	}
}

func (w *world) total(count func(Stats) uint64) (sum uint64) {
	for _, s := range w.servers {
		sum += count(s.node.Stats())
	}
	return sum
}

func elections(s Stats) uint64 { return s.Elections }

func TestFailover(t *testing.T) {
	for name, test := range map[string]struct {
		fault func(*server)
		limit time.Duration
	}{
		"killed":       {func(s *server) { s.crash(false) }, 500 * time.Millisecond},
		"power cut":    {func(s *server) { s.crash(true) }, 1500 * time.Millisecond},
		"isolated":     {func(s *server) { s.isolate(s) }, 1500 * time.Millisecond},
		"disk hanging": {func(s *server) { s.stallTill = s.now.Add(time.Hour) }, maxSyncTime + time.Second},
		"disk failing": {func(s *server) { s.fs.FailSyncs(1 << 30) }, 1500 * time.Millisecond},
	} {
		for _, idle := range []time.Duration{0, 5 * time.Second} {
			t.Run(fmt.Sprintf("%s after %v idle", name, idle), func(t *testing.T) {
				scenario(t, 3, func(w *world) {
					l := w.threeReplicas()
					w.run(idle)
					test.fault(w.leader(l.id))
					w.confirmOne(l, test.limit)
				})
			})
		}
	}
}

func TestNoNeedlessElections(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		before := w.total(elections)
		for _, s := range w.servers {
			s.stallTill = w.now.Add(600 * time.Millisecond)
			w.load(l, time.Second)
			s.pausedTill = w.now.Add(400 * time.Millisecond)
			w.run(w.upTo(3 * time.Second))
		}
		// A node that cannot reach the leader must not unseat it through the third.
		w.servers[0].linkTo(w.servers[1]).cut, w.servers[1].linkTo(w.servers[0]).cut = true, true
		w.load(l, 2*time.Second)
		w.run(3 * time.Second)
		w.heal()
		w.run(time.Minute)
		if w.verify(l); w.total(elections) != before {
			w.failf("there were %d elections", w.total(elections)-before)
		}
	})
}

func TestIdleGroupsSleep(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		w.run(30 * time.Second)
		for _, s := range w.servers {
			for _, id := range []GroupID{CatalogID, l.id} {
				if r := s.group(id).rep; !r.asleep || len(r.log.entries) > 0 {
					w.failf("on %s, %s is awake or keeps entries", s.name, groupName(id))
				}
			}
		}
	})
}

func TestPlannedStopFailsNoWrite(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		var client func()
		client = func() {
			if s := w.leader(l.id); s != nil {
				s.submit(l, publish("x"), func(_ stream.Outcome, err error) {
					if err != nil {
						w.failf("a write that was accepted failed: %v", err)
					}
				})
			}
			w.after(3*time.Millisecond, client)
		}
		client()
		for _, s := range w.servers {
			s.stop()
			w.confirmOne(l, 50*time.Millisecond)
			s.start()
			w.await(5*time.Second, "the replica is current", func() error {
				if slices.ContainsFunc(w.leader(l.id).group(l.id).Status().Replicas, func(r ReplicaStatus) bool { return !r.Current }) {
					return errors.New("it is not")
				}
				return nil
			})
		}
	})
}

func TestLeadersSpreadOut(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.threeReplicas()
		for id := range GroupID(30) {
			for _, s := range w.servers {
				s.do(func() {
					s.node.Host(id+2, Spec{Nodes: []string{"n1", "n2", "n3"}, Founder: w.servers[0].node.run}, new(client))
				})
			}
		}
		w.run(25 * time.Second)
		before := w.total(elections)
		w.run(25 * time.Second)
		for _, s := range w.servers {
			if leads := s.node.mesh.leads; leads < 8 || w.total(elections) != before {
				w.failf("%s leads %d of 32 groups, or they have not come to rest", s.name, leads)
			}
		}
	})
}

func TestStepDownToAPreferredNode(t *testing.T) {
	scenario(t, 4, func(w *world) {
		l := w.threeReplicas()
		for _, test := range []struct {
			to   string
			want error
		}{{"n3", nil}, {"n4", ErrNoSuccessor}, {"n2", nil}} {
			got := errors.New("no answer")
			s := w.leader(l.id)
			s.do(func() { s.group(l.id).StepDown(test.to, func(err error) { got = err }) })
			w.run(200 * time.Millisecond)
			if !errors.Is(got, test.want) || got == nil && w.servers[3].group(l.id).Leader() != test.to {
				w.failf("stepping down for %s: %v", test.to, got)
			}
		}
	})
}

func TestCutOffLeaderConfirmsNothing(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		w.run(5 * time.Second)
		old := w.leader(l.id)
		w.isolate(old)
		var write, read error
		old.submit(l, publish("stale"), func(_ stream.Outcome, err error) { write = err })
		old.do(func() { old.group(l.id).Barrier(func(err error) { read = err }) })
		w.run(4 * time.Second)
		if !errors.Is(write, ErrLeadershipLost) || !errors.Is(read, ErrNoQuorum) {
			w.failf("the write got %v, and the read %v", write, read)
		}
		w.heal()
		w.verify(l)
	})
}

func TestLaggardCatchesUpThroughRestarts(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		gone := w.create("B", "n1", "n2", "n3")
		w.load(gone, 200*time.Millisecond)
		laggard := w.servers[2]
		laggard.crash(false)
		for _, s := range w.servers[:2] {
			s.node.retainLimit, s.node.chunkLimit = 1<<10, 256
		}
		w.leader(CatalogID).propose(catalog.Command{Op: catalog.Delete, Stream: catalog.Stream{ID: gone.id}})
		w.load(l, 2*time.Second)
		again := w.create("B", "n2", "n1", "n3")
		w.load(again, 200*time.Millisecond)
		for range 3 {
			laggard.start()
			w.load(l, w.upTo(400*time.Millisecond))
			laggard.crash(true)
		}
		laggard.start()
		w.verify(l)
		w.verify(again)
		if laggard.group(gone.id) != nil {
			w.failf("the deleted stream is back")
		}
	})
}

// flipPayload damages one message in a server's segments.
func (s *server) flipPayload(payload string) {
	s.stop()
	found := false
	for _, name := range files(s.fs, "segments") {
		_ = s.fs.Corrupt(name, func(data []byte) []byte { // it exists
			if at := strings.Index(string(data), payload); at >= 0 {
				data[at] ^= 1
				found = true
			}
			return data
		})
	}
	if !found {
		s.failf("%s does not have the message", s.name)
	}
	s.start()
}

// kept returns the payloads of some messages that nobody tried to delete.
func (l *ledger) kept() (payloads []string) {
	for seq := uint64(1); seq <= l.last; seq++ {
		if _, deleting := l.deleting[seq]; !deleting && l.confirmed[seq] != "" {
			payloads = append(payloads, l.confirmed[seq])
		}
	}
	return payloads
}

func TestDamagedReplicasAreRebuilt(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		// Two at once, and one of them the leader.
		for i, s := range w.servers[:2] {
			s.flipPayload(l.kept()[i])
		}
		w.verify(l)
	})
}

func TestNoCopyIsDiscardedWhileAllAreDamaged(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		w.run(time.Second)
		var ids []uint64
		for _, s := range w.servers {
			ids = append(ids, s.group(l.id).rep.id)
			w.isolate(s)
		}
		for i, s := range w.servers {
			s.flipPayload(l.kept()[i])
		}
		w.heal()
		w.confirmOne(l, 5*time.Second)
		w.run(5 * time.Second)
		for i, s := range w.servers {
			if s.group(l.id).rep.id != ids[i] {
				w.failf("the replica on %s was discarded", s.name)
			}
		}
	})
}

func TestAuditFindsADivergedReplica(t *testing.T) {
	for _, victim := range []int{0, 1} {
		scenario(t, 3, func(w *world) {
			l := w.threeReplicas()
			w.verify(l)
			g := w.servers[victim].group(l.id)
			var b stream.Batch
			b.DeleteMsg(g.machine.(*Stream).state.FirstSeq(), false)
			if err := g.machine.apply(b.Seal(0, 0), new(stream.Effects)); err != nil {
				w.failf("%v", err)
			}
			w.leader(l.id).group(l.id).rep.scrub.due = w.now
			w.run(3 * time.Second)
			w.verify(l)
		})
	}
}

func TestMovingAStream(t *testing.T) {
	scenario(t, 5, func(w *world) {
		l := w.threeReplicas()
		for _, nodes := range [][]string{{"n4"}, {"n5"}, {"n1", "n2", "n3", "n4", "n5"}, {"n2", "n3", "n4"}} {
			w.place(l, nodes...)
			w.load(l, 500*time.Millisecond)
			w.verify(l)
			if got := w.leader(l.id).group(l.id).Status().Replicas; !slices.EqualFunc(got, nodes, func(r ReplicaStatus, node string) bool { return r.Node == node }) {
				w.failf("the replicas are %v, not on %v", got, nodes)
			}
		}
	})
}

func TestFormationWaitsForEveryRoute(t *testing.T) {
	scenario(t, 5, func(w *world) {
		for _, s := range w.servers[1:] {
			s.start()
		}
		if w.run(5 * time.Second); w.leader(CatalogID) != nil {
			w.failf("a cluster formed without a configured route")
		}
		w.startAll()
		w.await(2*time.Second, "it forms", func() error { return w.agreed(CatalogID) })
	})
}

func TestEmptyDisksJoinALiveCluster(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		id := w.servers[0].node.mesh.cluster
		w.servers[0].crash(false)
		w.servers[0].fs = storage.NewMemFS()
		w.addServer()
		w.addServer()
		w.startAll()
		w.verify(l)
		for _, s := range w.servers {
			if s.node.mesh.cluster != id || s.group(CatalogID).rep.members().voters(nil) != 5 {
				w.failf("%s is not one of five in the old cluster", s.name)
			}
		}
	})
}

// runAlone gives a server a stream of its own, as a single server.
func (s *server) runAlone(name string) *ledger {
	s.standalone = true
	s.start()
	l := s.create(name)
	s.load(l, 200*time.Millisecond)
	s.crash(true)
	s.standalone = false
	return l
}

func TestSingleServerBringsItsStreams(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.servers[2].runAlone("A")
		w.startAll()
		w.verify(l)
		w.place(l, "n1", "n2", "n3")
		w.run(100 * time.Millisecond)
		if w.verify(l); w.servers[0].group(l.id).rep == nil {
			w.failf("the stream has not grown to the other nodes")
		}

		late := w.addServer()
		others := w.servers
		w.servers = []*server{late}
		late.runAlone("B")
		w.servers = others
		late.start()
		if w.run(time.Second); !errors.Is(late.node.Err(), errOwnStreams) || late.entry("B") == nil {
			w.failf("a late node with streams of its own reports %v", late.node.Err())
		}

		s := w.servers[0]
		s.crash(false)
		if s.standalone = true; s.boot() == nil {
			w.failf("a cluster's data directory opened as a single server")
		}
	})
}

func TestRemoveNode(t *testing.T) {
	scenario(t, 4, func(w *world) {
		w.startAll()
		w.await(3*time.Second, "it forms", func() error { return w.agreed(CatalogID) })
		got, s := errors.New("no answer"), w.leader(CatalogID)
		s.do(func() { s.node.Catalog().RemoveNode("n4", func(err error) { got = err }) })
		if w.run(5 * time.Second); got != nil || len(s.node.Catalog().Status().Replicas) != 3 {
			w.failf("after %v, the members are %v", got, s.node.Catalog().Status().Replicas)
		}
		w.servers[3].crash(false)
		w.servers[3].start()
		if w.run(3 * time.Second); len(s.node.Catalog().Status().Replicas) != 4 {
			w.failf("the node did not rejoin after a restart")
		}
	})
}

func TestRecoveryFromALostQuorum(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		w.verify(l)
		survivor := w.servers[2]
		for _, s := range w.servers[:2] {
			s.crash(true)
		}
		w.servers[0].fs = storage.NewMemFS()
		w.servers[0].start()
		if w.run(20 * time.Second); w.leader(l.id) != nil {
			w.failf("a group went on without a quorum, unasked")
		}
		survivor.do(survivor.node.Recover)
		w.confirmOne(l, 5*time.Second)
		w.load(l, 300*time.Millisecond)
		w.startAll() // with its old disk
		w.verify(l)
	})
}

// A founder whose journal loses its end remembers a time when it was the only voter.
func TestRolledBackFounderDoesNotLeadAlone(t *testing.T) {
	scenario(t, 3, func(w *world) {
		l := w.threeReplicas()
		unreplicated := w.create("B", "n1")
		s := w.servers[0]
		for range 50 {
			s.publish(l)
			w.run(5 * time.Millisecond)
		}
		s.crash(false)
		for _, name := range files(s.fs, "journal") {
			_ = s.fs.Corrupt(name, func(data []byte) []byte { return data[:w.rand.IntN(len(data)/8)] }) // it exists
		}
		s.start()
		w.load(l, time.Second)
		w.verify(l)
		w.confirmOne(unreplicated, 5*time.Second)
	})
}

func TestMemoryStreamOutlivesItsNodes(t *testing.T) {
	scenario(t, 3, func(w *world) {
		w.startAll()
		l := w.create(memoryStream, "n1", "n2", "n3")
		w.load(l, 200*time.Millisecond)
		w.verify(l)
		for _, restarted := range []int{2, 3} {
			for _, s := range w.servers[:restarted] {
				s.crash(false)
			}
			w.startAll()
			w.verify(l)
			got, _ := contents(w.servers[0].clients[l.id].stream)
			if survived := slices.Contains(slices.Collect(maps.Values(got)), l.kept()[0]); survived != (restarted < 3) {
				w.failf("after %d nodes restarted, messages survived: %v", restarted, survived)
			}
		}
	})
}
