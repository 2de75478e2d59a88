package replica

import (
	"encoding/binary"
	"fmt"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// Handler is the part of a stream that talks to clients.
type Handler interface {
	// Lead reports that this node has begun to lead, with all that is committed
	// applied, or has ceased to, with every proposal answered. No lock is held.
	Lead(leading bool)
	// Seal is called just before the open batch becomes an entry, with the batch
	// lock held: on the loop or, for a very large batch, in End. It may take the state's lock and add commands. It returns who is
	// to hear the outcome, or nil. If the batch stays empty, nobody hears anything.
	Seal(b *stream.Batch) Proposal
}

// Stream is the group of one stream: its state and its messages, as one replicated machine.
//
// There are two locks. The batch lock, from Begin to End, is taken before the
// state's, from Lock to Unlock.
type Stream struct {
	group
	batch *stream.Batch // nil while there is nothing in it
	// overflow has the batches that reached maxBatch before the loop came to them.
	overflow     []closedBatch
	overflowSize int
	state        *stream.State // nil until first used

	// The rest belongs to the loop.
	handler  Handler
	deadline int64 // when a Tick is due, in Unix nanoseconds
	heapSlot int   // in Node.deadlines, counted from 1
	ceiling  uint64
}

type closedBatch struct {
	*stream.Batch
	proposal Proposal
}

// batches lends buffers, so that an idle stream holds none.
var batches = sync.Pool{New: func() any { return new(stream.Batch) }}

func newStream(n *Node, id GroupID) *Stream {
	s := new(Stream)
	s.node, s.id, s.machine = n, id, s
	return s
}

// Begin takes the batch lock and returns the open batch, for adding commands.
// It fails with ErrNotLeader; otherwise End must follow, and sooner or later Kick.
func (s *Stream) Begin() (*stream.Batch, error) {
	s.batchMu.Lock()
	if !s.accepting {
		s.batchMu.Unlock()
		return nil, ErrNotLeader
	}
	return s.openBatch(), nil
}

func (s *Stream) openBatch() *stream.Batch {
	if s.batch == nil {
		s.batch = batches.Get().(*stream.Batch)
	}
	return s.batch
}

// countStep is how much a batch may grow before the node's total hears of it.
const countStep = 4 << 10

// End releases the batch lock.
func (s *Stream) End() {
	if s.batch.Size() >= maxBatch {
		b := s.cut()
		s.overflow, s.overflowSize = append(s.overflow, b), s.overflowSize+b.Size()
	}
	size, counted := s.overflowSize+s.openBatch().Size(), int(s.waiting.Load())
	if counted == 0 || size-counted >= countStep {
		s.count(size)
	}
	s.batchMu.Unlock()
}

// Backlogged returns nil, unless this stream or the node has too many bytes on
// their way to the disk. Then publishers should wait until the channel is closed.
func (s *Stream) Backlogged() <-chan struct{} {
	f := &s.node.flow
	if f.hasRoom(&s.group) {
		return nil
	}
	room := f.hold(&s.group)
	s.Kick()
	signal(s.node.wake)
	return room
}

// Admit says whether the disk has room for a publish of so many bytes to a file
// stream. Other commands need not ask: room is held back for them.
func (s *Stream) Admit(bytes int) error { return s.node.store.Admit(bytes) }

// Lock takes the state's lock. A node that has no replica returns an empty state.
func (s *Stream) Lock() *stream.State {
	s.mu.Lock()
	return s.current()
}

func (s *Stream) current() *stream.State {
	if s.state == nil {
		s.state = stream.New()
	}
	return s.state
}

// Reader is called with the state's lock held, or in Proposal.Applied. The reader is used outside it,
// still finds the messages that are removed meanwhile, and must be closed.
func (s *Stream) Reader() *storage.Reader {
	if s.rep == nil {
		return storage.NewMemoryMessages().Reader()
	}
	return s.rep.messages.Reader()
}

// cut ends the open batch. The batch lock is held.
func (s *Stream) cut() closedBatch {
	b := s.openBatch()
	p := s.handler.Seal(b)
	s.batch = nil
	return closedBatch{b, p}
}

func (s *Stream) seal(submit func([]byte, Proposal)) {
	s.batchMu.Lock()
	earlier, last := s.overflow, s.cut()
	s.overflow, s.overflowSize = nil, 0
	s.count(0)
	s.batchMu.Unlock()
	for _, b := range earlier {
		s.sealBatch(b, submit)
	}
	s.sealBatch(last, submit)
}

func (s *Stream) sealBatch(b closedBatch, submit func([]byte, Proposal)) {
	if offered := b.Offered(); b.Len() > 0 {
		// An entry carries a bound on the sequences issued before it; see skipLost.
		if len(s.flights) == 0 {
			s.ceiling = s.Lock().LastSeq()
			s.Unlock()
		}
		entry := b.Seal(s.node.now.UnixNano(), s.ceiling)
		s.ceiling += uint64(offered)
		submit(entry, b.proposal)
		if cap(entry) > 4*fullBatch {
			return
		}
		b.Reset(entry)
	}
	batches.Put(b.Batch)
}

func (s *Stream) lead(leading bool) {
	if !leading {
		s.Lock().DropLocal()
		s.Unlock()
	}
	// What fell due while nobody led is dealt with at once, before a client can see it.
	s.schedule(s.node.now)
	s.handler.Lead(leading)
}

func (s *Stream) applied() { s.schedule(s.node.now.Add(minTickGap)) }

// schedule asks for the next Tick, but no sooner than a given time.
func (s *Stream) schedule(notBefore time.Time) {
	var deadline int64
	if s.leading.Load() {
		deadline = s.Lock().NextDeadline()
		s.Unlock()
	}
	s.node.deadlines.set(s, deadline, notBefore)
}

func (s *Stream) apply(entry []byte, fx *stream.Effects) error {
	state := s.current()
	version := state.ConfigVersion()
	if err := state.Apply(entry, fx); err != nil {
		return err
	}
	r := s.rep
	if state.ConfigVersion() != version {
		s.configure()
	}
	// A snapshot that was given up may have brought these messages already.
	have, fresh := r.messages.Last(), s.node.fresh[:0]
	for i := range fx.Stored {
		if m := &fx.Stored[i]; m.Seq > have {
			fresh = append(fresh, storage.Message{Seq: m.Seq, Time: m.Time, Subject: m.Subject, Header: m.Header, Payload: m.Payload, CRC: m.CRC})
		}
	}
	r.messages.Append(fresh...)
	clear(fresh)
	s.node.fresh = fresh
	if len(fx.Removed) > 0 || fx.Emptied != 0 {
		r.noteRemovals(fx)
	}
	return nil
}

// configure passes on to storage what the config says about it.
func (s *Stream) configure() {
	if config := s.current().Config(); config != nil && s.rep != nil {
		s.rep.messages.SetCompression(config.Compression != 0)
	}
}

// skipTo keeps the sequences up to last from being issued again. Only the sole
// voter may, since it bypasses the log. The state's lock is held.
func (s *Stream) skipTo(last uint64) error {
	if last <= s.current().LastSeq() {
		return nil
	}
	var b stream.Batch
	b.SkipTo(last)
	return s.apply(b.Seal(0, 0), &s.node.effects)
}

func (s *Stream) save(all bool, put func(key string, data []byte)) {
	s.current().Checkpoint(all, func(key uint64, part []byte) {
		put(string(binary.BigEndian.AppendUint64(nil, key)), part)
	})
}

func (s *Stream) restore(parts []storage.Part) error {
	for _, p := range parts {
		if len(p.Key) != 8 {
			return fmt.Errorf("%q is not the key of a stream's part", p.Key)
		}
	}
	state, err := stream.Restore(func(yield func(uint64, []byte) bool) {
		for _, p := range parts {
			if !yield(binary.BigEndian.Uint64([]byte(p.Key)), p.Data) {
				return
			}
		}
	})
	if err != nil {
		return err
	}
	s.state = state
	s.configure()
	return nil
}

func (s *Stream) digest() uint64 { return s.current().Digest() }

// liveness tells compaction which of a replica's messages to keep. Those beyond
// the state's last sequence have come with a snapshot, and are all kept.
type liveness struct {
	s     *Stream
	state *stream.State // the replica's, even if the stream has moved on to another
}

func (l liveness) lock() (unlock func()) {
	l.s.applyMu.Lock()
	l.s.mu.Lock()
	return func() {
		l.s.mu.Unlock()
		l.s.applyMu.Unlock()
	}
}

func (l liveness) has(seq uint64) bool {
	defer l.lock()()
	return seq > l.state.LastSeq() || l.state.Has(seq)
}

func (l liveness) Usage(first, last uint64) (msgs, bytes uint64) {
	defer l.lock()()
	if last > l.state.LastSeq() {
		const plenty = 1 << 40
		return plenty, plenty
	}
	return l.state.Usage(first, last)
}

func (l liveness) AppendLive(dst []uint64, first, last uint64) []uint64 {
	defer l.lock()()
	for seq := l.state.Next("", first); seq != 0 && seq <= last; seq = l.state.Next("", seq+1) {
		dst = append(dst, seq)
	}
	for seq := max(first, l.state.LastSeq()+1); seq <= last; seq++ {
		dst = append(dst, seq)
	}
	return dst
}
