package storage

import "sync"

// marks records how far the two logs are known to be synced. Without it, a
// last frame beyond repair would pass for a torn one, and a log that was cut
// short or deleted for one that ends there.
//
// The file is written after each sync of a log, but synced only on closing. So
// it is exact after a kill, and a lower bound after a power cut.
//
//	0  magic "dbm", format version    4
//	4  CRC32C of the rest             4
//	8  next journal frame             8
//	16 next checkpoint frame          8
type marks struct {
	mu   sync.Mutex
	file File
	buf  [24]byte
}

const marksMagic = 'd' | 'b'<<8 | 'm'<<16 | formatVersion<<24

// markSlot is the offset of one log's mark.
type markSlot int

const (
	journalMark    markSlot = 8
	checkpointMark markSlot = 16
)

func (m *marks) open(fs FS) (err error) {
	if m.file, err = fs.Open(marksName, Create); err != nil {
		return err
	}
	if readPadded(m.file, m.buf[:], 0) != nil || le.Uint32(m.buf[:]) != marksMagic || le.Uint32(m.buf[4:]) != Checksum(m.buf[8:]) {
		clear(m.buf[:]) // zero is a lower bound too
	}
	return nil
}

func (m *marks) get(slot markSlot) uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return le.Uint64(m.buf[slot:])
}

func (m *marks) set(slot markSlot, next uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	le.PutUint32(m.buf[:], marksMagic)
	le.PutUint64(m.buf[slot:], next)
	le.PutUint32(m.buf[4:], Checksum(m.buf[8:]))
	_, _ = m.file.WriteAt(m.buf[:], 0) // on failure the old marks still hold
}
