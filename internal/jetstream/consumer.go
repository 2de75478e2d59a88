package jetstream

import (
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// consumer is the leader's shell around one consumer: its clients, and its
// timer. None of it is replicated. The stream's state lock guards it.
type consumer struct {
	h       *hosted
	id      stream.ConsumerID
	name    string
	ackHead string
	config  *jsapi.ConsumerConfig
	acked   atomic.Bool // an acknowledgement came since activity was last looked at

	pulls    dispatch.Pulls
	push     *dispatch.Push // nil for a pull consumer
	listener *receiver      // push.To
	watch    *broker.Watch  // on the deliver subject
	lanes    map[string]*lane
	dealt    []*receiver // those that have a share in the round under way

	queue      *workQueue // nil unless it has had dotbus settings
	toldMissed uint64

	queued    bool           // in hosted.ready
	inRound   bool           // a Deliver command is under way
	grant     dispatch.Grant // of that command
	lastStop  stream.Stop
	fruitless int // rounds in a row that delivered nothing
	replay    dispatch.Replay
	retry     time.Time // no round starts before it

	closed, expiring bool
	active           time.Time // when a client was last seen
	delivered        time.Time // when it last delivered
	alarm            alarm
}

// consumer returns the shell of the named consumer, or nil.
func (h *hosted) consumer(name []byte) *consumer {
	h.names.RLock()
	defer h.names.RUnlock()
	return h.byName[string(name)]
}

// adopt gives a consumer a shell, or brings its shell up to date.
func (h *hosted) adopt(st *stream.State, sc *stream.Consumer, now time.Time) *consumer {
	c := h.byID[sc.ID()]
	if c == nil {
		c = &consumer{h: h, id: sc.ID(), name: sc.Name(), ackHead: ackPrefix + h.name + "." + sc.Name() + "."}
		c.pulls.Pins, c.toldMissed = c, sc.Missed()
		if sc.Config().ReplayPolicy == jsapi.ReplayOriginal {
			c.replay = dispatch.NewReplay(now)
		}
		h.names.Lock()
		if h.byName == nil {
			h.byName, h.byID, h.hungry = map[string]*consumer{}, map[stream.ConsumerID]*consumer{}, map[*consumer]struct{}{}
		}
		h.byName[c.name], h.byID[c.id] = c, c
		h.names.Unlock()
		if sc.Config().Sourcing {
			h.service.copiers.add(h)
		} else if sc.Config().AckPolicy == jsapi.AckFlowControl { // a source may have been waiting for it
			h.service.copiers.review()
		}
	}
	c.configure(sc.Config(), now)
	c.configureQueue(sc, now)
	c.pump(st, now)
	return c
}

func (c *consumer) configure(config *jsapi.ConsumerConfig, now time.Time) {
	old := c.config
	c.config, c.active = config, now
	if !config.IsPush() {
		if old != nil && old.PriorityPolicy != config.PriorityPolicy {
			c.pulls.Unpin("config")
		}
		c.pulls.Rules = dispatch.PullRules{
			MaxWaiting: config.MaxWaiting, MaxBatch: config.MaxRequestBatch, MaxBytes: config.MaxRequestBytes, MaxExpires: config.MaxRequestExpires,
			Policy: config.PriorityPolicy, Groups: config.PriorityGroups, PinTimeout: config.PriorityTimeout,
		}
		return
	}
	if c.push == nil {
		c.push = new(dispatch.Push)
	}
	c.push.Rules = dispatch.PushRules{Heartbeat: config.Heartbeat, BitsPerSecond: config.RateLimit}
	if config.FlowControl {
		c.push.Rules.Acks = config.AckPolicy == jsapi.AckFlowControl
		c.push.Rules.Lag = c.push.Rules.Acks || config.Direct
		c.push.Rules.FlowPrefix = flowPrefix + c.h.name + "." + c.name + "."
	}
	if old != config {
		c.listener = &receiver{c: c, subject: config.DeliverSubject, queue: config.DeliverGroup, rights: access.Standing{Asker: config.Creator}}
		c.push.To = c.listener
	}
	if old == nil || old.DeliverSubject != config.DeliverSubject || old.DeliverGroup != config.DeliverGroup {
		c.stopWatching()
		c.push.SetActive(now, false)
		// The call may come from a goroutine that holds the state lock of some stream.
		c.watch = c.h.bus().WatchInterest(config.DeliverSubject, config.DeliverGroup, func() { c.h.service.workers.start(c.ring) })
	}
}

// readmit gives push consumers that were stopped for want of rights another try, after a reload.
func (h *hosted) readmit() {
	st := h.lock()
	defer h.unlock()
	for _, c := range h.byID {
		if c.listener != nil && c.listener.barred {
			c.listener.barred = false
			c.pump(st, time.Now())
		}
	}
}

func (c *consumer) stopWatching() {
	if c.watch != nil {
		c.watch.Stop()
	}
}

// close drops the shell, and ends its pulls with the status.
func (c *consumer) close(why dispatch.Status) {
	h := c.h
	c.closed = true
	c.alarm.stop()
	c.stopWatching()
	if c.queue != nil {
		c.queue.dismissAll()
	}
	c.pulls.Close(why)
	if c.push != nil && c.push.Active() && c.push.Rules.Heartbeat > 0 && why.Is(consumerDeleted) {
		c.push.To.Notify(why) // a client that takes heartbeats knows what to do with a status
	}
	delete(h.hungry, c)
	delete(h.byID, c.id)
	h.names.Lock()
	if h.byName[c.name] == c {
		delete(h.byName, c.name)
	}
	h.names.Unlock()
}

// locked calls f under the state lock, unless the shell is closed, and then lets
// the consumer act on what f changed. It reports whether it called f.
func (c *consumer) locked(f func(st *stream.State, now time.Time)) bool {
	st := c.h.lock()
	defer c.h.unlock()
	if c.closed {
		return false
	}
	now := time.Now()
	f(st, now)
	c.pump(st, now)
	return true
}

// ring does what has fallen due.
func (c *consumer) ring() {
	expired := false
	c.locked(func(st *stream.State, now time.Time) {
		sc := st.ConsumerByID(c.id)
		if sc == nil {
			return
		}
		if at := progressOf(sc); c.push != nil {
			c.noticeListeners(now)
			c.push.Advance(now, at)
		} else {
			if c.config.InactiveThreshold > 0 && !now.Before(c.inactivity()) {
				c.pulls.DropGone()
			}
			if c.pulls.Len() > 0 {
				c.active = now
			}
			c.pulls.Advance(now, at)
		}
		expired = c.inactive(sc, now)
		c.expiring = c.expiring || expired
	})
	if expired {
		c.h.service.workers.start(c.expire)
	}
}

func (c *consumer) noticeListeners(now time.Time) {
	if present := c.watch.Present(); present != c.push.Active() {
		c.active = now
		c.push.SetActive(now, present)
	}
}

// inactivity returns when the consumer may next be found inactive, or the zero time.
func (c *consumer) inactivity() time.Time {
	if c.config.InactiveThreshold == 0 || c.expiring || c.push != nil && c.push.Active() {
		return time.Time{}
	}
	since := c.active
	if until := c.config.PauseUntil; until != nil && until.After(since) {
		since = *until
	}
	return since.Add(c.config.InactiveThreshold)
}

func (c *consumer) inactive(sc *stream.Consumer, now time.Time) bool {
	// A client that pulled a message may be busy with it for as long as the ack wait.
	if c.acked.Swap(false) || c.push == nil && sc.AckPending() > 0 && now.Sub(c.delivered) < c.config.AckWait {
		c.active = now
	}
	deadline := c.inactivity()
	return !deadline.IsZero() && !now.Before(deadline)
}

func (c *consumer) expire() {
	if err := c.h.deleteConsumer(c.id); err != nil {
		c.locked(func(_ *stream.State, now time.Time) { c.expiring, c.active = false, now })
	}
}

func (c *consumer) setAlarm(now time.Time) {
	deadline := dispatch.Earliest(c.inactivity(), c.pulls.Deadline())
	if c.push != nil {
		deadline = dispatch.Earliest(deadline, c.push.Deadline())
	}
	if c.retry.After(now) {
		deadline = dispatch.Earliest(deadline, c.retry)
	}
	c.alarm.set(deadline, now, c)
}

func progressOf(sc *stream.Consumer) dispatch.Progress {
	consumerSeq, streamSeq := sc.Delivered()
	return dispatch.Progress{ConsumerSeq: consumerSeq, StreamSeq: streamSeq, Pending: sc.Pending(), AckPending: sc.AckPending()}
}

// Pinned makes the id of a newly pinned client, and announces it.
func (c *consumer) Pinned(group string) string {
	id := rand.Text()[:dispatch.PinIDLength]
	c.h.notify("CONSUMER.PINNED", "consumer_group_pinned", c.name, advisory{Account: c.h.account.name, Group: group, PinnedID: id})
	return id
}

// Unpinned announces that a group has no pinned client.
func (c *consumer) Unpinned(group, reason string) {
	c.h.notify("CONSUMER.UNPINNED", "consumer_group_unpinned", c.name, advisory{Account: c.h.account.name, Group: group, Reason: reason})
}

// consumerInfo describes the consumer. It needs the state lock.
func (h *hosted) consumerInfo(sc *stream.Consumer, now time.Time) *jsapi.ConsumerInfo {
	info := sc.Info(now.UnixNano())
	info.Stream, info.Timestamp = h.name, now.UTC()
	info.Cluster = h.consumerCluster(sc.ID().Local() || info.Config.Replicas == 1)
	c := h.byID[sc.ID()]
	if c == nil {
		return &info
	}
	if c.push != nil {
		info.PushBound = c.watch.Present()
		return &info
	}
	c.pulls.DropGone()
	info.NumWaiting, info.PriorityGroups = c.pulls.Len(), nil
	for _, group := range info.Config.PriorityGroups {
		state := jsapi.PriorityGroupState{Group: group}
		if pin := c.pulls.Pin(); pin.Group == group {
			state.PinnedClientID, state.PinnedAt = pin.ID, pin.Since.UTC()
		}
		info.PriorityGroups = append(info.PriorityGroups, state)
	}
	return &info
}

var pushBased = dispatch.NewStatus(409, "Consumer is push based")

// pull queues a pull request.
func (h *hosted) pull(out *broker.Batch, c *consumer, m *broker.Message) {
	if h.service.stalledLanes.Load() > maxStalledLanes {
		out.Hold(m.Origin.Drained())
	}
	request, err := dispatch.ParseRequest(m.Payload)
	if err != nil {
		h.account.sendStatus(out, m.Reply, dispatch.BadRequest(err.Error()))
		return
	}
	caller := h.account.callerOf(m)
	reader, asker := caller.Reader(h.name, 1), caller.Asker(1, h.setup.Load().Holds)
	to := &receiver{c: c, subject: string(m.Reply), rights: access.Standing{Asker: asker}, worker: h.service.workerOf(m.Origin)}
	served := c.locked(func(_ *stream.State, now time.Time) {
		if c.push != nil {
			to.Notify(pushBased)
		} else if refusal := reader.MayRead(h.setup.Load().Holds, c.config.Filters()); refusal != nil {
			to.Notify(statusOf(refusal))
		} else {
			c.active = now
			c.pulls.Add(now, request, to)
		}
	})
	if !served {
		out.Decline()
	}
}
