package jetstream

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// oldestListed is how many unacknowledged messages a diagnosis lists.
const oldestListed = 10

// betweenPulls is how long a worker may be away, as between two fetches, and still count as pulling.
const betweenPulls = 2 * time.Second

func diagnoseConsumer(r *request, _ *noBody) (*jsapi.Diagnosis, *jsapi.Error) {
	c, err := r.shell()
	if err != nil {
		return nil, err
	}
	if d := c.diagnoseNow(sight{reader: r.reader(), names: c.holderNames()}); d != nil {
		return d, nil
	}
	return nil, jsapi.ErrConsumerNotFound
}

// sight is what a diagnosis may and can show.
type sight struct {
	reader *access.Reader
	names  map[stream.Worker]string
}

// namePatience is how long a diagnosis waits for a node to name its clients.
const namePatience = 250 * time.Millisecond

// holderNames asks the nodes of the workers that a diagnosis will list what those call themselves.
func (c *consumer) holderNames() map[stream.Worker]string {
	var listed []stream.Unacked
	if sc := c.h.lock().ConsumerByID(c.id); sc != nil {
		blocker, _ := sc.Blocker()
		listed = append(sc.Unacked(oldestListed), blocker)
	}
	c.h.unlock()
	byNode, names := map[stream.Worker][]uint64{}, map[stream.Worker]string{}
	for _, u := range listed {
		if node := (stream.Worker{Node: u.Holder.Node, Run: u.Holder.Run}); u.Holder.Conn != 0 {
			byNode[node] = append(byNode[node], u.Holder.Conn)
		}
	}
	for worker, conns := range byNode {
		found, _ := c.h.service.leaders.clientNames.on(worker.Node, clientsOf{c.h.account.name, worker.Run, conns}, namePatience)
		for conn, name := range found {
			worker.Conn = conn
			names[worker] = name
		}
	}
	return names
}

type clientsOf struct {
	Account string
	Run     uint64
	Conns   []uint64
}

// clientNames leaves out the clients of other accounts, which pull through an import.
func (s *Service) clientNames(in clientsOf) (map[uint64]string, *jsapi.Error) {
	names := map[uint64]string{}
	for _, id := range in.Conns {
		if conn, open := s.broker.Connection(id, false); open && in.Run == s.presence.run && conn.Account == in.Account {
			names[id] = conn.Name
		}
	}
	return names, nil
}

// diagnose leaves out the subjects and keys that the reader may not see. It needs the state lock.
func (c *consumer) diagnose(st *stream.State, sc *stream.Consumer, view sight, now time.Time) *jsapi.Diagnosis {
	c.pulls.DropGone()
	d := &jsapi.Diagnosis{
		Stream: c.h.name, Consumer: c.name, Time: now.UTC(), Losses: c.h.lossesOf(sc),
		NumPending: sc.Pending(), NumParked: sc.Parked(), NumAckPending: sc.AckPending(), NumWaiting: c.pulls.Len(),
	}
	for _, u := range sc.Unacked(oldestListed) {
		d.Oldest = append(d.Oldest, c.describeUnacked(u, view, now))
	}
	if u, ok := sc.Blocker(); ok {
		d.Blocker = new(c.describeUnacked(u, view, now))
	}
	d.Cause, d.Summary = c.judge(st, sc, d)
	return d
}

func (c *consumer) describeUnacked(u stream.Unacked, view sight, now time.Time) jsapi.UnackedMsg {
	m := jsapi.UnackedMsg{Seq: u.Seq, Age: max(0, now.Sub(time.Unix(0, u.Stored))), Deliveries: u.Deliveries, State: u.State, NumParked: u.Parked}
	if view.reader.MayHave([]byte(u.Subject)) == nil {
		m.Subject, m.Key = u.Subject, u.Key
	}
	if u.Until != 0 {
		m.Until = time.Unix(0, u.Until).UTC()
	}
	switch {
	case u.Holder != stream.Worker{}:
		m.Holder = &jsapi.Holder{Server: u.Holder.Node, Conn: u.Holder.Conn, Name: view.names[u.Holder]}
	case c.push != nil && u.State == jsapi.UnackedSent:
		m.Holder = &jsapi.Holder{Subject: c.config.DeliverSubject}
	}
	return m
}

