package insight

import "time"

// The subjects of the requests. Each takes its request type as JSON, or an empty body,
// and is answered once, for the whole cluster.
const (
	TopologySubject = "$DOTBUS.INSIGHT.TOPOLOGY"
	ExplainSubject  = "$DOTBUS.INSIGHT.EXPLAIN"
	DoctorSubject   = "$DOTBUS.INSIGHT.DOCTOR"
)

// Failure is the reply to a request that is refused, as {"error": {...}}.
type Failure struct { //nolint:errname // it is a reply first
	Code        int    `json:"code"` // as in HTTP
	Description string `json:"description"`
}

func (f *Failure) Error() string { return f.Description }

// Heading opens every answer.
type Heading struct {
	Account string    `json:"account"`
	Time    time.Time `json:"time"`
	Nodes   []string  `json:"nodes"`                   // that answered; none when a config is explained
	Missing []string  `json:"missing_nodes,omitempty"` // that did not, or that have left lately
}

// TopologyRequest asks who talks to whom.
type TopologyRequest struct {
	Account string `json:"account,omitempty"` // for the system account's users, who may ask about any
	Pattern string `json:"pattern,omitempty"`
	// System includes inboxes and the server's APIs, as a Pattern that names them does.
	System bool `json:"system,omitempty"`
	// Limit is the most subjects, and idle receivers, to list: 1000 unless it is set.
	// Subjects with unheard or denied messages are kept first, then the busiest.
	Limit int `json:"limit,omitempty"`
}

// Topology is the subjects that were published to in the last hour, sorted by name.
type Topology struct {
	Heading
	Subjects     []Subject `json:"subjects"`
	MoreSubjects int       `json:"more_subjects,omitempty"`
	// Idle are the receivers of none of them.
	Idle     []Receiver `json:"idle"`
	MoreIdle int        `json:"more_idle,omitempty"`
}

// Traffic counts messages. Rates are per second, over the last 5 to 10 seconds.
type Traffic struct {
	Msgs        int64     `json:"msgs"` // with the unheard and the denied
	Bytes       int64     `json:"bytes"`
	Rate        float64   `json:"rate"`
	ByteRate    float64   `json:"byte_rate"`
	Unheard     int64     `json:"unheard"`
	Denied      int64     `json:"denied"`
	LastHeard   time.Time `json:"last_heard,omitzero"`
	LastUnheard time.Time `json:"last_unheard,omitzero"`
	LastDenied  time.Time `json:"last_denied,omitzero"`
}

// Subject is the subjects of one shape, in which {id} stands for ids, {any} for a place
// with too many different tokens, and a final > for the rest.
type Subject struct {
	Subject string `json:"subject"`
	Example string `json:"example,omitempty"` // a real one, fit for explain
	Traffic
	Request        bool        `json:"request,omitempty"`   // some messages had a reply subject
	MappedTo       []string    `json:"mapped_to,omitempty"` // Receivers are then those of these subjects
	Publishers     []Publisher `json:"publishers"`
	MorePublishers int         `json:"more_publishers,omitempty"`
	Receivers      []Receiver  `json:"receivers"`
	MoreReceivers  int         `json:"more_receivers,omitempty"`
}

// Client is a service: the connections that share a client name and a user.
type Client struct {
	Name string `json:"name"`
	User string `json:"user,omitempty"`
}

// Publisher is a service's share of a subject.
type Publisher struct {
	Client
	Imported bool `json:"imported,omitempty"` // Name is that of another account
	Traffic
}

// Kind is what a Receiver is.
type Kind string

// The kinds of receiver.
const (
	KindSubscriber Kind = "subscriber"
	KindQueue      Kind = "queue"   // a service's members of a queue group
	KindStream     Kind = "stream"  // Name is the stream's
	KindAccount    Kind = "account" // through an import; Name is the other account's
	KindServer     Kind = "server"  // one of the server's own APIs
)

// Receiver is something that takes messages.
type Receiver struct {
	Kind Kind `json:"kind"`
	Client
	Queue string `json:"queue,omitempty"`
	// Pattern is narrowed to the subject at hand if the asker may not read all of it.
	Pattern       string     `json:"pattern"`
	Count         int        `json:"count,omitempty"`     // of subscriptions
	StoredAs      string     `json:"stored_as,omitempty"` // if the stream transforms the subject
	Consumers     []Consumer `json:"consumers,omitempty"` // of a stream, that get the subject
	MoreConsumers int        `json:"more_consumers,omitempty"`
	CopiedTo      []string   `json:"copied_to,omitempty"` // the stream's mirrors, and those it is a source of
}

