package translate

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// A consumer reads one stream, and no two streams may take the same subject. So exchanges that feed
// one queue share a stream, and a message is stored once however many queues it reaches.
//
// Limits belong to a stream, too. A queue with limits has the stream of an exchange that feeds
// nothing else, or nothing with other limits. From any other exchange it copies, by a source.

// An inlet is subjects that are taken by the same stream: an exchange's, or one queue's name or dead letters.
type inlet struct {
	name    string
	filters []string
	readers []*reader
	group   *group
}

// A group becomes a stream. Groups are joined as in a union-find.
type group struct {
	joined *group
	limits
	inlets  []*inlet
	readers []*reader
	name    string
}

func (g *group) find() *group {
	for g.joined != nil {
		g.joined, g = cmp.Or(g.joined.joined, g.joined), g.joined
	}
	return g
}

func (g *group) join(other *group) {
	if g, other = g.find(), other.find(); g != other {
		g.joined = other
	}
}

func inletOf(filter string) string {
	if token := root(filter); token != naming.Default && token != naming.Dead {
		return token
	}
	return filter
}

// shareable limits mean the same to each consumer of a stream, whatever the others do.
func (l limits) shareable() bool { return l == limits{maxAge: l.maxAge} }

func (v *vhost) layOut() {
	var inlets ordered[inlet]
	groupOf := map[*reader]*group{}
	narrow := map[string]bool{} // exchanges whose stream must leave some subjects alone
	for _, x := range v.exchanges.list {
		narrow[naming.Exchange(x.Name)] = x.Alternate != "" || x.feedsRetired()
	}
	for _, r := range v.readers {
		groupOf[r] = &group{limits: r.limits}
		for _, filter := range r.filters {
			name := inletOf(filter)
			if r.rpc {
				narrow[name] = true
				continue
			}
			in := inlets.byName[name]
			if in == nil {
				in = inlets.add(name, &inlet{name: name})
			}
			if in.filters = append(in.filters, filter); len(in.readers) == 0 || in.readers[len(in.readers)-1] != r {
				in.readers = append(in.readers, r)
			}
		}
	}
	for _, in := range inlets.list {
		in.group = &group{limits: in.readers[0].limits}
		if len(in.readers) > 1 && (!in.group.shareable() || slices.ContainsFunc(in.readers, func(r *reader) bool { return r.limits != in.group.limits })) {
			in.group.limits = limits{}
		}
		for _, r := range in.readers {
			if r.limits == in.group.limits {
				groupOf[r].join(in.group)
			}
		}
	}
	var groups []*group
	for _, in := range inlets.list {
		if in.group = in.group.find(); len(in.group.inlets) == 0 {
			groups = append(groups, in.group)
		}
		in.group.inlets = append(in.group.inlets, in)
	}
	for _, r := range v.readers {
		if g := groupOf[r].find(); !r.rpc {
			g.readers = append(g.readers, r)
		}
	}
	// Only streams without limits are copied from, so they come first.
	limited := slices.DeleteFunc(slices.Clone(groups), func(g *group) bool { return g.limits == limits{} })
	groups = append(slices.DeleteFunc(groups, func(g *group) bool { return g.limits != limits{} }), limited...)
	taken := names{}
	for _, g := range groups {
		g.name = taken.claim(strings.ToUpper(g.title()), same)
		v.Streams = append(v.Streams, g.streams(inlets.byName, narrow, taken)...)
	}
	v.noteStreams(inlets.byName)
}

// feedsRetired reports whether some of its messages were for a queue that nothing replaces. A stream
// would acknowledge those and drop them.
func (x *exchange) feedsRetired() bool {
	return slices.ContainsFunc(x.bindings, func(b *binding) bool { return b.queue != nil && b.queue.reader == nil })
}

// title is the group's busiest exchange, unless it is the stream of one queue.
func (g *group) title() string {
	var busiest *inlet
	for _, in := range g.inlets {
		if in.name == root(in.name) && (busiest == nil || len(in.readers) > len(busiest.readers)) {
			busiest = in
		}
	}
	switch {
	case busiest != nil && (len(g.readers) != 1 || g.limits == limits{}):
		return busiest.name
	case len(g.readers) > 0:
		return g.readers[0].name
	}
	return naming.Name(g.inlets[0].name)
}

