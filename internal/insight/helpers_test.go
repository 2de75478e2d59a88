package insight_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/dotbus/dotbus/internal/insight"
	"github.com/dotbus/dotbus/internal/servertest"
)

// client is a named connection that fails the test on any error.
type client struct {
	*nats.Conn
	t *testing.T
}

func connect(t *testing.T, s *servertest.Server, name string, options ...nats.Option) client {
	t.Helper()
	return client{s.Client(append(options, nats.Name(name))...), t}
}

func login(t *testing.T, s *servertest.Server, user string) client {
	t.Helper()
	return connect(t, s, user, nats.UserInfo(user, "secret"))
}

func (c client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

// listen takes "pattern" or "pattern queue".
func (c client) listen(subscriptions ...string) {
	c.t.Helper()
	for _, s := range subscriptions {
		pattern, queue, _ := strings.Cut(s, " ")
		_, err := c.QueueSubscribe(pattern, queue, func(*nats.Msg) {})
		c.must(err)
	}
	c.must(c.Flush())
}

func (c client) send(subjects ...string) {
	c.t.Helper()
	for _, s := range subjects {
		c.must(c.Publish(s, []byte("1234")))
	}
	c.must(c.Flush())
}

// api makes a JetStream request, until a cluster is ready to grant it.
func (c client) api(subject, body string) {
	c.t.Helper()
	servertest.Eventually(c.t, subject+" succeeds", func() bool {
		reply, err := c.Request("$JS.API."+subject, []byte(body), servertest.Patience)
		if err == nil && strings.Contains(string(reply.Data), `"code":400`) && !strings.Contains(string(reply.Data), "peers") {
			c.t.Fatalf("%s: %s", subject, reply.Data)
		}
		return err == nil && !strings.Contains(string(reply.Data), `"error"`)
	})
}

func (c client) addConsumer(stream, name, settings string) {
	c.t.Helper()
	c.api("CONSUMER.CREATE."+stream+"."+name, fmt.Sprintf(`{"stream_name":%q,"config":{"durable_name":%q,"ack_policy":"explicit"%s}}`, stream, name, settings))
}

func (c client) store(subjects ...string) {
	c.t.Helper()
	for _, s := range subjects {
		_, err := c.Request(s, nil, servertest.Patience)
		c.must(err)
	}
}

func (c client) raw(subject string, request any) []byte {
	c.t.Helper()
	body, err := json.Marshal(request)
	c.must(err)
	reply, err := c.Request(subject, body, servertest.Patience)
	c.must(err)
	return reply.Data
}

// refusal returns the code with which a request is refused, or 0.
func (c client) refusal(subject string, request any) int {
	c.t.Helper()
	var reply struct{ Error insight.Failure }
	c.must(json.Unmarshal(c.raw(subject, request), &reply))
	return reply.Error.Code
}

func ask[Answer any](c client, subject string, request any) (answer Answer) {
	c.t.Helper()
	data := c.raw(subject, request)
	if strings.HasPrefix(string(data), `{"error"`) {
		c.t.Fatalf("%s: %s", subject, data)
	}
	c.must(json.Unmarshal(data, &answer))
	return answer
}

func (c client) topology(r insight.TopologyRequest) insight.Topology {
	c.t.Helper()
	return ask[insight.Topology](c, insight.TopologySubject, r)
}

func (c client) explain(subject, user string) insight.Explanation {
	c.t.Helper()
	return ask[insight.Explanation](c, insight.ExplainSubject, insight.ExplainRequest{Subject: subject, User: user})
}

// findings returns those of some checks, as "level check summary fix".
func (c client) findings(checks ...string) (lines []string) {
	c.t.Helper()
	for _, f := range ask[insight.Checkup](c, insight.DoctorSubject, insight.DoctorRequest{}).Findings {
		if len(checks) == 0 || slices.Contains(checks, f.Check) {
			lines = append(lines, fmt.Sprint(f.Level, " ", f.Check, " ", f.Summary, " ", f.Fix))
		}
	}
	return lines
}

func receivers(list []insight.Receiver) string {
	var all []string
	for _, r := range list {
		text := fmt.Sprintf("%s %s on %s", r.Kind, r.Name, r.Pattern)
		if r.Count > 1 {
			text += fmt.Sprint(" x", r.Count)
		}
		for _, c := range r.Consumers {
			text += " >" + c.Name
			for _, w := range c.Workers {
				text += map[bool]string{false: " pulled by ", true: " pushed to "}[c.Push] + w.Name
			}
		}
		all = append(all, text)
	}
	return "[" + strings.Join(all, ", ") + "]"
}

// picture gives each subject a line: its publishers with msgs/unheard/denied, then its receivers.
func picture(top insight.Topology) (lines []string) {
	for _, s := range top.Subjects {
		line := strings.Join(append([]string{s.Subject}, s.MappedTo...), " => ")
		for _, p := range s.Publishers {
			line += fmt.Sprintf(" %s:%d/%d/%d", p.Name, p.Msgs, p.Unheard, p.Denied)
		}
		lines = append(lines, line+" "+receivers(s.Receivers))
	}
	if len(top.Idle) > 0 {
		lines = append(lines, "idle "+receivers(top.Idle))
	}
	return lines
}

func expect(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("got:\n%s\nwant:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

// expectLike is expect for lines of which only some parts, separated by "…", are given.
func expectLike(t *testing.T, got []string, want ...string) {
	t.Helper()
	if !like(got, want...) {
		expect(t, got, want...)
	}
}

// await is expectLike for lines that may take a while to come true.
func await(t *testing.T, lines func() []string, want ...string) {
	t.Helper()
	var got []string
	defer func() { expectLike(t, got, want...) }()
	servertest.Eventually(t, "the answer is as expected", func() bool {
		got = lines()
		return like(got, want...)
	})
}

func like(got []string, want ...string) bool {
	return slices.EqualFunc(got, want, func(line, parts string) bool {
		return !slices.ContainsFunc(strings.Split(parts, "…"), func(part string) bool { return !strings.Contains(line, part) })
	})
}
