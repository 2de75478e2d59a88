package storage

import (
	"errors"
	"math/rand/v2"
	"sync/atomic"
	"testing"
)

// watchedFS counts the files that are opened around the page cache.
type watchedFS struct {
	FS
	direct atomic.Int32
}

func (w *watchedFS) Open(name string, mode Mode) (File, error) {
	if mode&Direct != 0 {
		w.direct.Add(1)
	}
	return w.FS.Open(name, mode)
}

func TestOnlyTheFirstReadOfLargeMessagesGoesAroundTheCache(t *testing.T) {
	const count, size = 40, 150_001
	dir, err := OpenDir(t.TempDir())
	must(t, err)
	t.Cleanup(func() { dir.Close() })
	for name, beneath := range map[string]FS{"memory": NewMemFS(), "disk": dir} {
		t.Run(name, func(t *testing.T) {
			fs := &watchedFS{FS: beneath}
			n := mustOpen(t, fs)
			if n.direct == 0 {
				t.Skip("this file system has no direct I/O")
			}
			must(t, n.write(publishes(1, count, size)...))
			must(t, n.checkpoint())
			for _, wantCold := range []bool{true, false} {
				fs.direct.Store(0)
				r := n.Messages(1).Reader()
				for seq := uint64(1); seq <= count; seq++ {
					if got, err := r.Read(seq); err != nil || !sameMessage(got, testMessage(1, seq, size)) {
						t.Fatalf("Read(%d) = %d, %v", seq, got.Seq, err)
					}
				}
				r.Close()
				if direct := fs.direct.Load(); direct > 0 != wantCold {
					t.Errorf("%d reads went around the cache; want any: %v", direct, wantCold)
				}
			}
		})
	}
}

func TestAColdReadOfATruncatedSegmentIsDamage(t *testing.T) {
	const size = 200_000
	fs := NewMemFS()
	n := mustOpen(t, fs)
	must(t, n.write(publishes(1, 4, size)...))
	must(t, n.checkpoint())
	f, err := fs.Open(n.Messages(1).active.name(), 0)
	must(t, err)
	must(t, errors.Join(f.Truncate(3*size+size/2), f.Close()))
	if lost := n.unreadable(t); lost != 1 {
		t.Errorf("%d messages are unreadable, want the last one", lost)
	}
}

// What a Reader is told to expect decides what it reads ahead, and never what it returns.
func TestReadsAreRightWhateverWasExpected(t *testing.T) {
	const count = 120
	for _, size := range []int{100, 70_001} {
		for seed := range uint64(4) {
			rng := rand.New(rand.NewPCG(seed, 0))
			n := mustOpen(t, NewMemFS())
			must(t, n.write(publishes(1, count, size)...))
			must(t, n.checkpoint())
			r := n.Messages(1).Reader()
			for seq := uint64(1); seq <= count; seq += 1 + rng.Uint64N(3) {
				if rng.IntN(10) == 0 {
					seq = max(seq, 10) - rng.Uint64N(10)
					r.Expect(seq + rng.Uint64N(count))
				}
				if got, err := r.Read(seq); err != nil || !sameMessage(got, testMessage(1, seq, size)) {
					t.Fatalf("size %d, seed %d: Read(%d) = %d, %v", size, seed, seq, got.Seq, err)
				}
			}
			r.Close()
		}
	}
}
