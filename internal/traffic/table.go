// Package traffic keeps a bounded account of who publishes which subjects, and of what
// becomes of the messages. It does no I/O and reads no clock.
package traffic

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// Publisher is a service: the connections that share a client name and a user.
type Publisher struct{ Name, User string }

// Flow is one publisher's messages of one shape and outcome.
type Flow struct {
	Publisher
	Outcome        Outcome
	Shape          string
	Example        string // one of the subjects; empty if it is very long
	Request        bool   // some had a reply subject
	Msgs, Bytes    int64
	Rate, ByteRate float64       // a second, over the last one or two periods
	Idle           time.Duration // since the last message
}

// Period is how often Table.Age is to be called.
const Period = 5 * time.Second

const (
	maxFlows    = 1 << 14
	maxTextSize = 256
	// A flow is forgotten after this long without a message, and sooner if room is short.
	memory, shortMemory = time.Hour, time.Minute
)

// Table is the flows of one account. The zero value is ready.
type Table struct {
	// Denied messages are kept apart, so that a user cannot crowd out or blur subjects
	// that it has no right to.
	allowed, denied book
	// Pulls are not folded, as their subjects tell who reads through which consumer.
	pulls book
}

type book struct {
	mu      sync.Mutex
	folder  Folder
	flows   map[key]*counter
	scratch []byte
}

type key struct {
	Publisher
	shape   string
	outcome Outcome
}

type counter struct {
	msgs, bytes, last atomic.Int64

	// The book's lock guards these.
	example      string
	request      bool
	older, newer reading
}

type reading struct {
	at          time.Duration
	msgs, bytes int64
}

func (c *counter) read(now time.Duration) reading { return reading{now, c.msgs.Load(), c.bytes.Load()} }

// borrow returns b as a string that must not be kept.
func borrow(b []byte) string { return unsafe.String(unsafe.SliceData(b), len(b)) } //nolint:gosec // see above

func (t *Table) find(who Publisher, o Outcome, subj []byte, isRequest bool, now time.Duration) *counter {
	b, rest := &t.allowed, ">"
	if o == Denied {
		b = &t.denied
	} else if _, isPull := AsPull(borrow(subj)); isPull && o == Heard {
		b, rest = &t.pulls, pulls
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b == &t.pulls {
		b.scratch = append(b.scratch[:0], subj...)
	} else {
		b.scratch = b.folder.Append(b.scratch[:0], borrow(subj))
	}
	k := key{who, borrow(b.scratch), o}
	c := b.flows[k]
	if c == nil && len(b.flows) >= maxFlows {
		k, subj = key{shape: rest, outcome: o}, nil
		c = b.flows[k]
	} else if c == nil {
		k.shape = string(b.scratch)
	}
	if c == nil {
		c = &counter{older: reading{at: now}, newer: reading{at: now}}
		c.last.Store(int64(now))
		if len(subj) <= maxTextSize && k.shape != Inboxes { // an inbox is its owner's secret
			c.example = string(subj)
		}
		if b.flows == nil {
			b.flows = map[key]*counter{}
		}
		b.flows[k] = c
	}
	c.request = c.request || isRequest
	return c
}

// Age takes the readings that rates are measured from, and forgets flows that have ended.
func (t *Table) Age(now time.Duration) {
	t.allowed.age(now)
	t.denied.age(now)
	t.pulls.age(now)
}

func (b *book) age(now time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	patience, had := memory, len(b.flows)
	if had > maxFlows*3/4 || b.folder.nodes > maxNodes*3/4 {
		patience = shortMemory
	}
	maps.DeleteFunc(b.flows, func(_ key, c *counter) bool {
		c.older, c.newer = c.newer, c.read(now)
		return now-time.Duration(c.last.Load()) > patience
	})
	if len(b.flows) < had {
		b.folder = Folder{}
		for k := range b.flows {
			b.scratch = b.folder.fold(b.scratch[:0], k.shape, true)
		}
	}
}

// Flows returns the flows in no order. Several may have one publisher, shape and outcome.
// The shape of a pull is its subject.
func (t *Table) Flows(now time.Duration) []Flow {
	return t.pulls.appendFlows(t.denied.appendFlows(t.allowed.appendFlows(nil, now), now), now)
}

// Pulls returns those of the flows that are pulls.
func (t *Table) Pulls(now time.Duration) []Flow { return t.pulls.appendFlows(nil, now) }

func (b *book) appendFlows(flows []Flow, now time.Duration) []Flow {
	b.mu.Lock()
	defer b.mu.Unlock()
	for k, c := range b.flows {
		latest, seconds := c.read(now), max(now-c.older.at, time.Second).Seconds()
		if latest.msgs == 0 {
			continue // its first run has not ended
		}
		flows = append(flows, Flow{
			Publisher: k.Publisher, Outcome: k.outcome, Shape: k.shape, Example: c.example, Request: c.request,
			Msgs: latest.msgs, Bytes: latest.bytes, Idle: max(0, now-time.Duration(c.last.Load())),
			Rate: float64(latest.msgs-c.older.msgs) / seconds, ByteRate: float64(latest.bytes-c.older.bytes) / seconds,
		})
	}
	return flows
}
