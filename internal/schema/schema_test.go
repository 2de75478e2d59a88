package schema_test

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/schema"
)

func parse(t *testing.T, text string) *schema.Schema {
	t.Helper()
	s, err := schema.Parse("s.yaml", []byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestErrorsNameTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                                              "s.yaml: it declares no subjects",
		"subjects:\n- name: {tenant}.a":                          "needs quotes",
		"subjects:\n- name: a..b":                                `s.yaml:2: "a..b": the subject has an empty token`,
		"subjects:\n- name: a.b\n  was: a.*":                     `s.yaml:3: "a.*": wildcards belong`,
		"subjects:\n- name: a.{x}\n- name: a.{y}":                `s.yaml:3: "a.{y}" repeats "a.{x}" of line 2`,
		"subjects:\n- name: a.b\n  publishers: ['x y']":          "s.yaml:3: a service needs a name",
		"subjects:\n- name: a.b\n  publishers: [a-b, A_b]":       `s.yaml:3: "A_b" repeats "a-b"`,
		"subjects:\n- name: a.b\n  publishers: one":              "s.yaml:3: cannot unmarshal",
		"subjects:\n- name: a.b\n---\nsubjects:\n- name: lost.b": "one YAML document",
	} {
		if _, err := schema.Parse("s.yaml", []byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func TestASchemaReadsTheSameHoweverItIsSaved(t *testing.T) {
	const text = "subjects:\n\n- name: a.b # why\n  publishers: [x]\n"
	if got, want := parse(t, "\ufeff"+strings.ReplaceAll(text, "\n", "\r\n")), parse(t, text); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestMovesCarryVariablesByName(t *testing.T) {
	old := parse(t, `
subjects: [{name: "orders.{region}.{id}"}, {name: "stock.low", publishers: [stock], subscribers: [buyer]}]
streams: [{name: O, subjects: ["orders.>"], consumers: [{name: eu, filters: ["orders.eu.*"]}]}]`)
	next := parse(t, `
subjects: [{name: "orders.v1.{id}.{region}", was: "orders.{region}.{id}"}, {name: "stock.{site}.low", was: stock.low}]
streams: [{name: O, subjects: ["orders.>"], consumers: [{name: eu, filters: ["orders.v1.*.eu"]}]}]`)
	c := schema.Diff(old, next)
	if want := []schema.Move{
		{From: "orders.{region}.{id}", To: "orders.v1.{id}.{region}", Forward: "orders.v1.{{wildcard(2)}}.{{wildcard(1)}}", Backward: "orders.{{wildcard(2)}}.{{wildcard(1)}}"},
		{From: "stock.low", To: "stock.{site}.low", Backward: "stock.low"},
	}; !reflect.DeepEqual(c.Moves, want) {
		t.Errorf("got %+v", c.Moves)
	}
	if want := []schema.Widening{{Stream: "O", Consumer: "eu", Add: []string{"orders.v1.*.eu"}}}; !reflect.DeepEqual(c.Widenings, want) {
		t.Errorf("got %+v", c.Widenings)
	}
	// Nothing can tell the old publisher's site, so no mapping carries it.
	if want := (schema.Break{Who: "stock", Does: "publishes", Subject: "stock.low"}); c.Breaks[1] != want {
		t.Errorf("got %+v", c.Breaks)
	}
}

func changes(c schema.Change) string {
	var all []string
	for _, name := range c.Added {
		all = append(all, "+"+name)
	}
	for _, name := range c.Removed {
		all = append(all, "-"+name)
	}
	for _, m := range c.Moves {
		all = append(all, fmt.Sprintf("moves by %q", m.Forward))
	}
	for _, b := range c.Breaks {
		all = append(all, fmt.Sprint(map[bool]string{false: "! ", true: "~ "}[b.Bridged], b.Who, " ", b.Does, " ", b.Subject))
	}
	for _, w := range c.Widenings {
		all = append(all, fmt.Sprint(w.Stream, "/", w.Consumer, " gains ", w.Add))
	}
	return strings.Join(all, "; ")
}

func TestVariablesThatChange(t *testing.T) {
	for _, c := range [][3]string{
		{"a.{x}.{y}", "a.{p}.{y}", ""},
		{"a.s-{n}", "a.s-{k}", ""},
		{"a.{x}.{y}", "a.{y}.{x}", `moves by ""; ! p publishes a.{x}.{y}; ! consumer S/eu reads a.{x}.{y}`},
		{"a.{x}.{y}", "a.{y}.{z}", `moves by ""; ! p publishes a.{x}.{y}; ! consumer S/eu reads a.{x}.{y}`},
		{"a.{x}-{y}", "a.{y}-{x}", `moves by ""; ! p publishes a.{x}-{y}`},
		{"a.{x}.s-{n}", "a.{x}.part-{n}", `moves by ""; ! p publishes a.{x}.s-{n}`},
		{"a.s-{n}", "a.v1.part-{k}", `moves by ""; ! p publishes a.s-{n}`},
		{"b.{x}.s-{n}", "b.v1.{x}.s-{k}", `moves by "b.v1.{{wildcard(1)}}.{{wildcard(2)}}"; ~ p publishes b.{x}.s-{n}`},
		{"b.{x}.{y}", "b.v1.{x}.{z}", `moves by ""; ! p publishes b.{x}.{y}`},
	} {
		const text = `{subjects: [{name: %q, publishers: [p]}], streams: [{name: S, subjects: [a.>], consumers: [{name: eu, filters: [a.eu.*]}]}]}`
		if got := changes(schema.Diff(parse(t, fmt.Sprintf(text, c[0])), parse(t, fmt.Sprintf(text, c[1])))); got != c[2] {
			t.Errorf("%s to %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
}

func TestStreamsAndWildcardsThatChange(t *testing.T) {
	const old = `
subjects: [{name: a.x}, {name: a.y}, {name: b.x}]
subscriptions: [{pattern: a.>, subscribers: [audit]}, {pattern: "*.y", subscribers: [why]}]
streams: [{name: S, subjects: [a.>], consumers: [{name: c, service: s, filters: [a.x]}]}]`
	for _, c := range [][3]string{
		{"name: S", "name: T", "+stream T; +consumer T/c; -stream S; -consumer S/c; ! stream S stores a.x; ! stream S stores a.y; ! s reads through consumer S/c"},
		{"subjects: [a.>]", "subjects: [a.x, b.x]", "! stream S stores a.y; S/ gains [b.x]"},
		{"filters: [a.x]", "filters: [a.y]", "! consumer S/c reads a.x; S/c gains [a.y]"},
		{", filters: [a.x]", "", "S/c gains [>]"},
		{"service: s", "service: t", "! s reads through consumer S/c"},
		{"pattern: a.>", "pattern: a.*", "! audit subscribes to a.>"},
		{"name: a.y", "name: a.v1.y", `moves by "a.v1.y"; ~ why subscribes to a.y`},
	} {
		if got := changes(schema.Diff(parse(t, old), parse(t, strings.Replace(old, c[0], c[1], 1)))); got != c[2] {
			t.Errorf("%s to %s: got %s, want %s", c[0], c[1], got, c[2])
		}
	}
	if got := (schema.Widening{Add: []string{"a.>"}}).Widen([]string{"a.x", "b.x"}); !slices.Equal(got, []string{"b.x", "a.>"}) {
		t.Errorf("a wider pattern must replace what it covers: %v", got)
	}
}

func TestADraftLetsEveryoneGoOnAsBefore(t *testing.T) {
	d := &schema.Design{Uses: []schema.Use{{Subject: "orders.7.created", Who: "checkout"}}}
	subscriptions := []string{"orders.>", "*.*.created", "orders.8.created", "quiet.so.far", ">"}
	for i, pattern := range subscriptions {
		d.Uses = append(d.Uses, schema.Use{Subject: pattern, Role: schema.Subscribe, Who: fmt.Sprint("s", i)})
	}
	names := []string{"_x", "-", "null", "größe", "a:b$", `"{x}#`}
	for i, name := range names {
		d.Uses = append(d.Uses, schema.Use{Subject: fmt.Sprint("kept.w", i), Role: schema.Store, Who: name})
		d.Readers = append(d.Readers, schema.Reader{Stream: name, Consumer: name, Who: "reader"})
	}
	text, err := schema.Draft(d).Encode()
	if err != nil {
		t.Fatal(err)
	}
	grants := schema.Grants(false, parse(t, string(text)))
	for _, g := range grants {
		t.Setenv(strings.ToUpper(g.Service)+"_PASSWORD", "secret")
	}
	opts, err := config.Parse("authorization {\n"+schema.UsersConfig(grants)+"}", nil)
	if err != nil {
		t.Fatal(err)
	}
	policies := map[string]*auth.Policy{}
	for _, u := range opts.Users {
		policies[u.Name], _ = auth.Compile(u.Permissions)
	}
	for i, pattern := range subscriptions {
		if p := policies[fmt.Sprint("s", i)]; p == nil || !p.Subscribe(pattern, "").Allowed {
			t.Errorf("the subscriber of %s is locked out by:\n%s", pattern, text)
		}
	}
	for _, name := range names {
		if !policies["reader"].Publish([]byte("$JS.API.CONSUMER.MSG.NEXT." + name + "." + name)).Allowed {
			t.Errorf("the reader of %s is locked out by:\n%s", name, text)
		}
	}
}

func TestHostileNamesStayTextInDraftsAndConfig(t *testing.T) {
	const name = "a.\"]}}#$X\\\x1b\u00e9"
	text, err := schema.Draft(&schema.Design{Uses: []schema.Use{{Subject: name, Who: "x\"}\npassword: y"}}}).Encode()
	if err != nil || strings.Contains(string(text), "\x1b") {
		t.Fatalf("%q, %v", text, err)
	}
	t.Setenv("X_PASSWORD_Y_PASSWORD", "secret")
	opts, err := config.Parse("authorization {\n"+schema.UsersConfig(schema.Grants(false, parse(t, string(text))))+"}", nil)
	if err != nil {
		t.Fatal(err)
	}
	if got := opts.Users[0].Permissions.Patterns(); !reflect.DeepEqual(got, []string{name}) {
		t.Errorf("got %q, want %q", got, name)
	}
}

func FuzzParse(f *testing.F) {
	for _, layout := range schema.Layouts {
		text, _ := schema.Layout(layout).Encode()
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := schema.Parse("s.yaml", text)
		if err != nil {
			return
		}
		s.Declared()
		schema.Grants(false, s)
		schema.Diff(s, schema.Layout("namespace"))
		if c := schema.Diff(s, s); len(c.Added)+len(c.Removed)+len(c.Moves)+len(c.Breaks) > 0 {
			t.Errorf("it differs from itself: %+v", c)
		}
	})
}
