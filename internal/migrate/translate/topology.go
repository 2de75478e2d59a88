package translate

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

type vhost struct {
	*translator
	plan.Vhost
	queueType        string // the default
	exchanges        ordered[exchange]
	queues           ordered[queue]
	policies         []definitions.Policy
	permissions      []definitions.Permission
	topicPermissions []definitions.Permission
	readers          []*reader
}

// ordered is a map that keeps the file's order.
type ordered[T any] struct {
	list   []*T
	byName map[string]*T
}

func (o *ordered[T]) add(name string, value *T) *T {
	if o.byName == nil {
		o.byName = map[string]*T{}
	}
	o.list, o.byName[name] = append(o.list, value), value
	return value
}

type exchange struct {
	plan.Exchange
	arguments
	routesAs string // its type, or the one that a plugin's type wraps
	bindings []*binding
	routes   plan.Overlaps[route]
	caveats  notes // why what passes through it may not reach the planned consumers
}

type queue struct {
	arguments
	name, kind string
	transient  bool
	bindings   []*binding
	caveats    notes // as an exchange's
	settings
	reader *reader // nil if nothing takes its place
}

type binding struct {
	definitions.Binding
	from     *exchange
	queue    *queue // where it leads, or else to exchange
	exchange *exchange
	patterns []string // of the keys that it passes
}

// A route is one pattern of a binding.
type route struct {
	*binding
	pattern string
}

// builtIn are the exchanges that every vhost has, and that no export lists.
var builtIn = map[string]string{
	"amq.direct": plan.Direct, "amq.fanout": plan.Fanout, "amq.topic": plan.Topic, "amq.headers": plan.Headers, "amq.match": plan.Headers,
	"amq.rabbitmq.log": plan.Topic, "amq.rabbitmq.trace": plan.Topic, "amq.rabbitmq.event": plan.Topic,
}

const (
	bridgePrefix    = "dotbus.bridge" // of what 'migrate bridge' declares
	generatedPrefix = "amq.gen-"      // of queues that RabbitMQ names
)

func (t *translator) vhost(name string) *vhost {
	name = cmp.Or(name, t.defs.Vhost, t.Vhost, "/")
	v := t.byName[name]
	if v == nil {
		v = &vhost{translator: t, Vhost: plan.Vhost{Name: name}}
		t.byName[name], t.vhosts = v, append(t.vhosts, v)
	}
	return v
}

// gather sorts the definitions by vhost.
func (t *translator) gather() {
	d := t.defs
	for _, def := range d.Vhosts {
		v := t.vhost(def.Name)
		inMetadata, _ := def.Metadata["default_queue_type"].(string)
		v.queueType = cmp.Or(inMetadata, def.QueueType)
		v.addLimits(def.Place, def.Limits)
	}
	for _, def := range d.Exchanges {
		t.vhost(def.Vhost).addExchange(def)
	}
	for _, def := range d.Queues {
		t.vhost(def.Vhost).addQueue(def)
	}
	for _, def := range d.Bindings {
		t.vhost(def.Vhost).addBinding(def)
	}
	for _, def := range d.Parameters {
		t.vhost(def.Vhost).addParameter(def)
	}
	for _, def := range d.Policies {
		v := t.vhost(def.Vhost)
		v.policies = append(v.policies, def)
	}
	for _, def := range d.Permissions {
		v := t.vhost(def.Vhost)
		v.permissions = append(v.permissions, def)
	}
	for _, def := range d.TopicPermissions {
		v := t.vhost(def.Vhost)
		v.topicPermissions = append(v.topicPermissions, def)
	}
}

func (v *vhost) mention(kind, name string, fit plan.Fit, format string, args ...any) {
	v.Other = append(v.Other, item(kind, name, fit, format, args...))
}

func (v *vhost) isBridge(kind, name string) bool {
	own := strings.HasPrefix(name, bridgePrefix)
	if own {
		v.mention(kind, name, plan.Exact, "It is the bridge's own, and is left out with its bindings.")
	}
	return own
}

const definedTwice = "It is defined again on line %d. The first definition is used."

func (v *vhost) addExchange(def definitions.Exchange) {
	if first := v.exchanges.byName[def.Name]; first != nil {
		first.exact(definedTwice, def.Line)
	} else if def.Name != "" && !v.isBridge("exchange", def.Name) {
		v.exchanges.add(def.Name, &exchange{
			Exchange:  plan.Exchange{Name: def.Name, Type: def.Type, Internal: bool(def.Internal), AutoDelete: bool(def.AutoDelete)},
			arguments: v.argumentsOf(def.Place, "exchange "+def.Name, def.Arguments),
		})
	}
}

