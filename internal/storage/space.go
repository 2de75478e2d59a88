package storage

import (
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

// space keeps a full disk from stopping everything.
//
// Freeing space takes space: a purge must reach the journal, and a checkpoint
// must be written before any file may go. So publishes are refused while some
// room is left. That fails if another program takes the rest, so a reserve file
// holds more, and is deleted when a write finds none. Publishes resume when the
// reserve can be had again.
type space struct {
	store *Store
	free  atomic.Int64 // as last measured

	// Running totals of bytes: admitted so far; admitted up to which there is no
	// need to ask the disk; and admitted as of the last two journal syncs.
	admitted, limit, lastSync, settled atomic.Int64

	mu       sync.Mutex
	reserved int64
}

const (
	reserveStep = 4 << 20 // the least reserve, and the steps it grows in
	headroom    = 2 << 20
	maxCredit   = 1 << 20 // admitted between two looks at the disk
	tightSpace  = 64 << 20
)

// Admit decides whether a publish of a given size may be proposed. It fails
// with ErrFull while acknowledgements, purges and checkpoints still have room.
func (s *Store) Admit(bytes int) error {
	sp := &s.space
	total := sp.admitted.Add(int64(bytes))
	if total < sp.limit.Load() {
		return nil
	}
	err := sp.grant(total)
	if err != nil {
		sp.admitted.Add(-int64(bytes))
	}
	return err
}

// grant checks that there is room for all that was admitted up to a total.
func (sp *space) grant(total int64) error {
	s := sp.store
	if err := s.Err(); err != nil {
		return err
	}
	buffered := s.buffers.lent.Load()
	if err := s.flushErr.Load(); err != nil && buffered > writeBudget {
		s.requestFlush()
		return *err
	}
	sp.mu.Lock()
	defer sp.mu.Unlock()
	free, err := s.fs.Free()
	if err != nil {
		return err
	}
	sp.free.Store(free)
	// What is on its way to the journal will be written twice. The reserve
	// must see a checkpoint through.
	reserve := max(sp.reserved, reserveStep+(buffered+s.checkpoints.live.Load())/reserveStep*reserveStep)
	room := free - (reserve - sp.reserved) - headroom - buffered - 2*max(0, total-sp.settled.Load())
	if room < 0 {
		return fmt.Errorf("%w: %d KiB are left, and kept for acknowledgements and purges", ErrFull, free>>10)
	}
	if err := sp.reserve(reserve); err != nil {
		return err
	}
	sp.limit.Store(total + min(room/4, maxCredit))
	return nil
}

// reserve gives the reserve file a size. The caller holds mu.
func (sp *space) reserve(size int64) error {
	if size == sp.reserved {
		return nil
	}
	f, err := sp.store.fs.Open(reserveName, Create)
	if err != nil {
		return err
	}
	if size < sp.reserved {
		err = f.Truncate(size)
	} else if err = f.Allocate(size); err != nil {
		_ = f.Truncate(sp.reserved) // give back what it did get
	}
	if err == nil {
		sp.reserved = size
	}
	return errors.Join(err, f.Close())
}

// spend runs a write. If that finds the disk full, it runs it once more on the reserve.
func (sp *space) spend(write func() error) error {
	err := write()
	if !errors.Is(err, ErrFull) {
		return err
	}
	sp.mu.Lock()
	if sp.reserved > 0 && sp.store.remove(reserveName) == nil {
		sp.reserved = 0
		sp.store.log.Warn("the disk is full: publishes are refused until space is freed")
		// Some file systems hand out freed blocks only once the removal is durable.
		_ = sp.store.fs.SyncDir(".")
	}
	sp.mu.Unlock()
	sp.measure()
	return write()
}

// measure notes that the free space has changed by more than was admitted.
func (sp *space) measure() {
	sp.limit.Store(0)
	if free, err := sp.store.fs.Free(); err == nil {
		sp.free.Store(free)
	}
}

// synced notes a journal sync. What was admitted before the previous one is now
// in the write buffers or on the disk.
func (sp *space) synced() { sp.settled.Store(sp.lastSync.Swap(sp.admitted.Load())) }

// trim returns to the least reserve.
func (sp *space) trim() error {
	sp.settled.Store(sp.admitted.Load())
	sp.mu.Lock()
	defer sp.mu.Unlock()
	return sp.reserve(min(sp.reserved, reserveStep+sp.store.checkpoints.live.Load()/reserveStep*reserveStep))
}

// share returns a fraction of the free space in whole MiB, from one up to a limit.
func (sp *space) share(divisor, limit int64) int64 {
	return min(max((sp.free.Load()/divisor)>>20, 1)<<20, limit)
}

func (sp *space) tight() bool { return sp.free.Load() < tightSpace }

// Free returns how many bytes are left on the disk.
func (s *Store) Free() (int64, error) { return s.fs.Free() }
