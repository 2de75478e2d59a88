package stream

import (
	"slices"

	"github.com/dotbus/dotbus/internal/stream/index"
)

// A consumer misses a message that a limit or an expiry removes before the
// consumer has settled it. As with any removal, only the matching views are told,
// and each consumer counts when it catches up. It has not moved in between, so
// the count is the same whenever that is.

// Missed returns how many messages limits and expiry have taken from the consumer.
func (c *Consumer) Missed() uint64 {
	c.catchUp()
	return c.missed
}

// condemn precedes the removal of a message for a limit or its age.
func (s *State) condemn(m index.Ref) {
	if s.fx.Dropped++; len(s.views) == 0 {
		return
	}
	seq, name := m.Seq(), []byte(nil)
	if s.filtered.Len() > 0 || len(s.addressed) > 0 {
		name = s.msgs.Name(m.Subject())
	}
	if to := s.addressee(seq); to != 0 { // later, nobody could tell whose it was
		if c := s.byID[to]; c != nil && c.Matches(name) {
			c.catchUp()
			c.miss(flag(c.needs(seq)))
		}
		return
	}
	for _, v := range s.viewsOf(name) {
		if v.dropped == nil && v.gone == nil {
			both := make([]uint64, 2*minFlush)
			v.gone, v.dropped = both[:0:minFlush], both[minFlush:minFlush]
		}
		v.dropped, s.uncounted = append(v.dropped, seq), true
	}
}

// condemnAll is condemn for every message.
func (s *State) condemnAll() {
	s.fx.Dropped += int(s.msgs.Len())
	for _, c := range s.byID {
		pending := c.Pending()
		c.miss(pending + uint64(c.unacked.len+c.dead.len))
	}
}

func (c *Consumer) miss(n uint64) {
	if c.missed += n; n > 0 && !c.unsaved.state && !c.id.Local() {
		c.stream.markUnsaved(c)
	}
}

func (c *Consumer) countMissed() {
	var from uint64
	if c.Parked() == 0 {
		from = c.neededFrom()
	}
	for _, seq := range c.view.dropped[c.seenDropped:] {
		if seq >= from && c.needs(seq) {
			c.miss(1)
		}
	}
	c.seenDropped = len(c.view.dropped)
}

// tally has every member count what it missed, most with a binary search, and empties the list.
func (v *view) tally() {
	if len(v.dropped) == 0 {
		return
	}
	for _, c := range v.members {
		if c.seenDropped > 0 || c.upTo >= c.next {
			c.countMissed()
		}
	}
	slices.Sort(v.dropped)
	for _, c := range v.members {
		if c.seenDropped == 0 {
			passed, _ := slices.BinarySearch(v.dropped, c.next)
			c.miss(uint64(len(v.dropped)-passed) + c.unacked.countAmong(v.dropped[:passed]) + c.dead.countAmong(v.dropped[:passed]))
		}
		c.seenDropped = 0
	}
	v.dropped = v.dropped[:0]
}

// countAmong returns how many of the sorted sequences have a flight.
func (q *flights) countAmong(seqs []uint64) (n uint64) {
	if q.len == 0 {
		return 0
	}
	from, _ := slices.BinarySearch(seqs, q.first().seq)
	if seqs = seqs[from:]; len(seqs) <= q.len {
		for _, seq := range seqs {
			n += flag(q.find(seq) != nil)
		}
		return n
	}
	for f := range q.all() {
		_, found := slices.BinarySearch(seqs, f.seq)
		n += flag(found)
	}
	return n
}

// tallyAll brings every count up to date. A checkpoint needs it, since it does not keep the lists.
func (s *State) tallyAll() {
	if s.uncounted {
		s.uncounted = false
		for _, v := range s.views {
			v.tally()
		}
	}
}
