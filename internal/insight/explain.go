package insight

import (
	"cmp"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/wire"
)

func (s *Service) explain(from *broker.Origin, r ExplainRequest) (*Explanation, error) {
	v, err := s.viewerOf(from, r.Account)
	if err != nil {
		return nil, err
	}
	user, policy := v.user, v.policy
	if r.User != "" && r.User != v.user {
		if v.policy != nil {
			return nil, refuse(http.StatusForbidden, "only a user with no permissions block may ask about another user")
		}
		user = r.User
		if policy, err = v.impersonate(s.broker, s.options.Load(), r); err != nil {
			return nil, err
		}
	}
	e, hops, err := v.trace(r.Subject, user, policy)
	if err != nil {
		return nil, err
	}
	q := &question{Account: v.account.Name()}
	for _, h := range hops {
		q.Places = append(q.Places, place{h.Account.Name(), h.Subject})
	}
	var parts []*part
	parts, e.Heading = s.gather(q)
	streams := streamsOf(parts)
	s.findWorkers(q.Account, parts, &streams)
	for i, h := range hops {
		if !h.Mapped && h.Refusal == "" {
			v.addAudience(e, i, h, parts, streams)
		}
	}
	e.conclude(v, hops, true)
	return e, nil
}

// ExplainConfig explains a subject by a configuration alone, on a broker that has no clients.
func ExplainConfig(opts *config.Options, r ExplainRequest) (*Explanation, error) {
	br, err := broker.New(opts, wire.Info{}, slog.New(slog.DiscardHandler))
	if err != nil {
		return nil, err
	}
	defer br.Stop()
	v := viewer{account: br.Account(cmp.Or(r.Account, config.GlobalAccount)), operator: true}
	if v.account == nil {
		return nil, refuse(http.StatusNotFound, "there is no account %q", r.Account)
	}
	if r.User == "" && r.Account == "" {
		r.User = opts.NoAuthUser
	}
	var policy *auth.Policy
	if r.User != "" {
		if policy, err = v.impersonate(br, opts, r); err != nil {
			return nil, err
		}
	}
	e, hops, err := v.trace(r.Subject, r.User, policy)
	if err != nil {
		return nil, err
	}
	e.Heading = Heading{Account: v.account.Name(), Time: time.Now().UTC(), Nodes: []string{}}
	e.conclude(v, hops, false)
	return e, nil
}

// impersonate returns the permissions of the request's user. An operator who names no
// account is taken to that user's.
func (v *viewer) impersonate(br *broker.Broker, opts *config.Options, r ExplainRequest) (*auth.Policy, error) {
	for _, u := range opts.Users {
		a := br.Account(cmp.Or(u.Account, config.GlobalAccount))
		if (u.Name == r.User || u.NKey == r.User) && a != nil && (a == v.account || v.operator && r.Account == "") {
			v.account = a
			return auth.Compile(u.Permissions)
		}
	}
	if v.operator && r.Account == "" {
		return nil, refuse(http.StatusNotFound, "there is no user %q", r.User)
	}
	return nil, refuse(http.StatusNotFound, "there is no user %q in account %q", r.User, v.account.Name())
}

// trace asks the broker for the message's way, and makes a step of each hop.
func (v viewer) trace(subj, user string, policy *auth.Policy) (*Explanation, []broker.Hop, error) {
	if subj == "" || !wire.FieldSafe(subj) {
		return nil, nil, refuse(http.StatusBadRequest, "subject %q: %v", subj, cmp.Or(subject.CheckLiteral(subj), subject.ErrWhiteSpace))
	}
	e := &Explanation{Subject: subj, User: user}
	hops := v.account.Explain(policy, subj)
	for _, h := range hops {
		step := Step{From: h.From, Percent: h.Percent, Account: h.Account.Name(), Subject: h.Subject, Refusal: h.Refusal, Undeclared: h.Undeclared}
		switch {
		case h.Import != nil:
			if step.Via, step.Rule = ViaStream, h.Import.Subject; h.Import.Service {
				step.Via = ViaService
			}
		case h.Mapping != nil:
			if step.Via, step.Rule = ViaMapping, h.Mapping.Transform.Source()+" -> "+h.Mapping.Subject; h.Mapping.Copy {
				step.Via = ViaCopy
			}
		case h.From >= 0:
			step.Via = ViaNoMapping
		}
		if h.Verdict != nil {
			step.Permission = &Permission{h.Verdict.Allowed, h.Verdict.Rule, h.Verdict.String()}
		}
		e.Steps = append(e.Steps, step)
	}
	return e, hops, nil
}

