package stream

import (
	"bytes"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// notePageBits groups notes into checkpoint parts by sequence.
const notePageBits = 12

// notes are bytes kept beside the few messages that need more than a mark.
type notes struct {
	pages   map[uint64]map[uint64][]byte
	unsaved map[uint64]bool
}

func (n *notes) get(seq uint64) []byte { return n.pages[seq>>notePageBits][seq] }

func (n *notes) set(seq uint64, note []byte) {
	if n.pages == nil {
		n.pages, n.unsaved = map[uint64]map[uint64][]byte{}, map[uint64]bool{}
	}
	key := seq >> notePageBits
	if n.pages[key] == nil {
		n.pages[key] = map[uint64][]byte{}
	}
	n.pages[key][seq], n.unsaved[key] = note, true
}

func (n *notes) drop(seq uint64) {
	if key := seq >> notePageBits; n.get(seq) != nil {
		n.unsaved[key] = true
		if delete(n.pages[key], seq); len(n.pages[key]) == 0 {
			delete(n.pages, key)
		}
	}
}

func (n *notes) clear() {
	for key := range n.pages {
		n.unsaved[key] = true
	}
	clear(n.pages)
}

func (n *notes) save(all bool, emit index.Emit) {
	keys := maps.Keys(n.unsaved)
	if all {
		keys = maps.Keys(n.pages)
	}
	for _, key := range slices.Sorted(keys) {
		var part []byte
		for _, seq := range slices.Sorted(maps.Keys(n.pages[key])) {
			part = flat.AppendBytes(flat.AppendNumbers(part, seq), n.pages[key][seq])
		}
		emit(key, part)
	}
	if !all {
		clear(n.unsaved)
	}
}

func (n *notes) load(part []byte) error {
	r := flat.NewReader(part)
	for r.Len() > 0 {
		n.set(r.Number(), bytes.Clone(r.Bytes()))
	}
	clear(n.unsaved)
	return r.Err()
}
