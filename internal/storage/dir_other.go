//go:build !linux

package storage

import "os"

// On macOS O_DSYNC does not flush the drive's cache, as File.Sync does.
const directFlag, eagerSyncFlag = 0, 0

func syncData(f *os.File) error { return f.Sync() }

func writeBlocking(f *os.File, p []byte, off int64) (int, error) { return f.WriteAt(p, off) }

func readBlocking(f *os.File, p []byte, off int64) (int, error) { return f.ReadAt(p, off) }

func startSync(*os.File) {}

func allocate(f *os.File, size int64) error { return writeZeros(f, 0, size) }

func mapHuge(int) []byte { return nil }

func unmap([]byte) {}
