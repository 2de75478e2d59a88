package translate

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/schema"
)

// everything are the usual ways to write a regular expression that any name matches.
var everything = regexp.MustCompile(`^(\^?\(?\.[*+]\)?\$?|\.)$`)

func (v *vhost) translateUsers() {
	admin := false
	for i, p := range v.permissions {
		if slices.ContainsFunc(v.permissions[i+1:], func(later definitions.Permission) bool { return later.User == p.User }) {
			continue // as an import would overwrite it
		}
		u := v.translateUser(p)
		v.Users, admin = append(v.Users, u), admin || slices.Equal(u.Publish, []string{">"})
	}
	for _, p := range v.topicPermissions {
		if !slices.ContainsFunc(v.permissions, func(general definitions.Permission) bool { return general.User == p.User }) {
			v.mention("topic permission", p.User, plan.Exact, "Its user has no permissions in this vhost, so it decides nothing.")
		}
	}
	if !admin && len(v.Streams) > 0 {
		v.Users = append(v.Users, plan.User{
			Name: v.logins.claim("migrate@"+v.Account, schema.PasswordVariable), Publish: []string{">"}, Subscribe: []string{">"},
			Notes: []plan.Note{note(plan.Approximate, "It is added for 'migrate apply' and the bridge, since no user may do everything here. Remove it after the move.")},
		})
	}
}

func (v *vhost) translateUser(p definitions.Permission) plan.User {
	var n notes
	name := p.User
	if slices.ContainsFunc(v.defs.Permissions, func(other definitions.Permission) bool { return other.User == p.User && v.vhost(other.Vhost) != v }) {
		name += "@" + v.Account
		n.approximate("A login leads to one account, so the user has one for each of its vhosts.")
	}
	u := plan.User{Name: v.logins.claim(name, schema.PasswordVariable)}
	if u.Name != name {
		n.approximate("It is numbered, since %s would share the variable for its password with another user.", name)
	}
	v.noteLogin(p.User, &n)
	topics := map[string]definitions.Permission{}
	for _, t := range v.topicPermissions {
		if x := v.exchanges.byName[t.Exchange]; t.User != p.User || everything.MatchString(t.Write) && everything.MatchString(t.Read) {
			continue
		} else if x != nil && x.Type == plan.Topic || t.Exchange == "amq.topic" {
			topics[t.Exchange] = t
		} else if x == nil {
			n.approximate("Its topic permission on %q is left out, since that exchange is not defined. If a service declares it, define it and plan again.", t.Exchange)
		} else {
			n.exact("Its topic permission on %q decides nothing, since that is no topic exchange.", t.Exchange)
		}
	}
	if len(topics) == 0 && everything.MatchString(p.Configure) && everything.MatchString(p.Write) && everything.MatchString(p.Read) {
		u.Publish, u.Subscribe = []string{">"}, []string{">"}
	} else {
		v.expand(p, topics, &u, &n)
	}
	u.Notes = n
	return u
}

func (v *vhost) noteLogin(name string, n *notes) {
	i := slices.IndexFunc(v.defs.Users, func(u definitions.User) bool { return u.Name == name })
	if i < 0 {
		n.approximate("It has permissions and is not among the users. It gets a login with a password.")
		return
	}
	if tags := v.defs.Users[i].Tags; len(tags) > 0 {
		n.exact("Tags are for RabbitMQ's management pages, and are left out. To monitor, log in to the system account.")
	}
	if len(v.defs.Users[i].Limits) > 0 {
		n.untranslatable("A user has no limits of its own. Set max_connections on the account.")
	}
	if name == "guest" {
		n.approximate("RabbitMQ lets guest in only from its own machine, unless told otherwise. This login works from anywhere, so give it a real password or remove it.")
	}
}

