package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// Change is the way from one schema to the next.
type Change struct {
	// Added and Removed hold subjects, and such as "stream ORDERS" or "consumer ORDERS/billing".
	Added   []string `json:"added"`
	Removed []string `json:"removed"`
	Moves   []Move   `json:"moves"`
	Breaks  []Break  `json:"breaks"`
	// Widenings are in the order in which to make them: consumers before their streams.
	Widenings []Widening `json:"widenings"`
}

// Move is a subject that gets a new name.
type Move struct {
	From string `json:"from"`
	To   string `json:"to"`
	// The destinations of the mappings that copy each name to the other. One is empty if
	// it would need a token that its source lacks, and both are if one pattern takes both names.
	Forward  string `json:"forward,omitempty"`
	Backward string `json:"backward,omitempty"`
}

// Break is a service, stream or consumer that the change would cut off.
type Break struct {
	Who     string `json:"who"`
	Does    string `json:"does"` // publishes, subscribes to, stores, reads or reads through
	Subject string `json:"subject"`
	Bridged bool   `json:"bridged"` // the mappings keep it working until it has moved
}

// Widening adds subjects to a stream or, if Consumer is set, filters to a consumer.
type Widening struct {
	Stream   string   `json:"stream"`
	Consumer string   `json:"consumer,omitempty"`
	Add      []string `json:"add"`
}

// Diff compares two schemas. A subject has moved if the new one says that it "was" the
// old one, or if the two differ only in their version token.
func Diff(old, next *Schema) Change {
	c := Change{Added: []string{}, Removed: []string{}, Moves: []Move{}, Breaks: []Break{}, Widenings: []Widening{}}
	before, after := old.byPattern(), next.byPattern()
	successors := map[string][]*Subject{} // new subjects, by the pattern they claim or resemble
	for i := range next.Subjects {
		if sub := &next.Subjects[i]; before[Pattern(sub.Name.Value)] == nil {
			key := "like " + unversioned(sub.Name.Value)
			if !sub.Was.IsZero() {
				key = "was " + Pattern(sub.Was.Value)
			}
			successors[key] = append(successors[key], sub)
		}
	}
	moved := map[*Subject]bool{}
	for _, sub := range old.Subjects {
		from := sub.Name.Value
		if kept := after[Pattern(from)]; kept != nil && !meansTheSame(from, kept.Name.Value) {
			c.rearrange(old, &sub, kept.Name.Value)
			continue
		} else if kept != nil {
			c.note(without(sub.Publishers, kept.Publishers), "publishes", from, false)
			c.note(without(sub.Subscribers, kept.Subscribers), "subscribes to", from, false)
			continue
		}
		candidates := successors["was "+Pattern(from)]
		if len(candidates) == 0 {
			candidates = successors["like "+unversioned(from)]
		}
		var move Move
		if len(candidates) == 1 && !moved[candidates[0]] {
			to := candidates[0].Name.Value
			move, moved[candidates[0]] = Move{from, to, destination(from, to), destination(to, from)}, true
			c.Moves = append(c.Moves, move)
		} else {
			c.Removed = append(c.Removed, from)
		}
		c.note(sub.Publishers, "publishes", from, move.Forward != "")
		c.note(old.subscribersLeftBehind(&sub, move), "subscribes to", from, move.Backward != "")
		c.followStreams(old, from, move)
	}
	for i := range next.Subjects {
		if sub := &next.Subjects[i]; before[Pattern(sub.Name.Value)] == nil && !moved[sub] {
			c.Added = append(c.Added, sub.Name.Value)
		}
	}
	c.compareSubscriptions(old, next)
	c.compareStreams(old, next)
	slices.SortStableFunc(c.Widenings, func(a, b Widening) int { return min(len(b.Consumer), 1) - min(len(a.Consumer), 1) })
	return c
}

func (s *Schema) byPattern() map[string]*Subject {
	all := make(map[string]*Subject, len(s.Subjects))
	for i := range s.Subjects {
		all[Pattern(s.Subjects[i].Name.Value)] = &s.Subjects[i]
	}
	return all
}

