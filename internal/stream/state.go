package stream

import (
	"encoding/binary"
	"fmt"
	"math"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// maxSeq bounds sequences, so that adding to one never overflows.
const maxSeq = 1 << 62

// State is one stream and its consumers. It is for one goroutine at a time,
// queries included, since they fill caches.
type State struct {
	config  *jsapi.StreamConfig // nil until the first SetConfig
	version uint64

	now         int64 // the latest time of any entry
	lastSeq     uint64
	lastTime    int64
	lastMsgID   []byte
	purgedBelow uint64           // consumers show their position as no lower than this
	sources     map[string]Place // the last place copied from each
	lastSource  string           // spares a run of copies an allocation each

	msgs   index.Index
	ids    window
	broken brokenChains
	notes  notes
	lost   jsapi.LostData

	aged            uint64 // every message below it is exempt from max_age
	ttls, schedules agenda
	staged          staging
	sweeps          sweeps

	senders   map[string]int64 // of dead letters, and the last ticket of each
	addressed []address        // in order

	consumers
	unsaved unsaved

	fx *Effects // of the entry being applied
}

// New returns the state before a log's first entry. It refuses all commands until it has a config.
func New() *State {
	return &State{ttls: agenda{kind: index.Expiry}, schedules: agenda{kind: index.Value}}
}

// Split returns the two halves of an entry.
func Split(entry []byte) (payloads, commands []byte, err error) {
	end := len(entry) - entryTailSize
	if end < entryHeadSize {
		return nil, nil, flat.ErrMalformed
	}
	size := uint64(binary.LittleEndian.Uint32(entry[end:]))
	if size < entryHeadSize || size > uint64(end) {
		return nil, nil, flat.ErrMalformed
	}
	return entry[:end-int(size)], entry[end-int(size) : end], nil
}

// ProposalOf returns the number that an entry was sealed with, or 0 for a malformed one.
func ProposalOf(entry []byte) uint64 {
	_, commands, err := Split(entry)
	if err != nil {
		return 0
	}
	return binary.LittleEndian.Uint64(commands[9:])
}

// decoder reads the commands of one entry.
type decoder struct {
	flat.Reader
	payloads flat.Reader
	local    bool
	warmed   int // publishes to come for which the index is in cache
}

func (d *decoder) ok() bool { return d.Err() == nil }

func (d *decoder) message(m *incoming) {
	m.subject, m.header = d.Bytes(), d.Bytes()
	m.payload, m.crc = d.payloads.Take(d.Number()), d.Uint32()
	d.Require(len(m.subject) > 0 && d.payloads.Err() == nil)
}

// Apply does what has fallen due by the entry's time, runs its commands, and
// describes the result in fx. An error means that the entry is malformed or
// needs newer rules. It may be partly applied, so the State must be given up.
func (s *State) Apply(entry []byte, fx *Effects) error { return s.apply(entry, fx, false) }

// ApplyLocal is Apply for an entry that is not in the log. It takes Tick and
// the commands of local consumers, and changes nothing that is replicated.
func (s *State) ApplyLocal(entry []byte, fx *Effects) error { return s.apply(entry, fx, true) }

func (s *State) apply(entry []byte, fx *Effects, local bool) error {
	fx.reset()
	payloads, commands, err := Split(entry)
	if err != nil {
		return fmt.Errorf("stream entry: %w", err)
	}
	if commands[0] != Rules {
		return fmt.Errorf("stream entry follows version %d of the rules, and this build knows only %d: upgrade it", commands[0], Rules)
	}
	fx.Time = int64(binary.LittleEndian.Uint64(commands[1:]))
	fx.Proposal = binary.LittleEndian.Uint64(commands[9:])
	s.fx = fx
	if local {
		s.local.now = max(s.local.now, fx.Time)
		s.runTimers(&s.local)
	} else {
		s.now, s.unsaved.summary = max(s.now, fx.Time), true
		s.logged.now = s.now
		s.shed(stepLooks + effortPerByte*effort(len(commands)))
		s.runTimers(&s.logged)
	}

	d := decoder{Reader: flat.NewReader(commands[entryHeadSize:]), payloads: flat.NewReader(payloads), local: local}
	for d.Len() > 0 {
		fx.Outcomes = append(fx.Outcomes, Outcome{Op: Op(d.Take(1)[0])})
		s.run(&d, &fx.Outcomes[len(fx.Outcomes)-1])
	}
	s.msgs.Tidy()
	s.settleTouched()
	s.fx = nil
	if d.Require(d.payloads.Close() == nil); !d.ok() {
		return fmt.Errorf("stream entry, command %d: %w", len(fx.Outcomes), d.Err())
	}
	return nil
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

func (s *State) setConfig(config *jsapi.StreamConfig, version uint64) {
	old := s.config
	if old != nil && version <= s.version {
		return
	}
	s.config, s.version, s.unsaved.config = config, version, true
	if old == nil {
		s.lastSeq = min(max(config.FirstSeq, 1), maxSeq) - 1
		return
	}
	if config.Retention != old.Retention && config.Retention == jsapi.InterestRetention {
		s.dropLocal()
		s.releaseFrom(nil, 1)
	}
	if config.MaxMsgsPerSubject > 0 && config.MaxMsgsPerSubject != old.MaxMsgsPerSubject {
		s.sweeps.excess = 1
	}
	s.shed(stepLooks)
}

// NextDeadline returns the time at which a Tick is due, or 0 if none is.
func (s *State) NextDeadline() int64 {
	if s.config == nil {
		return 0
	}
	if s.sweeps.underWay() || s.overLimits() {
		return max(s.now, 1)
	}
	_, expiry := s.firstToExpire()
	return earliest(earliest(expiry, s.ids.deadline(s.config.DuplicateWindow)), s.logged.next())
}

// NextLocalDeadline is NextDeadline for ApplyLocal.
func (s *State) NextLocalDeadline() int64 { return s.local.next() }

// earliest returns the earlier of two deadlines or sequences, where 0 is none.
func earliest[T int64 | uint64](a, b T) T {
	if a == 0 || b != 0 && b < a {
		return b
	}
	return a
}

// after returns the time d after t, or the end of time.
func after(t int64, d time.Duration) int64 {
	if d > 0 && t > math.MaxInt64-int64(d) {
		return math.MaxInt64
	}
	return t + int64(d)
}

// unixNano is time.UnixNano, but 0 up to 1970 and the end of time after 2262.
func unixNano(t time.Time) int64 { return max(0, int64(t.Sub(time.Unix(0, 0)))) }

func timeOf(unixNano int64) time.Time {
	if unixNano == 0 {
		return time.Time{}
	}
	return time.Unix(0, unixNano).UTC()
}
