package stream

import (
	"bytes"

	"github.com/dotbus/dotbus/internal/wire"
)

// directives are the header fields that the stream acts on. An empty one counts as absent.
type directives struct {
	id, rollup []byte

	stream, lastSeq, lastID     []byte // expected
	lastSubjectSeq, lastSubject []byte // expected

	ttl, markerReason, kvOperation []byte
	increment, streamSource        []byte
	batch                          []byte

	schedule, zone, target, source []byte
	targetTTL, targetRollup        []byte
	scheduler, scheduleNext        []byte
}

func (h *directives) field(name []byte) *[]byte {
	switch string(name) {
	case "Nats-Msg-Id":
		return &h.id
	case "Nats-Rollup":
		return &h.rollup
	case "Nats-Expected-Stream":
		return &h.stream
	case "Nats-Expected-Last-Sequence":
		return &h.lastSeq
	case "Nats-Expected-Last-Msg-Id":
		return &h.lastID
	case "Nats-Expected-Last-Subject-Sequence":
		return &h.lastSubjectSeq
	case "Nats-Expected-Last-Subject-Sequence-Subject":
		return &h.lastSubject
	case "Nats-TTL":
		return &h.ttl
	case "Nats-Marker-Reason":
		return &h.markerReason
	case "KV-Operation":
		return &h.kvOperation
	case "Nats-Incr":
		return &h.increment
	case "Nats-Stream-Source":
		return &h.streamSource
	case "Nats-Batch-Id":
		return &h.batch
	case "Nats-Schedule":
		return &h.schedule
	case "Nats-Schedule-Time-Zone":
		return &h.zone
	case "Nats-Schedule-Target":
		return &h.target
	case "Nats-Schedule-Source":
		return &h.source
	case "Nats-Schedule-TTL":
		return &h.targetTTL
	case "Nats-Schedule-Rollup":
		return &h.targetRollup
	case "Nats-Scheduler":
		return &h.scheduler
	case "Nats-Schedule-Next":
		return &h.scheduleNext
	}
	return nil
}

// read takes the first value of each field that it knows.
func (h *directives) read(header []byte) {
	if !bytes.Contains(header, []byte("Nats-")) {
		return
	}
	for name, value := range wire.Fields(header) {
		if field := h.field(name); field != nil && *field == nil && len(value) > 0 {
			*field = value
		}
	}
}

// rewrite returns a new header: the fields of the old one that keep accepts,
// and then the given names and values, but for those whose value is empty.
func rewrite(header []byte, keep func(name string) bool, fields ...string) []byte {
	out := append(make([]byte, 0, len(header)+64), wire.HeaderStart...)
	for name, value := range wire.Fields(header) {
		if keep(string(name)) {
			out = wire.AppendField(out, string(name), value)
		}
	}
	for i := 0; i < len(fields); i += 2 {
		if fields[i+1] != "" {
			out = wire.AppendField(out, fields[i], fields[i+1])
		}
	}
	return append(out, wire.HeaderEnd...)
}

// withField returns a new header in which name has that value alone, or none if it is empty.
func withField(header []byte, name, value string) []byte {
	return rewrite(header, func(other string) bool { return other != name }, name, value)
}
