package broker

import (
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

type kind uint8

const (
	kindClient    kind = iota // of a connection
	kindInProcess             // of a Receiver
	kindRemote                // stands for subscribers behind a Link
	kindCrossing              // carries messages into another account
	kindReplies               // carries the answers to imported requests back
	kindGroup                 // stands in the index for a queue group's members
)

// Subscription is interest in a pattern of subjects. The fields that a delivery to a
// client reads come first, so that they share a cache line.
type Subscription struct {
	kind    kind
	local   bool // other nodes are not told of it, and what they send passes it by
	indexed bool // the account's lock guards it
	ended   atomic.Bool
	session *Session
	sid     string
	// filter is set if the owner's permissions deny some of what the pattern matches.
	// The account's lock guards it.
	filter *auth.Policy
	// The lock of the session's connection guards these. A limit of 0 is none.
	delivered, limit int
	shortSID         [8]byte // holds the text of sid, if it fits

	account        *Account
	pattern, queue string
	*other                  // nil for a client's
	_              [16]byte // makes it two whole cache lines, so that the first is not split
}

// newClientSubscription copies what it needs of a SUB command.
func newClientSubscription(s *Session, cmd *wire.Command) *Subscription {
	sub := &Subscription{kind: kindClient, session: s, pattern: string(cmd.Subject), queue: string(cmd.Queue)}
	if len(cmd.SID) <= len(sub.shortSID) {
		sub.sid = unsafe.String(&sub.shortSID[0], copy(sub.shortSID[:], cmd.SID)) //nolint:gosec // never written again
	} else {
		sub.sid = string(cmd.SID)
	}
	return sub
}

// other is the part of a subscription that only kinds other than kindClient have.
type other struct {
	receiver Receiver
	link     Link
	weight   atomic.Int32 // members behind the link
	crossing *crossing
	group    *queueGroup
}

// queueGroup is the members with one name and one pattern. Routes share the slices,
// so a member is removed by making a new one.
type queueGroup struct {
	near, remote []*Subscription
	filtered     int // members that have a filter
}

// SubscribeOptions describes a subscription of a Receiver.
type SubscribeOptions struct {
	Subject string // may hold wildcards
	Queue   string // the queue group to join, if any
	// Local keeps the subscription to messages published on this node.
	Local bool
}

// Subscribe has r called for each message on the subjects that pattern matches.
// A Receiver that is a pointer gets a message once even if a mapping copies it to
// several of its subscriptions.
func (a *Account) Subscribe(pattern string, r Receiver) (*Subscription, error) {
	return a.SubscribeWith(SubscribeOptions{Subject: pattern}, r)
}

// SubscribeWith is Subscribe with options.
func (a *Account) SubscribeWith(o SubscribeOptions, r Receiver) (*Subscription, error) {
	return a.addChecked(&Subscription{kind: kindInProcess, pattern: o.Subject, queue: o.Queue, local: o.Local, other: &other{receiver: r}})
}

func (a *Account) addChecked(s *Subscription) (*Subscription, error) {
	if !subject.ValidPattern(s.pattern) || !wire.FieldSafe(s.queue) {
		return nil, fmt.Errorf("cannot subscribe to %q in queue group %q: %w", s.pattern, s.queue, wire.InvalidSubject)
	}
	s.account = a
	a.add(s)
	return s, nil
}

// Unsubscribe ends the subscription. Calling it again does nothing. A delivery that
// another goroutine has begun may still arrive.
func (s *Subscription) Unsubscribe() {
	s.ended.Store(true)
	s.account.remove(s)
}

// Subject returns the pattern subscribed to.
func (s *Subscription) Subject() string { return s.pattern }
