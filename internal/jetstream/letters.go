package jetstream

import (
	"fmt"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jetstream/access"
	"github.com/dotbus/dotbus/internal/jetstream/letter"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// A consumer's dead letters are moved by a goroutine on its leader, which lasts
// while there are any. Why none is lost or doubled is told in package stream.

const (
	lettersPerTurn = 256
	// A refused letter is tried again after a wait that doubles from retryDelay up to longestRest.
	longestRest = 4 * time.Second
)

// planPost sets the letters moving. It needs the state lock.
func (q *workQueue) planPost() {
	if q != nil && !q.posting && q.state.NumLetters() > 0 {
		q.posting = true
		q.c.h.service.workers.start(q.post)
	}
}

func (q *workQueue) post() {
	limit, rest := lettersPerTurn, retryDelay
	returned := map[uint64]bool{} // since the last rest
	for {
		p, ok := q.collect(limit)
		if !ok {
			return
		}
		stored, err := p.send()
		if stored > 0 {
			rest = retryDelay
		}
		if err == nil {
			limit = min(2*limit, lettersPerTurn)
			continue
		}
		limit = 1
		if !err.Is(jsapi.ErrMsgNotFound) { // or it has just left the stream
			q.hold(p.subject, err)
		}
		// Those behind a letter that will never fit must not wait for it.
		if unfit := p.letters[min(stored, len(p.letters)-1)]; isUnfit(err) && !returned[unfit.Seq] {
			returned[unfit.Seq] = true
			if q.c.h.commit(func(b *stream.Batch) { b.Returned(q.c.id, unfit.Seq, unfit.Time) }).Err == nil {
				continue
			}
		}
		select {
		case <-time.After(rest):
		case <-q.c.h.service.life.Done():
			return
		}
		clear(returned)
		rest = min(2*rest, longestRest)
	}
}

var errTooManyHops = &jsapi.Error{Code: 400, ErrCode: 19104, Description: fmt.Sprintf("a message has been a dead letter %d times, so there is a loop", maxHops)}

func isUnfit(err *jsapi.Error) bool {
	return err.Is(jsapi.ErrMsgTooLarge) || err.Is(jsapi.ErrHeaderTooLarge) || err.Is(errTooManyHops) ||
		strings.HasSuffix(err.Description, stream.ErrLargerThanStream.Description) // a full stream has the same code
}

// hold reports why letters are not moving, once for each reason in a row.
func (q *workQueue) hold(subject string, err *jsapi.Error) {
	c, h, news := q.c, q.c.h, false
	c.locked(func(*stream.State, time.Time) {
		if news, q.held = q.held != err.Description, err.Description; news {
			h.notifyOwn("DEAD_LETTER_HELD", "dead_letter_held", c.name, advisory{Subject: subject, Reason: err.Description})
		}
	})
	if news {
		h.service.log.Warn("dead letters are held in their stream", "account", h.account.name, "stream", h.name,
			"consumer", c.name, "dead_letter", subject, "reason", err.Description)
	}
}

// posting is one turn's letters.
type posting struct {
	c               *consumer
	subject, sender string
	letters         []stream.GivenUp
	// rights are those of whoever set the subject. The letters are moved on their behalf.
	rights access.Standing
}

// collect returns the next letters, or ends the goroutine's turn if there are none.
func (q *workQueue) collect(limit int) (p posting, ok bool) {
	c := q.c
	st := c.h.lock()
	defer c.h.unlock()
	if !c.closed && st.ConsumerByID(c.id) != nil {
		p = posting{c: c, subject: q.DeadLetter, letters: q.state.Letters(limit), rights: access.Standing{Asker: c.config.Creator}}
		// A stream in memory starts afresh under the same id, and then numbers its consumers again.
		p.sender = fmt.Sprintf("%x.%d.%x", c.h.setup.Load().ID, c.id, q.state.Created())
	}
	if q.posting = len(p.letters) > 0; !q.posting {
		q.held = ""
	}
	return p, q.posting
}

// send stores letters in the target and settles them here. It returns how many
// it did, and why the next one was not stored.
func (p *posting) send() (int, *jsapi.Error) {
	h := p.c.h
	if err := p.rights.MayDeadLetterTo(h.bus(), p.subject); err != nil {
		return 0, err
	}
	target, err := h.account.capturer(p.subject)
	if err != nil {
		return 0, err
	}
	call, size := storeLettersCall{Sender: p.sender, Subject: p.subject}, 0
	for _, l := range p.letters {
		var m stream.Message
		if m, err = p.write(l); err != nil {
			break
		}
		call.Letters = append(call.Letters, sealedLetter{l.Time, m.Header, m.Payload})
		if size += len(m.Header) + len(m.Payload); size > bytesPerTurn/2 {
			break
		}
	}
	if len(call.Letters) == 0 {
		return 0, err
	}
	reply, failed := h.service.leaders.storeLetters(h.account, target.Config.Name, "", call)
	if failed != nil {
		return 0, failed
	}
	if reply.Stored > 0 {
		settled := h.commit(func(b *stream.Batch) {
			for _, l := range p.letters[:reply.Stored] {
				b.Posted(p.c.id, l.Seq, l.Time)
			}
		})
		if settled.Err != nil {
			return 0, settled.Err
		}
	}
	if reply.Refusal != nil {
		return reply.Stored, &jsapi.Error{ErrCode: reply.Refusal.ErrCode, Description: "stream " + target.Config.Name + " refuses: " + reply.Refusal.Description}
	}
	return reply.Stored, err
}

// write reads a message and makes a letter of it.
func (p *posting) write(l stream.GivenUp) (stream.Message, *jsapi.Error) {
	m, err := p.c.h.readWhole(p.rights.Reader(p.c.h.bus(), p.c.h.name), atSeq(l.Seq))
	if err != nil {
		return stream.Message{}, err
	}
	if letter.Hops(m.Header) >= maxHops {
		return stream.Message{}, errTooManyHops
	}
	about := p.c.h.describeGivenUp(p.c.name, l, m.Time)
	return stream.Message{Header: letter.Wrap(&about, m.Header), Payload: m.Payload}, nil
}

func (h *hosted) describeGivenUp(consumer string, g stream.GivenUp, stored int64) jsapi.DeadMsg {
	about := jsapi.DeadMsg{
		Seq: g.Seq, Stream: h.name, Consumer: consumer, Subject: g.Subject, StreamSeq: g.Seq,
		GivenUp: time.Unix(0, g.Time).UTC(), Deliveries: g.Deliveries, Reason: jsapi.ReasonMaxDeliver, Detail: g.Reason,
	}
	if g.Terminated {
		about.Reason = jsapi.ReasonTerminated
	}
	if about.Gone = stored == 0; !about.Gone {
		about.Stored = time.Unix(0, stored).UTC()
	}
	return about
}

// capturer returns the stream that takes a subject.
func (a *account) capturer(subject string) (*catalog.Stream, *jsapi.Error) {
	entry := readCatalog(a.service, func(c *catalog.State) *catalog.Stream {
		if names := c.Names(a.name, subject); len(names) > 0 {
			return c.Stream(a.name, names[0])
		}
		return nil
	})
	if entry == nil {
		return nil, jsapi.ErrConsumerCreate.Withf("no stream captures %q", subject)
	}
	return entry, nil
}
