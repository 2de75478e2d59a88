package stream

import (
	"bytes"
	"crypto/sha256"
	"hash/maphash"
	"time"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

const (
	idsPerChunk = 1024
	idRefMask   = 1<<31 - 1

	// expirySlack lets an idle stream forget a whole window with a few ticks.
	expirySlack = 10 * time.Second
)

// The seed keeps clients from choosing ids that collide.
var idSeed = maphash.MakeSeed()

// window remembers the message ids of the duplicate window, whether or not
// their messages are still held. Ids are numbered as they come and leave in
// that order, a chunk of memory at a time.
type window struct {
	first, end uint64     // the numbers in the window
	chunks     []*idChunk // the first holds number first
	table      flat.Table // to the low bits of the number

	horizon int64 // ids that came up to this time have expired, whether or not they have left

	savedFirst, savedEnd uint64
}

// An idChunk is records of time, sequence and id. Its data is its checkpoint part.
type idChunk struct {
	data   []byte
	starts []uint32
}

// longestID is the most that is remembered of an id. A header may hold one of 64 KiB,
// and the window's memory counts toward no limit.
const longestID = 128

// shortID returns id, or its digest after a byte that no header field can hold.
func shortID(id []byte) []byte {
	if len(id) <= longestID {
		return id
	}
	digest := sha256.Sum256(id)
	return append([]byte{'\n'}, digest[:]...)
}

func hashID(id []byte) uint32 { return uint32(maphash.Bytes(idSeed, id)) }

func readID(r *flat.Reader) (id []byte, seq uint64, at int64) {
	at, seq = int64(r.Number()), r.Number()
	return r.Bytes(), seq, at
}

func (w *window) record(number uint64) (id []byte, seq uint64, at int64) {
	c := w.chunks[number/idsPerChunk-w.first/idsPerChunk]
	r := flat.NewReader(c.data[c.starts[number%idsPerChunk]:])
	return readID(&r)
}

// find returns the sequence that was given to the message with this id.
func (w *window) find(id []byte) (seq uint64, found bool) {
	id = shortID(id)
	w.table.Find(hashID(id), func(ref uint32) bool {
		if known, given, at := w.record(w.first + (uint64(ref)-w.first)&idRefMask); at > w.horizon && bytes.Equal(known, id) {
			seq, found = given, true
		}
		return found
	})
	return seq, found
}

func (w *window) add(id []byte, seq uint64, now int64) {
	id = shortID(id)
	if w.end%idsPerChunk == 0 {
		c := &idChunk{}
		if n := len(w.chunks); n > 0 {
			c.data, c.starts = make([]byte, 0, len(w.chunks[n-1].data)*65/64), make([]uint32, 0, idsPerChunk)
		}
		w.chunks = append(w.chunks, c)
	}
	c := w.chunks[len(w.chunks)-1]
	c.starts = append(c.starts, uint32(len(c.data)))
	c.data = flat.AppendBytes(flat.AppendNumbers(c.data, uint64(now), seq), id)
	w.table.Insert(hashID(id), uint32(w.end&idRefMask))
	w.end++
}

// expire ends the ids that are older than length, and frees the memory of up to most of them.
func (w *window) expire(now int64, length time.Duration, most int) {
	for w.horizon = now - int64(length); w.first < w.end; most-- {
		id, _, at := w.record(w.first)
		if at > w.horizon || most == 0 {
			return
		}
		w.table.Delete(hashID(id), uint32(w.first&idRefMask))
		if w.first++; w.first%idsPerChunk == 0 {
			w.chunks[0], w.chunks = nil, w.chunks[1:]
		}
	}
	w.first = chunksUpTo(w.end) * idsPerChunk
	w.end, w.chunks, w.table = w.first, nil, flat.Table{}
}

func chunksUpTo(end uint64) uint64 { return (end + idsPerChunk - 1) / idsPerChunk }

// deadline serves only to free memory: every entry expires ids before it looks one up.
func (w *window) deadline(length time.Duration) int64 {
	if w.first == w.end {
		return 0
	}
	_, _, at := w.record(w.first)
	return after(after(at, length), expirySlack)
}

// unsaved returns the chunks that have gained ids since the last save, and the key of the first.
func (w *window) unsaved() (key uint64, chunks []*idChunk) {
	if w.end == w.savedEnd {
		return 0, nil
	}
	key = max(w.savedEnd, w.first) / idsPerChunk
	return key, w.chunks[key-w.first/idsPerChunk:]
}

func (w *window) save(all bool, emit index.Emit) {
	key, chunks := w.first/idsPerChunk, w.chunks
	if !all {
		for gone := w.savedFirst / idsPerChunk; gone < min(key, chunksUpTo(w.savedEnd)); gone++ {
			emit(gone, nil)
		}
		key, chunks = w.unsaved()
		w.savedFirst, w.savedEnd = w.first, w.end
	}
	for i, c := range chunks {
		emit(key+uint64(i), c.data)
	}
}

// load rebuilds the window from its chunks, once first and end are set.
func (w *window) load(parts map[uint64][]byte) error {
	if w.first > w.end || chunksUpTo(w.end)-w.first/idsPerChunk != uint64(len(parts)) {
		return flat.ErrMalformed
	}
	for key := w.first / idsPerChunk; key < chunksUpTo(w.end); key++ {
		c := &idChunk{data: parts[key]}
		r := flat.NewReader(c.data)
		for number := key * idsPerChunk; number < min(w.end, (key+1)*idsPerChunk); number++ {
			c.starts = append(c.starts, uint32(len(c.data)-r.Len()))
			if id, _, _ := readID(&r); number >= w.first {
				w.table.Insert(hashID(id), uint32(number&idRefMask))
			}
		}
		if err := r.Close(); err != nil {
			return err
		}
		w.chunks = append(w.chunks, c)
	}
	w.savedFirst, w.savedEnd = w.first, w.end
	return nil
}
