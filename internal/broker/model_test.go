package broker_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/servertest"
)

// The model works on the finite set of subjects below, by brute force, and shares no
// code with the broker. A user of account A publishes; users of A, of B (which imports
// a stream from A) and of C (whose service A imports) subscribe.

func allSubjects(tokens []string, depth int) []string {
	all := slices.Clone(tokens)
	if depth > 1 {
		for _, rest := range allSubjects(tokens, depth-1) {
			for _, token := range tokens {
				all = append(all, token+"."+rest)
			}
		}
	}
	return all
}

var (
	published = allSubjects([]string{"a", "b"}, 3)
	// One token and one level more than patterns have tell any two patterns apart.
	universe = allSubjects([]string{"a", "b", "other"}, 4)
)

func matches(pattern, subject string) bool {
	p, pRest, pMore := strings.Cut(pattern, ".")
	s, sRest, sMore := strings.Cut(subject, ".")
	return p == ">" || (p == "*" || p == s) && pMore == sMore && (!pMore || matches(pRest, sRest))
}

func matchesAny(patterns []string, subject string) bool {
	return slices.ContainsFunc(patterns, func(p string) bool { return matches(p, subject) })
}

func oneContains(patterns []string, inner string) bool {
	return slices.ContainsFunc(patterns, func(outer string) bool {
		return !slices.ContainsFunc(universe, func(s string) bool { return matches(inner, s) && !matches(outer, s) })
	})
}

type rules struct{ allow, deny []string }

func (r rules) permit(subject string) bool {
	return matchesAny(r.allow, subject) && !matchesAny(r.deny, subject)
}

func (r rules) String() string {
	return strings.ReplaceAll(fmt.Sprintf("{allow: %q, deny: %q}", r.allow, r.deny), `" "`, `", "`)
}

type dice struct{ *rand.Rand }

func (d dice) pattern() string {
	tokens := make([]string, 1+d.IntN(3))
	for i := range tokens {
		tokens[i] = []string{"a", "b", "*"}[d.IntN(3)]
	}
	if d.IntN(2) == 0 {
		tokens[len(tokens)-1] = ">"
	}
	return strings.Join(tokens, ".")
}

func (d dice) subject() string { return published[d.IntN(len(published))] }

func (d dice) rules() rules {
	r := rules{allow: []string{d.pattern(), d.pattern()}, deny: []string{d.pattern()}}
	if d.IntN(2) == 0 {
		r.allow[0] = ">"
	}
	if r.deny[0] == ">" {
		r.deny = nil
	}
	return r
}

type world struct {
	publish         rules
	subscribe       map[string]rules // by account
	mapped          string
	movedTo, copyTo string
	stream, service string
}

var modelAccounts = []string{"A", "B", "C"}

func (d dice) world() world {
	return world{
		publish: d.rules(), subscribe: map[string]rules{"A": d.rules(), "B": d.rules(), "C": d.rules()},
		mapped: d.subject(), movedTo: d.subject(), copyTo: d.subject(), stream: d.pattern(), service: d.pattern(),
	}
}

func (w world) config() string {
	user := func(account string) string {
		return fmt.Sprintf("{user: %s, password: secret, permissions: {subscribe: %v}}", account, w.subscribe[account])
	}
	copies := ""
	if w.copyTo != w.movedTo {
		copies = fmt.Sprintf(", {dest: %q, copy: true}", w.copyTo)
	}
	return fmt.Sprintf(`accounts {
		A { users: [%s, {user: publisher, password: secret, permissions: {publish: %v}}]
		    mappings { %q: [{dest: %q, weight: 100}%s] }
		    exports: [{stream: ">"}], imports: [{service: {account: C, subject: %q}}] }
		B { users: [%s], imports: [{stream: {account: A, subject: %q}}] }
		C { users: [%s], exports: [{service: ">"}] }
	}`, user("A"), w.publish, w.mapped, w.movedTo, copies, w.service, user("B"), w.stream, user("C"))
}

// subjectsOf returns the subjects on which a message is sent, in order.
func (w world) subjectsOf(written string) []string {
	sent := []string{written}
	if written == w.mapped {
		sent = []string{w.movedTo, w.copyTo}
	}
	if matchesAny(w.publish.deny, written) || !w.publish.permit(sent[0]) {
		return nil
	}
	return slices.DeleteFunc(sent, func(s string) bool { return matchesAny(w.publish.deny, s) })
}

