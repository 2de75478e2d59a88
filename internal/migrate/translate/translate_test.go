package translate_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/plantest"
	"github.com/dotbus/dotbus/internal/migrate/translate"
)

var options = translate.Options{RPC: regexp.MustCompile(`^ask`), MaxWords: 3}

// A case lists its items briefly: exchanges as "NAME TYPE ARGUMENTS", queues as "NAME ARGUMENTS", and
// bindings as "SOURCE QUEUE KEY ARGUMENTS". Each of want is a regexp for one line that describe returns.
type testCase struct {
	name                        string
	exchanges, queues, bindings string
	more                        string
	want                        []string
}

func (c testCase) definitions() string {
	section := func(items string, fields ...string) string {
		var objects []string
		for item := range strings.SplitSeq(items, ";") {
			words, arguments, _ := strings.Cut(item, "{")
			object := `"arguments": {` + strings.TrimSuffix(arguments, "}") + "}"
			for i, word := range strings.Fields(words) {
				object += fmt.Sprintf(", %q: %q", fields[i], word)
			}
			if words != "" {
				objects = append(objects, "\n{"+object+"}")
			}
		}
		return "[" + strings.Join(objects, ",") + "]"
	}
	return fmt.Sprintf(`{"exchanges": %s, "queues": %s, "bindings": %s, %s}`, section(c.exchanges, "name", "type"), section(c.queues, "name"),
		section(c.bindings, "source", "destination", "routing_key", "destination_type"), c.more)
}

// describe returns a line for each item of a plan.
func describe(t *testing.T, p *plan.Plan) (text string) {
	add := func(kind string, item any) {
		var node yaml.Node
		plantest.Must(t, node.Encode(item))
		node.Style = yaml.FlowStyle
		line, err := yaml.Marshal(&node)
		plantest.Must(t, err)
		text += kind + " " + strings.NewReplacer("'", "", "{name: ", "", "\n", "").Replace(string(line)) + "\n"
	}
	for _, item := range p.Other {
		add("other", item)
	}
	for _, v := range p.Vhosts {
		text += fmt.Sprintln("vhost", v.Name, v.Account, v.MaxConnections)
		for _, x := range v.Exchanges {
			add("exchange", x)
		}
		for _, s := range v.Streams {
			add("stream", s)
		}
		for _, q := range v.Queues {
			add("queue", q)
		}
		for _, u := range v.Users {
			add("user", u)
		}
		for _, item := range v.Other {
			add("other", item)
		}
	}
	return text
}

