package jetstream

import (
	"bytes"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// A message is second-hand if its publisher did not address it to the stream that
// takes it: another stream republished or delivered it, or a stream import brought it.
//
// Nobody's rights come with it, so it may not roll up the whole stream. Nobody would
// hear of a refusal either, so it is stored without that field.
//
// Streams can pass a message round for ever, by ways that no check of a config sees:
// through other accounts, mappings or push consumers. So each stream that takes one from
// another counts that in a field, and past maxHops it is dropped. Only the server may
// set the field, or a publisher could keep its messages out of the streams downstream.

const (
	headerHops   = "Dotbus-Hops"
	headerRollup = "Nats-Rollup"

	// maxHops is how often a message may pass from stream to stream, and how often it may be a dead letter.
	maxHops = 16
	// loopLogPeriod spaces a stream's warnings of a loop.
	loopLogPeriod = 10 * time.Second
)

// needsVetting is the quick test for whether vet may have anything to do.
func needsVetting(m *broker.Message) bool {
	return m.Origin.Internal || len(m.Header) > 0 && (m.Lent() || bytes.Contains(m.Header, []byte(headerHops)))
}

// vet returns m as the stream is to have it, built in s if it differs; or nil if it has gone round a loop.
func (h *hosted) vet(m *broker.Message, s *scratch) *broker.Message {
	var hops uint64
	if m.Origin.Internal && (isAckSubject(m.Reply) || wire.Field(m.Header, headerStream) != nil) {
		hops, _ = strconv.ParseUint(string(wire.Field(m.Header, headerHops)), 10, 32) // none is 0
		if hops++; hops > maxHops {
			h.warnOfLoop(m.Subject)
			return nil
		}
	}
	disarm := (m.Origin.Internal || m.Lent()) && stream.RollsUpAll(m.Header)
	if hops == 0 && !disarm && wire.Field(m.Header, headerHops) == nil {
		return m
	}
	s.header = appendHeader(s.header[:0], m.Header, func(name []byte) bool {
		return string(name) == headerHops || disarm && string(name) == headerRollup
	})
	if hops > 0 {
		s.header = appendNumber(s.header, headerHops, hops)
	}
	s.header = append(s.header, wire.HeaderEnd...)
	s.Message = *m
	s.Header = s.header
	return &s.Message
}

func (h *hosted) warnOfLoop(subject []byte) {
	now, last := time.Now().UnixNano(), h.loopWarned.Load()
	if now-last > int64(loopLogPeriod) && h.loopWarned.CompareAndSwap(last, now) {
		h.service.log.Warn("dropped a message that streams pass round in a loop", "account", h.account.name, "stream", h.name,
			"subject", string(subject), "hops", maxHops)
	}
}
