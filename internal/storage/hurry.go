package storage

import "errors"

// ErrNotCached means that a hurried Reader would have had to wait for the disk.
var ErrNotCached = errors.New("the message is not in memory")

// Hurry makes reads fail with ErrNotCached rather than wait for the disk, where
// the system can tell. It is for a goroutine that others are waiting on.
func (r *Reader) Hurry() { r.hurried = true }

// cachedReader is a File that can read from the page cache alone.
type cachedReader interface {
	// readCached fills p, or fails with ErrNotCached or errors.ErrUnsupported.
	readCached(p []byte, off int64) error
}

func (r *Reader) readFile(seg *segment, p []byte, off int64) error {
	if len(p) > 0 { // this way is the cheaper one, hurried or not
		if err := r.m.store.files.readCached(seg, p, off); err == nil || r.hurried && errors.Is(err, ErrNotCached) {
			return err
		}
	}
	return r.m.readFile(seg, p, off)
}

func (p *filePool) readCached(seg *segment, dst []byte, off int64) error {
	p.mu.Lock()
	file := seg.file
	if file == nil || p.closed {
		p.mu.Unlock()
		return ErrNotCached
	}
	p.open.MoveToBack(seg.place)
	seg.users++
	p.mu.Unlock()
	defer p.release(seg)
	if f, ok := file.(cachedReader); ok {
		return f.readCached(dst, off)
	}
	return errors.ErrUnsupported
}
