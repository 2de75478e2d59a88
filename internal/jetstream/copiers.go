package jetstream

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jetstream/feed"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// A mirror or source of an interest or work-queue stream keeps a durable consumer
// there, which holds messages back until it is deleted. The copy cannot be relied
// on to do that: when it goes, the origin may be out of reach, or its own node down.
// So the origin's leader does, by the catalog, which has the streams of every account.

// restoredKey marks a consumer that came in a backup, and whose copy is not in the
// catalog. That copy may be restored next, so the consumer stays until it has a successor.
const restoredKey = "_dotbus.restored"

// copiers knows the streams served here that have such consumers.
type copiers struct {
	wake chan struct{}

	mu      sync.Mutex
	origins map[*hosted]struct{}
}

func (c *copiers) add(origin *hosted) {
	c.putBack(origin)
	c.review()
}

// review has the consumers checked soon.
func (c *copiers) review() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// take returns the origins. Those that still have such consumers must be put back.
func (c *copiers) take() []*hosted {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.origins)
	return slices.Collect(maps.Keys(c.origins))
}

func (c *copiers) putBack(origin *hosted) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.origins[origin] = struct{}{}
}

func (s *Service) tendCopiers() {
	var retry <-chan time.Time
	for {
		select {
		case <-s.life.Done():
			return
		case <-s.copiers.wake:
		case <-retry:
		}
		for _, h := range s.copiers.take() {
			if consumers := h.copiers(); len(consumers) > 0 {
				if s.copiers.putBack(h); !h.dropUnused(consumers) {
					retry = time.After(time.Second)
				}
			}
		}
	}
}

type copier struct {
	id     stream.ConsumerID
	config *jsapi.ConsumerConfig
	owner  feed.Owner
}

func (h *hosted) copiers() (found []copier) {
	st := h.lock()
	defer h.unlock()
	if !h.serving.Load() {
		return nil
	}
	for id := range h.byID {
		if c := st.ConsumerByID(id); c != nil && c.Config().Sourcing {
			found = append(found, copier{id, c.Config(), feed.OwnerOf(c.Config())})
		}
	}
	return found
}

// dropUnused deletes the consumers that no copy reads, and reports whether it got through.
func (h *hosted) dropUnused(consumers []copier) bool {
	s := h.service
	if len(h.unused(consumers)) == 0 {
		return true
	}
	// This node may not have heard of a new copy yet.
	if wait(s, s.node.Catalog().Barrier) != nil {
		return false
	}
	for _, c := range h.unused(consumers) {
		if err := h.deleteConsumer(c.id); err != nil && !err.Is(jsapi.ErrConsumerNotFound) {
			return false
		}
	}
	return true
}

func (h *hosted) unused(consumers []copier) (unused []copier) {
	var used, others []copier
	copies := map[feed.Owner]*copyNeeds{}
	for _, c := range consumers {
		if copies[c.owner] == nil {
			copies[c.owner] = h.service.needsOf(c.owner)
		}
		if copies[c.owner].consumers[c.config.Name] != nil {
			used = append(used, c)
		} else {
			others = append(others, c)
		}
	}
	for _, c := range others {
		succeeds := func(u copier) bool { return u.owner == c.owner && slices.Equal(u.config.Filters(), c.config.Filters()) }
		var done bool
		if needs := copies[c.owner]; c.config.Metadata[restoredKey] != "" {
			done = slices.ContainsFunc(used, succeeds) && !h.awaits(needs)
		} else {
			done = feed.IsConsumerName(c.config.Name) && (feed.MadeForAnother(c.config, needs.id) || !h.awaits(needs))
		}
		if done {
			unused = append(unused, c)
		}
	}
	return unused
}

// awaits reports whether a copy of h still lacks one of its consumers. Its old ones
// must then stay, since they alone may hold messages that the new one is to read.
func (h *hosted) awaits(needs *copyNeeds) bool {
	for name, source := range needs.consumers {
		if account, origin, found := h.service.locate(needs.account, source); found && account == h.account.name && origin == h.name && h.consumer([]byte(name)) == nil {
			return true
		}
	}
	return false
}

// copyNeeds is what the catalog says that a stream reads: nothing, if it is gone.
type copyNeeds struct {
	account   string
	id        uint64
	consumers map[string]*jsapi.StreamSource // its mirror or sources, by the durable consumers that they would read
}

func (s *Service) needsOf(owner feed.Owner) *copyNeeds {
	needs := &copyNeeds{account: owner.Account, consumers: map[string]*jsapi.StreamSource{}}
	if entry := readCatalog(s, func(c *catalog.State) *catalog.Stream { return c.Stream(owner.Account, owner.Stream) }); entry != nil {
		needs.id = entry.ID
		for _, options := range feedsOf(entry) {
			name := feed.New(options).Consumer()
			if given := options.Source.Consumer; given != nil {
				name = given.Name
			}
			needs.consumers[name] = options.Source
		}
	}
	return needs
}

// markRestored is given the resolved config of each consumer in a backup.
func (s *Service) markRestored(config *jsapi.ConsumerConfig) {
	if delete(config.Metadata, restoredKey); config.Sourcing && s.needsOf(feed.OwnerOf(config)).consumers[config.Name] == nil {
		config.Metadata[restoredKey] = "true"
	}
}
