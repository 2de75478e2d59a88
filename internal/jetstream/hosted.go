package jetstream

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/replica"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// hosted is a stream as this node knows it. It serves clients only while the
// node leads the stream's group.
type hosted struct {
	service *Service
	account *account
	name    string
	storage jsapi.Storage
	group   *replica.Stream
	setup   atomic.Pointer[setup]
	ackHead []byte // what every publish acknowledgement starts with

	// configuring guards the next fields, which say whether and how the stream is served.
	configuring      sync.Mutex
	leading, retired bool
	subjects         []string
	intake, control  []*broker.Subscription
	changed          chan struct{} // closed when serving next changes; nil if nobody waits
	serving, gone    atomic.Bool
	door             door
	restore          *restore // while this node leads a stream that is being restored

	open      *proposal     // what is owed for the open batch; the batch lock guards it
	unapplied atomic.Int32  // proposals open or under way
	namedIn   atomic.Uint64 // a run of messages that will end with EndBatch
	bytes     atomic.Int64  // as counted in the usage of the server
	share     int64         // as counted in that of the account; the state lock guards it
	crowded   atomic.Bool   // another of its nodes is full

	staged     staged
	loopWarned atomic.Int64 // when, in Unix nanoseconds

	feeds    atomic.Pointer[[]*runningFeed] // changed under configuring
	mirrorOf string                         // the origin, if it was made as a mirror

	// The state lock guards the rest. byName is also guarded by names, so that
	// acknowledgements can read it without waiting for an entry to be applied.
	names       sync.RWMutex
	byName      map[string]*consumer
	byID        map[stream.ConsumerID]*consumer
	ready       []*consumer            // those that want a round in the next entry
	hungry      map[*consumer]struct{} // those whose clients wait for messages to come
	overflowing []*consumer            // those whose pulls wait for a backlog, which any entry may bring
	arriving    []*arrival             // push consumers whose requests are not answered yet
	kick        bool                   // ready has grown since the lock was taken
	notices     []notice               // advisories to publish once the lock is released
	loading     bool                   // a restore is adding messages, which count toward the quotas
	local       *localLog
	indexBytes  int64 // as counted in Service.indexes
	localAlarm  alarm
	scheduler   scheduler
	shares      []stream.Share // room to plan a round in
	givenUp     *givenUpLog
	missed      missedWatch
}

// setup is a catalog entry with its transforms compiled.
type setup struct {
	*catalog.Stream
	transform, republish *subject.Transform
}

func newSetup(entry *catalog.Stream) *setup {
	s := &setup{Stream: entry}
	// Both were compiled once before, when the config was checked.
	if t := entry.Config.SubjectTransform; t != nil {
		s.transform, _ = t.Transform()
	}
	if r := entry.Config.Republish; r != nil && !entry.Restoring {
		s.republish, _ = r.Transform()
	}
	return s
}

// storedAs returns the subject under which the stream stores what is published on name.
func (s *setup) storedAs(name string) []byte {
	if s.transform != nil {
		if renamed, matched := s.transform.Append(nil, []byte(name)); matched {
			return renamed
		}
	}
	return []byte(name)
}

func specOf(entry *catalog.Stream) replica.Spec {
	return replica.Spec{
		Memory: entry.Config.Storage == jsapi.MemoryStorage, Async: entry.Config.PersistMode == jsapi.PersistAsync && !entry.Restoring,
		Nodes: entry.Nodes, Founder: entry.Founder, Unstarted: entry.Unstarted, Epoch: entry.Epoch,
	}
}

func newHosted(a *account, entry *catalog.Stream) *hosted {
	h := &hosted{service: a.service, account: a, name: entry.Config.Name, storage: entry.Config.Storage}
	h.ackHead, h.scheduler.h = pubAckHead(h.name, a.service.domain), h
	h.setup.Store(newSetup(entry))
	if m := entry.Config.Mirror; m != nil {
		h.mirrorOf = m.Name
	}
	h.door.init(h)
	h.configuring.Lock() // Lead may be called before Host returns
	defer h.configuring.Unlock()
	h.group = a.service.node.Host(entry.ID, specOf(entry), h)
	return h
}

func (h *hosted) config() *jsapi.StreamConfig { return h.setup.Load().Config }

func (h *hosted) bus() *broker.Account { return h.account.bus.Load() }

func (h *hosted) update(entry *catalog.Stream) {
	h.setup.Store(newSetup(entry))
	h.service.node.Host(entry.ID, specOf(entry), h)
	h.configure()
}

// Lead is called by the group when this node starts or stops leading it.
func (h *hosted) Lead(leading bool) {
	h.configuring.Lock()
	h.leading = leading
	h.configuring.Unlock()
	h.configure()
}

