package translate

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/subject"
)

// A reader is a consumer or a queue group. It takes the place of one queue, or of all those among
// which an exchange spreads its messages, and then has the settings of the first.
type reader struct {
	settings
	name    string
	queues  []*queue
	filters []string
	stream  string
}

// route finds the subjects that reach each queue.
func (v *vhost) route() {
	for _, x := range v.exchanges.list {
		for _, b := range x.bindings {
			v.compile(b)
			for _, pattern := range b.patterns {
				x.routes.Add(pattern, route{b, pattern})
			}
		}
		v.noteAlternate(x)
	}
	v.makeReaders()
	v.spreadCaveats()
	for _, x := range v.exchanges.list {
		if !x.Internal {
			token := naming.Exchange(x.Name)
			v.follow(x, allKeys, func(q *queue, keys string) { q.reader.filters = append(q.reader.filters, under(token, keys)) })
		}
	}
	for _, r := range v.readers {
		r.trimFilters()
	}
}

func (b *binding) caveat(fit plan.Fit, format string, args ...any) {
	if b.queue != nil {
		b.queue.caveats.add(note(fit, format, args...))
	} else {
		b.exchange.caveats.add(note(fit, format, args...))
	}
}

// compile finds the keys that a binding passes. Where keys do not decide, it passes them all.
func (v *vhost) compile(b *binding) {
	switch x := b.from; {
	case x.routesAs == plan.Direct:
		b.patterns = []string{literalKey(string(b.Key))}
	case x.routesAs == plan.Topic:
		var upTo int
		if b.patterns, upTo = topicPatterns(string(b.Key), v.MaxWords); upTo >= 0 {
			b.caveat(plan.Approximate, "The # in %q is spelled out for keys of up to %d words, and a longer key may be missed. --max-words sets that length.", b.Key, upTo)
		}
	case x.routesAs == plan.Headers:
		mode, _ := b.Arguments["x-match"].(string)
		compares := false
		for name := range b.Arguments {
			compares = compares || name != "x-match" && (!strings.HasPrefix(name, "x-") || strings.HasSuffix(mode, "-with-x"))
		}
		if compares {
			b.caveat(plan.Untranslatable, "Exchange %s routes by headers, and a filter cannot, so all its messages come. Move the headers into the key and bind by that, or skip messages in the worker.", x.Name)
		}
		if compares || !strings.HasPrefix(mode, "any") {
			b.patterns = allKeys
		}
	case x.routesAs == plan.Fanout, x.spreads():
		b.patterns = allKeys
	default:
		b.patterns = allKeys
		x.caveat(plan.Untranslatable, "Exchange %s has the unknown type %s, so it is planned as a fanout. Narrow the filters by hand.", x.Name, x.routesAs)
	}
}

func (v *vhost) noteAlternate(x *exchange) {
	if x.Alternate == "" {
		return
	}
	x.untranslatable("No filter means \"matched nothing\", so nothing falls through to %s. Its stream takes only the keys that are bound: "+
		"a publisher that is told \"no responders\" can send the message on to %s.", x.Alternate, naming.Exchange(x.Alternate)+".KEY")
	if alternate := v.exchanges.byName[x.Alternate]; alternate != nil {
		alternate.caveats.add(note(plan.Untranslatable, "It does not get what %s cannot route, unless publishers send that on to %s.", x.Name, x.Alternate))
	}
}

func (v *vhost) makeReaders() {
	taken := names{}
	add := func(name string, queues ...*queue) *reader {
		r := &reader{settings: queues[0].settings, name: taken.claim(naming.Name(name), same), queues: queues}
		for _, q := range queues {
			q.reader, r.filters = r, append(r.filters, naming.Subject("", q.name))
		}
		v.readers = append(v.readers, r)
		return r
	}
	for _, x := range v.exchanges.list {
		if !x.spreads() || len(x.bindings) == 0 {
			continue
		}
		var shards []*queue
		for _, b := range x.bindings {
			if q := b.queue; q == nil || q.rpc || slices.ContainsFunc(q.bindings, func(other *binding) bool { return other.from != x }) {
				b.caveat(plan.Untranslatable, "It gets a share of the messages of %s in RabbitMQ, and all of them here. Let the workers of that exchange share one consumer.", x.Name)
			} else if q.bindings[0] == b {
				shards = append(shards, q)
			}
		}
		if len(shards) == 0 {
			continue
		}
		r := add(x.Name, shards...)
		if x.routesAs == byKey {
			r.delivery.OrderBy = "subject"
			x.approximate("Its queues become one consumer, which keeps the order of each key for any number of workers. Weights are left out.")
		}
		for _, q := range shards {
			q.caveats.approximate("The queues of %s share one consumer, which has the settings of %s.", x.Name, shards[0].name)
		}
	}
	for _, q := range v.queues.list {
		if q.reader == nil {
			add(q.name, q)
		}
	}
}

