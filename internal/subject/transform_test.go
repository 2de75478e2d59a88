package subject

import (
	"strings"
	"testing"
)

// The results are those of nats-server 2.15.3, except where noted.
func TestTransform(t *testing.T) {
	for _, c := range [][4]string{
		{"a.*.*.>", "b.$2.{{wildcard(1)}}.>", "a.x.y.z.z", "b.y.x.z.z"},
		{"", "copy.>", "a.b", "copy.a.b"},
		{"a.*", "$KV.b", "a.x", "$KV.b"},
		{"p.*.*", "{{partition(1000,1,2)}}.{{partition(7,2)}}.{{Partition(1000,2,1)}}", "p.eu.42", "233.6.517"},
		{"p.*.*", "{{ partition(1000, 1, 2) }}", "p.customer-123.x", "908"},
		{"w.*", "{{partition(1000)}}", "w.abc", "696"},
		{"*", "{{partition(0,1)}}.{{random(0)}}.{{random(1)}}", "a", "0.0.0"},
		{"*", "{{split(1,-)}}", "-a--b-", "a.b"},
		{"*", "{{split(1,-)}}", "---", "---"}, // there, the message is lost
		{"*", "{{splitFromLeft(1,3)}}", "abcdefgh", "abc.defgh"},
		{"*", "{{splitFromRight(1,3)}}", "abcdefgh", "abcde.fgh"},
		{"*", "{{sliceFromLeft(1,3)}}", "abcdefgh", "abc.def.gh"},
		{"*", "{{sliceFromRight(1,3)}}", "abcdefgh", "ab.cde.fgh"},
		{"*", "{{sliceFromRight(1,3)}}", "abcdef", "abc.def"},
		{"*", "{{left(1,3)}}.{{right(1,3)}}", "abcdefgh", "abc.fgh"},
		{"*", "{{left(1,0)}}.{{splitFromLeft(1,3)}}", "abc", "abc.abc"},
		{"a.*", "b", "a.x.y", ""},
		{"a.>", "b.>", "a", ""},
		{"a.*", "b", "c.x", ""},
	} {
		source, destination, subject, want := c[0], c[1], c[2], c[3]
		mapping, err := NewTransform(source, destination)
		if err != nil {
			t.Fatal(err)
		}
		if got, ok := mapping.Apply(subject); got != want || ok != (want != "") {
			t.Errorf("%s makes %q of %s, want %q", destination, got, subject, want)
		}
	}
}

func TestTransformErrorsNameTheCause(t *testing.T) {
	for _, c := range [][3]string{
		{"a..b", "c", "empty token"},
		{"a", "", "empty"},
		{"a.>", "b", `end in ">"`},
		{"a", "b.>", `end in ">"`},
		{"a.>", ">.b.>", "last token"},
		{"a.*", "b.*", "wildcard(1)"},
		{"a.*", "b.$2", "no wildcard 2"},
		{"a.*", "b.{{wildcard(0)}}", "no wildcard 0"},
		{"a.*", "b.{{wildcat(1)}}", `unknown mapping function "wildcat"`},
		{"a.*", "b.{{left(1)}}", "left(1,3)"},
		{"a.*", "b.{{partition(-1,1)}}", "not a number"},
		{"a.*", "b.x{{wildcard(1)}}", "whole token"},
		{"a.*", "b.{{split(1, )}}", "separator"},
	} {
		if _, err := NewTransform(c[0], c[1]); err == nil || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q to %q: %v; want %s", c[0], c[1], err, c[2])
		}
	}
}

func TestImportTransformCanBeUndone(t *testing.T) {
	for destination, want := range map[string]string{"to.*.*.>": "to.1.2.z", "$2.to.$1.>": "2.to.1.z"} {
		there, err := NewImportTransform("from.*.*.>", destination)
		if err != nil {
			t.Fatal(err)
		}
		back, _ := there.Reverse()
		got, _ := there.Apply("from.1.2.z")
		if again, _ := back.Apply(got); got != want || again != "from.1.2.z" {
			t.Errorf("%s: there %q, back %q", destination, got, again)
		}
	}
	for _, destination := range []string{"to.$1", "to.$1.$1", "to.$1.{{left(2,1)}}"} {
		if _, err := NewImportTransform("from.*.*", destination); err == nil {
			t.Errorf("%s was accepted", destination)
		}
	}
}

func FuzzTransform(f *testing.F) {
	f.Add("a.*.>", "{{sliceFromRight(1,2)}}.$1.>", "a.hello.x")
	f.Add("*.*", "{{partition(3,1,2)}}.{{split(2,-)}}.x", "a.b-c")
	f.Add("*", "{{left(1,1)}}", "*a")
	f.Fuzz(func(t *testing.T, source, destination, subject string) {
		mapping, err := NewTransform(source, destination)
		if err != nil {
			return
		}
		got, ok := mapping.Apply(subject)
		if !ValidLiteral(subject) {
			return
		}
		if ok != Match(mapping.Source(), subject) || ok && !Match(mapping.Pattern(), got) {
			t.Fatalf("got %q, %v; results should match %q", got, ok, mapping.Pattern())
		}
		if ok && !ValidLiteral(got) {
			t.Fatalf("%q cannot be published to", got)
		}
	})
}
