package storage

import "sync"

// What was written around the page cache is read around it too, the first time.
// That read is most often the only one, as with a backlog or a download, and
// filling the cache costs several times more than the disk's transfer. What is
// read again has shown that it is worth caching.

func (s *segment) isCold(sp span) bool {
	return s.uncached && sp.start >= s.unread && sp.end-sp.start >= minDirectWrite && sp.end <= s.written
}

// firstRead reports whether a window goes around the cache, and notes that it
// has been read. The caller holds the lock of the segment's Messages.
func (s *segment) firstRead(sp span) bool {
	if !s.isCold(sp) {
		return false
	}
	s.unread = sp.start + 1 // not its end, which may have been read ahead in vain
	return true
}

// coldRead is a window on its way from the disk. The system reads nothing ahead
// for it, so a Reader keeps two: one that it uses, and the next.
type coldRead struct {
	seg     *segment
	span    span
	blocks  []byte
	window  []byte // nil if the read failed, which is left for an ordinary read to meet and judge
	reading sync.WaitGroup
}

func (c *coldRead) start(fs FS, seg *segment, sp span) {
	c.forget()
	c.seg, c.span = seg, sp
	c.reading.Go(func() {
		f, err := fs.Open(seg.name(), Direct)
		if err != nil {
			return
		}
		defer f.Close()
		from := sp.start &^ (blockSize - 1)
		size := int(sp.end-from+blockSize-1) &^ (blockSize - 1)
		if len(c.blocks) < size {
			c.blocks = alignedBuffer(max(size, maxReadAhead+maxReadAhead/2))
		}
		if n, _ := f.ReadAt(c.blocks[:size], from); int64(n) >= sp.end-from { // the file may end within the last block
			c.window = c.blocks[sp.start-from : sp.end-from]
		}
	})
}

func (c *coldRead) forget() {
	c.reading.Wait()
	c.seg, c.window = nil, nil
}

// readCold returns a window's bytes, or nil. It starts on the next window, unless that is empty.
func (r *Reader) readCold(seg *segment, sp, next span) []byte {
	r.turn = 1 - r.turn
	now, later := &r.cold[r.turn], &r.cold[1-r.turn]
	if now.seg != seg || now.span != sp {
		now.start(r.m.store.fs, seg, sp)
	}
	if next != (span{}) {
		later.start(r.m.store.fs, seg, next)
	}
	now.reading.Wait()
	return now.window
}
