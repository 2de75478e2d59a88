package storage

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Position is a place in the journal. It grows by one with each Sync.
type Position uint64

// Journal is the node's write-ahead log, shared by all its groups.
//
// Append only copies. Sync writes all that was appended as one frame and syncs
// it, so a lone publisher pays for one sync and a thousand share one. A frame is
// written only after the one before it is synced: just the last can be torn.
//
// A sync is cheapest when it overwrites blocks that the file already has, since
// the file system then has nothing of its own to commit. So files are recycled,
// and a file that grows by small frames is extended with zeros ahead of them.
// Frames go around the page cache, in one system call that also syncs them: that
// halves the processor time of a sync, and the writer need not be scheduled
// again halfway through.
type Journal struct {
	store *Store
	end   atomic.Uint64 // the next frame's number
	bytes atomic.Int64  // written since opening, with what was replayed

	writeMu sync.Mutex // held across disk writes; taken before mu
	ready   bool       // Replay has run
	lost    uint64     // frames that it found beyond repair
	pending frameBuilder
	scratch []byte
	file    File // nil between files
	current *journalFile
	offset  int64

	mu     sync.Mutex
	closed []*journalFile // no longer written, oldest first
	spare  []*journalFile // released, to be recycled
}

type journalFile struct {
	logFile
	end   uint64 // its frames lie below this
	shred bool   // it may hold an erased message
}

const (
	maxJournalFile = 16 << 20
	maxIdleFile    = 2 << 20
	maxSpareBytes  = 192 << 20
	// Larger frames extend the file themselves: zeros would cost more than they save.
	maxSmallFrame = 128 << 10
)

// Append adds a record to those that the next Sync makes durable.
func (j *Journal) Append(r Record) {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.scratch = r.encode(&j.pending, j.scratch)
}

// Pending returns the number of bytes appended and not yet synced.
func (j *Journal) Pending() int {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.pending.length
}

// End returns the position after everything synced so far.
func (j *Journal) End() Position { return Position(j.end.Load()) }

// Sync makes the appended records durable.
//
// After an error they may or may not survive a crash, and they stay pending.
// Sync may then be called again: it trusts nothing of the failed attempt, and
// writes them all to another file, whose name voids what the old one got.
func (j *Journal) Sync() error {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	return j.sync()
}

