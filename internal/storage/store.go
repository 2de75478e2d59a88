// Package storage keeps a node's streams on disk, in three parts.
//
// The Journal makes a write durable: it is the only thing a publisher waits for.
// Each stream's Messages are written behind it, to segment files. A checkpoint
// syncs those and saves the streams' state as keyed parts, after which the
// journal up to there is free. Recovery loads the last checkpoint and replays the
// journal from its position. docs/storage.md has the layout, and what a crash at
// each step leaves.
//
// The package starts no goroutine. Its caller decides when to sync, flush,
// compact and checkpoint, so a simulation on a MemFS is deterministic.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"
)

// Options configures a Store. The zero value works.
type Options struct {
	Logger *slog.Logger
	// Rand is for simulations. The store's salts must otherwise be unpredictable.
	Rand *rand.Rand
	// OnDamage hears of each damaged spot, which is logged too. It is called on
	// the goroutine that found it, and must not call the store.
	OnDamage func(Damage)
	// OnSync hears how long each sync of the journal took.
	OnSync func(time.Duration)
}

// Store is an open data directory. It is safe for concurrent use.
type Store struct {
	fs         FS
	opts       Options
	log        *slog.Logger
	lock       io.Closer
	lastDamage atomic.Pointer[Damage]
	direct     Mode // Direct, if the file system takes it

	marks       marks
	erasing     erasing
	space       space
	journal     Journal
	checkpoints checkpoints
	buffers     bufferPool
	files       filePool
	indexes     indexCache
	writeBehind

	lastSegment atomic.Uint64
	failure     atomic.Pointer[error]
	closed      atomic.Bool

	sweepMu sync.Mutex

	mu       sync.Mutex // taken after any other lock
	messages map[Group]*Messages
	retired  []retiredSegment
}

// Open opens a data directory, laying it out if it is new, and loads the last
// checkpoint. Take its parts with TakeParts, then replay the Journal.
func Open(fsys FS, opts Options) (*Store, error) {
	if _, err := inspect(fsys); err != nil { // before the lock leaves a file there
		return nil, err
	}
	lock, err := fsys.Lock()
	if err != nil {
		return nil, err
	}
	s := &Store{fs: fsys, opts: opts, lock: lock, messages: map[Group]*Messages{}}
	s.log = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	s.space.store, s.journal.store, s.checkpoints.store, s.files.fs = s, s, s, fsys
	memory := &allocator{mapped: map[*byte][]byte{}}
	s.buffers.memory, s.journal.pending.memory = memory, memory
	runtime.AddCleanup(s, (*allocator).freeAll, memory)
	s.flushNeeded = make(chan struct{}, 1)
	if err := s.load(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (s *Store) load() error {
	fresh, err := inspect(s.fs)
	if err != nil {
		return err
	}
	if fresh {
		if err := s.initialize(); err != nil {
			return err
		}
	}
	if err := s.marks.open(s.fs); err != nil {
		return err
	}
	// A process that was killed may have left changes to directories unsynced.
	for _, dir := range []string{".", checkpointDir, journalDir, segmentDir} {
		if err := s.fs.SyncDir(dir); errors.Is(err, fs.ErrNotExist) {
			return Damage{File: dir}.err()
		} else if err != nil {
			return err
		}
	}
	if f, err := s.fs.Open(marksName, Direct); err == nil {
		s.direct = Direct
		_ = f.Close() // it was not written
	}
	if err := s.loadErasing(); err != nil {
		return err
	}
	manifests, err := s.checkpoints.load()
	if err != nil {
		return err
	}
	if err := s.loadSegments(manifests); err != nil {
		return err
	}
	// Starting over lets a disk with too little room for the reserve have what there is.
	if err := s.remove(reserveName); err != nil {
		return err
	}
	if err := s.Admit(0); err != nil && !errors.Is(err, ErrFull) {
		return err
	}
	return nil
}

// Journal returns the node's journal.
func (s *Store) Journal() *Journal { return &s.journal }

// Trim gives back the buffers and the spare files of a busy spell. Call it
// when the node has gone idle, after a checkpoint.
func (s *Store) Trim() error {
	s.buffers.trim()
	return errors.Join(s.sweep(), s.journal.trim(), s.checkpoints.trim(), s.space.trim())
}

// Err returns nil until the store is closed, or has failed with ErrFailed.
func (s *Store) Err() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// fail stops checkpoints and publishes for good. After a failed sync the
// system may have dropped the data and will call the next sync a success, so the
// journal, which still has it, must never be released.
func (s *Store) fail(cause error) error {
	err := fmt.Errorf("%w: %s", ErrFailed, cause.Error()) // not wrapped: it must not pass for ErrFull
	if s.failure.CompareAndSwap(nil, &err) {
		s.log.Error("a sync failed: publishes are refused until the server is restarted", "error", cause)
	}
	s.space.limit.Store(0)
	return s.Err()
}

// Close releases the directory. It writes no checkpoint: whatever the last one
// lacks is replayed from the journal.
func (s *Store) Close() error {
	if s.closed.Swap(true) {
		return nil
	}
	s.failure.CompareAndSwap(nil, &fs.ErrClosed)
	s.space.limit.Store(0)
	s.journal.close()
	s.files.close()
	s.buffers.trim()
	err := s.checkpoints.close()
	if f := s.marks.file; f != nil {
		_ = f.Sync() // marks that lag are still true
		err = errors.Join(err, f.Close())
	}
	return errors.Join(err, s.lock.Close())
}

func (s *Store) random() uint64 {
	if s.opts.Rand == nil {
		return rand.Uint64()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.opts.Rand.Uint64()
}

func (s *Store) report(d Damage) {
	switch last := s.lastDamage.Swap(&d); {
	case last != nil && *last == d: // each message in a damaged stretch meets it again
	case d.Repaired:
		s.log.Warn("repaired damaged data; check the disk", "file", d.File, "offset", d.Offset)
	case d.Last == 0:
		s.log.Error("data is damaged beyond repair", "file", d.File, "offset", d.Offset)
	default:
		s.log.Error("messages are damaged and cannot be read", "file", d.File, "offset", d.Offset, "first_seq", d.First, "last_seq", d.Last)
	}
	if s.opts.OnDamage != nil {
		s.opts.OnDamage(d)
	}
}

// remove removes a file, unless it is gone already.
func (s *Store) remove(name string) error { return s.discard(name, 0, false) }

// discard is remove, after overwriting the file if it holds something erased.
func (s *Store) discard(name string, size int64, erased bool) (err error) {
	if erased {
		err = shred(s.fs, name, size)
	} else {
		err = s.fs.Remove(name)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
