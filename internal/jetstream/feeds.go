package jetstream

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jetstream/feed"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// runningFeed is a mirror or source at work. Only a stream's leader has any.
type runningFeed struct {
	*feed.Feed
	cancel  context.CancelFunc
	stopped chan struct{}
}

func (h *hosted) runningFeeds() []*runningFeed {
	if feeds := h.feeds.Load(); feeds != nil {
		return *feeds
	}
	return nil
}

// configureFeeds starts and stops feeds to suit a config. It needs h.configuring.
func (h *hosted) configureFeeds(entry *catalog.Stream) {
	old, origins := map[string]*runningFeed{}, entry.Config.Origins()
	if entry.Config.Sealed {
		origins = nil
	}
	for _, r := range h.runningFeeds() {
		old[r.Consumer()] = r
	}
	var feeds []*runningFeed
	for i := range origins {
		f := feed.New(feed.Options{
			Source: &origins[i], Mirror: entry.Config.Mirror != nil, Target: feedTarget{h},
			Stream: h.name, StreamID: entry.ID, Account: h.bus(), Log: h.service.log,
		})
		r := old[f.Consumer()]
		if delete(old, f.Consumer()); r == nil || !reflect.DeepEqual(r.Source, f.Source) {
			r = h.startFeed(f, r)
		}
		feeds = append(feeds, r)
	}
	for _, r := range old {
		h.releaseFeed(r)
	}
	h.feeds.Store(&feeds)
}

// startFeed runs f, once the feed that it replaces, if any, has stopped.
func (h *hosted) startFeed(f *feed.Feed, replaced *runningFeed) *runningFeed {
	ctx, cancel := context.WithCancel(h.service.life)
	r := &runningFeed{f, cancel, make(chan struct{})}
	h.service.workers.start(func() {
		defer close(r.stopped)
		if replaced != nil {
			replaced.cancel()
			<-replaced.stopped
		}
		f.Run(ctx)
	})
	return r
}

// releaseFeed stops a feed for good.
func (h *hosted) releaseFeed(r *runningFeed) {
	r.cancel()
	h.service.workers.start(func() {
		<-r.stopped
		r.Release(h.service.life)
	})
}

// stopFeeds needs h.configuring. Unless the stream is gone, its next leader takes them up.
func (h *hosted) stopFeeds(gone bool) {
	for _, r := range h.runningFeeds() {
		if r.cancel(); gone {
			h.releaseFeed(r)
		}
	}
	h.feeds.Store(nil)
}

// awaitFeeds gives new feeds a moment to reach their origins. An interest stream
// then keeps for them all that is published after the request is answered.
func (h *hosted) awaitFeeds() {
	feeds := h.runningFeeds()
	if len(feeds) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(h.service.life, 2*time.Second)
	defer cancel()
	for _, r := range feeds {
		select {
		case <-r.Tried():
		case <-ctx.Done():
		}
	}
}

// describeFeeds completes a stream's info. The state lock must not be held, since a feed takes its own first.
func (h *hosted) describeFeeds(info *jsapi.StreamInfo) {
	for _, r := range h.runningFeeds() {
		if source := r.Info(); r.Mirror {
			info.Mirror = &source
		} else {
			info.Sources = append(info.Sources, source)
		}
	}
	if info.Cluster != nil && info.Cluster.Name != "" {
		info.Alternates = h.alternates(info.Cluster.Name)
	}
}

// feedTarget is a stream as its feeds see it.
type feedTarget struct{ h *hosted }

func (t feedTarget) Place(source string) (stream.Place, *jsapi.Error) {
	if err := t.h.settle(); err != nil {
		return stream.Place{}, err
	}
	defer t.h.unlock()
	return t.h.lock().Place(source), nil
}

func (t feedTarget) Copy(out *broker.Batch, from stream.Origin, m *broker.Message, done func(stream.Outcome)) *jsapi.Error {
	h, setup := t.h, t.h.setup.Load()
	b, p, err := h.beginStoring(setup, len(m.Subject)+len(m.Header)+len(m.Payload))
	if err != nil {
		return err
	}
	p.waiters = append(p.waiters, waiter{b.Len(), done})
	b.Copy(from, p.storedSubject(setup, m), m.Header, m.Payload)
	h.group.End()
	out.AtEnd(h)
	return nil
}

func (t feedTarget) InCycle() bool {
	h := t.h
	return readCatalog(h.service, func(c *catalog.State) bool { return c.InCycle(h.account.name, h.config(), h.service.locate) })
}

func (t feedTarget) Mark(done func(stream.Outcome)) { t.h.submit((*stream.Batch).Tick, done) }

