package storage

import (
	"errors"
	"math"
	"slices"

	"github.com/klauspost/compress/s2"
)

// Liveness tells Compact which messages a stream still has. It must know of
// every message that was appended, and a message once removed stays removed.
// Both bounds of a range are included.
type Liveness interface {
	// Usage returns the number of live messages in a range, and the summed
	// lengths of their subjects, headers and payloads.
	Usage(first, last uint64) (msgs, bytes uint64)
	// AppendLive appends the live sequences in a range to dst, in order.
	AppendLive(dst []uint64, first, last uint64) []uint64
}

const (
	// Less garbage than this is not worth copying a segment for.
	minGarbage = 256 << 10
	// Sealed segments below this size, as restarts leave them, are merged.
	smallSegment = 256 << 10
	// packedRun is how much is compressed together. It is what one read must
	// decompress, and what one damaged spot costs.
	packedRun = 32 << 10
	// maxRewrite bounds what is copied before the result is put to use.
	maxRewrite = maxSegment
)

// Compact gives back the space of removed messages. Segments with no live
// message are dropped; those that are half dead are rewritten, and so are those
// to be erased, compressed or merged. A stream thus takes at most about twice
// what it holds. Call it outside the stream's lock, before PutMessages: a file
// that a checkpoint names goes only after the next.
func (m *Messages) Compact(live Liveness) error {
	m.compactMu.Lock()
	defer m.compactMu.Unlock()
	var err error
	for _, job := range m.plan(live) {
		if job.live == 0 {
			m.swap(job.segments, nil, 0)
		} else if !errors.Is(err, ErrFull) {
			err = errors.Join(err, m.rewrite(job, live))
		}
	}
	if m.store != nil {
		err = errors.Join(err, m.store.sweep())
	}
	return err
}

// job is a run of neighbouring segments to replace by their live messages.
type job struct {
	segments []*segment
	live     int64 // the weight of those
	pack     bool
	needed   bool // for more than merging
}

// candidate is a segment as it was when plan looked at it.
type candidate struct {
	seg *segment
	segmentInfo
}

// plan chooses the work. It asks about each segment only if the stream as a
// whole has much garbage; else just about those at the front, where limits and
// work queues remove messages.
func (m *Messages) plan(live Liveness) []job {
	liveWeight := func(first, last uint64) int64 { return weight(live.Usage(first, last)) }
	tight := m.store != nil && m.store.space.tight()
	wasteful := func(stored, live int64) bool {
		garbage := stored - live
		return live == 0 || garbage >= minGarbage && (garbage >= stored/2 || tight && garbage >= stored/4)
	}

	m.mu.Lock()
	stored, last, pack := m.stored, m.last, m.compress
	var active candidate
	if m.active != nil {
		active = candidate{m.active, m.active.segmentInfo}
	}
	m.mu.Unlock()
	if stored == 0 {
		return nil
	}
	garbage := stored - liveWeight(0, last)
	survey := garbage >= stored/4 || tight && garbage > 0
	seal := active.seg != nil && (active.erase || survey && wasteful(weight(active.count, active.bytes), liveWeight(active.first, active.last)))

	m.mu.Lock()
	if seal && m.active == active.seg {
		m.seal()
	}
	var sealed []candidate
	for _, seg := range m.view.segments {
		if seg != m.active {
			sealed = append(sealed, candidate{seg, seg.segmentInfo})
		}
	}
	m.mu.Unlock()

	var jobs []job
	adjacent, front := false, garbage > 0
	for _, c := range sealed {
		full := weight(c.count, c.bytes)
		j := job{segments: []*segment{c.seg}, live: full, pack: pack, needed: c.erase || pack && !c.packed}
		if survey || front || j.needed {
			j.live = liveWeight(c.first, c.last)
			front = front && j.live == 0
			j.needed = j.needed || j.live == 0 || survey && wasteful(full, j.live)
		}
		if !j.needed && full >= smallSegment {
			adjacent = false
			continue
		}
		if n := len(jobs) - 1; adjacent && (jobs[n].live == 0) == (j.live == 0) && jobs[n].live+j.live <= maxRewrite {
			jobs[n].segments = append(jobs[n].segments, c.seg)
			jobs[n].live += j.live
			jobs[n].needed = true
		} else {
			jobs = append(jobs, j)
		}
		adjacent = true
	}
	return slices.DeleteFunc(jobs, func(j job) bool { return !j.needed })
}

// rewrite copies a job's live messages to new segments, and swaps those in.
func (m *Messages) rewrite(j job, live Liveness) error {
	if s := m.store; s != nil {
		if s.space.measure(); s.space.free.Load() < j.live+headroom/2 {
			if slices.ContainsFunc(j.segments, m.mustErase) {
				return ErrFull
			}
			return nil // dropping whole segments may make room for the next round
		}
	}
	m.mu.Lock()
	erasures := m.erasures
	m.mu.Unlock()
	out := newMessages(m.store, m.group, m.salt)
	out.stored = 16 * maxSegment // as if in a large stream, so that one segment takes it all
	err := m.copyLive(j, live, out)
	out.mu.Lock()
	out.seal()
	out.mu.Unlock()
	if err == nil && m.store != nil {
		err = out.flushAll()
	}
	if err != nil {
		out.Drop()
		return err
	}
	for _, seg := range out.view.segments {
		seg.packed = j.pack
	}
	m.swap(j.segments, out.view.segments, erasures)
	return nil
}

func (m *Messages) mustErase(seg *segment) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return seg.erase
}

func (m *Messages) copyLive(j job, live Liveness, out *Messages) error {
	r := m.Reader()
	defer r.Close()
	p := packer{out: out}
	var seqs []uint64
	for _, seg := range j.segments {
		seqs = live.AppendLive(seqs[:0], seg.first, seg.last)
		for _, seq := range seqs {
			msg, err := r.Read(seq)
			switch {
			case errors.Is(err, ErrDamaged) || errors.Is(err, ErrNotFound): // it was reported, and is lost
			case err != nil:
				return err
			case j.pack:
				p.add(&msg)
			default:
				out.Append(msg)
			}
		}
	}
	p.finish()
	return nil
}

// packer appends messages as compressed runs.
type packer struct {
	out           *Messages
	plain, packed []byte
	run           run
	last          uint64
}

func (p *packer) add(msg *Message) {
	if len(p.plain) >= packedRun || msg.Seq-p.run.first > math.MaxUint32 {
		p.finish()
	}
	if p.run.count == 0 {
		p.run.first = msg.Seq
	}
	at := len(p.plain)
	p.plain = append(p.plain, make([]byte, headSize(msg))...)
	putHead(p.plain[at:], msg, kindMessage, p.out.salt)
	p.plain = append(p.plain, msg.Payload...)
	p.run.count++
	p.run.bytes += uint64(msg.size())
	p.last = msg.Seq
}

func (p *packer) finish() {
	if p.run.count == 0 {
		return
	}
	p.packed = s2.EncodeBetter(p.packed[:cap(p.packed)], p.plain)
	p.out.mu.Lock()
	defer p.out.mu.Unlock()
	p.out.add(&Message{Seq: p.last, Time: int64(p.run.first), Payload: p.packed, CRC: Checksum(p.packed)}, kindPacked, p.run)
	p.plain, p.run = p.plain[:0], run{}
}
