package jsapi

// The API knows these settings but dotbus does not act on them, so they are
// refused by name.

func (c *StreamConfig) checkSupported(v *verdict) {
	refuse := func(set bool, name string) { v.refusef(set, ErrStreamConfig, "%s is not supported", name) }
	refuse(c.Mirror != nil, "mirror")
	refuse(len(c.Sources) > 0, "sources")
}

func (c *ConsumerConfig) checkSupported(v *verdict) {
	refuse := func(set bool, name string) { v.refusef(set, ErrConsumerCreate, "%s is not supported", name) }
	refuse(c.AckPolicy == AckFlowControl, "ack_policy flow_control")
	refuse(c.Direct, "direct")
	refuse(c.Sourcing, "sourcing")
}
