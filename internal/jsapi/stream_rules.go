package jsapi

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/subject"
)

const (
	defaultDuplicateWindow = 2 * time.Minute
	shortestPeriod         = 100 * time.Millisecond
)

// ServerLimits are the server's ceilings on streams and consumers; zero is none.
type ServerLimits struct {
	DuplicateWindow time.Duration
	MaxAckPending   int
	MaxRequestBatch int
}

// Resolve fills in defaults and checks every rule that needs no other stream.
// It is idempotent. Follow it with CheckCreate or CheckUpdate.
func (c *StreamConfig) Resolve(limits ServerLimits, pedantic bool) *Error {
	v := &verdict{err: CheckStreamName(c.Name), pedantic: pedantic}
	v.refusef(max(len(c.Subjects), len(c.Sources)) > MaxSubjects, ErrStreamConfig, "a stream may have at most %d subjects and as many sources", MaxSubjects)
	if c.checkSubjectSizes(v); v.err != nil {
		return v.err
	}
	c.fillDefaults(v, limits)
	c.checkLimits(v, limits)
	c.checkFeatures(v)
	c.checkSources(v)
	c.checkSubjects(v)
	c.checkRewrites(v)
	c.Metadata = c.Metadata.stamped(c.requiredLevel())
	return v.err
}

func (c *StreamConfig) fillDefaults(v *verdict, limits ServerLimits) {
	c.Replicas = cmp.Or(c.Replicas, 1)
	limitOff(v, &c.MaxMsgs, "max_msgs")
	limitOff(v, &c.MaxMsgsPerSubject, "max_msgs_per_subject")
	limitOff(v, &c.MaxBytes, "max_bytes")
	limitOff(v, &c.MaxMsgSize, "max_msg_size")
	limitOff(v, &c.MaxConsumers, "max_consumers")

	copies := c.Mirror != nil || len(c.Sources) > 0
	if len(c.Subjects) == 0 && !copies {
		c.Subjects = []string{c.Name}
	}
	if c.DuplicateWindow == 0 && !copies {
		c.DuplicateWindow = defaultDuplicateWindow
		if limits.DuplicateWindow > 0 {
			adjust(v, &c.DuplicateWindow, min(c.DuplicateWindow, limits.DuplicateWindow), "duplicate window limits are higher than current limits")
		}
		if c.MaxAge > 0 {
			adjust(v, &c.DuplicateWindow, min(c.DuplicateWindow, c.MaxAge), "duplicate window cannot be bigger than max age")
		}
	}
	if p := c.Placement; p != nil && p.Cluster == "" && len(p.Tags) == 0 && p.Preferred == "" {
		c.Placement = nil
	}
	if c.Republish != nil {
		c.Republish.Source = cmp.Or(c.Republish.Source, ">")
	}
	if c.SubjectDeleteMarkerTTL > 0 {
		adjust(v, &c.AllowMsgTTL, true, "subject delete markers need message TTLs")
	}
	if c.SubjectDeleteMarkerTTL > 0 || c.AllowMsgSchedules {
		const why = "delete markers and schedules need roll-ups and purges"
		adjust(v, &c.AllowRollup, true, why)
		adjust(v, &c.DenyPurge, false, why)
	}
	if c.Sealed {
		c.MaxAge, c.Discard, c.DenyDelete, c.DenyPurge, c.AllowRollup = 0, DiscardNew, true, true, false
	}
}

func (v *verdict) invalidStream(when bool, why string) { v.refusef(when, ErrStreamConfig, "%s", why) }

