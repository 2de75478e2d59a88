package jetstream

import (
	"bytes"
	"context"
	"encoding/gob"
	"encoding/json"
	"slices"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// calls lets nodes ask things of each other. It is for managing streams and for dead
// letters; clients' messages go through doors. A frame is an envelope in JSON, a line
// break, and the body.
type calls struct {
	service  *Service
	handlers map[string]func([]byte) ([]byte, *jsapi.Error) // complete before the mesh starts

	mu   sync.Mutex
	last uint64
	open map[uint64]openCall
}

type openCall struct {
	node   string
	answer chan<- *envelope
}

// envelope is a call if it names a procedure, and otherwise an answer.
type envelope struct {
	Procedure string       `json:"procedure,omitempty"`
	ID        uint64       `json:"id"`
	Body      []byte       `json:"-"`
	Err       *jsapi.Error `json:"error,omitempty"`
	NotLeader bool         `json:"not_leader,omitempty"`
	// Subscribes has a call and its answer travel behind the subscriptions made before them.
	Subscribes bool `json:"subscribes,omitempty"`
}

// procedure is a function that can be run on any node.
type procedure[In, Out any] struct {
	calls *calls
	name  string
	codec codec
	local func(In) (Out, *jsapi.Error)

	subscribes bool
}

// subscribing marks a procedure whose answer names a subject that it has just subscribed to.
func (p procedure[In, Out]) subscribing() procedure[In, Out] {
	p.subscribes = true
	return p
}

// codec is the form of a procedure's argument. Answers are JSON.
type codec struct {
	marshal   func(any) ([]byte, error)
	unmarshal func([]byte, any) error
}

var (
	// asJSON is for configs, whose JSON is their definition.
	asJSON = codec{json.Marshal, json.Unmarshal}
	// asGob is for whole messages. JSON would take longer over a large one than a call may last.
	asGob = codec{
		func(v any) ([]byte, error) {
			var b bytes.Buffer
			err := gob.NewEncoder(&b).Encode(v)
			return b.Bytes(), err
		},
		func(b []byte, v any) error { return gob.NewDecoder(bytes.NewReader(b)).Decode(v) },
	}
)

func declare[In, Out any](c *calls, name string, f func(In) (Out, *jsapi.Error)) procedure[In, Out] {
	return declareAs(c, name, asJSON, f)
}

func declareAs[In, Out any](c *calls, name string, form codec, f func(In) (Out, *jsapi.Error)) procedure[In, Out] {
	c.handlers[name] = func(body []byte) ([]byte, *jsapi.Error) {
		var in In
		if err := form.unmarshal(body, &in); err != nil {
			return nil, jsapi.ErrBadRequest.Withf(": the call %s: %v", name, err)
		}
		out, err := f(in)
		return mustJSON(out), err
	}
	return procedure[In, Out]{calls: c, name: name, codec: form, local: f}
}

// on runs the procedure on a node. It fails with errNotLeader if that cannot be reached.
func (p procedure[In, Out]) on(node string, in In, within time.Duration) (out Out, err *jsapi.Error) {
	if node == p.calls.service.name {
		return p.local(in)
	}
	body, fault := p.codec.marshal(in)
	if fault != nil {
		return out, jsapi.ErrBadRequest.Withf(": the call %s: %v", p.name, fault)
	}
	if body, err = p.calls.ask(node, &envelope{Procedure: p.name, Body: body, Subscribes: p.subscribes}, within); err == nil {
		if fault := json.Unmarshal(body, &out); fault != nil {
			err = jsapi.ErrUnavailable.Withf(": the answer of node %s: %v", node, fault)
		}
	}
	return out, err
}

// led is a group as far as finding its leader goes.
type led interface{ Leader() string }

// atLeader runs the procedure where a group is led, and sits out a change of leader.
// If there is none it fails with errNotLeader.
func (p procedure[In, Out]) atLeader(group led, in In) (out Out, err *jsapi.Error) {
	err = p.calls.service.persist(func() *jsapi.Error {
		out, err = p.on(group.Leader(), in, patience)
		return err
	})
	return out, err
}

// surveyPatience is how long a node may hold up a question that is put to all.
const surveyPatience = 2 * time.Second

// everywhere runs the procedure on every node that is up, and returns the answers by node.
func (p procedure[In, Out]) everywhere(in In) map[string]Out {
	var (
		mu      sync.Mutex
		all     sync.WaitGroup
		answers = map[string]Out{}
	)
	run := func(node string) {
		if out, err := p.on(node, in, surveyPatience); err == nil {
			mu.Lock()
			defer mu.Unlock()
			answers[node] = out
		}
	}
	for _, peer := range p.calls.service.node.Peers()[1:] {
		if peer.Up {
			all.Go(func() { run(peer.Name) })
		}
	}
	run(p.calls.service.name)
	all.Wait()
	return answers
}

// persist repeats try for up to holdLimit, while it fails with errNotLeader.
func (s *Service) persist(try func() *jsapi.Error) *jsapi.Error {
	deadline := time.Now().Add(holdLimit)
	for pause := time.Millisecond / 2; ; pause = min(2*pause, doorRetry) {
		if err := try(); err != errNotLeader || time.Now().After(deadline) || s.life.Err() != nil {
			return err
		}
		time.Sleep(pause)
	}
}

func (c *calls) ask(node string, call *envelope, within time.Duration) ([]byte, *jsapi.Error) {
	answer := make(chan *envelope, 1)
	c.mu.Lock()
	c.last++
	call.ID, c.open[c.last] = c.last, openCall{node, answer}
	c.mu.Unlock()
	defer func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		delete(c.open, call.ID)
	}()
	if !c.send(node, call) {
		return nil, errNotLeader
	}
	ctx, cancel := context.WithTimeout(c.service.life, within)
	defer cancel()
	select {
	case a := <-answer:
		if a.NotLeader {
			return nil, errNotLeader
		}
		return a.Body, a.Err
	case <-ctx.Done():
		return nil, silence(node)
	}
}

