package traffic

import (
	"math/rand/v2"
	"time"
)

// Outcome is what became of a message.
type Outcome uint8

// The outcomes.
const (
	Heard   Outcome = iota
	Unheard         // it was allowed, and reached no one
	Denied          // permissions or a schema refused it, or its subject is malformed
	outcomes
)

// Meter counts what one connection publishes. One goroutine at a time may use it.
//
// Folding a subject costs several times more than routing a message, so only a quiet
// connection has it done for each. On a busy one a message costs a decrement: now and
// then one is sampled, and those up to the next sample are booked under its subject.
// Totals are thus exact, and their split among subjects is an unbiased estimate. The gaps
// are random, or a publisher that goes round its subjects could hide some for ever.
//
// A flood must not hide the rare message that someone is looking for. So each outcome
// is sampled apart, and so are messages that repeat their remembered route's subject.
type Meter struct {
	lanes [2 * outcomes]lane
	table *Table
	who   Publisher
	now   time.Duration
}

type lane struct {
	left    int32 // messages to let by before the next sample
	booked  int32 // what left was when they were last booked
	samples int32 // in this second
	size    int32
	counter *counter
}

const (
	exactPerSecond = 256 // samples of a lane before gaps begin
	widenEvery     = 16  // samples after which the gaps double
	maxDoublings   = 10
)

// NewMeter returns a meter that books to t.
func (t *Table) NewMeter(who Publisher) *Meter {
	who.Name = who.Name[:min(len(who.Name), maxTextSize)]
	return &Meter{table: t, who: who}
}

// Begin starts a run of messages. The time is on the clock that the Table is given.
func (m *Meter) Begin(now time.Duration) {
	if now/time.Second != m.now/time.Second {
		clear(m.lanes[:])
	}
	m.now = now
}

// Lane names the messages that are sampled together.
type Lane uint8

// LaneOf returns the lane of a message.
func LaneOf(o Outcome, repeats bool) Lane {
	if repeats {
		return Lane(2*o + 1)
	}
	return Lane(2 * o)
}

// Count counts a message, and reports whether Sample must be called for it.
func (m *Meter) Count(in Lane) bool {
	l := &m.lanes[in]
	l.left--
	return l.left < 0
}

// Sample looks at the message that was just counted.
func (m *Meter) Sample(in Lane, subj []byte, size int, isRequest bool) {
	l := &m.lanes[in]
	l.left = 0
	l.book(m.now)
	l.counter, l.size, l.booked = m.table.find(m.who, Outcome(in/2), subj, isRequest, m.now), int32(size), 1
	if l.samples++; l.samples > exactPerSecond {
		l.booked += rand.Int32N(2 << min((l.samples-exactPerSecond)/widenEvery, maxDoublings-1))
	}
	l.left = l.booked - 1
}

// End books the run's messages.
func (m *Meter) End() {
	for i := range m.lanes {
		m.lanes[i].book(m.now)
	}
}

func (l *lane) book(now time.Duration) {
	if n := int64(l.booked - l.left); n > 0 {
		l.counter.msgs.Add(n)
		l.counter.bytes.Add(n * int64(l.size))
		l.counter.last.Store(int64(now))
		l.booked = l.left
	}
}
