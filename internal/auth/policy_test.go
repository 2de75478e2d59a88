package auth

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/subject"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func subscriber(allow []string, deny ...string) *Policy {
	return must(Compile(&Permissions{Subscribe: &Rules{Allow: allow, Deny: deny}}))
}

func TestVerdictsNameTheirRule(t *testing.T) {
	var (
		secrets  = subscriber(nil, "*.secret")
		admin    = subscriber(nil, "admin.>", "> blocked")
		narrow   = subscriber([]string{"a.*"})
		queues   = subscriber([]string{"foo", "foo v1.>", "jobs workers"}, "> *.prod")
		nothing  = must(Compile(&Permissions{Publish: &Rules{HasAllow: true}}))
		service  = must(Compile(&Permissions{Publish: &Rules{Deny: []string{">", "locked.>"}}, Responses: &Responses{}}))
		consumer = must(Compile(&Permissions{Publish: &Rules{Allow: []string{"api.*", "v2.>"}, Deny: []string{"v2.secret"}}}))
	)
	for i, c := range []struct {
		got     Verdict
		allowed bool
		reason  string
	}{
		{secrets.Subscribe("foo.*", ""), true, "no subscribe rule"},
		{secrets.Receive([]byte("foo.secret"), ""), false, `subscribe deny rule "*.secret"`},
		{secrets.Read("foo.*"), false, `deny rule "*.secret"`},
		{secrets.Publish([]byte("foo.secret")), true, "no publish rule"},
		{narrow.Subscribe("a.>", ""), false, "no subscribe allow rule"},
		{narrow.Publish([]byte("a.b")), false, "read-only"},
		{admin.Subscribe("admin.x", "g"), false, `"admin.>"`},
		{admin.Subscribe(">", "g"), true, ""},
		{admin.Receive([]byte("admin.x"), "g"), false, `"admin.>"`},
		{admin.Subscribe("x", "blocked"), false, `"> blocked"`},
		{queues.Subscribe("foo", ""), true, `"foo"`},
		{queues.Subscribe("foo", "v1.dev"), true, `"foo v1.>"`},
		{queues.Subscribe("foo", "v1.prod"), false, `"> *.prod"`},
		{queues.Subscribe("foo", "v2"), false, "another queue group"},
		{queues.Subscribe("jobs", ""), false, "no subscribe allow rule"},
		{nothing.Publish([]byte("a")), false, "no publish allow rule"},
		{service.Publish([]byte("_INBOX.1")), false, "allow_responses"},
		{service.Publish([]byte("locked.1")), false, `deny rule "locked.>"`},
		{consumer.Publish([]byte("api.*")), true, `"api.*"`},
		{consumer.Publish([]byte("api.>")), false, "no publish allow rule"},
		{consumer.Publish([]byte("v2.*")), false, `"v2.secret"`},
		{(*Policy)(nil).Read(">"), true, "no subscribe rule"},
	} {
		if c.got.Allowed != c.allowed || !strings.Contains(c.got.String(), c.reason) {
			t.Errorf("case %d: %v, %v; want %v, %s", i, c.got.Allowed, c.got, c.allowed, c.reason)
		}
	}
}

func TestBadRulesAreRefused(t *testing.T) {
	for _, p := range []Permissions{
		{Publish: &Rules{Allow: []string{"a queue"}}},
		{Subscribe: &Rules{Deny: []string{"a..b"}}},
		{Subscribe: &Rules{Deny: []string{"a b c"}}},
		{Subscribe: &Rules{Allow: []string{""}}},
	} {
		if _, err := Compile(&p); err == nil {
			t.Errorf("accepted %+v %+v", p.Publish, p.Subscribe)
		}
	}
}

// mayHave is the naive model of subscribe rules.
func mayHave(r *Rules, subj, queue string) bool {
	var queues []string
	plain := !r.HasAllow
	for _, text := range r.Deny {
		pattern, group, _ := strings.Cut(text, " ")
		if subject.Match(pattern, subj) && (group == "" || queue != "" && subject.Match(group, queue)) {
			return false
		}
	}
	for _, text := range r.Allow {
		if pattern, group, _ := strings.Cut(text, " "); subject.Match(pattern, subj) {
			if plain = plain || group == ""; group != "" && queue != "" {
				queues = append(queues, group)
			}
		}
	}
	return plain && queues == nil || slices.ContainsFunc(queues, func(g string) bool { return subject.Match(g, queue) })
}

