package broker

// Resubscribe moves r from the subscriptions in old to new ones on the patterns,
// which must be valid, in one step: a message that both match reaches r exactly
// once, whenever it is published. They get only what is published on this node.
func (a *Account) Resubscribe(old []*Subscription, patterns []string, r Receiver) []*Subscription {
	subs := make([]*Subscription, len(patterns))
	a.mu.Lock()
	for _, s := range old {
		a.delete(s) // not marked as ended, since a message under way may know only this one
	}
	for i, pattern := range patterns {
		subs[i] = &Subscription{kind: kindInProcess, local: true, account: a, pattern: pattern, other: &other{receiver: r}}
		a.insert(subs[i])
	}
	a.mu.Unlock()
	for _, s := range append(old[:len(old):len(old)], subs...) {
		a.watches.recheck(s.pattern)
	}
	return subs
}
