package translate

import (
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/subject"
)

// A consumer's dead letters have one subject, where RabbitMQ routes each by its key. So each
// consumer gets a subject of its own, which becomes a filter of every queue that any of its
// letters could reach. Letters may not come back to their consumer; where RabbitMQ sends them
// round in order to try again, the worker naks instead.

// path says that a reader's dead letters, under some keys, reach another reader.
type path struct {
	to   *reader
	keys []string
}

type deadLetters struct {
	*vhost
	paths map[*reader][]path
	// keys has the patterns of the keys that each reader's messages may have, the dead letters that it gets included.
	keys map[*reader][]string
}

func (v *vhost) followDeadLetters() {
	d := deadLetters{v, map[*reader][]path{}, map[*reader][]string{}}
	d.findPaths()
	waits := map[*reader][]*reader{} // the readers that retry through each
	fed := map[*reader]bool{}        // by dead letters that do not come back
	for _, r := range v.readers {
		d.findRetries(r, waits)
	}
	for _, paths := range d.paths {
		for _, p := range paths {
			fed[p.to] = true
		}
	}
	v.readers = slices.DeleteFunc(v.readers, func(r *reader) bool {
		if waits[r] != nil && !fed[r] && r.fedOnlyBy(waits[r]) {
			r.retire(waits[r])
			return true
		} else if r.dead != nil && r.dead.expires {
			r.note(plan.Untranslatable, "RabbitMQ dead-letters its messages after %s. Expiry moves nothing here, so they stay until they are read. "+
				"To retry later, nak with a delay; to send later, publish a schedule; to drop them, set max_age.", brief(r.dead.ttl))
		}
		return false
	})
	d.breakCycles()
	for _, r := range v.readers {
		d.connect(r)
	}
	for _, r := range v.readers {
		r.trimFilters()
	}
}

// findPaths follows each reader's dead letters, and again when those of another bring it more keys.
func (d *deadLetters) findPaths() {
	todo := slices.DeleteFunc(slices.Clone(d.readers), func(r *reader) bool { return r.dead == nil })
	for _, r := range todo {
		d.keys[r] = r.keys()
	}
	for len(todo) > 0 && d.work <= maxWork {
		var fed []*reader
		brought := map[*reader][]string{}
		for _, r := range todo {
			d.paths[r] = d.pathsOf(r.dead, d.keys[r])
			for _, p := range d.paths[r] {
				if p.to.dead != nil && !p.to.dead.rekeyed {
					if brought[p.to] == nil {
						fed = append(fed, p.to)
					}
					brought[p.to] = append(brought[p.to], p.keys...)
				}
			}
		}
		todo = slices.DeleteFunc(fed, func(r *reader) bool {
			had := d.keys[r]
			d.keys[r] = minimal(slices.Concat(had, brought[r]))
			return slices.Equal(had, d.keys[r])
		})
	}
}

// brief writes 1h for 1h0m0s.
func brief(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}

func (r *reader) note(fit plan.Fit, format string, args ...any) {
	for _, q := range r.queues {
		q.add(note(fit, format, args...))
	}
}

// keys returns the patterns of the keys that its messages have.
func (r *reader) keys() []string {
	keys := make([]string, len(r.filters))
	for i, f := range r.filters {
		keys[i] = under(anyExchange, f)
	}
	return minimal(keys)
}

// pathsOf follows messages with those keys once they are dead-lettered.
func (v *vhost) pathsOf(dead *deadLettering, keys []string) (paths []path) {
	if dead.rekeyed {
		keys = []string{literalKey(dead.key)}
	}
	place := map[*reader]int{}
	arrive := func(q *queue, keys string) {
		if _, known := place[q.reader]; !known {
			place[q.reader], paths = len(paths), append(paths, path{to: q.reader})
		}
		paths[place[q.reader]].keys = append(paths[place[q.reader]].keys, keys)
	}
	if x := v.exchanges.byName[dead.exchange]; x != nil {
		v.follow(x, keys, arrive)
		for seen := map[*exchange]bool{x: true}; len(paths) == 0; seen[x] = true {
			if x = v.exchanges.byName[x.Alternate]; x == nil || seen[x] {
				break
			}
			v.follow(x, keys, arrive)
		}
	} else if dead.exchange == "" {
		for _, k := range keys {
			if _, name, _ := naming.Parse(k); !subject.HasWildcard(k) && v.queues.byName[name] != nil {
				arrive(v.queues.byName[name], k)
			}
		}
	}
	return paths
}

