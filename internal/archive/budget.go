package archive

import (
	"fmt"
	"sync/atomic"
)

// The JSON of an archive is held in memory until its messages are loaded, and compresses a thousandfold.
const (
	// maxJSON is for one entry. It has room for a consumer with a million unacknowledged messages.
	maxJSON = 96 << 20
	// maxAllJSON is for all the archives that share a Budget.
	maxAllJSON = 192 << 20
)

var errTooMuchJSON = fmt.Errorf("the consumers of the backups that are being restored take more than %d MiB", maxAllJSON>>20)

// Budget bounds the memory of archives that are read at the same time. The zero value is ready.
type Budget struct{ used atomic.Int64 }

// Share is one archive's part of a Budget.
type Share struct {
	budget *Budget
	used   int64
}

// Open returns an empty share, which must be closed.
func (b *Budget) Open() *Share { return &Share{budget: b} }

func (s *Share) take(bytes int64) error {
	if s.budget.used.Add(bytes) > maxAllJSON {
		s.budget.used.Add(-bytes)
		return errTooMuchJSON
	}
	s.used += bytes
	return nil
}

// Close gives the share back.
func (s *Share) Close() { s.budget.used.Add(-s.used) }
