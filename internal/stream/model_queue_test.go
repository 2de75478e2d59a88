package stream_test

import (
	"maps"
	"slices"
	"strings"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// The model's rules for work queues: order by key, workers, and messages that are given up on or missed.

var someWorkers = []stream.Worker{{Node: "n", Run: 1, Conn: 1}, {Node: "n", Run: 1, Conn: 2}, {Node: "m", Run: 2, Conn: 1}}

func (c *modelConsumer) keyOf(subject string) string {
	positions, tokens, key := c.config.Queue().KeyTokens, strings.Split(subject+"...", "."), ""
	if positions == nil {
		return subject
	}
	for _, position := range positions {
		key += tokens[position-1] + "."
	}
	return key
}

func (m *model) msg(seq uint64) (modelMsg, bool) {
	i := slices.IndexFunc(m.msgs, func(msg modelMsg) bool { return msg.seq == seq })
	if i < 0 {
		return modelMsg{}, false
	}
	return m.msgs[i], true
}

// takenKeys returns the keys that have an unacknowledged message.
func (m *model) takenKeys(c *modelConsumer) map[string]bool {
	taken := map[string]bool{}
	for _, msg := range m.msgs {
		if f := c.flights[msg.seq]; f != nil && !f.dead && !f.behind && c.config.Queue().Ordered {
			taken[c.keyOf(msg.subject)] = true
		}
	}
	return taken
}

// promote gives each free key to the first revived message that waits for it.
func (m *model) promote() {
	for _, c := range m.consumers {
		for _, seq := range c.seqs(func(f *modelFlight) bool { return f.behind }) {
			if msg, _ := m.msg(seq); !m.takenKeys(c)[c.keyOf(msg.subject)] {
				*c.flights[seq] = modelFlight{due: true}
			}
		}
	}
}

// firstFree returns the oldest pending message whose key is free, and parks those before it.
func (m *model) firstFree(c *modelConsumer) (uint64, bool) {
	taken := m.takenKeys(c)
	for _, msg := range m.pending(c) {
		if c.next = max(c.next, msg.seq+1); !taken[c.keyOf(msg.subject)] {
			delete(c.parked, msg.seq)
			return msg.seq, true
		}
		c.parked[msg.seq] = true
	}
	return 0, false
}

// candidates returns how many first deliveries the consumer could make, as far as it has looked.
func (m *model) candidates(c *modelConsumer) (n int) {
	taken := m.takenKeys(c)
	for _, msg := range m.pending(c) {
		if key := c.keyOf(msg.subject); !c.parked[msg.seq] {
			n++
		} else if !taken[key] {
			n, taken[key] = n+1, true
		}
	}
	return n
}

// repark follows a change of filters: a key's backlog is all that they let through, from its first on.
func (m *model) repark(c *modelConsumer) {
	begun := map[string]bool{}
	for _, msg := range m.msgs {
		key := c.keyOf(msg.subject)
		begun[key] = begun[key] || c.parked[msg.seq]
		c.parked[msg.seq] = begun[key] && msg.seq < c.next && c.takes(msg)
	}
}

func (c *modelConsumer) held(worker stream.Worker) []uint64 {
	return c.seqs(func(f *modelFlight) bool { return f.holder == worker })
}

// drop removes messages for a limit or their age.
func (m *model) drop(gone func(modelMsg) bool) {
	m.removeIf(func(msg modelMsg) bool {
		if !gone(msg) {
			return false
		}
		for _, c := range m.consumers {
			if c.wants(msg) || c.flights[msg.seq] != nil {
				c.missed++
			}
		}
		return true
	})
}

func (m *model) term(c *modelConsumer, seq uint64) {
	switch f := c.flights[seq]; {
	case f == nil:
	case c.config.Queue().DeadLetter != "":
		*f = modelFlight{count: f.count, dead: true}
	default:
		c.noted = append(c.noted, seq)
		m.ack(c, seq)
	}
}

func (c *modelConsumer) givenUp() []uint64 {
	return slices.Sorted(slices.Values(append(c.seqs(func(f *modelFlight) bool { return f.dead }), c.noted...)))
}

func (m *model) settleDead(c *modelConsumer, seq uint64) {
	delete(c.flights, seq)
	m.removeIf(func(msg modelMsg) bool { return msg.seq == seq && m.config.Retention == jsapi.WorkQueueRetention })
	m.dropUnneeded()
}

func (m *model) dismiss(c *modelConsumer, seq uint64) *jsapi.Error {
	if !slices.Contains(c.givenUp(), seq) {
		return jsapi.ErrNotGivenUp
	}
	if c.noted = slices.DeleteFunc(c.noted, func(other uint64) bool { return other == seq }); c.flights[seq] != nil {
		m.settleDead(c, seq)
	}
	return nil
}

func (m *model) revive(c *modelConsumer, seq uint64) *jsapi.Error {
	switch msg, live := m.msg(seq); {
	case !slices.Contains(c.givenUp(), seq):
		return jsapi.ErrNotGivenUp
	case !live:
		return jsapi.ErrMsgGone
	case !c.takes(msg):
		return jsapi.ErrRetry
	case c.parked[seq]:
	default:
		taken := m.takenKeys(c)[c.keyOf(msg.subject)]
		c.flights[seq] = &modelFlight{due: !taken, behind: taken}
	}
	c.noted = slices.DeleteFunc(c.noted, func(other uint64) bool { return other == seq })
	return nil
}

func (m *model) resubmit(c *modelConsumer, subject string) stream.Outcome {
	switch limit := m.config.MaxMsgsPerSubject; {
	case !c.wants(modelMsg{seq: m.lastSeq + 1, subject: subject}):
		return stream.Outcome{Err: jsapi.ErrRetry}
	case limit > 0 && len(m.matching(subject)) >= int(limit):
		return stream.Outcome{Err: jsapi.ErrStoreFailed}
	case m.config.Retention == jsapi.WorkQueueRetention:
		return m.publish(publication{subject: subject})
	}
	return m.publish(publication{subject: subject, to: c.id})
}

func drawQueue(t *rapid.T, c *jsapi.ConsumerConfig, isNew bool) {
	if c.AckPolicy != jsapi.AckExplicit {
		return
	}
	orderBy := c.Metadata[jsapi.OrderByKey]
	if isNew && c.DeliverPolicy != jsapi.DeliverLastPerSubject {
		orderBy = pick(t, "", "subject", "1", "2,3")
	}
	c.Metadata = jsapi.Metadata{jsapi.OrderByKey: orderBy, jsapi.PrefetchKey: pick(t, "", "", "1", "4"), jsapi.DeadLetterKey: pick(t, "", "dead")}
	c.Metadata[jsapi.RetryDelayKey] = pick(t, "", "", "1s")
	maps.DeleteFunc(c.Metadata, func(_, value string) bool { return value == "" })
}

func drawShares(t *rapid.T) (shares []stream.Share) {
	for range upTo(t, 3) {
		shares = append(shares, stream.Share{Worker: pick(t, someWorkers...), Max: pick(t, 1, 2, 50)})
	}
	return shares
}

func (tr *trial) queueCommand(t *rapid.T, c *modelConsumer) (out stream.Outcome) {
	b, seq := &tr.leader.Batch, pick(t, append(c.givenUp(), upTo(t, tr.lastSeq+1))...)
	switch pick(t, "requeue", "dismiss", "revive", "revive", "resubmit") {
	case "requeue":
		worker := pick(t, someWorkers...)
		b.Requeue(c.id, worker)
		for _, seq := range c.held(worker) {
			tr.retry(c, c.flights[seq])
			out.Count++
		}
	case "dismiss":
		b.Dismiss(c.id, seq)
		out.Err = tr.dismiss(c, seq)
	case "revive":
		b.Revive(c.id, seq, 0)
		out.Err = tr.revive(c, seq)
	case "resubmit":
		subject := pick(t, someSubjects...)
		b.Resubmit(c.id, "", stream.Message{Subject: []byte(subject)})
		out = tr.resubmit(c, subject)
	}
	return out
}

// postLetters settles some dead letters, as a leader does once their target has them.
func (tr *trial) postLetters(t *rapid.T) {
	for _, c := range tr.consumers {
		for _, letter := range tr.leader.ConsumerByID(c.id).Letters(int(upTo(t, 2))) {
			if tr.want = append(tr.want, stream.Outcome{}); upTo(t, 3) == 0 {
				tr.leader.Returned(c.id, letter.Seq, letter.Time)
			} else if tr.leader.Posted(c.id, letter.Seq, letter.Time); c.flights[letter.Seq] != nil {
				tr.settleDead(c, letter.Seq)
			}
		}
	}
}

func (tr *trial) checkQueue(t *rapid.T, c *modelConsumer, consumer *stream.Consumer) {
	same(t, "missed", consumer.Missed(), c.missed)
	for _, worker := range someWorkers {
		same(t, "held", consumer.Held(worker), len(c.held(worker)))
	}
	var listed []uint64
	for _, g := range consumer.GivenUp(0, 1<<20) {
		listed = append(listed, g.Seq)
	}
	same(t, "given up", listed, c.givenUp())
	letters := consumer.Letters(1 << 20)
	same(t, "letters", len(letters), consumer.NumLetters())
	for i := 1; i < len(letters); i++ {
		same(t, "tickets rise", letters[i-1].Time < letters[i].Time, true)
	}
	keys := map[string]bool{}
	for _, u := range consumer.Unacked(1 << 20) {
		if c.config.Queue().Ordered && u.State != jsapi.UnackedBehind {
			same(t, "a second message for key "+u.Key, keys[u.Key], false)
			keys[u.Key] = true
		}
	}
}
