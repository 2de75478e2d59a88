package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// A lowered limit, a rollup, a deleted consumer or the passing of time may doom millions of
// messages at once. A node applies one entry at a time, and removing them all in
// one would hold up its other streams for longer than their followers wait. So each
// entry starts by shedding a bounded number, and a Tick is due while any are left.
// Until then they are held like any other.
//
// The reasons take their turns in a fixed order. max_msgs and max_bytes wait for
// the sweeps, which may make all the room that is needed.

// effort is how many more messages an entry may look at. Removing one costs more.
type effort int

const (
	removalEffort = stepLooks / stepRemovals
	// effortPerByte of its commands lets an entry shed more than it can store, so that no load outruns expiry.
	effortPerByte = 2
)

// sweeps holds the sequence that each pass over the stream goes on from, or 0 if none is under way.
type sweeps struct {
	unwanted uint64 // for messages of an interest stream that no consumer needs
	excess   uint64 // for those past max_msgs_per_subject
	rollups  []longRollup
}

func (w *sweeps) underWay() bool { return w.unwanted != 0 || w.excess != 0 || len(w.rollups) > 0 }

// Shedding reports whether the stream holds messages that the next entries will remove.
func (s *State) Shedding() bool {
	if s.config == nil {
		return false
	}
	_, expiry := s.firstToExpire()
	return s.sweeps.underWay() || s.overLimits() || expiry != 0 && expiry <= s.now
}

func (s *State) shed(left effort) {
	if s.config == nil {
		return
	}
	s.ids.expire(s.now, s.config.DuplicateWindow, int(left/removalEffort))
	if s.sweeps.underWay() {
		left = s.sweepRollups(left)
		left = s.sweep(&s.sweeps.unwanted, left, s.removeUnwanted)
		left = s.sweep(&s.sweeps.excess, left, s.removeExcess)
	}
	for ; left > 0 && s.overLimits(); left -= removalEffort {
		s.removeOldest()
	}
	s.expire(left)
}

// sweep offers messages to remove from *next on, and returns the effort that is left: none, unless it has reached the end.
func (s *State) sweep(next *uint64, left effort, remove func(index.Ref) bool) effort {
	for ; *next != 0 && left > 0; left-- {
		if m, ok := s.msgs.Seek(*next); !ok {
			*next = 0
		} else if *next = m.Seq() + 1; remove(m) {
			left -= removalEffort - 1
		}
	}
	return left
}

func (s *State) removeUnwanted(m index.Ref) bool {
	if s.config.Retention != jsapi.InterestRetention || s.wantedByAny(s.msgs.Name(m.Subject()), m.Seq()) {
		return false
	}
	s.remove(m)
	return true
}

func (s *State) removeExcess(m index.Ref) bool {
	if _, _, count := s.msgs.Span(m.Subject()); !s.subjectFull(count - 1) {
		return false
	}
	s.condemn(m)
	s.remove(m)
	return true
}

// overLimits reports whether the oldest message must go for max_msgs or max_bytes.
// Under discard new none does: a stream over a lowered limit only refuses more.
func (s *State) overLimits() bool {
	return s.config.Discard != jsapi.DiscardNew && s.checkLimits(s.msgs.Len(), s.Bytes()) != nil && !s.sweeps.underWay()
}

// removeOldest returns what the message counted toward max_bytes.
func (s *State) removeOldest() (cost uint64) {
	m, _ := s.msgs.First()
	cost = s.costOf(m)
	s.condemn(m)
	s.remove(m)
	return cost
}

// makeRoom follows the storing of m. It brings a stream that was within its limits
// back within them, and keeps one that is still shedding from growing.
func (s *State) makeRoom(m *incoming) {
	for freed := uint64(0); s.overLimits() && freed < s.costOfIncoming(m); {
		freed += s.removeOldest()
	}
}
