package schema_test

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/schema"
)

func lintList(t testing.TB, text string, off ...string) []schema.Finding {
	t.Helper()
	var d schema.Design
	if err := d.AddList("list", text); err != nil {
		t.Fatal(err)
	}
	return schema.Lint(&d, off)
}

func summary(findings []schema.Finding) string {
	var out []string
	for _, f := range findings {
		out = append(out, strings.TrimSpace(fmt.Sprintf("%d %s %s %s", f.Line, f.Level, f.Rule, f.Better)))
	}
	return strings.Join(out, "; ")
}

func TestRulesOnLists(t *testing.T) {
	for list, want := range map[string]string{
		"orders.v1.{region}.created\norders.>\ndevices.v1.7f3a9c21e4b04d11.up": "",
		"$JS.API.INFO\n$SYS.>\n$KV.config.key\n_INBOX.{id}":                    "",
		"orders..created":                    "1 error invalid orders.created",
		"orders created":                     "1 error invalid orders.created",
		"a.>.b":                              "1 error invalid",
		"publish: a.*":                       "1 error invalid",
		"$SYS.orders\n_INBOX.orders":         "1 error reserved; 2 error reserved",
		"orders.#\n#.error\na/+/b\norder*.x": "1 warning foreign-wildcard orders.>; 2 warning foreign-wildcard; 3 warning foreign-wildcard a.*.b; 4 warning foreign-wildcard *.x",
		"stream: {app}Orders.>\nstream: {app}Users.>": "",
		"orderCreated":                           "1 warning flat order.created",
		"a.b.c.d.e.f.g.h.i":                      "1 note too-long",
		"a" + strings.Repeat(".b", 15):           "1 warning too-long",
		"a." + strings.Repeat("b", 254):          "1 warning too-long",
		"orders.created\nOrders.created":         "2 warning case-clash orders.created",
		"cook.{job_id}.done\nrpc.req-81723":      "1 warning request-id cook.done; 2 warning request-id rpc",
		"a.bob@example\nb.1700000000\nc.{price}": "1 warning payload-data; 2 warning payload-data; 3 warning payload-data",
		`a.{"k":1}`:                              "1 warning payload-data",
		"nodes.{id}.up\nnodes.all.up\nnodes.new": "2 warning token-position",
		">":                                      "1 note catch-all",
		"a.>\na.b.c.x\na.b.c.y":                  "1 note catch-all a.b.c.>",
		"stream: o.*.b\nstream: o.a.*":           "2 error stream-overlap",
		"stream: rpc.>\nrequest: rpc.time":       "2 warning captured-request",
	} {
		if got := summary(lintList(t, list, "no-version")); got != want {
			t.Errorf("%q:\n got %s\nwant %s", list, got, want)
		}
	}
}

func TestFindingsAreNotRepeated(t *testing.T) {
	found := lintList(t, "jobs.1.done\njobs.2.done\njobs.3.done\nmail.sent\nmail.v2.sent")
	if got, want := summary(found), "1 warning request-id jobs.done; 1 note no-version jobs.v1.{id}.done"; got != want || found[0].Count != 3 {
		t.Errorf("got %s, counted %d times; want %s", got, found[0].Count, want)
	}
}

func TestAListReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := lintList(t, "orderCreated\n\nsubscribe: a.#\n")
	for _, text := range []string{
		"\ufefforderCreated\r\n\r\nsubscribe: a.#\r\n",
		"  orderCreated\t# why\r#comment\rSubscribe:a.#",
	} {
		if got := lintList(t, text); !reflect.DeepEqual(got, want) {
			t.Errorf("%q: got %s, want %s", text, summary(got), summary(want))
		}
	}
	if err := new(schema.Design).AddList("list", "a\n"+strings.Repeat("a.", 40_000)); err == nil || !strings.Contains(err.Error(), "list:2: the line has more than 64 KiB") {
		t.Errorf("a huge line: %v", err)
	}
	if err := new(schema.Design).AddList("list", "\xff\xfea\x00"); err == nil || !strings.Contains(err.Error(), "UTF-8") {
		t.Errorf("UTF-16 gave %v", err)
	}
}

func TestRulesOnWhoDoesWhat(t *testing.T) {
	allow := func(patterns ...string) *auth.Rules { return &auth.Rules{Allow: patterns, HasAllow: true} }
	d := schema.Design{
		Uses: []schema.Use{
			{Subject: "pay.v1.take", Role: schema.Request, Who: "shop", Owner: "finance"},
			{Subject: "hr.v1.hired", Who: "hr", Owner: "people"},
			{Subject: "hr.>", Role: schema.Store, Who: "HR"},
		},
		Readers: []schema.Reader{{Stream: "HR", Consumer: "c", Filters: []string{"people.>"}}},
		Users: []schema.User{
			{Name: "shop", Permissions: &auth.Permissions{Publish: allow("pay.>", "hr.>"), Subscribe: allow("news.>")}},
			{Name: "hr", Permissions: &auth.Permissions{Publish: allow("hr.>")}},
		},
	}
	for i := range 30 {
		d.Uses = append(d.Uses, schema.Use{Subject: fmt.Sprintf("api.calls.m%c%c", 'a'+i/9, 'a'+i%9), Role: schema.Subscribe, Who: "api"})
	}
	var got []string
	for _, f := range schema.Lint(&d, nil) {
		got = append(got, f.Rule+" "+f.Subject)
	}
	if want := "many-subs api.calls.maa, dead-filter people.>, permission-gap _INBOX.>, permission-gap hr.>"; strings.Join(got, ", ") != want {
		t.Errorf("got %q, want %s", got, want)
	}
}

func FuzzLintList(f *testing.F) {
	f.Add("orders.{id}.created\nsubscribe: a.#\nstream: a.>\nrequest: a.b # c\nA.b")
	f.Fuzz(func(t *testing.T, text string) {
		var d schema.Design
		if d.AddList("list", text) != nil {
			return
		}
		for _, f := range schema.Lint(&d, nil) {
			if f.Line < 1 || f.Reason == "" {
				t.Errorf("a finding lacks its place or reason: %+v", f)
			}
		}
	})
}

func BenchmarkLintAMillion(b *testing.B) {
	for name, format := range map[string]string{"ids": "tenant-%d.orders.v1.created", "words": "app.v1.w%s.created"} {
		var list strings.Builder
		for i := range 1_000_000 {
			if name == "ids" {
				fmt.Fprintf(&list, format+"\n", i)
			} else {
				fmt.Fprintf(&list, format+"\n", strings.Map(func(r rune) rune { return r - '0' + 'a' }, fmt.Sprint(i)))
			}
		}
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				lintList(b, list.String())
			}
		})
	}
}
