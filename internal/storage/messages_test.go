package storage

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

// Reads in any order agree with a map, whether the messages are buffered,
// flushed, compressed or reopened, and whatever the gaps between them.
func TestReadsMatchAModel(t *testing.T) {
	for seed := range uint64(seeds(9)) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			rng, fs := rand.New(rand.NewPCG(seed, 3)), NewMemFS()
			n := mustOpen(t, fs)
			inMemory := seed%3 == 0
			if inMemory {
				n.messages[1] = NewMemoryMessages()
			}
			for range 8 {
				m, l := n.Messages(1), n.streams.get(1)
				m.SetCompression(seed%3 == 1)
				largest := []int{1, 200, 5000}[rng.IntN(3)]
				for i := range 400 {
					l.last += []uint64{0, 0, 0, 1, 50}[rng.IntN(5)]
					size := rng.IntN(largest)
					if rng.IntN(600) == 0 {
						l.last, size = l.last+1<<33, 3<<20
					}
					if n.apply(command{group: 1, size: size}); i%100 == 0 {
						must(t, n.Flush())
					}
				}
				checkReads(t, m, l, rng)
				must(t, n.checkpoint())
				if !inMemory && rng.IntN(2) == 0 {
					fs = fs.Crash(rng)
					n = mustOpen(t, fs)
				}
			}
			if len(n.damage) > 0 {
				t.Fatal(n.damage)
			}
		})
	}
}

func checkReads(t *testing.T, m *Messages, l *liveSet, rng *rand.Rand) {
	t.Helper()
	r := m.Reader()
	defer r.Close()
	seqs := slices.Sorted(maps.Keys(l.sizes))
	after := uint64(0)
	for _, seq := range seqs {
		if got, err := r.Next(after); err != nil || !sameMessage(got, testMessage(1, seq, l.sizes[seq])) {
			t.Fatalf("Next(%d) = %d, %v; want %d", after, got.Seq, err, seq)
		}
		after = seq + 1
	}
	if _, err := r.Next(after); !errors.Is(err, ErrNotFound) {
		t.Fatalf("Next past the end = %v", err)
	}
	for range 500 {
		seq := seqs[rng.IntN(len(seqs))] + rng.Uint64N(3) - 1
		got, err := r.Read(seq)
		if size, ok := l.sizes[seq]; ok && (err != nil || !sameMessage(got, testMessage(1, seq, size))) || !ok && !errors.Is(err, ErrNotFound) {
			t.Fatalf("Read(%d) = %d, %v; stored: %v", seq, got.Seq, err, ok)
		}
	}
}

func TestReaderHoldsRemovedMessages(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	must(t, n.write(publishes(1, 100, 1000)...))
	must(t, n.checkpoint())
	r := n.Messages(1).Reader()
	must(t, n.write(command{group: 1, first: 1, last: 100}))
	must(t, n.checkpoint())
	must(t, n.write(command{group: 1, size: 1000}))
	for _, seq := range []uint64{1, 100, 101} {
		if got, err := r.Read(seq); err != nil || !sameMessage(got, testMessage(1, seq, 1000)) {
			t.Fatalf("Read(%d) = %v", seq, err)
		}
	}
	r.Close()
	must(t, n.Trim())
	if left := filesIn(t, fs, segmentDir); len(left) > 0 {
		t.Fatalf("left: %v", left)
	}
}

func TestDroppedFilesStayUntilTheCheckpoint(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	history := publishes(1, 10, 100)
	must(t, n.write(history...))
	must(t, n.checkpoint())
	n.Messages(1).Drop()
	n.DropGroup(1)
	must(t, n.Trim())
	if len(filesIn(t, fs, segmentDir)) != 1 {
		t.Fatal("a file that the checkpoint names was removed")
	}
	must(t, n.Commit(n.Journal().End()))
	if left := filesIn(t, fs, segmentDir); len(left) > 0 {
		t.Fatalf("left: %v", left)
	}
}