func unversioned(template string) string {
	return strings.Join(slices.DeleteFunc(tokens(Pattern(template)), isVersion), ".")
}

func without(list, kept []Text) []Text {
	names := values(kept)
	return slices.DeleteFunc(slices.Clone(list), func(t Text) bool { return slices.Contains(names, t.Value) })
}

func (c *Change) note(who []Text, does, subject string, bridged bool) {
	for _, t := range who {
		c.Breaks = append(c.Breaks, Break{t.Value, does, subject, bridged})
	}
}

// meansTheSame reports whether two templates of one pattern stand for the same subjects
// with the same meaning. A variable may be renamed, but not to the name of another.
func meansTheSame(from, to string) bool {
	have := variable.FindAllString(from, -1)
	return frame(from) == frame(to) && slices.EqualFunc(have, variable.FindAllString(to, -1), func(was, is string) bool {
		return was == is || !slices.Contains(have, is) && !strings.Contains(to, was)
	})
}

// rearrange notes a move within one pattern, where no mapping can tell the old name from the new.
func (c *Change) rearrange(old *Schema, sub *Subject, to string) {
	from := sub.Name.Value
	c.Moves = append(c.Moves, Move{From: from, To: to})
	c.note(sub.Publishers, "publishes", from, false)
	c.note(sub.Subscribers, "subscribes to", from, false)
	// What fixes a token that changes will no longer get the same messages.
	picks := func(t Text) bool {
		part, overlaps := subject.Intersect(Pattern(t.Value), Pattern(from))
		return overlaps && slices.ContainsFunc(changedPlaces(from, to), func(i int) bool { return tokens(part)[i] != "*" })
	}
	for _, wide := range old.Subscriptions {
		if picks(wide.Pattern) {
			c.note(without(wide.Subscribers, sub.Subscribers), "subscribes to", from, false)
		}
	}
	for _, stream := range old.Streams {
		if slices.ContainsFunc(stream.Subjects, picks) {
			c.Breaks = append(c.Breaks, Break{Who: stream.title(), Does: "stores", Subject: from})
		}
		for _, r := range stream.Consumers {
			if slices.ContainsFunc(r.Filters, picks) {
				c.Breaks = append(c.Breaks, Break{Who: stream.titleOf(r), Does: "reads", Subject: from})
			}
		}
	}
}

func changedPlaces(from, to string) (places []int) {
	now := tokens(to)
	for i, token := range tokens(from) {
		if token != now[i] {
			places = append(places, i)
		}
	}
	return places
}

// subscribersLeftBehind returns those who get a subject, but for any whose wildcard takes its new name too.
func (s *Schema) subscribersLeftBehind(sub *Subject, move Move) []Text {
	behind, covered := slices.Clone(sub.Subscribers), []Text(nil)
	for _, wide := range s.Subscriptions {
		switch pattern := Pattern(wide.Pattern.Value); {
		case !subject.Overlaps(pattern, Pattern(sub.Name.Value)):
		case move.To != "" && subject.Contains(pattern, Pattern(move.To)):
			covered = append(covered, wide.Subscribers...)
		default:
			behind = append(behind, without(wide.Subscribers, behind)...)
		}
	}
	return without(behind, covered)
}

// compareSubscriptions notes those who lose a wildcard, and were not already told to move.
func (c *Change) compareSubscriptions(old, next *Schema) {
	allowed := map[string][]string{}
	for _, g := range Grants(false, next) {
		allowed[g.Service] = g.Subscribe
	}
	for _, wide := range old.Subscriptions {
		pattern := Pattern(wide.Pattern.Value)
		for _, who := range wide.Subscribers {
			moves := func(b Break) bool {
				return b.Who == who.Value && b.Bridged && subject.Overlaps(Pattern(b.Subject), pattern)
			}
			if !containedInAny(allowed[who.Value], pattern) && !slices.ContainsFunc(c.Breaks, moves) {
				c.note([]Text{who}, "subscribes to", wide.Pattern.Value, false)
			}
		}
	}
}

