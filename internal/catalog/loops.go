package catalog

import (
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

var errLoop = jsapi.ErrStreamConfig.Withf("detected cycle: through republish, one message would be stored again and again")

// republishedUnder returns the pattern of what a stream republishes, or "".
func republishedUnder(config *jsapi.StreamConfig) string {
	if config.Republish == nil {
		return ""
	}
	t, err := config.Republish.Transform()
	if err != nil || t == nil {
		return ""
	}
	return t.Pattern()
}

// checkLoops refuses a stream under which republishing, alone or with sources, would
// send a message round its account for ever. A message may come back to a stream under
// another subject, as an answer does, so long as that does not send it out again.
func (s *State) checkLoops(st *Stream) *jsapi.Error {
	a := s.accounts[st.Account]
	if a == nil || len(a.republishers) == 0 && st.Config.Republish == nil {
		return nil
	}
	w := loopSearch{account: a, config: st.Config, republishers: map[string]string{}, onPath: map[stored]bool{}}
	maps.Copy(w.republishers, a.republishers)
	w.republishers[st.Config.Name] = republishedUnder(st.Config)
	w.names = slices.Sorted(maps.Keys(w.republishers)) // every node must meet the bound alike
	return w.visit(stored{st.Config.Name, ">"})
}

// stored is a stream's messages on a pattern.
type stored struct{ stream, pattern string }

// loopSearch follows messages upstream, depth first.
type loopSearch struct {
	account      *account
	config       *jsapi.StreamConfig // stands in for the account's stream of its name
	republishers map[string]string
	names        []string
	onPath       map[stored]bool // false once all that leads to it has been searched
	work         int
}

// maxLoopWork bounds the republishers that one search looks at.
const maxLoopWork = 1 << 22

func (w *loopSearch) configOf(name string) *jsapi.StreamConfig {
	if name == w.config.Name {
		return w.config
	}
	if st := w.account.byName[name]; st != nil {
		return st.Config
	}
	return nil
}

func (w *loopSearch) visit(at stored) *jsapi.Error {
	switch onPath, seen := w.onPath[at]; {
	case onPath:
		return errLoop
	case seen:
		return nil
	case len(w.onPath) > maxCycleSteps || w.work > maxLoopWork:
		return jsapi.ErrStreamConfig.Withf("the streams that feed it are too many to check for a cycle")
	}
	w.onPath[at] = true
	for _, from := range w.feeding(at) {
		if err := w.visit(from); err != nil {
			return err
		}
	}
	w.onPath[at] = false
	return nil
}

// feeding returns the messages that are copied or republished to become these.
func (w *loopSearch) feeding(at stored) (from []stored) {
	config := w.configOf(at.stream)
	if config == nil {
		return nil
	}
	for _, source := range config.Origins() {
		if source.InAccount("") {
			for _, pattern := range upstream(config, &source, at.pattern) {
				from = append(from, stored{source.Name, pattern})
			}
		}
	}
	for _, arriving := range beforeTransform(config, at.pattern) {
		for _, taken := range config.Subjects {
			if published, ok := subject.Intersect(arriving, taken); ok {
				from = append(from, w.republishing(published)...)
			}
		}
	}
	return from
}

// republishing returns the messages that are republished on a pattern.
func (w *loopSearch) republishing(published string) (from []stored) {
	if w.work += len(w.names); w.work > maxLoopWork {
		return []stored{{}} // visit refuses it
	}
	for _, name := range w.names {
		if under := w.republishers[name]; under != "" && subject.Overlaps(under, published) {
			r := w.configOf(name).Republish
			for _, pattern := range renamedTo(&jsapi.SubjectTransform{Source: r.Source, Destination: r.Destination}, published) {
				from = append(from, stored{name, pattern})
			}
		}
	}
	return from
}
