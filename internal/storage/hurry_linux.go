package storage

import (
	"errors"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// readCached leaves every other failure for an ordinary read to meet and report.
func (f diskFile) readCached(p []byte, off int64) error {
	vector := unix.Iovec{Base: &p[0]}
	vector.SetLen(len(p))
	// The call cannot block, so the scheduler need not hear of it.
	n, _, errno := syscall.RawSyscall6(unix.SYS_PREADV2, f.Fd(), uintptr(unsafe.Pointer(&vector)), 1, uintptr(off), uintptr(off>>32), unix.RWF_NOWAIT) //nolint:gosec // a system call's buffer
	switch {
	case errno == 0 && int(n) == len(p):
		return nil
	case errno.Is(errors.ErrUnsupported):
		return errno
	}
	return ErrNotCached
}