// streams returns the group's stream, after any that take the subjects for which it has no room.
func (g *group) streams(inlets map[string]*inlet, narrow map[string]bool, taken names) (all []plan.Stream) {
	s := plan.Stream{Name: g.name, Retention: plan.Interest, MaxAge: g.maxAge, MaxMsgs: g.maxMsgs, MaxBytes: g.maxBytes}
	if g.log {
		s.Retention = plan.Limits
	}
	if g.discardNew {
		s.Discard = plan.New
	}
	var named []string // after the exchanges, so that those stay if there is no room for all
	for _, in := range g.inlets {
		switch {
		case in.name != root(in.name):
			named = append(named, in.name)
		case narrow[in.name]:
			s.Subjects = append(s.Subjects, disjoint(in.filters)...)
		default:
			s.Subjects = append(s.Subjects, in.name, in.name+".>")
		}
		for _, r := range in.readers {
			s.Replicas = max(s.Replicas, r.replicas)
		}
	}
	s.Subjects = append(s.Subjects, named...)
	s.Sources = g.sources(inlets)
	rest := s.Subjects[fitting(s.Subjects):]
	s.Subjects = s.Subjects[:len(s.Subjects)-len(rest)]
	for len(rest) > 0 {
		more := plan.Stream{Name: taken.claim(g.name, same), Subjects: rest[:fitting(rest)], Retention: plan.Interest, Replicas: s.Replicas}
		rest, all, s.Sources = rest[len(more.Subjects):], append(all, more), append(s.Sources, plan.Source{Stream: more.Name})
	}
	return append(all, s)
}

// sources returns what the group's readers need from other groups.
func (g *group) sources(inlets map[string]*inlet) (sources []plan.Source) {
	for _, r := range g.readers {
		r.stream = g.name
		for _, filter := range r.filters {
			origin := inlets[inletOf(filter)].group
			if origin == g {
				continue
			}
			i := slices.IndexFunc(sources, func(s plan.Source) bool { return s.Stream == origin.name })
			if i < 0 {
				i, sources = len(sources), append(sources, plan.Source{Stream: origin.name})
			}
			sources[i].Filters = append(sources[i].Filters, filter)
			if g.discardNew {
				r.note(plan.Approximate, "While it is full, messages wait in stream %s and their publishers are not refused.", origin.name)
			}
		}
	}
	for i := range sources {
		sources[i].Filters = minimal(sources[i].Filters)
	}
	return sources
}

func (v *vhost) noteStreams(inlets map[string]*inlet) {
	var taken plan.Patterns
	for _, s := range v.Streams {
		for _, pattern := range s.Subjects {
			taken.Add(pattern, s.Name)
		}
	}
	requests := map[string]bool{}
	for _, r := range v.readers {
		for _, filter := range r.filters {
			if !r.rpc {
				break
			}
			requests[root(filter)] = true
			if stream := taken.Overlapping(filter); stream != "" {
				r.queues[0].caveats.untranslatable("Stream %s takes its requests for another queue, and answers before any worker. Move the requests to an exchange of their own.", stream)
			}
		}
	}
	for _, x := range v.exchanges.list {
		switch token := naming.Exchange(x.Name); {
		case x.Internal:
		case inlets[token] != nil && requests[token]:
			x.approximate("It carries requests, so its stream takes only the keys of its other queues. A publish with any other key is told \"no responders\".")
		case inlets[token] != nil && x.feedsRetired():
			x.approximate("It leads to a queue that gets no consumer, so its stream takes only the keys of its other queues. A publish with any other key is told \"no responders\".")
		case inlets[token] == nil && !requests[token]:
			x.approximate("It leads to no queue that has a consumer, so no stream takes its subjects. Publish to them without JetStream, and subscribe to them.")
		}
	}
}
