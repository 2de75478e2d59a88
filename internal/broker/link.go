package broker

import (
	"math/rand/v2"
	"slices"
	"strings"
	"sync"

	"github.com/dotbus/dotbus/internal/transport"
)

// Link is the way to another node. Make it a pointer: it is compared. If it is a
// fmt.Stringer, traces call the node by that name.
type Link interface {
	// Forward sends m, once, for all the subscribers of account a behind the link: the
	// plain ones, and one member of each of the queue groups. It is called as
	// Receiver.Deliver is, and borrows queues too. Hand those to PublishRemote unchanged:
	// they may hold notes for the broker as well as names.
	Forward(b *Batch, a *Account, m *Message, queues []string)
}

// Forwarded, called by a Link, says that it has queued the message on conn, which the
// batch then flushes and waits for as it does for a client.
func (b *Batch) Forwarded(conn *transport.Conn) {
	if !slices.Contains(b.linked, conn) {
		b.linked, b.touched = append(b.linked, conn), append(b.touched, conn)
	}
	if conn.BackedUp() {
		b.backedUp = conn
	}
}

// SubscribeRemote records that subscribers to pattern are behind link. The queue may
// be empty. Members of a queue group on this node are served before those on others.
func (a *Account) SubscribeRemote(link Link, pattern, queue string) (*Subscription, error) {
	s := &Subscription{kind: kindRemote, pattern: pattern, queue: queue, other: &other{link: link}}
	s.weight.Store(1)
	return a.addChecked(s)
}

// SetWeight says how many members of its queue group a remote subscription stands for.
func (s *Subscription) SetWeight(members int) { s.weight.Store(int32(max(members, 1))) }

// PublishRemote delivers a message that a Link on another node forwarded, with its
// queues. That node has applied mappings and imports, and no link gets it again.
func (b *Batch) PublishRemote(a *Account, m *Message, queues []string) Result {
	c := course{fromFar: true, final: true, queues: queues, served: b.recall(a, queues)}
	if n := len(queues); n > 0 && strings.HasPrefix(queues[n-1], traceNote) {
		return b.publishRemoteTraced(a, m, c, queues[n-1])
	}
	return b.publish(a, m, &a.remote, c)
}

type observer struct {
	changed func(pattern, queue string, delta int)
}

// Observe tells changed of each subscription that other nodes need to know: with +1
// for those there are and those that come, and with -1 for those that go. Calls are in
// order and hold the account's lock, so changed must not call the broker.
func (a *Account) Observe(changed func(pattern, queue string, delta int)) (stop func()) {
	o := &observer{changed}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.observers = append(a.observers, o)
	for s := range a.all() {
		if s.advertised() {
			changed(s.pattern, s.queue, +1)
		}
	}
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.observers = slices.DeleteFunc(a.observers, func(x *observer) bool { return x == o })
	}
}

func (s *Subscription) advertised() bool { return !s.local && s.kind != kindRemote }

// pickRemote chooses among a group's links in proportion to their members.
func pickRemote(g *groupRoute) *Subscription {
	total := int32(0)
	for _, s := range g.remote {
		total += s.weight.Load()
	}
	at := rand.Int32N(total)
	for _, s := range g.remote {
		if at -= s.weight.Load(); at < 0 {
			return s
		}
	}
	return g.remote[0] // a weight fell meanwhile
}

// forwarding gathers the queue groups that each link is to serve with one message.
type forwarding struct {
	links  []Link
	queues [][]string
}

var forwardings = sync.Pool{New: func() any { return new(forwarding) }}

func newForwarding(links []Link) *forwarding {
	f := forwardings.Get().(*forwarding)
	f.links = append(f.links[:0], links...)
	return f
}

func (f *forwarding) add(link Link, queue string) {
	i := slices.Index(f.links, link)
	if i < 0 {
		i, f.links = len(f.links), append(f.links, link)
	}
	f.grow()
	f.queues[i] = append(f.queues[i], queue)
}

func (f *forwarding) grow() {
	for len(f.queues) < len(f.links) {
		f.queues = append(f.queues, nil)
	}
}

func (f *forwarding) send(b *Batch, a *Account, m *Message) int {
	defer forwardings.Put(f)
	f.grow()
	for i, link := range f.links {
		if m.served != nil {
			f.queues[i] = m.served.forward(f.queues[i], link, a, m.Subject)
		}
		if m.trace != nil {
			f.queues[i] = m.trace.forward(f.queues[i], link)
		}
		link.Forward(b, a, m, f.queues[i])
		f.queues[i] = f.queues[i][:0]
	}
	return len(f.links)
}
