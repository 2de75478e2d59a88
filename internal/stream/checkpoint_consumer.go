package stream

import (
	"math"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/subject"
)

// A consumer's parts may list messages that have since left the stream, which
// it drops when it next catches up. So a removal never makes a consumer unsaved.

func (c *Consumer) encodeConfig() []byte {
	part := flat.AppendBytes(flat.AppendNumbers(nil, uint64(c.created), c.upTo), encodeConsumerConfig(c.config))
	return c.encodeNotes(flat.AppendColumn(part, c.lasts))
}

func (c *Consumer) encodeState() []byte {
	c.catchUp()
	part := flat.AppendNumbers(nil, c.next, c.delivered, c.floor.Stream, c.floor.Consumer,
		uint64(c.lastDelivery), uint64(c.lastAck), flag(c.paused), c.missed)
	part = c.encodeHolders(c.dead.encode(c.unacked.encode(part)))
	return flat.AppendColumn(c.encodeFailures(part), c.order.heads())
}

// encode writes each flight as its difference from the one before.
func (q *flights) encode(dst []byte) []byte {
	dst = flat.AppendNumbers(dst, uint64(q.len))
	var prev flight
	for f := range q.all() {
		dst = flat.AppendNumbers(dst, f.seq-prev.seq, f.consumerSeq-prev.consumerSeq, uint64(f.at-prev.at), uint64(f.deliveries), uint64(f.stage))
		prev = *f
	}
	return dst
}

func (q *flights) decode(r *flat.Reader, end uint64, lowest, highest stage) {
	var f flight
	for range r.Count(5) {
		step := r.AtMost(maxSeq)
		f = flight{
			seq: f.seq + step, consumerSeq: f.consumerSeq + r.Number(), at: f.at + int64(r.Number()),
			deliveries: uint32(r.AtMost(math.MaxUint32)), stage: stage(r.AtMost(uint64(highest))),
		}
		if r.Require(step > 0 && f.seq < end && f.stage >= lowest); r.Err() != nil {
			return
		}
		q.insert(f)
	}
}

// storedConsumerConfig is a config with the part that the API leaves out.
type storedConsumerConfig struct {
	jsapi.ConsumerConfig
	StoredCreator *jsapi.Asker `json:"creator,omitempty"`
}

func encodeConsumerConfig(config *jsapi.ConsumerConfig) []byte {
	return mustJSON(&storedConsumerConfig{*config, config.Creator})
}

func readConsumerConfig(r *flat.Reader) *jsapi.ConsumerConfig {
	stored := readJSON[storedConsumerConfig](r)
	config := &stored.ConsumerConfig
	config.Creator = stored.StoredCreator
	for _, filter := range config.Filters() {
		r.Require(subject.ValidPattern(filter))
	}
	return config
}

func (s *State) loadConsumer(id ConsumerID, config, state []byte) error {
	r := flat.NewReader(config)
	c := &Consumer{id: id, created: int64(r.Number()), upTo: r.AtMost(s.lastSeq), config: readConsumerConfig(&r)}
	c.lasts, c.unsaved.everSaved = flat.ReadColumn[uint64](&r), true
	c.decodeNotes(&r)
	for i, seq := range c.lasts {
		r.Require(seq <= c.upTo && (i == 0 || c.lasts[i-1] < seq))
	}
	r.Require(!id.Local() && uint64(id)>>1 <= s.logged.made && s.byName[c.Name()] == nil)
	if err := r.Close(); err != nil {
		return err
	}

	r = flat.NewReader(state)
	c.next, c.delivered = r.AtMost(maxSeq+1), r.Number()
	c.floor = Position{Stream: r.AtMost(c.next - 1), Consumer: r.Number()}
	c.lastDelivery, c.lastAck, c.paused = int64(r.Number()), int64(r.Number()), r.Number() != 0
	c.missed = r.Number()
	c.unacked.decode(&r, c.next, fresh, behind)
	c.dead.decode(&r, c.next, spent, spent)
	c.decodeHolders(&r)
	c.decodeFailures(&r)
	heads := flat.ReadColumn[uint64](&r)
	r.Require(c.next > 0)
	if err := r.Close(); err != nil {
		return err
	}
	passed, _ := slices.BinarySearch(c.lasts, c.next)
	if c.lasts = c.lasts[passed:]; len(c.lasts) == 0 {
		c.lasts = nil
	}
	s.addConsumer(c)
	c.rebuildTimers()
	c.dropUnmatched()
	c.beginOrder(heads)
	c.listLetters()
	c.clock().set(c, c.nextDeadline())
	return nil
}
