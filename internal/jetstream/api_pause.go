package jetstream

import (
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

type pauseRequest struct {
	Until time.Time `json:"pause_until"`
}

type pauseReply struct {
	Paused    bool          `json:"paused"`
	Until     time.Time     `json:"pause_until"`
	Remaining time.Duration `json:"pause_remaining,omitempty"`
}

// pauseConsumer stops a consumer's deliveries until a time. No time, or one that is past, resumes them.
func pauseConsumer(r *request, in *pauseRequest) (pauseReply, *jsapi.Error) {
	if err := jsapi.CheckTime("pause_until", &in.Until); err != nil {
		return pauseReply{}, err
	}
	c, err := r.shell()
	if err != nil {
		return pauseReply{}, err
	}
	outcome := r.host.command(c.id.Local(), func(b *stream.Batch) { b.PauseConsumer(c.id, in.Until) })
	remaining := max(time.Until(in.Until), 0)
	return pauseReply{Paused: remaining > 0, Until: in.Until.UTC(), Remaining: remaining}, outcome.Err
}

// notifyPause tells that a pause began, changed or ended. It needs the state lock.
func (h *hosted) notifyPause(sc *stream.Consumer) {
	h.notify("CONSUMER.PAUSE", "consumer_pause", sc.Name(), advisory{Paused: new(sc.Paused()), PauseUntil: sc.Config().PauseUntil})
}

type resetRequest struct {
	Seq uint64 `json:"seq"`
}

type resetReply struct {
	*jsapi.ConsumerInfo
	Seq uint64 `json:"reset_seq"`
}

// resetConsumer starts a consumer again at a sequence, or after its ack floor.
func resetConsumer(r *request, in *resetRequest) (resetReply, *jsapi.Error) {
	c, err := r.shell()
	if err != nil {
		return resetReply{}, err
	}
	outcome := r.host.command(c.id.Local(), func(b *stream.Batch) { b.ResetConsumer(c.id, in.Seq) })
	if outcome.Err != nil {
		return resetReply{}, outcome.Err
	}
	info, err := r.host.describeConsumer(r.consumer)
	return resetReply{info, outcome.Seq}, err
}
