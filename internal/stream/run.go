package stream

import (
	"math"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// decoder reads the commands of one entry.
type decoder struct {
	flat.Reader
	payloads flat.Reader
	local    bool
	warmed   int // publishes to come for which the index is in cache
	warmAcks int // the same, for acknowledgements and their keys
}

func (d *decoder) ok() bool { return d.Err() == nil }

func (d *decoder) message(m *incoming) {
	m.subject, m.header = d.Bytes(), d.Bytes()
	m.payload, m.crc = d.payloads.Take(d.Number()), d.Uint32()
	d.Require(len(m.subject) > 0 && d.payloads.Err() == nil)
}

// run decodes one command and carries it out.
func (s *State) run(d *decoder, out *Outcome) {
	switch out.Op {
	case OpPublish:
		if d.warmed == 0 && s.msgs.Cold() {
			d.warmed = s.warm(*d)
		}
		d.warmed = max(d.warmed-1, 0)
		var m incoming
		if d.message(&m); s.accepts(d, out) {
			s.publish(&m, out)
		}
	case OpCopy:
		from := Origin{Seq: d.Number(), Time: int64(d.Number()), At: Place{d.Number(), int64(d.Number())}, After: d.Number()}
		if key := d.Bytes(); string(key) != s.lastSource {
			s.lastSource = string(key)
		}
		from.Source = s.lastSource
		total, m := d.Bytes(), incoming{}
		if d.message(&m); s.accepts(d, out) {
			s.copy(from, total, &m, out)
		}
	case OpPublishInChain:
		chain, m := d.Number(), incoming{}
		if d.message(&m); s.accepts(d, out) {
			s.publishInChain(chain, &m, out)
		}
	case OpEndChain:
		if chain := d.Number(); s.accepts(d, out) {
			s.endChain(chain)
		}
	case OpAtomic:
		messages := make([]incoming, d.Count(8))
		for i := range messages {
			d.message(&messages[i])
		}
		if s.accepts(d, out) {
			s.publishAll(messages, out)
		}
	case OpFire:
		due, next := Due{Seq: d.Number(), At: int64(d.Number())}, int64(d.Number())
		var m *incoming
		if d.Number() != 0 {
			m = new(incoming)
			d.message(m)
		}
		if s.accepts(d, out) {
			s.fire(due, next, m, out)
		}
	case OpLetter:
		mark, m := Postmark{Ticket: int64(d.Number()), After: int64(d.Number()), Sender: string(d.Bytes())}, incoming{}
		if d.message(&m); s.accepts(d, out) {
			s.storeLetter(mark, &m, out)
		}
	case OpLose:
		if seq := d.Number(); s.accepts(d, out) {
			s.lose(seq)
		}
	case OpSkipTo:
		if last := d.Number(); s.accepts(d, out) {
			out.Err = s.skipTo(last)
		}
	case OpSetPlaces:
		if places := readJSON[map[string]Place](&d.Reader); s.accepts(d, out) {
			s.sources = *places
		}
	case OpImportLetters:
		if record := readJSON[LetterRecord](&d.Reader); s.accepts(d, out) {
			s.importLetters(record)
		}
	case OpPurge:
		if r := (jsapi.PurgeRequest{Seq: d.Number(), Keep: d.Number(), Filter: string(d.Bytes())}); s.accepts(d, out) {
			out.Count, out.Err = s.purge(r)
		}
	case OpPurgeStep:
		if from, end, filter := d.Number(), d.Number(), string(d.Bytes()); s.accepts(d, out) {
			out.Count, out.Seq, out.Err = s.purgeStep(filter, from, end)
		}
	case OpDeleteMsg:
		if seq, erase := d.Number(), d.Number() != 0; s.accepts(d, out) {
			out.Seq, out.Err = seq, s.deleteMsg(seq, erase)
		}
	case OpSetConfig:
		version, config := d.Number(), readJSON[jsapi.StreamConfig](&d.Reader)
		if d.Require(!d.local); d.ok() {
			s.setConfig(config, version)
		}
	case OpTick:
	default:
		s.runOnConsumer(d, out)
	}
}

// accepts reports whether a command that changes the stream itself can go ahead.
func (s *State) accepts(d *decoder, out *Outcome) bool {
	d.Require(!d.local)
	if s.config == nil {
		out.Err = jsapi.ErrStreamNotFound
	}
	return d.ok() && out.Err == nil
}

// runOnConsumer decodes and carries out a command that concerns one consumer.
func (s *State) runOnConsumer(d *decoder, out *Outcome) {
	if out.Op == OpPutConsumer {
		action, quota := jsapi.ConsumerAction(d.AtMost(uint64(jsapi.UpdateOnly))), int(min(d.Number(), math.MaxInt32))
		if config := readConsumerConfig(&d.Reader); d.ok() {
			out.Consumer, out.Err = s.putConsumer(config, action, quota, d.local)
		}
		return
	}
	out.Consumer = ConsumerID(d.Number())
	switch out.Op {
	case OpAck:
		if seq := d.Number(); s.target(d, out) {
			if o := s.recent.order; o != nil && d.warmAcks == 0 && o.cold() {
				d.warmAcks = o.warmAcks(seq, *d)
			}
			d.warmAcks = max(d.warmAcks-1, 0)
			s.recent.ack(seq)
		}
	case OpDeliver:
		bounded := func() int { return int(min(d.Number(), math.MaxInt32)) }
		demand := Demand{MaxMsgs: bounded(), MaxBytes: bounded(), Overhead: bounded(), Soft: d.Number() != 0, NotAfter: int64(d.Number())}
		if demand.Shares = s.readShares(&d.Reader); s.target(d, out) {
			from := s.recent.next
			out.Count, out.Stop = s.recent.deliver(demand)
			out.Passed = out.Count == 0 && s.recent.next > from
		}
	case OpNak:
		if seq, delay := d.Number(), time.Duration(d.AtMost(math.MaxInt64)); s.target(d, out) {
			s.recent.nak(seq, delay)
		}
	case OpProgress:
		if seq := d.Number(); s.target(d, out) {
			s.recent.progress(seq)
		}
	case OpTerm:
		if seq, reason := d.Number(), d.Bytes(); s.target(d, out) {
			s.recent.term(seq, reason)
		}
	case OpUndeliver:
		if seq, count := d.Number(), d.Number(); s.target(d, out) {
			s.recent.undeliver(seq, count)
		}
	case OpRequeue:
		if worker := readWorker(&d.Reader, Worker{}); s.target(d, out) {
			out.Count = s.recent.requeue(worker)
		}
	case OpDismiss:
		if seq := d.Number(); s.target(d, out) {
			out.Err = s.recent.dismiss(seq)
		}
	case OpRevive:
		if seq, stored := d.Number(), int64(d.Number()); s.target(d, out) {
			out.Err = s.recent.revive(seq, stored)
		}
	case OpPosted:
		if seq, ticket, stored := d.Number(), int64(d.Number()), d.Number() != 0; s.target(d, out) {
			s.recent.posted(seq, ticket, stored)
		}
	case OpResubmit:
		m := incoming{id: d.Bytes(), retry: true}
		if d.message(&m); s.target(d, out) {
			s.recent.resubmit(&m, out)
		}
	case OpDeleteConsumer:
		if s.target(d, out) {
			s.deleteConsumer(s.recent)
		}
	case OpPauseConsumer:
		if until := int64(d.AtMost(math.MaxInt64)); s.target(d, out) {
			s.recent.pause(until)
		}
	case OpResetConsumer:
		if seq := d.Number(); s.target(d, out) {
			out.Seq, out.Err = s.recent.reset(seq)
		}
	case OpImportConsumer:
		if p := readJSON[Progress](&d.Reader); s.target(d, out) {
			s.recent.adopt(p)
		}
	default:
		d.Require(false)
	}
}

// target makes s.recent the consumer that a command names, ready to be changed.
func (s *State) target(d *decoder, out *Outcome) bool {
	c := s.ConsumerByID(out.Consumer)
	if c == nil || c.id.Local() != d.local || !d.ok() {
		out.Err = jsapi.ErrConsumerNotFound
		return false
	}
	c.catchUp()
	c.changed()
	return true
}
