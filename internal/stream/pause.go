package stream

// Paused reports whether deliveries are held back, as of the last entry.
func (c *Consumer) Paused() bool { return c.paused }

func (c *Consumer) pauseEnd() int64 {
	if c.config.PauseUntil == nil {
		return 0
	}
	return unixNano(*c.config.PauseUntil)
}

// pause holds back deliveries until the given time. Acknowledgements and their timers go on.
func (c *Consumer) pause(until int64) {
	config := *c.config
	if config.PauseUntil = nil; until != 0 {
		config.PauseUntil = new(timeOf(until))
	}
	c.config, c.paused, c.unsaved.config = &config, until > c.clock().now, true
	c.report(ConsumerPaused, nil)
}
