package broker

import (
	"cmp"
	"crypto/tls"
	"net/netip"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
)

// Count is a number of messages and the bytes of their headers and payloads.
type Count struct{ Msgs, Bytes int64 }

// Traffic is what clients published (In) and were sent (Out).
type Traffic struct{ In, Out Count }

func (t *Traffic) add(more Traffic) {
	t.In = Count{t.In.Msgs + more.In.Msgs, t.In.Bytes + more.In.Bytes}
	t.Out = Count{t.Out.Msgs + more.Out.Msgs, t.Out.Bytes + more.Out.Bytes}
}

// ConnInfo describes a client connection at one moment.
type ConnInfo struct {
	ID                  uint64
	Addr                netip.AddrPort // not valid for one in this process
	Type                auth.ConnectionType
	TLS                 *tls.ConnectionState
	Name, Lang, Version string // as the client gave them
	Account, User       string // Account is empty until the client is let in
	Start, LastActivity time.Time
	RTT                 time.Duration // 0 until it has answered a ping
	Pending             int64         // bytes waiting to be written to it
	Traffic
	NumSubs int
	Subs    []SubInfo // only if asked for
}

// SubInfo describes a subscription at one moment.
type SubInfo struct {
	Account, Subject, Queue string
	// The rest is zero for a subscription of the server's own.
	ConnID         uint64
	SID            string
	Delivered, Max int
}

// AccountStats are an account's totals since the server started.
type AccountStats struct {
	Name                       string
	Connections, Subscriptions int
	SlowConsumers              int64
	Traffic
}

// Stats are the broker's totals since the server started.
type Stats struct {
	Connections, Subscriptions int
	TotalConnections           uint64
	Traffic
	SlowConsumers, StaleConnections, AuthFailures int64

	Denied     int64 // messages and subscriptions that permissions refused
	Undeclared int64 // messages to a subject that their account's schema lacks
	Malformed  int64 // messages to a subject with an empty or wildcard token
	Looped     int64 // messages dropped because parts of the server kept answering each other

	Accounts []AccountStats // sorted by name
}

// Connections describes every client connection, oldest first.
func (br *Broker) Connections(withSubs bool) []ConnInfo {
	sessions := br.liveSessions()
	all := make([]ConnInfo, len(sessions))
	for i, s := range sessions {
		all[i] = s.snapshot(withSubs)
	}
	return all
}

// Connection describes one client connection, and reports whether it is open.
func (br *Broker) Connection(id uint64, withSubs bool) (ConnInfo, bool) {
	if s := br.session(id); s != nil {
		return s.snapshot(withSubs), true
	}
	return ConnInfo{}, false
}

func (s *Session) snapshot(withSubs bool) ConnInfo {
	c := ConnInfo{
		ID: s.id, Addr: s.conn.RemoteAddr(), Type: connectionType(s.conn.Kind()), TLS: s.conn.TLS(),
		Start: s.started, LastActivity: clockStart.Add(time.Duration(s.lastHeard.Load())),
		Pending: s.conn.Pending(), Traffic: s.traffic(),
	}
	if in := s.login.Load(); in != nil {
		c.Account, c.User = in.Account.name, in.User
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	c.Name, c.Lang, c.Version, c.RTT, c.NumSubs = s.client.name, s.client.lang, s.client.version, s.rtt, len(s.subs)
	if withSubs {
		for _, sub := range s.subs {
			c.Subs = append(c.Subs, sub.snapshot())
		}
		slices.SortFunc(c.Subs, compareSubs)
	}
	return c
}

func (s *Session) traffic() Traffic {
	t := Traffic{In: Count{s.inMsgs.Load(), s.inBytes.Load()}}
	s.conn.Locked(func() { t.Out = s.out })
	return t
}

func (s *Subscription) snapshot() SubInfo {
	info := SubInfo{Account: s.account.name, Subject: s.pattern, Queue: s.queue, SID: s.sid}
	if s.kind == kindClient {
		info.ConnID = s.session.id
		s.session.conn.Locked(func() { info.Delivered, info.Max = s.delivered, s.limit })
	}
	return info
}

func compareSubs(a, b SubInfo) int {
	return cmp.Or(cmp.Compare(a.Subject, b.Subject), cmp.Compare(a.ConnID, b.ConnID), cmp.Compare(a.SID, b.SID))
}

// Subscriptions describes those of the account's clients and Receivers, sorted by subject.
func (a *Account) Subscriptions() []SubInfo {
	a.mu.RLock()
	subs := slices.Collect(a.all())
	a.mu.RUnlock()
	var all []SubInfo
	for _, s := range subs {
		if s.kind == kindClient || s.kind == kindInProcess {
			all = append(all, s.snapshot())
		}
	}
	slices.SortFunc(all, compareSubs)
	return all
}

// Stats returns the totals of the broker and of each account. Messages are counted
// for each connection, so this takes time in proportion to their number.
func (br *Broker) Stats() Stats {
	c := &br.counters
	stats := Stats{
		SlowConsumers: c.slowConsumers.Load(), StaleConnections: c.stale.Load(), AuthFailures: c.authFailures.Load(),
		Denied: c.denied.Load(), Undeclared: c.undeclared.Load(), Malformed: c.malformed.Load(), Looped: c.looped.Load(),
	}
	br.mu.Lock()
	defer br.mu.Unlock()
	stats.Connections, stats.TotalConnections = len(br.sessions), br.lastID
	byAccount := map[*Account]*AccountStats{}
	for _, a := range br.accounts {
		a.mu.RLock()
		byAccount[a] = &AccountStats{Name: a.name, Connections: a.connections, Subscriptions: a.count, SlowConsumers: a.slowConsumers.Load(), Traffic: a.departed}
		a.mu.RUnlock()
	}
	for _, s := range br.sessions {
		if in := s.login.Load(); in != nil {
			byAccount[in.Account].add(s.traffic())
		}
	}
	for a, account := range byAccount {
		stats.add(account.Traffic)
		stats.Subscriptions += account.Subscriptions
		if br.Account(a.name) != nil {
			stats.Accounts = append(stats.Accounts, *account)
		}
	}
	slices.SortFunc(stats.Accounts, func(a, b AccountStats) int { return cmp.Compare(a.Name, b.Name) })
	return stats
}
