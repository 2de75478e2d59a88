package jetstream

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strconv"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/dispatch"
	"github.com/dotbus/dotbus/internal/jetstream/relay"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// request is a call of the API. It owns its bytes.
type request struct {
	service  *Service
	account  *account
	endpoint *endpoint
	origin   *broker.Origin
	caller   access.Caller

	subject, reply         string
	stream, consumer, tail string
	after                  int // tokens that follow the stream's name
	body                   []byte

	host     *hosted // the stream, for an endpoint that runs at its leader
	answered func()  // if set, is called once the reply is out
}

// reader returns the caller's rights in the request's stream.
func (r *request) reader() *access.Reader { return r.caller.Reader(r.stream, r.after) }

// noBody is the request of an endpoint that takes none.
type noBody struct{}

// handle makes an endpoint's run of a function from the request's JSON to the reply's.
func handle[In, Out any](f func(*request, *In) (Out, *jsapi.Error)) func(*request) ([]byte, *jsapi.Error) {
	return func(r *request) ([]byte, *jsapi.Error) {
		var in In
		if err := jsapi.Decode(r.body, &in); err != nil {
			if _, empty := any(in).(noBody); empty {
				return nil, jsapi.ErrPayloadNotEmpty
			}
			return nil, err
		}
		out, err := f(r, &in)
		if err != nil {
			return nil, err
		}
		return mustJSON(out), nil
	}
}

// mustJSON encodes one of our own types, which cannot fail.
func mustJSON[T any](v T) []byte {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return text
}

// serveAPI takes every request, on the node where its client is.
func (a *account) serveAPI(out *broker.Batch, m *broker.Message) {
	// What the server itself sends carries nobody's rights, and users choose both its
	// text and its subject: a stored message may be delivered or republished to here.
	if m.Origin.Internal || m.Lent() || a.borrows(m.Subject) || !mayAnswer(m) {
		out.Decline()
		return
	}
	path := a.pathOf(m.Subject)
	plain := len(m.Subject)-len(path) == len(apiPrefix) || isOwn(m.Subject)
	if bytes.HasPrefix(path, []byte("$KV.")) {
		a.putKey(out, m, path, plain)
		return
	}
	e, to := route(path)
	refusal := a.screen(m, e, path, plain)
	var h *hosted
	if e != nil && e.atLeader {
		if h = a.stream(to.stream); h != nil && h.setup.Load().Restoring {
			h = nil
		}
	}
	quick := e != nil && e.quick != nil
	if quick && e.names == 1 && (h == nil || !h.serving.Load() && h.group.Leader() == "") {
		h = cmp.Or(a.directSource(to.stream), h)
	}
	switch {
	case quick && len(m.Reply) == 0:
	case quick && (h == nil || !a.enabled()):
		out.Decline()
	case quick && refusal != nil:
		a.sendStatus(out, m.Reply, statusOf(refusal))
	case refusal != nil:
		a.respond(out, e, m.Reply, nil, refusal)
	case h != nil:
		if quick && len(to.consumer) > 0 {
			a.service.pulling(m.Origin)
		}
		h.door.enter(out, relay.Request, m, func() { a.run(out, m, e, to, h) })
	default:
		a.run(out, m, e, to, nil)
	}
}

// isOwn reports whether a request is one that NATS does not have.
func isOwn(subj []byte) bool { return bytes.HasPrefix(subj, []byte(jsapi.DotbusPrefix)) }

// pathOf returns a request's subject without the prefix, be that the plain one, dotbus's own or the domain's.
func (a *account) pathOf(subj []byte) []byte {
	if path, plain := bytes.CutPrefix(subj, []byte(apiPrefix)); plain {
		return path
	}
	if isOwn(subj) {
		return subj[len(jsapi.DotbusPrefix):]
	}
	return subj[min(len(subj), len(apiPrefix)+len(a.service.domain)+1):]
}

