package storage

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"
)

// Messages holds one stream's messages, in segments. It stores what it is
// given and does not know which messages the stream has removed: Compact asks.
// It is safe for concurrent use. While empty it has no file.
type Messages struct {
	store *Store // nil if in memory
	group Group
	salt  uint32

	compactMu sync.Mutex

	mu       sync.Mutex // never held across I/O
	view     *view
	oldViews []*view // replaced, but still in use; oldest first
	last     uint64
	dropped  bool
	compress bool
	standby  bool
	erasures int   // calls of Erase
	stored   int64 // in the current view, with record heads, before compression

	active    *segment // the last segment, unless that is sealed
	index     offsetIndex
	limit     int64 // the size at which active is sealed
	chunkSize int   // of the next chunk
	scratch   []byte

	unwritten []*segment // those with chunks
	queued    bool       // for Flush
	warm      int64      // bytes still to write through the page cache, since there are readers
}

// view is the list of a stream's segments between two compactions. Appending
// adds to the current view; compaction makes a new one, and leaves the old to
// the readers that started on it.
type view struct {
	number   uint64
	segments []*segment
	readers  int
}

// Segments grow with their stream: a small one gives space back in small steps,
// and a large one has few files.
const (
	minSegment       = 4 << 20
	minMemorySegment = 1 << 20
	maxSegment       = 32 << 20
	maxMemoryChunk   = 128 << 10
)

// NewMemoryMessages returns an empty Messages that never touches a disk.
func NewMemoryMessages() *Messages { return newMessages(nil, 0, 0) }

// NewMessages returns an empty Messages for a group, beside any it has. It
// takes their place when it is passed to PutMessages.
func (s *Store) NewMessages(g Group) *Messages { return newMessages(s, g, uint32(s.random())) }

func newMessages(s *Store, g Group, salt uint32) *Messages {
	return &Messages{store: s, group: g, salt: salt, view: &view{}, chunkSize: minChunk}
}

// Messages returns a group's messages. After Open they are as of the last checkpoint.
func (s *Store) Messages(g Group) *Messages {
	fresh := s.NewMessages(g)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.messages[g] == nil {
		s.messages[g] = fresh
	}
	return s.messages[g]
}

// Last returns the highest sequence that was ever appended.
func (m *Messages) Last() uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last
}

// Size returns the bytes that the segments take, removed messages included.
func (m *Messages) Size() (size int64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, seg := range m.view.segments {
		size += seg.fileSize()
	}
	return size
}

// SetCompression decides whether Compact compresses sealed segments. It has no
// effect on messages in memory.
func (m *Messages) SetCompression(on bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.compress = on && m.store != nil
}

// SetStandby says whether this is a copy that nobody is expected to read, as a
// follower's is. Then long runs of small messages too are written around the page cache.
func (m *Messages) SetStandby(on bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.standby = on
}

// Append copies messages to the end. Their sequences must rise, and may have
// gaps. It never waits for the disk: see Store.Flush and Store.Throttle.
func (m *Messages) Append(msgs ...Message) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dropped {
		return
	}
	for i := range msgs {
		msg := &msgs[i]
		if msg.Seq <= m.last {
			panic(fmt.Sprintf("storage: sequence %d appended after %d", msg.Seq, m.last))
		}
		m.add(msg, kindMessage, run{first: msg.Seq, count: 1, bytes: uint64(msg.size())})
	}
}

// run sums up the messages in one record.
type run struct{ first, count, bytes uint64 }

// weight is what count messages of so many bytes take as plain records.
func weight(count, bytes uint64) int64 { return int64(count*recordHead + bytes) }

func (m *Messages) add(record *Message, kind recordKind, r run) {
	seg := m.active
	if seg == nil || seg.size >= m.limit || record.Seq-seg.first > math.MaxUint32 {
		m.seal()
		seg = m.startSegment(r.first)
	}
	m.index = m.index.note(r.first-seg.first, seg.size)
	seg.size += m.writeRecord(record, kind)
	seg.last, m.last = record.Seq, record.Seq
	seg.count += r.count
	seg.bytes += r.bytes
	m.stored += weight(r.count, r.bytes)
}

func (m *Messages) startSegment(first uint64) *segment {
	seg := &segment{group: m.group, segmentInfo: segmentInfo{first: first, size: int64(len(segmentHeader))}}
	least := int64(minMemorySegment)
	if m.store != nil {
		seg.id, least = m.store.lastSegment.Add(1), minSegment
	}
	m.active, m.limit = seg, min(max(m.stored/16, least), maxSegment)
	m.view.segments = append(m.view.segments, seg)
	m.write([]byte(segmentHeader))
	return seg
}

