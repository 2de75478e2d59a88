package storage

import (
	"errors"

	"golang.org/x/sys/unix"
)

// readCached leaves every other failure for an ordinary read to meet and report.
func (f diskFile) readCached(p []byte, off int64) error {
	n, err := unix.Preadv2(int(f.Fd()), [][]byte{p}, off, unix.RWF_NOWAIT)
	switch {
	case err == nil && n == len(p):
		return nil
	case errors.Is(err, errors.ErrUnsupported):
		return err
	}
	return ErrNotCached
}
