package feed

import (
	"bytes"
	"context"
	"errors"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// Ends of a session that the next one mends, and that are not worth reporting.
var (
	errBroken = errors.New("deliveries were lost, or stopped")
	errJumped = errors.New("resuming by time may have passed over messages")
)

// session is one unbroken run of a consumer's deliveries.
type session struct {
	*Feed
	bySeq     bool
	connected bool
	temporary bool // the consumer goes when the session does
	name      string
	sub       *broker.Subscription

	ended    chan error
	confirms chan confirmation
	decided  func(stream.Outcome) // s.decide, made once
	stored   atomic.Uint64
	failed   atomic.Bool

	// The feed's lock guards the rest.
	closed            bool
	ackHead, flowHead string       // what the consumer's reply subjects start with
	byTime            bool         // the first delivery of a consumer that resumed by time is still to come
	offered           stream.Place // of the last message given to the target
	copies            uint64
	last              delivery
	doubted           bool // a heartbeat has spoken of deliveries that have not come
	message           broker.Message
	subject, header   []byte
}

// delivery is what a message's reply subject says.
type delivery struct {
	stream.Place
	number, pending uint64
}

// confirmation answers a flow control request: all up to a delivery is stored.
type confirmation struct {
	reply string
	upTo  delivery
}

func (f *Feed) newSession(bySeq bool) *session {
	s := &session{Feed: f, bySeq: bySeq, ended: make(chan error, 1), confirms: make(chan confirmation, 4)}
	s.decided = s.decide
	return s
}

// run returns why the session ended.
func (s *session) run(ctx context.Context) error {
	var refusal *jsapi.Error
	if s.offered, refusal = s.Target.Place(s.key); refusal != nil {
		return refusal
	}
	defer s.close()
	// A reload of the imports can close a cycle that no config had when it was set, and may do so while connecting.
	if s.inCycle() {
		return errCycle
	}
	if refusal = s.connect(ctx); refusal != nil {
		return refusal
	}
	if s.inCycle() {
		return errCycle
	}
	s.markTried()
	watch := time.NewTicker(heartbeat)
	defer watch.Stop()
	for {
		select {
		case err := <-s.ended:
			return err
		case c := <-s.confirms:
			if err := s.confirm(c); err != nil {
				return err
			}
		case <-watch.C:
			if s.Info().Active > silence {
				return errBroken
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

var errCycle = failure.Withf("detected cycle: this stream's own messages would come back to it through another account")

func (f *Feed) inCycle() bool { return f.Source.External != nil && f.Target.InCycle() }

// listen takes the deliveries of the named consumer.
func (s *session) listen(name, deliver string, byTime bool) *jsapi.Error {
	if s.sub != nil {
		s.sub.Unsubscribe()
	}
	s.mu.Lock()
	s.name, s.byTime = name, byTime
	s.ackHead, s.flowHead = "$JS.ACK."+s.Source.Name+"."+name+".", "$JS.FC."+s.Source.Name+"."+name+"."
	s.mu.Unlock()
	var err error
	if s.sub, err = s.Account.Subscribe(deliver, s); err != nil {
		return failure.Withf("%v", err)
	}
	return nil
}

func (s *session) established(info *jsapi.ConsumerInfo) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.last.number == 0 {
		s.last.pending = info.NumPending + uint64(info.NumAckPending)
	}
	if s.connected, s.heard = true, time.Now(); !s.refused {
		s.fault = nil
	}
	s.lag = func() uint64 { return s.last.pending + s.copies - s.stored.Load() }
}

func (s *session) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	if s.sub != nil {
		s.sub.Unsubscribe()
	}
	if s.temporary { // it would expire, but counts against the origin's limits until then
		s.send(&broker.Message{Subject: []byte(s.Source.ConsumerAPI("DELETE", s.name))})
	}
}

// Deliver takes a message or a status from the consumer.
func (s *session) Deliver(out *broker.Batch, m *broker.Message) {
	if !m.Origin.Internal && !m.Origin.Remote {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || s.failed.Load() {
		return
	}
	s.heard = out.Now()
	var err error
	if d, ok := parseDelivery(m.Reply, s.ackHead); ok {
		err = s.take(out, m, d)
	} else {
		err = s.heed(m)
	}
	if err != nil {
		s.closed = true
		offer(s.ended, err)
	}
}

// parseDelivery reads a reply subject: after its head come the delivery count, the
// stream's sequence, the consumer's, the time and the number pending.
func parseDelivery(reply []byte, head string) (delivery, bool) {
	if len(reply) < len(head) || string(reply[:len(head)]) != head {
		return delivery{}, false
	}
	var numbers [5]uint64
	at := 0
	for _, c := range reply[len(head):] {
		switch {
		case c >= '0' && c <= '9':
			numbers[at] = numbers[at]*10 + uint64(c-'0')
		case c == '.' && at < len(numbers)-1:
			at++
		default:
			return delivery{}, false
		}
	}
	return delivery{stream.Place{Seq: numbers[1], Time: int64(numbers[3])}, numbers[2], numbers[4]}, at == len(numbers)-1
}

func (s *session) take(out *broker.Batch, m *broker.Message, d delivery) error {
	switch {
	case d.number == 1 || d.number == s.last.number+1: // a reset starts again at 1
	case s.last.number == 0:
		return nil // it was sent before the reset
	default:
		return errBroken
	}
	if s.byTime && d.Seq > s.offered.Seq+1 {
		return errJumped
	}
	if s.last, s.byTime, s.doubted = d, false, false; s.offered.Covers(d.Place) {
		return nil
	}
	if s.Mirror && d.Seq <= s.offered.Seq {
		s.copies++
		return failure.Withf("stream %s has a new message at sequence %d, which this mirror has passed: it was deleted and made again", s.Source.Name, d.Seq)
	}
	from := stream.Origin{Source: s.key, At: d.Place, After: s.offered.Seq}
	if s.Mirror {
		from.Seq, from.Time = d.Seq, d.Time
	}
	s.offered = d.Place
	s.copies++
	refusal := s.Target.Copy(out, from, s.copyOf(m, d.Seq), s.decided)
	s.message = broker.Message{}
	if refusal != nil {
		return cannotStore(refusal)
	}
	if s.fault != nil && s.stored.Load() > 0 {
		s.fault = nil
	}
	return nil
}

func cannotStore(why *jsapi.Error) error {
	if why.Is(jsapi.ErrUnavailable) {
		return errBroken // the target is changing leaders
	}
	return failure.Withf("cannot store the next message: %s", why.Description)
}

// copyOf returns m as the target is to have it.
func (s *session) copyOf(m *broker.Message, seq uint64) *broker.Message {
	c := &s.message
	c.Subject, c.Header, c.Payload = m.Shown, m.Header, m.Payload
	for _, t := range s.transforms {
		var matched bool
		if s.subject, matched = t.Append(s.subject[:0], m.Shown); matched {
			c.Subject = s.subject
			break
		}
	}
	if s.Mirror {
		return c
	}
	h := s.header[:0]
	h = append(h, wire.HeaderStart...)
	for name, value := range wire.Fields(m.Header) {
		if !meantForOrigin(name, value) {
			h = wire.AppendField(h, string(name), value)
		}
	}
	h = strconv.AppendUint(append(h, s.headerHead...), seq, 10)
	h = append(append(append(h, s.headerTail...), m.Shown...), "\r\n"+wire.HeaderEnd...)
	s.header, c.Header = h, h
	return c
}

// meantForOrigin reports whether a header field asks something of the origin alone. A
// roll-up of the whole origin would, in the target, remove other sources' messages too.
func meantForOrigin(name, value []byte) bool {
	return string(name) == "Nats-Stream-Source" || bytes.HasPrefix(name, []byte("Nats-Expected-")) || bytes.HasPrefix(name, []byte("Nats-Batch-")) ||
		bytes.EqualFold(name, []byte("Nats-Rollup")) && bytes.EqualFold(value, []byte("all"))
}

// decide hears what became of a copy. It runs where entries are applied, and so takes no lock.
func (s *session) decide(o stream.Outcome) {
	if o.Err == nil {
		s.stored.Add(1)
	} else if !s.failed.Swap(true) {
		offer(s.ended, cannotStore(o.Err))
	}
}

// heed acts on a status: a heartbeat, a flow control request, or the consumer's end.
func (s *session) heed(m *broker.Message) error {
	if !bytes.HasPrefix(m.Header, []byte("NATS/1.0 100 ")) {
		if bytes.HasPrefix(m.Header, []byte("NATS/1.0 4")) {
			return errBroken
		}
		return nil
	}
	reply := string(m.Reply)
	if sent := wire.Field(m.Header, "Nats-Last-Consumer"); sent != nil {
		// A heartbeat may overtake a round of deliveries, but two cannot.
		missing := string(sent) != strconv.FormatUint(s.last.number, 10)
		if missing && s.doubted {
			return errBroken
		}
		s.doubted, reply = missing, string(wire.Field(m.Header, "Nats-Consumer-Stalled"))
		if !missing && s.stored.Load() == s.copies {
			s.fault = nil
		}
	}
	if pending, err := strconv.ParseUint(string(wire.Field(m.Header, "Nats-Num-Pending")), 10, 64); err == nil && !s.doubted {
		s.last.pending = pending
	}
	if strings.HasPrefix(reply, s.flowHead) {
		c := confirmation{reply, s.last}
		s.Target.Mark(func(o stream.Outcome) {
			if o.Err == nil && !s.failed.Load() {
				offer(s.confirms, c) // if it is dropped, a heartbeat asks again
			}
		})
	}
	return nil
}

func (s *session) confirm(c confirmation) error {
	h := wire.AppendField([]byte(wire.HeaderStart), "Nats-Last-Consumer", strconv.FormatUint(c.upTo.number, 10))
	h = wire.AppendField(h, "Nats-Last-Stream", strconv.FormatUint(c.upTo.Seq, 10))
	switch {
	case s.send(&broker.Message{Subject: []byte(c.reply), Header: append(h, wire.HeaderEnd...)}):
		return nil
	case s.temporary || s.Source.APIPrefix() == jsapi.APIPrefix:
		return errBroken // a new consumer starts with a whole window
	}
	return failure.Withf("acknowledgements do not reach stream %s: import the service $JS.FC.> from its account", s.Source.Name)
}
