package storage

import (
	"container/list"
	"errors"
	"fmt"
	"io/fs"
	"sort"
	"sync/atomic"
)

// segmentInfo is what a manifest says about a segment. Only the erase flag
// changes once the segment is sealed.
type segmentInfo struct {
	id          uint64 // unique on the node
	first, last uint64 // sequences
	count       uint64 // messages
	bytes       uint64 // their subjects, headers and payloads, before compression
	size        int64  // where the messages end
	indexSize   int64  // of the index record that follows them, if any
	packed      bool   // compressed
	erase       bool   // holds a message that must be overwritten
}

func (i *segmentInfo) fileSize() int64 { return i.size + i.indexSize }

// segment is a run of one stream's records, in a file or in memory. Its
// fields are guarded by the lock of the Messages that has it, unless noted.
type segment struct {
	segmentInfo
	group   Group
	written int64   // bytes that are in the file; the rest are in chunks
	chunks  []chunk // the first and the last may be partly written
	synced  int64   // guarded by the commit lock

	uncached bool  // some of it was written around the page cache
	unread   int64 // no window that starts from here on has been read

	pins     atomic.Int32 // manifests, staged or committed, that name it
	reports  atomic.Int32 // of damage
	reopened atomic.Bool  // its file has been closed since it was last synced
	index    atomic.Pointer[offsetIndex]

	// Guarded by the file pool.
	file  File
	users int
	place *list.Element
}

// chunk is a buffer for a stretch of a segment. It starts at a block boundary
// of the file, so that whole blocks can be written from it directly.
type chunk struct {
	off  int64
	data []byte
}

func (c chunk) end() int64 { return c.off + int64(len(c.data)) }

const segmentNameFormat = "%016x-%016x.seg"

func (s *segment) baseName() string { return fmt.Sprintf(segmentNameFormat, uint64(s.group), s.id) }
func (s *segment) name() string     { return segmentDir + "/" + s.baseName() }

// copyBuffered fills the end of p, which is for the bytes from off on, with those
// that are not in the file yet. It returns the rest of p.
func (s *segment) copyBuffered(p []byte, off int64) []byte {
	end := off + int64(len(p))
	from := max(off, s.written)
	if from >= end {
		return p
	}
	i := sort.Search(len(s.chunks), func(i int) bool { return s.chunks[i].end() > from })
	for at := from; at < end; i++ {
		c := s.chunks[i]
		at += int64(copy(p[at-off:], c.data[at-c.off:]))
	}
	return p[:from-off]
}

// readFile fills p from a segment's file. What is missing reads as zeros.
func (m *Messages) readFile(seg *segment, p []byte, off int64) error {
	if len(p) == 0 {
		return nil
	}
	f, err := m.store.files.acquire(seg, 0)
	if errors.Is(err, fs.ErrNotExist) {
		clear(p)
		return nil
	} else if err != nil {
		return err
	}
	defer m.store.files.release(seg)
	return readPadded(f, p, off)
}

// readAt fills p from a segment, wherever the bytes are.
func (m *Messages) readAt(seg *segment, p []byte, off int64) error {
	m.mu.Lock()
	p = seg.copyBuffered(p, off)
	m.mu.Unlock()
	return m.readFile(seg, p, off)
}

// maxReports bounds the reports of damage to one segment, which every consumer
// that passes may find again.
const maxReports = 16

// damaged reports that some of a segment's messages cannot be read.
func (m *Messages) damaged(seg *segment, off int64, first, last uint64) Damage {
	d := Damage{File: seg.name(), Offset: off, Group: m.group, First: first, Last: last}
	if m.store != nil && seg.reports.Add(1) <= maxReports {
		m.store.report(d)
	}
	return d
}
