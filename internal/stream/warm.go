package stream

import (
	"runtime"

	"github.com/dotbus/dotbus/internal/stream/index"
)

// warm readies the index for the run of publishes that d is at, the first of
// which has had its op read, and returns how many it covered. d is a copy.
func (s *State) warm(d decoder) int {
	var subjects [index.WarmRun][]byte
	n := 0
	for more := true; more && n < len(subjects); n++ {
		var m incoming
		d.message(&m)
		subjects[n], more = m.subject, d.Len() > 0 && Op(d.Take(1)[0]) == OpPublish
	}
	if n > 1 {
		s.msgs.Warm(subjects[:n])
	}
	return n
}

// cold reports whether there are too many keys to stay in the processor's cache.
func (o *order) cold() bool { return len(o.keys) > 1<<10 }

// warmAcks readies the keys for an acknowledgement and the run of them that d is at,
// and returns how many it covered. d is a copy.
func (o *order) warmAcks(seq uint64, d decoder) int {
	seqs := append(make([]uint64, 0, index.WarmRun), seq)
	for len(seqs) < cap(seqs) && d.Len() > 0 && Op(d.Take(1)[0]) == OpAck && ConsumerID(d.Number()) == o.c.id {
		seqs = append(seqs, d.Number())
	}
	o.warm(seqs)
	return len(seqs)
}

// warmFrom readies the keys of the messages from seq on, unless it just has.
func (o *order) warmFrom(seq uint64) {
	if seq-o.warmedFrom < index.WarmRun {
		return
	}
	var seqs [index.WarmRun]uint64
	for i := range seqs {
		seqs[i] = seq + uint64(i)
	}
	o.warmedFrom = seq
	o.warm(seqs[:])
}

// warm brings the keys of some messages into the processor's cache, as Index.Warm does subjects.
func (o *order) warm(seqs []uint64) {
	var (
		slots [index.WarmRun]*recentKey
		keys  [index.WarmRun]*key
		n     int
	)
	for _, seq := range seqs {
		if m, ok := o.c.stream.msgs.Get(seq); ok {
			slots[n] = o.slot(m.Subject())
			n++
		}
	}
	for i, r := range slots[:n] {
		keys[i] = r.key
	}
	sum := 0
	for _, k := range keys[:n] {
		if k != nil {
			sum += k.taken + len(k.ahead) // it may lie across two cache lines
		}
	}
	runtime.KeepAlive(sum)
}