// destination returns the mapping destination that turns from into to. Variables are
// matched by name or, if to renames them all, in order.
func destination(from, to string) string {
	have, parts := variables(from), tokens(to)
	want := variables(to)
	if meansTheSame(strings.Join(have, "."), strings.Join(want, ".")) && (!sharesVariable(from, to) || !renamesWhole(have, want)) {
		have = slices.Clone(want)
	}
	for i, token := range parts {
		if !isVariable(token) {
			continue
		}
		at := slices.Index(have, token)
		if at < 0 {
			return ""
		}
		parts[i], have[at] = fmt.Sprintf("{{wildcard(%d)}}", at+1), ""
	}
	return strings.Join(parts, ".")
}

func sharesVariable(a, b string) bool {
	return slices.ContainsFunc(variable.FindAllString(a, -1), func(v string) bool { return strings.Contains(b, v) })
}

// renamesWhole reports whether a token that is one variable gives way to another. Unlike
// with shard-{n} and shard-{k}, nothing then says that they hold the same.
func renamesWhole(have, want []string) bool {
	return !slices.EqualFunc(have, want, func(was, is string) bool { return was == is || !isWholeVariable(was) })
}

// followStreams widens what takes or reads the old name so that it gets the new one too.
func (c *Change) followStreams(old *Schema, from string, move Move) {
	follow := func(stream, consumer, who, does string, have []string) {
		for _, pattern := range have {
			part, overlaps := subject.Intersect(pattern, Pattern(from))
			if !overlaps {
				continue
			}
			renamed := Pattern(move.To)
			if move.Forward != "" {
				renamed = narrow(from, move.Forward, part)
			}
			if move.To != "" && containedInAny(have, renamed) {
				continue
			}
			c.Breaks = append(c.Breaks, Break{who, does, from, move.Backward != ""})
			if move.To != "" {
				c.widen(stream, consumer, renamed)
			}
		}
	}
	for _, stream := range old.Streams {
		name, takes := stream.Name.Value, patterns(values(stream.Subjects))
		if !overlapsAny(takes, Pattern(from)) {
			continue
		}
		follow(name, "", stream.title(), "stores", takes)
		for _, r := range stream.Consumers {
			follow(name, r.Name.Value, stream.titleOf(r), "reads", patterns(values(r.Filters)))
		}
	}
}

// narrow returns the new name of part, a pattern within from, so that a filter on one
// region still takes only that region.
func narrow(from, forward, part string) string {
	given, n := tokens(part), 0
	for i, token := range tokens(from) {
		if isVariable(token) {
			n++
			forward = strings.ReplaceAll(forward, fmt.Sprintf("{{wildcard(%d)}}", n), given[i])
		}
	}
	return forward
}

func (c *Change) widen(stream, consumer, pattern string) {
	i := slices.IndexFunc(c.Widenings, func(w Widening) bool { return w.Stream == stream && w.Consumer == consumer })
	if i < 0 {
		i, c.Widenings = len(c.Widenings), append(c.Widenings, Widening{Stream: stream, Consumer: consumer})
	}
	c.Widenings[i].Add = sortedSet(append(c.Widenings[i].Add, pattern))
}

// Widen returns have with the patterns of w that it does not yet cover. They replace
// those that they cover, since the patterns of one stream or consumer may not overlap.
func (w Widening) Widen(have []string) []string {
	for _, pattern := range w.Add {
		if !containedInAny(have, pattern) {
			have = append(slices.DeleteFunc(slices.Clone(have), func(p string) bool { return subject.Contains(pattern, p) }), pattern)
		}
	}
	return have
}

// MappingsConfig writes the mappings under which both names of each move work.
func (c *Change) MappingsConfig() string {
	var b strings.Builder
	b.WriteString("mappings {\n")
	for _, m := range c.Moves {
		for _, way := range [][2]string{{m.From, m.Forward}, {m.To, m.Backward}} {
			if way[1] != "" {
				fmt.Fprintf(&b, "  %s: [{destination: %s, copy: true}]\n", quote(Pattern(way[0])), quote(way[1]))
			}
		}
	}
	return b.String() + "}\n"
}
