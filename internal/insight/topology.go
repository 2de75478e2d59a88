package insight

import (
	"cmp"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

const (
	// DefaultLimit is the TopologyRequest.Limit of a request that sets none.
	DefaultLimit = 1000
	// MaxLimit is the largest TopologyRequest.Limit.
	MaxLimit = 20_000
	// maxPerSubject bounds the publishers, and the receivers, that are listed for one subject.
	maxPerSubject = 100
)

func (s *Service) topology(from *broker.Origin, r TopologyRequest) (*Topology, error) {
	v, err := s.viewerOf(from, r.Account)
	if err != nil {
		return nil, err
	}
	pattern := cmp.Or(r.Pattern, ">")
	if err := subject.CheckPattern(pattern); err != nil {
		return nil, refuse(http.StatusBadRequest, "pattern %q: %v", pattern, err)
	}
	if r.Limit < 0 || r.Limit > MaxLimit {
		return nil, refuse(http.StatusBadRequest, "the limit must be from 1 to %d", MaxLimit)
	}
	parts, heading := s.gather(&question{Account: v.account.Name(), Flows: true})
	system, comparable := r.System || isSystem(pattern), traffic.Comparable(pattern)
	all := newSurvey(v, parts, heading)
	s.findWorkers(v.account.Name(), parts, &all.streams)
	return all.topology(cmp.Or(r.Limit, DefaultLimit), func(shape string) bool {
		return (system || !isSystem(shape)) && (pattern == ">" || subject.Overlaps(comparable, traffic.Comparable(shape)))
	}), nil
}

// survey is the parts of all nodes put together for one viewer.
type survey struct {
	viewer
	heading  Heading
	subjects []*Subject // without their receivers
	streams  streamSet

	receivers []*taker
	index     subject.Index[*taker] // by the comparable form of the pattern
}

// taker is a receiver, whether or not the viewer may see it.
type taker struct {
	Receiver
	comparable string
	stream     jetstream.StreamReport
	busy       bool
}

func newSurvey(v viewer, parts []*part, heading Heading) *survey {
	s := &survey{viewer: v, heading: heading, streams: streamsOf(parts)}
	s.addFlows(parts)
	var receivers []Receiver
	for _, p := range parts {
		receivers = append(receivers, p.Receivers...)
	}
	for _, b := range v.account.Borders() {
		if b.From == v.account {
			receivers = append(receivers, Receiver{Kind: KindAccount, Client: Client{Name: v.borderName(b.To.Name())}, Pattern: b.Pattern})
		}
	}
	for _, r := range mergeReceivers(receivers) {
		s.addTaker(&taker{Receiver: r})
	}
	for _, r := range s.streams.all {
		for _, pattern := range r.Config.Subjects {
			s.addTaker(&taker{Receiver: Receiver{Kind: KindStream, Client: Client{Name: r.Config.Name}, Pattern: pattern}, stream: r})
		}
	}
	return s
}

func (s *survey) addTaker(t *taker) {
	t.comparable = traffic.Comparable(t.Pattern)
	s.receivers = append(s.receivers, t)
	s.index.Insert(t.comparable, t)
}

// addFlows folds the shapes once more, as the nodes learnt apart and over time where
// subjects are crowded. Shapes of denied messages teach nothing about the others.
func (s *survey) addFlows(parts []*part) {
	var (
		flows           []flow
		allowed, denied traffic.Folder
	)
	refold := func(f *flow) string {
		if f.Outcome == traffic.Denied {
			return denied.Refold(f.Shape)
		}
		return allowed.Refold(f.Shape)
	}
	for _, p := range parts {
		for _, f := range p.Flows {
			if s.seesFlow(&f) {
				refold(&f)
				flows = append(flows, f)
			}
		}
	}
	slices.SortFunc(flows, func(a, b flow) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User), cmp.Compare(a.Example, b.Example))
	})
	byShape := map[string]*Subject{}
	for _, f := range flows {
		shape := refold(&f)
		sub := byShape[shape]
		if sub == nil {
			sub = &Subject{Subject: shape}
			byShape[shape], s.subjects = sub, append(s.subjects, sub)
		}
		s.addFlow(sub, &f)
	}
}

// addFlow expects a publisher's flows to come together.
func (s *survey) addFlow(sub *Subject, f *flow) {
	who := Publisher{Client: Client{f.Name, f.User}, Imported: f.Imported}
	if f.Imported {
		who.Name = s.borderName(f.Name)
	}
	if n := len(sub.Publishers); n == 0 || sub.Publishers[n-1].Client != who.Client || sub.Publishers[n-1].Imported != who.Imported {
		sub.Publishers = append(sub.Publishers, who)
	}
	sub.Publishers[len(sub.Publishers)-1].add(f, s.heading.Time)
	if f.Example != "" && (sub.Example == "" || f.Outcome == traffic.Unheard) {
		sub.Example = f.Example
	}
	sub.add(f, s.heading.Time)
	sub.Request = sub.Request || f.Request
	for _, to := range f.MappedTo {
		if len(sub.MappedTo) < maxPerSubject && !slices.Contains(sub.MappedTo, to) && s.seesWhoGets(to) {
			sub.MappedTo = append(sub.MappedTo, to)
		}
	}
}

