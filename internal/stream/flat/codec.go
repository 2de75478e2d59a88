package flat

import (
	"encoding/binary"
	"errors"
	"slices"
)

// ErrMalformed says that bytes are not what our own encoder writes.
var ErrMalformed = errors.New("malformed encoding")

// AppendBytes appends a field after its length.
func AppendBytes[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// AppendNumbers appends each number as a varint.
func AppendNumbers(dst []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		dst = binary.AppendUvarint(dst, n)
	}
	return dst
}

// Word is an element of a column.
type Word interface{ uint32 | uint64 | int64 }

// AppendColumn appends a count and then fixed-size words, which are quicker to read back than varints.
func AppendColumn[T Word](dst []byte, column []T) []byte {
	dst = binary.AppendUvarint(dst, uint64(len(column)))
	dst, _ = binary.Append(dst, binary.LittleEndian, column) // fails only for types of no fixed size
	return dst
}

// Reader takes fields off the front of a buffer. After the first fault every
// read gives zero, so a decoder reads a whole record and then checks Err once.
type Reader struct {
	rest []byte
	bad  bool
}

// NewReader returns a Reader of buf.
func NewReader(buf []byte) Reader { return Reader{rest: buf} }

// Len returns the number of bytes left.
func (r *Reader) Len() int { return len(r.rest) }

// Require records a fault unless ok.
func (r *Reader) Require(ok bool) {
	if !ok {
		r.rest, r.bad = nil, true
	}
}

// Err reports whether there was a fault.
func (r *Reader) Err() error {
	if r.bad {
		return ErrMalformed
	}
	return nil
}

// Close is Err for a buffer that must have been read to its end.
func (r *Reader) Close() error {
	r.Require(len(r.rest) == 0)
	return r.Err()
}

// Number reads a varint.
func (r *Reader) Number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.Require(false)
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// AtMost reads a varint that may not exceed limit.
func (r *Reader) AtMost(limit uint64) uint64 {
	n := r.Number()
	if n > limit {
		r.Require(false)
		return 0
	}
	return n
}

// Count reads the number of items that follow, each of at least size bytes. It is safe to allocate by.
func (r *Reader) Count(size int) int { return int(r.AtMost(uint64(len(r.rest) / size))) }

// Take reads n bytes, which point into the buffer.
func (r *Reader) Take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.Require(false)
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Bytes reads what AppendBytes wrote.
func (r *Reader) Bytes() []byte { return r.Take(r.Number()) }

// Uint32 reads four bytes.
func (r *Reader) Uint32() uint32 {
	if field := r.Take(4); len(field) == 4 {
		return binary.LittleEndian.Uint32(field)
	}
	return 0
}

// ReadColumn reads what AppendColumn wrote. An empty column is nil.
func ReadColumn[T Word](r *Reader) []T {
	size := binary.Size(T(0))
	n := r.Count(size)
	if n == 0 {
		return nil
	}
	column := make([]T, n)
	_, err := binary.Decode(r.Take(uint64(n*size)), binary.LittleEndian, column)
	r.Require(err == nil)
	return column
}

// Shrink gives back the spare room of a slice that is mostly unused.
func Shrink[T any](s []T) []T {
	if cap(s) > 64 && len(s) < cap(s)/4 {
		return slices.Clone(s)
	}
	return s
}
