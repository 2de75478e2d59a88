package broker

import (
	"slices"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/subject"
)

// Hop is a subject that a message would have on its way, in one account.
type Hop struct {
	Account *Account
	Subject string
	From    int // the hop that it comes from; -1 for the first

	// One of these says how it gets here, unless it is the first or keeps its subject.
	Mapping *config.Destination
	Import  *config.Import
	Percent int // of the messages at From

	// Verdict is set where the publisher's permissions are asked.
	Verdict *auth.Verdict
	// Refusal says why the message is stopped here, if it is.
	Refusal string
	// Undeclared reports that the account has a schema which lacks the subject.
	Undeclared bool
	// Mapped reports that subscribers are looked for only at the hops that follow.
	Mapped bool
}

// maxHops bounds the answer where imports branch again and again.
const maxHops = 256

// Explain returns the way that a client's message on subj would take, by deciding the
// same routes that publishing it would. It sends nothing.
func (a *Account) Explain(publisher *auth.Policy, subj string) []Hop {
	e := explainer{b: a.broker.NewBatch()}
	defer a.broker.batches.Put(e.b)
	e.visit(Hop{Account: a, From: -1, Percent: wholeWeight}, &Message{Subject: []byte(subj)}, publisher, true)
	return e.hops
}

type explainer struct {
	b    *Batch
	hops []Hop
}

// visit adds the hop at which m is, and those after it. It reports whether m is let through.
func (e *explainer) visit(h Hop, m *Message, publisher *auth.Policy, mayMap bool) bool {
	if len(e.hops) == maxHops {
		return true
	}
	var r route
	r.decide(h.Account, publisher, m.Subject)
	h.Subject, h.Undeclared = string(m.Subject), h.From < 0 && r.undeclared != nil
	h.Mapped = mayMap && r.mapping != nil && !r.verdict.Denied()
	if !m.Imported && !h.Mapped {
		h.Verdict = &r.verdict
	}
	switch {
	case h.Undeclared && r.undeclared.Refuse:
		h.Refusal, h.Mapped = refusedUndeclared, false
	case h.Mapped:
	case !r.permits(h.Mapping != nil && h.Mapping.Copy):
		h.Refusal = r.verdict.String()
	case r.reserved:
		h.Refusal = refusedReserved
	case r.malformed && len(r.subs) == 0:
		h.Refusal = subject.CheckLiteral(m.Subject).Error()
	}
	here := len(e.hops)
	e.hops = append(e.hops, h)
	switch {
	case h.Refusal != "":
		return false
	case h.Mapped:
		return e.spread(here, r.mapping, m, publisher)
	}
	for _, s := range r.subs {
		if s.kind != kindCrossing {
			continue
		}
		if f := e.b.enter(s.crossing, m); f != nil {
			e.visit(Hop{Account: s.crossing.to, From: here, Import: &s.crossing.Import, Percent: wholeWeight}, &f.Message, nil, !f.final)
			e.b.pop()
		}
	}
	return true
}

// spread visits every subject that a mapping can give. Copies are made only of a message
// that is let through.
func (e *explainer) spread(from int, via *mapping, m *Message, publisher *auth.Policy) (through bool) {
	to := func(d *config.Destination, percent int) bool {
		if percent <= 0 {
			return false
		}
		f := frame{Message: *m}
		if d != nil {
			f.rename(d.Transform, m)
		}
		return e.visit(Hop{Account: e.hops[from].Account, From: from, Mapping: d, Percent: percent}, &f.Message, publisher, false)
	}
	left := wholeWeight
	for i, d := range via.moves {
		through = to(&via.moves[i], d.Weight) || through
		left -= d.Weight
	}
	if through = to(nil, left) || through; through {
		for i, d := range via.copies {
			to(&via.copies[i], d.Weight)
		}
	}
	return through
}

// Audience is who, on this node, is on the route of a subject.
type Audience struct {
	Listeners []Listener
	Server    bool // a part of the server takes it
	// Barred are those whose pattern matches, and whose permissions keep it from them.
	Barred []Listener
}

// Audience returns who would get a message that is on subj after mappings and imports.
func (a *Account) Audience(subj string) (who Audience) {
	var r route
	r.decide(a, nil, []byte(subj))
	for _, g := range r.groups {
		r.subs = append(r.subs, g.near...)
	}
	for _, s := range r.subs {
		if who.Server = who.Server || s.kind == kindInProcess; s.kind == kindClient {
			who.Listeners = append(who.Listeners, s.listener())
		}
	}
	var barred []*Subscription
	a.mu.RLock()
	for _, s := range a.index.MatchString(nil, subj) {
		members := []*Subscription{s}
		if s.kind == kindGroup {
			members = slices.Clone(s.group.near)
		}
		barred = append(barred, slices.DeleteFunc(members, func(s *Subscription) bool { return s.filter == nil || r.admits(s) })...)
	}
	a.mu.RUnlock()
	for _, s := range barred {
		who.Barred = append(who.Barred, s.listener())
	}
	return who
}