var cases = []testCase{{
	name: "topic bindings", exchanges: "e topic", queues: "a; b; c", bindings: "e a order.#; e a order.*; e b #.*; e c #.error",
	want: []string{
		`queue a, .*filters: \[e.order, e.order.>, queue.a\], ack_wait: 30m0s, routing: exact}`,
		`queue b, .*filters: \[e.>, queue.b\].*routing: exact`,
		`queue c, .*filters: \[e.\*.\*.error, e.\*.error, e.error, queue.c\].*routing: approximate.*up to 3 words`,
		`stream E, subjects: \[e, e.>, queue.a, queue.b, queue.c\], retention: interest}`,
	},
}, {
	name: "headers", exchanges: "h headers", queues: "all; none; some; x",
	bindings: `h all k {"x-y": 1}; h none k {"x-match": "any"}; h some k {"a": 1}; h x k {"x-match": "all-with-x", "x-y": 1}`,
	want: []string{
		`queue all, .*\[h, h.>, queue.all\].*routing: exact`, `queue none, .*\[queue.none\].*routing: exact`,
		`queue some, .*\[h, h.>, queue.some\].*routing: not translatable`, `queue x, .*routing: not translatable`,
	},
}, {
	name: "an alternate exchange", exchanges: "e topic; rest fanout", queues: "a; lost", bindings: "e a a.*; e a *.b; rest lost",
	more: `"policies": [{"name": "p", "pattern": "^e$", "definition": {"alternate-exchange": "rest"}}]`,
	want: []string{`exchange e, .*alternate: rest.*not translatable`, `stream E, subjects: \[e.\*.\*, queue.a\]`, `queue a, .*routing: exact`, `queue lost, .*routing: not translatable`},
}, {
	name: "plugins", exchanges: `h x-consistent-hash; d x-delayed-message {"x-delayed-type": "topic"}; u x-odd`, queues: "h1; h2; late; odd",
	bindings: "h h1 1; h h2 2; d late a.*; u odd k",
	want: []string{
		`queue h1, .*consumer: h, filters: \[h, h.>, queue.h1, queue.h2\].*order_by: subject, routing: approximate`, `queue h2, .*consumer: h,`,
		`queue late, .*\[d.a.\*, queue.late\].*routing: not translatable`, `queue odd, .*\[queue.odd, u, u.>\].*routing: not translatable`,
	},
}, {
	name: "requests stay out of streams", exchanges: "e direct; f topic", queues: "ask; job; ask2; audit; my-rpc", bindings: "e ask q; e job j; f ask2 q; f audit #",
	want: []string{
		`queue ask, type: classic, rpc: true, consumer: ask, filters: \[e.q, queue.ask\], routing: exact`, `stream E, subjects: \[e.j, queue.job\]`,
		`queue ask2, .*routing: not translatable.*Stream F`, `queue my-rpc, .*stream: MY-RPC.*--rpc`,
	},
}, {
	name: "limits", exchanges: "e fanout; f fanout", bindings: "e plain; e short; e log; f t1; f t2",
	queues: `plain; short {"x-max-length": "5", "x-overflow": "reject-publish"}; log {"x-queue-type": "stream", "x-max-age": "1M"}; t1 {"x-message-ttl": 0}; t2 {"x-message-ttl": 1e1}`,
	want: []string{
		`stream E, subjects: \[e, e.>, queue.plain\], retention: interest, replicas: 3}`,
		`stream SHORT, subjects: \[queue.short\], sources: \[{stream: E, filters: \[e, e.>\]}\], retention: interest, max_msgs: 5, discard: new}`,
		`stream LOG, .*retention: limits, replicas: 3, max_age: 720h`, `stream F, subjects: \[f, f.>, queue.t1, queue.t2\], retention: interest, max_age: 100ms}`,
	},
}, {
	name: "no limit drops what RabbitMQ would dead-letter", queues: `a {"x-message-ttl": 60000, "x-max-length": 5, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "b"}; b`,
	want: []string{`stream A, subjects: \[queue.a\], retention: interest, max_msgs: 5, discard: new}`, `queue a, .*dead_letter: dead-letter.a.*not translatable.*after 1m\.`},
}, {
	name: "policies", queues: `records {"x-max-length": 7, "x-message-ttl": 9000, "x-overflow": "drop-head"}; amq.x; q {"x-queue-type": "quorum"}`,
	more: `"policies": [
		{"name": "low", "pattern": "", "definition": {"max-length-bytes": 1000}},
		{"name": "high", "pattern": "^(?!amq\\.).*ord", "priority": 2, "definition": {"max-length": 50, "message-ttl": 5000, "overflow": "reject-publish", "made-up": 1}},
		{"name": "kind", "pattern": ".", "priority": 1, "apply-to": "quorum_queues", "definition": {"delivery-limit": 2}}],
		"parameters": [{"component": "operator_policy", "name": "cap", "value": {"pattern": "amq", "definition": [["max-length-bytes", 900]]}}]`,
	want: []string{
		`stream RECORDS, .*max_age: 5s, max_msgs: 7}`, `stream AMQ~X, .*interest, max_bytes: 900}`, `queue q, .*max_deliver: 3`, `stream Q, .*replicas: 3}`,
		`other .*high.*folded into records.*made-up`, `other .*operator policy, name: cap.*folded into amq.x`,
	},
}, {
	name: "the type of a queue", queues: `q; c {"x-queue-type": "classic", "x-delivery-limit": 1}; u {"x-delivery-limit": -1}`,
	more: `"rabbit_version": "4.2.5", "vhosts": [{"name": "/", "metadata": {"default_queue_type": "quorum"}, "limits": [["max-connections", 9]]}]`,
	want: []string{`queue q, type: quorum.*max_deliver: 21`, `queue c, type: classic.*30m0s, routing.*x-delivery-limit`, `queue u, .*30m0s, routing: exact}`, `vhost / DEFAULT 9`},
}, {
	name: "dead letters", exchanges: "e direct; dlx direct", bindings: "e a ka; dlx da ka; dlx db kb",
	queues: `a {"x-dead-letter-exchange": "dlx"}; b {"x-dead-letter-exchange": "dlx", "x-dead-letter-routing-key": "kb"}; c {"x-dead-letter-exchange": "none"}; da; db;` +
		`x {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "y"}; y {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "x"}; self {"x-dead-letter-exchange": ""}`,
	want: []string{
		`queue da, .*\[dead-letter.a, dlx.ka, queue.da\]`, `queue db, .*\[dead-letter.b, dlx.kb, queue.db\]`, `queue c, .*30m0s, routing.*reach no queue`,
		`queue x, .*dead_letter: dead-letter.x`, `queue "y", .*30m0s, routing.*would come back`, `queue self, .*30m0s, routing.*straight back`,
	},
}, {
	name: "dead letters are exact only if every key takes the same way", exchanges: "e direct; dlx direct; all topic", bindings: "e a k1; e a k2; e b k1; e c k1; dlx d k1; all d1 #; all d2 *",
	queues: `a {"x-dead-letter-exchange": "dlx"}; b {"x-dead-letter-exchange": "dlx"}; c {"x-dead-letter-exchange": "all"}; d; d1; d2`,
	want:   []string{`queue a, .*approximate, text: "?Each of its dead letters goes to d,`, `queue b, .*exact, text: Its dead letters go to d\.`, `queue c, .*exact, text: Its dead letters go to d1 and d2`},
}, {
	name: "dead letters keep their keys from queue to queue", exchanges: "e direct; last direct", bindings: "e a k; inner b k; last c k",
	more:   `"exchanges": [{"name": "inner", "type": "direct", "internal": true}]`,
	queues: `a {"x-dead-letter-exchange": "inner"}; b {"x-dead-letter-exchange": "last", "x-message-ttl": 5}; c`,
	want:   []string{`queue c, .*dead-letter.b.*approximate.*not what expires`},
}, {
	name: "a policy with a key that a type of queue lacks", queues: `c {"x-overflow": "drop-head"}; q {"x-queue-type": "quorum", "x-overflow": "drop-head"}`,
	more: `"policies": [
		{"name": "mirror", "pattern": "", "priority": 2.0, "apply-to": " Queues ", "definition": {"ha-mode": "all", "message-ttl": 5000, "max-length": 3, "overflow": "reject-publish"}},
		{"name": "next", "pattern": "", "definition": {"delivery-limit": 2, "max-length": 9, "overflow": "reject-publish"}}]`,
	want: []string{`stream C, .*max_age: 5s, max_msgs: 3}`, `stream Q, .*replicas: 3, max_msgs: 9, discard: new}`, `other .*mirror.*none of it to a quorum queue`},
}, {
	name: "retry loops", exchanges: "e topic; retry fanout", bindings: "e work a.*; retry wait; retry audit",
	queues: `work {"x-dead-letter-exchange": "retry"}; wait {"x-dead-letter-exchange": "e", "x-message-ttl": 15000}; audit; delay {"x-dead-letter-exchange": "e", "x-dead-letter-routing-key": "a.b", "x-message-ttl": 1}`,
	want: []string{
		`queue work, .*dead_letter: dead-letter.work, retry_delay: 15s`, `queue wait, type: classic, routing: approximate`, `queue audit, .*\[dead-letter.work, queue.audit,`,
		`queue delay, .*consumer: delay.*not translatable`, `stream DELAY, subjects: \[queue.delay\], retention: interest}`,
	},
}, {
	name: "a retry loop on one exchange", exchanges: "e direct", bindings: "e work job; e wait later",
	queues: `work {"x-dead-letter-exchange": "e", "x-dead-letter-routing-key": "later"}; wait {"x-dead-letter-exchange": "e", "x-dead-letter-routing-key": "job", "x-message-ttl": 1000}`,
	want:   []string{`queue work, .*30m0s, retry_delay: 1s`, `stream E, subjects: \[e.job, queue.work\]`},
}, {
	name: "what the file lacks or should not have", exchanges: "dotbus.bridge fanout", queues: `q {"x-max-priority": 5, "x-odd": 1}; q; dotbus.bridge.tap`,
	bindings: "amq.direct q *; gone ghost k; amq.topic amq.gen-1 k; amq.topic dotbus.bridge.tap #", more: `"queus": [], "users": [{"name": "idle"}]`,
	want: []string{
		`queue q, .*\[amq~direct.%2A, queue.q\].*defined again on line 4.*priority.*x-odd`, `queue ghost, .*routing: approximate.*gone is used and not defined.*bound and not defined`,
		`other .*amq.topic to amq.gen-1`, `other .*dotbus.bridge.tap`, `other .*key, name: queus`, `other .*user, name: idle`, `user migrate@DEFAULT, publish: \[>\]`,
	},
}, {
	name: "permissions", exchanges: "records topic; other topic", queues: "ask; q", bindings: "records q #",
	more: `"permissions": [{"user": "a.b", "write": "ord", "read": "^q$"}, {"user": "a_b"}, {"user": "two"}, {"user": "two", "vhost": "v 2", "configure": ".*", "write": ".*", "read": "^.*$"},
		{"user": "t", "configure": ".*", "write": ".*", "read": ".*"}],
		"topic_permissions": [{"user": "t", "exchange": "records", "write": "^{username}\\.(x|y)\\..*", "read": "^a\\.[^.]+$"}, {"user": "t", "exchange": "other", "write": "a", "read": "^a.b$"}]`,
	want: []string{
		`user a.b, inbox: _INBOX_a_b, publish: \[\$JS.ACK.RECORDS.q.>, \S+INFO.RECORDS.q, \S+NEXT.RECORDS.q, records, records.>\], subscribe: \[_INBOX_a_b.>\]`,
		`user a_b-2, publish: \[\], subscribe: \[\]`, `user two@DEFAULT, publish: \[\]`, `user two@V_2, publish: \[>\]`,
		`user t, .*NEXT.RECORDS.q, queue.>, records.t.x.>, records.t.y.>\], subscribe: \[records.a.\*, queue.ask ask, _INBOX_t.>\], allow_responses: true.*whole words`,
	},
}}

