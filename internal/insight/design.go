package insight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/traffic"
)

// Design returns the subject design that the traffic shows. It tells requests from
// publishes to a stream only if the topology was asked for with System.
func (t *Topology) Design() *schema.Design {
	return t.design(func(c Client) string { return cmp.Or(c.Name, c.User) })
}

func (t *Topology) design(who func(Client) string) *schema.Design {
	var (
		d         = new(schema.Design)
		isRequest = t.requests()
		seen      = map[schema.Use]bool{}
		readers   = map[[2]string]bool{}
	)
	use := func(subj string, role schema.Role, who string) {
		if u := (schema.Use{Subject: subj, Role: role, Who: who}); !seen[u] && !isSystem(subj) {
			seen[u], d.Uses = true, append(d.Uses, u)
		}
	}
	receive := func(r Receiver) {
		if r.Kind == KindStream {
			use(r.Pattern, schema.Store, r.Name)
		} else if r.Kind != KindAccount {
			use(r.Pattern, schema.Subscribe, who(r.Client))
		}
		for _, c := range r.Consumers {
			if key := [2]string{r.Name, c.Name}; !readers[key] && r.StoredAs == "" {
				reader := schema.Reader{Stream: r.Name, Consumer: c.Name, Filters: c.Filters}
				if len(c.Workers) > 0 {
					reader.Who = who(c.Workers[0])
				}
				readers[key], d.Readers = true, append(d.Readers, reader)
			}
		}
	}
	for _, sub := range t.Subjects {
		role := schema.Publish
		if isRequest[sub.Subject] {
			role = schema.Request
		}
		for _, p := range sub.Publishers {
			if p.Msgs > p.Denied && !isCutShort(sub.Subject) {
				use(sub.Subject, role, who(p.Client))
			}
		}
		for _, r := range sub.Receivers {
			receive(r)
		}
	}
	for _, r := range t.Idle {
		receive(r)
	}
	return d
}

// requests returns the subjects on which callers wait for a subscriber's answer. A publish
// to a stream has a reply subject too, so a stored subject counts only if it has a
// subscriber that sends answers, and gets no other requests that would account for them.
func (t *Topology) requests() map[string]bool {
	isRequest, unexplained := map[string]bool{}, map[Client]bool{}
	for _, sub := range t.Subjects {
		for _, p := range sub.Publishers {
			unexplained[p.Client] = unexplained[p.Client] || sub.Subject == traffic.Inboxes
		}
	}
	for _, sub := range t.Subjects {
		if sub.Request && !slices.ContainsFunc(sub.Receivers, func(r Receiver) bool { return r.Kind == KindStream }) {
			isRequest[sub.Subject] = true
			for _, r := range sub.Receivers {
				delete(unexplained, r.Client)
			}
		}
	}
	for _, sub := range t.Subjects {
		if sub.Request && slices.ContainsFunc(sub.Receivers, func(r Receiver) bool { return r.Kind != KindStream && unexplained[r.Client] }) {
			isRequest[sub.Subject] = true
		}
	}
	return isRequest
}

// isCutShort reports whether a shape stands for subjects of any length.
func isCutShort(shape string) bool {
	return shape == ">" || strings.HasSuffix(shape, ".>")
}

const manySubs = "many-subs"

// notOnShapes are the rules that would misjudge a topology, where subscriptions are folded
// and a stream's subjects may be narrowed or hidden. The server itself refuses streams that
// overlap, and diagnoses a filter that cannot match.
var notOnShapes = []string{manySubs, "stream-overlap", "dead-filter"}

// lint holds the traffic to the rules of subject design. Most judge the folded subjects.
func (x *exam) lint(users []auth.User) {
	top := x.topology(MaxLimit, func(string) bool { return true })
	d, examples := top.Design(), map[string]string{}
	for _, sub := range top.Subjects {
		examples[sub.Subject] = sub.Example
	}
	findings := slices.Concat(schema.Lint(d, notOnShapes), lintExamples(d, examples), x.lintUsers(top, users))
	for _, p := range x.parts {
		for _, h := range p.Health.Hoards {
			if x.owns(h.User) {
				findings = append(findings, h.Finding)
			}
		}
	}
	seen := map[[3]string]bool{}
	for _, f := range findings {
		key := [3]string{f.Rule, f.Subject, f.Reason}
		if judgesTokens(f.Rule) {
			key[2] = ""
		}
		if !seen[key] {
			seen[key] = true
			x.add(Finding{Subject: f.Subject, Example: examples[f.Subject]}, Level(f.Level), f.Rule, int64(f.Count), f.Subject+": "+f.Reason+".", fixOf(f))
		}
	}
}

func fixOf(f schema.Finding) string {
	switch {
	case f.Rule == "permission-gap":
		return "Let the user subscribe to its inbox. 'dotbus schema permissions' writes blocks that work."
	case f.Better == "":
		return fmt.Sprintf("Change the design as the rule says or, if it is meant to be so, leave the rule out with --off %s.", f.Rule)
	case f.Rule == manySubs || f.Rule == "catch-all" || f.Rule == "foreign-wildcard":
		return fmt.Sprintf("Subscribe to %s.", f.Better)
	}
	return fmt.Sprintf("Use %s. 'dotbus schema diff' plans a move that loses nothing.", f.Better)
}

// judgesTokens reports whether a rule looks at what a token holds, which folding takes away.
func judgesTokens(rule string) bool { return rule == "request-id" || rule == "payload-data" }

func lintExamples(d *schema.Design, examples map[string]string) (found []schema.Finding) {
	var raw schema.Design
	shapes := map[string]string{}
	for _, u := range d.Uses {
		if example := examples[u.Subject]; (u.Role == schema.Publish || u.Role == schema.Request) && example != "" && example != u.Subject {
			shapes[example], u.Subject = u.Subject, example
			raw.Uses = append(raw.Uses, u)
		}
	}
	for _, f := range schema.Lint(&raw, slices.DeleteFunc(slices.Clone(schema.Rules), judgesTokens)) {
		f.Subject = cmp.Or(shapes[f.Subject], f.Subject)
		found = append(found, f)
	}
	return found
}

// lintUsers finds users whose requests can never be answered. Other gaps in permissions
// show as denied messages.
func (x *exam) lintUsers(top *Topology, users []auth.User) []schema.Finding {
	d := top.design(func(c Client) string { return c.User })
	for _, u := range users {
		if name := cmp.Or(u.NKey, u.Name); cmp.Or(u.Account, config.GlobalAccount) == x.account.Name() && x.owns(name) {
			d.Users = append(d.Users, schema.User{Name: name, Permissions: u.Permissions})
		}
	}
	others := slices.DeleteFunc(slices.Clone(schema.Rules), func(rule string) bool { return rule == "permission-gap" })
	return slices.DeleteFunc(schema.Lint(d, others), func(f schema.Finding) bool { return f.Subject != traffic.Inboxes })
}
