package jetstream

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// account is one account's streams. It outlives a reload that takes the account
// or its right to streams away: they are then kept, and not served.
type account struct {
	service *Service
	name    string
	config  atomic.Pointer[config.Account] // nil if there is no such account
	bus     atomic.Pointer[broker.Account] // set before anything is served
	subs    []*broker.Subscription         // guarded by Service.reconciling

	mu      sync.RWMutex
	streams map[string]*hosted
	mirrors map[string][]*hosted // by the name of their origin

	usage               usage
	requests, apiErrors atomic.Uint64
}

// account returns the named account, making it if need be. It needs s.reconciling.
func (s *Service) account(name string) *account {
	a := s.accounts[name]
	if a == nil {
		a = &account{service: s, name: name, streams: map[string]*hosted{}, mirrors: map[string][]*hosted{}}
		s.accounts[name] = a
	}
	return a
}

// configure needs Service.reconciling. An account without streams still has its
// API, which says so.
func (a *account) configure(c *config.Account) {
	a.config.Store(c)
	quota := a.quota()
	a.usage.setLimits(quota.MaxMemory, quota.MaxStore)
	switch {
	case c == nil:
		unsubscribe(a.subs)
		a.subs = nil
	case a.subs == nil:
		a.bus.Store(a.service.broker.Account(a.name))
		a.subs = append(a.subs, a.subscribe(broker.SubscribeOptions{Subject: apiPrefix + ">", Local: true}, broker.ReceiverFunc(a.serveAPI)))
		for _, own := range []string{"CONSUMER.>", "DEAD.>"} {
			a.subs = append(a.subs, a.subscribe(broker.SubscribeOptions{Subject: jsapi.DotbusPrefix + own, Local: true}, broker.ReceiverFunc(a.serveAPI)))
		}
		if domain := a.service.domain; domain != "" {
			a.subs = append(a.subs, a.subscribe(broker.SubscribeOptions{Subject: "$JS." + domain + ".API.>", Local: true}, broker.ReceiverFunc(a.serveAPI)))
		}
	}
}

// subscribe is for patterns that were checked when they were configured.
func (a *account) subscribe(o broker.SubscribeOptions, r broker.Receiver) *broker.Subscription {
	sub, err := a.bus.Load().SubscribeWith(o, r)
	if err != nil {
		a.service.log.Error("cannot subscribe", "account", a.name, "subject", o.Subject, "error", err)
	}
	return sub
}

func unsubscribe(subs []*broker.Subscription) {
	for _, sub := range subs {
		if sub != nil {
			sub.Unsubscribe()
		}
	}
}

func (a *account) enabled() bool {
	c := a.config.Load()
	return c != nil && c.JetStream != nil
}

// quota is all zeros for an account that may have no streams.
func (a *account) quota() config.Quota {
	if c := a.config.Load(); c != nil && c.JetStream != nil {
		return *c.JetStream
	}
	return config.Quota{}
}

// borrows reports whether a request on subj is for another account's API. An
// account without streams that imports part of one leaves the rest unanswered,
// which clients take to mean that it was not exported.
func (a *account) borrows(subj []byte) bool {
	c := a.config.Load()
	return c != nil && slices.ContainsFunc(c.Imports, func(i config.Import) bool {
		return i.Service && (subject.Match(i.Local, subj) || c.JetStream == nil && subject.Overlaps(i.Local, apiPrefix+">"))
	})
}

func (a *account) add(h *hosted) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.streams[h.name] = h
	a.indexMirror(h, true)
}

func (a *account) remove(h *hosted) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.streams, h.name)
	a.indexMirror(h, false)
}

// stream returns the named stream, or nil.
func (a *account) stream(name []byte) *hosted {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.streams[string(name)]
}

func (a *account) hostedStreams() []*hosted {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return slices.Collect(maps.Values(a.streams))
}

// usage counts the bytes of an account's streams, or of a server's, for each
// kind of storage.
type usage [2]struct {
	limit  atomic.Int64 // negative for none
	stored atomic.Int64
	coming atomic.Int64 // of publishes not yet applied; counted only under a limit
	// elsewhere is what an account has in streams that other nodes lead.
	elsewhere atomic.Int64
}

func (u *usage) setLimits(memory, file int64) {
	u[jsapi.MemoryStorage].limit.Store(memory)
	u[jsapi.FileStorage].limit.Store(file)
}

func (u *usage) limited(kind jsapi.Storage) bool { return u[kind].limit.Load() >= 0 }

// hasRoom reports whether so many copies of a message fit.
func (u *usage) hasRoom(kind jsapi.Storage, size int64, copies int) bool {
	limit := u[kind].limit.Load()
	return limit < 0 || u[kind].stored.Load()+u[kind].elsewhere.Load()+(u[kind].coming.Load()+size)*int64(copies) <= limit
}
