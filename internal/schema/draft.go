package schema

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

var notInNames = regexp.MustCompile(`[^A-Za-z0-9]+`)

// serviceName makes a client's name fit for a schema. Names that would share a
// password variable become one.
func serviceName(client string) string {
	return cmp.Or(strings.Trim(notInNames.ReplaceAllString(strings.ToLower(client), "-"), "-"), "unnamed")
}

func texts(list []string) []Text {
	var out []Text
	for _, s := range slices.Compact(slices.Sorted(slices.Values(list))) {
		out = append(out, Text{Value: s})
	}
	return out
}

// numberVariables gives each variable of a template a name of its own: {id}, {id2}.
func numberVariables(template string) string {
	parts, seen := tokens(template), map[string]int{}
	for i, token := range parts {
		if seen[token]++; seen[token] > 1 && isWholeVariable(token) {
			parts[i] = token[:len(token)-1] + strconv.Itoa(seen[token]) + "}"
		}
	}
	return strings.Join(parts, ".")
}

// Draft returns a schema of what d publishes, with whoever gets each subject.
func Draft(d *Design) *Schema {
	type traffic struct {
		name       string
		request    bool
		publishers []string
	}
	sent, stored := map[string]*traffic{}, map[string][]string{}
	var subscriptions []Use
	for _, u := range d.Uses {
		switch name := shape(u.Subject); {
		case isSystem(name):
		case u.Role == Subscribe:
			subscriptions = append(subscriptions, u)
		case u.Role == Store:
			stored[u.Who] = append(stored[u.Who], u.Subject)
		case subject.ValidLiteral(name):
			t := cmp.Or(sent[Pattern(name)], &traffic{name: numberVariables(name)})
			t.request, t.publishers = t.request || u.Role == Request, append(t.publishers, serviceName(u.Who))
			sent[Pattern(name)] = t
		}
	}
	s := new(Schema)
	declared := slices.Sorted(maps.Keys(sent))
	for _, pattern := range declared {
		var subscribers []string
		for _, u := range subscriptions {
			if subject.Overlaps(Pattern(u.Subject), pattern) {
				subscribers = append(subscribers, serviceName(u.Who))
			}
		}
		t := sent[pattern]
		s.Subjects = append(s.Subjects, Subject{Name: Text{Value: t.name}, Request: t.request, Publishers: texts(t.publishers), Subscribers: texts(subscribers)})
	}
	wider := map[string][]string{}
	for _, u := range subscriptions {
		if pattern := Pattern(u.Subject); !containedInAny(declared, pattern) {
			wider[pattern] = append(wider[pattern], serviceName(u.Who))
		}
	}
	for _, pattern := range slices.Sorted(maps.Keys(wider)) {
		s.Subscriptions = append(s.Subscriptions, Subscription{Text{Value: pattern}, texts(wider[pattern])})
	}
	for _, name := range slices.Sorted(maps.Keys(stored)) {
		stream := Stream{Name: Text{Value: name}, Subjects: texts(stored[name])}
		for _, r := range d.Readers {
			if r.Stream == name {
				service := Text{Value: serviceName(cmp.Or(r.Who, r.Consumer))}
				stream.Consumers = append(stream.Consumers, Consumer{Text{Value: r.Consumer}, service, texts(r.Filters)})
			}
		}
		s.Streams = append(s.Streams, stream)
	}
	return s
}

// Layouts names the starting points that [Layout] knows.
var Layouts = []string{"namespace", "identifier", "dimensions"}

// Layout returns a small shop in one of the [Layouts], or nil for another name.
func Layout(name string) *Schema {
	start, known := map[string]string{"namespace": "", "identifier": "{tenant}.", "dimensions": "{env}.{region}."}[name]
	if !known {
		return nil
	}
	declare := func(name, description, owner, publisher, subscriber string) Subject {
		return Subject{
			Name: Text{Value: start + name}, Description: description, Owner: owner,
			Publishers: texts([]string{publisher}), Subscribers: texts([]string{subscriber}),
		}
	}
	check := declare("stock.v1.item.check", "A request: is the item in stock?", "warehouse", "checkout", "stock")
	check.Request = true
	orders := texts([]string{start + "orders.v1.>"})
	return &Schema{
		Subjects: []Subject{declare("orders.v1.order.created", "An event: an order was placed.", "sales", "checkout", "mailer"), check},
		Streams:  []Stream{{Text{Value: "ORDERS"}, orders, []Consumer{{Text{Value: "billing"}, Text{Value: "billing"}, orders}}}},
	}
}
