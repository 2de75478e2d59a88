package broker

import (
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/subject"
)

// Watch follows whether a subject has subscribers.
type Watch struct {
	account *Account
	subject []byte
	queue   string
	changed func()
	present atomic.Bool

	mu      sync.Mutex
	stopped bool
	places  []place // the subject, and what imports turn it into
}

type place struct {
	account *Account
	subject string
}

// WatchInterest calls changed whenever HasQueueInterest(subj, queue) may have a new
// answer, which Present gives. It is called on the goroutine that subscribed or
// unsubscribed, with no lock held, and must be quick.
func (a *Account) WatchInterest(subj, queue string, changed func()) *Watch {
	w := &Watch{account: a, subject: []byte(subj), queue: queue, changed: changed}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.settle()
	w.update()
	return w
}

// Present reports whether the subject has subscribers.
func (w *Watch) Present() bool { return w.present.Load() }

// Stop ends the watch. A call that another goroutine has begun may still arrive.
func (w *Watch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stopped = true
	w.move(nil)
}

// settle registers the watch wherever a subscription could give it an answer.
func (w *Watch) settle() {
	var places []place
	b := w.account.broker.NewBatch()
	defer b.Close()
	b.trace(w.account, &Message{Subject: w.subject}, func(r *route, subj []byte) bool {
		places = append(places, place{r.account, string(subj)})
		return true
	})
	w.move(places)
}

func (w *Watch) move(to []place) {
	for _, p := range to {
		p.account.watches.add(watched{p.subject, w})
	}
	for _, p := range w.places {
		if !slices.Contains(to, p) {
			p.account.watches.remove(watched{p.subject, w})
		}
	}
	w.places = to
}

func (w *Watch) update() (changed bool) {
	now := w.account.HasQueueInterest(w.subject, w.queue)
	return w.present.Swap(now) != now
}

func (w *Watch) recheck(importsChanged bool) {
	w.mu.Lock()
	if importsChanged && !w.stopped {
		w.settle()
	}
	changed := !w.stopped && w.update()
	w.mu.Unlock()
	if changed {
		w.changed()
	}
}

// watches lists an account's watches under each run of leading tokens of their subjects.
// A pattern then meets only those that begin as it does, and a crowd of clients that
// subscribe to their inboxes costs nothing for each consumer there is.
type watches struct {
	mu       sync.Mutex
	byPrefix map[string]map[watched]struct{}
}

type watched struct {
	subject string
	watch   *Watch
}

// prefixes yields "a.b", "a" and "" for "a.b". It starts at no more than four tokens.
func prefixes(subj string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i, dots := 0, 0; i < len(subj); i++ {
			if subj[i] != '.' {
				continue
			}
			if dots++; dots == 4 {
				subj = subj[:i]
			}
		}
		for yield(subj) && subj != "" {
			subj = subj[:max(0, strings.LastIndexByte(subj, '.'))]
		}
	}
}

func (ws *watches) add(w watched) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.byPrefix == nil {
		ws.byPrefix = map[string]map[watched]struct{}{}
	}
	for prefix := range prefixes(w.subject) {
		if ws.byPrefix[prefix] == nil {
			ws.byPrefix[prefix] = map[watched]struct{}{}
		}
		ws.byPrefix[prefix][w] = struct{}{}
	}
}

func (ws *watches) remove(w watched) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	for prefix := range prefixes(w.subject) {
		if delete(ws.byPrefix[prefix], w); len(ws.byPrefix[prefix]) == 0 {
			delete(ws.byPrefix, prefix)
		}
	}
}

func (ws *watches) matching(pattern string) (found []*Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.byPrefix) == 0 {
		return nil
	}
	for prefix := range prefixes(pattern) {
		if subject.HasWildcard(prefix) {
			continue
		}
		for w := range ws.byPrefix[prefix] {
			if subject.Match(pattern, w.subject) {
				found = append(found, w.watch)
			}
		}
		break
	}
	return found
}

// recheck follows the coming or going of a subscription to pattern.
func (ws *watches) recheck(pattern string) {
	for _, w := range ws.matching(pattern) {
		w.recheck(false)
	}
}
