package storage

import (
	"errors"
	"io"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A goroutine in a system call keeps its processor until the runtime's monitor
// notices, which on a busy server takes up to 20 ms: longer than a write takes, so
// it never does. With few processors the next batch would then not be parsed while
// this one is on its way to the disk. The runtime keeps these two functions open
// (go.dev/issue/67401) for calls that are known to block.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// blockingCall gives its processor away before it makes a system call. The
// stack must not grow meanwhile.
//
//go:uintptrescapes
//go:nosplit
//go:norace
func blockingCall(trap, a1, a2, a3, a4, a5 uintptr) (uintptr, syscall.Errno) {
	entersyscallblock()
	n, _, errno := syscall.RawSyscall6(trap, a1, a2, a3, a4, a5, 0)
	exitsyscall()
	return n, errno
}

// writeBlocking is f.WriteAt for a write that will wait for the disk.
func writeBlocking(f *os.File, p []byte, off int64) (int, error) {
	return transferBlocking(f, "write", unix.SYS_PWRITEV, p, off)
}

// readBlocking is f.ReadAt for a read that will wait for the disk.
func readBlocking(f *os.File, p []byte, off int64) (int, error) {
	n, err := transferBlocking(f, "read", unix.SYS_PREADV, p, off)
	if errors.Is(err, io.ErrNoProgress) {
		err = io.EOF
	}
	return n, err
}

func transferBlocking(f *os.File, op string, trap uintptr, p []byte, off int64) (done int, err error) {
	var vector unix.Iovec
	for err == nil && done < len(p) {
		vector.Base = &p[done]
		vector.SetLen(len(p) - done)
		at := off + int64(done)
		err = syscallOn(f, op, func(fd int) error {
			n, errno := blockingCall(trap, uintptr(fd), uintptr(unsafe.Pointer(&vector)), 1, uintptr(at), uintptr(at>>32)) //nolint:gosec // a system call's buffer
			if errno != 0 {
				return errno
			}
			if n == 0 {
				return io.ErrNoProgress
			}
			done += int(n)
			return nil
		})
	}
	return done, err
}
