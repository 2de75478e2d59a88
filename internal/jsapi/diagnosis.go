package jsapi

import (
	"fmt"
	"time"
)

// DotbusPrefix starts the subjects of the requests that NATS does not have.
const DotbusPrefix = "$DOTBUS.API."

// Cause is why a consumer is moving or not.
type Cause string

// The causes. The first three need nobody's attention.
const (
	CauseFlowing    Cause = "flowing"   // there are messages, and clients to take them
	CauseWorking    Cause = "working"   // all is delivered, and some is not yet acknowledged
	CauseCaughtUp   Cause = "caught_up" // all is settled
	CausePaused     Cause = "paused"
	CauseNoWorker   Cause = "no_worker"
	CauseAckPending Cause = "max_ack_pending"
	CausePrefetch   Cause = "prefetch"
	CauseBackingOff Cause = "backing_off"
	CauseBlockedKey Cause = "blocked_key"
	CauseNoMatch    Cause = "no_match"
)

// Stuck reports whether the cause keeps messages from workers.
func (c Cause) Stuck() bool { return c != CauseFlowing && c != CauseWorking && c != CauseCaughtUp }

// Diagnosis says whether a consumer is moving, and if not then why.
type Diagnosis struct {
	Stream   string    `json:"stream_name"`
	Consumer string    `json:"name"`
	Time     time.Time `json:"ts"`
	Cause    Cause     `json:"cause"`
	Summary  string    `json:"summary"` // one sentence

	NumPending    uint64 `json:"num_pending"`
	NumParked     uint64 `json:"num_parked,omitempty"` // of the pending, those that wait for their key
	NumAckPending int    `json:"num_ack_pending"`
	NumWaiting    int    `json:"num_waiting"`
	Losses

	Oldest []UnackedMsg `json:"oldest_unacked,omitempty"`
	// Blocker is the message with the most waiting for its key.
	Blocker *UnackedMsg `json:"blocker,omitempty"`
}

// Losses counts the messages that a consumer did not see through. The totals are since it was created.
type Losses struct {
	Missed       uint64 `json:"missed_total"` // removed by limits or expiry
	Exhausted    uint64 `json:"exhausted_total"`
	Terminated   uint64 `json:"terminated_total"`
	DeadLettered uint64 `json:"dead_lettered_total"`
	NumGivenUp   int    `json:"num_given_up"` // listed now
	// NumHeld messages cannot move to the dead-letter subject, for the reason in HeldBecause.
	NumHeld     int    `json:"num_held,omitempty"`
	HeldBecause string `json:"held_because,omitempty"`
}

// UnackedState is where an unacknowledged message stands.
type UnackedState string

// The states of an unacknowledged message.
const (
	UnackedSent    UnackedState = "sent"    // a client has it
	UnackedDelayed UnackedState = "delayed" // refused, and to come again later
	UnackedDue     UnackedState = "due"     // to be delivered again, when a client asks
	UnackedBehind  UnackedState = "behind"  // retried, and waiting for its key
)

// UnackedMsg is a message that was delivered and is not settled.
type UnackedMsg struct {
	Seq        uint64        `json:"seq"`
	Subject    string        `json:"subject"`
	Age        time.Duration `json:"age"` // since it was stored
	Deliveries uint32        `json:"deliveries"`
	State      UnackedState  `json:"state"`
	Until      time.Time     `json:"until,omitzero"` // when its wait ends
	Holder     *Holder       `json:"holder,omitempty"`
	Key        string        `json:"key,omitempty"`
	NumParked  uint64        `json:"num_parked,omitempty"`
}

// Holder is the connection that has a message or, for a push consumer, the subject that it went to.
type Holder struct {
	Server  string `json:"server,omitempty"`
	Conn    uint64 `json:"cid,omitempty"`
	Name    string `json:"name,omitempty"` // the client's own, if it is known
	Subject string `json:"subject,omitempty"`
}

// String describes the holder. The client's name is quoted, since the client chose it.
func (h *Holder) String() string {
	switch {
	case h == nil:
		return "an unknown client"
	case h.Subject != "":
		return "a subscriber of " + h.Subject
	case h.Name != "":
		return fmt.Sprintf("%q (connection %d on %s)", h.Name, h.Conn, h.Server)
	}
	return fmt.Sprintf("connection %d on %s", h.Conn, h.Server)
}

// Why a message was given up on.
const (
	ReasonMaxDeliver = "max_deliver"
	ReasonTerminated = "terminated"
)

// DeadMsg is a message that a consumer gave up on, in its own stream or as a dead letter in another.
type DeadMsg struct {
	// Seq is the message's place in the stream that was asked.
	Seq    uint64 `json:"seq"`
	Letter bool   `json:"dead_letter,omitempty"`
	// Gone marks a terminated message that has left its stream, and so cannot be shown or retried.
	Gone bool `json:"gone,omitempty"`

	Stream     string    `json:"stream"`
	Consumer   string    `json:"consumer"`
	Subject    string    `json:"subject"`
	StreamSeq  uint64    `json:"stream_seq"`
	Stored     time.Time `json:"stored,omitzero"`
	GivenUp    time.Time `json:"given_up"`
	Deliveries uint32    `json:"deliveries"`
	Reason     string    `json:"reason"`
	Detail     string    `json:"detail,omitempty"` // what the worker said
}

// DeadRequest names a message by its sequence or, for a list, where to start.
type DeadRequest struct {
	Seq uint64 `json:"seq"`
}

// DeadList is a page of messages that were given up on.
type DeadList struct {
	Messages []DeadMsg `json:"messages"`
	Next     uint64    `json:"next_seq,omitempty"` // where the next page starts, if there is one
}

// DeadContent is a message that was given up on, with the header and payload that it was published with.
type DeadContent struct {
	DeadMsg
	Header []byte `json:"hdrs,omitempty"`
	Data   []byte `json:"data,omitempty"`
}

// Refusals of the requests about messages that were given up on.
var (
	ErrNotGivenUp = &Error{404, 19101, "no message that was given up on has sequence "}
	ErrMsgGone    = &Error{404, 19102, "the stream no longer has message "}
	ErrRetry      = &Error{400, 19103, "cannot retry: "}
)
