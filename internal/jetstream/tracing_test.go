package jetstream_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

// trace publishes a traced message, and returns each node's report as one line, sorted.
func (c *client) trace(subject string, header ...string) (lines []string) {
	c.t.Helper()
	reports := c.listen(c.nc.NewInbox())
	m := &nats.Msg{Subject: subject, Header: nats.Header{"Nats-Trace-Dest": {reports.Subject}}}
	for pair := range slices.Chunk(header, 2) {
		m.Header.Set(pair[0], pair[1])
	}
	c.must(c.nc.PublishMsg(m))
	for due := 1; due > 0; due-- {
		var report struct {
			Request struct{ Header nats.Header }
			Hops    int
			Events  []struct {
				Type, Name, Acc, Subj, From, To, Hop, Sub, Queue, Stream, Subject, Error string
				NoInterest                                                               bool
			}
		}
		c.must(json.Unmarshal(c.next(reports).Data, &report))
		var steps []string
		for _, e := range report.Events {
			text := fmt.Sprintln(e.Type, e.Name, e.Acc, e.Subj, e.From, e.To, e.Hop, e.Sub, e.Queue, e.Stream, e.Subject, e.Error)
			if e.NoInterest {
				text += "nointerest"
			}
			steps = append(steps, strings.Join(strings.Fields(text), " "))
		}
		slices.Sort(steps[1:])
		lines, due = append(lines, report.Request.Header.Get("Nats-Trace-Hop")+strings.Join(steps, "; ")), due+report.Hops
	}
	slices.Sort(lines)
	return lines
}

func (c *client) expectTrace(got []string, want ...string) {
	c.t.Helper()
	if !slices.Equal(got, want) {
		c.t.Errorf("the trace is\n%q, want\n%q", got, want)
	}
}

// expectHeard checks the subjects that sub, on the same node, has had so far.
func (c *client) expectHeard(sub *nats.Subscription, want ...string) {
	c.t.Helper()
	c.must(c.nc.Flush())
	var got []string
	for n, _, _ := sub.Pending(); n > 0; n-- {
		got = append(got, c.next(sub).Subject)
	}
	if !slices.Equal(got, want) {
		c.t.Errorf("%s heard %q, want %q", sub.Subject, got, want)
	}
}

const traceOnly = "Nats-Trace-Only"

func TestTraceFollowsAMessage(t *testing.T) {
	t.Parallel()
	c := start(t, `jetstream: true, mappings { old: "s.a" }`, nats.Name("me"))
	s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.*"}, MaxMsgs: 1, Discard: jetstream.DiscardNew})
	c.stream(jetstream.StreamConfig{Name: "I", Retention: jetstream.InterestPolicy})
	plain := c.listen("s.*")
	for range 2 {
		_, err := c.nc.QueueSubscribeSync("s.a", "q")
		c.must(err)
	}
	const way = "in me $G old; eg me s.*; eg me s.a q; js S s.a%s; sm s.a"
	c.expectTrace(c.trace("old", traceOnly, "true"), fmt.Sprintf(way, ""))
	c.expectHeard(plain)
	c.expectHeld(s)
	c.expectTrace(c.trace("old", "Nats-Msg-Id", "1"), fmt.Sprintf(way, ""))
	c.expectHeard(plain, "s.a")
	c.expectHeld(s, 1)
	c.expectTrace(c.trace("old", "Nats-Msg-Id", "1"), fmt.Sprintf(way, " duplicate of sequence 1"))
	c.expectTrace(c.trace("old"), fmt.Sprintf(way, " maximum messages exceeded"))
	c.expectTrace(c.trace("I"), "in me $G I; js I I nointerest")
	c.expectTrace(c.trace("$JS.API.STREAM.DELETE.S", traceOnly, "1"), "in me $G $JS.API.STREAM.DELETE.S; eg $JS.API.>")
	c.expectHeld(s, 1)

	wide := []*nats.Subscription{c.listen("w"), c.listen("w")}
	c.expectTrace(c.trace("w", traceOnly, "ON"), "in me $G w; eg me w; eg me w")
	c.expectHeard(wide[1])
}

const tracedAccounts = `accounts {
	A { users: [{user: a, password: pw}, {user: u, password: pw, permissions: {publish: "open.>"}}]
		exports: [{stream: "news"}], imports: [{service: {account: B, subject: "inner"}, to: "ask"}] }
	B { users: [{user: b, password: pw}], exports: [{service: "inner"}], imports: [{stream: {account: A, subject: "news"}, prefix: "their"}] }
}`

func TestTraceStaysWithinTheUsersRights(t *testing.T) {
	t.Parallel()
	a := start(t, tracedAccounts, login("a"))
	b := connect(t, a.srv, login("b"))
	u := connect(t, a.srv, login("u"), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	beyond := b.listen(">")
	for _, only := range []string{"true", "false"} {
		a.expectTrace(a.trace("news", traceOnly, only), "in A news; se news")
		a.expectTrace(a.trace("ask", traceOnly, only), "in A ask; si ask")
	}
	b.expectHeard(beyond, "their.news", "inner")

	u.expectTrace(u.trace("locked"), `in A locked Permissions Violation for Publish to "locked"`)
	all := a.listen(">")
	for _, dest := range []string{"locked", "open.*", "_INBOX.other", "$JS.ACK.S.c.1.1.1.1.0"} {
		u.must(u.nc.PublishMsg(&nats.Msg{Subject: "open.a", Header: nats.Header{"Nats-Trace-Dest": {dest}}}))
		u.must(u.nc.Flush())
		if err := u.nc.LastError(); err == nil || !strings.Contains(err.Error(), dest) {
			t.Errorf("tracing to %s gave %v", dest, err)
		}
	}
	a.expectHeard(all)
}

func TestTraceCrossesNodes(t *testing.T) {
	t.Parallel()
	nodes := servertest.StartCluster(t, 2, tracedAccounts)
	near, far := connect(t, nodes[0], login("a")), connect(t, nodes[1], login("a"), nats.Name("far"))
	other := connect(t, nodes[1], login("b"))
	beyond, heard := other.listen(">"), far.listen("news")
	var got []string
	servertest.Eventually(t, "the subscription is known", func() bool {
		got = near.trace("news", traceOnly, "true")
		return len(got) == 2
	})
	want := []string{"1in n1 A news; eg far news", "in A news; eg n2 1; se news"}
	near.expectTrace(got, want...)
	far.expectHeard(heard)
	near.expectTrace(near.trace("news"), want...)
	far.expectHeard(heard, "news")
	other.expectHeard(beyond, "their.news") // and no report
}
