package replica

import (
	"container/heap"
	"time"
)

// minTickGap keeps a stream whose messages expire one by one from syncing for each.
const minTickGap = 5 * time.Millisecond

// deadlines is a heap of the streams that this node leads and that need a Tick.
type deadlines []*Stream

func (d deadlines) Len() int           { return len(d) }
func (d deadlines) Less(i, j int) bool { return d[i].deadline < d[j].deadline }

func (d deadlines) Swap(i, j int) {
	d[i], d[j] = d[j], d[i]
	d[i].heapSlot, d[j].heapSlot = i+1, j+1
}

func (d *deadlines) Push(x any) {
	*d = append(*d, x.(*Stream))
	x.(*Stream).heapSlot = len(*d)
}

func (d *deadlines) Pop() any {
	last := len(*d) - 1
	s := (*d)[last]
	(*d)[last], *d, s.heapSlot = nil, (*d)[:last], 0
	return s
}

// set gives a stream its deadline, or none for 0.
func (d *deadlines) set(s *Stream, deadline int64, notBefore time.Time) {
	if s.heapSlot != 0 {
		if deadline == s.deadline {
			return
		}
		heap.Remove(d, s.heapSlot-1)
	}
	if deadline != 0 {
		s.deadline = max(deadline, notBefore.UnixNano())
		heap.Push(d, s)
	}
}

func (d deadlines) next() time.Time {
	if len(d) == 0 {
		return time.Time{}
	}
	return time.Unix(0, d[0].deadline)
}

func (n *Node) proposeDeadlines() {
	for len(n.deadlines) > 0 && n.deadlines[0].deadline <= n.now.UnixNano() {
		s := heap.Pop(&n.deadlines).(*Stream)
		if b, err := s.Begin(); err == nil {
			b.Tick()
			s.End()
			s.Kick()
		}
	}
}