func (c *StreamConfig) checkLimits(v *verdict, limits ServerLimits) {
	v.refusef(len(c.Description) > MaxDescriptionLen, ErrStreamConfig, "stream description is too long, maximum allowed is %d", MaxDescriptionLen)
	v.refusef(c.Metadata.size() > MaxMetadataBytes, ErrStreamConfig, "stream metadata exceeds maximum size of %d bytes", MaxMetadataBytes)
	key, unknown := c.Metadata.unknownSetting()
	v.refusef(unknown, ErrStreamConfig, "metadata key %q is not a stream setting", key)
	v.refuse(c.Replicas < 0, ErrReplicasNegative)
	v.refusef(c.Replicas > MaxReplicas, ErrStreamConfig, "maximum replicas is %d", MaxReplicas)
	v.invalidStream(c.Placement != nil && c.Placement.Preferred != "", "preferred server not permitted in placement")
	v.invalidStream(c.FirstSeq >= 1<<63, "first sequence must be below 2^63")

	v.invalidStream(c.MaxAge < 0, "max age can not be negative")
	v.invalidStream(c.MaxAge > 0 && c.MaxAge < shortestPeriod, "max age needs to be >= 100ms")
	v.invalidStream(c.DuplicateWindow < 0, "duplicates window can not be negative")
	v.invalidStream(c.MaxAge > 0 && c.DuplicateWindow > c.MaxAge, "duplicates window can not be larger then max age")
	v.refusef(limits.DuplicateWindow > 0 && c.DuplicateWindow > limits.DuplicateWindow, ErrStreamConfig,
		"duplicates window can not be larger then server limit of %v", limits.DuplicateWindow)
	v.invalidStream(c.DuplicateWindow > 0 && c.DuplicateWindow < shortestPeriod, "duplicates window needs to be >= 100ms")

	v.invalidStream(c.DiscardNewPerSubject && c.Discard != DiscardNew, "discard new per subject requires discard new policy to be set")
	v.invalidStream(c.DiscardNewPerSubject && c.MaxMsgsPerSubject <= 0, "discard new per subject requires max msgs per subject > 0")
}

// checkFeatures refuses features that cannot work together.
func (c *StreamConfig) checkFeatures(v *verdict) {
	v.invalidStream(c.DenyPurge && c.AllowRollup, "roll-ups require the purge permission")
	v.invalidStream(c.SubjectDeleteMarkerTTL < 0, "subject delete marker TTL must not be negative")
	v.invalidStream(c.SubjectDeleteMarkerTTL > 0 && c.SubjectDeleteMarkerTTL < time.Second, "subject delete marker TTL must be at least 1 second")
	v.invalidStream(c.AllowMsgSchedules && c.Discard == DiscardNew && !c.Sealed, "message scheduling cannot use discard new")
	if c.AllowMsgCounter {
		v.invalidStream(c.Discard == DiscardNew && !c.Sealed, "counter stream cannot use discard new")
		v.invalidStream(c.AllowMsgTTL, "counter stream cannot use message TTLs")
		v.invalidStream(c.AllowMsgSchedules, "counter stream cannot use message schedules")
		v.invalidStream(c.Retention != LimitsRetention, "counter stream can only use limits retention")
	}
	if c.PersistMode == PersistAsync {
		v.invalidStream(c.Storage != FileStorage, "async persist mode is only supported on file storage")
		v.invalidStream(c.Replicas > 1, "async persist mode is not supported on replicated streams")
		v.invalidStream(c.AllowAtomic, "async persist mode is not supported with atomic batch publish")
	}
}

// checkSubjects also keeps a stream from answering, with its own
// acknowledgement, requests that are meant for the server.
func (c *StreamConfig) checkSubjects(v *verdict) {
	for _, s := range c.Subjects {
		if !subject.ValidPattern(s) {
			v.invalidStream(true, "invalid subject")
			return
		}
		if c.NoAck {
			continue
		}
		reaches := func(space, events string) bool { return subject.Overlaps(space, s) && !subject.Contains(events, s) }
		v.invalidStream(s == ">", "capturing all subjects requires no-ack to be true")
		v.invalidStream(reaches("$JS.>", "$JS.EVENT.>"), "subjects that overlap with jetstream api require no-ack to be true")
		v.invalidStream(reaches("$SYS.>", "$SYS.ACCOUNT.>"), "subjects that overlap with system api require no-ack to be true")
		v.invalidStream(reaches("$DOTBUS.>", "$DOTBUS.EVENT.>"), "subjects that overlap with dotbus api require no-ack to be true")
	}
	a, b, found := findPair(c.Subjects, subject.Overlaps)
	v.refusef(found, ErrStreamConfig, "subject %q overlaps with %q", a, b)
}

