package traffic

import (
	"math"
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
// Folding a subject costs several times more than routing a message, so the meter
// remembers its latest subjects, and folds only a new one. However fast they come,
// messages on a few subjects are thus counted exactly, and so are rare ones among them.
//
// Only a flood of new subjects is sampled: now and then a message is looked at, and those
// up to the next are booked under its subject. Totals stay exact, and their split among
// subjects is an estimate. The gaps are random, or a publisher that goes round its subjects
// could hide some for ever. Each lane is sampled apart, so such a flood blurs no other.
type Meter struct {
	lanes  [kinships * Lane(outcomes)]lane
	known  [knownSubjects]known
	latest *known // the subject of the last look, until its run ends
	looks  uint64
	table  *Table
	who    Publisher
	now    time.Duration
}

// Lane names the messages that are counted together. It is a kinship plus an Outcome.
type Lane uint8

// What the caller knows of a message's subject without comparing it.
const (
	Other    = Lane(iota) * Lane(outcomes) // nothing
	Repeated                               // it came just before, from this connection or another
	Same                                   // it is that of the last Look since Begin
	kinships = iota
)

// With returns the lane for the outcome o.
func (kinship Lane) With(o Outcome) Lane { return kinship + Lane(o) }

// tally is messages that are yet to be added to their counter.
type tally struct {
	msgs, bytes int64
	counter     *counter
}

type lane struct {
	tally
	room    int64 // what msgs may come to before the next look
	samples int   // in this second
}

type known struct {
	tally
	subject   []byte
	outcome   Outcome
	isRequest bool
	lastLook  uint64
}

const (
	knownSubjects  = 4
	exactPerSecond = 256 // new subjects in a lane before gaps begin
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
		for i := range m.known {
			m.known[i].counter = nil // the table may forget it
		}
	}
	m.now = now
}

// Count counts a message, or reports false if it must be given to Look.
func (m *Meter) Count(in Lane, size int) bool {
	l := &m.lanes[in]
	if l.msgs == l.room {
		return false
	}
	l.msgs++
	l.bytes += int64(size)
	return true
}

// Look counts a message under its own subject.
func (m *Meter) Look(in Lane, subj []byte, size int, isRequest bool) {
	m.leaveSubject()
	l, o := &m.lanes[in], Outcome(in)%outcomes
	k, isNew := m.recall(subj, o, isRequest)
	m.looks++
	k.msgs, k.bytes, k.lastLook = k.msgs+1, k.bytes+int64(size), m.looks
	if in < Same && (isNew || l.samples > exactPerSecond) {
		if l.samples++; l.samples > exactPerSecond {
			l.book(m.now)
			l.counter, l.room = k.counter, rand.Int64N(2<<min((l.samples-exactPerSecond)/widenEvery, maxDoublings-1))
		}
	}
	m.latest, m.lanes[Same.With(o)].room = k, math.MaxInt64
}

// recall finds a subject among the known ones, or puts it in place of the stalest.
func (m *Meter) recall(subj []byte, o Outcome, isRequest bool) (k *known, isNew bool) {
	stalest := &m.known[0]
	for i := range m.known {
		k = &m.known[i]
		if k.counter != nil && k.outcome == o && k.isRequest == isRequest && string(k.subject) == string(subj) {
			return k, false
		}
		if k.lastLook < stalest.lastLook {
			stalest = k
		}
	}
	k = stalest
	k.book(m.now)
	k.subject, k.outcome, k.isRequest = append(k.subject[:0], subj...), o, isRequest
	k.counter = m.table.find(m.who, o, subj, isRequest, m.now)
	return k, true
}

// leaveSubject gives the latest subject the messages that were the Same.
func (m *Meter) leaveSubject() {
	if k := m.latest; k != nil {
		l := &m.lanes[Same.With(k.outcome)]
		k.msgs, k.bytes = k.msgs+l.msgs, k.bytes+l.bytes
		l.msgs, l.bytes, l.room, m.latest = 0, 0, 0, nil
	}
}

// End books the run's messages.
func (m *Meter) End() {
	m.leaveSubject()
	for i := range m.known {
		m.known[i].book(m.now)
	}
	for i := range m.lanes[:Same] {
		l := &m.lanes[i]
		l.room -= l.msgs
		l.book(m.now)
	}
}

func (t *tally) book(now time.Duration) {
	if t.msgs > 0 {
		t.counter.msgs.Add(t.msgs)
		t.counter.bytes.Add(t.bytes)
		t.counter.last.Store(int64(now))
		t.msgs, t.bytes = 0, 0
	}
}
