// Package plantest makes random RabbitMQ topologies for tests, routes messages through them the
// slow and plain way, and does the same through a real server to which their plan is applied.
package plantest

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/translate"
	"github.com/dotbus/dotbus/internal/servertest"
)

// Topology is a one-vhost definitions file.
type Topology struct {
	Exchanges []Exchange `json:"exchanges"`
	Queues    []Queue    `json:"queues"`
	Bindings  []Binding  `json:"bindings"`
}

// Exchange is an exchange's definition.
type Exchange struct {
	Name     string `json:"name"`
	Type     string `json:"type"`
	Internal bool   `json:"internal"`
}

// Queue is a queue's definition. Its limits are too high to drop anything.
type Queue struct {
	Name      string         `json:"name"`
	Arguments map[string]int `json:"arguments"`
}

// Binding is a binding's definition.
type Binding struct {
	Source      string `json:"source"`
	Destination string `json:"destination"`
	Type        string `json:"destination_type"`
	Key         string `json:"routing_key"`
}

// Message is something to publish.
type Message struct{ Exchange, Key string }

var (
	exchangeNames = []string{"m", "m.n", "m~n", "queue", "$SYS", "a b/ü*"}
	queueNames    = []string{"a", "a.b", "a~b", "m", "*", "a..b", "$JS >", "#"}
	words         = []string{"a", "a", "a", "a", "b", "b", "b", "n", "", "*", "#", ">", "a*", "a b", "%", "ü"}
	bindingWords  = slices.Concat(words, []string{"*", "*", "*", "#", "#", "#"})
	types         = []string{plan.Topic, plan.Topic, plan.Topic, plan.Direct, plan.Fanout, plan.Headers}
	limits        = []map[string]int{{}, {}, {}, {"x-message-ttl": 3_600_000}, {"x-max-length": 100_000}}
)

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func key(r *rand.Rand, from []string, most int) string {
	parts := make([]string, r.IntN(most+1))
	for i := range parts {
		parts[i] = pick(r, from)
	}
	return strings.Join(parts, ".")
}

// MaxWords is the length of the longest key that Random publishes.
const MaxWords = 5

// Random returns a topology with awkward names and with cycles, and n messages to send through it.
func Random(seed uint64, n int) (top Topology, messages []Message) {
	r := rand.New(rand.NewPCG(seed, 0))
	open := []string{""}
	for _, name := range exchangeNames {
		x := Exchange{Name: name, Type: pick(r, types), Internal: r.IntN(6) == 0}
		if top.Exchanges = append(top.Exchanges, x); !x.Internal {
			open = append(open, name)
		}
	}
	for _, name := range queueNames {
		top.Queues = append(top.Queues, Queue{name, pick(r, limits)})
	}
	for range 4 + r.IntN(20) {
		b := Binding{pick(r, exchangeNames), pick(r, queueNames), "queue", key(r, bindingWords, 3)}
		if r.IntN(4) == 0 {
			b.Destination, b.Type = pick(r, exchangeNames), "exchange"
		}
		top.Bindings = append(top.Bindings, b)
	}
	for range n {
		m := Message{pick(r, open), key(r, words, MaxWords)}
		if b := pick(r, top.Bindings); m.Exchange == "" && r.IntN(4) > 0 {
			m.Key = pick(r, queueNames)
		} else if r.IntN(3) == 0 {
			m.Key = b.Key
		}
		messages = append(messages, m)
	}
	return top, messages
}

// JSON returns the text of the file.
func (top Topology) JSON() string {
	text, _ := json.Marshal(top)
	return string(text)
}

