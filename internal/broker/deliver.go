package broker

import (
	"slices"
)

// send delivers m in account a, and returns how many got it.
func (b *Batch) send(a *Account, m *Message) int {
	return b.follow(b.routes.lookup(a, nil, m.Subject), m)
}

// follow is the one delivery path: every message reaches every kind of subscriber
// through it.
func (b *Batch) follow(r *route, m *Message) (receivers int) {
	if r.reserved && !b.broker.speaksForServer(m.Origin) {
		return 0
	}
	r.inUse++
	for _, s := range r.subs {
		receivers += b.deliver(s, m)
	}
	if len(r.groups) > 0 || len(r.links) > 0 {
		receivers += b.followGroupsAndLinks(r, m)
	}
	r.inUse--
	return receivers
}

// speaksForServer reports whether o may publish system events. Being a part of the server
// is not enough, as streams publish where their users say; the system account has none.
func (br *Broker) speaksForServer(o *Origin) bool {
	return o.Remote || o.Internal && o.Account == br.SystemAccount() // another node has checked its own
}

// deliver hands m to one subscription, and returns how many got it that way.
func (b *Batch) deliver(s *Subscription, m *Message) int {
	if m.trace != nil {
		return b.deliverTraced(s, m)
	}
	switch s.kind {
	case kindClient:
		if s.session == m.noEcho || m.served != nil && !m.served.add(s.recipient()) || !s.session.deliver(b, s, m) {
			return 0
		}
		return 1
	case kindCrossing:
		return b.cross(s.crossing, m)
	case kindReplies:
		return b.crossBack(s.account, m)
	}
	if !s.takes(m) {
		return 0
	}
	return b.handOver(s, m)
}

// takes reports whether s is to have m, and if m is one of several copies, notes that it has.
func (s *Subscription) takes(m *Message) bool {
	if s.ended.Load() || s.local && m.fromFar || s.kind == kindClient && s.session == m.noEcho {
		return false
	}
	return m.served == nil || m.served.add(s.recipient())
}

// handOver gives m to a Receiver, and returns 0 if it declines.
func (b *Batch) handOver(s *Subscription, m *Message) int {
	outer := b.taken
	b.taken = 1
	s.receiver.Deliver(b, m)
	taken := b.taken
	b.taken = outer
	return taken
}

// followGroupsAndLinks gives m to one member of each queue group, a near one if there
// is any, and sends it once over each link that has a subscriber or a chosen member.
func (b *Batch) followGroupsAndLinks(r *route, m *Message) (receivers int) {
	var out *forwarding
	for i := range r.groups {
		g := &r.groups[i]
		if m.fromFar && !slices.Contains(m.queues, g.name) || m.Queue != "" && m.Queue != g.name {
			continue
		}
		if m.served != nil && m.served.has(recipient{r.account, g.name}) {
			continue
		}
		if b.deliverToOne(g, m) || b.deliverToNewMember(r, g.name, m) {
			receivers++
		} else if len(g.remote) > 0 && !m.fromFar {
			if out == nil {
				out = newForwarding(r.links)
			}
			out.add(pickRemote(g).link, g.name)
		} else {
			continue
		}
		if m.served != nil {
			m.served.add(recipient{r.account, g.name})
		}
	}
	switch {
	case m.fromFar, m.Lent() && isAcknowledgement(m.Subject): // another node could not tell that it is lent
	case out == nil && (m.served != nil || m.trace != nil):
		out = newForwarding(r.links)
		fallthrough
	case out != nil:
		receivers += out.send(b, r.account, m)
	default:
		for _, link := range r.links {
			link.Forward(b, r.account, m, nil)
		}
		receivers += len(r.links)
	}
	return receivers
}

// deliverToOne takes the members in turn, passing over those that have fallen behind
// unless all have.
func (b *Batch) deliverToOne(g *groupRoute, m *Message) bool {
	for tries, n := 0, len(g.near); tries < 2*n; tries++ {
		s := g.near[g.next]
		if g.next++; g.next == n {
			g.next = 0
		}
		if tries < n && s.kind == kindClient && s.session.conn.BackedUp() {
			continue
		}
		if b.deliver(s, m) > 0 {
			return true
		}
	}
	return false
}

// deliverToNewMember covers the moment in which a group's members have all been
// replaced since r was found: the group never had none, so it must get the message.
func (b *Batch) deliverToNewMember(r *route, group string, m *Message) bool {
	if r.generation == r.account.generation.Load() {
		return false
	}
	r = b.routes.lookup(r.account, nil, m.Subject)
	r.inUse++
	defer func() { r.inUse-- }()
	i := slices.IndexFunc(r.groups, func(g groupRoute) bool { return g.name == group })
	return i >= 0 && b.deliverToOne(&r.groups[i], m)
}
