package stream

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/stream/flat"
	"github.com/dotbus/dotbus/internal/stream/index"
)

// A view is the stream as the consumers that share one set of filters see it.
//
// Each consumer's pending count is exact, and a removed message stops being
// unacknowledged at once; yet neither a publish nor a removal may visit every
// consumer. So they visit only the views that match, which count arrivals and
// list removals, and a consumer catches up on those just before anything looks
// at it. When the list grows long, all members catch up together, each with a
// binary search, which comes to a constant cost for each removal.
//
// How far a consumer has caught up differs between replicas, and cannot be observed.
type view struct {
	key       string
	filters   []string
	selection *index.Selection
	members   []*Consumer
	laggard   int // the member that last needed a message

	arrived uint64   // matching messages stored since the view was made
	latest  uint64   // the last of them
	gone    []uint64 // matching messages removed since all members caught up
	dropped []uint64 // those of them that went for a limit or their age; see missed.go

	// Watched members that wait for a message, and for room under max_ack_pending.
	// The latter's unacknowledged messages all lie in [blockedFrom, blockedTo).
	starved, blocked       []*Consumer
	blockedFrom, blockedTo uint64

	stamp uint64 // of the last match that found it
}

// minFlush is how many removals the smallest view lists before its members catch up.
const minFlush = 64

// join adds c to the view of its filters.
func (s *State) join(c *Consumer) {
	filters := slices.Compact(slices.Sorted(slices.Values(c.config.Filters())))
	selection := index.Select(filters)
	if selection == nil {
		filters = nil
	}
	key := strings.Join(filters, " ")
	v := s.views[key]
	if v == nil {
		v = &view{key: key, filters: filters, selection: selection}
		s.views[key] = v
		for _, filter := range filters {
			s.filtered.Insert(filter, v)
		}
		if selection == nil {
			s.unfiltered = v
		}
	}
	c.view, c.member, c.seenDropped = v, len(v.members), len(v.dropped)
	v.members = append(v.members, c)
	c.forgetCaches()
}

func (s *State) leave(c *Consumer) {
	v := c.view
	last := len(v.members) - 1
	v.members[c.member], v.members[last].member = v.members[last], c.member
	v.members = flat.Shrink(slices.Delete(v.members, last, last+1))
	isC := func(other *Consumer) bool { return other == c }
	if c.starved {
		v.starved = slices.DeleteFunc(v.starved, isC)
	}
	if c.blocked {
		v.blocked = slices.DeleteFunc(v.blocked, isC)
	}
	c.starved, c.blocked = false, false
	if last > 0 {
		return
	}
	delete(s.views, v.key)
	for _, filter := range v.filters {
		s.filtered.Remove(filter, v)
	}
	if v == s.unfiltered {
		s.unfiltered = nil
	}
}

// viewsOf returns the views that match a subject, each once. The result is valid until the next call.
func (s *State) viewsOf(name []byte) []*view {
	found := s.matched[:0]
	if s.filtered.Len() > 0 {
		if found = s.filtered.Match(found, name); len(found) > 1 {
			s.stamp++
			found = slices.DeleteFunc(found, func(v *view) (again bool) {
				again, v.stamp = v.stamp == s.stamp, s.stamp
				return again
			})
		}
	}
	if s.unfiltered != nil {
		found = append(found, s.unfiltered)
	}
	s.matched = found
	return found
}

// announce tells the views of a new message.
func (s *State) announce(name []byte, seq uint64, id index.SubjectID, newSubject bool) {
	if len(s.views) == 0 {
		return
	}
	for _, v := range s.viewsOf(name) {
		v.arrived++
		v.latest = seq
		if newSubject {
			v.selection.Add(id)
		}
		for _, c := range v.starved {
			c.starved = false
			s.touch(c)
		}
		v.starved = v.starved[:0]
	}
}