// Consumer is a stream's consumer.
type Consumer struct {
	Name       string   `json:"name"`
	Filters    []string `json:"filters,omitempty"`
	Pending    uint64   `json:"pending"`
	AckPending int      `json:"ack_pending"`
	Push       bool     `json:"push,omitempty"`
	// Workers are the services that pull from it, or that it pushes to.
	Workers     []Client `json:"workers"`
	MoreWorkers int      `json:"more_workers,omitempty"`
}

// ExplainRequest asks what would become of a message.
type ExplainRequest struct {
	Account string `json:"account,omitempty"`
	Subject string `json:"subject"`
	// User is who publishes: the asker, unless it is set. Only a user with no
	// permissions block may ask about another.
	User string `json:"user,omitempty"`
}

// Outcome is what would become of a message.
type Outcome string

// The outcomes.
const (
	Delivered Outcome = "delivered"
	Unheard   Outcome = "unheard"
	Denied    Outcome = "denied"
	Allowed   Outcome = "allowed" // by a config, which cannot tell who listens
)

// Explanation is the way that a message would take.
type Explanation struct {
	Heading
	Subject    string     `json:"subject"`
	User       string     `json:"user,omitempty"`
	Outcome    Outcome    `json:"outcome"`
	Summary    string     `json:"summary"`
	Steps      []Step     `json:"steps"` // the first is the subject as published
	NearMisses []NearMiss `json:"near_misses"`
}

// The ways in which a message gets to a Step.
const (
	ViaMapping   = "mapping"
	ViaCopy      = "copy"
	ViaNoMapping = "unmapped" // the share that a mapping leaves as it is
	ViaStream    = "stream import"
	ViaService   = "service import"
)

// Step is a subject that the message has on its way.
type Step struct {
	From    int    `json:"from"` // the index of the step before; -1 for the first
	Via     string `json:"via,omitempty"`
	Rule    string `json:"rule,omitempty"`
	Percent int    `json:"percent"` // of the messages at From that come this way
	Account string `json:"account"`
	Subject string `json:"subject,omitempty"` // empty if Hidden

	Permission *Permission `json:"permission,omitempty"`
	Refusal    string      `json:"refusal,omitempty"`    // why it stops here
	Undeclared bool        `json:"undeclared,omitempty"` // the account's schema lacks the subject
	// Hidden marks a step beyond the asker's account or rights, of which only Heard is told.
	Hidden        bool       `json:"hidden,omitempty"`
	Heard         bool       `json:"heard"`
	Receivers     []Receiver `json:"receivers,omitempty"`
	MoreReceivers int        `json:"more_receivers,omitempty"`
}

// Permission is the verdict of the publisher's permissions.
type Permission struct {
	Allowed bool   `json:"allowed"`
	Rule    string `json:"rule,omitempty"`
	Reason  string `json:"reason"`
}

// NearMiss is a receiver that almost gets the message.
type NearMiss struct {
	Receiver
	Consumer string `json:"consumer,omitempty"` // if the stream stores it, and this consumer's filter misses
	Reason   string `json:"reason"`
}

// DoctorRequest asks what is wrong.
type DoctorRequest struct {
	Account string   `json:"account,omitempty"`
	Off     []string `json:"off,omitempty"` // checks and lint rules to leave out
}

// Checkup lists what is wrong, worst first.
type Checkup struct {
	Heading
	Findings     []Finding `json:"findings"`
	MoreFindings int       `json:"more_findings,omitempty"`
}

// Level is how much a finding matters.
type Level string

// The levels.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Note    Level = "note"
)

// Finding is one thing that is wrong.
type Finding struct {
	Level   Level  `json:"level"`
	Check   string `json:"check"` // one of Checks, or a lint rule
	Summary string `json:"summary"`
	Fix     string `json:"fix"`
	Count   int64  `json:"count,omitempty"` // of messages, mostly; it orders the findings of one check

	// What it is about, as far as that applies.
	Subject  string `json:"subject,omitempty"`
	Example  string `json:"example,omitempty"`
	Stream   string `json:"stream,omitempty"`
	Consumer string `json:"consumer,omitempty"`
	Client   string `json:"client,omitempty"`
	Node     string `json:"node,omitempty"`
}
