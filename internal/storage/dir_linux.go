package storage

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const directFlag, eagerSyncFlag = unix.O_DIRECT, unix.O_DSYNC

// syncData skips the timestamps, so overwriting a file needs no commit of the
// file system's own journal.
func syncData(f *os.File) error {
	return syscallOn(f, "fdatasync", func(fd int) error {
		if _, errno := blockingCall(unix.SYS_FDATASYNC, uintptr(fd), 0, 0, 0, 0); errno != 0 {
			return errno
		}
		return nil
	})
}

// startSync does not wait, so a failure of the writing is left for the sync to report.
func startSync(f *os.File) { _ = unix.SyncFileRange(int(f.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WRITE) }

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

// mapHuge returns memory that the kernel may back with huge pages, or nil.
func mapHuge(size int) []byte {
	buf, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil
	}
	_ = unix.Madvise(buf, unix.MADV_HUGEPAGE) // ordinary pages work too
	return buf
}

func unmap(buf []byte) { _ = unix.Munmap(buf) }

// blockUnit is what statfs counts in. Bsize is only the best size for a transfer, and far larger on some mounts.
func blockUnit(st *unix.Statfs_t) uint64 { return uint64(st.Frsize) }
