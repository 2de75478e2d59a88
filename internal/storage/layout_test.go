package storage

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func tree(t *testing.T, path string) (names []string) {
	t.Helper()
	must(t, fs.WalkDir(os.DirFS(path), ".", func(name string, _ fs.DirEntry, err error) error {
		names = append(names, name)
		return err
	}))
	return names
}

func TestOtherDirectoriesAreLeftUntouched(t *testing.T) {
	for file, want := range map[string]error{
		"jetstream/$G/streams/ORDERS/meta.inf": ErrForeign,
		"$G/streams/ORDERS/meta.inf":           ErrForeign,
		"journal/2026.txt":                     ErrForeign,
		"FORMAT-2":                             ErrFormat,
	} {
		path := t.TempDir()
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(path, file)), 0o700))
		must(t, os.WriteFile(filepath.Join(path, file), []byte("x"), 0o600))
		before := tree(t, path)
		dir, err := OpenDir(path)
		must(t, err)
		if _, err := Open(dir, Options{}); !errors.Is(err, want) {
			t.Errorf("with %s: Open = %v, want %v", file, err, want)
		}
		if after := tree(t, path); !slices.Equal(before, after) {
			t.Errorf("with %s: the directory now has %v", file, after)
		}
		must(t, dir.Close())
	}
}

func TestDirectoryIsLockedUntilClosed(t *testing.T) {
	dir, err := OpenDir(filepath.Join(t.TempDir(), "new", "data"))
	must(t, err)
	defer dir.Close()
	n, history := mustOpen(t, dir), publishes(1, 3, 100)
	must(t, n.write(history...))
	if _, err := Open(dir, Options{}); !errors.Is(err, ErrLocked) {
		t.Fatalf("second Open = %v", err)
	}
	must(t, n.Close())
	n = mustOpen(t, dir)
	n.expectWhole(t, history)
	must(t, n.Close())
}
