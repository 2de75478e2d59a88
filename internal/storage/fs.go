package storage

import (
	"errors"
	"io"
)

// FS is the file system beneath a Store. Names are relative to the data
// directory and use forward slashes. Running out of space is reported by an
// error that wraps ErrFull. A change to a directory is durable only after SyncDir.
type FS interface {
	Open(name string, mode Mode) (File, error)
	Remove(name string) error
	Rename(from, to string) error
	// Mkdir makes a directory, unless it exists.
	Mkdir(name string) error
	// List returns a directory's entries, sorted by name.
	List(dir string) ([]DirEntry, error)
	SyncDir(dir string) error
	// Free returns the bytes that can still be written.
	Free() (int64, error)
	// Lock claims the directory for this process, or fails with ErrLocked.
	Lock() (io.Closer, error)
}

// Mode holds the options of FS.Open. Files are always readable and writable.
type Mode uint8

const (
	// Create makes the file if it is missing.
	Create Mode = 1 << iota
	// Direct bypasses the page cache. Offsets, lengths and the addresses of
	// buffers must be multiples of 4096. A file system may refuse it.
	Direct
	// EagerSync says that Sync follows every write, so the file system may do both
	// in the write. Sync must still be called.
	EagerSync
)

// File is an open file. Its contents and size are durable only after Sync.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
	// StartSync may begin the writing that a later Sync waits for. It promises nothing.
	StartSync()
	Truncate(size int64) error
	// Allocate claims disk space for the first size bytes of a file whose
	// contents do not matter.
	Allocate(size int64) error
}

// DirEntry is one entry of a directory.
type DirEntry struct {
	Name  string
	Size  int64
	IsDir bool
}

// readPadded fills p from f, with zeros for whatever lies past the end of the
// file: a file cut short then fails its checksums like any other damage.
func readPadded(f io.ReaderAt, p []byte, off int64) error {
	n, err := f.ReadAt(p, off)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	clear(p[n:])
	return nil
}

// writeZeros overwrites the bytes of f from one offset up to another.
func writeZeros(f io.WriterAt, from, to int64) error {
	for from < to {
		n, err := f.WriteAt(zeros[:min(to-from, int64(len(zeros)))], from)
		if err != nil {
			return err
		}
		from += int64(n)
	}
	return nil
}

var zeros [1 << 20]byte

// writeFile makes a small file and syncs it.
func writeFile(fs FS, name string, data []byte) error {
	f, err := fs.Open(name, Create)
	if err != nil {
		return err
	}
	if _, err = f.WriteAt(data, 0); err == nil {
		err = f.Sync()
	}
	return errors.Join(err, f.Close())
}

// shred overwrites a file of the given size on the disk, then removes it.
func shred(fs FS, name string, size int64) error {
	f, err := fs.Open(name, 0)
	if err != nil {
		return err
	}
	if err = writeZeros(f, 0, size); err == nil {
		err = f.Sync()
	}
	// A copy-on-write file system that is full cannot overwrite, and would not
	// have reached the old bytes anyway.
	if errors.Is(err, ErrFull) {
		err = nil
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	return fs.Remove(name)
}
