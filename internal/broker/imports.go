package broker

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/config"
)

// crossing is one import, seen as a subscription in the account that messages leave:
// the exporter's for a stream, the importer's for a service.
type crossing struct {
	config.Import
	from, to *Account
}

// enter returns a frame with m as it appears beyond c, or nil if it may not cross.
// A request may pass through a chain of services, each once. What a stream import
// brings in goes no further: an account cannot pass on what was only lent to it.
func (b *Batch) enter(c *crossing, m *Message) *frame {
	if m.final {
		return nil
	}
	for f := m.via; f != nil; f = f.before {
		if f.crossed == c {
			return nil
		}
	}
	f := b.push(m)
	if f == nil {
		return nil
	}
	f.crossed, f.before = c, m.via
	f.via, f.final, f.Imported = f, !c.Service, true
	f.rename(c.Transform, m)
	return f
}

// cross takes m into another account.
func (b *Batch) cross(c *crossing, m *Message) int {
	f := b.enter(c, m)
	if f == nil {
		return 0
	}
	defer b.pop()
	if !c.Service {
		return b.send(c.to, &f.Message)
	}
	return b.request(c.to, f, asker{account: c.from, many: c.ManyResponses, patience: c.ResponseThreshold})
}

// request sends f's message in account to, under a reply subject that leads back to
// the asker and nowhere else. The service never learns the real one.
func (b *Batch) request(to *Account, f *frame, from asker) int {
	send := b.sendMapped
	if f.final { // an answer goes to the very subject that was asked for
		send = b.send
	}
	if len(f.Reply) == 0 || isAcknowledgement(f.Reply) {
		return send(to, &f.Message)
	}
	from.reply = string(f.Reply)
	id := to.replies.open(from)
	f.reply = appendReplyID(append(f.reply[:0], b.broker.replyPrefix...), id)
	f.Reply, f.tail = f.reply, nil
	n := send(to, &f.Message)
	if n == 0 {
		to.replies.close(id)
	}
	return n
}

func (b *Batch) enterBack(to asker, m *Message) *frame {
	f := b.push(m)
	if f != nil {
		f.subject = append(f.subject[:0], to.reply...)
		f.Subject, f.Imported = f.subject, true
		// It may have come from another node, where the asker is not known. From here
		// on it is only an answer: the asker's imports do not apply to it.
		f.final, f.fromFar = true, false
	}
	return f
}

// crossBack takes an answer published in account a to whoever asked.
func (b *Batch) crossBack(a *Account, m *Message) int {
	to, ok := a.replies.find(m.Subject, true)
	if !ok {
		return 0
	}
	f := b.enterBack(to, m)
	if f == nil {
		return 0
	}
	defer b.pop()
	return b.request(to.account, f, asker{account: a, patience: to.patience})
}

// asker is where the answers to one imported request go.
type asker struct {
	account  *Account
	reply    string
	many     bool
	patience time.Duration // how long after the request, or the latest answer
	expires  time.Duration // on the broker's clock
}

const (
	defaultPatience = 2 * time.Minute
	// maxOpenRequests bounds the unanswered requests from one account to another.
	maxOpenRequests = 1 << 18
)

// replyTable holds the imported requests that an account has yet to answer.
type replyTable struct {
	mu      sync.Mutex
	askers  map[uint64]asker
	perFrom map[*Account]int
	sweeper *time.Timer // runs only while there are requests
}

var clockStart = time.Now()

func clock() time.Duration { return time.Since(clockStart) }

// open returns an id that cannot be guessed from others.
func (t *replyTable) open(from asker) (id uint64) {
	if from.patience == 0 {
		from.patience = defaultPatience
	}
	id, from.expires = rand.Uint64(), clock()+from.patience
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.askers == nil {
		t.askers, t.perFrom = map[uint64]asker{}, map[*Account]int{}
		t.sweeper = time.AfterFunc(sweepInterval, t.sweep)
	}
	if t.perFrom[from.account] >= maxOpenRequests {
		t.makeRoom(from.account)
	}
	t.perFrom[from.account]++
	t.askers[id] = from
	return id
}

// makeRoom forgets the oldest of a few of an account's requests, so that a service
// that leaves many unanswered does not shut out new ones.
func (t *replyTable) makeRoom(of *Account) {
	var (
		oldest   uint64
		earliest asker
		seen     int
	)
	for id, from := range t.askers {
		if from.account != of {
			continue
		}
		if seen == 0 || from.expires < earliest.expires {
			oldest, earliest = id, from
		}
		if seen++; seen == 16 {
			break
		}
	}
	t.drop(oldest, earliest)
}

// find looks up a reply subject, and if it is for an answer, counts that.
func (t *replyTable) find(subj []byte, answering bool) (asker, bool) {
	id, ok := parseReplyID(subj)
	now := clock()
	t.mu.Lock()
	defer t.mu.Unlock()
	from, found := t.askers[id]
	if !ok || !found || now > from.expires {
		return asker{}, false
	}
	if answering && from.many {
		from.expires = now + from.patience
		t.askers[id] = from
	} else if answering {
		t.drop(id, from)
	}
	return from, true
}

func (t *replyTable) close(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if from, ok := t.askers[id]; ok {
		t.drop(id, from)
	}
}

func (t *replyTable) drop(id uint64, from asker) {
	delete(t.askers, id)
	t.perFrom[from.account]--
}

const sweepInterval = 5 * time.Second

func (t *replyTable) sweep() {
	now := clock()
	t.mu.Lock()
	defer t.mu.Unlock()
	for id, from := range t.askers {
		if now > from.expires {
			t.drop(id, from)
		}
	}
	if len(t.askers) == 0 {
		t.askers, t.perFrom = nil, nil // maps do not shrink
	} else {
		t.sweeper.Reset(sweepInterval)
	}
}

func (t *replyTable) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.askers != nil {
		t.sweeper.Stop()
		t.askers, t.perFrom = nil, nil
	}
}

const replyIDLength = 16

func appendReplyID(dst []byte, id uint64) []byte {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], id)
	return hex.AppendEncode(dst, raw[:])
}

func parseReplyID(subj []byte) (uint64, bool) {
	var raw [8]byte
	n, _ := hex.Decode(raw[:], subj[max(0, len(subj)-replyIDLength):])
	return binary.BigEndian.Uint64(raw[:]), n == len(raw)
}
