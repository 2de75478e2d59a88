package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"sync"
)

// The faults that a MemFS injects.
var (
	ErrPowerCut   = errors.New("simulated power cut")
	ErrSyncFailed = errors.New("simulated sync failure")
	ErrBadSector  = errors.New("simulated unreadable sector")
)

// MemFS is an FS in memory that can lose power, fill up and fail syncs. It
// promises no more than POSIX does: after a crash each unsynced sector is old
// or new, and each unsynced change to a directory happened or did not.
type MemFS struct {
	mu        sync.Mutex
	root      *memNode
	locked    bool
	capacity  int64
	used      int64
	writes    int
	cutAt     int // the power fails once writes reaches this; negative for never
	failSyncs int
	open      int
}

// memNode is a file or, if it has entries, a directory.
type memNode struct {
	memData
	entries map[string]*memNode
	durable map[string]*memNode
	changes []dirChange // since the last SyncDir
	removed bool
}

// dirChange atomically removes one name, adds another, or both.
type dirChange struct {
	remove, add string
	node        *memNode
}

func (c dirChange) apply(entries map[string]*memNode) {
	delete(entries, c.remove)
	if c.node != nil {
		entries[c.add] = c.node
	}
}

func newMemDir() *memNode {
	return &memNode{entries: map[string]*memNode{}, durable: map[string]*memNode{}}
}

func (n *memNode) change(c dirChange) {
	c.apply(n.entries)
	n.changes = append(n.changes, c)
}

// NewMemFS returns an empty file system with a terabyte of room.
func NewMemFS() *MemFS { return &MemFS{root: newMemDir(), capacity: 1 << 40, cutAt: -1} }

// SetCapacity sets how many bytes all files together may take.
func (m *MemFS) SetCapacity(bytes int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.capacity = bytes
}

// Used returns how many bytes all files together take.
func (m *MemFS) Used() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

// OpenFiles returns the number of open files.
func (m *MemFS) OpenFiles() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}

// Writes counts the calls so far that changed or synced something.
func (m *MemFS) Writes() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.writes
}

// CutPowerAfter lets n more writes succeed. The rest fail with ErrPowerCut.
func (m *MemFS) CutPowerAfter(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cutAt = m.writes + n
}

// FailSyncs makes the next n syncs of files fail. As on Linux, what they should
// have written stays readable, and no later sync writes it.
func (m *MemFS) FailSyncs(n int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.failSyncs = n
}

// Crash cuts the power and returns what is found on the disk afterwards. With
// a nil rng nothing unsynced is lost, as when only the process is killed.
func (m *MemFS) Crash(rng *rand.Rand) *MemFS {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.cutAt = m.writes
	after := &MemFS{capacity: m.capacity, cutAt: -1}
	after.root = after.survivor(m.root, rng, map[*memNode]*memNode{})
	return after
}

// survivor copies n into m as a crash leaves it.
func (m *MemFS) survivor(n *memNode, rng *rand.Rand, copies map[*memNode]*memNode) *memNode {
	if n == nil || copies[n] != nil {
		return copies[n]
	}
	if n.entries == nil {
		copies[n] = &memNode{memData: n.afterCrash(rng), removed: true}
		return copies[n]
	}
	dir := newMemDir()
	copies[n] = dir
	for _, name := range slices.Sorted(maps.Keys(n.durable)) {
		dir.durable[name] = m.survivor(n.durable[name], rng, copies)
	}
	dir.entries = maps.Clone(dir.durable)
	for _, c := range n.changes {
		if rng == nil || rng.IntN(2) == 0 {
			c.node = m.survivor(c.node, rng, copies)
			dir.change(c)
		}
	}
	if rng != nil {
		dir.durable, dir.changes = maps.Clone(dir.entries), nil
	}
	for _, child := range dir.entries {
		if child.removed {
			child.removed = false
			m.used += child.size()
		}
	}
	return dir
}

// Corrupt lets change alter a file's bytes behind the store's back, durably.
func (m *MemFS) Corrupt(name string, change func(data []byte) []byte) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err != nil {
		return err
	}
	m.used -= n.size()
	n.data = change(n.data)
	n.undo, n.syncedSize = nil, len(n.data)
	m.used += n.size()
	return nil
}

