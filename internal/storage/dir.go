package storage

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
)

// Dir is an FS on a real directory. No name can lead outside it.
type Dir struct {
	root *os.Root
}

// OpenDir opens a directory, first making it and its parents if need be.
func OpenDir(path string) (*Dir, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	if err := mkdirDurably(path); err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	return &Dir{root: root}, nil
}

// mkdirDurably syncs the parent of each directory it makes. Otherwise a power
// cut could take the whole data directory with it.
func mkdirDurably(path string) error {
	parent := filepath.Dir(path)
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) || parent == path {
		return err
	}
	if err := mkdirDurably(parent); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return syncDirectory(os.Open(parent))
}

// Close releases the directory. Close the Store first.
func (d *Dir) Close() error { return d.root.Close() }

// Open implements FS.
func (d *Dir) Open(name string, mode Mode) (File, error) {
	flags := os.O_RDWR
	if mode&Create != 0 {
		flags |= os.O_CREATE
	}
	if mode&Direct != 0 {
		if directFlag == 0 {
			return nil, errors.ErrUnsupported
		}
		flags |= directFlag
	}
	eager := mode&EagerSync != 0 && eagerSyncFlag != 0
	if eager {
		flags |= eagerSyncFlag
	}
	f, err := d.root.OpenFile(name, flags, 0o600)
	if err != nil {
		return nil, classify(err)
	}
	return diskFile{File: f, eager: eager, direct: mode&Direct != 0}, nil
}

// Remove implements FS.
func (d *Dir) Remove(name string) error { return d.root.Remove(name) }

// Rename implements FS.
func (d *Dir) Rename(from, to string) error { return classify(d.root.Rename(from, to)) }

// Mkdir implements FS.
func (d *Dir) Mkdir(name string) error { return classify(d.root.MkdirAll(name, 0o700)) }

// List implements FS.
func (d *Dir) List(dir string) ([]DirEntry, error) {
	found, err := fs.ReadDir(d.root.FS(), dir)
	if err != nil {
		return nil, err
	}
	entries := make([]DirEntry, 0, len(found))
	for _, e := range found {
		info, err := e.Info()
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		entries = append(entries, DirEntry{Name: e.Name(), Size: info.Size(), IsDir: e.IsDir()})
	}
	return entries, nil
}

// SyncDir implements FS.
func (d *Dir) SyncDir(dir string) error { return classify(syncDirectory(d.root.Open(dir))) }

// Free implements FS.
func (d *Dir) Free() (int64, error) { return freeSpace(d.root.Name()) }

// Lock implements FS. The operating system releases the lock when the process ends.
func (d *Dir) Lock() (io.Closer, error) {
	lock := flock.New(filepath.Join(d.root.Name(), lockName))
	ok, err := lock.TryLock()
	if err != nil {
		return nil, err
	}
	if !ok {
		return nil, fmt.Errorf("%w: %s", ErrLocked, d.root.Name())
	}
	return lock, nil
}

type diskFile struct {
	*os.File
	direct bool
	eager  bool // each write has synced itself
}

// yieldsFor reports whether a direct write of some size gives its processor away.
// A small one means light load, where other clients should not wait behind the
// disk, and a large one takes long. In between, publishers are pipelining, and
// starting early on their next batch costs more entries than it saves time.
func yieldsFor(size int) bool { return size < 64<<10 || size >= 1<<20 }

func (f diskFile) WriteAt(p []byte, off int64) (int, error) {
	write := (*os.File).WriteAt
	if f.direct && yieldsFor(len(p)) {
		write = writeBlocking
	}
	n, err := write(f.File, p, off)
	return n, classify(err)
}

func (f diskFile) ReadAt(p []byte, off int64) (int, error) {
	if f.direct {
		return readBlocking(f.File, p, off)
	}
	return f.File.ReadAt(p, off)
}

func (f diskFile) StartSync() { startSync(f.File) }

func (f diskFile) Sync() error {
	if f.eager {
		return nil
	}
	return classify(syncData(f.File))
}

func (f diskFile) Allocate(size int64) error { return classify(allocate(f.File, size)) }

// classify marks the system's ways of saying "no room" with ErrFull.
func classify(err error) error {
	if err != nil && isNoSpace(err) {
		return fmt.Errorf("%w: %w", ErrFull, err)
	}
	return err
}
