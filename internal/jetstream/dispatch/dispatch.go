// Package dispatch holds the rules by which a consumer's messages reach
// clients: pull requests and their priority groups, heartbeats, flow control
// and pacing. It has no timers, locks or sockets; time is an argument.
//
// Which message goes next is the stream's decision, and takes a trip through its
// log. So dispatch works in rounds, one at a time for each consumer:
//
//  1. Plan says how much the clients can take: a [Grant].
//  2. The stream picks the messages, and Assign names the receiver of each.
//  3. Settle ends the round, and learns why the stream stopped.
//
// A pull request that is part of a round stays until the round is settled, even
// past its expiry, so that no message is counted as delivered with nobody to
// deliver it to.
package dispatch

import (
	"bytes"
	"strconv"
	"time"

	"github.com/dotbus/dotbus/internal/wire"
)

// One round is bounded, so that it holds up neither the stream nor much memory.
const (
	roundMsgs  = 8192
	roundBytes = 2 << 20
)

// Reach is whether a receiver can be sent messages.
type Reach uint8

// The states of a receiver.
const (
	Ready Reach = iota
	Busy        // earlier messages are still on their way; the shell plans again when they have left
	Gone        // nobody listens
)

// Receiver is where the messages of a pull request or a push consumer go.
type Receiver interface {
	Reach() Reach
	// Notify sends a status, after the messages assigned so far.
	Notify(Status)
}

// Grant is what one round may deliver.
type Grant struct {
	Msgs  int
	Bytes int
	// Strict forbids going over Bytes. Otherwise the round ends with the message
	// that reaches Bytes.
	Strict bool
	// Overhead is the number of header bytes that dispatch adds to each message.
	Overhead int
}

// Stop is why a round ended.
type Stop uint8

// The ends of a round.
const (
	Filled   Stop = iota // the grant was used up, or the round failed; there may be more
	Dry                  // the consumer has nothing more to give for now
	TooLarge             // the next message does not fit in a strict grant
)

// Progress is where a consumer stands.
type Progress struct {
	ConsumerSeq, StreamSeq uint64 // of the last delivery
	Pending                uint64 // messages not yet delivered
	AckPending             int    // messages delivered and not yet acknowledged
}

// Status is a message that has only a header.
type Status struct {
	Header []byte
	Reply  string
}

// NewStatus returns a status without fields.
func NewStatus(code int, text string) Status {
	return Status{Header: append(wire.AppendStatus(nil, code, text), wire.HeaderEnd...)}
}

// With returns the status with one more field. It leaves s unchanged.
func (s Status) With(name, value string) Status {
	end := len(s.Header) - len(wire.HeaderEnd)
	s.Header = append(wire.AppendField(s.Header[:end:end], name, value), wire.HeaderEnd...)
	return s
}

// WithNumber is With for a number.
func (s Status) WithNumber(name string, n uint64) Status {
	return s.With(name, strconv.FormatUint(n, 10))
}

// Is reports whether two statuses are the same.
func (s Status) Is(other Status) bool { return bytes.Equal(s.Header, other.Header) }

var idleHeartbeat = NewStatus(100, "Idle Heartbeat")

func heartbeat(at Progress) Status {
	return idleHeartbeat.WithNumber("Nats-Last-Consumer", at.ConsumerSeq).WithNumber("Nats-Last-Stream", at.StreamSeq)
}

// Earliest returns the earlier of two deadlines, where the zero time means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func due(deadline, now time.Time) bool { return !deadline.IsZero() && !now.Before(deadline) }

// after returns the deadline d from now, or never if d is zero.
func after(now time.Time, d time.Duration) time.Time {
	if d <= 0 {
		return time.Time{}
	}
	return now.Add(d)
}
