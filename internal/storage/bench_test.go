package storage

import (
	"fmt"
	"math/rand/v2"
	"testing"
)

func openOnDisk(b *testing.B) *node {
	dir, err := OpenDir(b.TempDir())
	must(b, err)
	b.Cleanup(func() { dir.Close() })
	return mustOpen(b, dir)
}

// eachMode runs a benchmark through the page cache and, if it can, around it.
func eachMode(b *testing.B, sizes []int, run func(b *testing.B, n *node, size int)) {
	for _, size := range sizes {
		for _, mode := range []Mode{0, Direct} {
			b.Run(fmt.Sprintf("size=%d/direct=%v", size, mode != 0), func(b *testing.B) {
				n := openOnDisk(b)
				n.direct &= mode
				b.SetBytes(int64(size))
				run(b, n, size)
			})
		}
	}
}

func BenchmarkJournalSync(b *testing.B) {
	eachMode(b, []int{200, 8 << 10, 512 << 10, 4 << 20}, func(b *testing.B, n *node, size int) {
		record := Record{Group: 1, Entries: []Entry{{Data: make([]byte, size)}}}
		for b.Loop() {
			n.Journal().Append(record)
			must(b, n.Journal().Sync())
			if n.CheckpointDue() {
				must(b, n.checkpoint())
			}
		}
	})
}

func BenchmarkAppend(b *testing.B) {
	eachMode(b, []int{128, 4096}, func(b *testing.B, n *node, size int) {
		m, msg := n.Messages(1), testMessage(1, 0, size)
		for b.Loop() {
			msg.Seq++
			m.Append(msg)
			if msg.Seq%256 == 0 {
				must(b, n.Flush())
			}
			if msg.Seq%uint64(checkpointInterval/size) == 0 {
				n.PutMessages(m)
				must(b, n.Commit(0))
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	const count = 400_000
	n := openOnDisk(b)
	m, msg := n.Messages(1), testMessage(1, 0, 128)
	for range count {
		msg.Seq++
		m.Append(msg)
		n.Throttle()
	}
	must(b, m.flushAll())
	b.Run("sequential", func(b *testing.B) {
		r := m.Reader()
		defer r.Close()
		for i := uint64(0); b.Loop(); i++ {
			if _, err := r.Read(i%count + 1); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run("random", func(b *testing.B) {
		for b.Loop() {
			r := m.Reader()
			if _, err := r.Read(rand.Uint64N(count) + 1); err != nil {
				b.Fatal(err)
			}
			r.Close()
		}
	})
}

func BenchmarkCheckpointOfManyStreams(b *testing.B) {
	n := openOnDisk(b)
	for b.Loop() {
		for g := range Group(2000) {
			n.apply(command{group: g, size: 100})
		}
		must(b, n.checkpoint())
	}
}