// addAudience fills in who gets the message at step i, and who almost does.
func (v viewer) addAudience(e *Explanation, i int, h broker.Hop, parts []*part, streams streamSet) {
	var (
		receivers []Receiver
		near      []NearMiss
	)
	if h.Account != v.account {
		var there []*part
		for _, p := range parts {
			if i < len(p.Audiences) {
				there = append(there, &part{Node: p.Node, Streams: jetstream.Inspection{AccountReport: jetstream.AccountReport{StreamDetails: p.Audiences[i].Streams}}})
			}
		}
		streams = streamsOf(there)
	}
	for _, p := range parts {
		if i < len(p.Audiences) {
			receivers, near = append(receivers, p.Audiences[i].Receivers...), append(near, p.Audiences[i].NearMisses...)
		}
	}
	for _, r := range streams.all {
		if pattern := claim(r, h.Subject); pattern != "" {
			to, missed := v.throughStream(r, streams, pattern, h.Subject)
			receivers, near = append(receivers, to), append(near, missed...)
			continue
		}
		for _, pattern := range r.Config.Subjects {
			if reason := whyNot(pattern, h.Subject); reason != "" {
				near = append(near, NearMiss{Receiver: Receiver{Kind: KindStream, Client: Client{Name: r.Config.Name}, Pattern: pattern}, Reason: reason})
			}
		}
	}
	for j := range receivers {
		receivers[j] = v.narrowed(receivers[j], h.Subject)
	}
	step := &e.Steps[i]
	step.Heard = len(receivers) > 0
	step.Receivers, step.MoreReceivers = limit(mergeReceivers(receivers), maxPerSubject)
	if h.Account != v.account {
		return
	}
	for _, n := range near {
		same := func(have NearMiss) bool {
			return have.sameAs(n.Receiver) && have.Consumer == n.Consumer
		}
		if len(e.NearMisses) < maxNearMisses && v.seesReceiver(&n.Receiver) && !slices.ContainsFunc(e.NearMisses, same) {
			e.NearMisses = append(e.NearMisses, n)
		}
	}
}

// throughStream describes a stream that stores subj, and its consumers that almost get it.
func (v viewer) throughStream(r jetstream.StreamReport, set streamSet, pattern, subj string) (to Receiver, near []NearMiss) {
	to = Receiver{Kind: KindStream, Client: Client{Name: r.Config.Name}, Pattern: pattern}
	if t := storeTransform(r, subj); t != nil {
		if subj, _ = t.Apply(subj); v.mayCall("STREAM.INFO." + to.Name) {
			to.StoredAs = subj
		}
	}
	selects := func(filter string) bool { return subject.Match(filter, subj) }
	v.describeStream(&to, r, set, selects)
	for _, c := range r.Consumers {
		if filters := c.Config.Filters(); !slices.ContainsFunc(filters, selects) && v.seesConsumer(to.Name, c.Name) {
			for _, filter := range filters {
				if reason := whyNot(filter, subj); reason != "" {
					near = append(near, NearMiss{Receiver{Kind: KindStream, Client: to.Client, Pattern: filter}, c.Name, reason})
				}
			}
		}
	}
	return to, near
}

// conclude hides what the viewer may not see, and sums up the rest.
func (e *Explanation) conclude(v viewer, hops []broker.Hop, live bool) {
	var (
		refusal        string
		through, heard bool
		gets           []string
	)
	for i, step := range slices.Backward(e.Steps) { // a step comes after the one it is from
		if e.Steps[i].Heard && step.From >= 0 {
			e.Steps[step.From].Heard = true
		}
	}
	steps, at := []Step{}, make([]int, len(hops)) // at is where each step went, or -1
	for i, step := range e.Steps {
		h := hops[i]
		refusal, heard = cmp.Or(refusal, step.Refusal), heard || step.Heard
		through = through || step.Refusal == "" && !h.Mapped
		if at[i] = -1; h.From >= 0 {
			if step.From = at[h.From]; step.From < 0 || steps[step.From].Hidden {
				continue
			}
		}
		if h.Account != v.account && !v.operator {
			step = Step{From: step.From, Via: step.Via, Percent: step.Percent, Account: v.borderName(step.Account), Hidden: true, Heard: step.Heard}
		} else if h.Mapping != nil && h.Mapping.Copy && !v.seesWhoGets(h.Subject) {
			step = Step{From: step.From, Via: step.Via, Percent: step.Percent, Account: step.Account, Hidden: true, Heard: step.Heard}
		}
		if step.Hidden && step.Heard {
			gets = append(gets, "hidden receiver")
		}
		for j, r := range step.Receivers {
			if r.Kind != KindQueue || j == 0 || step.Receivers[j-1].Queue != r.Queue { // a group gets it once
				gets = append(gets, nouns[r.Kind])
			}
		}
		gets = append(gets, slices.Repeat([]string{"other receiver"}, step.MoreReceivers)...)
		at[i], steps = len(steps), append(steps, step)
	}
	e.Steps, e.NearMisses = steps, append([]NearMiss{}, e.NearMisses...)
	switch {
	case !through:
		e.Outcome, e.Summary = Denied, "The message would be refused: "+refusal+"."
	case !live:
		e.Outcome, e.Summary = Allowed, "The message would be let in. Who gets it depends on the subscribers and streams of the running server."
	case !heard:
		e.Outcome, e.Summary = Unheard, "Nobody would get the message: no subscriber or stream takes this subject."
	default:
		e.Outcome, e.Summary = Delivered, fmt.Sprintf("The message would reach %s.", tally(gets))
	}
	if through && refusal != "" {
		e.Summary += " On some of its ways it is refused."
	}
}

var nouns = map[Kind]string{KindSubscriber: "subscriber", KindQueue: "queue group", KindStream: "stream", KindServer: "server API"}

// tally writes "2 subscribers, 1 stream".
func tally(nouns []string) string {
	counts := map[string]int{}
	for _, noun := range nouns {
		counts[noun]++
	}
	slices.Sort(nouns)
	nouns = slices.Compact(nouns)
	for i, noun := range nouns {
		nouns[i] = counted(counts[noun], noun)
	}
	return strings.Join(nouns, ", ")
}
