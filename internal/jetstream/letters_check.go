package jetstream

import (
	"maps"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// checkDeadLetter refuses a dead-letter subject that no stream would keep, or
// from which letters could come back to the consumer.
func (r *request) checkDeadLetter(config *jsapi.ConsumerConfig) *jsapi.Error {
	to := config.Queue().DeadLetter
	if to == "" {
		return nil
	}
	// Workers declare their consumer each time they start, and must not be kept from it by a target that is away.
	old := r.host.lock().Consumer(config.Name)
	unchanged := old != nil && old.Queue().DeadLetter == to && slices.Equal(old.Config().Filters(), config.Filters())
	r.host.unlock()
	if unchanged {
		return nil
	}
	if err := r.service.catchUp(); err != nil { // the target may have been made a moment ago, through another node
		return err
	}
	refuse := func(why string) *jsapi.Error {
		return jsapi.ErrConsumerCreate.Withf("metadata key %q: %s", jsapi.DeadLetterKey, why)
	}
	switch target, err := r.account.capturer(to); {
	case err != nil:
		return refuse(err.Description)
	case target.Config.Sealed || target.Config.AllowMsgCounter:
		return refuse("stream " + target.Config.Name + " is sealed or holds counters, and takes no dead letters")
	}
	walk := letterWalk{r: r, config: config, seen: map[string]bool{}}
	loop, err := walk.from([]string{to})
	if loop != nil {
		return refuse("the dead letters would come back to this consumer, by way of " + strings.Join(loop, ", then "))
	}
	return err
}

// letterWalk follows a dead letter through republishing, and through other consumers' dead-letter subjects.
type letterWalk struct {
	r      *request
	config *jsapi.ConsumerConfig
	seen   map[string]bool
}

// maxWalk bounds the subjects that a walk visits. A loop beyond them is ended by maxHops.
const maxWalk = 256

// from returns the subjects of a loop that starts with path, or nil.
func (w *letterWalk) from(path []string) ([]string, *jsapi.Error) {
	name := path[len(path)-1]
	entry, err := w.r.account.capturer(name)
	if err != nil || w.seen[name] || len(w.seen) == maxWalk {
		return nil, nil
	}
	w.seen[name] = true
	setup, filters := newSetup(entry), w.config.Filters()
	stored, own := setup.storedAs(name), entry.Config.Name == w.r.stream
	if own && (len(filters) == 0 || slices.ContainsFunc(filters, func(filter string) bool { return subject.Match(filter, stored) })) {
		return path, nil
	}
	onward, err := w.r.service.leaders.onward(w.r.account, entry.Config.Name, "", stored)
	if err != nil {
		return nil, err
	}
	if own {
		delete(onward, w.config.Name)
	}
	next := slices.Sorted(maps.Values(onward))
	if setup.republish != nil {
		if copied, matched := setup.republish.Append(nil, stored); matched {
			next = append(next, string(copied))
		}
	}
	for _, name := range next {
		if loop, err := w.from(append(slices.Clip(path), name)); loop != nil || err != nil {
			return loop, err
		}
	}
	return nil, nil
}

// onwardLetters returns, by consumer, the dead-letter subjects of those that take a subject.
func onwardLetters(r *request, name *[]byte) (map[string]string, *jsapi.Error) {
	r.host.lock()
	defer r.host.unlock()
	onward := map[string]string{}
	for _, c := range r.host.byID {
		if q := c.queue; q != nil && q.DeadLetter != "" && q.state.Matches(*name) {
			onward[c.name] = q.DeadLetter
		}
	}
	return onward, nil
}
