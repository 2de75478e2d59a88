package broker

import (
	"encoding/binary"
	"encoding/hex"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
)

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
	// maxOpenRequests bounds the unanswered requests from one account to another, by their weight.
	maxOpenRequests = 1 << 18
)

// replyTable holds the imported requests that an account has yet to answer.
type replyTable struct {
	mu      sync.Mutex
	askers  map[uint64]asker
	perFrom map[*Account]int
	sweeper *time.Timer // runs only while there are requests
}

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
	for t.perFrom[from.account] >= maxOpenRequests {
		t.makeRoom(from.account)
	}
	t.perFrom[from.account] += auth.ReplyWeight(len(from.reply))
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
	t.perFrom[from.account] -= auth.ReplyWeight(len(from.reply))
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
