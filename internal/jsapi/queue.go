package jsapi

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/subject"
)

// The keys of a consumer's metadata that make it a work queue.
const (
	DeadLetterKey = "dotbus.dead_letter"
	OrderByKey    = "dotbus.order_by"
	PrefetchKey   = "dotbus.prefetch"
	RequeueKey    = "dotbus.requeue_on_disconnect"
	RetryDelayKey = "dotbus.retry_delay"
)

var queueKeys = []string{DeadLetterKey, OrderByKey, PrefetchKey, RequeueKey, RetryDelayKey}

// maxKeyPosition is the last token that a key may be made of.
const maxKeyPosition = 255

// QueueSettings is what a consumer's metadata asks for. The zero value asks for nothing.
type QueueSettings struct {
	// DeadLetter is the subject on which messages that are given up on are stored.
	DeadLetter string
	// Ordered allows one unacknowledged message for each key. The key is the
	// subject's tokens at KeyTokens, which rise from 1, or with none the whole subject.
	Ordered   bool
	KeyTokens []int
	// Prefetch bounds the unacknowledged messages of one connection.
	Prefetch int
	// Requeue takes a connection's messages back when it closes.
	Requeue bool
	// RetryDelay is the delay of a nak that names none.
	RetryDelay time.Duration
}

// Any reports whether any setting is on.
func (q *QueueSettings) Any() bool {
	return q.DeadLetter != "" || q.Ordered || q.Prefetch > 0 || q.Requeue || q.RetryDelay > 0
}

// SameKeys reports whether two settings give every subject the same key.
func (q *QueueSettings) SameKeys(other *QueueSettings) bool {
	return q.Ordered == other.Ordered && slices.Equal(q.KeyTokens, other.KeyTokens)
}

// Queue returns the settings of a resolved consumer.
func (c *ConsumerConfig) Queue() QueueSettings { return c.readQueue(new(verdict)) }

func (c *ConsumerConfig) readQueue(v *verdict) (q QueueSettings) {
	read := func(key, want string, parse func(text string) bool) {
		if text, set := c.Metadata[key]; set {
			v.refusef(!parse(strings.TrimSpace(text)), ErrConsumerCreate, "metadata key %q must be %s, not %.80q", key, want, text)
		}
	}
	read(DeadLetterKey, "a subject without wildcards", func(text string) bool {
		q.DeadLetter = text
		return subject.ValidLiteral(text)
	})
	read(OrderByKey, `"subject", or token positions from 1 such as "2" or "1,3"`, func(text string) bool {
		if !strings.EqualFold(text, "subject") {
			if q.KeyTokens = parsePositions(text); q.KeyTokens == nil {
				return false
			}
		}
		q.Ordered = true
		return true
	})
	read(PrefetchKey, "a whole number from 1", func(text string) bool {
		n, err := strconv.ParseUint(text, 10, 31)
		q.Prefetch = int(n)
		return err == nil && n > 0
	})
	read(RequeueKey, "true or false", func(text string) bool {
		q.Requeue = strings.EqualFold(text, "true")
		return q.Requeue || strings.EqualFold(text, "false")
	})
	read(RetryDelayKey, `a duration such as "30s"`, func(text string) bool {
		q.RetryDelay, _ = time.ParseDuration(text) // zero if it is none
		return q.RetryDelay > 0
	})
	return q
}

// parsePositions returns a list of token positions in order, or nil if it is not one.
func parsePositions(text string) (positions []int) {
	for field := range strings.SplitSeq(text, ",") {
		n, err := strconv.Atoi(strings.TrimSpace(field))
		if err != nil || n < 1 || n > maxKeyPosition || slices.Contains(positions, n) {
			return nil
		}
		positions = append(positions, n)
	}
	slices.Sort(positions)
	return positions
}

func (c *ConsumerConfig) checkQueue(v *verdict) {
	key, unknown := c.Metadata.unknownSetting(queueKeys...)
	v.refusef(unknown, ErrConsumerCreate, "metadata key %q is not a consumer setting; those are %s", key, strings.Join(queueKeys, ", "))
	q := c.readQueue(v)
	needs := func(key string, on, has bool, what string) {
		v.refusef(on && c.AckPolicy != AckExplicit, ErrConsumerCreate, "metadata key %q needs the explicit ack policy", key)
		v.refusef(on && !has, ErrConsumerCreate, "metadata key %q needs %s", key, what)
	}
	const pull = "a pull consumer, since a push consumer does not know which connection gets a message"
	needs(DeadLetterKey, q.DeadLetter != "", c.Durable != "", "a durable consumer")
	needs(OrderByKey, q.Ordered, c.DeliverPolicy != DeliverLastPerSubject, "a deliver policy other than last_per_subject")
	needs(PrefetchKey, q.Prefetch > 0, !c.IsPush(), pull)
	needs(RequeueKey, q.Requeue, !c.IsPush(), pull)
	needs(RetryDelayKey, q.RetryDelay > 0, true, "")
}