// run starts on a request that has been screened. h is its stream, if it has one that is led here.
func (a *account) run(out *broker.Batch, m *broker.Message, e *endpoint, to address, h *hosted) {
	if e.quick != nil {
		e.quick(h, out, m, to)
	} else if r := a.newRequest(m, e, to); !a.service.enqueue(a.service.queueFor(e), len(r.body), r.serve) {
		a.respond(out, e, m.Reply, nil, jsapi.ErrTooManyRequests)
	}
}

// putKey takes a write to a key-value bucket, which clients send under their API
// prefix. Under a domain's it is ours to pass on. Under the plain one it has come
// through an import of the whole API, beside the import that was meant for it.
func (a *account) putKey(out *broker.Batch, m *broker.Message, key []byte, plain bool) {
	// It stays its sender's, whose rights govern what its header may ask for.
	write := broker.Message{Subject: key, Reply: m.Reply, Header: m.Header, Payload: m.Payload, Origin: m.Origin, Imported: m.Imported}
	if plain || !subject.ValidLiteral(key) || !a.callerOf(m).Policy.Publish(key).Allowed || out.Publish(a.bus.Load(), &write).Receivers == 0 {
		out.Decline()
	}
}

// mayAnswer reports whether a reply to m would go only where its sender may publish,
// or to the sender itself.
func mayAnswer(m *broker.Message) bool {
	if m.Origin.Policy == nil || len(m.Reply) == 0 || m.Origin.Remote { // a door has judged it
		return true
	}
	_, reply := m.Written()
	return m.Origin.MayReplyTo(reply)
}

// callerOf returns who asks. For a request from another account, the export is
// the grant. What the server passes on, such as a republished message, asks with no rights.
func (a *account) callerOf(m *broker.Message) access.Caller {
	if m.Origin.Internal {
		return access.Nobody
	}
	if m.Origin.Policy == nil && m.Origin.User == "" || m.Origin.Account != a.bus.Load() {
		return access.Caller{}
	}
	return access.Caller{Policy: m.Origin.Policy, User: m.Origin.User, Subject: string(m.Subject)}
}

// screen returns the refusal, if any, that does not depend on what is asked.
func (a *account) screen(m *broker.Message, e *endpoint, path []byte, plain bool) *jsapi.Error {
	if e != nil && e.operator && !a.operates() {
		return jsapi.ErrPermission.Withf("managing the cluster, which needs a login to the system account")
	}
	if !a.enabled() && (e == nil || !a.operates() || !e.operator && !e.withoutQuorum) {
		return jsapi.ErrNotEnabledForAccount
	}
	if e == nil || (e.like != "") != isOwn(m.Subject) {
		return jsapi.ErrBadRequest.Withf(": %.200q is not a subject of the JetStream API", m.Subject)
	}
	if !meetsAPILevel(m.Header) {
		return jsapi.ErrAPILevel
	}
	if e.like != "" { // rules that were written for NATS do not know these subjects
		_, to := route(path)
		if verdict := a.callerOf(m).Policy.Write(e.nearest(to)); verdict.Denied() {
			return jsapi.ErrPermission.Withf("this request: %v", verdict)
		}
	}
	if !plain { // naming the domain is no way around a deny rule
		if verdict := a.callerOf(m).Policy.Write(apiPrefix + string(path)); verdict.Denied() {
			return jsapi.ErrPermission.Withf("this request: %v", verdict)
		}
	}
	return nil
}

// meetsAPILevel reports whether this server has the API level that a header requires, if any.
func meetsAPILevel(header []byte) bool {
	if len(header) == 0 {
		return true
	}
	text := wire.Field(header, "Nats-Required-Api-Level")
	if text == nil {
		return true
	}
	level, err := strconv.Atoi(string(text))
	return err == nil && level <= jsapi.Level
}

