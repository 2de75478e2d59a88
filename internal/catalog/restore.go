package catalog

import "github.com/dotbus/dotbus/internal/jsapi"

// A restore creates its stream with Restoring set, which claims the name, the
// subjects and the room. One of these two commands ends it, and the first to
// commit wins, so a restore that was reported done is never undone.
const (
	// Restored opens the stream Stream.ID for use, and adds Stream.Holds to its own.
	Restored Op = "restored"
	// Abandon is Delete for a stream that is still being restored.
	Abandon Op = "abandon"
)

func (s *State) endRestore(op Op, change *Stream) Result {
	old := s.streams[change.ID]
	switch {
	case old == nil:
		return Result{Err: jsapi.ErrStreamNotFound}
	case !old.Restoring:
		return Result{Stream: old, Conflict: true}
	case op == Abandon:
		return s.delete(old.ID)
	}
	st := *old
	st.Restoring, st.Holds = false, Widen(old.Holds, change.Holds)
	s.remove(old)
	s.add(&st)
	s.touch(st.ID)
	return Result{Stream: &st}
}