func TestCompressionShrinksSealedSegments(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	n.Messages(1).SetCompression(true)
	history := publishes(1, 4200, 2000)
	must(t, n.write(history...))
	must(t, n.checkpoint())
	if size := bytesIn(t, fs, segmentDir); size > 2<<20 {
		t.Fatalf("8 MB of repeated text take %d bytes", size)
	}
	mustOpen(t, fs.Crash(nil)).expectWhole(t, history)
}

func TestManyStreamsShareBuffersAndDescriptors(t *testing.T) {
	t.Parallel()
	fs := NewMemFS()
	n := mustOpen(t, fs)
	var history []command
	for g := range Group(10_000) {
		history = append(history, command{group: g, size: 10})
		n.apply(history[g])
		if n.Throttle(); n.Backlogged() {
			t.Fatal("over budget after Throttle")
		}
	}
	must(t, n.checkpoint())
	n.expectWhole(t, history)
	if open := fs.OpenFiles(); open > maxOpenSegments+3 {
		t.Fatalf("%d files are open", open)
	}
	must(t, n.Close())
	if open := fs.OpenFiles(); open > 0 {
		t.Fatalf("%d files are open after Close", open)
	}
}

// lockedSet is a stream's state and lock.
type lockedSet struct {
	sync.Mutex
	liveSet
}

func (l *lockedSet) Usage(first, last uint64) (msgs, bytes uint64) {
	l.Lock()
	defer l.Unlock()
	return l.liveSet.Usage(first, last)
}

func (l *lockedSet) AppendLive(dst []uint64, first, last uint64) []uint64 {
	l.Lock()
	defer l.Unlock()
	return l.liveSet.AppendLive(dst, first, last)
}

// On a real directory, where large messages take the direct path.
func TestConcurrentUse(t *testing.T) {
	dir, err := OpenDir(t.TempDir())
	must(t, err)
	defer dir.Close()
	n := mustOpen(t, dir)
	m, l := n.Messages(1), &lockedSet{liveSet: liveSet{sizes: map[uint64]int{}}}
	done := make(chan struct{})
	var wg sync.WaitGroup
	repeat := func(step func() error) {
		wg.Go(func() {
			for {
				select {
				case <-done:
					return
				case <-n.FlushNeeded():
				}
				if err := step(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	repeat(n.Flush)
	repeat(func() error {
		err := m.Compact(l)
		l.Lock()
		n.PutMessages(m)
		l.Unlock()
		return errors.Join(err, n.Commit(0))
	})
	readLive := func() error {
		l.Lock()
		r, sizes := m.Reader(), maps.Clone(l.sizes)
		l.Unlock()
		defer r.Close()
		for seq, size := range sizes {
			if got, err := r.Read(seq); err != nil || !sameMessage(got, testMessage(1, seq, size)) {
				return errors.Join(fmt.Errorf("message %d is wrong", seq), err)
			}
		}
		return nil
	}
	held := make([]uint64, 300)
	for i := range 12_000 {
		if i == 6000 {
			repeat(readLive)
		}
		key, size := rand.IntN(len(held)), rand.IntN(8000)
		l.Lock()
		delete(l.sizes, held[key])
		held[key] = l.apply(command{size: size})
		m.Append(testMessage(1, l.last, size))
		l.Unlock()
		n.Throttle()
	}
	close(done)
	wg.Wait()
	must(t, readLive())
}

func TestAppendAndReadDoNotAllocate(t *testing.T) {
	m, msg := NewMemoryMessages(), testMessage(1, 0, 128)
	r := m.Reader()
	defer r.Close()
	if allocs := testing.AllocsPerRun(1000, func() {
		msg.Seq++
		m.Append(msg)
		if _, err := r.Read(msg.Seq); err != nil {
			t.Fatal(err)
		}
	}); allocs > 0 {
		t.Fatalf("%v allocations for each message", allocs)
	}
}
