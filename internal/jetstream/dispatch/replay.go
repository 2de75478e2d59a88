package dispatch

import "time"

// Replay spaces the messages that a stream held when the replay began as they
// were spaced when it took them. The zero value holds nothing back.
type Replay struct {
	end    int64 // messages stored after this, in Unix nanoseconds, are news
	offset int64 // from a message's time to when it is due; 0 before the first
}

// replaySlack is how far a client may fall behind and still catch up. After a
// longer pause the spacing starts afresh.
const replaySlack = 100 * time.Millisecond

// NewReplay starts a replay.
func NewReplay(now time.Time) Replay { return Replay{end: now.UnixNano()} }

// Active reports whether messages may still be held back.
func (r *Replay) Active() bool { return r.end != 0 }

// Plan takes the time of the next new message, or 0 if there is none. It returns
// when that message is due, and the time of the latest message that is due now,
// or 0 if all are.
func (r *Replay) Plan(now time.Time, next int64) (notAfter int64, due time.Time) {
	if next == 0 || next > r.end {
		*r = Replay{}
		return 0, now
	}
	if late := now.UnixNano() - next; r.offset == 0 || late-r.offset > int64(replaySlack) {
		r.offset = late
	}
	notAfter = now.UnixNano() - r.offset
	return notAfter, now.Add(time.Duration(next - notAfter))
}
