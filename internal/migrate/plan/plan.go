// Package plan is the file that says what each part of a RabbitMQ broker becomes. People edit it,
// and every phase of a migration reads it. The package does no I/O.
package plan

import "time"

// Plan is the whole file.
type Plan struct {
	Vhosts []Vhost `yaml:"vhosts"`
	Other  []Item  `yaml:"other,omitempty"` // what belongs to no vhost
}

// Vhost is a virtual host and the account that it becomes.
type Vhost struct {
	Name      string     `yaml:"name"`
	Account   string     `yaml:"account"`
	Exchanges []Exchange `yaml:"exchanges,omitempty"`
	Bindings  []Binding  `yaml:"bindings,omitempty"`
	Streams   []Stream   `yaml:"streams,omitempty"`
	Queues    []Queue    `yaml:"queues,omitempty"`
	Users     []User     `yaml:"users,omitempty"`
	// MaxConnections is the account's limit, or 0 for none.
	MaxConnections int64  `yaml:"max_connections,omitempty"`
	Other          []Item `yaml:"other,omitempty"`
}

// Item tells what became of something that has no counterpart of its own, such as a policy.
type Item struct {
	Kind  string `yaml:"kind"`
	Name  string `yaml:"name"`
	Notes []Note `yaml:"notes"`
}

// The kinds of retention, and what a full stream discards.
const (
	Interest, Limits = "interest", "limits"
	Old, New         = "old", "new"
)

// The types of exchange that have a translation.
const (
	Direct         = "direct"
	Fanout         = "fanout"
	Topic          = "topic"
	Headers        = "headers"
	ConsistentHash = "x-consistent-hash"
)

// Exchange is an exchange as RabbitMQ has it. The built-in ones are listed if something is bound
// to them, and the default exchange never is.
type Exchange struct {
	Name       string `yaml:"name"`
	Type       string `yaml:"type"`
	Internal   bool   `yaml:"internal,omitempty"`
	AutoDelete bool   `yaml:"auto_delete,omitempty"`
	Alternate  string `yaml:"alternate,omitempty"` // by argument or by policy
	Notes      []Note `yaml:"notes,omitempty"`
}

// Binding is a binding as RabbitMQ has it. It leads to either a queue or an exchange.
type Binding struct {
	Source   string `yaml:"source"`
	Key      string `yaml:"key"`
	Queue    string `yaml:"queue,omitempty"`
	Exchange string `yaml:"exchange,omitempty"`
	// Arguments hold strings, ints, floats, booleans, nil, and lists and tables of those.
	Arguments map[string]any `yaml:"arguments,omitempty,flow"`
}

// Stream is a stream to make.
type Stream struct {
	Name      string        `yaml:"name"`
	Subjects  []string      `yaml:"subjects,omitempty,flow"`
	Sources   []Source      `yaml:"sources,omitempty"`
	Retention string        `yaml:"retention"` // interest or limits
	Replicas  int           `yaml:"replicas,omitempty"`
	MaxAge    time.Duration `yaml:"max_age,omitempty"`
	MaxMsgs   int64         `yaml:"max_msgs,omitempty"`
	MaxBytes  int64         `yaml:"max_bytes,omitempty"`
	Discard   string        `yaml:"discard,omitempty"` // old or new
}

// Source is a stream from which another copies what matches the filters, or everything.
type Source struct {
	Stream  string   `yaml:"stream"`
	Filters []string `yaml:"filters,omitempty,flow"`
}

// Queue is a queue and what takes its place.
//
// An RPC queue has no stream: its workers subscribe to Filters in the queue group Consumer. A queue
// with no Consumer needs nothing in its place, and its notes say why. Several queues may name one
// consumer, with the same settings.
type Queue struct {
	Name     string   `yaml:"name"`
	Type     string   `yaml:"type,omitempty"` // classic, quorum or stream
	RPC      bool     `yaml:"rpc,omitempty"`
	Stream   string   `yaml:"stream,omitempty"`
	Consumer string   `yaml:"consumer,omitempty"`
	Filters  []string `yaml:"filters,omitempty,flow"`
	Delivery `yaml:",inline"`
	// Routing says whether Filters match the very messages that are published to the queue.
	Routing Fit    `yaml:"routing"`
	Notes   []Note `yaml:"notes,omitempty"`
}

// Delivery is how a consumer hands out messages.
type Delivery struct {
	AckWait      time.Duration `yaml:"ack_wait,omitempty"`
	MaxDeliver   int           `yaml:"max_deliver,omitempty"`
	DeadLetter   string        `yaml:"dead_letter,omitempty"`
	RetryDelay   time.Duration `yaml:"retry_delay,omitempty"`
	OrderBy      string        `yaml:"order_by,omitempty"`
	Prefetch     int           `yaml:"prefetch,omitempty"`
	SingleActive bool          `yaml:"single_active,omitempty"`
	Expires      time.Duration `yaml:"expires,omitempty"`
}

// User is a login to an account, and what it may do there.
type User struct {
	Name      string   `yaml:"name"`
	Inbox     string   `yaml:"inbox,omitempty"` // the prefix that its client must use
	Publish   []string `yaml:"publish,flow"`
	Subscribe []string `yaml:"subscribe,flow"`
	Responds  bool     `yaml:"allow_responses,omitempty"`
	Notes     []Note   `yaml:"notes,omitempty"`
}

// Fit is how well something translates.
type Fit string

// The fits, from best to worst.
const (
	Exact          Fit = "exact"
	Approximate    Fit = "approximate"
	Untranslatable Fit = "not translatable"
)

// Note says what became of a setting: how it differs, or what to do instead.
type Note struct {
	Fit  Fit    `yaml:"fit"`
	Text string `yaml:"text"`
}

// Worst returns the fit of an item with these notes.
func Worst(notes []Note) Fit {
	worst := Exact
	for _, n := range notes {
		if n.Fit == Untranslatable || worst == Exact {
			worst = n.Fit
		}
	}
	return worst
}

// Vhost returns the vhost of that name, or nil.
func (p *Plan) Vhost(name string) *Vhost {
	for i := range p.Vhosts {
		if p.Vhosts[i].Name == name {
			return &p.Vhosts[i]
		}
	}
	return nil
}
