package auth

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/dotbus/dotbus/internal/subject"
)

// Policy is a user's compiled [Permissions]. It is immutable, and a nil Policy
// allows everything.
type Policy struct {
	publish, subscribe ruleSet
	responses          *Responses
	encoded            []byte
}

var unrestricted = Policy{subscribe: ruleSet{action: Subscribing}}

// Compile checks permissions and prepares them for use. Nil gives nil.
func Compile(permissions *Permissions) (*Policy, error) {
	if permissions == nil {
		return nil, nil //nolint:nilnil // a nil Policy is usable
	}
	encoded, err := json.Marshal(permissions)
	if err != nil {
		return nil, err
	}
	p, publish := &Policy{encoded: encoded}, permissions.Publish
	if r := permissions.Responses; r != nil {
		p.responses = &Responses{Max: cmp.Or(r.Max, 1), Expires: cmp.Or(r.Expires, defaultResponseTime)}
		if publish != nil && slices.Contains(publish.Deny, ">") {
			// Beside allow_responses, this is how people write "and nothing else".
			publish = &Rules{Deny: slices.DeleteFunc(slices.Clone(publish.Deny), func(s string) bool { return s == ">" })}
		}
	}
	if err := cmp.Or(p.publish.compile(Publishing, publish), p.subscribe.compile(Subscribing, permissions.Subscribe)); err != nil {
		return nil, err
	}
	switch {
	case p.responses != nil && !publish.restricts():
		p.publish.unlisted = RepliesOnly
	case publish == nil && permissions.Subscribe.restricts():
		p.publish.unlisted = ReadOnly
	}
	return p, nil
}

func (p *Policy) orUnrestricted() *Policy { return cmp.Or(p, &unrestricted) }

// Publish says whether the user may publish to a subject. If not, and no deny
// rule is the reason, the message may still be an answer: see [Replies].
//
// Some API subjects end in a filter. One with a wildcard is judged as a
// pattern, or a grant of "*" would let ">" through.
func (p *Policy) Publish(subj []byte) Verdict {
	if p == nil {
		return Verdict{Allowed: true}
	}
	if subject.HasWildcard(subj) {
		return p.Write(string(subj))
	}
	return p.publish.judgeSubject(subj, "")
}

// Subscribe says whether the user may subscribe to a pattern, in a queue group
// or, for "", in none. One allow rule must contain the whole pattern. A deny
// rule refuses it only by containing it too: if it merely overlaps, the
// subscription stands and [Policy.Filters] is true.
func (p *Policy) Subscribe(pattern, queue string) Verdict {
	return p.orUnrestricted().subscribe.judgePattern(pattern, queue, subject.Contains)
}

// Filters reports whether an accepted subscription can match subjects that the
// user may not have, so that each message must pass [Policy.Receive].
func (p *Policy) Filters(pattern, queue string) bool {
	return p != nil && slices.ContainsFunc(p.subscribe.rules, func(r *rule) bool {
		applies := r.appliesTo(queue)
		return (r.deny && applies || !r.deny && !applies && queue != "") && subject.Overlaps(r.pattern, pattern)
	})
}

// Receive says whether the user may be sent a message on a subject.
func (p *Policy) Receive(subj []byte, queue string) Verdict {
	return p.orUnrestricted().subscribe.judgeSubject(subj, queue)
}

// Read says whether the user may have every message that matches a filter,
// outside any queue group. The verdict is [Verdict.Denied] if a deny rule so
// much as overlaps the filter, whatever the allow list says.
func (p *Policy) Read(filter string) Verdict {
	return p.orUnrestricted().subscribe.judgePattern(filter, "", subject.Overlaps)
}

// Write is [Policy.Read] for publishing to every subject that matches a pattern.
func (p *Policy) Write(pattern string) Verdict {
	return p.orUnrestricted().publish.judgePattern(pattern, "", subject.Overlaps)
}

// PublishGrants returns the patterns of the publish allow list.
func (p *Policy) PublishGrants() []string {
	var patterns []string
	for _, r := range p.orUnrestricted().publish.rules {
		if !r.deny {
			patterns = append(patterns, r.pattern)
		}
	}
	return patterns
}

// Encoded returns the policy in a form that another node can decode, or nil for nil.
// The caller must not change it.
func (p *Policy) Encoded() []byte {
	if p == nil {
		return nil
	}
	return p.encoded
}

// DecodePolicy returns the policy whose [Policy.Encoded] is text.
func DecodePolicy(text []byte) (*Policy, error) {
	var permissions Permissions
	if err := json.Unmarshal(text, &permissions); err != nil {
		return nil, err
	}
	return Compile(&permissions)
}
