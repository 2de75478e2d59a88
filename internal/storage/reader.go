package storage

import (
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/klauspost/compress/s2"
)

// Reader reads one stream's messages. It is also a hold: whatever was stored
// when it was made stays readable until Close, even if it is removed and
// compacted away meanwhile. Messages appended later can be read too.
//
// It reads a window of a few records around a sequence, and larger ones as long
// as it is asked for what follows. The page cache is the only cache. A Reader is
// for one goroutine, and cheap enough to make for a single message.
type Reader struct {
	m    *Messages
	view *view
	*readBuffers

	seg    *segment
	window []byte // the records with sequences from span.from up to span.to
	span   span   // the start moves on as the window is read

	hurried bool
	through uint64 // see Expect
}

type readBuffers struct {
	raw, unpacked []byte
	cold          [2]coldRead
	turn          int // which of cold was last used
}

var readBufferPool = sync.Pool{New: func() any { return new(readBuffers) }}

const maxReadAhead = 512 << 10

// Reader returns a Reader, which must be closed. Take it under the stream's
// lock to be sure of the messages that the stream then has.
func (m *Messages) Reader() *Reader {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.view.readers++
	return &Reader{m: m, view: m.view, readBuffers: readBufferPool.Get().(*readBuffers)}
}

// Close ends the hold, and the life of the last message read. Closing again does nothing.
func (r *Reader) Close() {
	m := r.m
	if m == nil {
		return
	}
	size := cap(r.raw) + cap(r.unpacked)
	for i := range r.cold {
		r.cold[i].forget()
		size += len(r.cold[i].blocks)
	}
	if size <= 8*maxReadAhead {
		readBufferPool.Put(r.readBuffers)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if r.view.readers--; r.view.readers == 0 && r.view != m.view {
		m.oldViews = slices.DeleteFunc(m.oldViews, func(v *view) bool { return v == r.view })
	}
	*r = Reader{}
}

// Expect says that the reads to come are close together and go up to a sequence.
// They are then served from windows that end there, with no guessing.
func (r *Reader) Expect(through uint64) { r.through = through }

// Read returns the message at a sequence. Its bytes are valid until the next
// call. A message that fails its checksum is reported, and gives ErrDamaged.
func (r *Reader) Read(seq uint64) (msg Message, err error) {
	if err = r.find(seq, true, &msg); err != nil {
		return Message{}, err
	}
	return msg, nil
}

// Next is Read for the first message stored at or after a sequence, whether or
// not the stream has removed it. After ErrDamaged, go on from the next sequence.
func (r *Reader) Next(seq uint64) (msg Message, err error) {
	if err = r.find(seq, false, &msg); err != nil {
		return Message{}, err
	}
	return msg, nil
}

// errPastWindow means that the window ends before any record at or after the sequence.
var errPastWindow = errors.New("past the window")

func (r *Reader) find(seq uint64, exact bool, msg *Message) error {
	for {
		if seq < r.span.from || seq >= r.span.to {
			if err := r.load(seq); err != nil {
				return err
			}
		}
		kind, err := r.seek(seq, msg)
		switch {
		case err == nil && kind == kindPacked:
			if err := r.unpack(msg); err != nil {
				return err
			}
		case err == nil && (msg.Seq == seq || !exact):
			return nil
		case err != nil && !errors.Is(err, errPastWindow):
			return err
		case exact:
			return ErrNotFound
		default:
			seq = r.span.to
		}
	}
}

// load reads the window that has the first record at or after a sequence, or ends just before it.
func (r *Reader) load(seq uint64) error {
	m := r.m
	ahead, through := 0, uint64(math.MaxUint64)
	switch {
	case max(seq, 1) <= r.through:
		ahead, through = maxReadAhead, r.through
	case r.seg != nil && seq >= r.span.to && seq-r.span.to < 16:
		// Reading on, with a few gaps at most, earns a larger window.
		ahead = min(max(8*indexStride, 4*len(r.raw)), maxReadAhead)
	}
	r.seg, r.window, r.span = nil, nil, span{}

	m.mu.Lock()
	seg := r.view.at(seq)
	if seg == nil {
		seg = m.view.at(seq) // the hold on an older view covers all later ones
	}
	if seg == nil {
		m.mu.Unlock()
		return ErrNotFound
	}
	index := m.index
	if seg != m.active {
		loaded := seg.index.Load()
		if loaded != nil {
			index = *loaded
		} else {
			m.mu.Unlock()
			if r.hurried {
				return ErrNotCached
			}
			var err error
			if index, err = m.loadIndex(seg); err != nil {
				return err
			}
			m.mu.Lock()
		}
	}
	if seg.packed {
		ahead = 0 // unpacking a record ends the window
	}
	sp := index.locate(&seg.segmentInfo, max(seq, seg.first), through, ahead)
	m.warm = warmAfterRead
	cold := !r.hurried && seg.firstRead(sp)
	var next span
	if cold && sp.to <= min(r.through, seg.last) {
		if following := index.locate(&seg.segmentInfo, sp.to, through, ahead); seg.isCold(following) {
			next = following
		}
	}
	r.raw = sized(r.raw, int(sp.end-sp.start))
	inFile := seg.copyBuffered(r.raw, sp.start)
	m.mu.Unlock()

	if cold {
		if window := r.readCold(seg, sp, next); window != nil {
			r.use(seg, sp, seq, window)
			return nil
		}
	}
	if err := r.readFile(seg, inFile, sp.start); err != nil {
		if ahead > 0 { // the bad sector may lie in what was only read ahead
			r.through = 0
			return r.load(seq)
		}
		return err
	}
	r.use(seg, sp, seq, r.raw)
	return nil
}

func (r *Reader) use(seg *segment, sp span, seq uint64, window []byte) {
	sp.from = min(sp.from, seq)
	r.seg, r.window, r.span = seg, window, sp
}

// seek decodes the window's first record at or after a sequence, and moves past it.
func (r *Reader) seek(seq uint64, msg *Message) (recordKind, error) {
	// The records on the way are not checked. A wrong size or sequence in one can
	// only make this miss, since the record that is returned is checked.
	for off := 0; ; {
		size, found := peekRecord(r.window[off:])
		if size == 0 || found > seq {
			break
		}
		if found == seq {
			kind, ok := parseRecord(r.window[off:off+size], r.m.salt, msg)
			if !ok || kind != kindMessage {
				break
			}
			r.advance(off+size, seq+1)
			return kind, nil
		}
		off += size
	}

	next, end := max(r.span.from, r.seg.first), 0
	for found := range soundRecords(r.window, r.m.salt, next, r.span.to-1) {
		if found.Seq < seq {
			next, end = found.Seq+1, found.end
			continue
		}
		if found.gap < found.start && found.firstSeq() > seq {
			return 0, r.lost(end, next, found.firstSeq()-1)
		}
		*msg = found.Message
		if found.kind == kindMessage {
			r.advance(found.end, found.Seq+1)
		} else {
			r.advance(found.start, min(next, seq))
		}
		return found.kind, nil
	}
	if end < len(r.window) {
		return 0, r.lost(end, next, r.span.to-1)
	}
	return 0, errPastWindow
}

func (r *Reader) advance(bytes int, from uint64) {
	r.window, r.span.from = r.window[bytes:], from
	r.span.start += int64(bytes)
}

func (r *Reader) lost(offset int, first, last uint64) error {
	return r.m.damaged(r.seg, r.span.start+int64(offset), first, max(first, last)).err()
}

// unpack makes the records inside a compressed one the window.
func (r *Reader) unpack(record *Message) error {
	r.m.mu.Lock()
	most := weight(r.seg.count, r.seg.bytes)
	r.m.mu.Unlock()
	size, err := s2.DecodedLen(record.Payload)
	if err == nil && int64(size) <= most {
		r.unpacked, err = s2.Decode(sized(r.unpacked, size), record.Payload)
	}
	if err != nil || int64(size) > most {
		return r.lost(0, r.span.from, record.Seq)
	}
	r.window, r.span.to = r.unpacked, record.Seq+1
	return nil
}