// judge names the first thing that keeps messages from clients.
func (c *consumer) judge(st *stream.State, sc *stream.Consumer, d *jsapi.Diagnosis) (jsapi.Cause, string) {
	ready, unacked := sc.Ready(), uint64(d.NumAckPending)
	delayed, until := sc.BackingOff()
	waiting := count(max(d.NumPending, uint64(ready)), "message waits", "messages wait")
	switch full := c.config.MaxAckPending > 0 && d.NumAckPending >= c.config.MaxAckPending; {
	case sc.Paused():
		return jsapi.CausePaused, fmt.Sprintf("Paused until %s; %s.", c.config.PauseUntil.UTC().Format(time.RFC3339), waiting)
	case ready > 0 && c.atPrefetch(sc):
		return jsapi.CausePrefetch, fmt.Sprintf("Every worker holds its prefetch of %d; %s, and %s", c.queue.Prefetch, waiting, oldest(d))
	case ready > 0 && c.push != nil && !c.watch.Present():
		return jsapi.CauseNoWorker, fmt.Sprintf("Nobody is subscribed to %s; %s.", c.config.DeliverSubject, waiting)
	case ready > 0 && c.push == nil && d.NumWaiting == 0 && d.Time.Sub(c.delivered) > betweenPulls:
		return jsapi.CauseNoWorker, fmt.Sprintf("No worker is pulling; %s.", waiting)
	case ready > 0:
		return jsapi.CauseFlowing, fmt.Sprintf("Delivering; %s.", waiting)
	case delayed > 0 && delayed == d.NumAckPending && d.Blocker == nil:
		return jsapi.CauseBackingOff, fmt.Sprintf("Backing off: %s to be delivered again, the first in %v.",
			count(unacked, "message is", "messages are"), roughly(time.Unix(0, until).Sub(d.Time)))
	case full && d.NumPending > d.NumParked || full && d.NumPending > 0 && d.Blocker == nil:
		return jsapi.CauseAckPending, fmt.Sprintf("At max_ack_pending of %d; %s, and %s", c.config.MaxAckPending, waiting, oldest(d))
	case d.Blocker != nil:
		key := "A key"
		if d.Blocker.Subject != "" {
			key = fmt.Sprintf("Key %q", d.Blocker.Key)
		}
		return jsapi.CauseBlockedKey, fmt.Sprintf("%s is blocked by %s; %s behind it.", key, standing(d.Blocker, d.Time),
			count(d.Blocker.NumParked, "message waits", "messages wait"))
	case unacked > 0:
		return jsapi.CauseWorking, fmt.Sprintf("Everything is delivered; %s unacknowledged.", count(unacked, "message is", "messages are"))
	}
	return c.judgeIdle(st, sc)
}

// judgeIdle tells a consumer that has caught up from one that never had anything to read.
func (c *consumer) judgeIdle(st *stream.State, sc *stream.Consumer) (jsapi.Cause, string) {
	filters, holds := c.config.Filters(), c.h.setup.Load().Holds
	possible := func(filter string) bool {
		return slices.ContainsFunc(holds, func(held string) bool { return subject.Overlaps(filter, held) })
	}
	if delivered, _ := sc.Delivered(); len(filters) > 0 && sc.Matched() == 0 {
		if !slices.ContainsFunc(filters, possible) {
			return jsapi.CauseNoMatch, fmt.Sprintf("The filter %s matches no subject that the stream takes.", strings.Join(filters, " "))
		}
		if delivered == 0 && st.Msgs() > 0 {
			return jsapi.CauseNoMatch, fmt.Sprintf("The filter %s matches nothing among the stream's %s.", strings.Join(filters, " "), count(st.Msgs(), "message", "messages"))
		}
	}
	return jsapi.CauseCaughtUp, "Caught up."
}

// atPrefetch reports whether there are waiting pulls, and only those of workers that have their fill.
func (c *consumer) atPrefetch(sc *stream.Consumer) bool {
	if c.queue == nil || c.queue.Prefetch == 0 || c.pulls.Len() == 0 {
		return false
	}
	return c.pulls.All(func(to dispatch.Receiver) bool {
		return sc.Held(to.(*receiver).worker) >= c.queue.Prefetch //nolint:forcetypeassert // pull added it
	})
}

func oldest(d *jsapi.Diagnosis) string {
	return "the oldest unacknowledged is " + standing(&d.Oldest[0], d.Time) + "."
}

func standing(m *jsapi.UnackedMsg, now time.Time) string {
	switch {
	case m.State == jsapi.UnackedDelayed:
		return fmt.Sprintf("sequence %d, which comes again in %v", m.Seq, roughly(m.Until.Sub(now)))
	case m.Holder != nil:
		return fmt.Sprintf("sequence %d, held by %v", m.Seq, m.Holder)
	}
	return fmt.Sprintf("sequence %d", m.Seq)
}

func roughly(d time.Duration) time.Duration { return max(d.Round(time.Second), time.Second) }

func count(n uint64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return fmt.Sprintf("%d %s", n, many)
}