func (c *StreamConfig) checkRewrites(v *verdict) {
	if c.SubjectTransform != nil {
		c.SubjectTransform.check(v, ErrTransformSource, ErrTransformDest)
	}
	if r := c.Republish; r != nil && v.err == nil {
		t, err := r.Transform()
		v.refusef(err != nil, ErrStreamConfig, "stream configuration for republish with transform from '%s' to '%s' not valid", r.Source, r.Destination)
		v.invalidStream(err == nil && c.Captures(t.Pattern()), "stream configuration for republish destination forms a cycle")
		v.invalidStream(strings.HasPrefix(r.Destination, "$SYS."), "a stream cannot republish to system subjects")
	}
}

// Captures reports whether the stream takes any subject that pattern matches.
func (c *StreamConfig) Captures(pattern string) bool {
	return slices.ContainsFunc(c.Subjects, func(s string) bool { return subject.Overlaps(s, pattern) })
}

// Transform compiles the rewrite from stored subjects to republished ones.
func (r *Republish) Transform() (*subject.Transform, error) {
	return subject.NewTransform(cmp.Or(r.Source, ">"), r.Destination)
}

// Filter is the pattern that t applies to.
func (t *SubjectTransform) Filter() string { return cmp.Or(t.Source, ">") }

// Transform compiles t. It is nil where t has no destination and so only filters.
func (t *SubjectTransform) Transform() (*subject.Transform, error) {
	if t.Destination == "" {
		return nil, nil
	}
	return subject.NewTransform(t.Filter(), t.Destination)
}

func (t *SubjectTransform) check(v *verdict, badSource, badDestination *Error) {
	v.refusef(!subject.ValidPattern(t.Filter()), badSource, "invalid subject %s", t.Source)
	_, err := t.Transform()
	v.refusef(err != nil, badDestination, "%v", err)
}

func (c *StreamConfig) requiredLevel() int {
	switch {
	case c.AllowBatched:
		return 4
	case c.AllowMsgCounter || c.AllowAtomic || c.AllowMsgSchedules || c.PersistMode == PersistAsync:
		return 2
	case c.AllowMsgTTL:
		return 1
	}
	return 0
}

// Equal reports whether two resolved configurations are the same.
func (c *StreamConfig) Equal(other *StreamConfig) bool { return sameJSON(c, other) }

// CheckCreate refuses what a new stream cannot start with.
func (c *StreamConfig) CheckCreate() *Error {
	var v verdict
	v.invalidStream(c.Sealed, "stream configuration for create can not be sealed")
	return v.err
}

// CheckUpdate refuses the changes from old that a stream cannot make.
func (c *StreamConfig) CheckUpdate(old *StreamConfig) *Error {
	var v verdict
	cannot := func(when bool, what string) { v.invalidStream(when, "stream configuration update can not "+what) }
	cannot(c.Storage != old.Storage, "change storage type")
	cannot((c.Retention == WorkQueueRetention) != (old.Retention == WorkQueueRetention), "change retention policy to/from workqueue")
	cannot(old.Sealed && !c.Sealed, "unseal a sealed stream")
	cannot(old.DenyDelete && !c.DenyDelete, "cancel deny message deletes")
	cannot(old.DenyPurge && !c.DenyPurge, "cancel deny purge")
	cannot(c.AllowMsgCounter != old.AllowMsgCounter, "change message counter setting")
	cannot(c.PersistMode != old.PersistMode, "change persist mode")
	v.refuse(c.Mirror != nil && !sameJSON(c.Mirror, old.Mirror), ErrMirrorUpdate)
	v.invalidStream(old.AllowMsgTTL && !c.AllowMsgTTL, "message TTL status can not be disabled")
	v.invalidStream(old.AllowMsgSchedules && !c.AllowMsgSchedules, "message schedules can not be disabled")
	return v.err
}
