package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// A Storer publishes batches to streams. The client library would spend a timer, two channels
// and a decoding of JSON on each message.
type Storer struct {
	nc      *nats.Conn
	inbox   string // to which a batch's number and a message's place in it are added
	timeout time.Duration

	mu   sync.Mutex
	last int
	open map[int]*storing
}

// NewStorer returns a storer that lasts as long as the connection.
func NewStorer(nc *nats.Conn, timeout time.Duration) (*Storer, error) {
	s := &Storer{nc: nc, inbox: nc.NewInbox() + ".", timeout: timeout, open: map[int]*storing{}}
	_, err := nc.Subscribe(s.inbox+"*.*", s.hear)
	return s, err
}

// Store publishes messages all at once and in order. It returns why each was not stored, or nil if it was.
func (s *Storer) Store(ctx context.Context, messages []*nats.Msg) []error {
	return s.start(messages).wait(ctx)
}

// storing is a [Storer.Store] that has not been waited for.
type storing struct {
	storer   *Storer
	number   int
	errs     []error // errUnanswered until there is an answer
	left     int
	done     chan struct{}
	deadline time.Time
}

var errUnanswered = errors.New("dotbus did not answer in time")

func (s *Storer) start(messages []*nats.Msg) *storing {
	b := &storing{storer: s, errs: make([]error, len(messages)), left: len(messages), done: make(chan struct{})}
	for i := range b.errs {
		b.errs[i] = errUnanswered
	}
	if b.left == 0 {
		close(b.done)
	}
	s.mu.Lock()
	s.last++
	b.number, s.open[s.last] = s.last, b
	s.mu.Unlock()
	stem := s.inbox + strconv.Itoa(b.number) + "."
	for i, m := range messages {
		m.Reply = stem + strconv.Itoa(i)
		if err := s.nc.PublishMsg(m); err != nil {
			s.answer(b.number, i, err)
		}
	}
	b.deadline = time.Now().Add(s.timeout)
	return b
}

func (s *Storer) hear(m *nats.Msg) {
	batch, place, _ := strings.Cut(m.Subject[len(s.inbox):], ".")
	number, err1 := strconv.Atoi(batch)
	i, err2 := strconv.Atoi(place)
	if err1 == nil && err2 == nil {
		s.answer(number, i, outcome(m))
	}
}

func outcome(m *nats.Msg) error {
	if bytes.HasPrefix(m.Data, []byte(`{"stream":"`)) && !bytes.Contains(m.Data, []byte(`"error"`)) {
		return nil
	} else if len(m.Data) == 0 && m.Header.Get("Status") == "503" {
		return jetstream.ErrNoStreamResponse
	}
	var ack struct {
		Stream string
		Error  *jetstream.APIError
	}
	switch err := json.Unmarshal(m.Data, &ack); {
	case err == nil && ack.Error != nil:
		return ack.Error
	case err != nil || ack.Stream == "":
		return jetstream.ErrInvalidJSAck
	}
	return nil
}

// answer takes the first for each message.
func (s *Storer) answer(number, i int, outcome error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if b := s.open[number]; b != nil && i >= 0 && i < len(b.errs) && errors.Is(b.errs[i], errUnanswered) {
		b.errs[i] = outcome
		if b.left--; b.left == 0 {
			close(b.done)
		}
	}
}

func (b *storing) wait(ctx context.Context) []error {
	select {
	case <-b.done:
	case <-time.After(time.Until(b.deadline)):
	case <-ctx.Done():
	}
	b.storer.mu.Lock()
	defer b.storer.mu.Unlock()
	delete(b.storer.open, b.number)
	return b.errs
}

// errStoreFailed is the API's code for a stream that has no room.
const errStoreFailed = 10077

// turnedDown reports whether dotbus has turned down this message, and may well take the next.
func turnedDown(err error) bool {
	if err == nil {
		return false
	}
	answer, answered := errors.AsType[*jetstream.APIError](err)
	return errors.Is(err, nats.ErrMaxPayload) ||
		answered && (answer.Code == http.StatusBadRequest || answer.ErrorCode == errStoreFailed && strings.HasPrefix(answer.Description, "maximum"))
}
