package translate

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// The types of queue.
const (
	classic = "classic"
	quorum  = "quorum"
	stream  = "stream"
)

const (
	consumerTimeout = 30 * time.Minute // RabbitMQ's default
	shortestAge     = 100 * time.Millisecond
	replicated      = 3
)

// tuning is about how RabbitMQ stores a queue, and changes nothing that a client sees.
var tuning = []string{
	"queue-mode", "queue-version", "queue-master-locator", "queue-leader-locator", "max-in-memory-length", "max-in-memory-bytes",
	"quorum-initial-group-size", "quorum-target-group-size", "target-group-size", "initial-cluster-size", "dead-letter-strategy",
	"stream-max-segment-size-bytes", "stream-filter-size-bytes", "ha-sync-mode", "ha-sync-batch-size", "ha-promote-on-shutdown", "ha-promote-on-failure",
}

// limits are what a stream holds for all its consumers alike. The zero value keeps every message until it is acknowledged.
type limits struct {
	log               bool // acknowledged messages stay
	maxAge            time.Duration
	maxMsgs, maxBytes int64
	discardNew        bool
}

// settings is what a queue's arguments ask for.
type settings struct {
	limits
	delivery plan.Delivery
	replicas int
	rpc      bool
	dead     *deadLettering
}

type deadLettering struct {
	exchange, key string
	rekeyed       bool
	ttl           time.Duration
	expires       bool // messages are dead-lettered after ttl
	overflows     bool // and when the queue is full
}

func (v *vhost) readExchange(x *exchange) {
	x.routesAs = x.Type
	x.Alternate, _ = x.text("alternate-exchange")
	if x.Type == "x-delayed-message" {
		wrapped, _ := x.text("x-delayed-type")
		x.routesAs = cmp.Or(wrapped, plan.Direct)
		x.caveat(plan.Untranslatable, "Exchange %s delays messages, and its subjects do not. In place of x-delay, publish a schedule (Nats-Schedule: @at TIME) or nak with a delay.", x.Name)
	}
	if strings.HasPrefix(x.Name, "amq.rabbitmq.") {
		x.caveat(plan.Untranslatable, "RabbitMQ itself publishes to %s. Use the server's log, system events and traces.", x.Name)
	}
	if x.Internal {
		x.exact("It is internal, so it has no subjects: its bindings are joined to those that lead to it.")
	}
	if x.AutoDelete {
		x.approximate("It is auto-delete. Its subjects stay in their stream.")
	}
	switch byHeader := x.has("hash-header", "hash-property"); {
	case x.spreads() && byHeader:
		x.untranslatable("It hashes a header or property. Put that value in the subject, and set order_by to its token to keep each key's order.")
	case x.spreads() && x.Type != "x-random":
		x.routesAs = byKey
	}
	x.mentionTheRest()
}

// byKey stands for the types that spread messages by a hash of their key.
const byKey = "by key"

// spreads reports whether each message takes only one of the bindings.
func (x *exchange) spreads() bool {
	return x.Type == plan.ConsistentHash || x.Type == "x-modulus-hash" || x.Type == "x-random"
}

var looksLikeRPC = regexp.MustCompile(`(?i)(^|[^a-z])rpc($|[^a-z])`)

func (v *vhost) readQueue(q *queue) {
	if q.rpc = v.RPC != nil && v.RPC.MatchString(q.name); q.rpc {
		q.approximate("Requests go to a queue group and are not stored: with no worker running, the caller is told at once. Its arguments and policies do not apply.")
		return
	} else if looksLikeRPC.MatchString(q.name) {
		q.approximate("Its name suggests requests. If so, plan again with --rpc, since a stream would answer each request before a worker could.")
	}
	if q.kind != classic && q.kind != quorum && q.kind != stream {
		q.approximate("Its type, %s, is unknown. It is planned as a classic queue.", q.kind)
	}
	if q.kind == stream {
		q.readStream()
	} else {
		q.readDelivery()
		q.readLimits()
	}
	if mirrored := q.has("x-ha-mode", "x-ha-params"); mirrored || q.kind == quorum || q.kind == stream {
		q.replicas = replicated
	}
	var tuned []string
	for _, key := range tuning {
		if q.has("x-" + key) {
			tuned = append(tuned, key)
		}
	}
	if len(tuned) > 0 {
		q.exact("Left out, as tuning of RabbitMQ's storage: %s.", strings.Join(tuned, ", "))
	}
	q.mentionTheRest()
}

