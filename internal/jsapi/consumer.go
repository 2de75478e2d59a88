package jsapi

import "time"

// ConsumerConfig is a consumer's settings.
type ConsumerConfig struct {
	Durable           string          `json:"durable_name,omitempty"`
	Name              string          `json:"name,omitempty"`
	Description       string          `json:"description,omitempty"`
	DeliverPolicy     DeliverPolicy   `json:"deliver_policy"`
	OptStartSeq       uint64          `json:"opt_start_seq,omitempty"`
	OptStartTime      *time.Time      `json:"opt_start_time,omitempty"`
	AckPolicy         AckPolicy       `json:"ack_policy"`
	AckWait           time.Duration   `json:"ack_wait,omitempty"`
	MaxDeliver        int             `json:"max_deliver,omitempty"`
	Backoff           []time.Duration `json:"backoff,omitempty"`
	FilterSubject     string          `json:"filter_subject,omitempty"`
	FilterSubjects    []string        `json:"filter_subjects,omitempty"`
	ReplayPolicy      ReplayPolicy    `json:"replay_policy"`
	RateLimit         uint64          `json:"rate_limit_bps,omitempty"`
	SampleFrequency   string          `json:"sample_freq,omitempty"`
	MaxWaiting        int             `json:"max_waiting,omitempty"`
	MaxAckPending     int             `json:"max_ack_pending,omitempty"`
	FlowControl       bool            `json:"flow_control,omitempty"`
	HeadersOnly       bool            `json:"headers_only,omitempty"`
	MaxRequestBatch   int             `json:"max_batch,omitempty"`
	MaxRequestExpires time.Duration   `json:"max_expires,omitempty"`
	MaxRequestBytes   int             `json:"max_bytes,omitempty"`
	DeliverSubject    string          `json:"deliver_subject,omitempty"`
	DeliverGroup      string          `json:"deliver_group,omitempty"`
	Heartbeat         time.Duration   `json:"idle_heartbeat,omitempty"`
	InactiveThreshold time.Duration   `json:"inactive_threshold,omitempty"`
	Replicas          int             `json:"num_replicas"`
	MemoryStorage     bool            `json:"mem_storage,omitempty"`
	Direct            bool            `json:"direct,omitempty"`
	Sourcing          bool            `json:"sourcing,omitempty"`
	Metadata          Metadata        `json:"metadata,omitempty"`
	PauseUntil        *time.Time      `json:"pause_until,omitempty"`
	PriorityGroups    []string        `json:"priority_groups,omitempty"`
	PriorityPolicy    PriorityPolicy  `json:"priority_policy,omitempty"`
	PriorityTimeout   time.Duration   `json:"priority_timeout,omitempty"`

	// Creator is the server's own note, which is stored and is no part of the API.
	Creator *Asker `json:"-"`
}

// Asker is the user who asked for deliveries, and whose rights each of them needs.
type Asker struct {
	User    string `json:"user"`
	Request string `json:"request"` // the subject that the user asked on
	After   int    `json:"after"`   // its tokens after the stream's name
	// Holds is what the stream could hold then, unless the user could read anything.
	// It bounds the deliveries once there is no such user.
	Holds []string `json:"holds,omitempty"`
}

// SendsUnasked reports whether the server passes the consumer's messages on, to its deliver subject or as dead letters.
func (c *ConsumerConfig) SendsUnasked() bool { return c.IsPush() || c.Queue().DeadLetter != "" }

// IsPush reports whether the consumer sends without being asked.
func (c *ConsumerConfig) IsPush() bool { return c.DeliverSubject != "" }

// Filters returns the consumer's filters, whichever field holds them. None means every message.
func (c *ConsumerConfig) Filters() []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

// ConsumerInfo describes a consumer.
type ConsumerInfo struct {
	Stream         string               `json:"stream_name"`
	Name           string               `json:"name"`
	Created        time.Time            `json:"created"`
	Config         ConsumerConfig       `json:"config"`
	Delivered      SequenceInfo         `json:"delivered"`
	AckFloor       SequenceInfo         `json:"ack_floor"`
	NumAckPending  int                  `json:"num_ack_pending"`
	NumRedelivered int                  `json:"num_redelivered"`
	NumWaiting     int                  `json:"num_waiting"`
	NumPending     uint64               `json:"num_pending"`
	Cluster        *ClusterInfo         `json:"cluster,omitempty"`
	PushBound      bool                 `json:"push_bound,omitempty"`
	Paused         bool                 `json:"paused,omitempty"`
	PauseRemaining time.Duration        `json:"pause_remaining,omitempty"`
	PriorityGroups []PriorityGroupState `json:"priority_groups,omitempty"`
	Timestamp      time.Time            `json:"ts"`
}

// SequenceInfo is a consumer's position.
type SequenceInfo struct {
	Consumer   uint64    `json:"consumer_seq"`
	Stream     uint64    `json:"stream_seq"`
	LastActive time.Time `json:"last_active,omitzero"`
}

// PriorityGroupState says which client a priority group is pinned to.
type PriorityGroupState struct {
	Group          string    `json:"group"`
	PinnedClientID string    `json:"pinned_client_id,omitempty"`
	PinnedAt       time.Time `json:"pinned_ts,omitzero"`
}
