package insight

import (
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/traffic"
)

// memo keeps what is worked out from all of an account's subscriptions until they change,
// so that a page which asks every few seconds costs next to nothing. If that work takes
// long, it is kept a while longer, which bounds the share of a processor that it gets.
type memo[T any] struct {
	mu         sync.Mutex
	made       bool
	value      T
	generation uint64
	keepUntil  time.Time
}

const (
	quickWork = 20 * time.Millisecond
	keepFor   = 20 // times as long as the work took
)

// get returns a value that must not be changed.
func (m *memo[T]) get(a *broker.Account, work func([]broker.Listener) T) T {
	m.mu.Lock()
	defer m.mu.Unlock()
	began, generation := time.Now(), a.Generation()
	if m.made && (m.generation == generation || began.Before(m.keepUntil)) {
		return m.value
	}
	listeners := a.Listeners()
	m.made, m.value, m.generation = true, work(listeners), generation
	if took := time.Since(began); took > quickWork && len(listeners) > manyListeners {
		m.keepUntil = began.Add(min(keepFor*took, traffic.Period))
	}
	return m.value
}

// With no more subscriptions than this, an answer is never out of date.
const manyListeners = 10_000

func receiverOf(l broker.Listener) Receiver {
	r := Receiver{Kind: KindSubscriber, Client: Client{l.Name, l.User}, Queue: l.Queue, Pattern: l.Pattern, Count: 1}
	if l.Queue != "" {
		r.Kind = KindQueue
	}
	return r
}

// foldListeners makes one receiver of a service's subscriptions that have one shape.
func foldListeners(listeners []broker.Listener) []Receiver {
	var (
		folder traffic.Folder
		shape  []byte
		counts = map[broker.Listener]int{}
	)
	for _, l := range listeners {
		shape = folder.Append(shape[:0], l.Pattern)
		l.Pattern, l.Conn = string(shape), 0
		counts[l]++
	}
	receivers := make([]Receiver, 0, len(counts))
	for l, n := range counts {
		r := receiverOf(l)
		r.Pattern, r.Count = folder.Refold(l.Pattern), n
		receivers = append(receivers, r)
	}
	return mergeReceivers(receivers)
}

// hoard is a lint finding about one connection's subscriptions.
type hoard struct {
	Client
	schema.Finding
}

// findHoards runs the one lint rule that needs to see each connection, unfolded.
func findHoards(listeners []broker.Listener) (found []hoard) {
	const few = 10 // cannot be too many
	others := slices.DeleteFunc(slices.Clone(schema.Rules), func(rule string) bool { return rule == manySubs })
	seen := map[Client]bool{}
	for len(listeners) > 0 {
		first, n := listeners[0], 1
		for n < len(listeners) && listeners[n].Conn == first.Conn {
			n++
		}
		if who := (Client{first.Name, first.User}); n > few && !seen[who] {
			var d schema.Design
			for _, l := range listeners[:n] {
				d.Uses = append(d.Uses, schema.Use{Subject: l.Pattern, Role: schema.Subscribe, Who: who.String()})
			}
			for _, f := range schema.Lint(&d, others) {
				found, seen[who] = append(found, hoard{who, f}), true
			}
		}
		listeners = listeners[n:]
	}
	return found
}
