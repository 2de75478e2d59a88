package jsapi

import (
	"fmt"
	"slices"
	"strings"
)

// Each policy's zero value is what the API means by leaving it out.

// parsePolicy sets p to the place of text among names.
func parsePolicy[P ~uint8](p *P, what string, names []string, text []byte) error {
	i := slices.Index(names, string(text))
	if i < 0 && len(text) > 0 {
		return fmt.Errorf("%s %.40q is not one of %s", what, text, strings.Join(names, ", "))
	}
	*p = P(max(i, 0))
	return nil
}

// Retention says when a stream lets go of a message.
type Retention uint8

// The values of Retention.
const (
	LimitsRetention Retention = iota
	InterestRetention
	WorkQueueRetention
)

var retentionNames = []string{"limits", "interest", "workqueue"}

func (p Retention) String() string { return retentionNames[p] }

// MarshalText gives the API's name for p.
func (p Retention) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *Retention) UnmarshalText(text []byte) error {
	return parsePolicy(p, "retention", retentionNames, text)
}

// Discard says what gives way when a stream is at a limit.
type Discard uint8

// The values of Discard.
const (
	DiscardOld Discard = iota
	DiscardNew
)

var discardNames = []string{"old", "new"}

func (p Discard) String() string { return discardNames[p] }

// MarshalText gives the API's name for p.
func (p Discard) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *Discard) UnmarshalText(text []byte) error {
	return parsePolicy(p, "discard", discardNames, text)
}

// Storage says where a stream keeps its messages.
type Storage uint8

// The values of Storage.
const (
	FileStorage Storage = iota
	MemoryStorage
)

var storageNames = []string{"file", "memory"}

func (p Storage) String() string { return storageNames[p] }

// MarshalText gives the API's name for p.
func (p Storage) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *Storage) UnmarshalText(text []byte) error {
	return parsePolicy(p, "storage", storageNames, text)
}

// Compression says how a stream's sealed segments are packed.
type Compression uint8

// The values of Compression.
const (
	NoCompression Compression = iota
	S2Compression
)

var compressionNames = []string{"none", "s2"}

func (p Compression) String() string { return compressionNames[p] }

// MarshalText gives the API's name for p.
func (p Compression) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *Compression) UnmarshalText(text []byte) error {
	return parsePolicy(p, "compression", compressionNames, text)
}

// PersistMode says whether a publish is synced before it is acknowledged.
type PersistMode uint8

// The values of PersistMode.
const (
	PersistDefault PersistMode = iota
	PersistAsync
)

var persistModeNames = []string{"default", "async"}

func (p PersistMode) String() string { return persistModeNames[p] }

// MarshalText gives the API's name for p.
func (p PersistMode) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *PersistMode) UnmarshalText(text []byte) error {
	return parsePolicy(p, "persist mode", persistModeNames, text)
}

// DeliverPolicy says where in its stream a consumer starts.
type DeliverPolicy uint8

// The values of DeliverPolicy.
const (
	DeliverAll DeliverPolicy = iota
	DeliverLast
	DeliverNew
	DeliverByStartSeq
	DeliverByStartTime
	DeliverLastPerSubject
)

var deliverPolicyNames = []string{"all", "last", "new", "by_start_sequence", "by_start_time", "last_per_subject"}

func (p DeliverPolicy) String() string { return deliverPolicyNames[p] }

// MarshalText gives the API's name for p.
func (p DeliverPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *DeliverPolicy) UnmarshalText(text []byte) error {
	return parsePolicy(p, "deliver policy", deliverPolicyNames, text)
}

// AckPolicy says what a consumer's acknowledgement settles.
type AckPolicy uint8

// The values of AckPolicy.
const (
	AckNone AckPolicy = iota
	AckAll
	AckExplicit
	AckFlowControl
)

var ackPolicyNames = []string{"none", "all", "explicit", "flow_control"}

func (p AckPolicy) String() string { return ackPolicyNames[p] }

// MarshalText gives the API's name for p.
func (p AckPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *AckPolicy) UnmarshalText(text []byte) error {
	return parsePolicy(p, "ack policy", ackPolicyNames, text)
}

// ReplayPolicy says at what pace a consumer delivers stored messages.
type ReplayPolicy uint8

// The values of ReplayPolicy.
const (
	ReplayInstant ReplayPolicy = iota
	ReplayOriginal
)

var replayPolicyNames = []string{"instant", "original"}

func (p ReplayPolicy) String() string { return replayPolicyNames[p] }

// MarshalText gives the API's name for p.
func (p ReplayPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *ReplayPolicy) UnmarshalText(text []byte) error {
	return parsePolicy(p, "replay policy", replayPolicyNames, text)
}

// PriorityPolicy says how a consumer chooses among waiting pulls.
type PriorityPolicy uint8

// The values of PriorityPolicy.
const (
	PriorityNone PriorityPolicy = iota
	PriorityOverflow
	PriorityPinned
	PriorityPrioritized
)

var priorityPolicyNames = []string{"none", "overflow", "pinned_client", "prioritized"}

func (p PriorityPolicy) String() string { return priorityPolicyNames[p] }

// MarshalText gives the API's name for p.
func (p PriorityPolicy) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *PriorityPolicy) UnmarshalText(text []byte) error {
	return parsePolicy(p, "priority policy", priorityPolicyNames, text)
}

// ConsumerAction says whether a request may create a consumer, update one, or do either.
type ConsumerAction uint8

// The values of ConsumerAction.
const (
	CreateOrUpdate ConsumerAction = iota
	CreateOnly
	UpdateOnly
)

var consumerActionNames = []string{"", "create", "update"}

func (p ConsumerAction) String() string { return consumerActionNames[p] }

// MarshalText gives the API's name for p.
func (p ConsumerAction) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the API's name.
func (p *ConsumerAction) UnmarshalText(text []byte) error {
	return parsePolicy(p, "consumer action", consumerActionNames, text)
}
