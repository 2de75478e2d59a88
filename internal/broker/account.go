package broker

import (
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

// Account is one space of subjects. Messages leave it only through imports.
// An account keeps its identity across reloads.
type Account struct {
	broker   *Broker
	name     string
	number   uint64
	internal Origin
	remote   Origin

	// generation moves on, under mu, with every change that can alter a route.
	generation atomic.Uint64

	mu           sync.RWMutex
	index        subject.Index[*Subscription]
	groups       map[groupKey]*Subscription
	count        int // subscriptions of clients and Receivers
	observers    []*observer
	schema       *config.Schema
	mappings     *subject.Index[*mapping]
	sharesEvents bool // system events are imported for subscriptions that name $SYS

	slowConsumers atomic.Int64

	traffic traffic.Table
	watches watches
	replies replyTable

	// The broker's lock guards these.
	connections int
	departed    Traffic // of connections that have closed
}

type groupKey struct{ pattern, queue string }

func newAccount(br *Broker, name string, number uint64) *Account {
	a := &Account{broker: br, name: name, number: number, groups: map[groupKey]*Subscription{}}
	a.internal = Origin{Account: a, Internal: true}
	a.remote = Origin{Account: a, Remote: true}
	return a
}

// Name returns the account's name.
func (a *Account) Name() string { return a.name }

// all yields every subscription. It needs a.mu.
func (a *Account) all() iter.Seq[*Subscription] {
	return func(yield func(*Subscription) bool) {
		for _, s := range a.index.All() {
			members := []*Subscription{s}
			if s.kind == kindGroup {
				members = slices.Concat(s.group.near, s.group.remote)
			}
			for _, member := range members {
				if !yield(member) {
					return
				}
			}
		}
	}
}

// setFilter changes which permissions are checked before s gets a subject.
func (a *Account) setFilter(s *Subscription, filter *auth.Policy) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if s.indexed && s.queue != "" && (s.filter == nil) != (filter == nil) {
		if g := a.groups[groupKey{s.pattern, s.queue}].group; filter == nil {
			g.filtered--
		} else {
			g.filtered++
		}
	}
	s.filter = filter
	a.generation.Add(1)
}

func (a *Account) add(s *Subscription) {
	a.mu.Lock()
	a.insert(s)
	a.mu.Unlock()
	a.watches.recheck(s.pattern)
}

func (a *Account) remove(s *Subscription) {
	a.mu.Lock()
	a.delete(s)
	a.mu.Unlock()
	a.watches.recheck(s.pattern)
}

// insert needs a.mu.
func (a *Account) insert(s *Subscription) {
	if s.ended.Load() {
		return
	}
	s.indexed = true
	if s.queue == "" {
		a.index.Insert(s.pattern, s)
	} else {
		a.join(s)
	}
	a.changed(s, +1)
}

// delete needs a.mu. It does nothing if s is not there.
func (a *Account) delete(s *Subscription) {
	if !s.indexed {
		return
	}
	s.indexed = false
	if s.queue == "" {
		a.index.Remove(s.pattern, s)
	} else {
		a.leave(s)
	}
	a.changed(s, -1)
}

func (a *Account) join(s *Subscription) {
	key := groupKey{s.pattern, s.queue}
	head := a.groups[key]
	if head == nil {
		head = &Subscription{kind: kindGroup, pattern: s.pattern, queue: s.queue, other: &other{group: new(queueGroup)}}
		a.groups[key] = head
		a.index.Insert(s.pattern, head)
	}
	members := head.group.side(s)
	*members = append(*members, s)
	if s.filter != nil {
		head.group.filtered++
	}
}

func (a *Account) leave(s *Subscription) {
	key := groupKey{s.pattern, s.queue}
	head := a.groups[key]
	g := head.group
	members := g.side(s)
	*members = without(*members, func(member *Subscription) bool { return member == s })
	if s.filter != nil {
		g.filtered--
	}
	if len(g.near)+len(g.remote) == 0 {
		delete(a.groups, key)
		a.index.Remove(s.pattern, head)
	}
}

func (g *queueGroup) side(s *Subscription) *[]*Subscription {
	if s.kind == kindRemote {
		return &g.remote
	}
	return &g.near
}

func (a *Account) changed(s *Subscription, delta int) {
	a.generation.Add(1)
	if s.kind == kindClient || s.kind == kindInProcess {
		a.count += delta
	}
	if s.advertised() {
		for _, o := range a.observers {
			o.changed(s.pattern, s.queue, delta)
		}
	}
}
