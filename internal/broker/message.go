package broker

import "github.com/dotbus/dotbus/internal/auth"

// Message is one message on its way to subscribers. A Receiver borrows it, and the
// bytes it points to, for one call, and changes neither.
type Message struct {
	Subject []byte // what the message is routed on
	Reply   []byte
	Header  []byte // from "NATS/1.0" to the empty line; empty if there is none
	Payload []byte

	// Shown, if set, is the subject that clients see in place of Subject. A consumer
	// routes to an inbox and shows the stored subject.
	Shown []byte
	// Queue, if set, passes over every queue group of another name.
	Queue string

	// Origin says who published the message. Publish fills it in if it is nil.
	Origin *Origin
	// Imported reports that the message came from another account. Origin, and its
	// permissions, then speak of that account's subjects and not of this one's.
	Imported bool

	course
}

// course is what the broker knows of a message's way so far.
type course struct {
	written *Message // as a client sent it
	tail    []byte   // the wire.Command.Tail of Reply, Header and Payload, or nil
	noEcho  *Session // the publisher, if it does not want its own messages
	via     *frame   // the latest account boundary crossed
	final   bool     // cross no further boundary
	fromFar bool     // another node sent it: deliver only here, and only to queues
	queues  []string
	trace   *trace  // nil unless its way is being recorded
	served  *ledger // who has it already, if a mapping makes copies
}

// Lent reports whether m came from another account through a stream import, or as a
// service's answer. It is then there to be read, and is no request to the server: only
// a service import grants that.
func (m *Message) Lent() bool { return m.Imported && m.final }

// Written returns the subject and reply that the publisher gave, before mappings and imports.
func (m *Message) Written() (subject, reply []byte) {
	if m.written != nil {
		m = m.written
	}
	return m.Subject, m.Reply
}

// Origin is the publisher of a message. It never changes, so a Receiver may keep it.
type Origin struct {
	Account  *Account
	ConnID   uint64       // the client connection; 0 if there is none
	User     string       // empty without a login
	Policy   *auth.Policy // nil allows everything
	Internal bool         // a part of the server, not a client
	Remote   bool         // the message arrived over a link from another node
	// Node and Run say where ConnID is, and in which life of that node, if it came with a Remote message.
	Node string
	Run  uint64
}

// Drained returns nil unless the publisher is a client that has fallen behind in reading,
// and then a channel that is closed when it catches up or goes.
func (o *Origin) Drained() <-chan struct{} {
	if s := o.Account.broker.session(o.ConnID); s != nil && !o.Remote {
		return s.conn.Drained()
	}
	return nil
}

// Receiver is a subscriber inside the process.
type Receiver interface {
	// Deliver runs on the publisher's goroutine, so several may run at once and each
	// must be quick. No lock of the broker is held: it may subscribe, unsubscribe and
	// publish into b. It must not flush b or keep it.
	Deliver(b *Batch, m *Message)
}

// ReceiverFunc makes a Receiver of a function.
type ReceiverFunc func(b *Batch, m *Message)

// Deliver calls f.
func (f ReceiverFunc) Deliver(b *Batch, m *Message) { f(b, m) }
