package jsapi

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/subject"
)

const (
	defaultAckWait           = 30 * time.Second
	defaultMaxAckPending     = 1000
	defaultMaxWaiting        = 512
	defaultInactiveThreshold = 5 * time.Second
	defaultPinTimeout        = 2 * time.Minute
	flowAckHeartbeat         = time.Second
)

var groupName = regexp.MustCompile(`^[a-zA-Z0-9/_=-]{1,16}$`)

// Resolve fills in defaults and checks every rule that needs no other
// consumer. The limits are the tighter of the server's and the account's.
// Name stays empty if the request named no consumer.
func (c *ConsumerConfig) Resolve(stream *StreamConfig, limits ServerLimits, pedantic bool) *Error {
	v := &verdict{pedantic: pedantic}
	c.Name = cmp.Or(c.Name, c.Durable)
	if c.Name != "" {
		v.err = CheckConsumerName(c.Name)
	}
	v.refuse(c.Durable != "" && c.Durable != c.Name, ErrDurableAndNameDiffer)
	v.err = cmp.Or(v.err, CheckTime("opt_start_time", c.OptStartTime), CheckTime("pause_until", c.PauseUntil))
	c.fillDefaults(v, stream.ConsumerLimits, limits)
	c.checkSubjectSizes(v)
	c.checkLimits(v, stream, limits)
	c.checkDelivery(v, stream)
	c.checkFilters(v)
	c.checkStart(v)
	c.checkPriority(v)
	c.checkRetention(v, stream)
	c.checkQueue(v)
	c.Metadata = c.Metadata.stamped(c.requiredLevel())
	return v.err
}

// unsetIfNegative treats a negative setting as left out.
func unsetIfNegative[N int | time.Duration](v *verdict, field *N, name string) {
	adjust(v, field, max(*field, 0), name+" must not be negative")
}

func (c *ConsumerConfig) fillDefaults(v *verdict, ofStream ConsumerLimits, limits ServerLimits) {
	limitOff(v, &c.MaxDeliver, "max_deliver")
	adjust(v, &c.MaxAckPending, max(c.MaxAckPending, -1), "max_ack_pending must be set to -1")
	unsetIfNegative(v, &c.MaxWaiting, "max_waiting")
	unsetIfNegative(v, &c.MaxRequestBatch, "max_batch")
	unsetIfNegative(v, &c.MaxRequestExpires, "max_expires")
	unsetIfNegative(v, &c.MaxRequestBytes, "max_bytes")
	unsetIfNegative(v, &c.Heartbeat, "idle_heartbeat")
	unsetIfNegative(v, &c.InactiveThreshold, "inactive_threshold")
	unsetIfNegative(v, &c.PriorityTimeout, "priority_timeout")
	v.refuse(c.AckWait < 0, ErrAckWaitNegative)

	if len(c.Backoff) > 0 {
		v.refuse(slices.Min(c.Backoff) < 0, ErrBackoffNegative)
		adjust(v, &c.AckWait, c.Backoff[0], "first backoff value has to equal ack_wait")
	}
	switch c.AckPolicy {
	case AckAll, AckExplicit:
		c.AckWait = cmp.Or(c.AckWait, defaultAckWait)
	case AckFlowControl:
		adjust(v, &c.FlowControl, true, "the flow_control ack policy needs flow control")
		c.Heartbeat = cmp.Or(c.Heartbeat, flowAckHeartbeat)
	case AckNone:
	}
	if c.MaxAckPending == 0 && c.AckPolicy != AckNone {
		c.MaxAckPending = defaultMaxAckPending
		if limits.MaxAckPending > 0 {
			c.MaxAckPending = min(c.MaxAckPending, limits.MaxAckPending)
		}
		if ofStream.MaxAckPending > 0 {
			adjust(v, &c.MaxAckPending, ofStream.MaxAckPending, "max_ack_pending must be set if it's configured in stream limits")
		}
	}
	if c.MaxAckPending < 0 && c.AckPolicy != AckNone {
		for _, most := range []int{limits.MaxAckPending, ofStream.MaxAckPending} {
			if most > 0 && (c.MaxAckPending < 0 || most < c.MaxAckPending) {
				adjust(v, &c.MaxAckPending, most, "max_ack_pending cannot be unlimited where a limit is configured")
			}
		}
	}
	if c.InactiveThreshold == 0 && ofStream.InactiveThreshold > 0 {
		adjust(v, &c.InactiveThreshold, ofStream.InactiveThreshold, "inactive_threshold must be set if it's configured in stream limits")
	}
	if c.Durable == "" {
		c.InactiveThreshold = cmp.Or(c.InactiveThreshold, defaultInactiveThreshold)
	}
	if !c.IsPush() {
		c.MaxWaiting = cmp.Or(c.MaxWaiting, defaultMaxWaiting)
		if c.MaxRequestBatch == 0 && limits.MaxRequestBatch > 0 {
			adjust(v, &c.MaxRequestBatch, limits.MaxRequestBatch, "max_batch must be set if it's configured in server limits")
		}
	}
	if c.PriorityPolicy == PriorityPinned {
		c.PriorityTimeout = cmp.Or(c.PriorityTimeout, defaultPinTimeout)
	}
}

