package storage

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// formatVersion is in the name of the format file, where no flipped bit
// reaches it, and at the start of every file.
const formatVersion = 1

const (
	formatPrefix  = "FORMAT-"
	lockName      = "LOCK"
	marksName     = "synced"
	reserveName   = "reserve"
	erasingName   = "erasing"
	journalDir    = "journal"
	checkpointDir = "checkpoints"
	segmentDir    = "segments"
)

var formatName = formatPrefix + strconv.Itoa(formatVersion)

// inspect reports whether a directory is ours or can become so. It writes nothing.
func inspect(fsys FS) (fresh bool, err error) {
	entries, err := fsys.List(".")
	if err != nil {
		return false, err
	}
	fresh = true
	for _, e := range entries {
		if version, ok := strings.CutPrefix(e.Name, formatPrefix); ok {
			if e.Name != formatName {
				return false, fmt.Errorf("%w: the data directory has format %q, and this version of dotbus reads format %d", ErrFormat, version, formatVersion)
			}
			fresh = false
		}
	}
	if !fresh {
		return false, nil
	}
	for _, e := range entries {
		if !e.IsDir {
			continue
		}
		inside, _ := fsys.List(e.Name) // one that cannot be read, such as lost+found, is left alone
		// nats-server keeps jetstream/ACCOUNT/streams under its store_dir.
		if e.Name == "jetstream" || slices.ContainsFunc(inside, func(e DirEntry) bool { return e.IsDir && e.Name == "streams" }) {
			return false, fmt.Errorf("%w: %q looks like nats-server's data, which is left untouched; give dotbus a directory of its own", ErrForeign, e.Name)
		}
		ours := e.Name == journalDir || e.Name == segmentDir || e.Name == checkpointDir
		if ours && slices.ContainsFunc(inside, func(e DirEntry) bool { return e.Size > 0 }) {
			return false, fmt.Errorf("%w: %q is not empty, but there is no %s file", ErrForeign, e.Name, formatName)
		}
	}
	return true, nil
}

// initialize lays out a new directory. The format file comes last, so a crash
// on the way leaves a directory that is still fresh.
func (s *Store) initialize() error {
	for _, dir := range []string{journalDir, checkpointDir, segmentDir} {
		if err := s.fs.Mkdir(dir); err != nil {
			return err
		}
	}
	if err := writeFile(s.fs, logFile{dir: checkpointDir, salt: s.random()}.name(), nil); err != nil {
		return err
	}
	for _, dir := range []string{checkpointDir, "."} {
		if err := s.fs.SyncDir(dir); err != nil {
			return err
		}
	}
	f, err := s.fs.Open(formatName, Create)
	if err != nil {
		return err
	}
	return f.Close()
}

// SetAside moves a store's files into a new subdirectory, whose name it
// returns, and leaves the directory fresh. It is for a node whose Open or Replay
// met ErrDamaged and that can rebuild from its peers. The store must be closed.
func SetAside(fsys FS) (string, error) {
	lock, err := fsys.Lock()
	if err != nil {
		return "", err
	}
	defer lock.Close()
	entries, err := fsys.List(".")
	if err != nil {
		return "", err
	}
	aside := "damaged-1"
	for n := 2; slices.ContainsFunc(entries, func(e DirEntry) bool { return e.Name == aside }); n++ {
		aside = "damaged-" + strconv.Itoa(n)
	}
	if err := fsys.Mkdir(aside); err != nil {
		return "", err
	}
	// From the first move to the last, Open reports damage.
	for _, name := range []string{checkpointDir, journalDir, segmentDir, marksName, formatName} {
		if err := fsys.Rename(name, path.Join(aside, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
		if err := errors.Join(fsys.SyncDir(aside), fsys.SyncDir(".")); err != nil {
			return "", err
		}
	}
	return aside, nil
}
