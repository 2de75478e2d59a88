package catalog

// A new group takes no command until the catalog has logged its start. Until then
// it holds nothing, so it can be founded again without asking nodes that are down.
// The order of these two commands in the log decides between a founder that was
// only slow and its successor.
const (
	// Start lets the stream Stream.ID take commands, in the epoch Stream.Epoch or later.
	Start Op = "start"
	// Refound has the run Stream.Founder found the group of Stream.ID again, in Stream.Epoch.
	Refound Op = "refound"
)

func (s *State) start(op Op, claim *Stream) Result {
	old := s.streams[claim.ID]
	if old == nil || !old.Unstarted || claim.Epoch < old.Epoch || op == Refound && claim.Epoch == old.Epoch {
		return Result{Stream: old, Conflict: true}
	}
	st := *old
	if st.Epoch, st.Unstarted = claim.Epoch, op == Refound; st.Unstarted {
		st.Founder = claim.Founder
	}
	s.streams[st.ID], s.accounts[st.Account].byName[st.Config.Name] = &st, &st
	s.touch(st.ID)
	return Result{Stream: &st}
}
