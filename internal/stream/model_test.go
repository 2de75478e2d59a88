package stream_test

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/subject"
)

// model is the rules of a stream, written in the plainest way and with no
// regard for speed: lists that are searched from end to end.
type model struct {
	config    jsapi.StreamConfig
	now       int64
	lastSeq   uint64
	lastTime  int64
	msgs      []modelMsg
	ids       map[string]modelID
	consumers []*modelConsumer
	made      uint64

	deliveries []stream.Delivery
	gaveUp     int
}

type modelMsg struct {
	seq     uint64
	time    int64
	subject string
	cost    uint64
	to      stream.ConsumerID // if it is for one alone
}

type modelID struct {
	seq uint64
	at  int64
}

type modelConsumer struct {
	id        stream.ConsumerID
	config    jsapi.ConsumerConfig
	next      uint64
	delivered uint64
	skip      map[uint64]bool // passed over by last_per_subject
	flights   map[uint64]*modelFlight
	parked    map[uint64]bool
	noted     []uint64 // terminated
	missed    uint64
}

type modelFlight struct {
	count     uint32
	since     int64
	until     int64 // of a delayed nak
	due, dead bool
	behind    bool
	holder    stream.Worker
}

// publication is a publish and what its header asks for.
type publication struct {
	subject, id, rollup string
	size                int
	to                  stream.ConsumerID
	lastSeq, lastOn     *uint64
}

func (p publication) header() []byte {
	var fields []string
	add := func(name, value string) {
		if value != "" {
			fields = append(fields, name, value)
		}
	}
	add("Nats-Msg-Id", p.id)
	add("Nats-Rollup", p.rollup)
	if p.lastSeq != nil {
		add("Nats-Expected-Last-Sequence", strconv.FormatUint(*p.lastSeq, 10))
	}
	if p.lastOn != nil {
		add("Nats-Expected-Last-Subject-Sequence", strconv.FormatUint(*p.lastOn, 10))
	}
	return header(fields...)
}

func matches(filters []string, name string) bool {
	return len(filters) == 0 || slices.ContainsFunc(filters, func(f string) bool { return f == "" || subject.Match(f, name) })
}

func (m *model) matching(filters ...string) (found []modelMsg) {
	for _, msg := range m.msgs {
		if matches(filters, msg.subject) {
			found = append(found, msg)
		}
	}
	return found
}

func lastSeq(msgs []modelMsg) uint64 {
	if len(msgs) == 0 {
		return 0
	}
	return msgs[len(msgs)-1].seq
}

func (m *model) bytes() (n uint64) {
	for _, msg := range m.msgs {
		n += msg.cost
	}
	return n
}

func (m *model) firstSeq() uint64 {
	if len(m.msgs) > 0 {
		return m.msgs[0].seq
	}
	return m.lastSeq + min(m.lastSeq, 1)
}

func (m *model) removeIf(gone func(modelMsg) bool) (n uint64) {
	m.msgs = slices.DeleteFunc(m.msgs, func(msg modelMsg) bool {
		if !gone(msg) {
			return false
		}
		n++
		for _, c := range m.consumers {
			delete(c.flights, msg.seq)
		}
		return true
	})
	m.promote()
	return n
}

func (m *model) removeAll(msgs []modelMsg) uint64 {
	return m.removeIf(func(msg modelMsg) bool { return slices.Contains(msgs, msg) })
}

func (m *model) advance(now int64) {
	m.now, m.deliveries, m.gaveUp = max(m.now, now), nil, 0
	m.enforce()
	for _, c := range m.consumers {
		for _, f := range c.flights {
			wait := c.config.AckWait
			if steps := c.config.Backoff; len(steps) > 0 {
				wait = steps[min(max(int(f.count), 1), len(steps))-1]
			}
			if !f.due && !f.dead && !f.behind && cmp.Or(f.until, f.since+int64(wait)) <= m.now {
				m.retry(c, f)
			}
		}
	}
}

func (m *model) retry(c *modelConsumer, f *modelFlight) {
	f.dead, f.holder = c.config.MaxDeliver > 0 && int(f.count) >= c.config.MaxDeliver, stream.Worker{}
	if f.due = !f.dead; f.dead {
		m.gaveUp++
		m.promote()
	}
}

func (m *model) enforce() {
	c := m.config
	if c.MaxMsgsPerSubject > 0 {
		left := map[string]int64{}
		for _, msg := range m.msgs {
			left[msg.subject]++
		}
		m.drop(func(msg modelMsg) bool {
			left[msg.subject]--
			return left[msg.subject] >= c.MaxMsgsPerSubject
		})
	}
	for c.Discard == jsapi.DiscardOld && (c.MaxMsgs > 0 && len(m.msgs) > int(c.MaxMsgs) || c.MaxBytes > 0 && m.bytes() > uint64(c.MaxBytes)) {
		first := m.msgs[0]
		m.drop(func(msg modelMsg) bool { return msg == first })
	}
	m.drop(func(msg modelMsg) bool { return c.MaxAge > 0 && msg.time+int64(c.MaxAge) <= m.now })
	maps.DeleteFunc(m.ids, func(_ string, id modelID) bool { return id.at+int64(c.DuplicateWindow) <= m.now })
}

