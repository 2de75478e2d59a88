package storage

import "errors"

// frameScanner reads the frames of one log file in order, and writes back
// those it repairs.
type frameScanner struct {
	file   File
	log    logFile
	report func(Damage)
	// Frames below from are skipped, and the scan ends at limit.
	from, limit uint64
	// Frames below synced are known to have been synced. A later one may be torn,
	// or may be in the page cache only.
	synced uint64

	end     int64  // the offset after the last frame that was met
	highest uint64 // the highest frame number met, whole or not
	healed  bool   // something was written and needs a sync
	blocks  []byte
	ahead   []byte // blocks from aheadAt on, for the search
	aheadAt int64
}

// frame is a whole frame's number and byte string.
type frame struct {
	number uint64
	data   []byte
	end    int64 // the offset after it
}

// scan passes each whole frame to visit, which may keep the data. Frames beyond
// repair are left out: the caller sees a gap in the numbers.
func (s *frameScanner) scan(visit func(frame) error) error {
	for s.from < s.limit {
		id, start, err := s.search()
		if err != nil {
			return err
		}
		if start < 0 || id.number >= s.limit {
			break
		}
		s.end = start + int64(frameSize(id.length))
		s.highest = max(s.highest, id.number)
		if id.number < s.from {
			continue
		}
		data, err := s.read(id, start)
		if err != nil {
			return err
		}
		if data == nil {
			continue
		}
		s.from = id.number + 1
		if err := visit(frame{number: id.number, data: data, end: s.end}); err != nil {
			return err
		}
	}
	if s.healed {
		return s.file.Sync()
	}
	return nil
}

// search finds the first frame that starts at or after s.end, by any sound
// block of it. The start is negative if there is none.
func (s *frameScanner) search() (id frameID, start int64, err error) {
	for off := s.end; off+blockSize <= s.log.size; off += blockSize {
		if off < s.aheadAt || off >= s.aheadAt+int64(len(s.ahead)) {
			// One block usually does; a search through old laps reads in bulk.
			size := int(min(off-s.end+blockSize, 256<<10))
			s.ahead, s.aheadAt = sized(s.ahead, size), off
			if _, err := s.readBlocks(s.ahead, off); err != nil {
				return id, -1, err
			}
		}
		id, index, ok := parseBlock(s.ahead[off-s.aheadAt:][:blockSize], s.log.salt)
		if start := off - int64(index)*blockSize; ok && start >= s.end {
			return id, start, nil
		}
	}
	return id, -1, nil
}

// readBlocks reads whole blocks, with zeros for a lone one that the disk cannot
// read, whose error it returns first. Two in a row could hide a frame, and may
// be an outage that will pass, so they are not taken for damage but stop the scan.
func (s *frameScanner) readBlocks(p []byte, off int64) (unreadable, err error) {
	if readPadded(s.file, p, off) == nil {
		return nil, nil
	}
	for i := range len(p) / blockSize {
		block, at := blockAt(p, i), off+int64(i)*blockSize
		if err := readPadded(s.file, block, at); err != nil {
			if readPadded(s.file, block, at+blockSize) != nil {
				return nil, err
			}
			clear(block)
			unreadable = err
		}
	}
	return unreadable, nil
}

// read returns a frame's byte string, or nil if the frame is beyond repair.
func (s *frameScanner) read(id frameID, start int64) ([]byte, error) {
	if start+int64(id.length) > s.log.size+int64(id.length/stripeWidth)+blockSize {
		return nil, nil // more is missing than the parity could make up for
	}
	s.blocks = sized(s.blocks, frameSize(id.length))
	unreadable, err := s.readBlocks(s.blocks, start)
	if err != nil {
		return nil, err
	}
	firstBad, whole := id.repair(s.blocks)
	if !whole {
		return nil, unreadable
	}
	if firstBad >= 0 && id.number < s.synced {
		s.report(Damage{File: s.log.name(), Offset: start + int64(firstBad)*blockSize, Repaired: true})
	}
	// A frame that is about to be relied on must be on the disk. Syncing would not
	// do: after a failed sync the cache holds pages that no later sync writes.
	// Sound sectors get the bytes they already have, so tearing this write is harmless.
	if firstBad >= 0 || id.number >= s.synced {
		if _, err := s.file.WriteAt(s.blocks, start); err != nil && !errors.Is(err, ErrFull) {
			return nil, err
		}
		s.healed = true
	}
	data := make([]byte, id.length)
	for i, n := 0, 0; n < len(data); i++ {
		n += copy(data[n:], bodyAt(s.blocks, i))
	}
	return data, nil
}
