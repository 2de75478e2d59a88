package access

import (
	"cmp"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
)

// MayConsume judges a consumer of a stream that holds those subjects; after is as for [Caller.Reader].
// If the server will send messages on for it, the caller is noted as its Creator.
func (c Caller) MayConsume(stream string, after int, holds []string, config *jsapi.ConsumerConfig) *jsapi.Error {
	refusal := c.Reader(stream, after).MayRead(holds, config.Filters())
	if config.IsPush() {
		refusal = cmp.Or(refusal, c.MayDeliverTo(config.DeliverSubject, config.DeliverGroup))
	}
	if to := config.Queue().DeadLetter; to != "" {
		refusal = cmp.Or(refusal, c.mayDeadLetterTo(to))
	}
	if config.SendsUnasked() {
		config.Creator = c.Asker(after, holds)
	}
	return refusal
}

// MayDeliverTo judges a push consumer's deliver subject. Ordinary users cannot
// publish to their own inboxes, so an inbox that the caller may listen on is enough.
func (c Caller) MayDeliverTo(deliver, queue string) *jsapi.Error {
	verdict := c.Policy.Write(deliver)
	if verdict.Allowed || strings.HasPrefix(deliver, "_INBOX") && c.Policy.Subscribe(deliver, queue).Allowed {
		return nil
	}
	return jsapi.ErrPermission.Withf("delivering to %q: %v", deliver, verdict)
}
