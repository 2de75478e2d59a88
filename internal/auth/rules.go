package auth

import (
	"fmt"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// rule is one entry of an allow or deny list.
type rule struct {
	text    string
	pattern string
	queue   string // a pattern of queue groups; empty if the rule names none
	deny    bool
	rank    int // position in its ruleSet; the first that applies is the one named
}

// appliesTo reports whether the rule speaks of subscriptions in this queue
// group, or for "" of those in none.
func (r *rule) appliesTo(queue string) bool {
	return r.queue == "" || queue != "" && subject.Match(r.queue, queue)
}

func parseRule(text string, action Action) (*rule, error) {
	fields := strings.Fields(text)
	r := &rule{text: text}
	switch {
	case len(fields) == 2 && action == Subscribing:
		r.pattern, r.queue = fields[0], fields[1]
	case len(fields) == 1:
		r.pattern = fields[0]
	default:
		r.pattern = text
	}
	err := subject.CheckPattern(r.pattern)
	if err == nil && r.queue != "" {
		err = subject.CheckPattern(r.queue)
	}
	if err != nil {
		return nil, fmt.Errorf("%s rule %q: %w", action, text, err)
	}
	return r, nil
}

// ruleSet is the rules of one action.
type ruleSet struct {
	action   Action
	rules    []*rule
	index    subject.Index[*rule]
	unlisted Cause // the verdict where no rule applies
}

func (s *ruleSet) compile(action Action, rules *Rules) error {
	s.action = action
	if rules == nil {
		return nil
	}
	if rules.restricts() {
		s.unlisted = NotListed
	}
	for i, list := range [][]string{rules.Allow, rules.Deny} {
		for _, text := range list {
			r, err := parseRule(text, action)
			if err != nil {
				return err
			}
			r.deny, r.rank = i == 1, len(s.rules)
			s.rules = append(s.rules, r)
			s.index.Insert(r.pattern, r)
		}
	}
	return nil
}

func (r *Rules) restricts() bool { return r != nil && (r.HasAllow || len(r.Allow) > 0) }

// judgeSubject decides for one literal subject.
func (s *ruleSet) judgeSubject(subj []byte, queue string) Verdict {
	var room [8]*rule
	return s.decide(s.index.Match(room[:0], subj), queue)
}

// judgePattern decides for a pattern. An allow rule counts if it contains the
// pattern; a deny rule, if it stands to it in the given relation.
func (s *ruleSet) judgePattern(pattern, queue string, denies func(rule, pattern string) bool) Verdict {
	var found []*rule
	for _, r := range s.rules {
		if r.deny && denies(r.pattern, pattern) || !r.deny && subject.Contains(r.pattern, pattern) {
			found = append(found, r)
		}
	}
	return s.decide(found, queue)
}

// decide weighs the rules whose pattern fits. A deny wins over everything. If
// allow rules name queue groups, those are the only groups that may be joined;
// otherwise a plain allow rule admits any.
func (s *ruleSet) decide(found []*rule, queue string) Verdict {
	var deny, ownQueue, otherQueue, plain *rule
	for _, r := range found {
		switch applies := r.appliesTo(queue); {
		case r.deny && applies:
			deny = earlier(deny, r)
		case r.deny:
		case r.queue == "":
			plain = earlier(plain, r)
		case applies:
			ownQueue = earlier(ownQueue, r)
		case queue != "":
			otherQueue = earlier(otherQueue, r)
		}
	}
	v := Verdict{Action: s.action, Cause: s.unlisted}
	switch {
	case deny != nil:
		v.Cause, v.Rule = DenyRule, deny.text
	case ownQueue != nil:
		v.Cause, v.Rule = AllowRule, ownQueue.text
	case otherQueue != nil:
		v.Cause, v.Rule = WrongQueue, otherQueue.text
	case plain != nil:
		v.Cause, v.Rule = AllowRule, plain.text
	}
	v.Allowed = v.Cause == AllowRule || v.Cause == Unrestricted
	return v
}

func earlier(a, b *rule) *rule {
	if a != nil && a.rank < b.rank {
		return a
	}
	return b
}
