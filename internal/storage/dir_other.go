//go:build !linux

package storage

import "os"

const directFlag = 0

func syncData(f *os.File) error { return f.Sync() }

func allocate(f *os.File, size int64) error { return writeZeros(f, 0, size) }

func mapHuge(int) []byte { return nil }

func unmap([]byte) {}
