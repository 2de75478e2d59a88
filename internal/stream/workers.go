package stream

import (
	"cmp"
	"math"
	"slices"

	"github.com/dotbus/dotbus/internal/stream/flat"
)

// Worker is a connection that takes messages. The zero value is nobody in particular.
type Worker struct {
	Node string
	Run  uint64 // tells a node's lives apart, since each numbers its connections afresh
	Conn uint64
}

// Share is one pull request's part in a Deliver command.
type Share struct {
	Worker Worker
	Max    int
}

// crew knows which worker holds which message. A flight is held from its
// delivery until it is settled, refused or timed out, and names its holder by a
// slot. Slots differ between replicas, and are never seen outside.
type crew struct {
	slots   map[Worker]uint16
	members []member // by slot; 0 is nobody
	free    []uint16
	tidyAt  int

	hands []hand // the shares of the Deliver under way that can take more
	turn  int
}

type member struct {
	Worker
	held int
}

type hand struct {
	share, slot uint16
	left        int
}

const maxSlot = math.MaxUint16

// slotOf returns a worker's slot, or 0 if all are in use.
func (w *crew) slotOf(worker Worker) uint16 {
	slot, known := w.slots[worker]
	if known || worker == (Worker{}) || len(w.slots) == maxSlot {
		return slot
	}
	if w.slots == nil {
		w.slots, w.members = map[Worker]uint16{}, make([]member, 1)
	}
	if last := len(w.free) - 1; last >= 0 {
		slot, w.free = w.free[last], w.free[:last]
	} else {
		slot, w.members = uint16(len(w.members)), append(w.members, member{})
	}
	w.slots[worker], w.members[slot].Worker = slot, worker
	return slot
}

// deal starts a Deliver, which gives each share a message in turn.
func (w *crew) deal(shares []Share) {
	if len(w.slots)+len(shares) > w.tidyAt {
		for worker, slot := range w.slots {
			if w.members[slot].held == 0 {
				delete(w.slots, worker)
				w.free = append(w.free, slot)
			}
		}
		w.tidyAt = min(2*(len(w.slots)+len(shares))+64, maxSlot)
	}
	w.hands, w.turn = w.hands[:0], 0
	for i, share := range shares {
		w.hands = append(w.hands, hand{uint16(i), w.slotOf(share.Worker), share.Max})
	}
}

// next returns the hand whose turn it is, or nil if none can take a message.
func (w *crew) next(prefetch int) *hand {
	for len(w.hands) > 0 {
		if w.turn >= len(w.hands) {
			w.turn = 0
		}
		if h := &w.hands[w.turn]; h.left > 0 && (prefetch == 0 || h.slot == 0 || w.members[h.slot].held < prefetch) {
			return h
		}
		w.hands = slices.Delete(w.hands, w.turn, w.turn+1)
	}
	return nil
}

// give counts a message to the hand that next returned, and returns its slot.
func (w *crew) give(h *hand) uint16 {
	h.left--
	if w.turn++; h.slot != 0 {
		w.members[h.slot].held++
	}
	return h.slot
}

// letGo leaves a flight with no holder.
func (w *crew) letGo(f *flight) {
	if f.holder != 0 {
		w.members[f.holder].held--
		f.holder = 0
	}
}

func (w *crew) holderOf(f *flight) Worker {
	if f.holder == 0 {
		return Worker{}
	}
	return w.members[f.holder].Worker
}

// Held returns how many messages a worker holds.
func (c *Consumer) Held(worker Worker) int {
	c.catchUp()
	if slot := c.crew.slots[worker]; slot != 0 {
		return c.crew.members[slot].held
	}
	return 0
}

// Holders returns the workers that hold messages, in order.
func (c *Consumer) Holders() (workers []Worker) {
	c.catchUp()
	for _, m := range c.crew.members {
		if m.held > 0 {
			workers = append(workers, m.Worker)
		}
	}
	slices.SortFunc(workers, func(a, b Worker) int {
		return cmp.Or(cmp.Compare(a.Node, b.Node), cmp.Compare(a.Run, b.Run), cmp.Compare(a.Conn, b.Conn))
	})
	return workers
}

// Requeue ends the wait for every message that a worker holds. The attempts
// count, so that a message which kills its workers runs out of deliveries.
func (b *Batch) Requeue(id ConsumerID, worker Worker) {
	b.add(OpRequeue, uint64(id))
	b.commands = appendWorker(b.commands, worker)
}

func (c *Consumer) requeue(worker Worker) (count uint64) {
	if c.Held(worker) == 0 {
		return 0
	}
	var seqs []uint64
	for f := range c.unacked.all() {
		if c.crew.holderOf(f) == worker {
			seqs = append(seqs, f.seq)
		}
	}
	for _, seq := range seqs {
		c.retry(c.unacked.find(seq))
	}
	return uint64(len(seqs))
}

func appendWorker(dst []byte, w Worker) []byte {
	return flat.AppendBytes(flat.AppendNumbers(dst, w.Run, w.Conn), w.Node)
}

// readWorker shares the name of the node with like if it can, which saves an allocation.
func readWorker(r *flat.Reader, like Worker) Worker {
	w := Worker{Run: r.Number(), Conn: r.Number(), Node: like.Node}
	if node := r.Bytes(); string(node) != w.Node {
		w.Node = string(node)
	}
	return w
}

func appendShares(dst []byte, shares []Share) []byte {
	dst = flat.AppendNumbers(dst, uint64(len(shares)))
	for _, share := range shares {
		dst = appendWorker(flat.AppendNumbers(dst, uint64(min(max(share.Max, 0), math.MaxInt32))), share.Worker)
	}
	return dst
}

// MaxShares is the most shares that a Deliver command may have.
const MaxShares = math.MaxUint16

// readShares returns shares that are valid until the next call.
func (s *State) readShares(r *flat.Reader) []Share {
	var last Share
	if len(s.shares) > 0 {
		last = s.shares[0]
	}
	s.shares = s.shares[:0]
	for range r.Count(4) {
		last = Share{Max: int(r.AtMost(math.MaxInt32)), Worker: readWorker(r, last.Worker)}
		s.shares = append(s.shares, last)
	}
	r.Require(len(s.shares) <= MaxShares)
	return s.shares
}

// encodeHolders writes the holders, and then for each flight the place of its own among them.
func (c *Consumer) encodeHolders(dst []byte) []byte {
	holders, places := c.Holders(), make([]uint64, len(c.crew.members)+1)
	dst = flat.AppendNumbers(dst, uint64(len(holders)))
	for i, worker := range holders {
		dst, places[c.crew.slots[worker]] = appendWorker(dst, worker), uint64(i+1)
	}
	for f := range c.unacked.all() {
		dst = flat.AppendNumbers(dst, places[f.holder])
	}
	return dst
}

func (c *Consumer) decodeHolders(r *flat.Reader) {
	slots := make([]uint16, 1+r.Count(3))
	for i := range slots[1:] {
		slots[i+1] = c.crew.slotOf(readWorker(r, Worker{}))
	}
	for f := range c.unacked.all() {
		if place := r.AtMost(uint64(len(slots) - 1)); r.Err() == nil && slots[place] != 0 {
			f.holder = slots[place]
			c.crew.members[f.holder].held++
		}
	}
}
