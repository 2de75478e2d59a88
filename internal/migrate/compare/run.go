package compare

import (
	"context"
	"fmt"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

// Stage is how far a comparison has come.
type Stage int

// The stages, in order.
const (
	WarmingUp Stage = iota
	Comparing
	Settling // waiting for the counterparts of the last messages
)

// Comparison is a run over live sources.
type Comparison struct {
	Sources [2]Source
	Reader  *Reader
	Limits  Limits
	// For is how long to compare after the warm-up. If it is 0, only Stop ends that.
	For  time.Duration
	Stop <-chan struct{}
	// Progress is called at each new stage, and every second.
	Progress func(Stage, Report)
}

const tick = 50 * time.Millisecond

// Run compares until the end, and fails if a source is lost. The sources on dotbus go on until the caller closes
// the connections, of which conn may be nil if no source is on RabbitMQ.
func (c *Comparison) Run(ctx context.Context, js jetstream.JetStream, conn *amqp.Connection) (Report, error) {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	type timed struct {
		Message
		at time.Time
	}
	arrivals := make(chan timed, prefetch)
	for _, side := range []Side{New, Old} {
		emit := func(h heard) {
			m := Message{Side: side, Subject: h.subject, Repeat: h.header.Get(route.RepeatHeader) != ""}
			m.ID, m.Content = c.Reader.Read(h.header, h.body)
			select {
			case arrivals <- timed{m, h.at}:
			case <-ctx.Done():
			}
		}
		var err error
		if source := c.Sources[side]; source.OnRabbit() {
			queue := route.Prefix + ".compare." + nuid.Next()
			defer remove(conn, queue)
			err = source.listenOnRabbit(conn, queue, emit, fail)
		} else {
			err = source.listenOnDotbus(ctx, js, emit)
		}
		if err != nil {
			return Report{}, fmt.Errorf("%s: %w", c.Sources[side], err)
		}
	}

	matcher, start, ticker := NewMatcher(c.Limits), time.Now(), time.NewTicker(tick)
	defer ticker.Stop()
	var now, shown time.Duration
	stage, stop := WarmingUp, c.Stop
	enter := func(next Stage) {
		if stage, shown = next, now; stage == Settling {
			matcher.Close()
		}
		c.Progress(stage, matcher.Report())
	}
	for enter(WarmingUp); ; {
		select {
		case a := <-arrivals:
			now = max(now, a.at.Sub(start))
			matcher.Add(a.Message, now)
		case <-stop:
			stop = nil
			enter(Settling)
		case <-ctx.Done():
			return Report{}, context.Cause(ctx)
		case <-ticker.C:
			if len(arrivals) == 0 { // or time would pass for a message whose counterpart is here
				now = time.Since(start)
				matcher.Advance(now)
			}
			switch {
			case stage == WarmingUp && now >= c.Limits.WarmUp:
				enter(Comparing)
			case stage == Comparing && c.For > 0 && now >= c.Limits.WarmUp+c.For:
				enter(Settling)
			case stage == Settling && matcher.Report().Waiting == 0:
				return matcher.Report(), nil
			case now-shown >= time.Second:
				enter(stage)
			}
		}
	}
}