// retract tells the views of a message that the index has just lost.
func (s *State) retract(seq uint64, id index.SubjectID, withSubject bool) {
	if len(s.views) == 0 {
		return
	}
	var name []byte
	if s.filtered.Len() > 0 {
		name = s.msgs.Name(id)
	}
	for _, v := range s.viewsOf(name) {
		if withSubject {
			v.selection.Drop(id)
		}
		if v.blockedFrom <= seq && seq < v.blockedTo {
			s.unblock(v)
		}
		if v.gone == nil {
			v.gone = make([]uint64, 0, minFlush)
		}
		if v.gone = append(v.gone, seq); len(v.gone) >= minFlush+len(v.members)/2 {
			v.flush()
		}
	}
}

func (s *State) retractAll() {
	for _, v := range s.views {
		v.tally()
		v.gone = nil
		for _, c := range v.members {
			c.forgetCaches()
		}
		s.unblock(v)
	}
}

func (s *State) unblock(v *view) {
	for _, c := range v.blocked {
		c.blocked = false
		s.touch(c)
	}
	v.blocked, v.blockedFrom, v.blockedTo = v.blocked[:0], 0, 0
}

// flush brings every member up to date and empties the list of removals.
func (v *view) flush() {
	v.tally()
	together := func(c *Consumer) bool { return c.seenGone == 0 && c.swept && c.upTo < c.next }
	sorted := false
	for _, c := range v.members {
		if !together(c) {
			c.catchUp()
			c.seenGone = len(v.gone)
		}
	}
	for _, c := range v.members {
		if together(c) {
			if !sorted {
				slices.Sort(v.gone)
				sorted = true
			}
			behind, _ := slices.BinarySearch(v.gone, c.next)
			c.pending -= uint64(len(v.gone) - behind)
			if behind < c.unacked.len+c.dead.len {
				for _, seq := range v.gone[:behind] {
					c.lose(seq)
				}
			} else {
				c.sweep()
			}
		}
		c.seenGone = 0
	}
	v.gone = v.gone[:0]
}

// forgetCaches makes c work everything out from the index when it is next looked at.
func (c *Consumer) forgetCaches() {
	c.swept, c.counted, c.ahead, c.scanned = false, false, nil, 0
	c.seenGone = len(c.view.gone)
}

// catchUp accounts for the messages that left the stream. It must precede any use of c's position or flights.
func (c *Consumer) catchUp() {
	v := c.view
	if c.seenDropped < len(v.dropped) {
		c.countMissed()
	}
	if !c.swept {
		c.sweep()
		c.swept, c.seenGone = true, len(v.gone)
	}
	for _, seq := range v.gone[c.seenGone:] {
		if seq < c.next {
			c.lose(seq)
		} else if c.wants(seq) {
			c.pending-- // wraps until unseen adds the arrivals
		}
	}
	c.seenGone = len(v.gone)
}

// lose forgets a delivered message that left the stream.
func (c *Consumer) lose(seq uint64) {
	if f := c.flight(seq); f != nil {
		c.land(f)
	}
}

func (c *Consumer) sweep() {
	c.loseIf(func(seq uint64) bool { return !c.stream.msgs.Has(seq) })
}

func (c *Consumer) loseIf(lost func(seq uint64) bool) {
	var seqs []uint64
	for _, set := range []*flights{&c.unacked, &c.dead} {
		for f := range set.all() {
			if lost(f.seq) {
				seqs = append(seqs, f.seq)
			}
		}
	}
	for _, seq := range seqs {
		c.lose(seq)
	}
}

// Pending returns the number of messages that c has yet to deliver for the first time.
func (c *Consumer) Pending() uint64 { return c.unseen() + c.Parked() - c.foreignAhead() }

// unseen returns the number of matching messages that c's position has yet to pass.
func (c *Consumer) unseen() uint64 {
	c.catchUp()
	s, v := c.stream, c.view
	if !c.counted {
		c.pending, c.seenArrived = s.msgs.Count(v.selection, max(c.next, c.upTo+1)), v.arrived
		for _, seq := range c.lasts {
			c.pending += flag(s.msgs.Has(seq))
		}
		// Until the stream reaches a start that lies ahead of it, arrivals are not pending.
		c.counted = c.next <= s.lastSeq+1
	}
	c.pending += v.arrived - c.seenArrived
	c.seenArrived = v.arrived
	if c.pending == 0 {
		c.ahead, c.buffer, c.scanned = nil, nil, s.lastSeq+1
	}
	return c.pending
}
