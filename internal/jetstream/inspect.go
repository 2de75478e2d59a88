package jetstream

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// Inspection is what one node knows of an account's streams.
type Inspection struct {
	AccountReport          // with the use of the whole cluster, and the streams that this node leads
	Leaderless    []string // streams that have a replica here and no leader
}

// Inspect describes one account's streams with their consumers. It is zero if the account has none.
func (s *Service) Inspect(name string) (in Inspection) {
	a := s.enabledAccount(name)
	if a == nil {
		return in
	}
	in.AccountInfo = a.info()
	for _, h := range a.hostedStreams() {
		if h.serving.Load() {
			in.StreamDetails = append(in.StreamDetails, h.report(WithConsumers))
		} else if h.leaderless() {
			in.Leaderless = append(in.Leaderless, h.name)
		}
	}
	return in
}

// Troubled diagnoses those of an account's consumers, on the streams that this node leads,
// which are stuck or have lost messages. It asks no other node, so workers are not named.
func (s *Service) Troubled(name string) (troubled []*jsapi.Diagnosis) {
	a := s.enabledAccount(name)
	if a == nil {
		return nil
	}
	for _, h := range a.hostedStreams() {
		if !h.serving.Load() {
			continue
		}
		names := slices.Clone(h.lock().ConsumerNames())
		h.unlock()
		for _, name := range names {
			if c := h.consumer([]byte(name)); c != nil {
				if d := c.diagnoseNow(sight{}); d != nil && (d.Cause.Stuck() || d.Losses != jsapi.Losses{}) {
					troubled = append(troubled, d)
				}
			}
		}
	}
	return troubled
}

// diagnoseNow returns nil if the consumer has gone.
func (c *consumer) diagnoseNow(view sight) *jsapi.Diagnosis {
	st := c.h.lock()
	defer c.h.unlock()
	sc := st.ConsumerByID(c.id)
	if sc == nil || c.closed {
		return nil
	}
	return c.diagnose(st, sc, view, time.Now())
}

func (s *Service) enabledAccount(name string) *account {
	s.reconciling.Lock()
	a := s.accounts[name]
	s.reconciling.Unlock()
	if a == nil || !a.enabled() {
		return nil
	}
	return a
}

func (h *hosted) leaderless() bool {
	return h.placedHere() && h.door.abandoned() && !h.setup.Load().Restoring
}

// DiskFree returns how many bytes are left where the streams are stored.
func (s *Service) DiskFree() (int64, error) { return s.node.DiskFree() }
