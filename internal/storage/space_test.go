package storage

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"testing"
)

// fill publishes until that is refused. No admitted write may fail.
func fill(t *testing.T, n *node, w *workload) (admitted int) {
	t.Helper()
	for ; ; admitted += 4 {
		if err := n.Admit(4 * 4096); errors.Is(err, ErrFull) {
			return admitted
		}
		must(t, w.write(n, publishes(1, 4, 4096)))
		must(t, n.Flush())
		if n.CheckpointDue() {
			must(t, n.checkpoint())
		}
	}
}

func TestFullDiskRecoversAfterAPurge(t *testing.T) {
	t.Parallel()
	fs := NewMemFS()
	fs.SetCapacity(24 << 20)
	n, w := mustOpen(t, fs), &workload{}
	for range 3 {
		if got := fill(t, n, w); got < 3000 {
			t.Fatalf("only %d messages of 4 KiB fitted", got)
		}
		for seq := range uint64(1000) { // small writes go on, and recycle the journal
			must(t, w.write(n, []command{{group: 2, first: seq + 1, last: seq + 1}}))
			if n.CheckpointDue() {
				must(t, n.checkpoint())
			}
		}
		n.expectWhole(t, w.history)
		must(t, w.write(n, []command{{group: 1, first: 1, last: 1 << 60}}))
		must(t, n.checkpoint())
	}
	mustOpen(t, fs.Crash(rand.New(rand.NewPCG(1, 0)))).expectWhole(t, w.history)
}

func TestDiskFilledByAnotherProgram(t *testing.T) {
	t.Parallel()
	fs := NewMemFS()
	n, w := mustOpen(t, fs), &workload{}
	for range 40 { // none of it is flushed
		must(t, n.Admit(256<<10))
		must(t, w.write(n, publishes(1, 4, 64<<10)))
	}
	fs.SetCapacity(fs.Used())
	fill(t, n, w)
	must(t, w.write(n, []command{{group: 1, first: 1, last: 2}}))
	must(t, n.checkpoint())
	fill(t, n, w)

	fs = fs.Crash(rand.New(rand.NewPCG(1, 0))) // it also starts on a full disk
	fs.SetCapacity(fs.Used())
	n = mustOpen(t, fs)
	n.expectWhole(t, w.history)
	fs.SetCapacity(1 << 30)
	must(t, n.Admit(100))
	must(t, w.write(n, publishes(1, 1, 100)))
}

func TestCompactionGivesSpaceBack(t *testing.T) {
	const keys, size = 2000, 1000
	for name, victim := range map[string]func(*rand.Rand, int) int{
		"key-value":                 func(rng *rand.Rand, _ int) int { return rng.IntN(keys) },
		"work queue":                func(_ *rand.Rand, i int) int { return i % keys },
		"queue with stuck messages": func(_ *rand.Rand, i int) int { return min(keys-1, i/500) + i%(keys-min(keys-1, i/500)) },
	} {
		for _, inMemory := range []bool{false, true} {
			t.Run(name, func(t *testing.T) {
				t.Parallel()
				fs, rng := NewMemFS(), rand.New(rand.NewPCG(1, 0))
				n := mustOpen(t, fs)
				if inMemory {
					n.messages[1] = NewMemoryMessages()
				}
				l, held := n.streams.get(1), make([]uint64, keys)
				for i := range 20 * keys {
					key := victim(rng, i)
					delete(l.sizes, held[key])
					n.apply(command{group: 1, size: size})
					if held[key] = l.last; i%keys == keys-1 {
						must(t, n.checkpoint())
						if used := max(n.Messages(1).Size(), bytesIn(t, fs, segmentDir)); used > 3*keys*size {
							t.Fatalf("%d bytes hold %d", used, keys*size)
						}
					}
				}
				if lost := n.unreadable(t); lost > 0 {
					t.Fatalf("%d messages lost", lost)
				}
				clear(l.sizes)
				must(t, n.checkpoint())
				if left := filesIn(t, fs, segmentDir); len(left) > 0 || n.Messages(1).Size() > 0 || n.buffers.lent.Load() != 0 {
					t.Fatalf("an empty stream has %v and %d bytes of buffers", left, n.buffers.lent.Load())
				}
			})
		}
	}
}

func TestJournalAndCheckpointsStaySmall(t *testing.T) {
	t.Parallel()
	fs := smallDisk()
	n := mustOpen(t, fs)
	for i := range 200 {
		must(t, n.write(command{group: 1, size: 100 << 10}, command{group: 1, first: 1, last: 1 << 60}))
		n.PutPart(metaGroup, "ballast", make([]byte, 50<<10))
		if i%5 == 0 {
			must(t, n.checkpoint())
		}
	}
	must(t, n.checkpoint())
	must(t, n.Trim())
	if journal, checkpoints := bytesIn(t, fs, journalDir), bytesIn(t, fs, checkpointDir); journal > 2<<20 || checkpoints > 1<<20 {
		t.Fatalf("the journal takes %d bytes and the checkpoints %d", journal, checkpoints)
	}
}

func TestEraseLeavesNoCopy(t *testing.T) {
	fs := NewMemFS()
	n, w := mustOpen(t, fs), &workload{}
	must(t, w.write(n, publishes(1, 100, 500)))
	must(t, n.checkpoint())
	// Files that are held open show what a removal leaves on the disk.
	var files []File
	copies := func() (found int) {
		for _, e := range filesIn(t, fs, journalDir, checkpointDir, segmentDir) {
			f, err := fs.Open(e.Name, 0)
			must(t, err)
			files = append(files, f)
		}
		for _, f := range files {
			data := make([]byte, 1<<20)
			must(t, readPadded(f, data, 0))
			if bytes.Contains(data, []byte("<1:50>")) {
				found++
			}
		}
		return found
	}
	if got := copies(); got != 2 {
		t.Fatalf("%d files have the message, want the journal and a segment", got)
	}
	must(t, w.write(n, []command{{group: 1, first: 50, last: 50}}))
	n.Messages(1).Erase(50)
	_, err := n.Journal().Retire()
	must(t, err)
	must(t, n.checkpoint())
	if got := copies(); got != 0 {
		t.Fatalf("%d files still have the message", got)
	}
	mustOpen(t, fs.Crash(nil)).expectWhole(t, w.history)
}

func TestRestartsReuseJournalFiles(t *testing.T) {
	fs := NewMemFS()
	for range 10 {
		n := mustOpen(t, fs)
		must(t, n.write(publishes(1, 10, 100)...))
		must(t, n.checkpoint())
		fs = fs.Crash(nil)
	}
	if files := filesIn(t, fs, journalDir); len(files) > 2 {
		t.Errorf("ten starts left %d journal files", len(files))
	}
}