// findRetries takes out the paths that lead back to r, at once or through a queue in which messages wait.
func (d *deadLetters) findRetries(r *reader, waits map[*reader][]*reader) {
	var (
		loops bool
		delay time.Duration
	)
	d.paths[r] = slices.DeleteFunc(d.paths[r], func(p path) bool {
		if w := p.to; w != r {
			if w.dead == nil || !w.dead.expires || r.dead.expires && r.dead.ttl <= w.dead.ttl ||
				!slices.ContainsFunc(d.pathsOf(w.dead, p.keys), func(back path) bool { return back.to == r }) {
				return false
			}
			if waits[w] = append(waits[w], r); delay == 0 || w.dead.ttl < delay {
				delay = w.dead.ttl
			}
		}
		loops = true
		return true
	})
	switch {
	case delay > 0:
		r.note(plan.Approximate, "Rejected messages come back after %s. A nak takes the place of reject, and the consumer waits that long. Count deliveries in place of x-death.", brief(delay))
	case loops:
		r.note(plan.Approximate, "Its dead letters come straight back to it. Have the worker nak where it rejects.")
	case r.dead != nil && len(d.paths[r]) == 0:
		r.note(plan.Approximate, "Its dead letters reach no queue, so RabbitMQ drops them. Here 'dotbus dead ls' lists them.")
	}
	if loops {
		r.delivery.RetryDelay, r.delivery.MaxDeliver = delay, 0 // a message that ran out of deliveries went round too
	}
}

// breakCycles drops the paths that would close a circle.
func (d *deadLetters) breakCycles() {
	onPath := map[*reader]bool{} // false once searched
	var visit func(r *reader)
	visit = func(r *reader) {
		if _, seen := onPath[r]; seen {
			return
		}
		onPath[r] = true
		d.paths[r] = slices.DeleteFunc(d.paths[r], func(p path) bool {
			if p.to.rpc {
				r.note(plan.Untranslatable, "Its dead letters do not reach %s, which stores nothing. Have the worker send that request itself.", p.to.queues[0].name)
				return true
			} else if onPath[p.to] {
				r.note(plan.Untranslatable, "Its dead letters do not go on to %s, since they would come back. Use 'dotbus dead retry' to send a letter back.", p.to.queues[0].name)
				return true
			}
			visit(p.to)
			return false
		})
		onPath[r] = false
	}
	for _, r := range d.readers {
		visit(r)
	}
}

func (d *deadLetters) connect(r *reader) {
	if len(d.paths[r]) == 0 {
		return
	}
	r.delivery.DeadLetter = naming.DeadLetters(r.queues[0].name)
	var targets []string
	keysDecide := false
	for _, p := range d.paths[r] {
		keysDecide = keysDecide || !d.takesAll(r, p)
		if r.dead.expires || r.dead.overflows {
			for _, q := range p.to.queues {
				q.approximate("It gets what the workers of other queues give up on, and not what expires or overflows there.")
			}
		}
		p.to.filters = append(p.to.filters, r.delivery.DeadLetter)
		targets = append(targets, p.to.queues[0].name)
	}
	x := d.exchanges.byName[r.dead.exchange]
	if keysDecide || slices.ContainsFunc(d.paths[r], func(p path) bool { return x != nil && len(p.to.queues[0].caveats) > 0 }) {
		r.note(plan.Approximate, "Each of its dead letters goes to %s, where RabbitMQ may choose by the message, or drop it. Term takes the place of reject.", listed(targets))
	} else {
		r.note(plan.Exact, "Its dead letters go to %s. Term takes the place of reject.", listed(targets))
	}
}

// takesAll reports whether the path is that of all the reader's dead letters. Those that were sent to a queue
// by its name count only if it has no other messages.
func (d *deadLetters) takesAll(r *reader, p path) bool {
	if r.dead.rekeyed {
		return true
	}
	var passing plan.Overlaps[string]
	for _, keys := range p.keys {
		passing.Add(keys, keys)
	}
	byName := literalKey(r.queues[0].name)
	return !slices.ContainsFunc(d.keys[r], func(keys string) bool {
		for outer := range passing.With(keys) {
			if subject.Contains(outer, keys) {
				return false
			}
		}
		return keys != byName || len(d.keys[r]) == 1 || slices.ContainsFunc(r.queues[0].bindings, func(b *binding) bool { return slices.Contains(b.patterns, byName) })
	})
}

// fedOnlyBy reports whether all its bindings are from the dead-letter exchanges of those readers.
func (r *reader) fedOnlyBy(retrying []*reader) bool {
	theirs := map[string]bool{}
	for _, from := range retrying {
		theirs[from.dead.exchange] = true
	}
	return len(r.queues) == 1 && !slices.ContainsFunc(r.queues[0].bindings, func(b *binding) bool { return !theirs[b.Source] })
}

func (r *reader) retire(retrying []*reader) {
	var names []string
	for _, from := range retrying {
		names = append(names, from.queues[0].name)
	}
	q := r.queues[0]
	q.reader, q.notes, q.caveats = nil, nil, nil
	q.caveats.approximate("It holds the retries of %s, which a nak with a delay replaces. It gets no consumer, so a service that publishes to it must nak instead.", listed(names))
}
