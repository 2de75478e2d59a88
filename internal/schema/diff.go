package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// Change is the way from one schema to the next.
type Change struct {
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
	// it would need a token that its source lacks.
	Forward  string `json:"forward,omitempty"`
	Backward string `json:"backward,omitempty"`
}

// Break is a service, stream or consumer that the change would cut off.
type Break struct {
	Who     string `json:"who"`
	Does    string `json:"does"` // publishes, subscribes to, stores or reads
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
		if kept := after[Pattern(from)]; kept != nil {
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
		c.note(sub.Subscribers, "subscribes to", from, move.Backward != "")
		c.followStreams(old, from, move)
	}
	for i := range next.Subjects {
		if sub := &next.Subjects[i]; before[Pattern(sub.Name.Value)] == nil && !moved[sub] {
			c.Added = append(c.Added, sub.Name.Value)
		}
	}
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

// destination returns the mapping destination that turns from into to. Variables are
// matched by name or, if to renames them all, in order.
func destination(from, to string) string {
	have, parts := variables(from), tokens(to)
	want := variables(to)
	byOrder := len(want) == len(have) && !slices.ContainsFunc(want, func(v string) bool { return slices.Contains(have, v) })
	if byOrder || slices.Equal(want, have) {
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
		follow(name, "", "stream "+name, "stores", takes)
		for _, r := range stream.Consumers {
			follow(name, r.Name.Value, "consumer "+name+"/"+r.Name.Value, "reads", patterns(values(r.Filters)))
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

// Widen returns have with the patterns of w that it does not yet cover.
func (w Widening) Widen(have []string) []string {
	for _, pattern := range w.Add {
		if !containedInAny(have, pattern) {
			have = append(slices.Clip(have), pattern)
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