func (c *ConsumerConfig) checkLimits(v *verdict, stream *StreamConfig, limits ServerLimits) {
	v.refusef(len(c.Description) > MaxDescriptionLen, ErrConsumerDescription, "%d", MaxDescriptionLen)
	v.refusef(c.Metadata.size() > MaxMetadataBytes, ErrConsumerMetadata, "%dKB", MaxMetadataBytes>>10)
	v.refuse(c.Replicas < 0, ErrReplicasNegative)
	v.refuse(c.Replicas > stream.Replicas, ErrConsumerReplicas)
	v.refuse(c.MaxDeliver > 0 && len(c.Backoff) > c.MaxDeliver, ErrBackoffTooLong)
	for _, limit := range []int{limits.MaxAckPending, stream.ConsumerLimits.MaxAckPending} {
		v.refusef(limit > 0 && c.MaxAckPending > limit, ErrMaxAckPendingLimit, "%d", limit)
	}
	v.refusef(limits.MaxRequestBatch > 0 && c.MaxRequestBatch > limits.MaxRequestBatch, ErrMaxBatchLimit, "%d", limits.MaxRequestBatch)
	longest := stream.ConsumerLimits.InactiveThreshold
	v.refusef(longest > 0 && c.InactiveThreshold > longest, ErrInactiveThresholdLimit, "%v", longest)
	_, err := parsePercent(c.SampleFrequency)
	v.refusef(err != nil, ErrSampling, "%v", err)
}

func parsePercent(text string) (uint64, error) {
	return strconv.ParseUint(cmp.Or(strings.TrimSuffix(text, "%"), "0"), 10, 31)
}

// SamplePercent is the share of acknowledgements that a resolved consumer reports as metrics.
func (c *ConsumerConfig) SamplePercent() int {
	percent, _ := parsePercent(c.SampleFrequency) // checked by Resolve
	return int(min(percent, 100))
}

func (c *ConsumerConfig) checkDelivery(v *verdict, stream *StreamConfig) {
	if c.IsPush() {
		v.refuse(subject.HasWildcard(c.DeliverSubject), ErrDeliverWildcard)
		v.refuse(!subject.ValidLiteral(c.DeliverSubject) || strings.HasPrefix(c.DeliverSubject, "$SYS."), ErrDeliverSubject)
		v.refuse(stream.Captures(c.DeliverSubject), ErrDeliverCycle)
		v.refuse(c.MaxWaiting != 0, ErrPushMaxWaiting)
		v.refuse(c.MaxAckPending > 0 && c.AckPolicy == AckNone, ErrMaxAckPendingNeedsAcks)
		v.refuse(c.Heartbeat > 0 && c.Heartbeat < shortestPeriod, ErrHeartbeatTooShort)
		v.refuse(c.FlowControl && c.Heartbeat == 0, ErrFlowControlNeedsHeartbeat)
	} else {
		v.refuse(c.AckPolicy == AckFlowControl, ErrFlowAckNeedsPush)
		v.refuse(c.RateLimit > 0, ErrPullRateLimit)
		v.refuse(c.Heartbeat > 0, ErrPullHeartbeat)
		v.refuse(c.FlowControl, ErrPullFlowControl)
		v.refuse(c.MaxRequestExpires > 0 && c.MaxRequestExpires < time.Millisecond, ErrMaxExpiresTooShort)
		v.refuse(c.Direct, ErrDirectNeedsPush)
	}
	v.refuse(c.Direct && c.Durable != "", ErrDirectNeedsEphemeral)
	v.refusef(c.Sourcing && c.AckPolicy != AckFlowControl, ErrConsumerCreate, "sourcing needs the ack policy flow_control")
	if c.AckPolicy == AckFlowControl {
		v.refuse(c.MaxAckPending <= 0, ErrFlowAckMaxPending)
		v.refuse(c.AckWait != 0, ErrFlowAckWait)
		v.refuse(c.MaxDeliver > 0, ErrFlowAckMaxDeliver)
	}
}

