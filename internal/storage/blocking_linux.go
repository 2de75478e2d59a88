package storage

import (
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
func writeBlocking(f *os.File, p []byte, off int64) (written int, err error) {
	var vector unix.Iovec
	for err == nil && written < len(p) {
		vector.Base = &p[written]
		vector.SetLen(len(p) - written)
		at := off + int64(written)
		err = syscallOn(f, "write", func(fd int) error {
			n, errno := blockingCall(unix.SYS_PWRITEV, uintptr(fd), uintptr(unsafe.Pointer(&vector)), 1, uintptr(at), uintptr(at>>32)) //nolint:gosec // a system call's buffer
			if errno != 0 {
				return errno
			}
			if n == 0 {
				return io.ErrShortWrite
			}
			written += int(n)
			return nil
		})
	}
	return written, err
}
