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

// Locator returns the account and name of the stream that one of an account's sources reads, if it knows.
type Locator func(account string, source *jsapi.StreamSource) (in, name string, found bool)

// withinAccount is the Locator that needs no config, and so gives the same answer on every node.
func withinAccount(account string, source *jsapi.StreamSource) (in, name string, found bool) {
	return account, source.Name, source.InAccount("")
}

// ErrCycle refuses a stream that would copy its own messages back.
var ErrCycle = jsapi.ErrStreamConfig.Withf("detected cycle")

// CheckCycles refuses a config under which a stream would copy its own messages
// back from other streams. Streams may feed each other if their
// filters keep each one's messages from coming round. It also refuses taking the same
// messages from a stream and from a copy of that stream.
func (s *State) CheckCycles(account string, config *jsapi.StreamConfig, locate Locator) *jsapi.Error {
	if old := s.Stream(account, config.Name); old != nil && sameFlow(old.Config, config) {
		return nil
	}
	return s.search(account, config, locate, true)
}

// InCycle reports whether a stream would copy its own messages back, as things are now.
func (s *State) InCycle(account string, config *jsapi.StreamConfig, locate Locator) bool {
	return s.search(account, config, locate, false) == ErrCycle
}

// search follows a stream's messages upstream. With once, it also refuses those that come by two ways.
func (s *State) search(account string, config *jsapi.StreamConfig, locate Locator, once bool) *jsapi.Error {
	// A step says that the stream's messages on the pattern end up in the one being checked.
	type step struct {
		account string
		config  *jsapi.StreamConfig
		pattern string
	}
	todo, seen := []step{{account, config, ">"}}, map[step]bool{}
	for ; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		for _, source := range at.config.Origins() {
			in, name, found := locate(at.account, &source)
			if !found {
				continue
			}
			origin := s.Stream(in, name)
			for _, pattern := range upstream(at.config, &source, at.pattern) {
				if in == account && name == config.Name {
					return ErrCycle
				}
				if once && at.config != config && in == account && readsItself(account, config, name, pattern, locate) {
					return jsapi.ErrStreamConfig.Withf("detected cycle: messages of %s would come both directly and through %s", name, at.config.Name)
				}
				if origin != nil && !seen[step{in, origin.Config, pattern}] {
					seen[step{in, origin.Config, pattern}] = true
					todo = append(todo, step{in, origin.Config, pattern})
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
func readsItself(account string, config *jsapi.StreamConfig, origin, pattern string, locate Locator) bool {
	return slices.ContainsFunc(config.Sources, func(s jsapi.StreamSource) bool {
		if in, name, found := locate(account, &s); !found || in != account || name != origin {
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
	arriving := beforeTransform(config, stored)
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

// beforeTransform returns patterns for the arriving subjects that a stream stores under pattern.
func beforeTransform(config *jsapi.StreamConfig, pattern string) []string {
	if t := config.SubjectTransform; t != nil {
		return append(renamedTo(t, pattern), pattern)
	}
	return []string{pattern}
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
