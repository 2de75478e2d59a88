package wire

import (
	"bytes"
	"iter"
	"strconv"
	"strings"
)

// HeaderStart is the first line of a header that carries no status. A header is
// that line or a status line, then fields, then HeaderEnd.
const (
	HeaderStart = "NATS/1.0" + crlf
	HeaderEnd   = crlf
)

// AppendStatus appends the first line of a header with a status. The text may be empty.
func AppendStatus(dst []byte, code int, text string) []byte {
	dst = strconv.AppendInt(append(dst, "NATS/1.0 "...), int64(code), 10)
	if text != "" {
		dst = appendOneLine(append(dst, ' '), text)
	}
	return append(dst, crlf...)
}

// AppendField appends one field of a header. Line breaks in the value become spaces.
func AppendField[V string | []byte](dst []byte, name string, value V) []byte {
	dst = append(append(dst, name...), ": "...)
	return append(appendOneLine(dst, value), crlf...)
}

func appendOneLine[V string | []byte](dst []byte, text V) []byte {
	start := len(dst)
	dst = append(dst, text...)
	for i := start; i < len(dst); i++ {
		if dst[i] == '\r' || dst[i] == '\n' {
			dst[i] = ' '
		}
	}
	return dst
}

// Fields yields the name and value of each field. Both point into header.
func Fields(header []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		_, rest, _ := bytes.Cut(header, []byte{'\n'})
		for line := range bytes.Lines(rest) {
			if name, value, ok := bytes.Cut(line, []byte{':'}); ok && !yield(name, bytes.TrimSpace(value)) {
				return
			}
		}
	}
}

// Field returns the first value of the named field, or nil. Names are case-sensitive.
func Field(header []byte, name string) []byte {
	for n, value := range Fields(header) {
		if string(n) == name {
			return value
		}
	}
	return nil
}

// FieldSafe reports whether s can stand as one field of a protocol line.
func FieldSafe(s string) bool { return !strings.ContainsAny(s, " \t\r\n") }
