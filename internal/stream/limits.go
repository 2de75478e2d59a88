package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

var (
	errMaxMsgs           = jsapi.ErrStoreFailed.Withf("maximum messages exceeded")
	errMaxBytes          = jsapi.ErrStoreFailed.Withf("maximum bytes exceeded")
	errMaxMsgsPerSubject = jsapi.ErrStoreFailed.Withf("maximum messages per subject exceeded")
)

// ErrLargerThanStream refuses a message that would not fit even if the stream were empty.
var ErrLargerThanStream = errMaxBytes.Withf(" by this message alone")

func (s *State) subjectFull(count uint64) bool {
	return s.config.MaxMsgsPerSubject > 0 && count >= uint64(s.config.MaxMsgsPerSubject)
}

// checkRoomFor is checkRoom for one message, whose subject has count messages from oldest on.
func (s *State) checkRoomFor(m *incoming, oldest, count uint64) *jsapi.Error {
	cost, full := s.costOfIncoming(m), s.subjectFull(count)
	msgs, size := s.msgs.Len()+1, s.Bytes()+cost
	if full {
		if msgs--; s.config.MaxBytes > 0 {
			replaced, _ := s.msgs.Get(oldest)
			size -= s.costOf(replaced)
		}
	}
	return s.checkRoom(cost, full, msgs, size)
}

// checkRoom refuses a message of the given cost, after which the stream would
// hold msgs and size, if room can only be made by dropping what must be kept.
func (s *State) checkRoom(cost uint64, subjectFull bool, msgs, size uint64) *jsapi.Error {
	switch c := s.config; {
	case c.MaxBytes > 0 && cost > uint64(c.MaxBytes):
		return ErrLargerThanStream // it would be acknowledged and at once discarded, with all before it
	case msgs > index.MaxMsgs:
		return errMaxMsgs
	case c.Discard != jsapi.DiscardNew:
		return nil
	case subjectFull && c.DiscardNewPerSubject:
		return errMaxMsgsPerSubject
	}
	return s.checkLimits(msgs, size)
}

func (s *State) checkLimits(msgs, size uint64) *jsapi.Error {
	switch c := s.config; {
	case c.MaxMsgs > 0 && msgs > uint64(c.MaxMsgs):
		return errMaxMsgs
	case c.MaxBytes > 0 && size > uint64(c.MaxBytes):
		return errMaxBytes
	}
	return nil
}

// cost is what messages count toward max_bytes: their size, and the overhead
// that nats-server reports, so that limits mean the same on both.
func (s *State) cost(size, msgs, withHeader uint64) uint64 {
	if s.config != nil && s.config.Storage == jsapi.MemoryStorage {
		return size + 16*msgs
	}
	return size + 30*msgs + 4*withHeader
}

func (s *State) costOf(m index.Ref) uint64 {
	return s.cost(uint64(m.Size()), 1, flag(m.HeaderSize() > 0))
}

func (s *State) costOfIncoming(m *incoming) uint64 {
	return s.cost(m.size(), 1, flag(len(m.header) > 0))
}
