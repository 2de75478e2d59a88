package cluster

import (
	"fmt"
	"slices"
	"sync"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/transport"
)

// localInterest tells the other nodes what this one subscribes to: the first and last
// subscriber to a pattern, and every change in the size of a queue group.
//
// A change is queued on the Traffic lanes before the subscription takes effect, so it
// arrives ahead of any request whose reply it is for. Writing is left to a goroutine,
// and so a thousand subscriptions in one read cost one system call.
type localInterest struct {
	observed map[*broker.Account]func() // how to stop; under Mesh.mu
	queued   chan struct{}

	mu      sync.Mutex
	members map[interest]int
	conns   []*transport.Conn
	frame   []byte
}

func (li *localInterest) init() {
	li.observed, li.members, li.queued = map[*broker.Account]func(){}, map[interest]int{}, make(chan struct{}, 1)
}

// observe follows these accounts and no others.
func (li *localInterest) observe(accounts []*broker.Account) {
	wanted := make(map[*broker.Account]bool, len(accounts))
	for _, a := range accounts {
		wanted[a] = true
	}
	for a, stop := range li.observed {
		if !wanted[a] {
			stop()
			delete(li.observed, a)
			li.withdraw(a.Name())
		}
	}
	for _, a := range accounts {
		if li.observed[a] == nil {
			li.observed[a] = a.Observe(func(pattern, queue string, delta int) {
				li.mu.Lock()
				defer li.mu.Unlock()
				i := interest{a.Name(), pattern, queue}
				li.set(i, li.members[i]+delta)
			})
		}
	}
}

func (li *localInterest) withdraw(account string) {
	li.mu.Lock()
	defer li.mu.Unlock()
	for i := range li.members {
		if i.account == account {
			li.set(i, 0)
		}
	}
}

// set needs li.mu.
func (li *localInterest) set(i interest, members int) {
	_, known := li.members[i]
	if li.members[i] = members; members == 0 {
		delete(li.members, i)
	} else if known && i.queue == "" {
		return
	}
	li.frame = i.appendFrame(li.frame[:0], members)
	li.conns = slices.DeleteFunc(li.conns, func(conn *transport.Conn) bool { return !conn.Send(li.frame) })
	select {
	case li.queued <- struct{}{}:
	default:
	}
}

// tell sends all that there is to a new link, and each change from then on.
func (li *localInterest) tell(conn *transport.Conn) {
	li.mu.Lock()
	defer li.mu.Unlock()
	for i, members := range li.members {
		li.frame = i.appendFrame(li.frame[:0], members)
		conn.Send(li.frame)
	}
	conn.Flush()
	li.conns = append(slices.DeleteFunc(li.conns, func(old *transport.Conn) bool { return !old.Send(nil) }), conn)
}

func (li *localInterest) flushUntil(done <-chan struct{}) {
	var conns []*transport.Conn
	for {
		select {
		case <-done:
			return
		case <-li.queued:
		}
		li.mu.Lock()
		conns = append(conns[:0], li.conns...)
		li.mu.Unlock()
		for _, conn := range conns {
			conn.Flush()
		}
	}
}

// remoteInterest mirrors one peer's subscriptions in this node's broker. It keeps
// those of accounts that this node lacks, since a reload may bring them.
type remoteInterest struct {
	link *link
	mu   sync.Mutex
	subs map[interest]*mirrored
}

type mirrored struct {
	members int
	account *broker.Account
	sub     *broker.Subscription // nil while account is
}

func (ri *remoteInterest) update(body []byte) error {
	i, members, err := parseInterest(body)
	if err != nil || !subject.ValidPattern(i.pattern) {
		return fmt.Errorf("%w: a subscription to %.100q", errMalformed, i.pattern)
	}
	ri.mu.Lock()
	defer ri.mu.Unlock()
	s := ri.subs[i]
	if s == nil {
		s = new(mirrored)
	}
	if ri.subs == nil {
		ri.subs = map[interest]*mirrored{}
	}
	if s.members, ri.subs[i] = members, s; members == 0 {
		delete(ri.subs, i)
	}
	ri.bind(i, s)
	return nil
}

// bind brings the broker into line with s.
func (ri *remoteInterest) bind(i interest, s *mirrored) {
	var account *broker.Account
	if s.members > 0 {
		account = ri.link.mesh.broker.Account(i.account)
	}
	if account != s.account {
		if s.sub != nil {
			s.sub.Unsubscribe()
		}
		if s.account, s.sub = account, nil; account != nil {
			s.sub, _ = account.SubscribeRemote(ri.link, i.pattern, i.queue) // update has checked the pattern
		}
	}
	if s.sub != nil {
		s.sub.SetWeight(s.members)
	}
}

// rebind follows a change in this node's accounts.
func (ri *remoteInterest) rebind() {
	ri.mu.Lock()
	defer ri.mu.Unlock()
	for i, s := range ri.subs {
		ri.bind(i, s)
	}
}

func (ri *remoteInterest) clear() {
	ri.mu.Lock()
	defer ri.mu.Unlock()
	for i, s := range ri.subs {
		s.members = 0
		ri.bind(i, s)
	}
	ri.subs = nil
}

func (ri *remoteInterest) count() int {
	ri.mu.Lock()
	defer ri.mu.Unlock()
	return len(ri.subs)
}
