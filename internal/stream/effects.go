package stream

import (
	"github.com/dotbus/dotbus/internal/jsapi"
)

// Effects is what applying one entry calls for. Its slices are reused by the
// next Apply that is given the same Effects, and its bytes point into those or the entry.
// Nothing in it points into the State, so it may be read outside the State's lock.
type Effects struct {
	Proposal uint64 // as given to Seal
	Time     int64  // the entry's time, in Unix nanoseconds

	// Outcomes has one element for each command, in order.
	Outcomes []Outcome
	// Stored lists new messages by rising sequence. The same entry may go on to
	// deliver or remove them, so write them before acting on anything else.
	Stored []Stored
	// Removed lists the messages that left the stream one by one.
	Removed []Removal
	// Emptied, unless zero, says that all messages below it went at once. They are not in Removed.
	Emptied uint64
	// Dropped counts the messages that went for a limit or their age. Consumers may have missed them.
	Dropped int
	// Deliveries holds those of each Deliver command in turn; its outcome says how many.
	Deliveries []Delivery
	Events     []Event
	// Woken lists the watched consumers that may now have something to deliver.
	// They are watched no longer; see [State.Watch].
	Woken []ConsumerID

	made []byte // payloads that are not in the entry
}

// Outcome is the result of one command.
type Outcome struct {
	Err *jsapi.Error
	// Seq is the sequence a publish was given or, for a duplicate, that of the first copy.
	Seq uint64
	// Count is the number of messages purged or delivered.
	Count uint64
	// Consumer is the consumer that the command created or acted on.
	Consumer  ConsumerID
	Op        Op
	Duplicate bool
	Stop      Stop // why a Deliver ended
	Passed    bool // a Deliver moved past messages that it could not give
	counted   bool
}

// Stop says why a Deliver command gave no more.
type Stop uint8

// The reasons for which delivery stops.
const (
	StopFilled     Stop = iota // MaxMsgs or MaxBytes was reached
	StopDrained                // nothing is left
	StopAckPending             // the consumer is at max_ack_pending
	StopTooLarge               // the next message would pass MaxBytes
	StopNotYet                 // the next message is later than NotAfter
	StopPaused                 // the consumer is paused
	StopKeys                   // all that is left waits for its key
	StopPrefetch               // no share can take more
)

// Stored is a message that the stream took.
type Stored struct {
	Seq  uint64
	Time int64
	// PrevSeq is the message before it on its subject, or 0.
	PrevSeq                  uint64
	Subject, Header, Payload []byte
	// CRC is the [Checksum] that the payload had when it was published.
	// Apply does not look at payloads, so one damaged since then fails it.
	CRC uint32
	// Retry marks a message that the stream has had before, and stores again for one consumer.
	Retry bool
}

// Removal is a message that the stream let go.
type Removal struct {
	Seq   uint64
	Size  uint32 // of subject, header and payload together
	Erase bool   // its bytes must be overwritten
}

// Delivery is a message to hand to a consumer's client.
type Delivery struct {
	Consumer    ConsumerID
	Seq         uint64 // in the stream
	ConsumerSeq uint64
	Pending     uint64 // messages not yet delivered, after this one
	Time        int64  // when the message was stored
	Count       uint32 // 1 for a first delivery
	Size        uint32 // what it counts toward MaxBytes
	Share       uint16 // the place among Demand.Shares of the one that gets it
}

// EventKind says what an Event reports.
type EventKind uint8

// The kinds of Event.
const (
	ConsumerCreated EventKind = iota + 1
	ConsumerUpdated
	ConsumerDeleted
	ConsumerReset
	ConsumerPaused // a pause began, changed or ended
	MaxDeliveries  // a message ran out of deliveries
	Terminated
	Naked
	AckSampled
)

// Event is something that happened to a consumer, most often the matter of an advisory.
type Event struct {
	Kind     EventKind
	Consumer ConsumerID
	Name     string // the consumer's

	// The rest describes the message, for kinds that have one.
	Seq         uint64
	ConsumerSeq uint64 // of its first delivery
	Deliveries  uint32
	Reason      []byte // Terminated: as the client gave it
	Delay       int64  // AckSampled: nanoseconds from delivery to acknowledgement
}

func (fx *Effects) reset() {
	*fx = Effects{
		Outcomes:   recycle(fx.Outcomes),
		Stored:     recycle(fx.Stored),
		Removed:    recycle(fx.Removed),
		Deliveries: recycle(fx.Deliveries),
		Events:     recycle(fx.Events),
		Woken:      recycle(fx.Woken),
		made:       recycle(fx.made),
	}
}

// recycle empties s for reuse, unless a rare large job made it too big to keep.
func recycle[T any](s []T) []T {
	if cap(s) > 1<<16 && len(s) < cap(s)/4 {
		return nil
	}
	clear(s)
	return s[:0]
}
