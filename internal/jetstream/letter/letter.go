// Package letter is the header of a dead letter: the message's own, behind
// fields that say where it comes from and why it is here.
//
// The new fields go first and nothing is dropped. So a publisher cannot pass
// its own fields off as these, a letter that fails in its turn keeps its
// history, and taking the first of each away gives the header as it was.
package letter

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// The places of the fields, and their names.
const (
	streamField = iota
	consumerField
	subjectField
	sequenceField
	storedField
	deliveriesField
	reasonField
	numFields
)

var names = [numFields]string{
	"Dotbus-Stream", "Dotbus-Consumer", "Dotbus-Subject", "Dotbus-Sequence", "Dotbus-Time-Stamp", "Dotbus-Deliveries", "Dotbus-Reason",
}

// Wrap returns the header of the letter for a message.
func Wrap(about *jsapi.DeadMsg, header []byte) []byte {
	reason := about.Reason
	if about.Detail != "" {
		reason += ": " + about.Detail
	}
	values := [numFields]string{
		about.Stream, about.Consumer, about.Subject, strconv.FormatUint(about.StreamSeq, 10),
		about.Stored.UTC().Format(time.RFC3339Nano), strconv.FormatUint(uint64(about.Deliveries), 10), reason,
	}
	out := append(make([]byte, 0, len(header)+256), wire.HeaderStart...)
	for i, name := range names {
		out = wire.AppendField(out, name, values[i])
	}
	for name, value := range wire.Fields(header) {
		out = wire.AppendField(out, string(name), value)
	}
	return append(out, wire.HeaderEnd...)
}

// Unwrap returns what Wrap was given, or false if the header is not a letter's.
func Unwrap(header []byte) (about jsapi.DeadMsg, inner []byte, ok bool) {
	var values [numFields]string
	var seen [numFields]bool
	for name, value := range wire.Fields(header) {
		if i := slices.Index(names[:], string(name)); i >= 0 && !seen[i] {
			values[i], seen[i] = string(value), true
		} else {
			inner = wire.AppendField(inner, string(name), value)
		}
	}
	if inner != nil {
		inner = slices.Concat([]byte(wire.HeaderStart), inner, []byte(wire.HeaderEnd))
	}
	seq, badSeq := strconv.ParseUint(values[sequenceField], 10, 64)
	deliveries, badCount := strconv.ParseUint(values[deliveriesField], 10, 32)
	stored, badTime := time.Parse(time.RFC3339Nano, values[storedField])
	about = jsapi.DeadMsg{
		Letter: true, Stream: values[streamField], Consumer: values[consumerField], Subject: values[subjectField],
		StreamSeq: seq, Stored: stored, Deliveries: uint32(deliveries),
	}
	about.Reason, about.Detail, _ = strings.Cut(values[reasonField], ": ")
	return about, inner, badSeq == nil && badCount == nil && badTime == nil && subject.ValidLiteral(about.Subject) &&
		jsapi.CheckStreamName(about.Stream) == nil && jsapi.CheckConsumerName(about.Consumer) == nil
}

// Hops returns how many times a message has been a dead letter.
func Hops(header []byte) int { return bytes.Count(header, []byte("\n"+names[streamField]+":")) }
