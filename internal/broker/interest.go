package broker

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/subject"
)

// HasInterest reports whether anyone would get a message on subj, here, through an
// import or on another node.
func (a *Account) HasInterest(subj []byte) bool { return a.HasQueueInterest(subj, "") }

// HasQueueInterest is HasInterest for the members of one queue group. An empty name
// stands for any subscriber.
func (a *Account) HasQueueInterest(subj []byte, queue string) bool {
	b := a.broker.NewBatch()
	defer a.broker.batches.Put(b)
	return !b.trace(a, &Message{Subject: subj}, func(r *route, _ []byte) bool { return !r.reaches(queue) })
}

func (r *route) reaches(queue string) bool {
	if queue != "" {
		return slices.ContainsFunc(r.groups, func(g groupRoute) bool { return g.name == queue })
	}
	return len(r.groups)+len(r.links) > 0 || slices.ContainsFunc(r.subs, func(s *Subscription) bool {
		return s.kind == kindClient || s.kind == kindInProcess
	})
}

// MayReplyTo reports whether the server may send to reply on behalf of o. It may if o
// could publish there itself. Many users cannot publish to their own inboxes, so it
// also may if o listens there and the subject is an inbox or is o's alone.
func (o *Origin) MayReplyTo(reply []byte) bool {
	if o.Policy.Publish(reply).Allowed {
		return true
	}
	b := o.Account.broker.NewBatch()
	defer o.Account.broker.batches.Put(b)
	var mine, others bool
	note := func(subs []*Subscription) {
		for _, s := range subs {
			own := s.kind == kindClient && s.session.id == o.ConnID
			mine = mine || own
			others = others || !own && (s.kind != kindClient || s.pattern != ">")
		}
	}
	r := b.routes.lookup(o.Account, nil, reply)
	note(r.subs)
	for _, g := range r.groups {
		note(g.near)
		note(g.remote)
	}
	return mine && (hasPrefix(reply, "_INBOX") || !others && len(r.links) == 0)
}

// trace visits the routes that m would follow from a, across imports, and sends
// nothing. It stops, and returns false, when visit does.
func (b *Batch) trace(a *Account, m *Message, visit func(r *route, subj []byte) bool) bool {
	r := b.routes.lookup(a, nil, m.Subject)
	r.inUse++
	more := visit(r, m.Subject)
	for i := 0; more && i < len(r.subs); i++ {
		var (
			to *Account
			f  *frame
		)
		switch s := r.subs[i]; s.kind {
		case kindCrossing:
			to, f = s.crossing.to, b.enter(s.crossing, m)
		case kindReplies:
			if asker, ok := a.replies.find(m.Subject, false); ok {
				to, f = asker.account, b.enterBack(asker, m)
			}
		}
		if f != nil {
			more = b.trace(to, &f.Message, visit)
			b.pop()
		}
	}
	r.inUse--
	return more
}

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
		p.account.watches.add(p.subject, w)
	}
	for _, p := range w.places {
		p.account.watches.remove(p.subject, w)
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

// watches lists an account's watches by subject.
type watches struct {
	mu        sync.Mutex
	bySubject map[string][]*Watch
}

func (ws *watches) add(subj string, w *Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if ws.bySubject == nil {
		ws.bySubject = map[string][]*Watch{}
	}
	ws.bySubject[subj] = append(ws.bySubject[subj], w)
}

func (ws *watches) remove(subj string, w *Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	list := ws.bySubject[subj]
	if len(list) == 1 {
		delete(ws.bySubject, subj)
		return
	}
	i := slices.Index(list, w)
	ws.bySubject[subj] = slices.Delete(list, i, i+1)
}

func (ws *watches) matching(pattern string) (found []*Watch) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if len(ws.bySubject) == 0 {
		return nil
	}
	if subject.ValidLiteral(pattern) {
		return slices.Clone(ws.bySubject[pattern])
	}
	for subj, list := range ws.bySubject {
		if subject.Match(pattern, subj) {
			found = append(found, list...)
		}
	}
	return found
}

// recheck follows the coming or going of a subscription to pattern.
func (ws *watches) recheck(pattern string) {
	for _, w := range ws.matching(pattern) {
		w.recheck(false)
	}
}
