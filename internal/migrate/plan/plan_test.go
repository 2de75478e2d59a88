package plan

import (
	"reflect"
	"strings"
	"testing"
)

const good = `vhosts:
  - name: /
    account: A
    exchanges:
      - {name: e, type: topic}
    bindings:
      - {source: e, key: "#", queue: q}
    streams:
      - {name: E, subjects: [e.>, dead.q], retention: interest}
      - {name: F, subjects: [f], sources: [{stream: E, filters: [e.a]}], retention: limits, max_age: 1h}
    queues:
      - {name: q, stream: E, consumer: q, filters: [e.*], dead_letter: dead.q, routing: exact}
      - {name: s, stream: F, consumer: s, filters: [e.a, f], routing: exact}
      - {name: r, rpc: true, consumer: r, filters: [ask], routing: exact}
    users:
      - {name: a.b, publish: [e.>], subscribe: [ask r]}
      - {name: c, publish: [], subscribe: []}
`

func TestEditsAreChecked(t *testing.T) {
	want, err := Load("p", []byte(good))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := Load("p", []byte("\ufeff"+strings.ReplaceAll(good, "\n", "\r\n"))); !reflect.DeepEqual(got, want) {
		t.Errorf("with CRLF and a byte-order mark: %v", err)
	}
	for _, edit := range [][3]string{
		{"account: A", "acount: A", `p:3: unknown key "acount"`},
		{"account: A", "account: A }", "p:2: vhost /: account must be"},
		{"source: e", "source: x", `p:7: binding from x: there is no exchange "x"`},
		{"subjects: [f]", "subjects: [e.*.c]", "p:10: stream F: e.*.c overlaps the subjects of stream E"},
		{"{stream: E, filters", "{stream: G, filters", `p:10: stream F: its source "G"`},
		{"retention: limits", "retention: workqueue", "p:10: stream F: retention must be"},
		{"1h", "3600", "p:10: cannot unmarshal"},
		{"1h", "1ms", "p:10: stream F: max age needs to be >= 100ms"},
		{"stream: E, consumer", "stream: G, consumer", `p:12: queue q: there is no stream "G"`},
		{"[e.*]", "[e..x]", "p:12: queue q: \"e..x\": the subject has an empty token"},
		{"[e.*]", "[e.*, e.x]", "p:12: queue q: consumer subject filters cannot overlap"},
		{"dead_letter: dead.q", "dead_letter: dead.x", "p:12: queue q: no stream takes its dead letters"},
		{"dead_letter: dead.q", "order_by: x", `p:12: queue q: metadata key "dotbus.order_by"`},
		{"name: q, stream", "name: q, rpc: true, stream", "p:12: queue q: an RPC queue has no stream"},
		{"[e.a, f]", "[e.b, f]", "p:13: queue s: stream F takes nothing that matches e.b"},
		{"stream: F, consumer: s", "stream: E, consumer: q", "p:13: queue s: it shares a consumer with q"},
		{"filters: [ask]", "filters: [e.ask]", "p:14: queue r: stream E would answer"},
		{"name: c,", "name: A-B,", "p:17: user A-B: another user has its name, or its password in $A_B_PASSWORD"},
		{good, "", "p: it plans no vhosts"},
	} {
		if _, err := Load("p", []byte(strings.Replace(good, edit[0], edit[1], 1))); err == nil || !strings.HasPrefix(err.Error(), edit[2]) {
			t.Errorf("%s: got %v, want %s", edit[1], err, edit[2])
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(good)
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Load("p", []byte(text))
		if err != nil {
			return
		}
		again, err := p.Encode()
		if err == nil {
			_, err = Load("p", again)
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}
