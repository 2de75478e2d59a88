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

	// These are of the entry being applied.
	fx    *Effects
	rules uint8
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
	if s.rules = commands[0]; s.rules < rulesOne || s.rules > Rules {
		return fmt.Errorf("stream entry follows version %d of the rules, and this build knows none after %d: upgrade it", commands[0], Rules)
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
