package insight

import (
	"cmp"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

// question says what each node is to look at.
type question struct {
	Account  string
	Flows    bool     // with those who listen
	Health   bool     // of clients, consumers and the disk
	Places   []place  // whose audience is wanted
	PushedTo []string // subjects whose listeners are wanted, and nothing else
}

// place is a subject in an account.
type place struct{ Account, Subject string }

// part is what one node knows. It is not yet held to anyone's permissions.
type part struct {
	Node      string
	Flows     []flow
	Receivers []Receiver // folded
	Streams   jetstream.Inspection
	Audiences []audience // one for each place
	Health    health
	Pullers   []puller
	PushedTo  [][]Client // one for each subject
}

// flow is a traffic.Flow as one account sees it.
type flow struct {
	traffic.Flow
	Imported bool     `json:",omitempty"`
	MappedTo []string `json:",omitempty"`
}

// audience is who on one node would get a subject, and who almost would.
type audience struct {
	Receivers  []Receiver
	NearMisses []NearMiss
	Streams    []jetstream.StreamReport `json:",omitempty"` // if the place is in another account
}

func (s *Service) look(q *question) *part {
	p := &part{Node: s.node}
	a := s.broker.Account(q.Account)
	d := s.deskOf(a)
	if d == nil { // this node has yet to be reloaded
		return p
	}
	if len(q.PushedTo) > 0 {
		p.PushedTo = listenersOn(a, q.PushedTo)
		return p
	}
	p.Streams = s.inspect(q.Account)
	p.Pullers = s.pullersIn(a, func() []Receiver { return d.receivers.get(a, foldListeners) })
	var listeners []broker.Listener
	if len(q.Places) > 0 {
		listeners = a.Listeners()
	}
	if q.Flows {
		p.Flows, p.Receivers = flowsIn(a), d.receivers.get(a, foldListeners)
	}
	if q.Health {
		p.Health = s.health(a)
		p.Health.Hoards = d.hoards.get(a, findHoards)
	}
	for _, at := range q.Places {
		var who audience
		if other := s.broker.Account(at.Account); other == a {
			who = audienceOf(a, at.Subject, listeners)
		} else if other != nil {
			who = audienceOf(other, at.Subject, nil)
			who.Streams = slices.DeleteFunc(s.inspect(at.Account).StreamDetails, func(r jetstream.StreamReport) bool { return claim(r, at.Subject) == "" })
		}
		p.Audiences = append(p.Audiences, who)
	}
	return p
}

func (s *Service) inspect(account string) jetstream.Inspection {
	if s.streams == nil {
		return jetstream.Inspection{}
	}
	return s.streams.Inspect(account)
}

// flowsIn returns what the account's clients publish, and what its imports bring in.
func flowsIn(a *broker.Account) []flow {
	flows := ownFlows(a)
	beyond := map[*broker.Account][]flow{}
	for _, border := range a.Borders() {
		if border.To != a || isSystem(border.Pattern) {
			continue
		}
		if _, ok := beyond[border.From]; !ok {
			beyond[border.From] = ownFlows(border.From)
		}
		pattern := traffic.Comparable(border.Pattern)
		for _, f := range beyond[border.From] {
			for _, shape := range f.destinations() {
				// An import of one id takes an unknown share of a shape, and the rest is private.
				if f.Outcome != traffic.Heard || !subject.Overlaps(pattern, traffic.Comparable(shape)) || !subject.Contains(border.Pattern, traffic.Pattern(shape)) {
					continue
				}
				in := flow{Flow: f.Flow, Imported: true}
				in.Publisher, in.Shape, in.Example = traffic.Publisher{Name: border.From.Name()}, transformShape(border.Transform, shape), ""
				flows = append(flows, in)
			}
		}
	}
	return flows
}

func ownFlows(a *broker.Account) (flows []flow) {
	for _, f := range a.Flows() {
		own := flow{Flow: f}
		for _, t := range a.Mapped(cmp.Or(f.Example, f.Shape)) {
			own.MappedTo = append(own.MappedTo, transformShape(t, f.Shape))
		}
		flows = append(flows, own)
	}
	return flows
}

// destinations returns the shapes under which subscribers get the flow.
func (f *flow) destinations() []string {
	if len(f.MappedTo) > 0 {
		return f.MappedTo
	}
	return []string{f.Shape}
}

// transformShape returns the shape of what t, which may be nil, makes of a shape's subjects.
func transformShape(t *subject.Transform, shape string) string {
	if t == nil {
		return shape
	}
	// A token that is moved keeps its meaning. One that is hashed or cut does not.
	onlyMoves := strings.Count(t.Destination(), "{{") == strings.Count(strings.ToLower(t.Destination()), "wildcard")
	if moved, ok := t.Apply(shape); ok && onlyMoves {
		return moved
	}
	return strings.ReplaceAll(t.Pattern(), "*", traffic.Any)
}

func compareReceivers(a, b Receiver) int {
	if c := cmp.Compare(a.Kind, b.Kind); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(a.Queue, b.Queue), cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User), cmp.Compare(a.Pattern, b.Pattern))
}

func (r Receiver) sameAs(other Receiver) bool { return compareReceivers(r, other) == 0 }

// mergeReceivers sorts a list in place, and adds up those that are the same.
func mergeReceivers(all []Receiver) []Receiver {
	slices.SortFunc(all, compareReceivers)
	merged := all[:0]
	for _, r := range all {
		if last := len(merged) - 1; last >= 0 && merged[last].sameAs(r) {
			merged[last].Count += r.Count
		} else {
			merged = append(merged, r)
		}
	}
	return merged
}

func audienceOf(a *broker.Account, subj string, listeners []broker.Listener) (who audience) {
	on := a.Audience(subj)
	for _, l := range on.Listeners {
		who.Receivers = append(who.Receivers, receiverOf(l))
	}
	if on.Server && isSystem(subj) { // otherwise it is a stream, which is listed by name
		who.Receivers = append(who.Receivers, Receiver{Kind: KindServer, Pattern: subj})
	}
	who.Receivers = mergeReceivers(who.Receivers)
	for _, l := range on.Barred {
		who.NearMisses = append(who.NearMisses, NearMiss{Receiver: receiverOf(l), Reason: "matches, but its user's permissions keep this subject from it"})
	}
	who.NearMisses = append(who.NearMisses, nearListeners(subj, listeners)...)
	return who
}

// isSystem reports whether a subject is an inbox or belongs to one of the server's APIs.
func isSystem(subj string) bool {
	first, _, _ := strings.Cut(subj, ".")
	return first == "$JS" || first == "$SYS" || first == "$SRV" || first == "$DOTBUS" || traffic.IsInbox(subj)
}

// limit cuts a list to n, and returns how many it lost. The list is never nil.
func limit[T any](list []T, n int) ([]T, int) {
	kept := min(len(list), n)
	return append([]T{}, list[:kept]...), len(list) - kept
}
