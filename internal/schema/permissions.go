package schema

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Grant is the least that one service needs.
type Grant struct {
	Service   string   `json:"service"`
	Publish   []string `json:"publish"`
	Subscribe []string `json:"subscribe"`
	Responds  bool     `json:"allow_responses,omitempty"`
	Inbox     string   `json:"inbox_prefix,omitempty"` // that its client must use, if it makes requests
}

// ConsumerGrants are the subjects by which a client finds a pull consumer, pulls and acknowledges.
func ConsumerGrants(stream, consumer string) []string {
	name := stream + "." + consumer
	return []string{"$JS.API.CONSUMER.INFO." + name, "$JS.API.CONSUMER.MSG.NEXT." + name, "$JS.ACK." + name + ".>"}
}

// Grants returns, by service, what it needs under all of the schemas at once.
//
// Whoever may subscribe to an inbox sees the replies sent there, so each service gets an
// inbox prefix of its own, unless sharedInbox asks for the clients' default one.
func Grants(sharedInbox bool, schemas ...*Schema) []Grant {
	grants := map[string]*Grant{}
	of := func(service Text, needsInbox bool) *Grant {
		g := grants[service.Value]
		if g == nil {
			g = &Grant{Service: service.Value}
			grants[g.Service] = g
		}
		if needsInbox && g.Inbox == "" {
			if g.Inbox = inboxPrefix; !sharedInbox {
				g.Inbox += "_" + g.Service
			}
			g.Subscribe = append(g.Subscribe, g.Inbox+".>")
		}
		return g
	}
	for _, s := range schemas {
		var stored []string
		for _, stream := range s.Streams {
			stored = append(stored, patterns(values(stream.Subjects))...)
			for _, c := range stream.Consumers {
				if !c.Service.IsZero() {
					g := of(c.Service, true)
					g.Publish = append(g.Publish, ConsumerGrants(stream.Name.Value, c.Name.Value)...)
				}
			}
		}
		for _, sub := range s.Subjects {
			pattern := Pattern(sub.Name.Value)
			for _, service := range sub.Publishers {
				g := of(service, sub.Request || overlapsAny(stored, pattern))
				g.Publish = append(g.Publish, pattern)
			}
			for _, service := range sub.Subscribers {
				g := of(service, false)
				g.Subscribe, g.Responds = append(g.Subscribe, pattern), g.Responds || sub.Request
			}
		}
		for _, sub := range s.Subscriptions {
			for _, service := range sub.Subscribers {
				g := of(service, false)
				g.Subscribe = append(g.Subscribe, Pattern(sub.Pattern.Value))
			}
		}
	}
	out := make([]Grant, 0, len(grants))
	for _, service := range slices.Sorted(maps.Keys(grants)) {
		g := *grants[service]
		g.Publish, g.Subscribe = sortedSet(g.Publish), sortedSet(g.Subscribe)
		out = append(out, g)
	}
	return out
}

func sortedSet(list []string) []string {
	return append([]string{}, slices.Compact(slices.Sorted(slices.Values(list)))...)
}

var notInVariable = regexp.MustCompile(`[^A-Za-z0-9]`)

// PasswordVariable names the environment variable that holds a service's password.
func PasswordVariable(service string) string {
	return strings.ToUpper(notInVariable.ReplaceAllString(service, "_")) + "_PASSWORD"
}

// quote writes s as a string of the server's config syntax, which has only byte escapes.
func quote(s string) string {
	out := []byte{'"'}
	for _, c := range []byte(s) {
		if c < ' ' || c > '~' || c == '"' || c == '\\' {
			out = fmt.Appendf(out, `\x%02x`, c)
		} else {
			out = append(out, c)
		}
	}
	return string(append(out, '"'))
}

func quoteAll(list []string) string {
	quoted := make([]string, len(list))
	for i, s := range list {
		quoted[i] = quote(s)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// UsersConfig writes grants as a users list, to be included in an account or an
// authorization block. Each password comes from an environment variable.
func UsersConfig(grants []Grant) string {
	var b strings.Builder
	b.WriteString("users: [\n")
	for _, g := range grants {
		if g.Inbox != "" && g.Inbox != inboxPrefix {
			fmt.Fprintf(&b, "  # Its client must use the inbox prefix %s.\n", g.Inbox)
		}
		fmt.Fprintf(&b, "  {user: %s, password: $%s, permissions: {\n", quote(g.Service), PasswordVariable(g.Service))
		fmt.Fprintf(&b, "    publish: {allow: %s}\n    subscribe: {allow: %s}\n", quoteAll(g.Publish), quoteAll(g.Subscribe))
		if g.Responds {
			b.WriteString("    allow_responses: true\n")
		}
		b.WriteString("  }}\n")
	}
	return b.String() + "]\n"
}
