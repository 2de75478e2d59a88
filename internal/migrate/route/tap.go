package route

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/plan"
)

const (
	// Prefix starts the name of every queue that the migration commands make in RabbitMQ.
	Prefix = "dotbus.bridge"
	// Firehose is the exchange that describes every publish while tracing is on.
	Firehose = "amq.rabbitmq.trace"
)

// Binding is a binding of a listening queue.
type Binding struct {
	Exchange, Key string
	Arguments     amqp.Table
}

// String is equal for equal bindings.
func (b Binding) String() string {
	return fmt.Sprintf("%q %q %#v", b.Exchange, b.Key, b.Arguments)
}

// copying lists the types of exchange that give a message to every queue that matches.
// Others, such as consistent-hash, would share their messages out between the tap and the real queues.
var copying = []string{plan.Direct, plan.Fanout, plan.Topic, plan.Headers, "x-delayed-message"}

// Taps returns the bindings by which one more queue gets what the chosen queues get.
//
// They are copies of those queues' own bindings, and never wider. A message that reached no queue before
// then reaches none now, so it is still returned to its publisher or passed to the alternate exchange.
// Where no queue may be bound, the tap goes on the exchange before, and on the firehose.
func Taps(exchanges []plan.Exchange, bindings []plan.Binding, chosen func(queue string) bool) []Binding {
	bindable := map[string]bool{}
	for _, x := range exchanges {
		bindable[x.Name] = slices.Contains(copying, x.Type) && !strings.HasPrefix(x.Name, "amq.rabbitmq.")
	}
	var taps []Binding
	seen := map[string]bool{}
	add := func(b Binding) {
		if !seen[b.String()] {
			seen[b.String()], taps = true, append(taps, b)
		}
	}
	wanted := func(b plan.Binding) bool {
		return b.Source != "" && b.Queue != "" && !strings.HasPrefix(b.Queue, Prefix) && chosen(b.Queue)
	}
	sharing, onward := map[string]bool{}, map[string]bool{}
	for _, b := range bindings {
		onward[b.Source] = onward[b.Source] || b.Exchange != ""
		sharing[b.Source] = sharing[b.Source] || wanted(b) && !bindable[b.Source]
	}
	for _, b := range bindings {
		switch {
		case bindable[b.Source] && (wanted(b) || sharing[b.Exchange]):
			add(Binding{b.Source, b.Key, Table(b.Arguments)})
		case wanted(b) && !onward[b.Source] && !strings.HasPrefix(b.Source, "amq.rabbitmq."):
			add(Traced(b.Source)) // with an exchange behind it, a message would be seen twice
		}
	}
	return taps
}

// Traced returns the binding that gets an exchange's messages from the firehose.
func Traced(exchange string) Binding { return Binding{Firehose, "publish." + exchange, amqp.Table{}} }

// Table returns arguments from a plan or the management API with the types that the AMQP library sends.
func Table(arguments map[string]any) amqp.Table {
	table := amqp.Table{}
	for name, value := range arguments {
		table[name] = field(value)
	}
	return table
}

func field(value any) any {
	switch v := value.(type) {
	case int: // the library would cut it to 32 bits
		return int64(v)
	case json.Number:
		if n, err := v.Int64(); err == nil {
			return n
		}
		f, _ := v.Float64()
		return f
	case map[string]any:
		return Table(v)
	case []any:
		items := make([]any, len(v))
		for i, item := range v {
			items[i] = field(item)
		}
		return items
	}
	return value
}

// Bounded returns the arguments of a queue that drops its oldest messages into another, and so never
// makes RabbitMQ refuse a publish. Arguments take precedence over the application's policies.
func Bounded(messages, bytes int64, dropInto string) amqp.Table {
	return amqp.Table{
		"x-queue-type": "classic", "x-max-length": messages, "x-max-length-bytes": bytes, "x-overflow": "drop-head",
		"x-dead-letter-exchange": "", "x-dead-letter-routing-key": dropInto,
	}
}

// Nowhere is the name of no queue.
const Nowhere = Prefix + ".nowhere"

// Downstream returns an exchange and those that its messages can reach.
func Downstream(v *plan.Vhost, exchange string) map[string]bool {
	next := map[string][]string{}
	for _, b := range v.Bindings {
		next[b.Source] = append(next[b.Source], b.Exchange)
	}
	for _, x := range v.Exchanges {
		next[x.Name] = append(next[x.Name], x.Alternate)
	}
	reached := map[string]bool{}
	for open := []string{exchange}; len(open) > 0; open = open[1:] {
		if name := open[0]; name != "" && !reached[name] {
			reached[name], open = true, append(open, next[name]...)
		}
	}
	return reached
}
