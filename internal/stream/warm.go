package stream

import "github.com/dotbus/dotbus/internal/stream/index"

// warm readies the index for the run of publishes that d is at, the first of
// which has had its op read, and returns how many it covered. d is a copy.
func (s *State) warm(d decoder) int {
	var subjects [index.WarmRun][]byte
	n := 0
	for more := true; more && n < len(subjects); n++ {
		var m incoming
		d.message(&m)
		subjects[n], more = m.subject, d.Len() > 0 && Op(d.Take(1)[0]) == OpPublish
	}
	if n > 1 {
		s.msgs.Warm(subjects[:n])
	}
	return n
}