func (a *account) newRequest(m *broker.Message, e *endpoint, to address) *request {
	return &request{
		service: a.service, account: a, endpoint: e, origin: m.Origin, caller: a.callerOf(m),
		subject: string(m.Subject), reply: string(m.Reply), body: bytes.Clone(m.Payload),
		stream: string(to.stream), consumer: string(to.consumer), tail: string(to.tail), after: to.after(),
	}
}

func (r *request) serve() {
	body, err := r.execute()
	if r.moved(err) {
		r.again()
		return
	}
	out := r.service.broker.NewBatch()
	reply := r.account.respond(out, r.endpoint, []byte(r.reply), body, err)
	if r.endpoint.audited {
		r.audit(out, reply)
	}
	out.Close()
	if r.answered != nil {
		r.answered()
	}
}

// moved reports whether a request has failed only because the stream is now led
// elsewhere, and has let go of what it held.
func (r *request) moved(err *jsapi.Error) bool {
	if r.host == nil || err == nil || err != errNotLeader && (r.host.serving.Load() || !err.Is(jsapi.ErrConsumerNotFound)) {
		return false
	}
	if r.answered != nil {
		r.answered()
	}
	return true
}

// execute runs a request where it must run. For an endpoint of one stream, that
// is at the stream's leader, after whatever the client sent the stream before.
func (r *request) execute() ([]byte, *jsapi.Error) {
	if r.endpoint.names > 0 {
		if err := jsapi.CheckStreamName(r.stream); err != nil {
			return nil, err
		}
	}
	if !r.endpoint.atLeader && !r.endpoint.withoutQuorum || r.endpoint.atLeader && r.account.stream([]byte(r.stream)) == nil {
		if err := r.service.catchUp(); err != nil {
			return nil, err
		}
	}
	if r.endpoint.atLeader {
		if err := r.reachLeader(); err != nil {
			return nil, err
		}
	}
	return r.endpoint.run(r)
}

// reachLeader sets r.host, once the stream is served here and has caught up.
func (r *request) reachLeader() *jsapi.Error {
	if r.host = r.account.stream([]byte(r.stream)); r.host == nil || r.host.setup.Load().Restoring {
		return jsapi.ErrStreamNotFound
	}
	if r.service.clustered() && !r.host.serving.Load() {
		return errNotLeader
	}
	if err := r.host.awaitLeader(); err != nil || r.endpoint.logged {
		return err
	}
	if err := r.host.settle(); err != nil {
		return err
	}
	r.host.finishRollups()
	return nil
}

// respond sends and returns the reply: its type, and then the error or the fields of body.
func (a *account) respond(out *broker.Batch, e *endpoint, to, body []byte, err *jsapi.Error) []byte {
	head := jsapi.ReplyOf("error")
	if e != nil {
		if head = jsapi.ReplyOf(e.kind); e.like != "" {
			head.Type = "io.dotbus.api.v1." + e.kind + "_response"
		}
	}
	a.requests.Add(1)
	if head.Error = err; err != nil {
		a.apiErrors.Add(1)
	}
	reply := mustJSON(head)
	if len(body) > len("{}") {
		reply = append(append(reply[:len(reply)-1], ','), body[1:]...)
	}
	if len(to) > 0 {
		out.Publish(a.bus.Load(), &broker.Message{Subject: to, Payload: reply})
	}
	return reply
}

func (a *account) sendStatus(out *broker.Batch, to []byte, s dispatch.Status) {
	out.Publish(a.bus.Load(), &broker.Message{Subject: to, Header: s.Header})
}

// statusOf tells a refusal to a client that expects messages and not JSON.
func statusOf(err *jsapi.Error) dispatch.Status {
	if err.Is(jsapi.ErrAPILevel) {
		return dispatch.NewStatus(err.Code, "Required Api Level")
	}
	if err.Is(jsapi.ErrUnavailable) { // clients report a 503 as no responders, and drop the reason
		return dispatch.NewStatus(500, err.Description)
	}
	return dispatch.NewStatus(err.Code, err.Description)
}
