package replica

import (
	"fmt"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// putQueue adds a consumer with every setting of a work queue.
func putQueue(b *stream.Batch) {
	b.PutConsumer(&jsapi.ConsumerConfig{
		Name: "Q", Durable: "Q", AckPolicy: jsapi.AckExplicit, AckWait: time.Second, MaxDeliver: 2, MaxAckPending: 20, FilterSubject: "s.*",
		Metadata: jsapi.Metadata{jsapi.OrderByKey: "2", jsapi.PrefetchKey: "2", jsapi.RequeueKey: "true", jsapi.DeadLetterKey: "dead"},
	}, jsapi.CreateOrUpdate, 0)
}

// work does one random thing that a worker, an operator or a leader might to
// that consumer. Its dead letters go to the same stream, on a subject that it does not take.
func (s *server) work(l *ledger, q *stream.Consumer) {
	id, worker := q.ID(), stream.Worker{Node: s.name, Run: 1, Conn: 1 + s.rand.Uint64N(3)}
	unacked, letters := q.Unacked(100), q.Letters(3)
	keys := map[string]bool{}
	for _, u := range unacked {
		if u.State != jsapi.UnackedBehind && keys[u.Key] || q.Held(u.Holder) > 2 {
			s.failf("%s has let out too much of %s: %+v", s.name, l.name, unacked)
		}
		keys[u.Key] = keys[u.Key] || u.State != jsapi.UnackedBehind
	}
	var seq uint64
	if len(unacked) > 0 {
		seq = unacked[s.rand.IntN(len(unacked))].Seq
	}
	switch choice := s.rand.IntN(8); {
	case choice < 2 && len(letters) > 0:
		s.post(l, id, letters[0])
	case choice == 2 && len(letters) > 0:
		s.submit(l, func(b *stream.Batch) { b.Revive(id, letters[len(letters)-1].Seq, 0) }, ignore)
	case choice == 3:
		s.submit(l, func(b *stream.Batch) { b.Requeue(id, worker) }, ignore)
	case choice == 4:
		s.submit(l, func(b *stream.Batch) { b.Term(id, seq, []byte("no")) }, ignore)
	case choice == 5:
		s.submit(l, func(b *stream.Batch) {
			b.Resubmit(id, "", stream.Message{Subject: []byte("s.x"), Payload: []byte("again")})
		}, ignore)
	default:
		s.submit(l, func(b *stream.Batch) {
			b.Ack(id, seq)
			b.Deliver(id, stream.Demand{MaxMsgs: 5, Shares: []stream.Share{{Worker: worker, Max: 5}}})
		}, ignore)
	}
}

// post stores a letter and, most times, goes on to settle it. verify finds one that is stored twice.
func (s *server) post(l *ledger, id stream.ConsumerID, letter stream.GivenUp) {
	m := stream.Message{Subject: []byte("dead"), Payload: fmt.Appendf(nil, "%s%d", letterPrefix, letter.Time)}
	s.submit(l, func(b *stream.Batch) { b.Letter(stream.Postmark{Sender: "Q", Ticket: letter.Time}, m) }, ignore)
	if s.rand.IntN(3) > 0 {
		s.submit(l, func(b *stream.Batch) { b.Posted(id, letter.Seq, letter.Time) }, ignore)
	}
}

const letterPrefix = "letter-"

// doubledLetter returns a dead letter that a stream holds twice, or "".
func doubledLetter(contents map[uint64]string) string {
	seen := map[string]bool{}
	for _, payload := range contents {
		if seen[payload] && strings.HasPrefix(payload, letterPrefix) {
			return payload
		}
		seen[payload] = true
	}
	return ""
}