func (c *ConsumerConfig) checkFilters(v *verdict) {
	v.refuse(c.FilterSubject != "" && len(c.FilterSubjects) > 0, ErrFilterAndFilters)
	v.refusef(len(c.FilterSubjects) > MaxSubjects, ErrConsumerCreate, "a consumer may have at most %d filters", MaxSubjects)
	for _, filter := range c.Filters() {
		v.refuse(filter == "", ErrFilterEmpty)
		v.invalidStream(!subject.ValidPattern(filter), "invalid subject")
	}
	if v.err == nil {
		_, _, found := findPair(c.FilterSubjects, oneContainsOther)
		v.refuse(found, ErrFiltersOverlap)
	}
}

func (c *ConsumerConfig) checkStart(v *verdict) {
	policy := strings.ReplaceAll(c.DeliverPolicy.String(), "_", " ")
	expect := func(wanted, set bool, what string) {
		const opening = "consumer delivery policy is deliver %s, but optional %s is "
		v.refusef(wanted && !set, ErrDeliverPolicy, opening+"not set", policy, what)
		v.refusef(set && !wanted, ErrDeliverPolicy, opening+"also set", policy, what)
	}
	expect(c.DeliverPolicy == DeliverByStartSeq, c.OptStartSeq > 0, "start sequence")
	expect(c.DeliverPolicy == DeliverByStartTime, c.OptStartTime != nil, "start time")
	if c.DeliverPolicy == DeliverLastPerSubject {
		expect(true, len(c.Filters()) > 0, "filter subject")
	}
}

func (c *ConsumerConfig) checkPriority(v *verdict) {
	if c.PriorityPolicy == PriorityNone {
		v.refuse(len(c.PriorityGroups) > 0, ErrGroupWithoutPolicy)
		v.refuse(c.PriorityTimeout > 0, ErrPinTimeoutWithoutPolicy)
		return
	}
	v.refuse(c.IsPush(), ErrPushGroups)
	v.refuse(len(c.PriorityGroups) == 0, ErrPolicyWithoutGroup)
	for _, group := range c.PriorityGroups {
		v.refuse(group == "", ErrGroupEmpty)
		v.refuse(!groupName.MatchString(group), ErrGroupName)
	}
}

func (c *ConsumerConfig) checkRetention(v *verdict, stream *StreamConfig) {
	if stream.Retention == LimitsRetention {
		return
	}
	v.refuse(c.Direct, ErrDirectNeedsLimits)
	v.refuse(c.Replicas != 0 && c.Replicas != stream.Replicas, ErrInterestReplicas)
	if stream.Retention == WorkQueueRetention {
		v.refuse(!c.IsPush() && c.AckPolicy == AckNone, ErrWorkQueuePullAck)
		v.refuse(c.AckPolicy != AckExplicit && c.AckPolicy != AckFlowControl, ErrWorkQueueAck)
		v.refuse(c.DeliverPolicy != DeliverAll && !c.Sourcing, ErrWorkQueueDeliverAll)
	}
}

func (c *ConsumerConfig) requiredLevel() int {
	switch {
	case c.AckPolicy == AckFlowControl:
		return 4
	case c.PauseUntil != nil || c.PriorityPolicy != PriorityNone:
		return 1
	}
	return 0
}

// Equal reports whether two resolved configurations are the same.
func (c *ConsumerConfig) Equal(other *ConsumerConfig) bool { return sameJSON(c, other) }

// CheckUpdate refuses the changes from old that a consumer cannot make.
func (c *ConsumerConfig) CheckUpdate(old *ConsumerConfig) *Error {
	var v verdict
	fixed := func(changed bool, what string) { v.refusef(changed, ErrConsumerCreate, "%s can not be updated", what) }
	sameTime := c.OptStartTime == old.OptStartTime ||
		c.OptStartTime != nil && old.OptStartTime != nil && c.OptStartTime.Equal(*old.OptStartTime)
	fixed(c.DeliverPolicy != old.DeliverPolicy, "deliver policy")
	fixed(c.MemoryStorage != old.MemoryStorage, "storage type")
	fixed(c.OptStartSeq != old.OptStartSeq, "start sequence")
	fixed(!sameTime, "start time")
	fixed(c.AckPolicy != old.AckPolicy, "ack policy")
	fixed(c.ReplayPolicy != old.ReplayPolicy, "replay policy")
	fixed(c.Heartbeat != old.Heartbeat, "heart beats")
	fixed(c.FlowControl != old.FlowControl, "flow control")
	v.refusef(c.IsPush() && !old.IsPush(), ErrConsumerCreate, "can not update pull consumer to push based")
	v.refusef(!c.IsPush() && old.IsPush(), ErrConsumerCreate, "can not update push consumer to pull based")
	fixed(c.MaxWaiting != old.MaxWaiting, "max waiting")
	return v.err
}
