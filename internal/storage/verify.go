package storage

import (
	"fmt"
	"slices"
)

// Verify reads every segment and returns the damage it finds, which it reports
// too. The damaged messages may be ones that the stream has removed. It holds no
// lock while it reads.
func (m *Messages) Verify() ([]Damage, error) {
	hold := m.Reader()
	defer hold.Close()
	m.mu.Lock()
	segments := slices.Clone(hold.view.segments)
	m.mu.Unlock()

	var found []Damage
	for _, seg := range segments {
		m.mu.Lock()
		info := seg.segmentInfo
		m.mu.Unlock()
		after, end := info.first, int64(len(segmentHeader))
		err := m.scanSegment(seg, info, 0, func(r *foundRecord, next uint64, base int64) {
			if r.gap < r.start {
				found = append(found, m.damaged(seg, end, next, max(next, r.firstSeq()-1)))
			}
			after, end = r.Seq+1, base+int64(r.end)
		})
		if err != nil {
			return found, err
		}
		if end < info.size {
			found = append(found, m.damaged(seg, end, after, info.last))
		}
	}
	return found, nil
}

// readBack checks that a segment's file has every record written since its last sync.
func (m *Messages) readBack(seg *segment, info segmentInfo) error {
	missing := info.size - max(seg.synced, int64(len(segmentHeader)))
	err := m.scanSegment(seg, info, seg.synced, func(r *foundRecord, _ uint64, _ int64) { missing -= int64(r.end - r.start) })
	if err == nil && missing > 0 {
		err = fmt.Errorf("%d bytes written to %s did not reach the disk", missing, seg.name())
	}
	return err
}
