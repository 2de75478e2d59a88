package schema_test

import (
	"reflect"
	"strings"
	"testing"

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
	next := parse(t, `subjects: [{name: "orders.v1.{id}.{region}", was: "orders.{region}.{id}"}, {name: "stock.{site}.low", was: stock.low}]`)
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
