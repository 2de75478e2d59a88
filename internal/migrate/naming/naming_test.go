package naming

import (
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/subject"
)

var examples = []struct{ exchange, key, subject string }{
	{"events", "order.new", "events.order.new"},
	{"events", "", "events"},
	{"events", ".", "events.%.%"},
	{"amq.topic", "a..b c", "amq~topic.a.%.b%20c"},
	{"", "jobs.high", "queue.jobs.high"},
	{"queue", "jobs", "%71ueue.jobs"},
	{"dead-letter", "jobs", "%64ead-letter.jobs"},
	{"m", "n.o", "m.n.o"},
	{"m.n", "o", "m~n.o"},
	{"m~n", "~", "m%7En.~"},
	{"$SYS", "*.>.#.%", "%24SYS.%2A.%3E.#.%25"},
	{"_INBOX", "\r\n\xff", "%5FINBOX.%0D%0A%FF"},
	{`a/b\`, "größe/$", "a%2Fb%5C.größe/$"},
}

func TestExamples(t *testing.T) {
	for _, e := range examples {
		if got := Subject(e.exchange, e.key); got != e.subject {
			t.Errorf("Subject(%q, %q) = %q, want %q", e.exchange, e.key, got, e.subject)
		}
	}
	for _, foreign := range []string{"", "a.%", "%", "a.%zz", "a.%41", "a.b%2Ec", "_INBOX.x", "$JS.API", DeadLetters("q"), "a..b"} {
		if exchange, key, ok := Parse(foreign); ok {
			t.Errorf("Parse(%q) = %q, %q", foreign, exchange, key)
		}
	}
}

func FuzzRoundTrip(f *testing.F) {
	for _, e := range examples {
		f.Add(e.exchange, e.key)
	}
	f.Fuzz(func(t *testing.T, exchange, key string) {
		s := Subject(exchange, key)
		if !subject.ValidLiteral(s) || s[0] == '$' || s[0] == '_' {
			t.Fatalf("%q cannot be published", s)
		}
		if x, k, ok := Parse(s); !ok || x != exchange || k != key {
			t.Fatalf("Parse(%q) = %q, %q, %v", s, x, k, ok)
		}
		if name := Name(exchange); strings.ContainsAny(name, ".*> \t\r\n/\\") {
			t.Fatalf("%q cannot name a stream", name)
		}
	})
}
