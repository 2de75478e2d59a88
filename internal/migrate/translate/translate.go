// Package translate turns RabbitMQ's definitions into a plan. It does no I/O.
//
// Each vhost goes through these steps, a file each:
//
//	topology.go     gather exchanges, queues and bindings, with what they name and the file lacks
//	policies.go     fold policies into their arguments
//	settings.go     read the arguments as limits and delivery settings
//	routing.go      follow the bindings, to find the subjects that reach each queue
//	deadletters.go  follow dead letters the same way, and turn retry loops into delays
//	layout.go       choose the streams
//	users.go        expand permissions over the names
//
// Where RabbitMQ would keep or move a message and nothing here does the same, the plan keeps the
// message and says so. It never sets a limit that would drop one.
package translate

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/plan"
)

// DefaultMaxWords is how long a key may be, unless Options say otherwise.
const DefaultMaxWords = 12

// Options are what the definitions cannot tell.
type Options struct {
	// RPC matches the names of the queues that hold requests.
	RPC *regexp.Regexp
	// Vhost picks one vhost, and names that of a one-vhost export.
	Vhost string
	// MaxWords is the length of key up to which a # before the last word is expanded.
	MaxWords int
}

// translator holds what vhosts share.
type translator struct {
	Options
	defs     *definitions.Definitions
	major    int // RabbitMQ's version, or 0
	vhosts   []*vhost
	byName   map[string]*vhost
	accounts names
	logins   names
	work     int
	errs     []error
}

// Plan translates the definitions.
func Plan(defs *definitions.Definitions, options Options) (*plan.Plan, error) {
	t := &translator{Options: options, defs: defs, byName: map[string]*vhost{}, accounts: names{}, logins: names{}}
	t.MaxWords = cmp.Or(t.MaxWords, DefaultMaxWords)
	major, _, _ := strings.Cut(defs.Version, ".")
	t.major, _ = strconv.Atoi(major)
	t.gather()
	p := &plan.Plan{Other: t.leftOver()}
	for _, v := range t.vhosts {
		if t.Vhost == "" || t.Vhost == v.Name {
			p.Vhosts = append(p.Vhosts, v.translate())
		}
	}
	if len(p.Vhosts) == 0 && t.Vhost != "" {
		return nil, fmt.Errorf("%s: it has no vhost %q", defs.File, t.Vhost)
	} else if len(p.Vhosts) == 0 {
		return nil, fmt.Errorf("%s: it defines no vhosts, queues, exchanges or permissions", defs.File)
	}
	if len(t.errs) == 0 {
		for _, fault := range p.Check() {
			t.errs = append(t.errs, fmt.Errorf("%s: %w", defs.File, fault))
		}
	}
	if len(t.errs) > 0 {
		return nil, errors.Join(t.errs...)
	}
	return p, nil
}

func (v *vhost) translate() plan.Vhost {
	v.Account = v.accounts.claim(cmp.Or(strings.ToUpper(plain(v.Name)), "DEFAULT"), strings.ToUpper)
	v.foldPolicies()
	for _, x := range v.exchanges.list {
		v.readExchange(x)
	}
	for _, q := range v.queues.list {
		v.readQueue(q)
	}
	v.route()
	v.followDeadLetters()
	v.layOut()
	v.translateUsers()
	for _, x := range v.exchanges.list {
		x.Notes = x.notes
		v.Exchanges = append(v.Exchanges, x.Exchange)
	}
	for _, q := range v.queues.list {
		v.Queues = append(v.Queues, q.planned())
	}
	return v.Vhost
}

// leftOver lists what belongs to no vhost.
func (t *translator) leftOver() (items []plan.Item) {
	permitted := map[string]bool{}
	for _, p := range t.defs.Permissions {
		permitted[p.User] = true
	}
	for _, u := range t.defs.Users {
		if !permitted[u.Name] {
			items = append(items, item("user", u.Name, plan.Approximate, "It has no permissions in any vhost, so it gets no login. To let it monitor, add it to the system account."))
		}
	}
	for _, p := range t.defs.GlobalParameters {
		if p.Name == "cluster_name" {
			items = append(items, item("parameter", p.Name, plan.Approximate, "Set cluster.name in the server's config."))
		} else {
			items = append(items, item("parameter", p.Name, plan.Approximate, "It is a setting of RabbitMQ itself, and is left out."))
		}
	}
	for _, key := range t.defs.Unknown {
		items = append(items, item("key", key, plan.Untranslatable, "Definitions have no such key, so it is left out. Check its spelling."))
	}
	return items
}

const maxErrors = 20

func (t *translator) fail(at definitions.Place, format string, args ...any) {
	if len(t.errs) < maxErrors {
		t.errs = append(t.errs, fmt.Errorf("%s:%d: %s", t.defs.File, at.Line, fmt.Sprintf(format, args...)))
	}
}

// notes collects each remark once.
type notes []plan.Note

func (n *notes) add(note plan.Note) bool {
	fresh := !slices.Contains(*n, note)
	if fresh {
		*n = append(*n, note)
	}
	return fresh
}

func (n *notes) exact(format string, args ...any) { n.add(note(plan.Exact, format, args...)) }

func (n *notes) approximate(format string, args ...any) {
	n.add(note(plan.Approximate, format, args...))
}

func (n *notes) untranslatable(format string, args ...any) {
	n.add(note(plan.Untranslatable, format, args...))
}

func note(fit plan.Fit, format string, args ...any) plan.Note {
	return plan.Note{Fit: fit, Text: fmt.Sprintf(format, args...)}
}

func item(kind, name string, fit plan.Fit, format string, args ...any) plan.Item {
	return plan.Item{Kind: kind, Name: name, Notes: []plan.Note{note(fit, format, args...)}}
}

// listed joins the first few words as a sentence would.
func listed(words []string) string {
	const most = 4
	if len(words) > most {
		words = append(slices.Clone(words[:most-1]), fmt.Sprint(len(words)-most+1, " more"))
	}
	if len(words) < 2 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:len(words)-1], ", ") + " and " + words[len(words)-1]
}

var notPlain = regexp.MustCompile(`[^A-Za-z0-9-]+`)

func plain(name string) string { return strings.Trim(notPlain.ReplaceAllString(name, "_"), "_") }

// names hands out names that differ.
type names map[string]int

// claim returns name, cut and numbered if need be. Names with the same key clash.
func (n names) claim(name string, key func(string) string) string {
	const longest = 240 // leaves room for the number
	name = strings.ToValidUTF8(name[:min(len(name), longest)], "")
	free := name
	for n[key(free)] > 0 {
		n[key(name)]++
		free = fmt.Sprint(name, "-", n[key(name)])
	}
	n[key(free)] = 1
	return free
}

func same(name string) string { return name }
