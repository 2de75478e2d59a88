package jetstream

import (
	"strconv"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// A worker is a connection that pulls, on any node. The stream knows which
// worker holds which message; the leader must know when one has gone. So the
// worker's own node keeps a subscription in its name for as long as it is
// connected, and the leader watches for interest in that. The cluster then does
// the rest: interest is withdrawn behind the worker's last acknowledgements, goes
// with a node that dies, and is there to read for a leader that has just taken over.

// presenceGroup is the queue group of those subscriptions, so that no wildcard passes for one.
const presenceGroup = "workers"

// presenceGrace is how long word of a worker on another node may take to arrive.
const presenceGrace = time.Second

func presenceSubject(w stream.Worker) string {
	return "$SYS.SERVER.WORKER." + strconv.FormatUint(w.Run, 16) + "." + strconv.FormatUint(w.Conn, 10)
}

// presence is the subscriptions of this node's workers.
type presence struct {
	run  uint64 // names this life of the node
	subs sync.Map
}

// worker returns a connection of this node as a worker.
func (s *Service) worker(conn uint64) stream.Worker {
	if conn == 0 {
		return stream.Worker{}
	}
	return stream.Worker{Node: s.name, Run: s.presence.run, Conn: conn}
}

// workerOf returns who pulls.
func (s *Service) workerOf(o *broker.Origin) stream.Worker {
	if o.Remote {
		return stream.Worker{Node: o.Node, Run: o.Run, Conn: o.ConnID}
	}
	return s.worker(o.ConnID)
}

// pulling notes that a client of this node pulls. In a cluster, the consumer may
// be led elsewhere now or later; a single server enlists only those that it must watch.
func (s *Service) pulling(o *broker.Origin) {
	if s.clustered() && !o.Remote && o.ConnID != 0 {
		s.enlist(o.ConnID)
	}
}

// enlist makes a connection of this node known as a worker, until it closes.
func (s *Service) enlist(conn uint64) {
	if _, known := s.presence.subs.Load(conn); known {
		return
	}
	options := broker.SubscribeOptions{Subject: presenceSubject(s.worker(conn)), Queue: presenceGroup}
	sub, err := s.broker.SystemAccount().SubscribeWith(options, broker.ReceiverFunc(func(*broker.Batch, *broker.Message) {}))
	if err != nil {
		s.log.Error("cannot subscribe", "subject", options.Subject, "error", err)
	} else if _, known := s.presence.subs.LoadOrStore(conn, sub); known {
		sub.Unsubscribe()
	} else if _, open := s.broker.Connection(conn, false); !open {
		s.discharge(conn)
	}
}

func (s *Service) discharge(conn uint64) {
	if sub, known := s.presence.subs.LoadAndDelete(conn); known {
		sub.(*broker.Subscription).Unsubscribe() //nolint:forcetypeassert // enlist stored it
	}
}

func (s *Service) connectionChanged(e broker.Event) {
	if e.Kind == broker.Disconnected {
		s.discharge(e.Conn.ID)
	}
}

// workQueue is the part of a consumer's shell that its dotbus settings call for. The state lock guards it.
type workQueue struct {
	jsapi.QueueSettings
	c     *consumer
	state *stream.Consumer

	hopeful bool // a round is being planned that counts on acknowledgements ahead of it
	roster  map[stream.Worker]*lookout
	alarm   alarm

	posting bool
	held    string // why the last dead letter did not move
}

// lookout watches one worker's presence.
type lookout struct {
	*broker.Watch
	// doubtUntil is when its absence starts to mean that it has gone. It is zero once it was seen.
	doubtUntil time.Time
}

// configureQueue brings c.queue in line with the consumer's settings.
func (c *consumer) configureQueue(sc *stream.Consumer, now time.Time) {
	settings := sc.Queue()
	if c.queue == nil {
		if !settings.Any() {
			return
		}
		c.queue = &workQueue{c: c, roster: map[stream.Worker]*lookout{}}
	}
	q := c.queue
	q.QueueSettings, q.state = settings, sc
	if q.planPost(); !q.Requeue {
		q.dismissAll()
		return
	}
	for _, worker := range sc.Holders() {
		q.present(worker, now)
	}
}

func (q *workQueue) dismissAll() {
	for _, l := range q.roster {
		l.Stop()
	}
	clear(q.roster)
	q.alarm.stop()
}

// reach says whether a worker can take part in a round. Under requeueing it gets
// nothing until it is known to be there, so that its absence always means that it has gone.
func (q *workQueue) reach(worker stream.Worker) dispatch.Reach {
	if q == nil || worker == (stream.Worker{}) {
		return dispatch.Ready
	}
	if q.Requeue && !q.present(worker, time.Now()) || q.Prefetch > 0 && !q.hopeful && q.state.Held(worker) >= q.Prefetch {
		return dispatch.Busy
	}
	return dispatch.Ready
}

// present reports whether a worker is connected, and watches it from then on.
func (q *workQueue) present(worker stream.Worker, now time.Time) bool {
	l, s := q.roster[worker], q.c.h.service
	if l == nil {
		l = &lookout{doubtUntil: now.Add(presenceGrace)}
		if worker.Node == s.name {
			if l.doubtUntil = now; worker.Run == s.presence.run {
				s.enlist(worker.Conn)
			}
		}
		// The call may come from a goroutine that holds the state lock of some stream.
		l.Watch = s.broker.SystemAccount().WatchInterest(presenceSubject(worker), presenceGroup, func() { s.workers.start(q.ring) })
		if q.roster[worker] = l; !l.Present() {
			q.alarm.set(l.doubtUntil, now, q)
		}
	}
	present := l.Present()
	if present {
		l.doubtUntil = time.Time{}
	}
	return present
}

// ring takes back the messages of the workers that have gone.
func (q *workQueue) ring() {
	var gone []stream.Worker
	c := q.c
	c.locked(func(st *stream.State, now time.Time) {
		var next time.Time
		for worker, l := range q.roster {
			switch {
			case q.present(worker, now):
			case now.Before(l.doubtUntil):
				next = dispatch.Earliest(next, l.doubtUntil)
			default:
				l.Stop()
				// A round under way may be giving it more, and is ahead of this in the log.
				if delete(q.roster, worker); st.ConsumerByID(c.id) != nil && (c.inRound || q.state.Held(worker) > 0) {
					gone = append(gone, worker)
				}
			}
		}
		q.alarm.stop()
		q.alarm.set(next, now, q)
	})
	for _, worker := range gone {
		c.h.submit(func(b *stream.Batch) { b.Requeue(c.id, worker) }, nil)
	}
}

// planPulls starts a round of a pull consumer, and gives each of its requests a share in it.
func (c *consumer) planPulls(sc *stream.Consumer, demand *stream.Demand, ahead int) {
	h, width := c.h, min(max(sc.Ready()+ahead, minRoundWidth), stream.MaxShares)
	c.grant, c.inRound = c.pulls.Plan(progressOf(sc), width)
	if q := c.queue; q != nil && q.Prefetch > 0 && !c.inRound {
		// Every worker has its fill. The commands ahead may be acknowledgements, and
		// the stream will tell: a round on that chance saves a sync for each message.
		if q.hopeful = ahead > 0 || c.pulls.Impatient(); q.hopeful {
			c.grant, c.inRound = c.pulls.Plan(progressOf(sc), stream.MaxShares)
			q.hopeful = false
		}
		if !c.inRound {
			c.lastStop, h.hungry[c] = stream.StopPrefetch, struct{}{}
		}
	}
	if !c.inRound || c.config.AckPolicy == jsapi.AckNone {
		return
	}
	h.shares = h.shares[:0]
	for to, wants := range c.pulls.Round() {
		r := to.(*receiver) //nolint:forcetypeassert // pull added it
		c.dealt, h.shares = append(c.dealt, r), append(h.shares, stream.Share{Worker: r.worker, Max: wants})
	}
	demand.Shares = h.shares
}

// endDeal forgets the shares of a round.
func (c *consumer) endDeal() {
	clear(c.dealt)
	c.dealt = c.dealt[:0]
}

// waitsForAcks reports whether the last round stopped for want of acknowledgements.
func (c *consumer) waitsForAcks() bool {
	return c.lastStop == stream.StopAckPending || c.lastStop == stream.StopKeys || c.lastStop == stream.StopPrefetch
}
