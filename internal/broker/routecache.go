package broker

import (
	"bytes"
	"hash/maphash"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
)

// routeCache remembers routes. It belongs to a batch, not to a connection or an account,
// so it needs no lock, idle connections pay nothing for it, and its size does not depend
// on how many subjects there are.
//
// Three kinds of traffic meet it. A run on one subject finds the last route. So do
// replies and acknowledgements, whose subjects never repeat but differ only in tokens
// that no subscription spells out. A set of subjects that recur is found in the table.
// Only one miss in admitEvery enters the table, so subjects that never come again
// neither flush it nor drag it through the processor's cache.
type routeCache struct {
	last    *route
	before  *route   // the one before last, for requests that take turns with their answers
	scratch []*route // for routes that are not admitted; more than one if some are in use
	table   *[routeSets]routeSet
	misses  uint
}

type routeSet struct {
	hashes [routeWays]uint32
	routes [routeWays]*route
}

const (
	routeSets  = 1024
	routeWays  = 4
	admitEvery = 16
	// A route to more subscriptions than this costs less to find again than to follow.
	maxRemembered = 256
)

var routeSeed = maphash.MakeSeed()

// lookup returns the route of subj in a. It is valid until the next lookup, or for as
// long as it is marked as in use.
func (c *routeCache) lookup(a *Account, publisher *auth.Policy, subj []byte) *route {
	generation := a.generation.Load()
	if r := c.last; r != nil && r.account == a && r.generation == generation && r.publisher == publisher && r.covers(subj) {
		return r
	}
	r := c.before
	if r == nil || r.account != a || r.generation != generation || r.publisher != publisher || !r.covers(subj) {
		r = c.find(a, generation, publisher, subj)
	}
	if r != c.last {
		c.last, c.before = r, c.last
	}
	return r
}

// isFor reports whether r, which may be nil, still holds and was decided for this very subject.
func (r *route) isFor(o *Origin, subj []byte) bool {
	return r != nil && r.account == o.Account && r.publisher == o.Policy && r.generation == o.Account.generation.Load() && string(r.subject) == string(subj)
}

func (r *route) covers(subj []byte) bool {
	return bytes.Equal(r.subject, subj) || r.stem < len(r.subject) && r.sharesStem(subj)
}

func (r *route) sharesStem(subj []byte) bool {
	return len(subj) > r.stem && bytes.Equal(r.subject[:r.stem], subj[:r.stem]) && countDots(subj[r.stem:]) == r.dots &&
		subject.ValidLiteral(subj) && (subj[0] != '$' || !isSystemEvent(subj) && !isCopyTraffic(subj))
}

func countDots(b []byte) int { return bytes.Count(b, []byte{'.'}) }

func (c *routeCache) find(a *Account, generation uint64, publisher *auth.Policy, subj []byte) *route {
	hash := uint32(maphash.Bytes(routeSeed, subj) + a.number)
	if c.table != nil {
		set := &c.table[hash%routeSets]
		for i, h := range &set.hashes {
			r := set.routes[i]
			if h != hash || r == nil || r.account != a || r.publisher != publisher || !bytes.Equal(r.subject, subj) {
				continue
			}
			if r.generation == generation {
				return r
			}
			if r.inUse == 0 {
				r.decide(a, publisher, subj)
				return r
			}
		}
	}

	slot := c.freeScratch()
	r := *slot
	r.decide(a, publisher, subj)
	if c.misses++; c.misses%admitEvery == 0 && cap(r.subs) <= maxRemembered {
		if c.table == nil {
			c.table = new([routeSets]routeSet)
		}
		set := &c.table[hash%routeSets]
		way := c.misses / admitEvery % routeWays
		for i, have := range &set.routes {
			if have == nil {
				way = uint(i)
			}
		}
		set.hashes[way], set.routes[way], *slot = hash, r, set.routes[way]
	} else if c.misses%admitEvery == 0 {
		*slot = nil // or its size would keep every later route out
	}
	return r
}

func (c *routeCache) freeScratch() **route {
	for i := 0; ; i++ {
		if i == len(c.scratch) {
			c.scratch = append(c.scratch, nil)
		}
		if c.scratch[i] == nil {
			c.scratch[i] = new(route)
		}
		if c.scratch[i].inUse == 0 {
			return &c.scratch[i]
		}
	}
}