func (c *modelConsumer) wants(msg modelMsg) bool {
	return (msg.seq >= c.next || c.parked[msg.seq]) && !c.skip[msg.seq] && c.takes(msg)
}

func (c *modelConsumer) takes(msg modelMsg) bool {
	return (msg.to == 0 || msg.to == c.id) && matches(c.config.Filters(), msg.subject)
}

func (m *model) needed(msg modelMsg) bool {
	return slices.ContainsFunc(m.consumers, func(c *modelConsumer) bool { return c.wants(msg) || c.flights[msg.seq] != nil })
}

func (m *model) dropUnneeded() {
	if m.config.Retention == jsapi.InterestRetention {
		m.removeIf(func(msg modelMsg) bool { return !m.needed(msg) })
	}
}

func (m *model) publish(p publication) stream.Outcome {
	c, same := m.config, m.matching(p.subject)
	if id, ok := m.ids[p.id]; ok {
		return stream.Outcome{Seq: id.seq, Duplicate: true}
	}
	if p.lastOn != nil && *p.lastOn != lastSeq(same) || p.lastSeq != nil && *p.lastSeq != m.lastSeq {
		return stream.Outcome{Err: jsapi.ErrWrongLastSeq}
	}
	msg := modelMsg{seq: m.lastSeq + 1, time: max(m.now, m.lastTime+1), subject: p.subject, to: p.to, cost: uint64(30 + len(p.subject) + p.size)}
	if h := p.header(); h != nil {
		msg.cost += uint64(4 + len(h))
	}
	if c.Retention != jsapi.InterestRetention || m.needed(msg) {
		msgs, bytes, full := int64(len(m.msgs)+1), int64(m.bytes()+msg.cost), c.MaxMsgsPerSubject > 0 && len(same) >= int(c.MaxMsgsPerSubject)
		if full {
			msgs, bytes = msgs-1, bytes-int64(same[0].cost)
		}
		over := full && c.DiscardNewPerSubject || c.MaxMsgs > 0 && msgs > c.MaxMsgs || c.MaxBytes > 0 && bytes > c.MaxBytes
		if c.Discard == jsapi.DiscardNew && over || c.MaxBytes > 0 && int64(msg.cost) > c.MaxBytes {
			return stream.Outcome{Err: jsapi.ErrStoreFailed}
		}
		m.removeIf(func(old modelMsg) bool { return p.rollup == "all" || p.rollup == "sub" && old.subject == p.subject })
		m.msgs = append(m.msgs, msg)
		m.enforce()
	}
	if m.lastSeq, m.lastTime = msg.seq, msg.time; p.id != "" {
		m.ids[p.id] = modelID{msg.seq, m.now}
	}
	return stream.Outcome{Seq: msg.seq}
}

func (m *model) purge(r jsapi.PurgeRequest) stream.Outcome {
	msgs := m.matching(r.Filter)
	msgs = msgs[:max(0, len(msgs)-int(r.Keep))]
	if r.Seq > 0 {
		msgs = slices.DeleteFunc(msgs, func(msg modelMsg) bool { return msg.seq >= r.Seq })
		if r.Filter == "" || r.Filter == ">" {
			m.lastSeq = max(m.lastSeq, r.Seq-1)
		}
	}
	return stream.Outcome{Count: m.removeAll(msgs)}
}

func (m *model) putConsumer(config jsapi.ConsumerConfig) stream.Outcome {
	for _, other := range m.consumers {
		mine, theirs := config.Filters(), other.config.Filters()
		clash := len(mine) == 0 || len(theirs) == 0 || slices.ContainsFunc(mine, func(a string) bool {
			return slices.ContainsFunc(theirs, func(b string) bool { return subject.Overlaps(a, b) })
		})
		if m.config.Retention == jsapi.WorkQueueRetention && other.config.Name != config.Name && clash {
			return stream.Outcome{Err: map[bool]*jsapi.Error{true: jsapi.ErrWorkQueueUnfiltered, false: jsapi.ErrWorkQueueOverlap}[len(mine) == 0]}
		}
	}
	for _, c := range m.consumers {
		if c.config.Name == config.Name {
			for _, msg := range m.msgs {
				if !matches(config.Filters(), msg.subject) {
					delete(c.flights, msg.seq)
					if len(c.skip) > 0 && msg.seq <= slices.Max(slices.Collect(maps.Keys(c.skip))) {
						c.skip[msg.seq] = true
					}
				}
			}
			c.config = config
			m.repark(c)
			m.promote()
			m.dropUnneeded()
			return stream.Outcome{}
		}
	}
	m.made++
	c := &modelConsumer{id: stream.ConsumerID(2 * m.made), config: config, flights: map[uint64]*modelFlight{}, skip: map[uint64]bool{}, parked: map[uint64]bool{}}
	switch mine := m.matching(config.Filters()...); config.DeliverPolicy {
	case jsapi.DeliverLast:
		c.next = lastSeq(mine)
	case jsapi.DeliverNew:
		c.next = m.lastSeq + 1
	case jsapi.DeliverByStartSeq:
		c.next = config.OptStartSeq
	case jsapi.DeliverByStartTime:
		c.next = m.seqAt(config.OptStartTime.UnixNano())
	case jsapi.DeliverLastPerSubject:
		if len(mine) > 0 {
			c.skip[m.lastSeq] = false
			for _, msg := range m.msgs {
				c.skip[msg.seq] = !matches(config.Filters(), msg.subject) || msg.seq != lastSeq(m.matching(msg.subject))
			}
		}
	}
	m.consumers = append(m.consumers, c)
	return stream.Outcome{}
}

