package schema

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/subject"
)

// checkUsers holds each user's rights against what it does. It asks the server's own
// permission code, with a subject that stands for each template.
func (l *linter) checkUsers() {
	if len(l.Users) == 0 {
		return
	}
	usesOf, owned := map[string][]Use{}, []Use(nil)
	for _, u := range l.Uses {
		if u.Role != Store && subject.ValidPattern(u.Subject) {
			usesOf[u.Who] = append(usesOf[u.Who], u)
		}
		if u.Owner != "" && u.Role.sends() {
			owned = append(owned, u)
		}
	}
	for _, user := range l.Users {
		policy, err := auth.Compile(user.Permissions)
		if err != nil {
			continue // loading the config has reported it
		}
		gap := func(about, format string, args ...any) {
			l.report(Use{Subject: about, Place: user.Place}, "permission-gap", Warning, "", "user %s "+format, append([]any{user.Name}, args...)...)
		}
		mayPublish := func(template string) bool { return policy.Publish([]byte(example(template))).Allowed }
		needsInbox := slices.ContainsFunc(publishRules(user.Permissions), func(rule string) bool { return strings.HasPrefix(rule, "$JS.") })
		var sends []string
		for _, u := range usesOf[user.Name] {
			if u.Role == Subscribe && !maySubscribe(user.Permissions, policy, Pattern(u.Subject)) {
				gap(u.Subject, "subscribes to it, and may not")
			} else if u.Role.sends() && !mayPublish(u.Subject) {
				gap(u.Subject, "publishes it, and may not")
			}
			if u.Role.sends() {
				sends = append(sends, firstToken(Pattern(u.Subject)))
			}
			needsInbox = needsInbox || u.Role == Request
		}
		for _, r := range l.Readers {
			if r.Who != user.Name {
				continue
			}
			needsInbox = true
			for _, grant := range ConsumerGrants(r.Stream, r.Consumer) {
				if !mayPublish(grant) {
					gap(grant, "reads through consumer %s, and may not publish this", r.Consumer)
				}
			}
		}
		if needsInbox && !hasInbox(user.Permissions) {
			gap(inboxPrefix+".>", "makes requests, and may subscribe to no inbox for the replies")
		}
		if len(usesOf[user.Name]) == 0 {
			continue // not a service of this design; an operator, perhaps
		}
		for _, u := range owned {
			if name := firstToken(Pattern(u.Subject)); !slices.Contains(sends, name) && mayPublish(u.Subject) {
				gap(name+".>", "may publish in this namespace, which belongs to %s and which it does not use", u.Owner)
			}
		}
	}
}

// example returns one subject that a template or pattern stands for.
func example(template string) string {
	parts := tokens(Pattern(template))
	for i, token := range parts {
		if isWildcard(token) {
			parts[i] = "x"
		}
	}
	return strings.Join(parts, ".")
}

func publishRules(p *auth.Permissions) []string {
	if p == nil || p.Publish == nil {
		return nil
	}
	return p.Publish.Allow
}

func subscribeRules(p *auth.Permissions) []string {
	if p == nil || p.Subscribe == nil {
		return nil
	}
	return p.Subscribe.Allow
}

// maySubscribe reports whether the user may, alone or in any queue group that its rules name.
func maySubscribe(p *auth.Permissions, policy *auth.Policy, pattern string) bool {
	queues := []string{""}
	for _, rule := range subscribeRules(p) {
		if _, queue, named := strings.Cut(rule, " "); named {
			queues = append(queues, example(strings.TrimSpace(queue)))
		}
	}
	return slices.ContainsFunc(queues, func(queue string) bool { return policy.Subscribe(pattern, queue).Allowed })
}

func hasInbox(p *auth.Permissions) bool {
	if p == nil || p.Subscribe == nil || !p.Subscribe.HasAllow {
		return true
	}
	return slices.ContainsFunc(p.Subscribe.Allow, func(rule string) bool {
		return firstToken(rule) == "*" || strings.Contains(strings.ToLower(rule), "inbox")
	})
}
