package stream

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// A message's Nats-TTL is kept as its Expiry mark. One that itself says that its
// subject is gone has the Value mark isMarker, and leaves no marker when it goes.
const (
	never    = math.MaxInt64 // as a TTL or a time; max_age does not apply either
	isMarker = -1
)

// parseTTL reads whole seconds, a duration of a second or more, or "never".
func parseTTL(text []byte) (time.Duration, bool) {
	if bytes.EqualFold(text, []byte("never")) {
		return never, true
	}
	if last := text[len(text)-1]; last < '0' || last > '9' {
		ttl, err := time.ParseDuration(string(text))
		return ttl, err == nil && ttl >= time.Second
	}
	seconds, err := strconv.ParseUint(string(text), 10, 64)
	return time.Duration(min(seconds, never/uint64(time.Second))) * time.Second, err == nil && seconds > 0
}

func (s *State) readTTL(m *incoming, h *directives) *jsapi.Error {
	floor := s.config.SubjectDeleteMarkerTTL
	if floor > 0 && (h.markerReason != nil || string(h.kvOperation) == "PURGE") {
		m.value = isMarker
	}
	if h.ttl == nil {
		return nil
	}
	ttl, ok := parseTTL(h.ttl)
	switch {
	case !ok:
		return jsapi.ErrTTLInvalid
	case !s.config.AllowMsgTTL:
		return jsapi.ErrTTLDisabled
	case ttl < floor && s.config.MaxMsgsPerSubject != 1:
		// If it went early it would uncover an older value, and watchers would hear of neither.
		ttl, m.header = floor, withField(m.header, "Nats-TTL", strconv.FormatInt(int64(floor/time.Second), 10))
	}
	m.ttl = ttl
	return nil
}

// removeExpired removes a message for its age. If that empties its subject, a marker says so.
func (s *State) removeExpired(m index.Ref) {
	s.condemn(m)
	ttl := s.config.SubjectDeleteMarkerTTL
	if _, _, count := s.msgs.Span(m.Subject()); ttl <= 0 || count > 1 || m.Mark(index.Value) == isMarker {
		s.remove(m)
		return
	}
	marker := incoming{
		subject: bytes.Clone(s.msgs.Name(m.Subject())),
		header:  rewrite(nil, nil, "Nats-Marker-Reason", "MaxAge", "Nats-TTL", ttl.String(), "Nats-Rollup", "sub"),
		crc:     Checksum(nil),
		ttl:     ttl,
		value:   isMarker,
	}
	s.remove(m)
	_, _ = s.store(&marker, s.lastSeq+1, s.nextTime()) // a full stream does without it
}
