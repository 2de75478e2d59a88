package insight

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/transport"
)

// health is what one node knows that only the doctor needs.
type health struct {
	Slow      []slowClient
	Disk      *disk
	Hoards    []hoard
	Consumers []consumerHealth // those with something to report
}

// slowClient is a connection that has fallen behind, or was closed for that.
type slowClient struct {
	Client
	Pending int64
	Closed  time.Time // zero if it is open
}

// consumerHealth is a diagnosis, with when the doctor first saw its totals as they are.
type consumerHealth struct {
	jsapi.Diagnosis
	MissedGrew, DeadGrew time.Time
}

type consumerKey struct{ stream, consumer string }

type disk struct {
	Free      int64
	PerSecond float64 // that it has lately lost
}

// recent is how far back the doctor looks for things that happen and pass.
const recent = 10 * time.Minute

// A connection with this much waiting for it is not keeping up.
const slowBacklog = 1 << 20

func (s *Service) health(a *broker.Account) (h health) {
	h.Slow = s.history.closedIn(a.Name())
	for _, c := range s.broker.Connections(false) {
		if c.Account == a.Name() && c.Pending >= slowBacklog {
			h.Slow = append(h.Slow, slowClient{Client: Client{c.Name, c.User}, Pending: c.Pending})
		}
	}
	if s.streams != nil {
		for _, d := range s.streams.Troubled(a.Name()) {
			h.Consumers = append(h.Consumers, consumerHealth{Diagnosis: *d})
		}
	}
	s.history.dateLosses(a.Name(), h.Consumers, time.Now())
	if free, ok := s.diskFree(); ok {
		h.Disk = &disk{free, s.history.diskLoss(time.Now(), free)}
	}
	return h
}

// diskFree reports false if there is no disk, or it does not say.
func (s *Service) diskFree() (int64, bool) {
	if s.streams == nil {
		return 0, false
	}
	free, err := s.streams.DiskFree()
	return free, err == nil
}

// history remembers what a look at the present would miss.
type history struct {
	mu           sync.Mutex
	closed       map[string][]slowClient                   // by account, oldest first
	consumers    map[string]map[consumerKey]consumerHealth // by account, as of the last look
	older, newer diskReading
}

type diskReading struct {
	at   time.Time
	free int64
}

const maxClosed = 100 // for each account

func (h *history) connectionChanged(e broker.Event) {
	if e.Kind != broker.Disconnected || !errors.Is(e.Reason, transport.ErrSlowConsumer) {
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.closed == nil {
		h.closed = map[string][]slowClient{}
	}
	list := h.closed[e.Conn.Account]
	list = append(list, slowClient{Client: Client{e.Conn.Name, e.Conn.User}, Closed: time.Now()})
	h.closed[e.Conn.Account] = list[max(0, len(list)-maxClosed):]
}

func (h *history) closedIn(account string) []slowClient {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(h.closed[account]), func(c slowClient) bool { return time.Since(c.Closed) > recent })
}

func (h *history) dateLosses(account string, consumers []consumerHealth, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	seen := map[consumerKey]consumerHealth{}
	for i := range consumers {
		c := &consumers[i]
		key := consumerKey{c.Stream, c.Consumer}
		before := h.consumers[account][key]
		if c.MissedGrew = before.MissedGrew; c.Missed != before.Missed {
			c.MissedGrew = now
		}
		if c.DeadGrew = before.DeadGrew; c.DeadLettered != before.DeadLettered {
			c.DeadGrew = now
		}
		seen[key] = *c
	}
	if h.consumers == nil {
		h.consumers = map[string]map[consumerKey]consumerHealth{}
	}
	h.consumers[account] = seen
}

func (h *history) noteDisk(now time.Time, free int64) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if now.Sub(h.newer.at) >= recent/2 {
		h.older, h.newer = h.newer, diskReading{now, free}
	}
}

// diskLoss is zero until there is a reading old enough to tell a trend from a burst.
func (h *history) diskLoss(now time.Time, free int64) float64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.older.at.IsZero() {
		return 0
	}
	return float64(h.older.free-free) / now.Sub(h.older.at).Seconds()
}
