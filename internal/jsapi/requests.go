package jsapi

import (
	"bytes"
	"encoding/json"
	"time"
)

// Decode reads a request's body. An empty body leaves the request as it is;
// an unknown field, or text after the value, is refused.
func Decode[T any](body []byte, request *T) *Error {
	body = bytes.TrimSpace(body)
	if len(body) == 0 {
		return nil
	}
	dec := json.NewDecoder(bytes.NewReader(body))
	dec.DisallowUnknownFields()
	if err := dec.Decode(request); err != nil {
		return ErrInvalidJSON.Withf("%v", err)
	}
	if end := dec.InputOffset(); end < int64(len(body)) {
		return ErrInvalidJSON.Withf("text follows the value at byte %d", end)
	}
	return nil
}

// StreamRequest creates or updates a stream.
type StreamRequest struct {
	StreamConfig
	// Pedantic asks for a refusal wherever the server would adjust a setting.
	Pedantic bool `json:"pedantic,omitempty"`
}

// StreamInfoRequest asks for more than a stream's summary.
type StreamInfoRequest struct {
	Offset         int    `json:"offset"`
	DeletedDetails bool   `json:"deleted_details,omitempty"`
	SubjectsFilter string `json:"subjects_filter,omitempty"`
}

// ListRequest asks for a page of streams or consumers.
type ListRequest struct {
	Offset  int    `json:"offset"`
	Subject string `json:"subject,omitempty"`
}

// PurgeRequest removes messages that match Filter: those below Seq, or all but the last Keep.
type PurgeRequest struct {
	Seq    uint64 `json:"seq,omitempty"`
	Filter string `json:"filter,omitempty"`
	Keep   uint64 `json:"keep,omitempty"`
}

// MsgDeleteRequest removes one message.
type MsgDeleteRequest struct {
	Seq     uint64 `json:"seq"`
	NoErase bool   `json:"no_erase,omitempty"`
}

// MsgGetRequest reads stored messages. The fields from Batch on are for direct gets only.
type MsgGetRequest struct {
	Seq       uint64     `json:"seq,omitempty"`
	LastFor   string     `json:"last_by_subj,omitempty"`
	NextFor   string     `json:"next_by_subj,omitempty"`
	StartTime *time.Time `json:"start_time,omitempty"`
	NoHeaders bool       `json:"no_hdr,omitempty"`

	Batch     int        `json:"batch,omitempty"`
	MaxBytes  int        `json:"max_bytes,omitempty"`
	MultiLast []string   `json:"multi_last,omitempty"`
	UpToSeq   uint64     `json:"up_to_seq,omitempty"`
	UpToTime  *time.Time `json:"up_to_time,omitempty"`
}

// ConsumerRequest creates or updates a consumer.
type ConsumerRequest struct {
	Stream   string          `json:"stream_name"`
	Config   *ConsumerConfig `json:"config"`
	Action   ConsumerAction  `json:"action"`
	Pedantic bool            `json:"pedantic,omitempty"`
}

// PullRequest asks a pull consumer for messages.
type PullRequest struct {
	Batch     int           `json:"batch,omitempty"`
	MaxBytes  int           `json:"max_bytes,omitempty"`
	Expires   time.Duration `json:"expires,omitempty"`
	NoWait    bool          `json:"no_wait,omitempty"`
	Heartbeat time.Duration `json:"idle_heartbeat,omitempty"`

	Group         string `json:"group,omitempty"`
	MinPending    int64  `json:"min_pending,omitempty"`
	MinAckPending int64  `json:"min_ack_pending,omitempty"`
	PinID         string `json:"id,omitempty"`
	Priority      int    `json:"priority,omitempty"`
}
