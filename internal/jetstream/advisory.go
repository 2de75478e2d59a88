package jetstream

import (
	"strings"
	"time"

	"github.com/nats-io/nuid"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

const (
	advisoryPrefix = "$JS.EVENT.ADVISORY."
	advisoryType   = "io.nats.jetstream.advisory.v1."
)

// advisory has the fields of every kind of advisory. Each kind sets a few.
type advisory struct {
	Type      string    `json:"type"`
	ID        string    `json:"id"`
	Timestamp time.Time `json:"timestamp"`
	Domain    string    `json:"domain,omitempty"`
	Account   string    `json:"account,omitempty"`
	Stream    string    `json:"stream,omitempty"`
	Consumer  string    `json:"consumer,omitempty"`
	Action    string    `json:"action,omitempty"`

	ConsumerSeq uint64 `json:"consumer_seq,omitempty"`
	StreamSeq   uint64 `json:"stream_seq,omitempty"`
	Deliveries  uint32 `json:"deliveries,omitempty"`
	AckTime     int64  `json:"ack_time,omitempty"`
	Reason      string `json:"reason,omitempty"`

	Paused     *bool      `json:"paused,omitempty"`
	PauseUntil *time.Time `json:"pause_until,omitempty"`
	Batch      string     `json:"batch,omitempty"`

	Missed      uint64 `json:"missed,omitempty"`
	MissedTotal uint64 `json:"missed_total,omitempty"`

	Group    string `json:"group,omitempty"`
	PinnedID string `json:"pinned_id,omitempty"`

	State *jsapi.StreamState `json:"state,omitempty"`
	Start time.Time          `json:"start,omitzero"`
	End   time.Time          `json:"end,omitzero"`
	Bytes int64              `json:"bytes,omitempty"`

	Leader   string           `json:"leader,omitempty"`
	Replicas []jsapi.PeerInfo `json:"replicas,omitempty"`
	Cluster  string           `json:"cluster,omitempty"`
	ServerID string           `json:"server_id,omitempty"`

	Server   string       `json:"server,omitempty"`
	Client   *auditClient `json:"client,omitempty"`
	Subject  string       `json:"subject,omitempty"`
	Request  string       `json:"request,omitempty"`
	Response string       `json:"response,omitempty"`
}

type auditClient struct {
	ID      uint64 `json:"id,omitempty"`
	Account string `json:"acc"`
	User    string `json:"user,omitempty"`
}

// notice is an advisory and where it goes.
type notice struct {
	subject string
	advisory
}

// announce publishes advisories. No stream's lock may be held.
func (a *account) announce(notices ...notice) {
	out := a.service.broker.NewBatch()
	defer out.Close()
	for i := range notices {
		a.announceIn(out, &notices[i])
	}
}

func (a *account) announceIn(out *broker.Batch, n *notice) {
	bus, subject := a.bus.Load(), []byte(n.subject)
	if bus.HasInterest(subject) {
		n.ID, n.Timestamp, n.Domain = nuid.Next(), time.Now().UTC(), a.service.domain
		out.Publish(bus, &broker.Message{Subject: subject, Payload: mustJSON(&n.advisory)})
	}
}

func (a *account) announceStream(event, action, name string) {
	a.announce(notice{advisoryPrefix + "STREAM." + event + "." + name, advisory{Type: advisoryType + "stream_action", Stream: name, Action: action}})
}

// audit tells who changed what.
func (r *request) audit(out *broker.Batch, reply []byte) {
	r.account.announceIn(out, &notice{advisoryPrefix + "API", advisory{
		Type: advisoryType + "api_audit", Server: r.service.name,
		Client:  r.client(),
		Subject: r.subject, Request: string(r.body), Response: string(reply),
	}})
}

func (r *request) client() *auditClient {
	return &auditClient{ID: r.origin.ConnID, Account: r.origin.Account.Name(), User: r.origin.User}
}

// announceTransfer tells that a snapshot or a restore has begun or is complete.
func (r *request) announceTransfer(event string, a advisory) {
	a.Type, a.Stream, a.Client, a.Server = advisoryType+strings.ToLower(event), r.stream, r.client(), r.service.name
	r.account.announce(notice{advisoryPrefix + "STREAM." + event + "." + r.stream, a})
}

// notify queues an advisory about a consumer. It needs the state lock.
func (h *hosted) notify(event, kind, consumer string, a advisory) {
	a.Type, a.Stream, a.Consumer = advisoryType+kind, h.name, consumer
	h.notices = append(h.notices, notice{advisoryPrefix + event + "." + h.name + "." + consumer, a})
}

func (h *hosted) notifyOf(e *stream.Event) {
	a := advisory{ConsumerSeq: e.ConsumerSeq, StreamSeq: e.Seq, Deliveries: e.Deliveries, Reason: string(e.Reason)}
	switch e.Kind {
	case stream.ConsumerCreated:
		h.notify("CONSUMER.CREATED", "consumer_action", e.Name, advisory{Action: "create"})
	case stream.ConsumerDeleted:
		h.notify("CONSUMER.DELETED", "consumer_action", e.Name, advisory{Action: "delete"})
	case stream.MaxDeliveries:
		a.ConsumerSeq = 0
		h.notify("CONSUMER.MAX_DELIVERIES", "max_deliver", e.Name, a)
	case stream.Terminated:
		h.notify("CONSUMER.MSG_TERMINATED", "terminated", e.Name, a)
	case stream.Naked:
		h.notify("CONSUMER.MSG_NAKED", "nak", e.Name, a)
	case stream.AckSampled:
		a.Type, a.Stream, a.Consumer, a.AckTime = "io.nats.jetstream.metric.v1.consumer_ack", h.name, e.Name, e.Delay
		h.notices = append(h.notices, notice{"$JS.EVENT.METRIC.CONSUMER.ACK." + h.name + "." + e.Name, a})
	default:
	}
}
