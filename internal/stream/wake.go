package stream

import (
	"cmp"
	"container/heap"
	"slices"
)

// A clock is the time and the timers of the logged consumers, or of the local ones.
type clock struct {
	now    int64
	made   uint64 // consumers ever created
	count  int
	timers timers
}

// timers is a heap of consumers by deadline. A deadline may be early, never late.
type timers []*Consumer

func (t timers) Len() int           { return len(t) }
func (t timers) Less(i, j int) bool { return t[i].deadline < t[j].deadline }
func (t timers) Swap(i, j int) {
	t[i], t[j] = t[j], t[i]
	t[i].timer, t[j].timer = i+1, j+1
}

func (t *timers) Push(x any) {
	c := x.(*Consumer)
	*t = append(*t, c)
	c.timer = len(*t)
}

func (t *timers) Pop() any {
	last := len(*t) - 1
	c := (*t)[last]
	*t, c.timer = slices.Delete(*t, last, last+1), 0
	return c
}

func (s *State) clockOf(local bool) *clock {
	if local {
		return &s.local
	}
	return &s.logged
}

func (k *clock) next() int64 {
	if len(k.timers) == 0 {
		return 0
	}
	return k.timers[0].deadline
}

func (k *clock) set(c *Consumer, deadline int64) {
	c.deadline = deadline
	switch {
	case c.timer == 0 && deadline != 0:
		heap.Push(&k.timers, c)
	case c.timer != 0 && deadline != 0:
		heap.Fix(&k.timers, c.timer-1)
	case c.timer != 0:
		heap.Remove(&k.timers, c.timer-1)
	}
}

// runTimers acts on the waits and pauses that have ended.
func (s *State) runTimers(k *clock) {
	var ended []*Consumer
	for len(k.timers) > 0 && k.next() <= k.now {
		ended = append(ended, heap.Pop(&k.timers).(*Consumer))
	}
	slices.SortFunc(ended, compareIDs)
	for _, c := range ended {
		c.catchUp()
		c.changed()
		if c.paused && c.pauseEnd() <= k.now {
			c.paused = false
			c.report(ConsumerPaused, nil)
		}
		for f := c.firstTimeout(); f != nil && c.deadlineOf(f) <= k.now; f = c.firstTimeout() {
			c.retry(f)
		}
	}
}

func compareIDs(a, b *Consumer) int { return cmp.Compare(a.id, b.id) }

func (c *Consumer) nextDeadline() (deadline int64) {
	if f := c.firstTimeout(); f != nil {
		deadline = max(c.deadlineOf(f), 1)
	}
	if c.paused {
		deadline = earliest(deadline, c.pauseEnd())
	}
	return deadline
}

// changed notes that c's own state is about to change.
func (c *Consumer) changed() {
	if !c.unsaved.state && !c.id.Local() {
		c.stream.markUnsaved(c)
	}
	c.stream.touch(c)
}

func (s *State) touch(c *Consumer) {
	if !c.touched {
		c.touched, s.touched = true, append(s.touched, c)
	}
}

// settleTouched ends an entry: it sets the timers of the consumers that the entry touched, and wakes those that are ready.
func (s *State) settleTouched() {
	for _, c := range s.touched {
		if c.touched = false; s.byID[c.id] != c {
			continue
		}
		c.catchUp()
		c.unacked.rest()
		c.clock().set(c, c.nextDeadline())
		if c.watched && c.watch() {
			s.fx.Woken = append(s.fx.Woken, c.id)
		}
	}
	slices.Sort(s.fx.Woken)
	clear(s.touched)
	s.touched = s.touched[:0]
}

// Watch reports whether a Deliver would give the consumer anything now. If not,
// it is listed in Effects.Woken by the first entry after which one would.
func (s *State) Watch(id ConsumerID) (ready bool) {
	c := s.ConsumerByID(id)
	return c != nil && c.watch()
}

func (c *Consumer) watch() (ready bool) {
	v := c.view
	switch c.watched = c.Ready() == 0; {
	case !c.watched:
		return true
	case c.paused: // its timer wakes it
	case c.pending == c.foreignAhead():
		if !c.starved {
			c.starved, v.starved = true, append(v.starved, c)
		}
	default:
		if from := c.unacked.first().seq; len(v.blocked) == 0 || from < v.blockedFrom {
			v.blockedFrom = from
		}
		v.blockedTo = max(v.blockedTo, c.next)
		if !c.blocked {
			c.blocked, v.blocked = true, append(v.blocked, c)
		}
	}
	return false
}