// BreakSector makes reads of the block at an offset fail until it is written again.
func (m *MemFS) BreakSector(name string, off int64) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err == nil {
		n.broken = append(n.broken, off&^(blockSize-1))
	}
	return err
}

// write accounts for one change, unless the power is off.
func (m *MemFS) write() error {
	if m.writes == m.cutAt {
		return ErrPowerCut
	}
	m.writes++
	return nil
}

func (m *MemFS) find(name string) (*memNode, error) {
	n := m.root
	if name == "." {
		return n, nil
	}
	for part := range strings.SplitSeq(name, "/") {
		if n = n.entries[part]; n == nil {
			return nil, &fs.PathError{Op: "open", Path: name, Err: fs.ErrNotExist}
		}
	}
	return n, nil
}

// link adds a node under a name, unless the name exists.
func (m *MemFS) link(name string, n *memNode) error {
	dir, err := m.find(path.Dir(name))
	if err != nil || dir.entries[path.Base(name)] != nil {
		return err
	}
	if err := m.write(); err != nil {
		return err
	}
	dir.change(dirChange{add: path.Base(name), node: n})
	return nil
}

// Open implements FS.
func (m *MemFS) Open(name string, mode Mode) (File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if mode&Create != 0 {
		if err := m.link(name, &memNode{}); err != nil {
			return nil, err
		}
	}
	n, err := m.find(name)
	if err != nil {
		return nil, err
	}
	m.open++
	return &memFile{fs: m, node: n, direct: mode&Direct != 0}, nil
}

// Mkdir implements FS.
func (m *MemFS) Mkdir(name string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.link(name, newMemDir())
}

// alter runs a change to the named node, which gets its directory too.
func (m *MemFS) alter(name string, change func(dir, n *memNode) error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(name)
	if err != nil {
		return err
	}
	if err := m.write(); err != nil {
		return err
	}
	dir, _ := m.find(path.Dir(name))
	return change(dir, n)
}

// Remove implements FS.
func (m *MemFS) Remove(name string) error {
	return m.alter(name, func(dir, n *memNode) error {
		dir.change(dirChange{remove: path.Base(name)})
		m.used -= n.size()
		n.removed = true
		return nil
	})
}

// Rename implements FS. The new name must be unused.
func (m *MemFS) Rename(from, to string) error {
	return m.alter(from, func(dir, n *memNode) error {
		target, err := m.find(path.Dir(to))
		switch {
		case err != nil:
			return err
		case target.entries[path.Base(to)] != nil:
			return fmt.Errorf("rename to %s: %w", to, fs.ErrExist)
		case target == dir:
			dir.change(dirChange{remove: path.Base(from), add: path.Base(to), node: n})
		default:
			dir.change(dirChange{remove: path.Base(from)})
			target.change(dirChange{add: path.Base(to), node: n})
		}
		return nil
	})
}

// SyncDir implements FS.
func (m *MemFS) SyncDir(dir string) error {
	return m.alter(dir, func(_, n *memNode) error {
		for _, c := range n.changes {
			c.apply(n.durable)
		}
		n.changes = nil
		return nil
	})
}

// List implements FS.
func (m *MemFS) List(dir string) ([]DirEntry, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	n, err := m.find(dir)
	if err != nil {
		return nil, err
	}
	var entries []DirEntry
	for _, name := range slices.Sorted(maps.Keys(n.entries)) {
		child := n.entries[name]
		entries = append(entries, DirEntry{Name: name, Size: child.size(), IsDir: child.entries != nil})
	}
	return entries, nil
}

// Free implements FS.
func (m *MemFS) Free() (int64, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return max(0, m.capacity-m.used), nil
}

// Lock implements FS.
func (m *MemFS) Lock() (io.Closer, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.locked {
		return nil, ErrLocked
	}
	m.locked = true
	return memLock{m}, nil
}

type memLock struct{ fs *MemFS }

func (l memLock) Close() error {
	l.fs.mu.Lock()
	defer l.fs.mu.Unlock()
	l.fs.locked = false
	return nil
}