func (v *vhost) addQueue(def definitions.Queue) {
	if first := v.queues.byName[def.Name]; first != nil {
		first.exact(definedTwice, def.Line)
	} else if !v.isBridge("queue", def.Name) {
		q := &queue{name: def.Name, arguments: v.argumentsOf(def.Place, "queue "+def.Name, def.Arguments)}
		kind, _ := q.text("x-queue-type")
		if q.kind = strings.ToLower(cmp.Or(kind, def.Type, v.queueType)); q.kind == "" || q.kind == "undefined" {
			q.kind = classic
		}
		q.transient = bool(def.AutoDelete || def.Durable != nil && !*def.Durable)
		v.queues.add(def.Name, q)
	}
}

// exchange returns one that something names, whether or not the file defines it.
func (v *vhost) exchange(at definitions.Place, name string) *exchange {
	x := v.exchanges.byName[name]
	if x == nil {
		v.addExchange(definitions.Exchange{Place: at, Name: name, Type: cmp.Or(builtIn[name], plan.Topic)})
		if x = v.exchanges.byName[name]; builtIn[name] == "" {
			x.caveat(plan.Approximate, "Exchange %s is used and not defined. It is taken for a topic exchange; if it is another kind, define it and plan again.", name)
		}
	}
	return x
}

func (x *exchange) caveat(fit plan.Fit, format string, args ...any) {
	x.add(note(fit, format, args...))
	x.caveats.add(note(fit, format, args...))
}

func (v *vhost) addBinding(def definitions.Binding) {
	toQueue, known := def.DestinationType == "queue", v.queues.byName[def.Destination] != nil
	switch name := def.Source + " to " + def.Destination; {
	case strings.HasPrefix(def.Source, bridgePrefix), strings.HasPrefix(def.Destination, bridgePrefix):
		return
	case def.Source == "" && toQueue && string(def.Key) == def.Destination:
		return // as every queue has
	case def.Source == "":
		v.mention("binding", "(default)"+name, plan.Exact, "RabbitMQ allows no binding from the default exchange, so it is left out.")
		return
	case toQueue && !known && strings.HasPrefix(def.Destination, generatedPrefix):
		v.mention("binding", name, plan.Approximate, "Its queue belongs to one connection. Have that service subscribe to the exchange's subjects.")
		return
	case toQueue && !known:
		v.addQueue(definitions.Queue{Place: def.Place, Name: def.Destination})
		v.queues.byName[def.Destination].approximate("It is bound and not defined, so a service must declare it. It is planned as a durable queue without arguments.")
	}
	b := &binding{Binding: def, from: v.exchange(def.Place, def.Source)}
	original := plan.Binding{Source: def.Source, Key: string(def.Key), Arguments: def.Arguments}
	if toQueue {
		b.queue, original.Queue = v.queues.byName[def.Destination], def.Destination
		b.queue.bindings = append(b.queue.bindings, b)
	} else {
		b.exchange, original.Exchange = v.exchange(def.Place, def.Destination), def.Destination
	}
	b.from.bindings, v.Bindings = append(b.from.bindings, b), append(v.Bindings, original)
}

func (v *vhost) addParameter(def definitions.Parameter) {
	switch def.Component {
	case "operator_policy": // among the policies
	case "vhost-limits":
		v.addLimits(def.Place, def.Limits)
	case "shovel":
		v.mention("shovel", def.Name, plan.Untranslatable, "It moves messages from %s to %s. Give the target's stream a source, which copies where a shovel moves.", def.From, def.To)
	case "federation-upstream", "federation-upstream-set":
		v.mention("federation", def.Name, plan.Untranslatable, noFederation)
	default:
		v.mention("parameter", def.Name, plan.Untranslatable, "It belongs to the plugin %q, which has no counterpart.", def.Component)
	}
}

const noFederation = "Nothing links separate brokers. Put the services on one cluster, and share subjects between its accounts by imports or sources."

func (v *vhost) addLimits(at definitions.Place, limits definitions.Table) {
	args := v.argumentsOf(at, "limits of vhost "+v.Name, limits)
	for _, key := range slices.Sorted(maps.Keys(limits)) {
		if slices.ContainsFunc(v.Other, func(i plan.Item) bool { return i.Kind == "limit" && i.Name == key }) {
			continue // an export has limits in two places
		}
		switch n, _ := args.integer(key); {
		case n < 0:
		case key == "max-connections" && n > 0:
			v.MaxConnections = n
			v.mention("limit", key, plan.Approximate, "It becomes the account's max_connections, which each node of a cluster counts for itself.")
		default:
			v.mention("limit", key, plan.Untranslatable, "No limit of an account counts the same thing. The nearest are max_streams, max_consumers and max_connections.")
		}
	}
}
