package stream

import (
	"hash/crc64"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// Digest sums up the replicated state. States that applied the same entries
// have the same digest, however they lay it out. It visits every message.
func (s *State) Digest() uint64 {
	sum := crc64.New(crc64.MakeTable(crc64.ECMA))
	buf := slices.Concat(s.encodeSummary(), s.encodeConfig(), s.broken.encode())
	drain := func(above int) {
		if len(buf) > above {
			sum.Write(buf)
			buf = buf[:0]
		}
	}
	for m := range s.msgs.From(0) {
		buf = flat.AppendNumbers(buf, m.Seq(), uint64(m.Time()), uint64(m.Size()), uint64(m.HeaderSize()),
			uint64(m.Mark(index.Expiry)), uint64(m.Mark(index.Value)))
		buf = flat.AppendBytes(buf, s.msgs.Name(m.Subject()))
		buf = flat.AppendBytes(buf, s.notes.get(m.Seq()))
		drain(32 << 10)
	}
	drain(0)
	for _, c := range s.ids.chunks {
		sum.Write(c.data)
	}
	for _, c := range slices.SortedFunc(maps.Values(s.byID), compareIDs) {
		if c.id.Local() {
			continue
		}
		buf = flat.AppendNumbers(buf, uint64(c.id), uint64(c.created), c.upTo, c.Pending())
		buf = append(c.encodeNotes(append(buf, mustJSON(c.config)...)), c.encodeState()...)
		drain(0)
	}
	return sum.Sum64()
}
