package stream

import (
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// ConsumerID names a consumer in commands. A stream never uses one twice, so a
// command for a deleted consumer cannot reach a new one of the same name.
type ConsumerID uint64

// Local reports whether the consumer lives on the leader alone, so that its
// commands go to [State.ApplyLocal] and not into the log.
func (id ConsumerID) Local() bool { return id&1 != 0 }

// Consumer is a reader of a stream. It belongs to its State and is used under the same lock.
type Consumer struct {
	id      ConsumerID
	config  *jsapi.ConsumerConfig
	created int64

	next      uint64 // no first delivery will be below it
	delivered uint64 // the last consumer sequence
	floor     Position
	unacked   flights
	dead      flights // out of deliveries, and still in the stream
	paused    bool
	missed    uint64
	failures  failures
	crew      crew
	order     *order // nil unless it is ordered by key

	lastDelivery, lastAck int64

	// Under last_per_subject, only the messages in lasts are wanted up to upTo.
	lasts []uint64
	upTo  uint64

	// Everything below is worked out from the above.

	stream      *State
	timers      flat.Heap // of sent and delayed flights; some are out of date
	due         flat.Heap // of due flights, by sequence alone; some are out of date
	numDue      int
	redelivered int // unacked flights that were delivered more than once
	sample      uint64
	queue       jsapi.QueueSettings

	view                  *view
	member                int // its place in view.members
	swept, counted        bool
	seenGone, seenDropped int
	seenArrived           uint64
	pending               uint64
	ahead, buffer         []uint64 // the next matching sequences, some perhaps removed; and their memory
	scanned               uint64   // no message below it is pending

	deadline int64
	timer    int // 1 + its place in its clock's heap, or 0

	touched, watched, starved, blocked bool
	unsaved                            unsavedConsumer
}

// ID returns the consumer's number.
func (c *Consumer) ID() ConsumerID { return c.id }

// Name returns the consumer's name.
func (c *Consumer) Name() string { return c.config.Name }

// Created returns when the consumer was made.
func (c *Consumer) Created() int64 { return c.created }

// Config returns the consumer's config. An update replaces it and never changes it, so it may be kept.
func (c *Consumer) Config() *jsapi.ConsumerConfig { return c.config }

// Queue returns the settings in the config's metadata.
func (c *Consumer) Queue() jsapi.QueueSettings { return c.queue }

// Matches reports whether a subject passes the consumer's filters.
func (c *Consumer) Matches(subject []byte) bool { return c.view.selection.Matches(subject) }

// AckPending returns the number of messages that are delivered and not settled.
func (c *Consumer) AckPending() int {
	c.catchUp()
	return c.unacked.len
}

// Ready returns how many messages a Deliver command could give now.
// Under order_by it is an upper bound, since keys are not looked at until then.
func (c *Consumer) Ready() int {
	if c.paused {
		return 0
	}
	first := c.unseen() - c.foreignAhead()
	if c.order != nil {
		first += uint64(c.order.numReady)
	}
	if limit := c.config.MaxAckPending; limit > 0 {
		first = min(first, uint64(max(0, limit-c.unacked.len)))
	}
	return c.numDue + int(first)
}

// NextTime returns when the next message for a first delivery was stored.
func (c *Consumer) NextTime() (int64, bool) {
	if c.order != nil {
		if m, k := c.order.firstReady(); k != nil {
			return m.Time(), true
		}
	}
	if c.unseen() == 0 {
		return 0, false
	}
	return c.peek().Time(), true
}

// Info describes the consumer, but for what only the server knows: waiting pulls, bindings and the cluster.
func (c *Consumer) Info(now int64) jsapi.ConsumerInfo {
	info := jsapi.ConsumerInfo{
		Stream:     c.stream.config.Name,
		Name:       c.Name(),
		Created:    timeOf(c.created),
		Config:     *c.config,
		NumPending: c.Pending(),
		Timestamp:  timeOf(now),
	}
	info.Delivered.Consumer, info.Delivered.Stream = c.Delivered()
	floor := c.ackFloor()
	info.AckFloor.Consumer, info.AckFloor.Stream = floor.Consumer, max(floor.Stream+1, c.stream.purgedBelow)-1
	info.Delivered.LastActive, info.AckFloor.LastActive = timeOf(c.lastDelivery), timeOf(c.lastAck)
	info.NumAckPending, info.NumRedelivered = c.unacked.len, c.redelivered
	for f := range c.dead.all() {
		info.NumRedelivered += int(flag(f.deliveries > 1))
	}
	if until := c.pauseEnd(); until > now {
		info.Paused, info.PauseRemaining = true, time.Duration(until-now)
	}
	return info
}

// wants reports whether a matching message has yet to have its first delivery.
func (c *Consumer) wants(seq uint64) bool {
	if seq < c.next || seq > c.upTo {
		return seq >= c.next
	}
	_, listed := slices.BinarySearch(c.lasts, seq)
	return listed
}

func (c *Consumer) clock() *clock { return c.stream.clockOf(c.id.Local()) }

func (c *Consumer) report(kind EventKind, f *flight) *Event {
	e := Event{Kind: kind, Consumer: c.id, Name: c.Name()}
	if f != nil {
		e.Seq, e.ConsumerSeq, e.Deliveries = f.seq, f.consumerSeq, f.deliveries
	}
	fx := c.stream.fx
	fx.Events = append(fx.Events, e)
	return &fx.Events[len(fx.Events)-1]
}
