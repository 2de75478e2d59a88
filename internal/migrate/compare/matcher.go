// Package compare tells whether two flows of messages are the same: what RabbitMQ and dotbus deliver,
// or what an old consumer and its canary put out.
//
// The rules are in matcher.go, content.go and report.go, which do no I/O and are told the time.
package compare

import (
	"crypto/sha256"
	"time"
)

// Side is one of the two flows.
type Side int

// The sides. Old is taken to be right.
const (
	Old Side = iota
	New
)

// Message is what the matcher needs to know of one.
type Message struct {
	Side    Side
	ID      string // if it is empty, the content is the id
	Content []byte
	Subject string
	// Repeat is the bridge's warning that it may have sent this message before.
	Repeat bool
}

// Limits bound a matcher's patience and memory.
type Limits struct {
	// Window is how long a message waits for its counterpart.
	Window time.Duration
	// WarmUp is the first stretch of time. A message that comes then and stays alone is not judged,
	// since its counterpart may have passed before the start.
	WarmUp time.Duration
	// Messages is how many are remembered.
	Messages int
}

const (
	// keptContent bounds the contents that are kept only to show how a pair differs.
	keptContent = 32 << 20
	labelLength = 80
)

type digest [16]byte

func digestOf(b []byte) digest {
	sum := sha256.Sum256(b)
	return digest(sum[:])
}

// An arrival is a message in the window.
type arrival struct {
	group            *group
	later, nextAlone *arrival // in the window, and in the group
	at               time.Duration
	seq              uint64
	digest           digest
	content          []byte
	label            string
	side             Side
	alone, judged    bool
	repeat           bool
}

// awaited reports whether staying alone would be a fault.
func (a *arrival) awaited() bool { return a.judged && !a.repeat }

// A group is the arrivals in the window that share an id. Those that are still alone are all of one side.
type group struct {
	key                   digest
	firstAlone, lastAlone *arrival
	size                  int
	paired, byID          bool
}

// Matcher pairs each message with the oldest lone one of the other side that has its id. Times count
// from the start, and never go back.
type Matcher struct {
	limits         Limits
	groups         map[digest]*group
	oldest, newest *arrival
	size, kept     int
	seq            uint64
	lastPair       [2]uint64 // the seq of each side
	closed         bool
	delays         histogram
	report         Report
}

// NewMatcher returns a matcher that has seen nothing.
func NewMatcher(limits Limits) *Matcher {
	return &Matcher{limits: limits, groups: map[digest]*group{}, delays: histogram{}, report: Report{Examples: []Example{}}}
}

// Add takes a message that arrived now.
func (m *Matcher) Add(msg Message, now time.Duration) {
	m.Advance(now)
	if m.size >= m.limits.Messages {
		m.forgetOldest(true)
	}
	m.seq++
	a := &arrival{at: now, seq: m.seq, side: msg.Side, digest: digestOf(msg.Content), repeat: msg.Repeat, judged: !m.closed && now >= m.limits.WarmUp}
	key := a.digest
	if msg.ID != "" {
		key = digestOf([]byte("\x00id " + msg.ID))
	}
	if a.group = m.groups[key]; a.group == nil {
		a.group = &group{key: key, byID: msg.ID != ""}
		m.groups[key] = a.group
	}
	if msg.Side == Old {
		m.report.Old++
	} else {
		m.report.New++
	}
	m.remember(a)
	if other := a.group.firstAlone; other != nil && other.side != a.side {
		m.pair(other, a, msg.Content)
	} else {
		m.wait(a, msg)
	}
}

func (m *Matcher) remember(a *arrival) {
	if m.oldest == nil {
		m.oldest = a
	} else {
		m.newest.later = a
	}
	m.newest = a
	m.size++
	a.group.size++
}

func (m *Matcher) wait(a *arrival, msg Message) {
	g := a.group
	if g.firstAlone == nil {
		g.firstAlone = a
	} else {
		g.lastAlone.nextAlone = a
	}
	g.lastAlone, a.alone = a, true
	if a.label = clip(msg.Subject) + " "; g.byID {
		a.label += "id " + clip(msg.ID)
	} else {
		a.label += clip(msg.Content)
	}
	if g.byID && m.kept+cap(msg.Content) <= keptContent {
		a.content = msg.Content
		m.kept += cap(a.content)
	}
	if a.awaited() {
		m.report.Waiting++
	}
}

// release ends the wait of the first lone arrival of a group.
func (m *Matcher) release(a *arrival) {
	if a.group.firstAlone = a.nextAlone; a.nextAlone == nil {
		a.group.lastAlone = nil
	}
	if a.awaited() {
		m.report.Waiting--
	}
	m.kept -= cap(a.content)
	a.alone, a.nextAlone, a.content, a.label = false, nil, nil, ""
}

func (m *Matcher) pair(first, second *arrival, content []byte) {
	defer m.release(first)
	first.group.paired = true
	if first.digest == second.digest {
		m.report.Matched++
	} else {
		var contents [2][]byte
		contents[first.side], contents[second.side] = first.content, content
		m.report.note(Different, first.label+difference(contents[Old], contents[New]))
	}
	var pair [2]*arrival
	pair[first.side], pair[second.side] = first, second
	m.delays.add(pair[New].at - pair[Old].at)
	// A pair is complete when its second message comes, so it is the latest on that side. The sides
	// have the same order, then, exactly if each pair follows the one before on both.
	if pair[Old].seq < m.lastPair[Old] || pair[New].seq < m.lastPair[New] {
		m.report.note(Reordered, first.label)
	}
	m.lastPair = [2]uint64{pair[Old].seq, pair[New].seq}
}

// Advance judges the messages whose window has passed.
func (m *Matcher) Advance(now time.Duration) {
	for m.oldest != nil && now-m.oldest.at > m.limits.Window {
		m.forgetOldest(false)
	}
}

func (m *Matcher) forgetOldest(early bool) {
	a := m.oldest
	if a.alone {
		m.judge(a, early)
		m.release(a)
	}
	if a.group.size--; a.group.size == 0 {
		delete(m.groups, a.group.key)
	}
	m.oldest, a.later = a.later, nil
	m.size--
}

func (m *Matcher) judge(a *arrival, early bool) {
	switch g := a.group; {
	case !a.judged:
		m.report.Unjudged++
	case early:
		m.report.Overflowed++
	case a.repeat, a.side == Old && g.paired && g.byID:
		m.report.Repeats++
	case a.side == Old:
		m.report.note(Missing, a.label)
	case g.paired:
		m.report.note(Doubled, a.label)
	default:
		m.report.note(Extra, a.label)
	}
}

// Close ends the time under test. Later messages can complete a pair, and are not judged otherwise.
// The report is final once nothing is Waiting, which takes at most a window.
func (m *Matcher) Close() { m.closed = true }

// Report returns the findings so far.
func (m *Matcher) Report() Report {
	r := m.report
	r.P50, r.P99 = m.delays.quantile(0.5), m.delays.quantile(0.99)
	return r
}
