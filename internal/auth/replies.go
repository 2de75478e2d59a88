package auth

import (
	"sync"
	"time"
)

const (
	defaultResponseTime = 2 * time.Minute

	// maxOpenReplies is how many unanswered requests of one connection are sure
	// to be remembered, by their [ReplyWeight].
	maxOpenReplies = 1 << 17
)

// ReplyWeight is how many requests one counts as where its reply subject is
// remembered: one for each 128 bytes. So a bound on the count bounds memory too.
func ReplyWeight(subjectBytes int) int { return (subjectBytes + 127) / 128 }

// Replies remembers the reply subjects that one connection may publish to
// under allow_responses. It is safe for concurrent use.
//
// Grants sit in two generations. When the younger is as old as a grant can
// get, or full, the older is dropped whole. So requests that are never
// answered cost bounded memory and no sweep.
type Replies struct {
	limits Responses

	mu          sync.Mutex
	young, old  map[string]grant
	youngSince  time.Time
	youngWeight int
}

type grant struct {
	at   time.Time
	used int
}

// NewReplies returns an empty set, or nil if the user lacks allow_responses.
func (p *Policy) NewReplies() *Replies {
	if p == nil || p.responses == nil {
		return nil
	}
	return &Replies{limits: *p.responses}
}

// RenewReplies is [Policy.NewReplies] for a connection whose policy is replaced:
// the requests in old, which may be nil, can still be answered, within p's limits.
func (p *Policy) RenewReplies(old *Replies) *Replies {
	if old == nil || p == nil || p.responses == nil {
		return p.NewReplies()
	}
	old.mu.Lock()
	defer old.mu.Unlock()
	old.limits = *p.responses
	return old
}

// Grant records that the connection was sent a request with this reply subject.
func (r *Replies) Grant(reply []byte, now time.Time) {
	if len(reply) == 0 {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.young == nil || r.youngWeight >= maxOpenReplies || r.expired(r.youngSince, now) {
		r.old, r.young, r.youngSince, r.youngWeight = r.young, map[string]grant{}, now, 0
	}
	delete(r.old, string(reply))
	before := len(r.young)
	r.young[string(reply)] = grant{at: now}
	r.youngWeight += (len(r.young) - before) * ReplyWeight(len(reply))
}

// Use reports whether a message to subj is an answer in time, and counts it.
func (r *Replies) Use(subj []byte, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for generation, grants := range [...]map[string]grant{r.young, r.old} {
		g, ok := grants[string(subj)]
		if !ok {
			continue
		}
		late := r.expired(g.at, now)
		if g.used++; late || r.limits.Max > 0 && g.used >= r.limits.Max {
			if delete(grants, string(subj)); generation == 0 {
				r.youngWeight -= ReplyWeight(len(subj))
			}
		} else {
			grants[string(subj)] = g
		}
		return !late
	}
	return false
}

func (r *Replies) expired(since, now time.Time) bool {
	return r.limits.Expires > 0 && now.Sub(since) > r.limits.Expires
}
