package insight

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dotbus/dotbus/internal/auth"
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
		d       = new(schema.Design)
		answers = map[Client]bool{}
		seen    = map[schema.Use]bool{}
		readers = map[[2]string]bool{}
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
				readers[key], d.Readers = true, append(d.Readers, schema.Reader{Stream: r.Name, Consumer: c.Name, Filters: c.Filters})
			}
		}
	}
	for _, sub := range t.Subjects {
		for _, p := range sub.Publishers {
			answers[p.Client] = answers[p.Client] || sub.Subject == traffic.Inboxes
		}
	}
	for _, sub := range t.Subjects {
		// A publish to a stream has a reply subject too. A request is one that a subscriber answers.
		role := schema.Publish
		if sub.Request && slices.ContainsFunc(sub.Receivers, func(r Receiver) bool { return r.Kind != KindStream && answers[r.Client] }) {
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

// isCutShort reports whether a shape stands for subjects of any length.
func isCutShort(shape string) bool {
	return shape == ">" || len(shape) > 1 && shape[len(shape)-2:] == ".>"
}

// lint holds the traffic to the rules of subject design.
func (x *exam) lint(_ []auth.User, off []string) {
	top := x.topology(MaxLimit, func(string) bool { return true })
	// Some rules judge what a token holds, which folding has taken away.
	shapes := map[string]string{}
	d := top.Design()
	examples := map[string]string{}
	for _, sub := range top.Subjects {
		examples[sub.Subject] = sub.Example
	}
	var raw schema.Design
	for _, u := range d.Uses {
		if example := examples[u.Subject]; u.Role != schema.Subscribe && u.Role != schema.Store && example != "" && example != u.Subject {
			shapes[example], u.Subject = u.Subject, example
			raw.Uses = append(raw.Uses, u)
		}
	}
	findings := schema.Lint(d, off)
	for _, f := range schema.Lint(&raw, off) {
		f.Subject = cmp.Or(shapes[f.Subject], f.Subject)
		if (f.Rule == "request-id" || f.Rule == "payload-data") && !slices.ContainsFunc(findings, func(have schema.Finding) bool { return have.Rule == f.Rule && have.Subject == f.Subject }) {
			findings = append(findings, f)
		}
	}
	for _, f := range findings {
		fix := fmt.Sprintf("If it is meant to be so, leave the rule out with --off %s.", f.Rule)
		if f.Better != "" {
			fix = fmt.Sprintf("Use %s. 'dotbus schema diff' plans a move that loses nothing.", f.Better)
		}
		x.add(Finding{Subject: f.Subject, Example: examples[f.Subject]}, Level(f.Level), f.Rule, int64(f.Count), fmt.Sprintf("%s: %s.", f.Subject, f.Reason), fix)
	}
}
