//go:build unix && !linux

package storage

import "golang.org/x/sys/unix"

// blockUnit is what statfs counts in.
func blockUnit(st *unix.Statfs_t) uint64 { return uint64(st.Bsize) }
