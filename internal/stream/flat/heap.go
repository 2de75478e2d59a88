package flat

// Timer is a sequence and the time at which something happens to it.
type Timer struct {
	At  int64
	Seq uint64
}

func (a Timer) before(b Timer) bool { return a.At < b.At || a.At == b.At && a.Seq < b.Seq }

// Heap keeps the earliest Timer first, and among equals the lowest sequence.
// It is not container/heap because that allocates for every push.
type Heap []Timer

// Push adds a timer.
func (h *Heap) Push(t Timer) {
	s := append(*h, t)
	i := len(s) - 1
	for ; i > 0 && t.before(s[(i-1)/2]); i = (i - 1) / 2 {
		s[i] = s[(i-1)/2]
	}
	s[i] = t
	*h = s
}

// Pop removes the first timer.
func (h *Heap) Pop() {
	s := *h
	n := len(s) - 1
	t, i := s[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && s[child+1].before(s[child]) {
			child++
		}
		if !s[child].before(t) {
			break
		}
		s[i], i = s[child], child
	}
	s[i] = t
	*h = Shrink(s[:n])
}
