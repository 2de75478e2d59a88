package catalog

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// maxCycleSteps bounds the search, since filters can multiply along the way.
const maxCycleSteps = 1 << 16

// CheckCycles refuses a config under which a stream would copy its own messages
// back from other streams of its account. Streams may feed each other if their
// filters keep each one's messages from coming round. It also refuses taking the same
// messages from a stream and from a copy of that stream.
func (s *State) CheckCycles(account string, config *jsapi.StreamConfig, domain string) *jsapi.Error {
	if old := s.Stream(account, config.Name); old != nil && sameFlow(old.Config, config) {
		return nil
	}
	// A step says that the stream's messages on the pattern end up in the one being checked.
	type step struct {
		config  *jsapi.StreamConfig
		pattern string
	}
	todo, seen := []step{{config, ">"}}, map[step]bool{}
	for ; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		for _, source := range at.config.Origins() {
			if !source.InAccount(domain) {
				continue
			}
			origin := s.Stream(account, source.Name)
			for _, pattern := range upstream(at.config, &source, at.pattern) {
				if source.Name == config.Name {
					return jsapi.ErrStreamConfig.Withf("detected cycle")
				}
				if at.config != config && readsItself(config, source.Name, pattern, domain) {
					return jsapi.ErrStreamConfig.Withf("detected cycle: messages of %s would come both directly and through %s", source.Name, at.config.Name)
				}
				if origin != nil && !seen[step{origin.Config, pattern}] {
					seen[step{origin.Config, pattern}] = true
					todo = append(todo, step{origin.Config, pattern})
				}
			}
		}
		if len(seen) > maxCycleSteps {
			return jsapi.ErrStreamConfig.Withf("its sources, and theirs, are too many to check for a cycle")
		}
	}
	return nil
}

// readsItself reports whether config copies some of the pattern straight from the origin.
func readsItself(config *jsapi.StreamConfig, origin, pattern, domain string) bool {
	return slices.ContainsFunc(config.Sources, func(s jsapi.StreamSource) bool {
		if s.Name != origin || !s.InAccount(domain) {
			return false
		}
		filters := s.Filters()
		return len(filters) == 0 || slices.ContainsFunc(filters, func(f string) bool { return subject.Overlaps(f, pattern) })
	})
}

// sameFlow reports whether two configs copy the same messages under the same subjects.
func sameFlow(a, b *jsapi.StreamConfig) bool {
	return reflect.DeepEqual(a.SubjectTransform, b.SubjectTransform) &&
		slices.EqualFunc(a.Origins(), b.Origins(), func(x, y jsapi.StreamSource) bool { return x.Key() == y.Key() })
}

// upstream returns patterns for the origin's subjects that a source stores under stored.
func upstream(config *jsapi.StreamConfig, source *jsapi.StreamSource, stored string) (patterns []string) {
	arriving := []string{stored}
	if t := config.SubjectTransform; t != nil {
		arriving = append(arriving, renamedTo(t, stored)...)
	}
	rules := source.SubjectTransforms
	if len(rules) == 0 {
		rules = []jsapi.SubjectTransform{{Source: cmp.Or(source.FilterSubject, ">")}}
	}
	for i := range rules {
		for _, pattern := range arriving {
			patterns = append(patterns, renamedTo(&rules[i], pattern)...)
		}
	}
	return patterns
}

// renamedTo returns a pattern for what t may turn into a match of pattern, if anything.
func renamedTo(t *jsapi.SubjectTransform, pattern string) []string {
	if rename, _ := t.Transform(); rename != nil && t.Destination != t.Filter() {
		if subject.Overlaps(rename.Pattern(), pattern) {
			return []string{t.Filter()}
		}
	} else if both, ok := subject.Intersect(t.Filter(), pattern); ok {
		return []string{both}
	}
	return nil
}
