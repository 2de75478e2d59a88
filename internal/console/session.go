package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"
	"github.com/nats-io/nats.go"
)

const (
	// patience bounds the wait for a page's login, for its socket, and for the broker.
	patience = 10 * time.Second
	// maxCalls is how many calls of one page run at once. More wait, unread.
	maxCalls = 32
	// maxLogin bounds a login, and what a call holds besides its payload.
	maxLogin = 16 << 10
)

// hello is a page's first frame.
type hello struct {
	credentials
	Ticket []byte `json:"ticket"`
}

// welcome answers a hello.
type welcome struct {
	Server   string `json:"server"`
	HasLogin bool   `json:"has_login"` // the server has logins, whether or not this page gave one
	Ticket   []byte `json:"ticket,omitempty"`
}

// call is any later frame of a page.
type call struct {
	ID      uint64      `json:"id"`
	Op      string      `json:"op"`
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header"`
	Body    string      `json:"body"`
}

// frame answers the call with its ID. A tail gets many.
type frame struct {
	ID     uint64   `json:"id"`
	Result any      `json:"result,omitempty"`
	Error  *problem `json:"error,omitempty"`
}

// problem is an error, with a kind for those that the page treats in their own way.
type problem struct {
	Kind    string `json:"kind,omitempty"`
	Message string `json:"message"`
}

var problemKinds = map[error]string{
	errLoginNeeded: "login_needed", errWrongLogin: "wrong_login", errNoReply: "timeout",
	nats.ErrNoResponders: "no_responders", nats.ErrPermissionViolation: "denied",
}

func describe(err error) *problem {
	for known, kind := range problemKinds {
		if errors.Is(err, known) {
			return &problem{kind, err.Error()}
		}
	}
	return &problem{Message: err.Error()}
}

// session is one open page.
type session struct {
	console *Console
	socket  *websocket.Conn
	visitor visitor
	client  *client
}

func (s *session) serve(ctx context.Context) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	greeting, err := s.logIn(ctx, cancel)
	s.send(ctx, 0, greeting, err)
	if err != nil {
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer s.client.nc.Close()
	defer cancel()

	const escaped = len(`\u0000`) // the most that JSON makes of one byte
	s.socket.SetReadLimit(int64(escaped)*s.client.nc.MaxPayload() + maxLogin)
	slots, stopTail := make(chan struct{}, maxCalls), func() {}
	for {
		var c call
		if wsjson.Read(ctx, s.socket, &c) != nil {
			return
		}
		callCtx, done := context.WithCancel(ctx)
		if c.Op == "tail" || c.Op == "untail" { // a page has one tail at most
			stopTail()
			stopTail = done
		}
		slots <- struct{}{}
		running.Go(func() {
			defer func() { done(); <-slots }()
			result, err := s.run(ctx, callCtx, &c)
			s.send(ctx, c.ID, result, err)
		})
	}
}

func (s *session) logIn(ctx context.Context, onClose func()) (*welcome, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	s.socket.SetReadLimit(maxLogin)
	var h hello
	if err := wsjson.Read(ctx, s.socket, &h); err != nil {
		return nil, err
	}
	login, opts := h.credentials, s.console.server.Options()
	if !login.given() {
		login = s.console.tickets.open(h.Ticket, time.Now())
	}
	err := admit(opts, s.visitor, login)
	if err == nil {
		s.client, err = dial(s.console.server, login, onClose)
	}
	if err != nil {
		return nil, err
	}
	w := &welcome{Server: s.client.nc.ConnectedServerName(), HasLogin: opts.HasLogins()}
	if h.given() {
		w.Ticket = s.console.tickets.seal(login, time.Now())
	}
	return w, nil
}

// answers is the result of a request to the broker's own services.
type answers struct {
	Replies []json.RawMessage `json:"replies"`
	// Own is this page's traffic so far, which its charts leave out.
	Own nats.Statistics `json:"own"`
}

// run carries out a call until ctx ends. Writes take the page's context, since
// one that is cancelled closes the socket.
func (s *session) run(page, ctx context.Context, c *call) (any, error) {
	m := &nats.Msg{Subject: c.Subject, Header: c.Header, Data: []byte(c.Body)}
	switch c.Op {
	case "ask":
		return s.ask(ctx, m, 1)
	case "ask_all":
		return s.ask(ctx, m, s.console.server.Nodes())
	case "request":
		replies, err := s.client.request(ctx, m, 1)
		if err != nil {
			return nil, err
		}
		return show(replies[0], maxReplyShown), nil
	case "publish":
		return nil, s.client.publish(m)
	case "tail":
		return nil, s.client.tail(ctx, c.Subject, func(b sample) { s.send(page, c.ID, b, nil) })
	case "untail":
		return nil, nil
	}
	return nil, fmt.Errorf("unknown operation %q", c.Op)
}

func (s *session) ask(ctx context.Context, m *nats.Msg, servers int) (answers, error) {
	out := answers{Own: s.client.nc.Stats()}
	replies, err := s.client.request(ctx, m, servers)
	for _, reply := range replies {
		if !json.Valid(reply.Data) {
			return out, fmt.Errorf("the reply to %s is not JSON", m.Subject)
		}
		out.Replies = append(out.Replies, reply.Data)
	}
	return out, err
}

func (s *session) send(ctx context.Context, id uint64, result any, err error) {
	f := frame{ID: id, Result: result}
	if err != nil {
		f = frame{ID: id, Error: describe(err)}
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	_ = wsjson.Write(ctx, s.socket, f) // a failed write closes the socket, which ends the reading
}
