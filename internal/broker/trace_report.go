package broker

import (
	"cmp"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/wire"
)

// trace gathers what one node does with one message. The publisher's goroutine adds the steps.
type trace struct {
	account *Account
	dest    string
	only    bool // deliver to no one
	report  traceReport

	storing  *traceStep // of the Storer that is being given the message
	exported bool
	open     atomic.Int32 // the publish itself, and verdicts still to come
}

// traceReport is the JSON that `nats trace` reads.
type traceReport struct {
	Server struct {
		Name      string    `json:"name"`
		Host      string    `json:"host"`
		ID        string    `json:"id"`
		Cluster   string    `json:"cluster,omitempty"`
		Domain    string    `json:"domain,omitempty"`
		Version   string    `json:"ver"`
		JetStream bool      `json:"jetstream"`
		Time      time.Time `json:"time"`
	} `json:"server"`
	Request struct {
		Header map[string][]string `json:"header"`
		Size   int                 `json:"msgsize"`
	} `json:"request"`
	Hops    int          `json:"hops,omitempty"`
	Steps   []*traceStep `json:"events"`
	Omitted int          `json:"omitted,omitempty"` // deliveries past maxTraceSteps
}

// peerKind says what is at the other end of a step. Its values are part of the protocol.
type peerKind int

const (
	peerClient peerKind = 0
	peerRouter peerKind = 1
	peerSystem peerKind = 3
)

type traceStep struct {
	Type    string    `json:"type"`
	Time    time.Time `json:"ts"`
	Kind    *peerKind `json:"kind,omitempty"`
	ID      uint64    `json:"cid,omitempty"`
	Name    string    `json:"name,omitempty"`
	Account string    `json:"acc,omitempty"`
	Subj    string    `json:"subj,omitempty"`
	From    string    `json:"from,omitempty"`
	To      string    `json:"to,omitempty"`
	Hop     string    `json:"hop,omitempty"`
	Sub     string    `json:"sub,omitempty"`
	Queue   string    `json:"queue,omitempty"`
	Storing
	Error string `json:"error,omitempty"`
}

// Bounds on the size of a report.
const (
	maxTraceSteps = 1000
	maxTraceText  = 256
)

func clipped(text string) string { return text[:min(len(text), maxTraceText)] }

// newTrace starts a report with the step by which m came in. hop is empty on the publisher's node.
func newTrace(a *Account, m *Message, dest string, only bool, hop string, in *traceStep) *trace {
	t := &trace{account: a, dest: dest, only: only}
	t.open.Store(1)
	info, server, request := a.broker.Info(), &t.report.Server, &t.report.Request
	server.Name, server.Host, server.ID, server.Version = info.ServerName, info.Host, info.ServerID, info.Version
	server.Cluster, server.Domain, server.JetStream = info.Cluster, info.Domain, info.JetStream
	request.Header, request.Size = map[string][]string{headerTraceDest: {dest}}, len(m.Header)+len(m.Payload)
	for _, name := range []string{headerTraceOnly, "traceparent"} {
		if value := wire.Field(m.Header, name); value != nil {
			request.Header[name] = []string{clipped(string(value))}
		}
	}
	if hop != "" {
		request.Header[headerTraceHop] = []string{hop}
	}
	in.Type, in.Account, in.Subj = "in", a.name, string(m.Subject)
	t.add(in)
	return t
}

func (t *trace) add(step *traceStep) {
	if step.Sub != "" && len(t.report.Steps) >= maxTraceSteps {
		t.report.Omitted++
		return
	}
	step.Time, step.Name, step.Sub, step.Queue = time.Now().UTC(), clipped(step.Name), clipped(step.Sub), clipped(step.Queue)
	t.report.Steps = append(t.report.Steps, step)
}

func (t *trace) refuse(why wire.Violation) {
	in := t.report.Steps[0]
	in.Error = cmp.Or(in.Error, string(why))
}

// mapped notes the subject that a mapping gave m.
func (t *trace) mapped(m *Message) {
	if to := string(m.Subject); to != t.report.Steps[0].Subj {
		t.add(&traceStep{Type: "sm", To: to})
	}
}

// leave notes that m leaves the account, without saying for which, or for how many.
func (t *trace) leave(exported bool, m *Message) {
	switch {
	case !exported:
		t.add(&traceStep{Type: "si", From: string(m.Subject)})
	case !t.exported:
		t.exported = true
		t.add(&traceStep{Type: "se", To: string(m.Subject)})
	}
}

// finish sends the report, unless a verdict is still to come.
func (t *trace) finish(b *Batch) {
	if t.open.Add(-1) > 0 {
		return
	}
	t.report.Server.Time = time.Now().UTC()
	text, err := json.Marshal(&t.report)
	if err != nil {
		panic(err) // it holds only strings, numbers and present times
	}
	b.Publish(t.account, &Message{Subject: []byte(t.dest), Payload: text})
}
