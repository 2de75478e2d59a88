package jetstream

import "time"

// alarm is a timer that is touched only when its deadline moves closer, and
// does not run while there is none. It may ring early; its owner then sets it again.
type alarm struct {
	timer *time.Timer
	at    time.Time
}

type ringer interface{ ring() }

// set has r called by the deadline. The zero time stops the alarm.
func (a *alarm) set(deadline, now time.Time, r ringer) {
	wait := deadline.Sub(now) // deadline may be of the wall clock, and at must not
	switch {
	case deadline.IsZero():
		a.stop()
	case a.at.After(now) && !a.at.After(deadline):
	case a.timer == nil:
		a.at, a.timer = now.Add(wait), time.AfterFunc(wait, r.ring)
	default:
		a.at = now.Add(wait)
		a.timer.Reset(wait)
	}
}

func (a *alarm) stop() {
	if !a.at.IsZero() {
		a.at = time.Time{}
		a.timer.Stop()
	}
}
