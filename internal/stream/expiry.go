package stream

// expire removes what has outlived max_age and the duplicate window.
func (s *State) expire() {
	if s.config == nil {
		return
	}
	s.ids.expire(s.now, s.config.DuplicateWindow)
	for s.config.MaxAge > 0 {
		m, ok := s.msgs.Seek(s.aged)
		if !ok || after(m.Time(), s.config.MaxAge) > s.now {
			break
		}
		s.remove(m)
	}
}

func (s *State) nextExpiry() int64 {
	if m, ok := s.msgs.Seek(s.aged); ok && s.config.MaxAge > 0 {
		return after(m.Time(), s.config.MaxAge)
	}
	return 0
}
