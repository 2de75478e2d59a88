// Package insight answers three questions about a running system: who talks to whom
// (topology), what would become of a message (explain) and what is wrong (doctor).
// It changes nothing.
//
// A request is taken by the node that its sender is connected to, since no other knows
// the sender's permissions. That node asks every node for its part of the account,
// leaves out what the asker may not see, and answers once.
package insight

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/cluster"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/traffic"
)

// Service answers the requests of one node's clients.
type Service struct {
	broker  *broker.Broker
	streams *jetstream.Service // nil if they are off
	peers   *peers
	node    string
	options atomic.Pointer[config.Options]
	history history

	mu       sync.Mutex
	desks    map[*broker.Account]*desk
	closed   bool
	stopping chan struct{}
	workers  sync.WaitGroup
}

// desk takes one account's requests, so that no account can crowd out another.
type desk struct {
	subs    []*broker.Subscription
	waiting atomic.Int32
	turns   chan struct{}

	receivers memo[[]Receiver]
	hoards    memo[[]hoard]
}

func (s *Service) deskOf(a *broker.Account) *desk {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.desks[a]
}

const (
	maxRequestSize = 16 << 10
	maxWaiting     = 64 // requests of one account
	maxRunning     = 2
)

// Start begins to answer. Streams and mesh may be nil; the mesh must not have started.
func Start(br *broker.Broker, streams *jetstream.Service, mesh *cluster.Mesh, opts *config.Options) *Service {
	s := &Service{broker: br, streams: streams, node: br.Info().ServerName, desks: map[*broker.Account]*desk{}, stopping: make(chan struct{})}
	s.options.Store(opts)
	if mesh != nil {
		s.peers = newPeers(s, mesh)
	}
	br.OnEvent(s.history.connectionChanged)
	s.workers.Go(s.keepTime)
	for _, a := range br.Accounts() {
		s.open(a)
	}
	return s
}

// PrepareReload returns the function that puts opts into force.
func (s *Service) PrepareReload(opts *config.Options) (apply func(), err error) {
	return func() {
		s.options.Store(opts)
		for _, a := range s.broker.Accounts() {
			s.open(a)
		}
	}, nil
}

// Close returns when no request is being worked on.
func (s *Service) Close() error {
	s.mu.Lock()
	s.closed = true
	for _, d := range s.desks {
		for _, sub := range d.subs {
			sub.Unsubscribe()
		}
	}
	s.mu.Unlock()
	close(s.stopping)
	s.workers.Wait()
	return nil
}

func (s *Service) keepTime() {
	ticker := time.NewTicker(traffic.Period)
	defer ticker.Stop()
	for {
		select {
		case <-s.stopping:
			return
		case now := <-ticker.C:
			s.broker.AgeFlows()
			if free, ok := s.diskFree(); ok {
				s.history.noteDisk(now, free)
			}
		}
	}
}

// spawn runs work on a goroutine that Close waits for, unless the service is closed.
func (s *Service) spawn(work func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.workers.Go(work)
	}
}

// A handler makes the answer to a request's body.
type handler func(from *broker.Origin, body []byte) (any, error)

func handle[Request, Answer any](answer func(*broker.Origin, Request) (Answer, error)) handler {
	return func(from *broker.Origin, body []byte) (any, error) {
		var request Request
		if len(bytes.TrimSpace(body)) > 0 {
			decoder := json.NewDecoder(bytes.NewReader(body))
			decoder.DisallowUnknownFields()
			if err := decoder.Decode(&request); err != nil {
				return nil, refuse(http.StatusBadRequest, "the request cannot be read: %v", err)
			}
		}
		return answer(from, request)
	}
}

// open listens in an account, if it is new.
func (s *Service) open(a *broker.Account) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.desks[a] != nil || s.closed {
		return
	}
	d := &desk{turns: make(chan struct{}, maxRunning)}
	s.desks[a] = d
	for name, h := range map[string]handler{TopologySubject: handle(s.topology), ExplainSubject: handle(s.explain), DoctorSubject: handle(s.doctor)} {
		sub, err := a.SubscribeWith(broker.SubscribeOptions{Subject: name, Local: true},
			broker.ReceiverFunc(func(b *broker.Batch, m *broker.Message) { s.receive(d, h, b, m) }))
		if err != nil {
			panic(err) // the subjects are constants
		}
		d.subs = append(d.subs, sub)
	}
}

// receive runs on the publisher's goroutine, so it never waits. Only a client of the
// account itself is answered: the permissions of any other say nothing of its subjects.
func (s *Service) receive(d *desk, h handler, b *broker.Batch, m *broker.Message) {
	from := m.Origin
	if m.Imported || from.ConnID == 0 || len(m.Reply) == 0 || !from.MayReplyTo(m.Reply) {
		b.Decline()
		return
	}
	var refusal error
	if len(m.Payload) > maxRequestSize {
		refusal = refuse(http.StatusRequestEntityTooLarge, "the request is larger than %d bytes", maxRequestSize)
	} else if d.waiting.Add(1) > maxWaiting {
		d.waiting.Add(-1)
		refusal = refuse(http.StatusTooManyRequests, "%d requests of this account are waiting already", maxWaiting)
	}
	if refusal != nil {
		b.Publish(from.Account, &broker.Message{Subject: m.Reply, Payload: encodeAnswer(nil, refusal)})
		return
	}
	reply, body := bytes.Clone(m.Reply), bytes.Clone(m.Payload)
	s.spawn(func() {
		defer d.waiting.Add(-1)
		select {
		case d.turns <- struct{}{}:
			from.Account.Publish(&broker.Message{Subject: reply, Payload: encodeAnswer(h(from, body))})
			<-d.turns
		case <-s.stopping:
		}
	})
}

func refuse(code int, format string, args ...any) error {
	return &Failure{code, fmt.Sprintf(format, args...)}
}

func encodeAnswer(answer any, err error) []byte {
	if err != nil {
		failure, ok := errors.AsType[*Failure](err)
		if !ok {
			failure = &Failure{http.StatusInternalServerError, err.Error()}
		}
		answer = map[string]*Failure{"error": failure}
	}
	data, err := json.Marshal(answer)
	if err != nil {
		return encodeAnswer(nil, err)
	}
	return data
}
