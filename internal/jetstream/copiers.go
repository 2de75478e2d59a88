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
	if len(s.unused(consumers)) == 0 {
		return true
	}
	// This node may not have heard of a new copy yet.
	if wait(s, s.node.Catalog().Barrier) != nil {
		return false
	}
	for _, c := range s.unused(consumers) {
		if err := h.deleteConsumer(c.id); err != nil && !err.Is(jsapi.ErrConsumerNotFound) {
			return false
		}
	}
	return true
}

func (s *Service) unused(consumers []copier) (unused []copier) {
	var used, others []copier
	wanted := map[feed.Owner]map[string]bool{}
	for _, c := range consumers {
		if wanted[c.owner] == nil {
			wanted[c.owner] = s.consumersOf(c.owner)
		}
		if wanted[c.owner][c.config.Name] {
			used = append(used, c)
		} else {
			others = append(others, c)
		}
	}
	for _, c := range others {
		succeeds := func(u copier) bool { return u.owner == c.owner && slices.Equal(u.config.Filters(), c.config.Filters()) }
		if restored := c.config.Metadata[restoredKey] != ""; restored && slices.ContainsFunc(used, succeeds) || !restored && feed.IsConsumerName(c.config.Name) {
			unused = append(unused, c)
		}
	}
	return unused
}

// consumersOf returns the names of the durable consumers that a stream's mirror or sources would make.
func (s *Service) consumersOf(owner feed.Owner) map[string]bool {
	names := map[string]bool{}
	if entry := readCatalog(s, func(c *catalog.State) *catalog.Stream { return c.Stream(owner.Account, owner.Stream) }); entry != nil {
		for _, options := range feedsOf(entry) {
			names[feed.New(options).Consumer()] = true
		}
	}
	return names
}

// markRestored is given the resolved config of each consumer in a backup.
func (s *Service) markRestored(config *jsapi.ConsumerConfig) {
	if delete(config.Metadata, restoredKey); config.Sourcing && !s.consumersOf(feed.OwnerOf(config))[config.Name] {
		config.Metadata[restoredKey] = "true"
	}
}
