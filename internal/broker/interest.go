package broker

import "slices"

// HasInterest reports whether anyone would get a message on subj, here, through an
// import or on another node.
func (a *Account) HasInterest(subj []byte) bool { return a.HasQueueInterest(subj, "") }

// HasQueueInterest is HasInterest for the members of one queue group. An empty name
// stands for any subscriber.
func (a *Account) HasQueueInterest(subj []byte, queue string) bool {
	b := a.broker.NewBatch()
	defer a.broker.batches.Put(b)
	return !b.trace(a, &Message{Subject: subj}, func(r *route, _ []byte) bool { return !r.reaches(queue) })
}

func (r *route) reaches(queue string) bool {
	if queue != "" {
		return slices.ContainsFunc(r.groups, func(g groupRoute) bool { return g.name == queue })
	}
	return len(r.groups)+len(r.links) > 0 || slices.ContainsFunc(r.subs, func(s *Subscription) bool {
		return s.kind == kindClient || s.kind == kindInProcess
	})
}

// MayReplyTo reports whether the server may send to reply on behalf of o. It may if o
// could publish there itself. Many users cannot publish to their own inboxes, so it
// also may if o listens there and the subject is an inbox or is o's alone.
func (o *Origin) MayReplyTo(reply []byte) bool {
	if o.Policy.Publish(reply).Allowed {
		return true
	}
	b := o.Account.broker.NewBatch()
	defer o.Account.broker.batches.Put(b)
	var mine, others bool
	note := func(subs []*Subscription) {
		for _, s := range subs {
			own := s.kind == kindClient && s.session.id == o.ConnID
			mine = mine || own
			others = others || !own && (s.kind != kindClient || s.pattern != ">")
		}
	}
	r := b.routes.lookup(o.Account, nil, reply)
	note(r.subs)
	for _, g := range r.groups {
		note(g.near)
		note(g.remote)
	}
	return mine && (hasPrefix(reply, "_INBOX") || !others && len(r.links) == 0)
}

// trace visits the routes that m would follow from a, across imports, and sends
// nothing. It stops, and returns false, when visit does.
func (b *Batch) trace(a *Account, m *Message, visit func(r *route, subj []byte) bool) bool {
	r := b.routes.lookup(a, nil, m.Subject)
	r.inUse++
	more := visit(r, m.Subject)
	for i := 0; more && i < len(r.subs); i++ {
		var (
			to *Account
			f  *frame
		)
		switch s := r.subs[i]; s.kind {
		case kindCrossing:
			to, f = s.crossing.to, b.enter(s.crossing, m)
		case kindReplies:
			if asker, ok := a.replies.find(m.Subject, false); ok {
				to, f = asker.account, b.enterBack(asker, m)
			}
		}
		if f != nil {
			more = b.traceBeyond(to, f, visit)
			b.pop()
		}
	}
	r.inUse--
	return more
}

// traceBeyond goes on from a crossing. A request may be mapped there, and then every
// subject that it can be given is visited.
func (b *Batch) traceBeyond(a *Account, f *frame, visit func(r *route, subj []byte) bool) bool {
	via := b.routes.lookup(a, nil, f.Subject).mapping
	if via == nil || f.final {
		return b.trace(a, &f.Message, visit)
	}
	mapped := b.push(&f.Message)
	if mapped == nil {
		return true
	}
	defer b.pop()
	for t := range via.outcomes() {
		if !b.trace(a, mapped.rename(t, &f.Message), visit) {
			return false
		}
	}
	return true
}

// HasExactInterest reports whether someone, on any node, subscribes to subj itself
// and not only to a pattern that matches it.
func (a *Account) HasExactInterest(subj string) bool {
	a.mu.RLock()
	defer a.mu.RUnlock()
	subs, _ := a.index.MatchStem(nil, []byte(subj))
	return slices.ContainsFunc(subs, func(s *Subscription) bool { return s.pattern == subj })
}