// expand grants what the regular expressions admit among the names that exist.
func (v *vhost) expand(p definitions.Permission, topics map[string]definitions.Permission, u *plan.User, n *notes) {
	admits := func(right, pattern string) func(string) bool {
		return v.matcher(p.Place, right+" permission of "+p.User, cmp.Or(pattern, "^$")) // an empty one admits nothing
	}
	configures, writes, reads := admits("configure", p.Configure), admits("write", p.Write), admits("read", p.Read)
	keys := func(exchange, right string, of func(definitions.Permission) string) (subjects []string) {
		t, limited := topics[exchange]
		if !limited {
			return naming.All(exchange)
		}
		pattern := strings.NewReplacer("{username}", regexp.QuoteMeta(p.User), "{vhost}", regexp.QuoteMeta(v.Name)).Replace(of(t))
		patterns, ok := keyPatterns(pattern)
		if !ok {
			n.untranslatable("Its topic permission to %s %q on %s is not made of whole words, so it grants nothing there. List the subjects by hand.", right, of(t), exchange)
		}
		for _, k := range patterns {
			subjects = append(subjects, under(naming.Exchange(exchange), k))
		}
		return subjects
	}
	var exchanges []string
	for _, x := range v.exchanges.list {
		if !x.Internal {
			exchanges = append(exchanges, x.Name)
		}
	}
	if _, limited := topics["amq.topic"]; limited && v.exchanges.byName["amq.topic"] == nil {
		exchanges = append(exchanges, "amq.topic")
	}
	// To listen to an exchange, a client binds a queue of its own.
	const own = generatedPrefix + "x"
	listens := configures(own) && writes(own) && reads(own)
	for _, name := range exchanges {
		if writes(name) {
			u.Publish = append(u.Publish, keys(name, "write", func(t definitions.Permission) string { return t.Write })...)
		}
		if listens && reads(name) {
			u.Subscribe = append(u.Subscribe, keys(name, "read", func(t definitions.Permission) string { return t.Read })...)
		}
	}
	if writes("amq.default") {
		u.Publish = append(u.Publish, naming.Default+".>")
	}
	var groups []string
	for _, r := range v.readers {
		switch {
		case !slices.ContainsFunc(r.queues, func(q *queue) bool { return reads(q.name) }):
		case r.rpc:
			u.Responds = true
			for _, filter := range r.filters {
				groups = append(groups, filter+" "+r.name)
			}
		default:
			u.Publish = append(u.Publish, schema.ConsumerGrants(r.stream, r.name)...)
		}
	}
	u.Publish, u.Subscribe = minimal(u.Publish), append(minimal(u.Subscribe), groups...)
	if len(u.Publish) > 0 {
		u.Inbox = "_INBOX_" + strings.TrimSuffix(strings.ToLower(schema.PasswordVariable(u.Name)), "_password")
		u.Subscribe = append(u.Subscribe, u.Inbox+".>")
	}
	n.approximate("Its regular expressions are expanded over today's names, and it may not make streams or consumers. Add what is made later by hand.")
	if len(u.Publish)+len(u.Subscribe) == 0 {
		n.approximate("They admit no exchange to write to and no queue to read, so it may do nothing.")
	}
}

var (
	literalWord = regexp.MustCompile(`^(?:[\w/:@-]|\\[^\w.])+$`)
	wordChoice  = regexp.MustCompile(`^\((?:\?:)?(.*)\)$`)
	escaped     = regexp.MustCompile(`\\(.)`)
)

// keyPatterns translates a regular expression over routing keys, if it is anchored and made of whole words.
func keyPatterns(expression string) (patterns []string, ok bool) {
	if everything.MatchString(expression) {
		return allKeys, true
	} else if expression == "" || expression == "^$" {
		return []string{anyExchange}, true
	}
	body, anchored := strings.CutPrefix(expression, "^")
	body, closed := strings.CutSuffix(body, "$")
	words := strings.Split(body, `\.`)
	last := len(words) - 1
	open := last > 0 && (words[last] == ".*" || words[last] == ".+" || words[last] == "" && !closed)
	if !anchored || !open && !closed {
		return nil, false
	}
	patterns = []string{anyExchange}
	for i, word := range words {
		var tokens, longer []string
		switch {
		case open && i == last:
			tokens = []string{">"}
		case word == `[^.]*` || word == `[^.]+`:
			tokens = []string{"*"}
		default:
			choices := []string{word}
			if group := wordChoice.FindStringSubmatch(word); group != nil {
				choices = strings.Split(group[1], "|")
			}
			for _, choice := range choices {
				if !literalWord.MatchString(choice) {
					return nil, false
				}
				tokens = append(tokens, naming.Word(escaped.ReplaceAllString(choice, "$1")))
			}
		}
		if len(patterns)*len(tokens) > maxExpansion {
			return nil, false
		}
		for _, stem := range patterns {
			for _, token := range tokens {
				longer = append(longer, stem+"."+token)
			}
		}
		patterns = longer
	}
	return patterns, true
}
