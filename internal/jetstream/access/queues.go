package access

import "github.com/dotbus/dotbus/internal/jsapi"

// mayDeadLetterTo judges a consumer's dead-letter subject, on which the server will store for the caller.
func (c Caller) mayDeadLetterTo(subject string) *jsapi.Error {
	if verdict := c.Policy.Write(subject); !verdict.Allowed {
		return jsapi.ErrPermission.Withf("sending dead letters to %q: %v", subject, verdict)
	}
	return nil
}

// MayRetryFor judges giving a dead letter back to a consumer. It takes the right to retry that consumer's own messages.
func (c Caller) MayRetryFor(stream, consumer string) *jsapi.Error {
	verdict := c.Policy.Write(jsapi.DotbusPrefix + "DEAD.RETRY." + stream + "." + consumer)
	if like := c.Policy.Write("$JS.API.CONSUMER.RESET." + stream + "." + consumer); like.Denied() {
		verdict = like
	}
	if !verdict.Allowed {
		return jsapi.ErrPermission.Withf("retrying for consumer %s of stream %s: %v", consumer, stream, verdict)
	}
	return nil
}

// MayDeadLetterTo judges the subject again, by the asker's present rights. What a user leaves behind goes on.
func (s *Standing) MayDeadLetterTo(users Users, subject string) *jsapi.Error {
	if s.Asker == nil {
		return nil
	}
	if policy, found := users.PolicyOf(s.Asker.User); found {
		return Caller{Policy: policy}.mayDeadLetterTo(subject)
	}
	return nil
}
