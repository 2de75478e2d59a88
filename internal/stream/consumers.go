package stream

import (
	"maps"
	"math"
	"reflect"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

// consumers is a stream's consumers and the ways to find them.
type consumers struct {
	byID   map[ConsumerID]*Consumer
	byName map[string]*Consumer
	recent *Consumer // the last one that a command named

	logged, local clock

	views      map[string]*view
	unfiltered *view
	filtered   subject.Index[*view]
	matched    []*view
	stamp      uint64

	ordered   []*Consumer
	uncounted bool // some view may list dropped messages
	shares    []Share

	touched []*Consumer // those whose timer or readiness this entry may have changed
}

// Consumer returns the consumer of that name, or nil.
func (s *State) Consumer(name string) *Consumer { return s.byName[name] }

// ConsumerByID returns the consumer of that number, or nil.
func (s *State) ConsumerByID(id ConsumerID) *Consumer {
	if s.recent == nil || s.recent.id != id {
		s.recent = s.byID[id]
	}
	return s.recent
}

// ConsumerNames returns the consumers' names in order.
func (s *State) ConsumerNames() []string { return slices.Sorted(maps.Keys(s.byName)) }

// WantsLocal reports whether the PutConsumer for config goes to ApplyLocal. It
// does for a consumer that neither outlives its leader nor bears on retention.
func (s *State) WantsLocal(config *jsapi.ConsumerConfig) bool {
	if c := s.byName[config.Name]; c != nil {
		return c.id.Local()
	}
	queue := config.Queue()
	return s.config != nil && s.config.Retention == jsapi.LimitsRetention && !queue.Any() &&
		config.Durable == "" && (config.MemoryStorage || config.AckPolicy == jsapi.AckNone)
}

// DropLocal forgets the local consumers, as a node must when it stops leading.
func (s *State) DropLocal() {
	s.fx = &Effects{}
	s.dropLocal()
	s.fx = nil
}

func (s *State) dropLocal() {
	for _, id := range slices.Sorted(maps.Keys(s.byID)) {
		if id.Local() {
			s.deleteConsumer(s.byID[id])
		}
	}
}

func (s *State) putConsumer(config *jsapi.ConsumerConfig, action jsapi.ConsumerAction, quota int, local bool) (ConsumerID, *jsapi.Error) {
	if s.config == nil {
		return 0, jsapi.ErrStreamNotFound
	}
	// Other replicas know of no local consumer, so an entry of the log is decided as if there were none.
	c, count := s.byName[config.Name], s.logged.count
	if local {
		count += s.local.count
	}
	switch queue := config.Queue(); {
	case local && queue.Any():
		return 0, jsapi.ErrConsumerCreate.Withf("a consumer that was made without dotbus settings and lives in memory cannot be given any: make a new one")
	case local && (c != nil && !c.id.Local() || s.config.Retention != jsapi.LimitsRetention):
		return 0, jsapi.ErrConsumerNameInUse
	case c != nil && c.id.Local() == local:
		return c.id, s.updateConsumer(c, config, action)
	case action == jsapi.UpdateOnly:
		return 0, jsapi.ErrConsumerDoesNotExist
	case quota > 0 && count >= quota, s.config.MaxConsumers > 0 && count >= s.config.MaxConsumers:
		return 0, jsapi.ErrMaxConsumers
	}
	if err := s.checkExclusive(config); err != nil {
		return 0, err
	}
	if c != nil {
		s.deleteConsumer(c)
	}
	clock := s.clockOf(local)
	clock.made++
	c = &Consumer{id: ConsumerID(clock.made<<1 | flag(local)), config: config, created: clock.now}
	s.addConsumer(c)
	c.start()
	c.beginOrder(nil)
	c.paused = c.pauseEnd() > clock.now
	c.unsaved.config = true
	c.changed()
	if c.report(ConsumerCreated, nil); c.paused {
		c.report(ConsumerPaused, nil)
	}
	return c.id, nil
}

func (s *State) addConsumer(c *Consumer) {
	if s.byID == nil {
		s.byID, s.byName, s.views = map[ConsumerID]*Consumer{}, map[string]*Consumer{}, map[string]*view{}
	}
	s.byID[c.id], s.byName[c.Name()] = c, c
	c.stream, c.sample, c.queue = s, uint64(c.config.SamplePercent()), c.config.Queue()
	c.clock().count++
	s.join(c)
}

// start places a new consumer where its deliver policy says.
func (c *Consumer) start() {
	s, selection := c.stream, c.view.selection
	switch c.config.DeliverPolicy {
	case jsapi.DeliverLast:
		c.next = s.msgs.Last(selection)
	case jsapi.DeliverNew:
		c.next = s.lastSeq + 1
	case jsapi.DeliverByStartSeq:
		c.next = min(c.config.OptStartSeq, maxSeq)
	case jsapi.DeliverByStartTime:
		if t := c.config.OptStartTime; t != nil {
			c.next = s.SeqAt(unixNano(*t))
		}
	case jsapi.DeliverLastPerSubject:
		if s.msgs.Len() == uint64(s.msgs.NumSubjects()) { // every message is the last of its subject
			c.next = s.msgs.Next(selection, 1)
		} else if c.lasts, _ = s.msgs.Lasts(selection, s.lastSeq, math.MaxInt); len(c.lasts) > 0 {
			c.next, c.upTo = c.lasts[0], s.lastSeq
		}
	}
	c.next = max(c.next, s.FirstSeq(), 1)
	c.floor.Stream = c.next - 1
}

// checkExclusive refuses a consumer of a work queue that could get another's messages.
func (s *State) checkExclusive(config *jsapi.ConsumerConfig) *jsapi.Error {
	if s.config.Retention != jsapi.WorkQueueRetention || config.Direct || config.Sourcing {
		return nil
	}
	filters := config.Filters()
	isRival := func(c *Consumer) bool { return c.Name() != config.Name && !c.config.Direct && !c.config.Sourcing }
	views := maps.Values(s.views)
	if len(filters) == 1 && !subject.HasWildcard(filters[0]) {
		views = slices.Values(s.viewsOf([]byte(filters[0])))
	}
	for v := range views {
		switch {
		case !slices.ContainsFunc(v.members, isRival):
		case len(filters) == 0:
			return jsapi.ErrWorkQueueUnfiltered
		case v.selection == nil || overlap(filters, v.filters):
			return jsapi.ErrWorkQueueOverlap
		}
	}
	return nil
}

func overlap(these, those []string) bool {
	return slices.ContainsFunc(these, func(a string) bool {
		return slices.ContainsFunc(those, func(b string) bool { return subject.Overlaps(a, b) })
	})
}

func (s *State) updateConsumer(c *Consumer, config *jsapi.ConsumerConfig, action jsapi.ConsumerAction) *jsapi.Error {
	old := c.config
	config.PauseUntil = old.PauseUntil // only PauseConsumer changes it
	if config.Equal(old) {
		if !reflect.DeepEqual(config.Creator, old.Creator) { // it acts for whoever declared it last
			c.config, c.unsaved.config = config, true
			c.changed()
			c.report(ConsumerUpdated, nil)
		}
		return nil
	}
	if action == jsapi.CreateOnly {
		return jsapi.ErrConsumerExists
	}
	if old.Direct || old.Sourcing {
		return jsapi.ErrConsumerCreate.Withf("the consumer of a mirror or source cannot be changed, or the copy would miss messages")
	}
	if err := config.CheckUpdate(old); err != nil {
		return err
	}
	if err := s.checkExclusive(config); err != nil {
		return err
	}
	c.catchUp()
	queue := config.Queue()
	rekeyed := !queue.SameKeys(&c.queue)
	if rekeyed && c.order != nil && (c.order.parked > 0 || c.unacked.len > 0) {
		return jsapi.ErrConsumerCreate.Withf("metadata key %q can not be changed while messages are unacknowledged or wait for their keys", jsapi.OrderByKey)
	}
	c.config, c.sample, c.queue, c.unsaved.config = config, uint64(config.SamplePercent()), queue, true
	if rekeyed {
		c.beginOrder(c.endOrder())
	}
	if !slices.Equal(config.Filters(), old.Filters()) {
		s.refilter(c)
	}
	c.listLetters()
	c.rebuildTimers()
	c.changed()
	c.report(ConsumerUpdated, nil)
	return nil
}

// refilter moves c to the view of its new filters. It keeps its place, and lets
// go of what the filters now shut out, so that it never delivers outside them.
func (s *State) refilter(c *Consumer) {
	before, from := index.Select(c.view.filters), c.neededFrom()
	heads := c.endOrder()
	s.leave(c)
	s.join(c)
	c.dropUnmatched()
	c.beginOrder(heads)
	s.releaseFrom(before, from)
}

// dropUnmatched leaves c referring only to messages in its view, whose removal it will hear of.
func (c *Consumer) dropUnmatched() {
	msgs := &c.stream.msgs
	unmatched := func(seq uint64) bool {
		m, ok := msgs.Get(seq)
		return !ok || !c.Matches(msgs.Name(m.Subject()))
	}
	c.loseIf(unmatched)
	c.lasts = slices.DeleteFunc(c.lasts, unmatched)
}

// neededFrom returns a sequence below which c needs nothing.
func (c *Consumer) neededFrom() uint64 {
	from := c.next
	if heads := c.order.heads(); len(heads) > 0 {
		from = heads[0]
	}
	for _, f := range []*flight{c.unacked.first(), c.dead.first()} {
		if f != nil {
			from = min(from, f.seq)
		}
	}
	return from
}

func (s *State) deleteConsumer(c *Consumer) {
	c.report(ConsumerDeleted, nil)
	delete(s.byID, c.id)
	delete(s.byName, c.Name())
	c.clock().count--
	c.clock().set(c, 0)
	s.leave(c)
	s.recent, c.watched = nil, false
	if !c.id.Local() {
		s.forgetParts(c)
		from := c.neededFrom()
		c.endOrder()
		s.releaseFrom(index.Select(c.view.filters), from)
	}
}
