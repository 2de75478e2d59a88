package storage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const directFlag = unix.O_DIRECT

// syncData skips the timestamps, so overwriting a file needs no commit of the
// file system's own journal.
func syncData(f *os.File) error {
	return syscallOn(f, "fdatasync", unix.Fdatasync)
}

func allocate(f *os.File, size int64) error {
	err := syscallOn(f, "fallocate", func(fd int) error { return unix.Fallocate(fd, 0, 0, size) })
	if errors.Is(err, errors.ErrUnsupported) {
		return writeZeros(f, 0, size)
	}
	return err
}

func syscallOn(f *os.File, op string, call func(fd int) error) error {
	for {
		err := call(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &os.PathError{Op: op, Path: f.Name(), Err: err}
		}
	}
}
