package stream

import (
	"cmp"
	"maps"
	"slices"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream/flat"
)

// A dead letter moves between two streams, which share no log, in two steps: the
// target stores it, and then the source settles it. After a crash in between, the
// source sends it again, so the target must know it. The duplicate window would
// not do, since an outage can be longer. Instead each letter has a ticket, a time
// that rises within its consumer; letters are sent in that order; and the target
// keeps, for good, the last ticket that it stored from each sender. That is sound
// only if no letter is stored while an earlier one is not, so each names the one
// sent before it, and is refused unless that is in.

// Letters returns the first messages that wait to move to the dead-letter
// subject, in the order to send them in. The ticket of each is its Time.
func (c *Consumer) Letters(limit int) (letters []GivenUp) {
	c.catchUp()
	heap := &c.failures.letters
	for ; len(*heap) > 0 && len(letters) < limit; heap.Pop() {
		if f := c.dead.find((*heap)[0].Seq); f != nil && f.at == (*heap)[0].At {
			letters = append(letters, c.describe(f))
		}
	}
	for _, l := range letters {
		heap.Push(flat.Timer{At: l.Time, Seq: l.Seq})
	}
	return letters
}

// NumLetters returns how many messages wait to move to the dead-letter subject.
func (c *Consumer) NumLetters() int {
	if c.catchUp(); c.queue.DeadLetter == "" {
		return 0
	}
	return c.dead.len
}

func (c *Consumer) listLetters() {
	if c.failures.letters = nil; c.queue.DeadLetter != "" {
		for f := range c.dead.all() {
			c.failures.letters.Push(flat.Timer{At: f.at, Seq: f.seq})
		}
	}
}

// Posted settles a message whose letter the target has stored.
func (b *Batch) Posted(id ConsumerID, seq uint64, ticket int64) {
	b.add(OpPosted, uint64(id), seq, uint64(ticket), 1)
}

// Returned gives a new ticket to a letter that the target will not take as it
// is, so that it holds up no other. It must be certain that the letter is not stored.
func (b *Batch) Returned(id ConsumerID, seq uint64, ticket int64) {
	b.add(OpPosted, uint64(id), seq, uint64(ticket), 0)
}

func (c *Consumer) posted(seq uint64, ticket int64, stored bool) {
	switch f := c.dead.find(seq); {
	case f == nil || f.at != ticket:
	case stored:
		c.failures.totals.DeadLettered++
		c.land(f)
		c.stream.release(seq)
	default:
		c.stamp(f)
	}
}

// Postmark says who sends a dead letter, and where it stands among that sender's.
type Postmark struct {
	Sender        string
	Ticket, After int64 // After is the ticket of the letter sent just before it, or 0
}

// Letter offers a dead letter. Its header is stored, and not acted on.
func (b *Batch) Letter(mark Postmark, m Message) {
	b.add(OpLetter, uint64(mark.Ticket), uint64(mark.After))
	b.bytes([]byte(mark.Sender))
	b.message(m.Subject, m.Header, m.Payload)
}

var errLetterOutOfTurn = jsapi.ErrStoreFailed.Withf("an earlier dead letter was refused")

func (s *State) storeLetter(mark Postmark, m *incoming, out *Outcome) {
	switch last := s.senders[mark.Sender]; {
	case mark.Ticket <= last:
		out.Duplicate = true
	case mark.After > last:
		out.Err = errLetterOutOfTurn
	case s.config.Retention == jsapi.InterestRetention && !s.wantedByAny(m.subject, s.lastSeq+1):
		out.Err = jsapi.ErrStoreFailed.Withf("the stream keeps only what a consumer wants, and none wants this subject")
	default:
		if s.storeAsItIs(m, out); out.Err == nil {
			s.setSender(mark.Sender, mark.Ticket)
		}
	}
}

func (s *State) setSender(sender string, ticket int64) {
	if s.senders == nil {
		s.senders = map[string]int64{}
	}
	s.senders[sender] = ticket
}

// TookLetters reports whether the stream has ever stored a dead letter.
func (s *State) TookLetters() bool { return len(s.senders) > 0 }

