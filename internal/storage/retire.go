package storage

import (
	"errors"
	"slices"
)

// retiredSegment is no longer in its stream's current view.
type retiredSegment struct {
	*segment
	owner *Messages
	view  uint64 // the last that had it
}

// swap puts fresh segments in the place of a run of old ones. If Erase has been
// called since it had been called so many times, they may hold what it erased.
func (m *Messages) swap(old, fresh []*segment, erasures int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.dropped {
		m.retire(fresh)
		return
	}
	erase := m.erasures != erasures && slices.ContainsFunc(old, func(seg *segment) bool { return seg.erase })
	for _, seg := range fresh {
		seg.erase = erase
	}
	m.replace(old, fresh)
}

// replace starts a view with fresh segments in the place of a run of old ones.
func (m *Messages) replace(old, fresh []*segment) {
	if len(old) == 0 {
		return
	}
	for _, seg := range old {
		m.stored -= weight(seg.count, seg.bytes)
	}
	for _, seg := range fresh {
		m.stored += weight(seg.count, seg.bytes)
	}
	m.retire(old)
	v := m.view
	if v.readers > 0 {
		m.oldViews = append(m.oldViews, v)
	}
	at := slices.Index(v.segments, old[0])
	m.view = &view{number: v.number + 1, segments: slices.Concat(v.segments[:at], fresh, v.segments[at+len(old):])}
}

// retire hands segments to sweep. Those in memory are left to the collector.
func (m *Messages) retire(segments []*segment) {
	s := m.store
	if s == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, seg := range segments {
		s.retired = append(s.retired, retiredSegment{segment: seg, owner: m, view: m.view.number})
	}
}

// sweep deletes the retired segments that no manifest names and no Reader holds.
// One that dies before its first checkpoint may never reach the disk at all.
func (s *Store) sweep() error {
	s.sweepMu.Lock()
	defer s.sweepMu.Unlock()
	s.mu.Lock()
	retired := slices.Clone(s.retired)
	s.mu.Unlock()
	if len(retired) == 0 {
		return nil
	}
	var failed error
	gone := map[*segment]bool{}
	for _, r := range retired {
		info, free := r.abandon()
		if !free {
			continue
		}
		s.files.forget(r.segment)
		r.index.Store(nil)
		if err := s.discard(r.name(), info.fileSize(), info.erase); err != nil {
			failed = errors.Join(failed, err)
			continue
		}
		gone[r.segment] = true
	}
	s.mu.Lock()
	s.retired = slices.DeleteFunc(s.retired, func(r retiredSegment) bool { return gone[r.segment] })
	s.mu.Unlock()
	s.space.measure()
	return failed
}

// abandon frees the segment's buffers, unless it is still needed.
func (r retiredSegment) abandon() (info segmentInfo, free bool) {
	m := r.owner
	if r.pins.Load() > 0 {
		return info, false
	}
	m.store.flushMu.Lock()
	defer m.store.flushMu.Unlock()
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.oldViews) > 0 && m.oldViews[0].number <= r.view {
		return info, false
	}
	r.written = r.fileSize()
	m.freeChunks(r.segment)
	return r.segmentInfo, true
}
