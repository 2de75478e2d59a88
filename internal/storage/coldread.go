package storage

// What was written around the page cache is read around it too, the first time.
// That read is most often the only one, as with a backlog or a download, and
// filling the cache costs several times more than the disk's transfer. What is
// read again has shown that it is worth caching.

// firstRead reports whether a window goes around the cache, and notes that it
// has been read. The caller holds the lock of the segment's Messages.
func (s *segment) firstRead(sp span) bool {
	if !s.uncached || sp.start < s.unread || sp.end-sp.start < minDirectWrite || sp.end > s.written {
		return false
	}
	s.unread = sp.start + 1 // not its end, which may have been read ahead in vain
	return true
}

// readCold fills r.cold with the blocks that hold a window, and reports whether
// it could. Any failure is left for an ordinary read to meet and judge.
func (r *Reader) readCold(seg *segment, sp span) bool {
	f, err := r.m.store.fs.Open(seg.name(), Direct)
	if err != nil {
		return false
	}
	defer f.Close()
	from := sp.start &^ (blockSize - 1)
	size := int(sp.end-from+blockSize-1) &^ (blockSize - 1)
	if len(r.cold) < size {
		r.cold = alignedBuffer(max(size, maxReadAhead+maxReadAhead/2))
	}
	n, _ := f.ReadAt(r.cold[:size], from) // the file may end within the last block
	return int64(n) >= sp.end-from
}