func TestNoSubscriptionGetsAForbiddenMessage(t *testing.T) {
	subjects := []string{"a", "b", "c"}
	for i := 0; subject.CountTokens(subjects[i]) < 3; i++ {
		subjects = append(subjects, subjects[i]+".a", subjects[i]+".b", subjects[i]+".c")
	}
	patterns := rapid.StringMatching(`([ab*]\.)?[ab*>]`)
	rules := rapid.SliceOfN(rapid.StringMatching(`([ab*]\.)?[ab*>]( [qr*])?`), 0, 4)
	rapid.Check(t, func(t *rapid.T) {
		r := &Rules{Allow: rules.Draw(t, "allow"), Deny: rules.Draw(t, "deny")}
		r.HasAllow = len(r.Allow) > 0 || rapid.Bool().Draw(t, "empty list")
		p := must(Compile(&Permissions{Subscribe: r}))
		for range 20 {
			pattern := patterns.Draw(t, "pattern")
			queue := rapid.SampledFrom([]string{"", "q", "r", "*"}).Draw(t, "queue")
			unchecked := p.Subscribe(pattern, queue).Allowed && !p.Filters(pattern, queue)
			for _, s := range subjects {
				want := mayHave(r, s, queue)
				if p.Receive([]byte(s), queue).Allowed != want || p.Subscribe(s, queue).Allowed != want {
					t.Fatalf("%s: want %v", s, want)
				}
				if subject.Match(pattern, s) && (unchecked && !want || p.Read(pattern).Allowed && !mayHave(r, s, "")) {
					t.Fatalf("%s leaks", s)
				}
			}
		}
	})
}

func TestOnlyTimelyAnswersPass(t *testing.T) {
	r := must(Compile(&Permissions{Responses: &Responses{Max: 2, Expires: time.Second}})).NewReplies()
	at := func(ms int) time.Time { return time.UnixMilli(int64(ms)) }
	r.Grant([]byte("late"), at(0))
	r.Grant([]byte("a"), at(900))
	r.Grant([]byte("b"), at(1100))
	var got []bool
	for _, reply := range []string{"a", "a", "a", "b", "late", "unasked"} {
		got = append(got, r.Use([]byte(reply), at(1200)))
	}
	if want := []bool{true, true, false, true, false, false}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestUnansweredRequestsAreForgotten(t *testing.T) {
	r := must(Compile(&Permissions{Responses: &Responses{Expires: -1}})).NewReplies()
	for i := range 2*maxOpenReplies + 1 {
		r.Grant([]byte(strconv.Itoa(i)), time.Time{})
	}
	if r.Use([]byte("0"), time.Time{}) || !r.Use([]byte(strconv.Itoa(maxOpenReplies)), time.Now()) {
		t.Error("the oldest requests should be dropped, and only those")
	}
}

func TestLongReplySubjectsWeighMore(t *testing.T) {
	r := must(Compile(&Permissions{Responses: &Responses{Max: 1, Expires: -1}})).NewReplies()
	long := func(i int) []byte { return append(make([]byte, 4000), strconv.Itoa(i)...) }
	const fit = maxOpenReplies / 32
	r.Grant(long(-1), time.Time{})
	for i := range 3 * fit {
		r.Grant(long(i), time.Time{})
		r.Use(long(i), time.Time{})
	}
	if !r.Use(long(-1), time.Time{}) {
		t.Error("answered requests should weigh nothing")
	}
	for i := range 2*fit + 1 {
		r.Grant(long(i), time.Time{})
	}
	if r.Use(long(0), time.Time{}) || !r.Use(long(fit), time.Time{}) {
		t.Error("the oldest requests should be dropped, and only those")
	}
}

func BenchmarkPublishWith50Rules(b *testing.B) {
	rules := &Rules{}
	for i := range 50 {
		rules.Allow = append(rules.Allow, "team-"+strconv.Itoa(i)+".*.>")
	}
	p, subj := must(Compile(&Permissions{Publish: rules})), []byte("team-42.orders.eu.created")
	b.ReportAllocs()
	for b.Loop() {
		p.Publish(subj)
	}
}
