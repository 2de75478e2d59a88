package storage

import (
	"errors"
	"testing"
)

// watchedFS counts the files that are opened around the page cache.
type watchedFS struct {
	FS
	direct int
}

func (w *watchedFS) Open(name string, mode Mode) (File, error) {
	if mode&Direct != 0 {
		w.direct++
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
				fs.direct = 0
				r := n.Messages(1).Reader()
				for seq := uint64(1); seq <= count; seq++ {
					if got, err := r.Read(seq); err != nil || !sameMessage(got, testMessage(1, seq, size)) {
						t.Fatalf("Read(%d) = %d, %v", seq, got.Seq, err)
					}
				}
				r.Close()
				if fs.direct > 0 != wantCold {
					t.Errorf("%d reads went around the cache; want any: %v", fs.direct, wantCold)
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
