package archive

import (
	"bytes"
	"fmt"
	"sync/atomic"
)

// These bound one entry of JSON. They have room for a consumer with a million unacknowledged messages.
const maxJSON, maxWeight = 96 << 20, 192 << 20

// weigh estimates the memory that JSON takes once it is decoded. Its length says
// little, since two bytes can make an item, and a few compressed ones a million.
func weigh(text []byte) int64 {
	const ofEntry, ofObject, ofItem = 256, 48, 16
	return ofEntry + int64(len(text)) + ofObject*int64(bytes.Count(text, []byte("{"))) + ofItem*int64(bytes.Count(text, []byte(",")))
}

func checkJSON(name, text []byte) error {
	if len(text) > maxJSON || weigh(text) > maxWeight {
		return fmt.Errorf("%.100q holds too much to be restored: back the stream up without its consumers", name)
	}
	return nil
}

// Budget bounds the memory of archives that are read at the same time, whose
// consumers are held until their messages are loaded. The zero value is ready.
type Budget struct{ used atomic.Int64 }

// Share is one archive's part of a Budget.
type Share struct {
	budget      *Budget
	limit, used int64
}

// Open returns an empty share, which must be closed. It grows while all
// shares together stay within limit, or within what one entry may take.
func (b *Budget) Open(limit int64) *Share { return &Share{budget: b, limit: max(limit, maxWeight)} }

func (s *Share) take(bytes int64) error {
	if s.budget.used.Add(bytes) > s.limit {
		s.budget.used.Add(-bytes)
		return fmt.Errorf("the consumers of the backups that are being restored take more than %d MiB of memory: restore one at a time, or raise max_memory_store", s.limit>>20)
	}
	s.used += bytes
	return nil
}

// Close gives the share back.
func (s *Share) Close() { s.budget.used.Add(-s.used) }
