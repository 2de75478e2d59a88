package storage

import (
	"hash/crc32"
	"iter"
)

// Message is a stream's message.
type Message struct {
	Seq                      uint64
	Time                     int64
	Subject, Header, Payload []byte
	CRC                      uint32 // the Checksum of Payload
}

// size is what Liveness counts for a message.
func (m *Message) size() int { return len(m.Subject) + len(m.Header) + len(m.Payload) }

// A segment file is a header, then records in order of sequence:
//
//	0   checksum                                    4
//	4   size of the whole record                    4
//	8   sequence                                    8
//	16  time                                        8
//	24  length of the header                        4
//	28  length of the subject (3 bytes), kind (1)   4
//	32  subject, header, payload
//
// The checksum is the CRC32C of the payload, carried on over the bytes from
// offset 4 up to the payload, and XORed with the stream's salt. The payload comes
// first so that the CRC taken when it was published is reused, and guards it all
// the way. The salt is secret so that a reader searching for the next record after
// damage cannot be fooled by one that a client has put inside a payload.
const (
	segmentHeader = "dbs\x01\x00\x00\x00\x00" // magic, format version, padding
	recordHead    = 32
)

type recordKind uint8

const (
	kindMessage recordKind = iota
	// kindPacked has a run of message records, compressed with S2, as its
	// payload. Its sequence is that of the last, and its time the sequence of the first.
	kindPacked
	// kindIndex ends a sealed segment. Its payload is the offset index.
	kindIndex
)

// putHead writes the part of a record that precedes its payload; dst has just that length.
func putHead(dst []byte, m *Message, kind recordKind, salt uint32) {
	_ = dst[recordHead-1]
	le.PutUint32(dst[4:], uint32(len(dst)+len(m.Payload)))
	le.PutUint64(dst[8:], m.Seq)
	le.PutUint64(dst[16:], uint64(m.Time))
	le.PutUint32(dst[24:], uint32(len(m.Header)))
	le.PutUint32(dst[28:], uint32(len(m.Subject))|uint32(kind)<<24)
	copy(dst[recordHead+copy(dst[recordHead:], m.Subject):], m.Header)
	le.PutUint32(dst, crc32.Update(m.CRC, castagnoli, dst[4:])^salt)
}

func headSize(m *Message) int { return recordHead + len(m.Subject) + len(m.Header) }

// peekRecord returns the size and sequence that the record at the start of p
// claims. The size is zero if it cannot be right.
func peekRecord(p []byte) (size int, seq uint64) {
	if len(p) < recordHead {
		return 0, 0
	}
	if size = int(le.Uint32(p[4:])); size < recordHead || size > len(p) {
		return 0, 0
	}
	return size, le.Uint64(p[8:])
}

// parseRecord checks the record that fills p, and decodes it into m.
func parseRecord(p []byte, salt uint32, m *Message) (recordKind, bool) {
	subjectEnd := recordHead + int64(le.Uint32(p[28:])&(1<<24-1))
	headerEnd := subjectEnd + int64(le.Uint32(p[24:]))
	kind := recordKind(p[31])
	if headerEnd > int64(len(p)) || kind > kindIndex {
		return 0, false
	}
	crc := Checksum(p[headerEnd:])
	if crc32.Update(crc, castagnoli, p[4:headerEnd])^salt != le.Uint32(p) {
		return 0, false
	}
	m.Seq, m.Time, m.CRC = le.Uint64(p[8:]), int64(le.Uint64(p[16:])), crc
	m.Subject, m.Header, m.Payload = p[recordHead:subjectEnd:subjectEnd], p[subjectEnd:headerEnd:headerEnd], p[headerEnd:len(p):len(p)]
	return kind, true
}

// foundRecord is a sound record at an offset. The one before it ended at gap.
type foundRecord struct {
	Message
	kind            recordKind
	gap, start, end int
}

// firstSeq returns the sequence of the record's first message.
func (r *foundRecord) firstSeq() uint64 {
	if r.kind == kindPacked {
		return uint64(r.Time)
	}
	return r.Seq
}

// soundRecords yields the sound records in p whose sequences lie between two
// bounds, searching byte by byte where one does not follow another.
func soundRecords(p []byte, salt uint32, first, last uint64) iter.Seq[*foundRecord] {
	return func(yield func(*foundRecord) bool) {
		var r foundRecord
		for off := 0; off+recordHead <= len(p); off++ {
			size, seq := peekRecord(p[off:])
			if size == 0 || seq < first || seq > last {
				continue
			}
			kind, ok := parseRecord(p[off:off+size], salt, &r.Message)
			if !ok || kind == kindIndex {
				continue
			}
			r.kind, r.gap, r.start, r.end = kind, r.end, off, off+size
			if !yield(&r) {
				return
			}
			off += size - 1
		}
	}
}
