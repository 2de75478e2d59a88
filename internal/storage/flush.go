package storage

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
)

// writeBehind moves appended messages from their buffers to their files.
type writeBehind struct {
	flushNeeded chan struct{}
	flushErr    atomic.Pointer[error] // of the last Flush
	newFiles    atomic.Bool           // the segment directory needs a sync

	flushMu sync.Mutex // held while writing or freeing chunks; taken before Messages.mu

	queueMu sync.Mutex
	queue   []*Messages // those with unwritten chunks
	writers int         // the same, with those a Flush has in hand
}

const (
	// Large messages are written around the page cache, since copying them into
	// it costs more than all else. Small ones are cheap and often read at random.
	minDirectMessage = 1 << 10
	minDirectWrite   = 128 << 10
	minUnreadWrite   = 512 << 10
	// After a read, this much goes through the cache, for a consumer that follows.
	warmAfterRead = 256 << 20
	// This much more with no read makes a backlog, which will be read in order if at
	// all. Caching the rest of it would only push out what others are reading.
	coldAfterWrite = 128 << 20
)

// FlushNeeded signals when there is work for Flush.
func (s *Store) FlushNeeded() <-chan struct{} { return s.flushNeeded }

func (w *writeBehind) requestFlush() {
	select {
	case w.flushNeeded <- struct{}{}:
	default:
	}
}

// enqueue notes that m, whose lock the caller holds, has something to write.
// It returns how many streams do.
func (w *writeBehind) enqueue(m *Messages) int {
	w.queueMu.Lock()
	defer w.queueMu.Unlock()
	if !m.queued {
		m.queued, w.queue = true, append(w.queue, m)
		w.writers++
	}
	return w.writers
}

// Backlogged reports whether the write buffers are over their budget. Whoever
// appends should then wait for a Flush, or call Throttle.
func (s *Store) Backlogged() bool { return s.buffers.lent.Load() > writeBudget }

// Throttle flushes if the write buffers are over their budget. Call it after
// appending, outside any stream's lock. If the disk fails it returns all the
// same, and Admit refuses publishes.
func (s *Store) Throttle() {
	if s.Backlogged() {
		_ = s.Flush()
	}
}

// Flush writes the buffers that are full, and the others too if memory is
// short. It syncs nothing. What it fails to write stays buffered and readable.
func (s *Store) Flush() error {
	s.flushMu.Lock()
	defer s.flushMu.Unlock()
	s.queueMu.Lock()
	queue := s.queue
	s.queue = nil
	s.queueMu.Unlock()

	var failed error
	for _, m := range queue {
		if failed == nil {
			failed = s.space.spend(func() error { return m.flush(false) })
		}
	}
	short := s.buffers.lent.Load() > writeBudget/2
	for _, m := range queue {
		if failed == nil && short {
			failed = s.space.spend(func() error { return m.flush(true) })
		}
		m.mu.Lock()
		s.queueMu.Lock()
		if m.queued = len(m.unwritten) > 0; m.queued {
			s.queue = append(s.queue, m)
		} else {
			s.writers--
		}
		s.queueMu.Unlock()
		m.mu.Unlock()
	}
	if failed == nil {
		s.flushErr.Store(nil)
		return nil
	}
	err := fmt.Errorf("write messages: %w", failed)
	s.flushErr.Store(&err)
	s.space.limit.Store(0)
	return err
}

// flushAll writes everything that m has buffered.
func (m *Messages) flushAll() error {
	m.store.flushMu.Lock()
	defer m.store.flushMu.Unlock()
	return m.flush(true)
}