// The statuses that end waiting pulls when a stream stops being served.
var (
	consumerDeleted  = dispatch.NewStatus(409, "Consumer Deleted")
	leadershipChange = dispatch.NewStatus(409, "Leadership Change")
	serverShutdown   = dispatch.NewStatus(409, "Server Shutdown")
)

// retire stops serving the stream for good.
func (h *hosted) retire(why dispatch.Status) {
	h.configuring.Lock()
	defer h.configuring.Unlock()
	h.retired = true
	h.tendRestore()
	h.gone.Store(true)
	h.stopListening()
	h.stopServing(why)
	h.lock()
	h.count(nil) // a follower's replica is counted too
	h.unlock()
	h.signal()
	h.door.ring()
}

// configure brings the group's config and the subscriptions in line with the
// catalog entry, the account and the leadership.
func (h *hosted) configure() {
	h.configuring.Lock()
	defer h.configuring.Unlock()
	defer h.signal()
	defer h.door.ring()
	if h.tendRestore() || h.retired || !h.account.enabled() {
		h.stopListening()
		h.stopServing(leadershipChange)
		return
	}
	entry := h.setup.Load()
	defer h.listen(entry.Config.Subjects)
	if !h.leading {
		h.stopServing(leadershipChange)
		return
	}
	// The config goes into the log first, so that it governs the first publish.
	st := h.lock()
	behind := st.ConfigVersion() < entry.Version
	h.unlock()
	if behind {
		h.submit(func(b *stream.Batch) { b.SetConfig(entry.Config, entry.Version) }, nil)
	}
	if !h.serving.Load() {
		h.startServing()
	}
	h.configureFeeds(entry.Stream)
}

// listen has the door take what this node's clients send the stream, whoever leads it.
func (h *hosted) listen(subjects []string) {
	gates := &h.door.gates
	if h.control == nil {
		h.control = []*broker.Subscription{
			h.account.subscribe(broker.SubscribeOptions{Subject: ackPrefix + h.name + ".>", Local: true}, &gates[relay.Ack]),
			h.account.subscribe(broker.SubscribeOptions{Subject: flowPrefix + h.name + ".>", Local: true}, &gates[relay.Flow]),
		}
	}
	if !slices.Equal(h.subjects, subjects) {
		h.intake, h.subjects = h.bus().Resubscribe(h.intake, subjects, &gates[relay.Publish]), subjects
	}
}

func (h *hosted) stopListening() {
	unsubscribe(h.intake)
	unsubscribe(h.control)
	h.intake, h.control, h.subjects = nil, nil, nil
}

func (h *hosted) startServing() {
	st := h.lock()
	defer h.unlock()
	h.serving.Store(true)
	h.count(st)
	now := time.Now()
	h.scheduler.plan(st, now)
	for _, name := range st.ConsumerNames() {
		h.adopt(st, st.Consumer(name), now)
	}
}

func (h *hosted) stopServing(why dispatch.Status) {
	if !h.serving.Load() {
		return
	}
	h.dropBatches()
	h.stopFeeds()
	st := h.lock()
	defer h.unlock()
	h.serving.Store(false)
	h.count(nil)
	for _, c := range h.byID {
		c.close(why)
	}
	h.localAlarm.stop()
	h.scheduler.alarm.stop()
	st.DropLocal()
}

// count records the stream's size, which for nil is nothing. It needs the state lock.
func (h *hosted) count(st *stream.State) {
	var bytes, index int64
	if st != nil {
		bytes, index = int64(st.Bytes()), indexSize(st)
	}
	if h.storage == jsapi.MemoryStorage {
		h.service.indexes.bytes.Add(index - h.indexBytes)
		h.indexBytes = index
	}
	if delta := bytes - h.bytes.Swap(bytes); delta != 0 {
		h.service.usage[h.storage].stored.Add(delta)
	}
	var share int64
	if h.serving.Load() {
		share = bytes * int64(h.config().Replicas)
	}
	if share != h.share {
		h.account.usage[h.storage].stored.Add(share - h.share)
		h.share = share
	}
}

func (h *hosted) signal() {
	if h.changed != nil {
		close(h.changed)
		h.changed = nil
	}
}

// awaitLeader returns once this node serves the stream.
func (h *hosted) awaitLeader() *jsapi.Error {
	for !h.serving.Load() {
		h.configuring.Lock()
		if h.changed == nil {
			h.changed = make(chan struct{})
		}
		changed, retired, serving := h.changed, h.retired, h.serving.Load()
		h.configuring.Unlock()
		switch {
		case serving:
			return nil
		case retired:
			return jsapi.ErrStreamNotFound
		case !h.account.enabled():
			return jsapi.ErrNotEnabledForAccount
		}
		if _, err := await(h.service, changed); err != nil {
			return err
		}
	}
	return nil
}
