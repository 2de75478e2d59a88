package config

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
)

// accounts decodes a block of accounts, or a list of their names.
func (d *decoder) accounts(v *value) {
	if v.kind != list {
		d.names(v, func(e *entry) {
			d.key = e.name
			d.account(d.addAccount(e.at, e.name), e.value)
		})
		return
	}
	for _, item := range v.items {
		d.addAccount(item.at, item.text)
	}
}

func (d *decoder) addAccount(at Position, name string) *Account {
	a := &Account{Name: name}
	_, repeated := d.places[named{"account", name}]
	switch {
	case name == GlobalAccount:
		d.errorf(at, "the account name %q is reserved; its users go in the top-level authorization block", name)
	case !isToken(name):
		d.errorf(at, "an account name goes into subjects, so %q may not be empty or hold spaces, dots or wildcards", name)
	case !repeated:
		d.o.Accounts = append(d.o.Accounts, a)
		d.places[named{"account", name}] = at
	}
	return a
}

func (d *decoder) account(a *Account, v *value) {
	var (
		users    []auth.User
		defaults *auth.Permissions
	)
	d.block(v, keys{
		{"users", appendTo(&users, d.user)},
		{"default_permissions", d.permissions(&defaults)},
		{"jetstream", d.quota(&a.JetStream)},
		{"mappings maps", d.mappings(a)},
		{"schema", d.schema(a)},
		{"exports", appendTo(&a.Exports, d.export)},
		{"imports", each(func(v *value) { d.importInto(a, v) })},
		{"limits", d.nested(keys{
			{"max_connections max_conn", d.limit(&a.Limits.MaxConnections)},
			{"max_subscriptions max_subs", d.limit(&a.Limits.MaxSubscriptions)},
			{"max_payload max_pay", d.limit(&a.Limits.MaxPayload)},
			{"max_leafnodes max_leafs", d.refuseOn(noLeafNodes)},
		})},
		{"nkey", d.refuse(noOperator)},
		{"msg_trace trace_dest", d.refuse("dotbus traces only messages that carry Nats-Trace-Dest")},
	})
	d.addUsers(users, a.Name, defaults)
}

func unlimitedQuota() *Quota {
	return &Quota{
		MaxMemory: Unlimited, MaxStore: Unlimited, MaxStreams: Unlimited, MaxConsumers: Unlimited,
		MaxAckPending: Unlimited, MemoryMaxStreamBytes: Unlimited, StoreMaxStreamBytes: Unlimited,
	}
}

func (d *decoder) quota(to **Quota) setter {
	return func(v *value) {
		q, on := unlimitedQuota(), true
		if v.kind == block {
			d.block(v, keys{
				{"max_memory max_mem mem memory", d.quotaBytes(&q.MaxMemory)},
				{"max_store max_file max_disk store disk", d.quotaBytes(&q.MaxStore)},
				{"max_streams streams", quotaCount(d, &q.MaxStreams, math.MaxInt32)},
				{"max_consumers consumers", quotaCount(d, &q.MaxConsumers, math.MaxInt32)},
				{"max_ack_pending", quotaCount(d, &q.MaxAckPending, math.MaxInt32)},
				{"mem_max_stream_bytes memory_max_stream_bytes", quotaCount(d, &q.MemoryMaxStreamBytes, math.MaxInt64)},
				{"disk_max_stream_bytes store_max_stream_bytes", quotaCount(d, &q.StoreMaxStreamBytes, math.MaxInt64)},
				{"max_bytes_required max_stream_bytes max_bytes", d.flag(&q.MaxBytesRequired)},
				{"cluster_traffic", d.refuse(noTuning)},
			})
		} else {
			scalar(d, &on, "enabled, disabled or a block", parseBool)(v)
		}
		if on {
			*to = q
		}
	}
}

func (d *decoder) mappings(a *Account) setter {
	return func(v *value) {
		d.names(v, func(e *entry) {
			if d.key = e.name; d.checkPattern(e.at, e.name) {
				a.Mappings = append(a.Mappings, d.mapping(e))
				d.places[named{"mapping " + a.Name, e.name}] = e.at
			}
		})
	}
}

func (d *decoder) mapping(e *entry) Mapping {
	m := Mapping{Source: e.name}
	appendTo(&m.Destinations, func(to *Destination) setter { return d.destination(m.Source, to) })(e.value)
	if len(m.Destinations) == 0 {
		d.errorf(e.at, "the mapping of %q has no destination", m.Source)
	}
	moved, seen := 0, map[string]bool{}
	for _, dest := range m.Destinations {
		if seen[dest.Subject] && dest.Subject != "" {
			d.errorf(e.at, "the mapping of %q lists %q twice", m.Source, dest.Subject)
		}
		seen[dest.Subject] = true
		if !dest.Copy {
			moved += dest.Weight
		}
	}
	switch {
	case moved > 100:
		d.errorf(e.at, "the weights of %q add up to %d%%; to send a message to several subjects, set copy: true", m.Source, moved)
	case moved < 100 && slices.ContainsFunc(m.Destinations, func(dest Destination) bool { return dest.Subject == m.Source }):
		// To nats-server this asks for the remaining share to be dropped.
		d.errorf(e.at, "%q maps to itself with weights under 100%%; dotbus never drops the remaining share, which keeps its subject without being listed", m.Source)
	}
	return m
}

func (d *decoder) destination(source string, dest *Destination) setter {
	target := func(v *value) {
		if v.kind != bare && v.kind != quoted {
			d.expect(v, "a subject")
			return
		}
		var err error
		dest.Subject = v.text
		if dest.Transform, err = subject.NewTransform(source, v.text); err != nil {
			d.failf(v, "cannot map %q to %q: %v", source, v.text, err)
		}
	}
	return func(v *value) {
		dest.Weight = 100
		if v.kind != block {
			target(v)
			return
		}
		given := false
		d.block(v, keys{
			{"destination dest", func(v *value) { given = true; target(v) }},
			{"weight", scalar(d, &dest.Weight, "a whole percentage from 0 to 100", func(s string) (int, bool) {
				n, err := strconv.Atoi(strings.TrimSuffix(s, "%"))
				return n, err == nil && n >= 0 && n <= 100
			})},
			{"copy", d.flag(&dest.Copy)},
			{"cluster", d.refuse("it picks between clusters, and dotbus has no gateways yet")},
		})
		if !given {
			d.failf(v, "a destination needs its subject, in destination")
		}
	}
}
