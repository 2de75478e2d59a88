package durability

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
	"github.com/dotbus/dotbus/internal/storage"
)

func (s *site) expectAtLeast(stream string, acknowledged map[uint64]string) {
	s.t.Helper()
	held := s.held(stream)
	for seq, want := range acknowledged {
		if held[seq] != want {
			s.t.Fatalf("sequence %d holds %.40q, but %.40q was acknowledged", seq, held[seq], want)
		}
	}
}

// flood publishes from several goroutines, and consumes, until each meets an
// error. It returns what was acknowledged, and the highest sequence delivered.
func (s *site) flood(round int) (acknowledged map[uint64]string, delivered uint64) {
	acknowledged = map[uint64]string{}
	var mu sync.Mutex
	consuming, err := s.consumer("S", "C").Consume(func(m jetstream.Msg) {
		if meta, err := m.Metadata(); err == nil && m.Ack() == nil {
			mu.Lock()
			defer mu.Unlock()
			delivered = max(delivered, meta.Sequence.Stream)
		}
	})
	s.must(err)
	var publishers sync.WaitGroup
	for p := range 8 {
		publishers.Go(func() {
			for i := 0; ; i++ {
				payload := fmt.Sprint(round, p, i, strings.Repeat(".", i%7*1000))
				ack, err := s.js.Publish(s.ctx, "S", []byte(payload))
				if err != nil {
					if !refused(err) {
						s.t.Errorf("a publish got no error reply: %v", err)
					}
					return
				}
				mu.Lock()
				acknowledged[ack.Sequence] = payload
				mu.Unlock()
			}
		})
	}
	publishers.Wait()
	consuming.Stop()
	<-consuming.Closed()
	return acknowledged, delivered
}

func TestPowerCutsUnderLoad(t *testing.T) {
	t.Parallel()
	disk, rng := storage.NewMemFS(), rand.New(rand.NewPCG(5, 5))
	disk.SetCapacity(48 << 20) // small, so that checkpoints come often and journal files are reused
	s := newSite(t, disk)
	s.addStream(jetstream.StreamConfig{Name: "S"})
	s.addConsumer("S", jetstream.ConsumerConfig{Durable: "C"})
	all := map[uint64]string{}
	for round := range 5 {
		s.disk.CutPowerAfter(200 + rng.IntN(800))
		acknowledged, delivered := s.flood(round)
		s.crash(rng)
		s.start()
		maps.Copy(all, acknowledged)
		last := s.stream("S").CachedInfo().State.LastSeq
		if ahead := max(delivered, s.consumer("S", "C").CachedInfo().Delivered.Stream); ahead > last {
			t.Fatalf("the consumer got %d, and the stream ends at %d", ahead, last)
		}
	}
	if len(all) < 100 {
		t.Fatalf("only %d messages were acknowledged", len(all))
	}
	s.expectAtLeast("S", all)
}

func TestNewStreamSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	s, rng := newSite(t, storage.NewMemFS()), rand.New(rand.NewPCG(6, 6))
	for i := range 8 {
		name := fmt.Sprint("S", i)
		s.addStream(jetstream.StreamConfig{Name: name})
		if i%2 == 1 {
			s.addConsumer(name, jetstream.ConsumerConfig{Durable: "C"})
		}
		s.crash(rng)
		s.start()
		s.expectNext(name, 1)
		if i%2 == 1 {
			s.fetch(name, "C", 1)
		}
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S"})
	s.addConsumer("S", jetstream.ConsumerConfig{Durable: "C"})
	s.addConsumer("S", jetstream.ConsumerConfig{Durable: "LATE"})
	s.disk.SetCapacity(s.disk.Used() + 8<<20)
	acknowledged, _ := s.flood(0)
	s.disk.SetCapacity(s.disk.Used()) // another program takes the rest

	s.expectAtLeast("S", acknowledged)
	for seq := range uint64(300) {
		s.must(s.fetch("S", "LATE", seq+1)[0].DoubleAck(s.ctx))
	}
	s.disk.SetCapacity(s.disk.Used() + 5<<20)
	s.must(s.stream("S").Purge(s.ctx))
	var ack *jetstream.PubAck
	servertest.Eventually(t, "publishes are taken again", func() bool {
		var err error
		ack, err = s.js.Publish(s.ctx, "S", []byte("after"))
		return err == nil
	})
	s.crash(rand.New(rand.NewPCG(7, 7)))
	s.start()
	s.expectHeld("S", map[uint64]string{ack.Sequence: "after"})
}

func TestFailedSyncGetsAnErrorAndLosesNothing(t *testing.T) {
	t.Parallel()
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "S"})
	acknowledged := s.publishNumbered("S", 3)
	s.stop() // leaves no segment for a checkpoint to sync, so that the journal meets the failure
	s.start()
	s.disk.FailSyncs(1 << 30)
	if _, err := s.js.Publish(s.ctx, "S", []byte("unsure")); !refused(err) {
		t.Fatalf("a publish that was not synced got %v", err)
	}
	s.disk.FailSyncs(0)
	servertest.Eventually(t, "publishes are taken again", func() bool {
		ack, err := s.js.Publish(s.ctx, "S", []byte("after"))
		if err == nil {
			acknowledged[ack.Sequence] = "after"
		}
		return err == nil
	})
	s.crash(rand.New(rand.NewPCG(8, 8)))
	s.start()
	s.expectAtLeast("S", acknowledged)
}