func TestTranslations(t *testing.T) {
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			got := describe(t, plantest.Plan(t, c.definitions(), options))
			for _, want := range c.want {
				if !regexp.MustCompile("(?m)^" + want).MatchString(got) {
					t.Errorf("no line matches %s", want)
				}
			}
			if t.Failed() {
				t.Log(got)
			}
		})
	}
}

func TestBadSettings(t *testing.T) {
	for want, c := range map[string]testCase{
		"f:3: queue b: x-message-ttl must be a whole number": {queues: `a; b {"x-message-ttl": "soon"}`},
		"f:2: queue a: x-max-length cannot be negative":      {queues: `a {"x-max-length": -1}`},
		"f:2: queue a: x-overflow must be drop-head":         {queues: `a {"x-overflow": "drop"}`},
		"f:2: queue a: x-max-age must be a number and":       {queues: `a {"x-queue-type": "stream", "x-max-age": "1w"}`},
		"f:3: queue a: x-dead-letter-exchange must be a":     {queues: "a", more: "\n" + `"policies": [{"name": "p", "definition": {"dead-letter-exchange": 1}}]`},
		"f:1: policy p: error parsing regexp":                {more: `"policies": [{"name": "p", "pattern": "*"}]`},
		"f:1: policy p: apply-to must be one of":             {more: `"policies": [{"name": "p", "apply-to": "queue"}]`},
		"f:1: write permission of u: error parsing regexp":   {more: `"permissions": [{"user": "u", "write": "("}]`},
		"f: it defines no vhosts":                            {},
	} {
		defs, err := definitions.Parse("f", []byte(c.definitions()))
		plantest.Must(t, err)
		if _, err := translate.Plan(defs, options); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func wide(queues int) string {
	c := testCase{exchanges: "e topic"}
	var names, bindings []string
	for i := range queues {
		names, bindings = append(names, fmt.Sprint("q", i)), append(bindings, fmt.Sprintf("e q%d a.%[1]d.#", i))
	}
	c.queues, c.bindings = strings.Join(names, ";"), strings.Join(bindings, ";")
	return c.definitions()
}

func TestMoreQueuesThanAStreamHasSubjects(t *testing.T) {
	defs, err := definitions.Parse("f", []byte(wide(jsapi.MaxSubjects)))
	plantest.Must(t, err)
	p, err := translate.Plan(defs, options) // which checks that a stream takes each filter
	plantest.Must(t, err)
	if s := p.Vhosts[0].Streams; len(s) != 2 || s[1].Name != "E" || s[1].Subjects[1] != "e.>" || s[1].Sources[0].Stream != s[0].Name {
		t.Errorf("%d streams, of which the first is %s", len(s), s[0].Name)
	}
}

func BenchmarkPlan(b *testing.B) {
	for _, queues := range []int{100, 1000, 10_000, 100_000} {
		text := []byte(wide(queues))
		b.Run(fmt.Sprint(queues), func(b *testing.B) {
			for b.Loop() {
				defs, err := definitions.Parse("f", text)
				plantest.Must(b, err)
				p, err := translate.Plan(defs, options)
				plantest.Must(b, err)
				_, err = p.Encode()
				plantest.Must(b, err)
			}
		})
	}
}