func (j *Journal) sync() error {
	if !j.ready {
		return errors.New("the journal is not open for writing")
	}
	if j.pending.length == 0 {
		return nil
	}
	began := time.Now()
	err := j.store.space.spend(func() error {
		err := j.writeFrame()
		if err != nil {
			j.closeFile()
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("write the journal: %w", err)
	}
	j.pending.reset()
	j.store.marks.set(journalMark, j.end.Add(1))
	j.store.space.synced()
	if observe := j.store.opts.OnSync; observe != nil {
		observe(time.Since(began))
	}
	return nil
}

func (j *Journal) writeFrame() error {
	size := int64(frameSize(j.pending.length))
	fileLimit := j.store.space.share(16, maxJournalFile)
	if j.file != nil && j.offset+size > max(j.current.size, fileLimit) {
		j.closeFile()
	}
	if j.file == nil {
		if err := j.openFile(); err != nil {
			return err
		}
	}
	f, end, ahead := j.current, j.offset+size, int64(0)
	grows := end > f.size
	if grows && size <= maxSmallFrame {
		ahead = max(0, min(max(end, 128<<10), hugePage-size, fileLimit-end))
	}
	blocks := j.pending.seal(f.salt, j.end.Load(), int(ahead))
	_, err := j.file.WriteAt(blocks, j.offset)
	if ahead > 0 && errors.Is(err, ErrFull) {
		ahead = 0
		_, err = j.file.WriteAt(blocks[:size], j.offset)
	}
	f.size = max(f.size, end+ahead)
	if err == nil {
		err = j.file.Sync()
	}
	if err != nil {
		return err
	}
	if grows {
		j.store.space.measure()
	}
	j.offset = end
	j.bytes.Add(size)
	return nil
}

// openFile starts a file at the next frame, recycling a spare if there is one.
func (j *Journal) openFile() error {
	fs := j.store.fs
	f := &journalFile{logFile: logFile{dir: journalDir, first: j.end.Load(), salt: j.store.random()}}
	spare, err := j.takeSpare(f.first)
	if err != nil {
		return err
	}
	if spare != nil {
		if err := fs.Rename(spare.name(), f.name()); err != nil {
			j.addClosed(spare)
			return err
		}
		f.size = spare.size &^ (blockSize - 1)
	}
	j.current, j.offset = f, 0
	if j.file, err = fs.Open(f.name(), Create|EagerSync|j.store.direct); err != nil {
		return err
	}
	return fs.SyncDir(journalDir)
}

// takeSpare returns a file to recycle, or nil. It first removes files that
// were started at the same frame and got none, so that only one can hold it.
func (j *Journal) takeSpare(first uint64) (*journalFile, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for len(j.closed) > 0 && j.closed[len(j.closed)-1].first == first {
		f := j.closed[len(j.closed)-1]
		if err := j.store.discard(f.name(), f.size, f.shred); err != nil {
			return nil, err
		}
		j.closed = j.closed[:len(j.closed)-1]
	}
	if len(j.spare) == 0 {
		return nil, nil
	}
	f := j.spare[0]
	j.spare = j.spare[1:]
	return f, nil
}

func (j *Journal) closeFile() {
	if j.file != nil {
		_ = j.file.Close() // all that counts in it is synced
	}
	if j.current != nil {
		j.current.end = j.end.Load()
		j.addClosed(j.current)
	}
	j.file, j.current = nil, nil
}

func (j *Journal) addClosed(files ...*journalFile) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.closed = append(j.closed, files...)
	slices.SortStableFunc(j.closed, func(a, b *journalFile) int { return cmp.Compare(a.first, b.first) })
}

// Retire syncs, and has every file written so far overwritten and removed when
// it is released, instead of recycled. It returns the position to release.
func (j *Journal) Retire() (Position, error) {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	if err := j.sync(); err != nil {
		return 0, err
	}
	j.closeFile()
	j.mu.Lock()
	j.closed, j.spare = append(j.spare, j.closed...), nil
	for _, f := range j.closed {
		f.shred = true
	}
	j.mu.Unlock()
	j.store.erasing.journal.Store(false)
	return j.End(), j.store.space.spend(j.store.beginErasing)
}

// Release gives up the files that lie wholly below a position. Those that the
// last checkpoint still needs are kept in any case.
func (j *Journal) Release(below Position) error {
	if err := j.release(below, max(2<<20, j.store.space.share(4, maxSpareBytes))); err != nil {
		return err
	}
	return j.store.endErasing()
}

// release keeps at most room bytes of released files as spares.
func (j *Journal) release(below Position, room int64) error {
	limit := uint64(min(below, j.store.checkpoints.position()))
	var surplus []*journalFile
	j.mu.Lock()
	released := j.spare
	j.spare = nil
	j.closed = slices.DeleteFunc(j.closed, func(f *journalFile) bool {
		// A file without frames stays until takeSpare: its name voids the end of the one before.
		free := f.end <= limit && f.first < j.end.Load()
		if free {
			released = append(released, f)
		}
		return free
	})
	for _, f := range released {
		if !f.shred && f.size <= room {
			j.spare, room = append(j.spare, f), room-f.size
		} else {
			surplus = append(surplus, f)
		}
	}
	j.mu.Unlock()

	for i, f := range surplus {
		if err := j.store.discard(f.name(), f.size, f.shred); err != nil {
			j.addClosed(surplus[i:]...)
			return err
		}
	}
	if len(surplus) > 0 {
		j.store.space.measure()
	}
	return nil
}

// trim gives back the memory and the files of a busy spell.
func (j *Journal) trim() error {
	j.writeMu.Lock()
	j.pending.trim()
	checkpoint := j.store.checkpoints.position()
	if j.current != nil && j.current.size > maxIdleFile && checkpoint == j.End() {
		j.closeFile()
	}
	j.writeMu.Unlock()
	return j.release(checkpoint, 0)
}

func (j *Journal) close() {
	j.writeMu.Lock()
	defer j.writeMu.Unlock()
	j.closeFile()
	j.pending.trim()
	j.ready = false
}
