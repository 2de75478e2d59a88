package broker

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

// route is all that is decided about a subject rather than about a message: whether
// the publisher may use it, how it is mapped and who listens. Deciding sends nothing.
// A route holds until its account's generation moves on.
type route struct {
	account    *Account
	generation uint64
	publisher  *auth.Policy
	subject    []byte
	// The usual subject and subscribers are kept here, where they cost no cache miss of their own.
	subjectRoom [48]byte
	subsRoom    [2]*Subscription
	// If stem is below len(subject), the route is also that of every valid subject which
	// starts with subject[:stem] and has as many dots after that.
	stem, dots int
	look       uint64 // the batch's looks, when a meter last looked at this very subject

	verdict     auth.Verdict   // of the publisher's permissions
	plain       bool           // allowed, and none of what follows applies
	malformed   bool           // it has an empty or wildcard token, so only imports follow it
	reserved    bool           // a system event, which only the server may publish
	private     bool           // a delivery from one stream to another, which no client may overhear
	onlyClients bool           // it leads to nothing but plain subscriptions of clients
	inUse       int            // deliveries under way, during which it must not be rewritten
	undeclared  *config.Schema // the account's schema, if it lacks the subject
	mapping     *mapping
	candidates  []*mapping // room for finding it

	subs   []*Subscription // each gets the message
	groups []groupRoute    // one member of each gets it
	links  []Link          // each gets it once
}

// groupRoute is the members of one queue group that may get a subject.
type groupRoute struct {
	name         string
	near, remote []*Subscription // shared with the index: never written to
	next         int             // the near member whose turn it is
}

// decide fills in the route of subj in a.
func (r *route) decide(a *Account, publisher *auth.Policy, subj []byte) {
	if r.subject == nil {
		r.subject, r.subs = r.subjectRoom[:0], r.subsRoom[:0]
	}
	r.account, r.publisher, r.subject = a, publisher, append(r.subject[:0], subj...)
	r.look, r.verdict = 0, publisher.Publish(subj)
	r.reserved = isSystemEvent(subj)
	r.private = isCopyTraffic(subj)
	r.malformed = !subject.ValidLiteral(subj) && !carriesFilter(subj)
	r.groups, r.links = r.groups[:0], r.links[:0]

	a.mu.RLock()
	r.generation = a.generation.Load()
	r.subs, r.stem = a.index.MatchStem(r.subs[:0], subj)
	r.findMapping()
	r.checkSchema()
	if publisher != nil || r.reserved || r.private || r.malformed {
		r.stem = len(subj)
	}
	kept, others := r.subs[:0], false
	for _, s := range r.subs {
		switch {
		case s.kind == kindGroup:
			r.addGroup(s.queue, s.group)
		case !r.admits(s):
		case s.kind == kindRemote:
			if !slices.Contains(r.links, s.link) {
				r.links = append(r.links, s.link)
			}
		default:
			kept, others = append(kept, s), others || s.kind != kindClient
		}
	}
	r.subs = kept
	a.mu.RUnlock()
	for i := range r.groups {
		// A route may serve a single message, so each starts with a member of its own.
		r.groups[i].next = rand.IntN(max(1, len(r.groups[i].near)))
	}
	r.dots = countDots(subj[r.stem:])
	r.onlyClients = !others && len(r.groups)+len(r.links) == 0
	r.plain = r.verdict.Allowed && !r.malformed && !r.reserved && r.mapping == nil
}

// admits reports whether s, whose pattern matches the route's subject, may have it.
func (r *route) admits(s *Subscription) bool {
	switch {
	case r.malformed:
		return s.kind == kindCrossing
	case r.private && (s.kind == kindClient || s.kind == kindInProcess && s.pattern != string(r.subject)):
		return false
	case r.reserved && s.kind == kindClient && r.account.sharesEvents && !strings.HasPrefix(s.pattern, "$SYS."):
		return false
	}
	if s.filter == nil {
		return true
	}
	r.stem = len(r.subject) // a deny rule may look at any token
	return s.filter.Receive(r.subject, s.queue).Allowed
}

// addGroup adds a queue group's members on one pattern. Members that share a name are
// one group, whatever patterns they came by.
func (r *route) addGroup(name string, g *queueGroup) {
	near, remote := slices.Clip(g.near), slices.Clip(g.remote)
	if g.filtered > 0 || r.reserved || r.private || r.malformed {
		refused := func(s *Subscription) bool { return !r.admits(s) }
		near, remote = without(near, refused), without(remote, refused)
	}
	if len(near)+len(remote) == 0 {
		return
	}
	for i := range r.groups {
		if have := &r.groups[i]; have.name == name {
			have.near, have.remote = append(have.near, near...), append(have.remote, remote...)
			return
		}
	}
	r.groups = append(r.groups, groupRoute{name: name, near: near, remote: remote})
}

// without leaves list as it is, since routes may be reading it.
func without(list []*Subscription, drop func(*Subscription) bool) []*Subscription {
	if !slices.ContainsFunc(list, drop) {
		return list
	}
	return slices.DeleteFunc(slices.Clone(list), drop)
}

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// systemEvents are the patterns on which the server reports what happens to it.
var systemEvents = [...]string{"$SYS.SERVER.>", "$SYS.ACCOUNT.>"}

func isSystemEvent(subj []byte) bool {
	return hasPrefix(subj, "$SYS.") && (hasPrefix(subj, "$SYS.SERVER.") || hasPrefix(subj, "$SYS.ACCOUNT."))
}

// isCopyTraffic reports whether subj leads to a mirror or a source.
func isCopyTraffic(subj []byte) bool { return hasPrefix(subj, "$JS.M.") || hasPrefix(subj, "$JS.S.") }

// carriesFilter reports whether subj is an API request, which may end in a pattern.
func carriesFilter(subj []byte) bool {
	return (hasPrefix(subj, "$JS.") || hasPrefix(subj, "$DOTBUS.")) && wire.FieldSafe(string(subj))
}

// isAcknowledgement reports whether subj answers a consumer's delivery.
func isAcknowledgement(subj []byte) bool {
	return hasPrefix(subj, "$JS.ACK.") || hasPrefix(subj, "$JS.FC.")
}
