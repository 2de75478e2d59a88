package plan

import (
	"cmp"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/schema"
)

// VhostKey, in metadata, marks the streams and consumers that a plan made, with the name of their vhost.
const VhostKey = "rabbitmq_vhost"

// ActiveGroup is the priority group that the workers of a single-active queue name in their pulls.
const ActiveGroup = "active"

// Config returns base with the settings that a plan decides, and leaves the others.
func (s *Stream) Config(vhost string, base jsapi.StreamConfig) jsapi.StreamConfig {
	c := base
	c.Name, c.Subjects, c.Replicas = s.Name, s.Subjects, cmp.Or(s.Replicas, 1)
	c.MaxAge, c.MaxMsgs, c.MaxBytes = s.MaxAge, cmp.Or(s.MaxMsgs, -1), cmp.Or(s.MaxBytes, -1)
	if c.MaxAge > 0 {
		c.DuplicateWindow = min(c.DuplicateWindow, c.MaxAge)
	}
	if c.Retention = jsapi.InterestRetention; s.Retention == Limits {
		c.Retention = jsapi.LimitsRetention
	}
	if c.Discard = jsapi.DiscardOld; s.Discard == New {
		c.Discard = jsapi.DiscardNew
	}
	c.Sources = nil
	for _, from := range s.Sources {
		source := jsapi.StreamSource{Name: from.Stream}
		for _, filter := range from.Filters {
			source.SubjectTransforms = append(source.SubjectTransforms, jsapi.SubjectTransform{Source: filter})
		}
		c.Sources = append(c.Sources, source)
	}
	c.Metadata = withKeys(c.Metadata, jsapi.Metadata{VhostKey: vhost})
	return c
}

// Config returns base with the settings that a plan decides, and leaves the others.
func (q *Queue) Config(vhost string, base jsapi.ConsumerConfig) jsapi.ConsumerConfig {
	c := base
	c.Name, c.Durable, c.AckPolicy = q.Consumer, q.Consumer, jsapi.AckExplicit
	c.FilterSubject, c.FilterSubjects = "", q.Filters
	c.AckWait, c.MaxDeliver, c.InactiveThreshold = cmp.Or(q.AckWait, c.AckWait), cmp.Or(q.MaxDeliver, -1), q.Expires
	c.MaxAckPending = cmp.Or(c.MaxAckPending, -1) // a queue bounds each worker, and not their sum
	if q.SingleActive {
		c.PriorityPolicy, c.PriorityGroups = jsapi.PriorityPinned, []string{ActiveGroup}
	} else if c.PriorityPolicy == jsapi.PriorityPinned {
		c.PriorityPolicy, c.PriorityGroups, c.PriorityTimeout = jsapi.PriorityNone, nil, 0
	}
	keys := jsapi.Metadata{
		VhostKey: vhost, jsapi.RequeueKey: "true", jsapi.DeadLetterKey: q.DeadLetter, jsapi.OrderByKey: q.OrderBy,
		jsapi.PrefetchKey: "", jsapi.RetryDelayKey: "",
	}
	if q.Prefetch != 0 {
		keys[jsapi.PrefetchKey] = strconv.Itoa(q.Prefetch)
	}
	if q.RetryDelay != 0 {
		keys[jsapi.RetryDelayKey] = q.RetryDelay.String()
	}
	c.Metadata = withKeys(c.Metadata, keys)
	return c
}

// withKeys returns a copy of base with the keys set, or removed if their values are empty.
func withKeys(base, keys jsapi.Metadata) jsapi.Metadata {
	all := jsapi.Metadata{}
	maps.Copy(all, base)
	for key, value := range keys {
		if all[key] = value; value == "" {
			delete(all, key)
		}
	}
	return all
}

// Consumers returns the first queue that names each durable consumer.
func (v *Vhost) Consumers() []*Queue {
	var first []*Queue
	seen := map[[2]string]bool{}
	for i := range v.Queues {
		q := &v.Queues[i]
		if key := [2]string{q.Stream, q.Consumer}; q.Stream != "" && !seen[key] {
			seen[key], first = true, append(first, q)
		}
	}
	return first
}

// Accounts returns the part of a server's config that holds the accounts and their users.
func (p *Plan) Accounts() string {
	var b strings.Builder
	b.WriteString("# Each password comes from the environment variable that is named in its place.\naccounts {\n")
	for _, v := range p.Vhosts {
		fmt.Fprintf(&b, "  %s {\n    jetstream: enabled\n", v.Account)
		if v.MaxConnections > 0 {
			fmt.Fprintf(&b, "    limits {max_connections: %d}\n", v.MaxConnections)
		}
		var grants []schema.Grant
		for _, u := range v.Users {
			grants = append(grants, schema.Grant{Service: u.Name, Publish: u.Publish, Subscribe: u.Subscribe, Responds: u.Responds, Inbox: u.Inbox})
		}
		for line := range strings.Lines(schema.UsersConfig(grants)) {
			b.WriteString("    " + line)
		}
		b.WriteString("  }\n")
	}
	return b.String() + "}\n"
}
