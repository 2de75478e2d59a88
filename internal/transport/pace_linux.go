package transport

import (
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// maxStint is the longest that a loop makes up for.
	maxStint = 5 * time.Millisecond

	// A conversation is so many rounds in a row of one socket each, after waits of under briefWait.
	conversation = 8
	briefWait    = 250 * time.Microsecond
	maxLinger    = 100 * time.Microsecond
	lostSlice    = time.Millisecond
)

// pacer decides when a loop gives up its processor.
type pacer struct {
	shared                bool      // there is no other processor to run goroutines on
	idleSince             time.Time // zero unless this round had to wait for input
	slept                 bool      // and then let other goroutines run
	exchanges             int       // rounds of the conversation so far
	nextYield, nextLinger time.Time
}

func newPacer() pacer { return pacer{shared: runtime.GOMAXPROCS(0) == 1} }

// poll returns how many sockets are ready, or 0 if the loop should sleep.
//
// When a caller waits for each answer, most of a round trip is spent on waking
// threads. So during a conversation the loop lingers a moment before it sleeps.
// One longer pause ends that, and so does a load with several sockets ready at once.
func (p *pacer) poll(ready func() int) int {
	n := ready()
	if n == 0 && p.idleSince.IsZero() {
		p.idleSince = time.Now()
		if p.exchanges >= conversation && p.idleSince.After(p.nextLinger) {
			n = p.linger(ready)
		}
	}
	switch {
	case n == 0:
		p.slept = true
	case n > 1 || p.shared:
		p.exchanges = 0
	case p.idleSince.IsZero():
	case time.Since(p.idleSince) < briefWait:
		p.exchanges++
	default:
		p.exchanges = 0
	}
	return n
}

func (p *pacer) linger(ready func() int) (n int) {
	var took time.Duration
	for ; n == 0 && took < maxLinger; took = time.Since(p.idleSince) {
		_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // the other side may need this very processor
		n = ready()
	}
	if took > lostSlice { // to another program; a thread that sleeps gets its processor back sooner
		p.nextLinger = p.idleSince.Add(min(1000*took, 10*time.Second))
	}
	return n
}

// endRound shares the processor between a loop that always finds input and other
// goroutines. If the loop never yielded, those it has woken would wait until it
// is preempted. If it always did, one that computes would get a whole time
// slice for each short round of the loop. So it runs for as long as it was away.
//
// A loop that slept will most likely sleep again, and does not yield: that
// would wake an idle processor for nothing.
func (p *pacer) endRound() {
	slept := p.slept
	if p.idleSince, p.slept = (time.Time{}), false; slept || time.Until(p.nextYield) > 0 {
		return
	}
	left := time.Now()
	runtime.Gosched()
	away := time.Since(left)
	p.nextYield = left.Add(away + min(away, maxStint))
}
