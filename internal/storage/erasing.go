package storage

import (
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"
)

// erasing sees a secure delete through a crash.
//
// Until a checkpoint has the deletion, replaying the journal asks for the
// overwriting again. After that nothing would, so an empty file is made first, and
// removed when the last copy is gone. A start that finds it does not know which
// files were left to do, and treats all that it would have freed or reused as such.
type erasing struct {
	journal atomic.Bool // a message was erased, and Journal.Retire has not followed
	noted   atomic.Bool // the file exists
	mu      sync.Mutex  // held while that changes; taken after commitMu and writeMu
}

// loadErasing runs before any file is removed.
func (s *Store) loadErasing() error {
	f, err := s.fs.Open(erasingName, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	s.erasing.noted.Store(true)
	s.erasing.journal.Store(true)
	s.checkpoints.erased = true
	return f.Close()
}

// beginErasing makes the file, unless it is there.
func (s *Store) beginErasing() error {
	s.erasing.mu.Lock()
	defer s.erasing.mu.Unlock()
	if s.erasing.noted.Load() {
		return nil
	}
	err := writeFile(s.fs, erasingName, nil)
	if err == nil {
		err = s.fs.SyncDir(".")
	}
	s.erasing.noted.Store(err == nil)
	return err
}

// endErasing removes the file if nothing is left to overwrite.
func (s *Store) endErasing() error {
	if !s.Erasing() {
		return nil
	}
	c := &s.checkpoints
	c.commitMu.Lock()
	defer c.commitMu.Unlock()
	s.erasing.mu.Lock()
	defer s.erasing.mu.Unlock()
	if s.erasing.journal.Load() || s.journal.shredding() || c.erased || s.segmentsToErase() {
		return nil
	}
	if err := s.remove(erasingName); err != nil {
		return err
	}
	s.erasing.noted.Store(false)
	return nil
}

func (j *Journal) shredding() bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.ContainsFunc(j.closed, func(f *journalFile) bool { return f.shred })
}

// segmentsToErase needs commitMu.
func (s *Store) segmentsToErase() bool {
	for _, mf := range s.checkpoints.manifests {
		if slices.ContainsFunc(mf.infos, func(i segmentInfo) bool { return i.erase }) {
			return true
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.retired, func(r retiredSegment) bool { return r.erase })
}

// Erasing reports whether some file may still hold an erased message. After
// Open, it asks for every stream to be compacted and checkpointed.
func (s *Store) Erasing() bool { return s.erasing.noted.Load() }

// MustRetire reports whether a secure delete waits for a call of Retire.
func (j *Journal) MustRetire() bool { return j.store.erasing.journal.Load() }

// Lingering reports whether files are left that a later Commit may remove, though nothing changes meanwhile.
func (s *Store) Lingering() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.retired) > 0 || s.Erasing()
}