func (m *model) seqAt(time int64) uint64 {
	for _, msg := range m.msgs {
		if msg.time >= time {
			return msg.seq
		}
	}
	return m.lastSeq + 1
}

func (m *model) deleteConsumer(c *modelConsumer) {
	m.consumers = slices.DeleteFunc(m.consumers, func(other *modelConsumer) bool { return other == c })
	m.dropUnneeded()
}

func (m *model) pending(c *modelConsumer) []modelMsg {
	return slices.DeleteFunc(slices.Clone(m.msgs), func(msg modelMsg) bool { return !c.wants(msg) })
}

func (c *modelConsumer) seqs(where func(*modelFlight) bool) []uint64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(c.flights)), func(seq uint64) bool { return !where(c.flights[seq]) })
}

func (c *modelConsumer) unacked() []uint64 {
	return c.seqs(func(f *modelFlight) bool { return !f.dead })
}

func (m *model) ready(c *modelConsumer) int {
	fresh := m.candidates(c)
	if limit := c.config.MaxAckPending; limit > 0 {
		fresh = min(fresh, max(0, limit-len(c.unacked())))
	}
	return fresh + len(c.seqs(func(f *modelFlight) bool { return f.due }))
}

func (m *model) deliver(c *modelConsumer, most int, shares []stream.Share) stream.Outcome {
	n, turn, shares := 0, 0, slices.Clone(shares)
	for ; n < most && m.ready(c) > 0; n++ {
		d, pending, holder := stream.Delivery{Consumer: c.id, ConsumerSeq: c.delivered + 1}, m.pending(c), stream.Worker{}
		if len(shares) > 0 && c.config.AckPolicy != jsapi.AckNone {
			limit := cmp.Or(c.config.Queue().Prefetch, 1<<30)
			hasRoom := func(s stream.Share) bool { return s.Max > 0 && len(c.held(s.Worker)) < limit }
			if !slices.ContainsFunc(shares, hasRoom) {
				break
			}
			for !hasRoom(shares[turn%len(shares)]) {
				turn++
			}
			d.Share, turn = uint16(turn%len(shares)), turn+1
			holder = shares[d.Share].Worker
			shares[d.Share].Max--
		}
		if due := c.seqs(func(f *modelFlight) bool { return f.due }); len(due) > 0 {
			d.Seq, d.Count, d.Pending = due[0], c.flights[due[0]].count+1, uint64(len(pending))
		} else if seq, found := m.firstFree(c); found {
			d.Seq, d.Count, d.Pending = seq, 1, uint64(len(pending)-1)
		} else {
			break
		}
		c.delivered++
		c.flights[d.Seq] = &modelFlight{count: d.Count, since: m.now, holder: holder}
		m.deliveries = append(m.deliveries, d)
		if c.config.AckPolicy == jsapi.AckNone {
			m.ack(c, d.Seq)
		}
	}
	return stream.Outcome{Count: uint64(n)}
}

func (m *model) ack(c *modelConsumer, upTo uint64) {
	for seq := range c.flights {
		if seq == upTo || seq < upTo && upTo < c.next && c.config.AckPolicy == jsapi.AckAll {
			delete(c.flights, seq)
			m.removeIf(func(msg modelMsg) bool { return msg.seq == seq && m.config.Retention == jsapi.WorkQueueRetention })
		}
	}
	m.dropUnneeded()
}

func (m *model) nak(c *modelConsumer, seq uint64, delay time.Duration) {
	if f := c.flights[seq]; f != nil && !f.dead && !f.behind {
		if delay == 0 {
			delay = c.config.Queue().RetryDelay
		}
		if m.retry(c, f); delay > 0 && !f.dead {
			f.due, f.until = false, m.now+int64(delay)
		}
	}
}

func (m *model) progress(c *modelConsumer, seq uint64) {
	if f := c.flights[seq]; f != nil && !f.dead && !f.behind && (c.config.Queue().Prefetch == 0 || !f.due && f.until == 0) {
		*f = modelFlight{count: f.count, since: m.now, holder: f.holder}
	}
}