func (q *queue) readStream() {
	q.log, q.maxAge = true, q.age("x-max-age")
	q.maxBytes, _ = q.count("x-max-length-bytes")
	q.approximate("It keeps acknowledged messages, and one consumer is planned. Give each further reader a consumer of its own, with a deliver policy in place of x-stream-offset.")
}

func (q *queue) readDelivery() {
	timeout, _ := q.milliseconds("x-consumer-timeout")
	q.delivery.AckWait = cmp.Or(timeout, consumerTimeout)
	if exchange, set := q.text("x-dead-letter-exchange"); set {
		q.dead = &deadLettering{exchange: exchange}
		q.dead.key, q.dead.rekeyed = q.text("x-dead-letter-routing-key")
	}
	if q.kind == quorum {
		limit, set := q.integer("x-delivery-limit")
		if !set && q.t.major >= 4 {
			limit, set = 20, true // the default since 4.0
		}
		if set && limit >= 0 {
			q.delivery.MaxDeliver = int(min(limit, math.MaxInt32-1)) + 1 // the limit counts redeliveries
		}
		if q.delivery.MaxDeliver > 0 && q.dead == nil {
			q.approximate("A message that fails %d times is kept, where RabbitMQ drops it. 'dotbus dead' lists, retries and drops those.", q.delivery.MaxDeliver)
		}
	}
	if s, set := q.take("x-single-active-consumer"); set && strings.EqualFold(fmt.Sprint(s.value), "true") {
		q.delivery.SingleActive = true
		q.approximate("One worker is pinned, and pulls must name the priority group %q. Another takes over after two minutes without a pull.", plan.ActiveGroup)
	}
	if q.has("x-max-priority") {
		q.untranslatable("Messages come in order, whatever their priority. Give each level a subject and a consumer, and read the higher ones first.")
	}
	if q.has("x-expires") || q.transient {
		q.approximate("RabbitMQ deletes it when it is unused or at a restart. The consumer stays and collects messages: set expires in the plan, or subscribe to its filters instead.")
	}
}

func (q *queue) readLimits() {
	if ttl, set := q.milliseconds("x-message-ttl"); set && q.dead != nil {
		q.dead.ttl, q.dead.expires = ttl, true
	} else if set {
		q.maxAge = max(ttl, shortestAge)
		q.approximate("Its TTL becomes the stream's max_age, which is at least 100ms and also removes a message that a worker holds.")
	}
	at := q.values["x-overflow"].at
	overflow, _ := q.text("x-overflow")
	if q.discardNew = overflow == "reject-publish" || overflow == "reject-publish-dlx"; !q.discardNew && overflow != "" && overflow != "drop-head" {
		q.t.fail(at, "%s: x-overflow must be drop-head, reject-publish or reject-publish-dlx", q.of)
	}
	msgs, byCount := q.count("x-max-length")
	bytes, bySize := q.count("x-max-length-bytes")
	if byCount && msgs == 0 || bySize && bytes == 0 {
		q.untranslatable("A stream cannot have a length of 0, so that limit is not set. To take only what a worker is there for, subscribe to the filters.")
	}
	if q.maxMsgs, q.maxBytes = msgs, bytes; msgs == 0 && bytes == 0 {
		q.discardNew = false
		return
	}
	q.approximate("Its length limit is the stream's, which also counts unacknowledged messages, and in bytes their subjects and headers.")
	if q.dead != nil && overflow != "reject-publish" {
		q.discardNew, q.dead.overflows = true, true
		q.untranslatable("A full stream dead-letters nothing, so it refuses new messages and loses none. To drop the oldest, set discard: old.")
	}
}
