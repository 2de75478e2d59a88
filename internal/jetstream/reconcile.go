package jetstream

import (
	"cmp"
	"errors"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
)

// readCatalog calls read with the catalog locked.
func readCatalog[T any](s *Service, read func(*catalog.State) T) T {
	group := s.node.Catalog()
	state := group.Lock()
	defer group.Unlock()
	return read(state)
}

// propose commits a command to the catalog, and returns once every node that is up has acted on it.
func (s *Service) propose(c *catalog.Command) catalog.Result {
	result, err := s.remote.propose.atLeader(s.node.Catalog(), c)
	if err != nil {
		return catalog.Result{Err: s.blameCatalog(err)}
	}
	if s.clustered() {
		s.remote.catchUp.everywhere(nothing{})
	}
	return result
}

// proposeHere runs on the catalog's leader.
func (s *Service) proposeHere(c *catalog.Command) (catalog.Result, *jsapi.Error) {
	if c.Stream.Config != nil && s.clustered() {
		c.Site = s.site(c.Stream.Config.Storage)
	}
	done := make(chan catalog.Result, 1)
	s.node.Catalog().Propose(c.Encode(), func(result catalog.Result, err error) {
		if err != nil {
			result.Err = failure(err)
		}
		done <- result
	})
	result, err := await(s, done)
	return result, cmp.Or(err, result.Err)
}

// failure says to a client why a group did not take its command.
func failure(err error) *jsapi.Error {
	if refusal, ok := errors.AsType[*jsapi.Error](err); ok {
		return refusal
	}
	if errors.Is(err, replica.ErrNotLeader) {
		return errNotLeader
	}
	if errors.Is(err, replica.ErrLeadershipLost) {
		return errLeadershipLost
	}
	return jsapi.ErrStoreFailed.Withf("%v", err)
}

// reconcile makes this node's streams what the catalog says they are.
func (s *Service) reconcile() {
	s.reconciling.Lock()
	defer s.reconciling.Unlock()
	if s.life.Err() != nil {
		return
	}
	for _, id := range readCatalog(s, (*catalog.State).Touched) {
		entry := readCatalog(s, func(c *catalog.State) *catalog.Stream { return c.ByID(id) })
		h := s.streams[id]
		switch {
		case entry != nil && h == nil:
			h = newHosted(s.account(entry.Account), entry)
			s.streams[id] = h
			s.index.Store(id, h)
			h.account.add(h)
			h.configure()
		case entry != nil:
			h.update(entry)
		case h != nil:
			delete(s.streams, id)
			s.index.Delete(id)
			h.account.remove(h)
			h.retire(consumerDeleted)
		}
		if readCatalog(s, func(c *catalog.State) bool { return c.Deleted(id) }) {
			s.node.Delete(id)
		}
	}
	s.copiers.review()
}

// forgetTombstones drops those of streams whose files are gone. A single server
// is the only node that could have any.
func (s *Service) forgetTombstones(stored []uint64) {
	gone := slices.DeleteFunc(readCatalog(s, (*catalog.State).Tombstones), func(id uint64) bool {
		_, found := slices.BinarySearch(stored, id)
		return found
	})
	if len(gone) > 0 {
		s.node.Catalog().Propose((&catalog.Command{Op: catalog.Forget, IDs: gone}).Encode(), func(catalog.Result, error) {})
	}
}

func (s *Service) hostedStreams() []*hosted {
	s.reconciling.Lock()
	defer s.reconciling.Unlock()
	return slices.Collect(maps.Values(s.streams))
}