// flush writes m's chunks, but the one being filled only if all is set. The
// caller holds flushMu. Appends go on meanwhile: they only add to a chunk.
func (m *Messages) flush(all bool) error {
	m.mu.Lock()
	unwritten := slices.Clone(m.unwritten)
	m.mu.Unlock()
	for _, seg := range unwritten {
		m.mu.Lock()
		chunks, written := slices.Clone(seg.chunks), seg.written
		if seg == m.active && !all {
			chunks = chunks[:len(chunks)-1]
		}
		long := len(chunks) > 0 && chunks[len(chunks)-1].end()-written >= minUnreadWrite
		unread := m.standby || m.warm <= -coldAfterWrite
		direct := m.store.direct != 0 && (unread && long || m.warm <= 0 && seg.bytes >= seg.count*minDirectMessage)
		m.mu.Unlock()
		if len(chunks) == 0 {
			continue
		}
		if err := m.store.writeChunks(seg, chunks, written, direct); err != nil {
			return err
		}
		m.mu.Lock()
		seg.written = chunks[len(chunks)-1].end()
		seg.uncached = seg.uncached || direct
		m.warm -= seg.written - written
		m.freeChunks(seg)
		m.mu.Unlock()
	}
	return nil
}

// freeChunks gives back the chunks of a segment that are wholly written.
func (m *Messages) freeChunks(seg *segment) {
	seg.chunks = slices.DeleteFunc(seg.chunks, func(c chunk) bool {
		if c.end() > seg.written {
			return false
		}
		if seg == m.active && len(c.data) < cap(c.data)/4 {
			m.chunkSize /= 2
		}
		m.store.buffers.put(c.data)
		return true
	})
	if len(seg.chunks) == 0 {
		m.unwritten = slices.DeleteFunc(m.unwritten, func(s *segment) bool { return s == seg })
	}
}

// writeChunks writes what the chunks hold from an offset on.
func (s *Store) writeChunks(seg *segment, chunks []chunk, from int64, direct bool) (err error) {
	var mode Mode
	if from == 0 {
		mode = Create
	}
	file, err := s.files.acquire(seg, mode)
	if err != nil {
		return err
	}
	defer s.files.release(seg)
	if from == 0 {
		s.newFiles.Store(true)
	}
	var directFile File
	if direct && chunks[len(chunks)-1].end()-from >= minDirectWrite {
		if directFile, err = s.fs.Open(seg.name(), Direct); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, directFile.Close()) }()
	}
	for _, c := range chunks {
		write := func(f File, to int64) {
			if err == nil && to > from {
				_, err = f.WriteAt(c.data[from-c.off:to-c.off], from)
				from = to
			}
		}
		if directFile != nil { // only whole blocks can go that way
			write(file, min(c.end(), (from+blockSize-1)&^(blockSize-1)))
			write(directFile, c.end()&^(blockSize-1))
		}
		write(file, c.end())
	}
	return err
}

// syncSegments makes all that the manifests name durable. The writing of all
// files is started before any is waited for, so that one commit of the file
// system's journal serves them all.
func (s *Store) syncSegments(manifests []*manifest) error {
	for _, mf := range manifests {
		if err := mf.owner.flushAll(); err != nil {
			return err
		}
		if err := s.eachUnsynced(mf, func(f File, _ *segment, _ segmentInfo) error {
			f.StartSync()
			return nil
		}); err != nil {
			return err
		}
	}
	for _, mf := range manifests {
		if err := s.eachUnsynced(mf, func(f File, seg *segment, info segmentInfo) error {
			err := f.Sync()
			if err == nil && seg.reopened.Swap(false) {
				err = mf.owner.readBack(seg, info)
			}
			if err != nil {
				return s.fail(err)
			}
			seg.synced = info.fileSize()
			return nil
		}); err != nil {
			return err
		}
	}
	if s.newFiles.Swap(false) {
		if err := s.fs.SyncDir(segmentDir); err != nil {
			return s.fail(err)
		}
	}
	return nil
}

// eachUnsynced visits the segments of which a manifest names more than is synced.
func (s *Store) eachUnsynced(mf *manifest, visit func(f File, seg *segment, info segmentInfo) error) error {
	for i, seg := range mf.segments {
		if seg.synced >= mf.infos[i].fileSize() {
			continue
		}
		f, err := s.files.acquire(seg, 0)
		if err != nil {
			return err
		}
		err = visit(f, seg, mf.infos[i])
		s.files.release(seg)
		if err != nil {
			return err
		}
	}
	return nil
}
