package stream

import (
	"bytes"
	"slices"
	"strings"
	"time"
	_ "time/tzdata" // so that a zone that one node accepts exists on all

	"github.com/robfig/cron/v3"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
	"github.com/dotbus/dotbus/internal/subject"
)

// A schedule is a stored message whose Value mark is the time at which it next
// fires. Firing needs its bytes, and time zones that may differ from node to
// node, so the leader works out the new message and the next time, and Apply
// only checks that the schedule is still the one that the leader saw.

const (
	// unplanned marks a schedule with a time zone until its first Fire, which only sets its time.
	unplanned = 1
	// fireRetry is how long a schedule waits when the stream has no room for its message.
	fireRetry = time.Second
)

var cronParser = cron.NewParser(cron.Second | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

// nextFiring returns the first time after now that a pattern names, or 0 if the
// pattern is invalid. The one time of "@at" is returned even if it is past.
func nextFiring(pattern string, zone *time.Location, now int64) int64 {
	if text, ok := strings.CutPrefix(pattern, "@at "); ok {
		if at, err := time.Parse(time.RFC3339, text); err == nil {
			return min(max(unixNano(at), unplanned+1), never-1)
		}
		return 0
	}
	if text, ok := strings.CutPrefix(pattern, "@every "); ok {
		if every, err := time.ParseDuration(text); err == nil && every >= time.Second {
			return after(now, every)
		}
		return 0
	}
	if strings.Contains(pattern, "=") { // the parser's own way to name a zone
		return 0
	}
	spec, err := cronParser.Parse(pattern)
	if err != nil {
		return 0
	}
	return unixNano(spec.Next(time.Unix(0, now).In(zone)))
}

func isCron(pattern []byte) bool {
	return !bytes.HasPrefix(pattern, []byte("@at ")) && !bytes.HasPrefix(pattern, []byte("@every "))
}

// Scheduling is what a publish asks of the scheduler. The subjects are nil
// unless named; the server must check the publisher's rights to them.
type Scheduling struct {
	Target  []byte // will be published to
	Source  []byte // will be read
	Cancels []byte // will lose its schedule
}

// ReadScheduling checks, before a publish is proposed, the part of its header that Apply cannot: the time zone.
func ReadScheduling(header []byte) (Scheduling, *jsapi.Error) {
	var h directives
	if h.read(header); h.schedule == nil {
		return Scheduling{Cancels: h.scheduler}, nil
	}
	if _, err := time.LoadLocation(string(h.zone)); err != nil {
		return Scheduling{}, jsapi.ErrScheduleTimeZone
	}
	return Scheduling{Target: h.target, Source: h.source}, nil
}

func (s *State) captures(name []byte) bool {
	return subject.ValidLiteral(name) &&
		slices.ContainsFunc(s.config.Subjects, func(pattern string) bool { return subject.Match(pattern, name) })
}

// readSchedule notes that m is a schedule, or that it cancels one.
func (s *State) readSchedule(m *incoming, h *directives) *jsapi.Error {
	cancels := h.scheduler != nil || h.scheduleNext != nil
	switch {
	case h.schedule == nil && !cancels:
		return nil
	case !s.config.AllowMsgSchedules:
		return jsapi.ErrSchedulesDisabled
	case cancels:
		return s.readCancel(m, h)
	}
	at := nextFiring(string(h.schedule), time.UTC, s.now)
	switch {
	case at == 0, h.zone != nil && !isCron(h.schedule):
		return jsapi.ErrSchedulePattern
	case !s.captures(h.target) || bytes.Equal(h.target, m.subject):
		return jsapi.ErrScheduleTarget
	case h.source != nil && (!s.captures(h.source) || bytes.Equal(h.source, m.subject) || bytes.Equal(h.source, h.target)):
		return jsapi.ErrScheduleSource
	case h.rollup != nil && !bytes.EqualFold(h.rollup, []byte("sub")), h.targetRollup != nil && string(h.targetRollup) != "sub":
		return jsapi.ErrScheduleRollup
	}
	if h.targetTTL != nil {
		if _, ok := parseTTL(h.targetTTL); !ok {
			return jsapi.ErrScheduleTTL
		}
		if !s.config.AllowMsgTTL {
			return jsapi.ErrTTLDisabled
		}
	}
	if m.firesAt, m.rollup = at, rollupSubject; h.zone != nil {
		m.firesAt = unplanned
	}
	if h.rollup == nil {
		m.header = withField(m.header, "Nats-Rollup", "sub")
	}
	return nil
}

func (s *State) readCancel(m *incoming, h *directives) *jsapi.Error {
	// A subject whose last message is no schedule is refused, or this would be a purge for anyone who can publish.
	last, ok := s.msgs.Get(s.LastOn(h.scheduler))
	if h.schedule != nil || string(h.scheduleNext) != "purge" || !subject.ValidLiteral(h.scheduler) ||
		bytes.Equal(h.scheduler, m.subject) || ok && last.Mark(index.Value) <= 0 {
		return jsapi.ErrScheduler
	}
	if ok {
		m.cancels = last.Seq()
	}
	return nil
}

// Due is a schedule and the time at which it is to fire.
type Due struct {
	Seq uint64
	At  int64
}

// DueSchedules returns up to limit of the schedules whose time has come by now,
// earliest first, and the time of the first that it left out, or 0.
func (s *State) DueSchedules(now int64, limit int) (due []Due, next int64) {
	if s.config == nil || s.config.Sealed {
		return nil, 0
	}
	var held []flat.Timer
	for {
		m, at := s.schedules.first(&s.msgs)
		if next = at; at == 0 || at > now || len(due) == limit {
			break
		}
		if d := (Due{m.Seq(), at}); len(due) == 0 || due[len(due)-1] != d {
			due, held = append(due, d), append(held, s.schedules.heap[0])
		}
		s.schedules.heap.Pop()
	}
	for _, t := range held {
		s.schedules.heap.Push(t)
	}
	return due, next
}

// Fire fires a schedule, unless it has gone or fired since it was found due.
// schedule is its stored message; sample is the last on its source subject, or nil.
func (b *Batch) Fire(due Due, schedule, sample *Message, now int64) {
	var h directives
	h.read(schedule.Header)
	var next int64
	if zone, err := time.LoadLocation(string(h.zone)); err == nil {
		// Counting from the time that was due keeps an interval from drifting. Firings that were missed are not made up.
		if next = nextFiring(string(h.schedule), zone, due.At); next <= now {
			next = nextFiring(string(h.schedule), zone, now)
		}
	}
	if next == 0 || due.At == unplanned {
		b.add(OpFire, due.Seq, uint64(due.At), uint64(next), 0)
		return
	}
	nextText := timeOf(next).Format(time.RFC3339)
	if bytes.HasPrefix(h.schedule, []byte("@at ")) {
		next, nextText = 0, "purge"
	}
	if sample == nil {
		sample = schedule
	}
	passesOn := func(name string) bool {
		return name != "Nats-Msg-Id" && name != "Nats-TTL" && name != "Nats-Rollup" &&
			!strings.HasPrefix(name, "Nats-Schedule") && !strings.HasPrefix(name, "Nats-Expected-") && !strings.HasPrefix(name, "Nats-Batch-")
	}
	b.add(OpFire, due.Seq, uint64(due.At), uint64(next), 1)
	b.message(h.target, rewrite(sample.Header, passesOn,
		"Nats-Scheduler", string(schedule.Subject), "Nats-Schedule-Next", nextText,
		"Nats-TTL", string(h.targetTTL), "Nats-Rollup", string(h.targetRollup),
	), sample.Payload)
}

// fire stores m, if there is one, and then sets the schedule's next time.
// Without one, a schedule that fired goes, and one that could not stays, stopped.
func (s *State) fire(due Due, next int64, m *incoming, out *Outcome) {
	schedule, ok := s.msgs.Get(due.Seq)
	if !ok || !s.config.AllowMsgSchedules || s.config.Sealed || !pendingTime(due.At) || schedule.Mark(index.Value) != due.At {
		out.Duplicate = true
		return
	}
	if m != nil {
		var h directives
		h.read(m.header)
		s.readCopied(m, &h)
		if out.Seq, out.Err = s.store(m, s.lastSeq+1, s.nextTime()); out.Err != nil {
			next = after(s.now, fireRetry)
		}
	}
	switch schedule, ok = s.msgs.Get(due.Seq); {
	case !ok: // the new message pushed it out
	case next > 0:
		s.schedules.set(&s.msgs, schedule, next)
	case m == nil:
		s.schedules.set(&s.msgs, schedule, never)
	default:
		s.remove(schedule)
	}
}