func silence(node string) *jsapi.Error {
	return jsapi.ErrUnavailable.Withf(": node %s did not answer, so the outcome is unknown", node)
}

// smallCall is the most that may go among the heartbeats.
const smallCall = 16 << 10

func (c *calls) send(node string, e *envelope) bool {
	frame, lane := slices.Concat(mustJSON(e), []byte{'\n'}, e.Body), cluster.Control
	if e.Subscribes {
		lane = cluster.Traffic
	} else if len(frame) > smallCall {
		lane = cluster.Bulk
	}
	return c.service.mesh != nil && c.service.mesh.Send(node, lane, cluster.Streams, frame)
}

// Receive takes a call or an answer.
func (c *calls) Receive(from string, frame []byte) {
	head, body, _ := bytes.Cut(frame, []byte{'\n'})
	e := &envelope{Body: bytes.Clone(body)}
	if err := json.Unmarshal(head, e); err != nil {
		c.service.log.Error("dropped a call from another node", "node", from, "error", err)
		return
	}
	if e.Procedure == "" {
		c.finish(e.ID, from, e)
		return
	}
	c.service.workers.start(func() {
		answer := &envelope{ID: e.ID, Subscribes: e.Subscribes, Err: jsapi.ErrBadRequest.Withf(": node %s has no procedure %q", c.service.name, e.Procedure)}
		if handler := c.handlers[e.Procedure]; handler != nil {
			answer.Body, answer.Err = handler(e.Body)
		}
		answer.NotLeader = answer.Err == errNotLeader
		c.send(from, answer)
	})
}

func (c *calls) finish(id uint64, from string, answer *envelope) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if call, ok := c.open[id]; ok && call.node == from {
		delete(c.open, id)
		call.answer <- answer
	}
}

// PeerUp has nothing to do.
func (c *calls) PeerUp(string) {}

// PeerDown fails the calls that the node has yet to answer.
func (c *calls) PeerDown(node string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for id, call := range c.open {
		if call.node == node {
			delete(c.open, id)
			call.answer <- &envelope{Err: silence(node)}
		}
	}
}