// Route returns, for each queue, the places in the list of the messages that reach it.
func (top Topology) Route(messages []Message) map[string][]int {
	got := map[string][]int{}
	for i, m := range messages {
		reached := map[[2]string]bool{{"exchange", m.Exchange}: true, {"queue", m.Key}: m.Exchange == ""}
		for range top.Exchanges { // no path is longer
			for _, b := range top.Bindings {
				if reached[[2]string{"exchange", b.Source}] && top.passes(b, m.Key) {
					reached[[2]string{b.Type, b.Destination}] = true
				}
			}
		}
		for _, q := range top.Queues {
			if reached[[2]string{"queue", q.Name}] {
				got[q.Name] = append(got[q.Name], i)
			}
		}
	}
	return got
}

func (top Topology) passes(b Binding, key string) bool {
	switch top.Exchanges[slices.IndexFunc(top.Exchanges, func(x Exchange) bool { return x.Name == b.Source })].Type {
	case plan.Direct:
		return b.Key == key
	case plan.Topic:
		return matches(split(b.Key), split(key))
	}
	return true
}

func split(key string) []string {
	if key == "" {
		return nil
	}
	return strings.Split(key, ".")
}

func matches(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return matches(pattern[1:], key) || len(key) > 0 && matches(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && matches(pattern[1:], key[1:])
}

// Plan translates definitions, and returns the plan as it is read back from its file.
func Plan(t testing.TB, text string, options translate.Options) *plan.Plan {
	t.Helper()
	defs, err := definitions.Parse("definitions.json", []byte(text))
	Must(t, err)
	p, err := translate.Plan(defs, options)
	Must(t, err)
	file, err := p.Encode()
	Must(t, err)
	p, err = plan.Load("plan.yaml", file)
	Must(t, err)
	return p
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Deliver publishes the messages where the vhost is applied, and returns what each queue's consumer
// gets, as Route does. A last message by way of each filter shows when everything has come.
func Deliver(t testing.TB, js jetstream.JetStream, v *plan.Vhost, messages []Message) map[string][]int {
	t.Helper()
	var taken plan.Patterns
	for _, s := range v.Streams {
		for _, pattern := range s.Subjects {
			taken.Add(pattern, s.Name)
		}
	}
	var acks []jetstream.PubAckFuture
	publish := func(to, body string) {
		if taken.Overlapping(to) != "" {
			ack, err := js.PublishAsync(to, []byte(body))
			Must(t, err)
			acks = append(acks, ack)
		}
	}
	for i, m := range messages {
		publish(naming.Subject(m.Exchange, m.Key), strconv.Itoa(i))
	}
	ends := map[string]map[string]bool{}
	for _, q := range v.Queues {
		ends[q.Name] = map[string]bool{}
		for _, filter := range q.Filters {
			last := strings.NewReplacer("*", "z", ">", "z").Replace(filter)
			if end := fmt.Sprint("end ", q.Name, " ", taken.Overlapping(last)); !ends[q.Name][end] {
				ends[q.Name][end] = true
				publish(last, end)
			}
		}
	}
	for _, ack := range acks {
		select {
		case <-ack.Ok():
		case err := <-ack.Err():
			t.Fatal(err)
		}
	}
	got := map[string][]int{}
	for _, q := range v.Queues {
		consumer, err := js.Consumer(t.Context(), q.Stream, q.Consumer)
		Must(t, err)
		deliveries, err := consumer.Messages()
		Must(t, err)
		for len(ends[q.Name]) > 0 {
			m, err := deliveries.Next(jetstream.NextMaxWait(servertest.Patience))
			Must(t, err)
			delete(ends[q.Name], string(m.Data()))
			if i, err := strconv.Atoi(string(m.Data())); err == nil {
				got[q.Name] = append(got[q.Name], i)
			}
		}
		deliveries.Stop()
		slices.Sort(got[q.Name])
	}
	return got
}

// Serve starts a server with streams, and returns a client of them.
func Serve(t testing.TB) jetstream.JetStream {
	js, err := jetstream.New(servertest.Start(t, "jetstream: true").Client(), jetstream.WithDefaultTimeout(servertest.Patience))
	Must(t, err)
	return js
}
