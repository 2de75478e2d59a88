package apply

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/subject"
)

// comparison holds a plan against what the server has.
type comparison struct {
	api
	Options
	Result
	vhost     *plan.Vhost
	clustered bool
	refusals  []error
}

func (c *comparison) refuse(s *Step, format string, args ...any) {
	c.refusals = append(c.refusals, fmt.Errorf("%s: %s", s.Name(), fmt.Sprintf(format, args...)))
}

func (c *comparison) ours(metadata jsapi.Metadata) bool {
	return metadata[plan.VhostKey] == c.vhost.Name
}

func (c *comparison) compare() error {
	existing, err := c.list("STREAM.LIST")
	if err != nil {
		return err
	}
	planned := map[string]bool{}
	for _, s := range c.vhost.Streams {
		planned[s.Name] = true
	}
	var (
		others    plan.Patterns
		unplanned []*Step
	)
	streams, consumers := map[string]*jsapi.StreamInfo{}, map[[2]string]*jsapi.ConsumerInfo{}
	for _, info := range existing.Streams {
		name := info.Config.Name
		if streams[name] = &info; !planned[name] {
			for _, pattern := range info.Config.Subjects {
				others.Add(pattern, name)
			}
			if c.ours(info.Config.Metadata) {
				unplanned = append(unplanned, &Step{Action: Unplanned, Stream: name})
			}
			continue
		}
		found, err := c.list("CONSUMER.LIST." + name)
		if err != nil {
			return err
		}
		for _, consumer := range found.Consumers {
			consumers[[2]string{name, consumer.Name}] = &consumer
		}
	}
	for _, s := range c.vhost.Streams {
		c.stream(s, streams[s.Name], &others)
	}
	for _, q := range c.vhost.Consumers() {
		key := [2]string{q.Stream, q.Consumer}
		c.consumer(q, consumers[key])
		delete(consumers, key)
	}
	for _, info := range consumers {
		if c.ours(info.Config.Metadata) {
			unplanned = append(unplanned, &Step{Action: Unplanned, Stream: info.Stream, Consumer: info.Name})
		}
	}
	slices.SortFunc(unplanned, func(a, b *Step) int {
		return slices.Compare([]string{a.Stream, a.Consumer}, []string{b.Stream, b.Consumer})
	})
	c.Steps = append(c.Steps, unplanned...)
	if len(c.refusals) > 0 {
		return errors.Join(append(c.refusals, errors.New("nothing was changed"))...)
	}
	return nil
}

const notOurs = "it exists, and was not made from a plan of this vhost; delete it, or give this one another name in the plan"

func (c *comparison) stream(s plan.Stream, has *jsapi.StreamInfo, others *plan.Patterns) {
	step := &Step{Action: Create, Stream: s.Name}
	c.Steps = append(c.Steps, step)
	if !c.clustered && s.Replicas > 1 {
		s.Replicas, c.Unreplicated = 1, true
	}
	for _, pattern := range s.Subjects {
		if other := others.Overlapping(pattern); other != "" {
			c.refuse(step, "stream %s, which is not in the plan, takes %s; empty and delete it, or take the subject from it", other, pattern)
			return
		}
	}
	if has == nil {
		step.stream = new(s.Config(c.vhost.Name, jsapi.StreamConfig{}))
		return
	}
	old, next := &has.Config, new(s.Config(c.vhost.Name, has.Config))
	step.Action, step.Changes = Unchanged, differences(old, next)
	switch {
	case !c.ours(old.Metadata):
		c.refuse(step, notOurs)
	case len(step.Changes) == 0:
	case has.State.Msgs > 0 && !c.Force && (tighter(next.MaxAge, old.MaxAge) || next.Retention != old.Retention ||
		next.Discard == jsapi.DiscardOld && (exceeds(has.State.Msgs, next.MaxMsgs) || exceeds(has.State.Bytes, next.MaxBytes))):
		c.refuse(step, "the new limits may discard some of the %d messages that it holds; add --force to go ahead", has.State.Msgs)
	case !c.Force && dropsSource(old, next):
		c.refuse(step, "a source that is changed starts over, and may miss or repeat messages; stop the publishers, let the queues drain, and add --force")
	default:
		step.Action, step.stream = Update, next
	}
}

func dropsSource(old, next *jsapi.StreamConfig) bool {
	return slices.ContainsFunc(old.Sources, func(had jsapi.StreamSource) bool {
		return !slices.ContainsFunc(next.Sources, func(s jsapi.StreamSource) bool { return s.Key() == had.Key() })
	})
}

func tighter(next, old time.Duration) bool { return next > 0 && (old <= 0 || next < old) }

func exceeds(held uint64, limit int64) bool { return limit > 0 && held > uint64(limit) }

func (c *comparison) consumer(q *plan.Queue, has *jsapi.ConsumerInfo) {
	step := &Step{Action: Create, Stream: q.Stream, Consumer: q.Consumer}
	c.Steps = append(c.Steps, step)
	if has == nil {
		step.consumer = new(q.Config(c.vhost.Name, jsapi.ConsumerConfig{}))
		return
	}
	old, next := &has.Config, new(q.Config(c.vhost.Name, has.Config))
	step.Action, step.Changes = Unchanged, differences(old, next)
	waiting := has.NumPending + uint64(has.NumAckPending)
	switch {
	case !c.ours(old.Metadata):
		c.refuse(step, notOurs)
	case len(step.Changes) == 0:
	case waiting > 0 && !c.Force && narrows(old.Filters(), next.Filters()):
		c.refuse(step, "narrower filters may discard some of the %d messages that wait for it; add --force to go ahead", waiting)
	default:
		step.Action, step.consumer = Update, next
	}
}

func narrows(old, next []string) bool {
	return len(old) == 0 || slices.ContainsFunc(old, func(inner string) bool {
		return !slices.ContainsFunc(next, func(outer string) bool { return subject.Contains(outer, inner) })
	})
}