// checkOrigins judges a new config against the streams that it copies from.
func (r *request) checkOrigins(in *jsapi.StreamRequest) *jsapi.Error {
	config := &in.StreamConfig
	for _, source := range config.Origins() {
		if origin := r.originOf(&source); origin != nil {
			if err := config.ResolveOrigin(origin.Config, in.Pedantic); err != nil {
				return err
			}
		}
		if e := source.External; e != nil && e.DeliverPrefix != "" {
			taken := readCatalog(r.service, func(c *catalog.State) []string { return c.Names(r.account.name, e.DeliverPrefix+".>") })
			if len(taken) > 0 || config.Captures(e.DeliverPrefix+".S.x") {
				return jsapi.ErrExternalDeliverOverlap.Withf("%q overlaps with the subjects of a stream", e.DeliverPrefix)
			}
		}
	}
	// The catalog refuses cycles itself, but knows neither the name of its domain nor the imports.
	return readCatalog(r.service, func(c *catalog.State) *jsapi.Error { return c.CheckCycles(r.account.name, config, r.service.locate) })
}

// locate is the [catalog.Locator] that follows a source's requests through mappings and imports.
func (s *Service) locate(account string, source *jsapi.StreamSource) (in, name string, found bool) {
	if source.InAccount(s.domain) {
		return account, source.Name, true
	}
	from := s.broker.Account(account)
	if from == nil {
		return "", "", false
	}
	for _, hop := range slices.Backward(from.Explain(nil, source.CreateAPI("any"))) {
		for _, prefix := range []string{apiPrefix, "$JS." + s.domain + ".API."} {
			if path, ok := strings.CutPrefix(hop.Subject, prefix); ok {
				_, to := route([]byte(path))
				return hop.Account.Name(), string(to.stream), len(to.stream) > 0
			}
		}
	}
	return "", "", false
}

// originOf returns the stream that a source names, or nil if it is not in this account.
func (r *request) originOf(source *jsapi.StreamSource) *catalog.Stream {
	if !source.InAccount(r.service.domain) {
		return nil
	}
	return readCatalog(r.service, func(c *catalog.State) *catalog.Stream { return c.Stream(r.account.name, source.Name) })
}

// mayConfigure judges the caller's rights to a new config, given the old one or nil.
func (r *request) mayConfigure(config, old *jsapi.StreamConfig) *jsapi.Error {
	if err := r.caller.MayConfigure(config, old); err != nil {
		return err
	}
	return r.caller.MayCopy(config, old, r.service.domain, func(source *jsapi.StreamSource) []string {
		if origin := r.originOf(source); origin != nil {
			return origin.Holds
		}
		return []string{">"}
	})
}

// indexMirror adds a stream to the mirrors of its origin, or takes it out. It needs a.mu.
func (a *account) indexMirror(h *hosted, present bool) {
	if h.mirrorOf == "" {
		return
	}
	mirrors := slices.DeleteFunc(slices.Clone(a.mirrors[h.mirrorOf]), func(m *hosted) bool { return m == h })
	if present {
		mirrors = append(mirrors, h)
	}
	if a.mirrors[h.mirrorOf] = mirrors; len(mirrors) == 0 {
		delete(a.mirrors, h.mirrorOf)
	}
}

// mirrorsOf returns the streams that were made as mirrors of that name. Some may have been promoted since.
func (a *account) mirrorsOf(origin []byte) []*hosted {
	a.mu.RLock()
	defer a.mu.RUnlock()
	return a.mirrors[string(origin)]
}

// alternates lists a stream and its mirrors, if it has any.
func (h *hosted) alternates(cluster string) (list []jsapi.StreamAlternate) {
	domain := h.service.domain
	for _, m := range h.account.mirrorsOf([]byte(h.name)) {
		if source := m.config().Mirror; source != nil && source.InAccount(domain) {
			list = append(list, jsapi.StreamAlternate{Name: m.name, Domain: domain, Cluster: cluster})
		}
	}
	if len(list) == 0 {
		return nil
	}
	return slices.Insert(list, 0, jsapi.StreamAlternate{Name: h.name, Domain: domain, Cluster: cluster})
}

// directSource returns the stream that is to answer a direct get for name, or nil.
// A mirror lags, so it answers only when its origin cannot: a client that has written
// a key would otherwise read the old value back.
func (a *account) directSource(name []byte) *hosted {
	origin := a.stream(name)
	if origin != nil && (origin.serving.Load() || origin.group.Leader() != "") {
		return origin
	}
	for _, m := range a.mirrorsOf(name) {
		config := m.config()
		if !config.MirrorDirect || m.group.Leader() == "" {
			continue
		}
		if origin == nil || config.Mirror.InAccount(a.service.domain) && len(config.Mirror.Filters()) == 0 && config.SubjectTransform == nil {
			return m
		}
	}
	return origin
}
