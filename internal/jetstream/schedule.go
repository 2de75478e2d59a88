package jetstream

import (
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// One turn of the scheduler fires at most this much, and waits for it to be applied.
const (
	firingsPerTurn = 1024
	bytesPerTurn   = 4 << 20
)

// scheduler fires a stream's scheduled messages on its leader. The state lock guards it.
type scheduler struct {
	h      *hosted
	alarm  alarm
	firing bool
	rest   time.Time // no turn starts before it
}

// maySchedule refuses a schedule that would publish, read or cancel what its publisher may not.
func (h *hosted) maySchedule(setup *setup, m *broker.Message) *jsapi.Error {
	if !setup.Config.AllowMsgSchedules {
		return nil
	}
	wants, err := stream.ReadScheduling(m.Header)
	if err != nil || wants.Target == nil && wants.Cancels == nil {
		return err
	}
	if m.Origin.Internal || m.Origin.Account != h.bus() {
		return jsapi.ErrPermission.Withf("scheduling through an import or a republish, which grant one subject only")
	}
	policy := m.Origin.Policy
	for _, name := range [][]byte{wants.Target, wants.Cancels} {
		if verdict := policy.Publish(name); name != nil && !verdict.Allowed {
			return jsapi.ErrPermission.Withf("scheduling on %q: %v", name, verdict)
		}
	}
	if verdict := policy.Receive(wants.Source, ""); wants.Source != nil && !verdict.Allowed {
		return jsapi.ErrPermission.Withf("sampling %q: %v", wants.Source, verdict)
	}
	return nil
}

// plan sets the alarm for the first schedule.
func (s *scheduler) plan(st *stream.State, now time.Time) {
	var deadline time.Time
	if _, next := st.DueSchedules(0, 0); next != 0 && !s.firing {
		if deadline = time.Unix(0, next); deadline.Before(s.rest) {
			deadline = s.rest
		}
	}
	s.alarm.set(deadline, now, s)
}

func (s *scheduler) ring() { s.h.service.workers.start(s.turn) }

func (s *scheduler) turn() {
	h := s.h
	st := h.lock()
	if s.firing || !h.serving.Load() {
		h.unlock()
		return
	}
	due, _ := st.DueSchedules(time.Now().UnixNano(), firingsPerTurn)
	s.firing = true
	h.unlock()

	failed, size := false, 0
	for _, d := range due {
		n, err := h.fire(d)
		if failed, size = failed || err != nil, size+n; size > bytesPerTurn {
			break
		}
	}
	if len(due) > 0 && h.commit((*stream.Batch).Tick).Err != nil {
		failed = true
	}

	st = h.lock()
	defer h.unlock()
	now := time.Now()
	if s.firing = false; failed {
		s.rest = now.Add(retryDelay)
	}
	if h.serving.Load() {
		s.plan(st, now)
	}
}

// fire adds one firing to the open batch, and returns the size of its message.
func (h *hosted) fire(due stream.Due) (int, *jsapi.Error) {
	schedule, err := h.readWhole(nil, atSeq(due.Seq))
	if err != nil {
		return 0, err
	}
	sample := schedule
	if wants, _ := stream.ReadScheduling(schedule.Header); wants.Source != nil {
		last, err := h.readWhole(nil, &jsapi.MsgGetRequest{LastFor: string(wants.Source)})
		if err == nil {
			sample = last
		} else if !err.Is(jsapi.ErrMsgNotFound) {
			return 0, err
		}
	}
	size := len(sample.Subject) + len(sample.Header) + len(sample.Payload)
	b, _, err := h.beginStoring(h.setup.Load(), size)
	if err != nil {
		return 0, err
	}
	b.Fire(due, &schedule.Message, &sample.Message, time.Now().UnixNano())
	h.group.End()
	return size, nil
}
