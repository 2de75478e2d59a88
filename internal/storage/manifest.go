package storage

import (
	"fmt"
	"maps"
	"math"
	"slices"
)

// A manifest lists a stream's segments as they were at one moment. It is part
// of a checkpoint, and keeps them on the disk for as long as it counts.
//
// It is stored as varints: the salt and the last sequence, then for each segment
// the fields of segmentInfo in order, the two flags sharing one.
type manifest struct {
	owner    *Messages
	salt     uint32
	last     uint64
	erasures int // of the owner so far; not stored
	infos    []segmentInfo
	segments []*segment
}

const (
	flagPacked = 1 << iota
	flagErase
)

func (m *Messages) manifest() *manifest {
	m.mu.Lock()
	defer m.mu.Unlock()
	mf := &manifest{owner: m, salt: m.salt, last: m.last, erasures: m.erasures, segments: slices.Clone(m.view.segments)}
	for _, seg := range mf.segments {
		mf.infos = append(mf.infos, seg.segmentInfo)
		seg.pins.Add(1)
	}
	return mf
}

// unpin lets the segments go. The manifest may be nil.
func (mf *manifest) unpin() {
	if mf == nil {
		return
	}
	for _, seg := range mf.segments {
		seg.pins.Add(-1)
	}
}

func (mf *manifest) encode() []byte {
	p := appendUvarints(nil, uint64(mf.salt), mf.last)
	for _, i := range mf.infos {
		var flags uint64
		if i.packed {
			flags |= flagPacked
		}
		if i.erase {
			flags |= flagErase
		}
		p = appendUvarints(p, i.id, i.first, i.last, i.count, i.bytes, uint64(i.size), uint64(i.indexSize), flags)
	}
	return p
}

func decodeManifest(p []byte) (*manifest, error) {
	d := decoder{rest: p}
	mf := &manifest{salt: uint32(d.uvarint()), last: d.uvarint()}
	for previous := uint64(0); d.more(); {
		i := segmentInfo{id: d.uvarint(), first: d.uvarint(), last: d.uvarint(), count: d.uvarint(), bytes: d.uvarint()}
		size, indexSize, flags := d.uvarint(), d.uvarint(), d.uvarint()
		i.size, i.indexSize, i.packed, i.erase = int64(size), int64(indexSize), flags&flagPacked != 0, flags&flagErase != 0
		if i.first <= previous || i.last < i.first || i.last > mf.last || size < uint64(len(segmentHeader)) || max(size, indexSize) > math.MaxInt32 {
			d.fail()
		}
		mf.infos, previous = append(mf.infos, i), i.last
	}
	return mf, d.err
}

// loadSegments sets up each group's messages as of the checkpoint, and removes
// the files that it does not name: they were dropped before it, or written after it
// and will be again as the journal is replayed. Likewise a file's bytes past the
// size in the manifest are never read. No file is appended to after a restart.
func (s *Store) loadSegments(manifests map[Group][]byte) error {
	entries, err := s.fs.List(segmentDir)
	if err != nil {
		return err
	}
	sizes := make(map[string]int64, len(entries))
	for _, e := range entries {
		sizes[e.Name] = e.Size
	}
	var lastID uint64
	for _, g := range slices.Sorted(maps.Keys(manifests)) {
		mf, err := decodeManifest(manifests[g])
		if err != nil {
			return err
		}
		m := newMessages(s, g, mf.salt)
		m.last = mf.last
		for _, info := range mf.infos {
			seg := &segment{segmentInfo: info, group: g, written: info.fileSize(), synced: info.fileSize()}
			m.view.segments = append(m.view.segments, seg)
			m.stored += weight(info.count, info.bytes)
			lastID = max(lastID, info.id)
			name := seg.baseName()
			if size := sizes[name]; size < info.size {
				m.damaged(seg, size, info.first, info.last)
			} else if size > info.fileSize() {
				if err := s.cutBack(seg); err != nil {
					return err
				}
			}
			delete(sizes, name)
		}
		s.messages[g], s.checkpoints.manifests[g] = m, m.manifest()
	}
	for _, name := range slices.Sorted(maps.Keys(sizes)) {
		var orphan segment
		if _, err := fmt.Sscanf(name, segmentNameFormat, &orphan.group, &orphan.id); err != nil || orphan.baseName() != name {
			continue
		}
		lastID = max(lastID, orphan.id)
		if err := s.discard(orphan.name(), sizes[name], s.Erasing()); err != nil {
			return err
		}
	}
	s.lastSegment.Store(lastID)
	return nil
}

// cutBack removes what was written to a segment after the checkpoint, where a
// secure erase would not look for it.
func (s *Store) cutBack(seg *segment) error {
	f, err := s.files.acquire(seg, 0)
	if err != nil {
		return err
	}
	defer s.files.release(seg)
	return f.Truncate(seg.fileSize())
}

// erasesSince reports whether a message was erased after an earlier manifest. Either may be nil.
func (mf *manifest) erasesSince(earlier *manifest) bool {
	if mf == nil || mf.erasures == 0 {
		return false
	}
	return earlier == nil || earlier.owner != mf.owner || earlier.erasures != mf.erasures
}
