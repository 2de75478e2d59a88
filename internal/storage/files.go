package storage

import (
	"container/list"
	"errors"
	"io/fs"
	"sync"
)

// maxOpenSegments bounds the segment files that stay open while not in use.
const maxOpenSegments = 256

// filePool shares descriptors among all streams' segments.
//
// A file may be closed between a write and its sync. The sync still covers
// the write, but may not hear that it failed: with no descriptor open, the system
// can forget the file and its error. So such a file is read back after its sync.
type filePool struct {
	fs     FS
	mu     sync.Mutex
	open   list.List // of *segment, least recently used first
	closed bool
}

// acquire returns a segment's file, which stays open until release.
func (p *filePool) acquire(seg *segment, mode Mode) (File, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return nil, fs.ErrClosed
	}
	if seg.file == nil {
		p.shrink(maxOpenSegments - 1)
		p.mu.Unlock() // opening may wait for the disk
		f, err := p.fs.Open(seg.name(), mode)
		p.mu.Lock()
		switch {
		case err != nil:
			return nil, err
		case p.closed:
			return nil, errors.Join(fs.ErrClosed, f.Close())
		case seg.file != nil:
			_ = f.Close() // another goroutine was quicker
		default:
			seg.file, seg.place = f, p.open.PushBack(seg)
		}
	}
	p.open.MoveToBack(seg.place)
	seg.users++
	return seg.file, nil
}

func (p *filePool) release(seg *segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seg.users--; seg.users == 0 && p.closed {
		p.closeFile(seg)
	}
}

// forget closes the file of a segment that nothing uses any more.
func (p *filePool) forget(seg *segment) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if seg.file != nil {
		p.closeFile(seg)
	}
}

// shrink closes files that are not in use until at most keep are open.
func (p *filePool) shrink(keep int) {
	for e := p.open.Front(); e != nil && p.open.Len() > keep; {
		seg := e.Value.(*segment)
		if e = e.Next(); seg.users == 0 {
			p.closeFile(seg)
		}
	}
}

func (p *filePool) closeFile(seg *segment) {
	_ = seg.file.Close() // what matters is the sync, which reports its own errors
	p.open.Remove(seg.place)
	seg.file, seg.place = nil, nil
	seg.reopened.Store(true)
}

func (p *filePool) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	p.shrink(0)
}