// expected returns what an account's subscriptions, by sid, get of all that is published.
func (w world) expected(account string, subs map[int]string) (lines []string) {
	reach := map[string]string{"A": ">", "B": w.stream, "C": w.service}[account]
	for _, written := range published {
		for sid, pattern := range subs {
			for _, subject := range w.subjectsOf(written) {
				if matches(reach, subject) && matches(pattern, subject) && w.subscribe[account].permit(subject) {
					lines = append(lines, fmt.Sprintf("MSG %s %d 0", subject, sid))
					break
				}
			}
		}
	}
	return slices.Sorted(slices.Values(lines))
}

// TestDeliveriesAgreeWithTheModel reloads one server from world to world, while its
// clients stay connected and keep what subscriptions they may.
func TestDeliveriesAgreeWithTheModel(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(1, 2))}
	s := servertest.Start(t, d.world().config())
	publisher, clients, subs := s.Login("publisher"), map[string]*servertest.Raw{}, map[string]map[int]string{}
	for _, account := range modelAccounts {
		clients[account], subs[account] = s.Login(account), map[int]string{}
	}
	sid, delivered := 0, 0
	for range 150 {
		w := d.world()
		if err := s.Reconfigure(w.config()); err != nil {
			t.Fatal(err)
		}
		for _, account := range modelAccounts {
			for range 4 {
				sid++
				subs[account][sid] = d.pattern()
				ownGroup := []string{"", fmt.Sprint("q", sid)}[d.IntN(2)]
				clients[account].Do(fmt.Sprintf("SUB %s %s %d\r\n", subs[account][sid], ownGroup, sid))
			}
			for sid, pattern := range subs[account] {
				if r := w.subscribe[account]; !oneContains(r.allow, pattern) || oneContains(r.deny, pattern) {
					delete(subs[account], sid)
				}
			}
		}
		publisher.Do(pub(published...))
		for _, account := range modelAccounts {
			got, want := slices.Sorted(slices.Values(clients[account].Do(""))), w.expected(account, subs[account])
			if !slices.Equal(got, want) {
				t.Fatalf("%s\nin %s, with %v\n got %q\nwant %q", w.config(), account, subs[account], got, want)
			}
			delivered += len(got)
		}
	}
	if delivered < 1000 {
		t.Errorf("only %d deliveries were checked", delivered)
	}
}

// TestRememberedRoutesAreNeverWrong sends subjects in runs, repeats and near-repeats
// while subscriptions come and go.
func TestRememberedRoutesAreNeverWrong(t *testing.T) {
	d := dice{rand.New(rand.NewPCG(3, 4))}
	s := servertest.Start(t, withPermissions(`subscribe: {deny: "*.*.other"}`))
	publisher, clients := s.Login("admin"), []*servertest.Raw{s.Login("admin"), s.Login("u")}
	for range 300 {
		subs := [][]string{{d.pattern(), d.pattern()}, {d.pattern()}}
		for i, c := range clients {
			for sid, pattern := range subs[i] {
				c.Expect(fmt.Sprintf("UNSUB %d\r\nSUB %s %[1]d\r\n", sid, pattern))
			}
		}
		var sent []string
		for range 60 {
			tokens := strings.Split(universe[d.IntN(len(universe))], ".")
			sent = append(sent, strings.Join(tokens, "."))
			tokens[d.IntN(len(tokens))] = []string{"a", "b", "other", "*", ""}[d.IntN(5)]
			sent = append(sent, strings.Join(tokens, "."), strings.Join(tokens, ".")+".a")
		}
		sent = slices.DeleteFunc(sent, func(s string) bool { return s == "" })
		publisher.Do(pub(sent...))
		for i, c := range clients {
			var want []string
			for _, subject := range sent {
				malformed := strings.Contains("."+subject+".", "..") || strings.Contains(subject, "*")
				for sid, pattern := range subs[i] {
					if !malformed && matches(pattern, subject) && (i == 0 || !matches("*.*.other", subject)) {
						want = append(want, fmt.Sprintf("MSG %s %d 0", subject, sid))
					}
				}
			}
			if got := slices.Sorted(slices.Values(c.Do(""))); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
				t.Fatalf("with %q\n got %q\nwant %q", subs, got, want)
			}
		}
	}
}
