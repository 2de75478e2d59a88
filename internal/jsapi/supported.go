package jsapi

// The API knows these settings but dotbus does not act on them, so they are
// refused by name.

func (c *StreamConfig) checkSupported(v *verdict) {
	refuse := func(set bool, name string) { v.refusef(set, ErrStreamConfig, "%s is not supported", name) }
	refuse(c.Mirror != nil, "mirror")
	refuse(len(c.Sources) > 0, "sources")
	refuse(c.Compression != NoCompression, "compression")
	refuse(c.SubjectDeleteMarkerTTL != 0, "subject_delete_marker_ttl")
	refuse(c.AllowMsgTTL, "allow_msg_ttl")
	refuse(c.AllowMsgCounter, "allow_msg_counter")
	refuse(c.AllowAtomic, "allow_atomic")
	refuse(c.AllowMsgSchedules, "allow_msg_schedules")
	refuse(c.AllowBatched, "allow_batched")
}

func (c *ConsumerConfig) checkSupported(v *verdict) {
	refuse := func(set bool, name string) { v.refusef(set, ErrConsumerCreate, "%s is not supported", name) }
	refuse(c.PauseUntil != nil, "pause_until")
	refuse(c.PriorityPolicy != PriorityNone, "priority_policy")
	refuse(c.AckPolicy == AckFlowControl, "ack_policy flow_control")
	refuse(c.Direct, "direct")
	refuse(c.Sourcing, "sourcing")
}
