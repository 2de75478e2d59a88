package storage

import (
	"errors"
	"fmt"
)

// The errors a caller acts on. Test for them with errors.Is.
var (
	// ErrFull means the disk has no room. It clears when space is freed.
	ErrFull = errors.New("the disk is full")
	// ErrFailed means a sync failed whose data only a replay of the journal can
	// restore. Nothing acknowledged is lost, but the store must be reopened.
	ErrFailed = errors.New("storage failed; restart the server")
	// ErrDamaged means stored data did not match its checksum and could not be repaired.
	ErrDamaged = errors.New("stored data is damaged")
	// ErrNotFound means no message is stored at a sequence.
	ErrNotFound = errors.New("no such message")
	// ErrLocked means another server has the data directory open.
	ErrLocked = errors.New("the data directory is in use by another server")
	// ErrForeign means the directory holds another program's data. It was not changed.
	ErrForeign = errors.New("the data directory was not written by dotbus")
	// ErrFormat means the directory has a format that this version cannot read.
	ErrFormat = errors.New("unsupported data format")
)

// errMalformed reports bytes that pass their checksum but do not decode.
var errMalformed = fmt.Errorf("%w: malformed record", ErrDamaged)

// Damage describes one damaged spot.
type Damage struct {
	File   string // relative to the data directory
	Offset int64
	// Repaired is set when parity or a rebuilt index made up for the damage,
	// so that nothing was lost.
	Repaired bool
	// For lost messages, the stream and the sequences that may be affected.
	// Last is zero for damage to the journal or the checkpoints.
	Group       Group
	First, Last uint64
}

func (d Damage) String() string {
	switch {
	case d.Repaired:
		return fmt.Sprintf("%s: repaired at offset %d", d.File, d.Offset)
	case d.Last == 0:
		return fmt.Sprintf("%s: beyond repair at offset %d", d.File, d.Offset)
	}
	return fmt.Sprintf("%s: sequences %d to %d are damaged at offset %d", d.File, d.First, d.Last, d.Offset)
}

func (d Damage) err() error { return fmt.Errorf("%w: %s", ErrDamaged, d) }