// spreadCaveats passes what is in doubt about an exchange to all that is bound to it, whatever the keys.
func (v *vhost) spreadCaveats() {
	const most = 8 // the worst fit always gets through
	pass := func(from notes, to *notes) (changed bool) {
		for _, n := range from {
			if len(*to) < most || n.Fit == plan.Untranslatable && plan.Worst(*to) != n.Fit {
				changed = to.add(n) || changed
			}
		}
		return changed
	}
	for todo := slices.Clone(v.exchanges.list); len(todo) > 0; todo = todo[1:] {
		for _, b := range todo[0].bindings {
			if b.queue != nil {
				pass(b.from.caveats, &b.queue.caveats)
			} else if pass(b.from.caveats, &b.exchange.caveats) {
				todo = append(todo, b.exchange)
			}
		}
	}
}

// maxWork bounds the patterns that are followed, since they multiply from exchange to exchange.
const maxWork = 2_000_000

// follow calls arrive for each queue, and each pattern of those keys that reach it from an exchange.
// Bindings may form cycles.
func (v *vhost) follow(from *exchange, keys []string, arrive func(q *queue, keys string)) {
	type step struct {
		at   *exchange
		keys string
	}
	var todo []step
	for _, k := range keys {
		todo = append(todo, step{from, k})
	}
	for seen := map[step]bool{}; len(todo) > 0 && v.work <= maxWork; todo = todo[1:] {
		s := todo[0]
		if seen[s] {
			continue
		}
		seen[s] = true
		for r := range s.at.routes.With(s.keys) {
			both, _ := subject.Intersect(s.keys, r.pattern)
			if v.work++; r.queue != nil {
				arrive(r.queue, both)
			} else {
				todo = append(todo, step{r.exchange, both})
			}
		}
		if v.work > maxWork {
			v.fail(from.at, "exchange %s: the paths through its bindings are too many to follow; try a lower --max-words", from.Name)
		}
	}
}

// What one config may hold, less room for dead letters.
const (
	maxPatterns = jsapi.MaxSubjects - 96
	maxTokens   = 32_000
)

// fitting returns how many of the patterns one config can hold.
func fitting(patterns []string) int {
	tokens := 0
	for i, p := range patterns {
		if tokens += subject.CountTokens(p); i == maxPatterns || tokens > maxTokens {
			return i
		}
	}
	return len(patterns)
}

func (r *reader) trimFilters() {
	if r.filters = minimal(r.filters); r.rpc || fitting(r.filters) == len(r.filters) {
		return
	}
	for _, q := range r.queues {
		q.caveats.untranslatable("Its bindings take more than the %d filters that a consumer may have, so all messages of its exchanges come. Bind by wildcards, or skip messages in the worker.", jsapi.MaxSubjects)
	}
	for _, f := range r.filters {
		if token := root(f); token != naming.Default && token != naming.Dead {
			r.filters = append(r.filters, token, token+".>")
		}
	}
	r.filters = minimal(r.filters)
}

func (q *queue) planned() plan.Queue {
	p := plan.Queue{Name: q.name, Type: q.kind, Routing: plan.Worst(q.caveats), Notes: slices.Concat(q.caveats, q.notes)}
	if r := q.reader; r != nil {
		p.RPC, p.Stream, p.Consumer, p.Filters, p.Delivery = r.rpc, r.stream, r.name, r.filters, r.delivery
	}
	return p
}