// seal ends the active segment, if there is one.
func (m *Messages) seal() {
	seg, index := m.active, m.index
	if seg == nil {
		return
	}
	if m.store != nil {
		seg.indexSize = m.writeRecord(&Message{Seq: seg.last, Payload: index, CRC: Checksum(index)}, kindIndex)
		m.store.indexes.add(seg, index)
		m.store.requestFlush()
	} else {
		seg.index.Store(&index)
		tail := &seg.chunks[len(seg.chunks)-1]
		tail.data = slices.Clone(tail.data)
	}
	m.active, m.index = nil, nil
}

// writeRecord adds a record to the active segment's chunks, and returns its size.
func (m *Messages) writeRecord(record *Message, kind recordKind) int64 {
	head := headSize(record)
	size := head + len(record.Payload)
	if chunks := m.active.chunks; len(chunks) > 0 {
		if c := &chunks[len(chunks)-1]; cap(c.data)-len(c.data) >= size {
			at := len(c.data)
			c.data = c.data[:at+size]
			putHead(c.data[at:at+head], record, kind, m.salt)
			copy(c.data[at+head:], record.Payload)
			return int64(size)
		}
	}
	m.scratch = sized(m.scratch, head)
	putHead(m.scratch, record, kind, m.salt)
	m.write(m.scratch)
	m.write(record.Payload)
	return int64(size)
}

func (m *Messages) write(p []byte) {
	seg := m.active
	for len(p) > 0 {
		if n := len(seg.chunks); n == 0 || len(seg.chunks[n-1].data) == cap(seg.chunks[n-1].data) {
			m.addChunk(seg)
		}
		c := &seg.chunks[len(seg.chunks)-1]
		n := min(len(p), cap(c.data)-len(c.data))
		c.data, p = append(c.data, p[:n]...), p[n:]
	}
}

// addChunk gives a segment another buffer. They double in size while a stream
// is busy, up to its share of the budget.
func (m *Messages) addChunk(seg *segment) {
	end := seg.written
	if n := len(seg.chunks); n > 0 {
		end = seg.chunks[n-1].end()
		m.chunkSize *= 2
	}
	s := m.store
	if s == nil {
		m.chunkSize = min(m.chunkSize, maxMemoryChunk)
		seg.chunks = append(seg.chunks, chunk{off: end, data: make([]byte, 0, m.chunkSize)})
		return
	}
	if len(seg.chunks) == 0 {
		m.unwritten = append(m.unwritten, seg)
	}
	share := writeBudget / 4 / max(1, s.enqueue(m))
	m.chunkSize = max(minChunk, min(m.chunkSize, maxChunk, 1<<bits.Len(uint(share))>>1))
	seg.chunks = append(seg.chunks, chunk{off: end &^ (blockSize - 1), data: s.buffers.get(m.chunkSize)[:end%blockSize]})
	if len(seg.chunks) > 1 || s.buffers.lent.Load() > writeBudget/2 {
		s.requestFlush()
	}
}

// Erase has the next Compact rewrite the segment that holds a removed message.
// The old file is overwritten before it is deleted. The journal's copy is
// Journal.Retire's to erase.
func (m *Messages) Erase(seq uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.erasures++
	if seg := m.view.at(seq); seg != nil && seg.first <= seq {
		seg.erase = true
	}
	if m.store == nil {
		return
	}
	m.store.erasing.journal.Store(true)
	m.store.mu.Lock()
	defer m.store.mu.Unlock()
	for _, r := range m.store.retired {
		if r.owner == m && r.first <= seq && seq <= r.last {
			r.erase = true
		}
	}
}

// Drop gives up all the messages, and ignores any that are appended later. The
// files go when no checkpoint names them and the open Readers are closed.
func (m *Messages) Drop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.replace(m.view.segments, nil)
	m.dropped, m.active, m.index = true, nil, nil
	if s := m.store; s != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.messages[m.group] == m {
			delete(s.messages, m.group)
		}
	}
}

// at returns the first segment that ends at or after a sequence, or nil.
func (v *view) at(seq uint64) *segment {
	low, high := 0, len(v.segments)
	for low < high {
		if mid := (low + high) / 2; v.segments[mid].last < seq {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low == len(v.segments) {
		return nil
	}
	return v.segments[low]
}
