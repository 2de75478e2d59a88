package jetstream

import (
	"context"
	"reflect"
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

// feedsOf describes the feeds that a stream is to have, but for where they run.
func feedsOf(entry *catalog.Stream) (feeds []feed.Options) {
	if entry.Config.Sealed {
		return nil
	}
	for _, source := range entry.Config.Origins() {
		feeds = append(feeds, feed.Options{Source: &source, Mirror: entry.Config.Mirror != nil, Stream: entry.Config.Name, StreamID: entry.ID})
	}
	return feeds
}

// configureFeeds starts and stops feeds to suit a config. It needs h.configuring.
func (h *hosted) configureFeeds(entry *catalog.Stream) {
	old := map[string]*runningFeed{}
	for _, r := range h.runningFeeds() {
		old[r.Consumer()] = r
	}
	var feeds []*runningFeed
	for _, options := range feedsOf(entry) {
		options.Target, options.Account, options.Log = feedTarget{h}, h.bus(), h.service.log
		f := feed.New(options)
		r := old[f.Consumer()]
		if delete(old, f.Consumer()); r == nil || !reflect.DeepEqual(r.Source, f.Source) {
			r = h.startFeed(f, r)
		}
		feeds = append(feeds, r)
	}
	for _, r := range old {
		r.cancel()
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

// stopFeeds needs h.configuring. Unless the stream is gone, its next leader takes them up.
func (h *hosted) stopFeeds() {
	for _, r := range h.runningFeeds() {
		r.cancel()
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
