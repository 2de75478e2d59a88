package jetstream

import (
	"bytes"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/wire"
)

// The header fields that the server adds to a stored message.
const (
	headerStream       = "Nats-Stream"
	headerSubject      = "Nats-Subject"
	headerSequence     = "Nats-Sequence"
	headerTimeStamp    = "Nats-Time-Stamp"
	headerLastSequence = "Nats-Last-Sequence"
	headerNumPending   = "Nats-Num-Pending"
	headerUpToSequence = "Nats-UpTo-Sequence"
	headerMsgSize      = "Nats-Msg-Size"
)

// describesOrigin reports whether a field says where a message is stored. A
// message's own fields of those names are left out where the server adds its own,
// or a publisher could pass its message off as another.
func describesOrigin(name []byte) bool {
	switch string(name) {
	case headerStream, headerSubject, headerSequence, headerTimeStamp, headerLastSequence, headerNumPending:
		return true
	}
	return false
}

// hasStatus reports whether a header starts with anything but the plain first line. Clients
// take a status for the server's word, so a publisher's must not reach them.
func hasStatus(header []byte) bool {
	return len(header) > 0 && !bytes.HasPrefix(header, []byte(wire.HeaderStart))
}

// appendHeader starts a header with the fields of a stored one, but for those
// that drop names. The caller adds its own, and then wire.HeaderEnd.
func appendHeader(dst, stored []byte, drop func(name []byte) bool) []byte {
	dst = append(dst, wire.HeaderStart...)
	if len(stored) == 0 {
		return dst
	}
	_, fields, _ := bytes.Cut(stored, []byte{'\n'})
	for line := range bytes.Lines(fields) {
		if name, _, ok := bytes.Cut(line, []byte{':'}); ok && !drop(name) {
			dst = append(append(dst, bytes.TrimRight(line, "\r\n")...), "\r\n"...)
		}
	}
	return dst
}

func appendOrigin(dst []byte, streamName string, subject []byte, seq uint64, stored int64) []byte {
	// Neither a name nor a subject can hold a line break.
	dst = append(append(dst, headerStream+": "...), streamName...)
	dst = append(append(dst, "\r\n"+headerSubject+": "...), subject...)
	dst = strconv.AppendUint(append(dst, "\r\n"+headerSequence+": "...), seq, 10)
	dst = time.Unix(0, stored).UTC().AppendFormat(append(dst, "\r\n"+headerTimeStamp+": "...), time.RFC3339Nano)
	return append(dst, "\r\n"...)
}

func appendNumber(dst []byte, name string, n uint64) []byte {
	dst = append(append(dst, name...), ": "...)
	return append(strconv.AppendUint(dst, n, 10), "\r\n"...)
}
