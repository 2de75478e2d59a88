package storage

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorSize is the unit that a disk writes whole or not at all.
const sectorSize = 512

// memData is the contents of a file in a MemFS.
type memData struct {
	data       []byte // as reads see it
	allocated  int64
	syncedSize int
	broken     []int64          // offsets of unreadable blocks
	undo       map[int]oldBlock // by offset: what the disk holds where it differs from data
}

type oldBlock struct {
	data []byte // shorter than a block where the disk holds nothing
	// dropped is set when a sync failed: the block counts as clean, so only
	// writing it again gets it to the disk.
	dropped bool
}

func (d *memData) size() int64 { return max(int64(len(d.data)), d.allocated) }

// touch saves the blocks between two offsets before they change.
func (d *memData) touch(from, to int) {
	if d.undo == nil {
		d.undo = map[int]oldBlock{}
	}
	for off := from &^ (blockSize - 1); off < to; off += blockSize {
		old, ok := d.undo[off]
		if !ok && off < len(d.data) {
			old.data = slices.Clone(d.data[off:min(off+blockSize, len(d.data))])
		}
		d.undo[off] = oldBlock{data: old.data}
	}
}

func (d *memData) resize(size int) {
	if grow := size - len(d.data); grow > 0 {
		d.data = append(d.data, make([]byte, grow)...)
	}
	d.data = d.data[:size]
}

func (d *memData) afterCrash(rng *rand.Rand) memData {
	after := memData{data: slices.Clone(d.data), allocated: d.allocated}
	if rng == nil {
		after.undo, after.syncedSize = maps.Clone(d.undo), d.syncedSize
		return after
	}
	low, high := min(d.syncedSize, len(d.data)), max(d.syncedSize, len(d.data))
	after.resize([]int{low, high, high, low + rng.IntN(high-low+1)}[rng.IntN(4)])
	lossRate := []float64{0, 0.02, 0.5, 1}[rng.IntN(4)]
	for _, start := range slices.Sorted(maps.Keys(d.undo)) {
		old := d.undo[start]
		for off := start; off < min(start+blockSize, len(after.data)); off += sectorSize {
			if old.dropped || rng.Float64() < lossRate {
				sector := after.data[off:min(off+sectorSize, len(after.data))]
				clear(sector[copy(sector, old.data[min(off-start, len(old.data)):]):])
			}
		}
	}
	after.syncedSize = len(after.data)
	return after
}

func overlaps(off int64, size int) func(block int64) bool {
	return func(block int64) bool { return block+blockSize > off && block < off+int64(size) }
}

type memFile struct {
	fs     *MemFS
	node   *memNode
	direct bool
	closed bool
}

func (f *memFile) ReadAt(p []byte, off int64) (int, error) {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed {
		return 0, fs.ErrClosed
	}
	if slices.ContainsFunc(f.node.broken, overlaps(off, len(p))) {
		return 0, ErrBadSector
	}
	n := copy(p, f.node.data[min(off, int64(len(f.node.data))):])
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// alter runs a change that may grow the file by at most room bytes.
func (f *memFile) alter(change func(n *memNode, room int64) error) error {
	m := f.fs
	m.mu.Lock()
	defer m.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	if err := m.write(); err != nil {
		return err
	}
	before := f.node.size()
	err := change(f.node, max(0, m.capacity-m.used))
	if !f.node.removed {
		m.used += f.node.size() - before
	}
	return err
}

func (f *memFile) WriteAt(p []byte, off int64) (written int, err error) {
	if f.direct && (off%blockSize != 0 || len(p)%blockSize != 0 || misalignment(p) != 0) {
		return 0, errors.New("unaligned direct write")
	}
	err = f.alter(func(n *memNode, room int64) error {
		if fits := int(max(0, min(int64(len(p)), n.size()+room-off))); fits > 0 {
			n.touch(int(off), int(off)+fits)
			n.resize(max(len(n.data), int(off)+fits))
			n.broken = slices.DeleteFunc(n.broken, overlaps(off, fits))
			written = copy(n.data[off:], p[:fits])
		}
		if written < len(p) {
			return ErrFull
		}
		return nil
	})
	return written, err
}

func (f *memFile) Truncate(size int64) error {
	return f.alter(func(n *memNode, _ int64) error {
		n.allocated = min(n.allocated, size)
		if n.size() != size {
			n.touch(int(size), len(n.data))
			n.resize(int(size))
		}
		return nil
	})
}

func (f *memFile) Allocate(size int64) error {
	return f.alter(func(n *memNode, room int64) error {
		if size > n.size()+room {
			return ErrFull
		}
		n.allocated = max(n.allocated, size)
		return nil
	})
}

func (f *memFile) StartSync() {}

func (f *memFile) Sync() error {
	return f.alter(func(n *memNode, _ int64) error {
		if f.fs.failSyncs > 0 {
			f.fs.failSyncs--
			for off, old := range n.undo {
				n.undo[off] = oldBlock{data: old.data, dropped: true}
			}
			return ErrSyncFailed
		}
		maps.DeleteFunc(n.undo, func(off int, old oldBlock) bool { return !old.dropped || off >= len(n.data) })
		n.syncedSize = len(n.data)
		return nil
	})
}

func (f *memFile) Close() error {
	f.fs.mu.Lock()
	defer f.fs.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.fs.open--
	return nil
}
