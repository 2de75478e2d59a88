package bridge

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// NewJetStream returns a client that is fit for [Store].
func NewJetStream(nc *nats.Conn, timeout time.Duration) (jetstream.JetStream, error) {
	return jetstream.New(nc, jetstream.WithDefaultTimeout(timeout), jetstream.WithPublishAsyncTimeout(timeout),
		jetstream.WithPublishAsyncMaxPending(1<<20)) // a batch is bound enough
}

// Store publishes messages to streams, all at once and in order. It returns why each was not stored, or nil if it was.
func Store(ctx context.Context, js jetstream.JetStream, messages []*nats.Msg) []error {
	return startStoring(js, messages).wait(ctx)
}

// storing is a [Store] that has not been waited for.
type storing struct {
	futures []jetstream.PubAckFuture
	errs    []error
}

func startStoring(js jetstream.JetStream, messages []*nats.Msg) storing {
	s := storing{make([]jetstream.PubAckFuture, len(messages)), make([]error, len(messages))}
	for i, m := range messages {
		s.futures[i], s.errs[i] = js.PublishMsgAsync(m)
	}
	return s
}

func (s storing) wait(ctx context.Context) []error {
	errs := s.errs
	for i, future := range s.futures {
		if errs[i] == nil {
			select {
			case <-future.Ok():
			case errs[i] = <-future.Err():
			case <-ctx.Done():
				errs[i] = context.Cause(ctx)
			}
		}
	}
	return errs
}

// errStoreFailed is the API's code for a stream that has no room.
const errStoreFailed = 10077

// turnedDown reports whether dotbus has turned down this message, and may well take the next.
func turnedDown(err error) bool {
	answer, answered := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, nats.ErrMaxPayload) ||
		answered && (answer.Code == http.StatusBadRequest || answer.ErrorCode == errStoreFailed && strings.HasPrefix(answer.Description, "maximum"))
}