func (t *Traffic) add(f *flow, now time.Time) {
	t.Msgs, t.Bytes, t.Rate, t.ByteRate = t.Msgs+f.Msgs, t.Bytes+f.Bytes, t.Rate+f.Rate, t.ByteRate+f.ByteRate
	last := &t.LastHeard
	switch f.Outcome {
	case traffic.Heard:
	case traffic.Unheard:
		t.Unheard, last = t.Unheard+f.Msgs, &t.LastUnheard
	case traffic.Denied:
		t.Denied, last = t.Denied+f.Msgs, &t.LastDenied
	}
	if at := now.Add(-f.Idle); at.After(*last) {
		*last = at
	}
}

// takersOf returns the receivers that a shape's subjects may reach.
func (s *survey) takersOf(shape string) (takers []*taker) {
	comparable := traffic.Comparable(shape)
	if !subject.HasWildcard(comparable) {
		return s.index.MatchString(nil, comparable)
	}
	for _, t := range s.receivers {
		if subject.Overlaps(t.comparable, comparable) {
			takers = append(takers, t)
		}
	}
	return takers
}

func (sub *Subject) destinations() []string {
	if len(sub.MappedTo) > 0 {
		return sub.MappedTo
	}
	return []string{sub.Subject}
}

// connect marks the subject's receivers as busy and, if it is to be listed, fills them in.
func (s *survey) connect(sub *Subject, listed bool) {
	for _, shape := range sub.destinations() {
		if !s.seesWhoGets(shape) {
			continue
		}
		for _, t := range s.takersOf(shape) {
			if t.busy = t.busy || sub.Msgs > sub.Denied; listed {
				sub.Receivers = append(sub.Receivers, s.describe(t, shape))
			}
		}
	}
	slices.SortFunc(sub.Receivers, compareReceivers)
	sub.Receivers = slices.CompactFunc(sub.Receivers, Receiver.sameAs)
	sub.Receivers, sub.MoreReceivers = limit(sub.Receivers, maxPerSubject)
	slices.SortStableFunc(sub.Publishers, func(a, b Publisher) int { return compareInterest(&a.Traffic, &b.Traffic) })
	sub.Publishers, sub.MorePublishers = limit(sub.Publishers, maxPerSubject)
	slices.SortFunc(sub.Publishers, func(a, b Publisher) int { return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.User, b.User)) })
}

func (s *survey) describe(t *taker, shape string) Receiver {
	r := s.narrowed(t.Receiver, shape)
	if t.Kind == KindStream {
		stored := transformShape(storeTransform(t.stream, shape), shape)
		if stored != shape && s.mayCall("STREAM.INFO."+t.Name) {
			r.StoredAs = stored
		}
		stored = traffic.Comparable(stored)
		s.describeStream(&r, t.stream, s.streams, func(filter string) bool { return subject.Overlaps(traffic.Comparable(filter), stored) })
	}
	return r
}

// compareInterest puts trouble first, and then what is busiest.
func compareInterest(a, b *Traffic) int {
	return cmp.Or(cmp.Compare(min(1, b.Unheard+b.Denied), min(1, a.Unheard+a.Denied)), cmp.Compare(b.Rate, a.Rate), cmp.Compare(b.Msgs, a.Msgs))
}

// maxTopologyBytes is about where a topology stops listing. Counts alone do not bound
// it, since clients choose their names and every subject repeats those of its receivers.
const maxTopologyBytes = 16 << 20

func encodedSize[T Subject | Receiver](item *T) int {
	text, _ := json.Marshal(item) // what cannot be encoded fails the whole reply
	return len(text)
}

func (s *survey) topology(most int, wanted func(shape string) bool) *Topology {
	top, room := &Topology{Heading: s.heading, Subjects: []Subject{}}, maxTopologyBytes
	slices.SortFunc(s.subjects, func(a, b *Subject) int {
		return cmp.Or(compareInterest(&a.Traffic, &b.Traffic), cmp.Compare(a.Subject, b.Subject))
	})
	for _, sub := range s.subjects {
		if !wanted(sub.Subject) && !slices.ContainsFunc(sub.MappedTo, wanted) {
			continue
		}
		listed := len(top.Subjects) < most && room > 0
		if s.connect(sub, listed); listed {
			top.Subjects, room = append(top.Subjects, *sub), room-encodedSize(sub)
		} else {
			top.MoreSubjects++
		}
	}
	slices.SortFunc(top.Subjects, func(a, b Subject) int { return cmp.Compare(a.Subject, b.Subject) })
	top.Idle = []Receiver{}
	for _, t := range s.receivers {
		switch {
		case t.busy || !wanted(t.Pattern) || !s.seesReceiver(&t.Receiver):
		case len(top.Idle) == most || room <= 0:
			top.MoreIdle++
		default:
			idle := s.describe(t, t.Pattern)
			top.Idle, room = append(top.Idle, idle), room-encodedSize(&idle)
		}
	}
	return top
}
