package schema

import (
	"slices"

	"github.com/dotbus/dotbus/internal/subject"
)

func (s Stream) title() string { return "stream " + s.Name.Value }

func (s Stream) titleOf(c Consumer) string { return "consumer " + s.Name.Value + "/" + c.Name.Value }

func (s Stream) consumer(name Text) (Consumer, bool) {
	if i := slices.IndexFunc(s.Consumers, func(c Consumer) bool { return c.Name.Value == name.Value }); i >= 0 {
		return s.Consumers[i], true
	}
	return Consumer{}, false
}

func (c Consumer) reads() []string {
	if len(c.Filters) == 0 {
		return []string{">"}
	}
	return patterns(values(c.Filters))
}

func (s *Schema) streamsByName() map[string]Stream {
	all := make(map[string]Stream, len(s.Streams))
	for _, stream := range s.Streams {
		all[stream.Name.Value] = stream
	}
	return all
}

// compareStreams notes what changes under streams, beyond what the moves have called for.
func (c *Change) compareStreams(old, next *Schema) {
	before, after, declared := old.streamsByName(), next.streamsByName(), next.patterns()
	for _, was := range old.Streams {
		is, kept := after[was.Name.Value]
		if !kept {
			c.Removed = append(c.Removed, was.title())
		}
		takes := patterns(values(was.Subjects))
		stored := c.compareIntake(Widening{Stream: was.Name.Value}, takes, patterns(values(is.Subjects)), declared, Break{Who: was.title(), Does: "stores"})
		for _, r := range was.Consumers {
			now, kept := is.consumer(r.Name)
			if kept {
				c.compareIntake(Widening{Stream: was.Name.Value, Consumer: r.Name.Value}, r.reads(), now.reads(), stored, Break{Who: was.titleOf(r), Does: "reads"})
			} else {
				c.Removed = append(c.Removed, was.titleOf(r))
			}
			if !r.Service.IsZero() && r.Service.Value != now.Service.Value {
				c.note([]Text{r.Service}, "reads through", was.titleOf(r), false)
			}
		}
	}
	for _, is := range next.Streams {
		was, existed := before[is.Name.Value]
		if !existed {
			c.Added = append(c.Added, is.title())
		}
		for _, r := range is.Consumers {
			if _, existed := was.consumer(r.Name); !existed {
				c.Added = append(c.Added, is.titleOf(r))
			}
		}
	}
}

func (s *Schema) patterns() []string {
	all := make([]string, len(s.Subjects))
	for i, sub := range s.Subjects {
		all[i] = Pattern(sub.Name.Value)
	}
	return all
}

// compareIntake widens a stream or consumer from the patterns that it had to those that it
// wants. Of what is on offer, it notes what is lost as a break, and returns what is kept.
func (c *Change) compareIntake(of Widening, had, wants, offered []string, lost Break) (kept []string) {
	for _, w := range c.Widenings {
		if w.Stream == of.Stream && w.Consumer == of.Consumer {
			had = w.Widen(had)
		}
	}
	for _, pattern := range wants {
		if !containedInAny(had, pattern) {
			c.widen(of.Stream, of.Consumer, pattern)
		}
	}
	for _, pattern := range had {
		for _, offer := range offered {
			switch part, overlaps := subject.Intersect(pattern, offer); {
			case !overlaps:
			case containedInAny(wants, part):
				kept = append(kept, part)
			default:
				lost.Subject = part
				c.Breaks = append(c.Breaks, lost)
			}
		}
	}
	return kept
}