func (s *State) storeAsItIs(m *incoming, out *Outcome) {
	if out.Err = s.checkSize(m); s.config.Mirror != nil || s.config.AllowMsgCounter {
		out.Err = jsapi.ErrStoreFailed.Withf("a mirror or a stream of counters cannot take it")
	}
	if out.Err == nil {
		out.Seq, out.Err = s.store(m, s.lastSeq+1, s.nextTime())
	}
}

// address is a message that was stored again for one consumer. The others pass it over.
type address struct {
	seq uint64
	to  ConsumerID
}

// Resubmit stores a message anew, for one consumer alone. It is the way to retry
// a dead letter whose original has gone. A repeat of once, if it is not empty, within the duplicate window, is a duplicate.
func (b *Batch) Resubmit(id ConsumerID, once string, m Message) {
	b.add(OpResubmit, uint64(id))
	b.bytes([]byte(once))
	b.message(m.Subject, m.Header, m.Payload)
}

func (c *Consumer) resubmit(m *incoming, out *Outcome) {
	s := c.stream
	if len(m.id) == 0 {
		m.id = nil
	} else if out.Seq, out.Duplicate = s.ids.find(m.id); out.Duplicate {
		return
	}
	if c.id.Local() || !c.Matches(m.subject) || !c.wants(s.lastSeq+1) {
		out.Err = errNotItsMessage
		return
	}
	// It must not push out a newer value of its subject, which the others may have yet to see.
	if id, known := s.msgs.Lookup(m.subject); known {
		if _, _, count := s.msgs.Span(id); s.subjectFull(count) {
			out.Err = errMaxMsgsPerSubject
			return
		}
	}
	// In a work queue it has one taker anyway, and must be there for the next if this one is deleted.
	if s.storeAsItIs(m, out); out.Err == nil && s.config.Retention != jsapi.WorkQueueRetention {
		s.addressed = append(s.addressed, address{out.Seq, c.id})
	}
}

func (s *State) findAddress(seq uint64) (int, bool) {
	return slices.BinarySearchFunc(s.addressed, seq, func(a address, seq uint64) int { return cmp.Compare(a.seq, seq) })
}

// addressee returns the only consumer that a message is for, or 0.
func (s *State) addressee(seq uint64) ConsumerID {
	if len(s.addressed) > 0 {
		if i, found := s.findAddress(seq); found {
			return s.addressed[i].to
		}
	}
	return 0
}

func (s *State) dropAddress(seq uint64) {
	switch i, found := s.findAddress(seq); {
	case found && i == 0:
		s.addressed = s.addressed[1:]
	case found:
		s.addressed = slices.Delete(s.addressed, i, i+1)
	}
}

// foreign reports whether a message is for another consumer alone.
func (c *Consumer) foreign(seq uint64) bool {
	to := c.stream.addressee(seq)
	return to != 0 && to != c.id
}

// foreignAhead returns how many of the messages that c has yet to reach are for others.
func (c *Consumer) foreignAhead() (n uint64) {
	s := c.stream
	if len(s.addressed) == 0 {
		return 0
	}
	from, _ := s.findAddress(c.next)
	for _, a := range s.addressed[from:] {
		if a.to != c.id && c.wants(a.seq) {
			m, _ := s.msgs.Get(a.seq)
			n += flag(c.view.selection == nil || c.Matches(s.msgs.Name(m.Subject())))
		}
	}
	return n
}

func (s *State) encodeLetters(dst []byte) []byte {
	dst = flat.AppendNumbers(dst, uint64(len(s.senders)))
	for _, sender := range slices.Sorted(maps.Keys(s.senders)) {
		dst = flat.AppendNumbers(flat.AppendBytes(dst, sender), uint64(s.senders[sender]))
	}
	dst = flat.AppendNumbers(dst, uint64(len(s.addressed)))
	var prev uint64
	for _, a := range s.addressed {
		dst, prev = flat.AppendNumbers(dst, a.seq-prev, uint64(a.to)), a.seq
	}
	return dst
}

func (s *State) decodeLetters(r *flat.Reader) {
	for range r.Count(2) {
		s.setSender(string(r.Bytes()), int64(r.Number()))
	}
	var seq uint64
	for range r.Count(2) {
		step := r.AtMost(s.lastSeq - seq)
		seq += step
		s.addressed = append(s.addressed, address{seq, ConsumerID(r.Number())})
		r.Require(step > 0)
	}
}
