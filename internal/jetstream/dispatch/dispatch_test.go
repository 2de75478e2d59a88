package dispatch

import (
	"bytes"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
)

var t0 = time.Unix(1e9, 0)

// client records what it is sent: "m" for a message, or a status on one line.
type client struct {
	reach Reach
	got   []string
	reply string
}

func (c *client) Reach() Reach { return c.reach }

func (c *client) Notify(s Status) {
	c.got = append(c.got, strings.Join(strings.Fields(string(bytes.TrimPrefix(s.Header, []byte("NATS/1.0")))), " "))
	c.reply = s.Reply
}

func (c *client) expect(t *testing.T, want ...string) {
	t.Helper()
	if !slices.Equal(c.got, want) {
		t.Fatalf("got %q, want %q", c.got, want)
	}
	c.got = nil
}

const messageSize = 100

// feed plays the stream: it runs rounds until n messages are delivered or no
// request can take one, and returns how many are left.
func feed(q *Pulls, now time.Time, n int) int {
	for n > 0 {
		grant, ok := q.Plan(Progress{Pending: uint64(n)}, 64)
		if !ok {
			return n
		}
		n -= fill(q, now, grant, n)
	}
	q.RunDry()
	return 0
}

func fill(q *Pulls, now time.Time, grant Grant, available int) (sent int) {
	stop := Filled
	for ; sent < grant.Msgs && sent*messageSize < grant.Bytes; sent++ {
		if sent == available {
			stop = Dry
			break
		}
		if grant.Strict && (sent+1)*messageSize > grant.Bytes {
			stop = TooLarge
			break
		}
		to, pin := q.Assign(now, messageSize)
		c, _ := to.(*client)
		c.got = append(c.got, "m"+pin)
		q.Assigned()
	}
	q.Settle(stop, sent)
	return sent
}

func ask(q *Pulls, r Request) *client {
	c := new(client)
	q.Add(t0, r, c)
	return c
}

func pending(status string, msgs, bytes int) string {
	return status + " Nats-Pending-Messages: " + strconv.Itoa(msgs) + " Nats-Pending-Bytes: " + strconv.Itoa(bytes)
}

func TestHowARequestEnds(t *testing.T) {
	rules := PullRules{MaxBatch: 10, MaxBytes: 1000, MaxExpires: time.Minute}
	for body, c := range map[string]struct {
		stored int
		want   []string
	}{
		``:                                  {2, []string{"m"}},
		"2\r\n":                             {3, []string{"m", "m"}},
		`{"no_wait":true}`:                  {0, []string{"404 No Messages"}},
		`{"batch":3,"no_wait":true}`:        {1, []string{"m", "404 No Messages"}},
		`{"no_wait":true,"expires":1}`:      {0, []string{pending("408 Request Timeout", 1, 0)}},
		`{"batch":5,"max_bytes":10}`:        {1, []string{pending("409 Message Size Exceeds MaxBytes", 5, 10)}},
		`{"batch":5,"max_bytes":250}`:       {5, []string{"m", "m", pending("409 Message Size Exceeds MaxBytes", 3, 50)}},
		`{"batch":5,"max_bytes":200}`:       {5, []string{"m", "m"}},
		`{"batch":1,"max_bytes":900}`:       {5, []string{"m", pending("409 Batch Completed", 0, 800)}},
		`{"batch":11}`:                      {1, []string{"409 Exceeded MaxRequestBatch of 10"}},
		`{"max_bytes":1001}`:                {1, []string{"409 Exceeded MaxRequestMaxBytes of 1000"}},
		`{"expires":61000000000}`:           {1, []string{"409 Exceeded MaxRequestExpires of 1m0s"}},
		`{"min_pending":1}`:                 {1, []string{"400 Bad Request - Not a Overflow Priority consumer"}},
		`{"batch":2,"expires":60000000000}`: {1, []string{"m"}},
	} {
		t.Run(body, func(t *testing.T) {
			r, err := ParseRequest([]byte(body))
			if err != nil {
				t.Fatal(err)
			}
			q := &Pulls{Rules: rules}
			to := ask(q, r)
			feed(q, t0, c.stored)
			q.Advance(t0.Add(time.Second), Progress{})
			to.expect(t, c.want...)
		})
	}
}

func TestRequestsTakeTurnsAcrossRounds(t *testing.T) {
	q := new(Pulls)
	clients := []*client{ask(q, Request{Batch: 9}), ask(q, Request{Batch: 9}), ask(q, Request{Batch: 9})}
	for _, n := range []int{1, 1, 1, 4, 2} {
		feed(q, t0, n)
	}
	for _, c := range clients {
		c.expect(t, "m", "m", "m")
	}
}

func TestHeartbeatsAndExpiry(t *testing.T) {
	q := new(Pulls)
	c := ask(q, Request{Batch: 2, Expires: 25 * time.Second, Heartbeat: 10 * time.Second})
	for !q.Deadline().IsZero() {
		q.Advance(q.Deadline(), Progress{ConsumerSeq: 3, StreamSeq: 7})
	}
	beat := "100 Idle Heartbeat Nats-Last-Consumer: 3 Nats-Last-Stream: 7"
	c.expect(t, beat, beat, pending("408 Request Timeout", 2, 0))
}

func TestARequestOutlastsItsExpiryWhileInARound(t *testing.T) {
	q, late := new(Pulls), t0.Add(time.Hour)
	c := ask(q, Request{Batch: 2, Expires: time.Second})
	grant, _ := q.Plan(Progress{}, 1)
	q.Advance(late, Progress{})
	fill(q, late, grant, 1)
	q.Advance(q.Deadline(), Progress{})
	c.expect(t, "m", pending("408 Request Timeout", 1, 0))
}

func TestGoneClientsMakeRoom(t *testing.T) {
	q := &Pulls{Rules: PullRules{MaxWaiting: 1}}
	first := ask(q, Request{Batch: 1})
	ask(q, Request{Batch: 1}).expect(t, "409 Exceeded MaxWaiting")
	first.reach = Gone
	next := ask(q, Request{Batch: 1})
	feed(q, t0, 1)
	next.expect(t, "m")
}

type pinner struct{ events []string }

func (p *pinner) Pinned(string) string {
	p.events = append(p.events, "pinned")
	return strconv.Itoa(len(p.events))
}

func (p *pinner) Unpinned(_, reason string) { p.events = append(p.events, reason) }

func TestPriorityPolicies(t *testing.T) {
	queue := func(policy jsapi.PriorityPolicy) *Pulls {
		return &Pulls{Rules: PullRules{Policy: policy, Groups: []string{"g"}, PinTimeout: time.Second}, Pins: new(pinner)}
	}
	t.Run("pinned", func(t *testing.T) {
		q := queue(jsapi.PriorityPinned)
		first, standby := ask(q, Request{Batch: 3, Group: "g"}), ask(q, Request{Batch: 3, Group: "g"})
		feed(q, t0, 2)
		ask(q, Request{Batch: 1, Group: "g", PinID: "other"}).expect(t, "423 Nats-Pin-Id mismatch")
		q.Advance(q.Deadline(), Progress{})
		feed(q, t0, 1)
		first.expect(t, "m1", "m1", pending("423 Nats-Pin-Id mismatch", 1, 0))
		standby.expect(t, "m3")
	})
	t.Run("overflow", func(t *testing.T) {
		q := queue(jsapi.PriorityOverflow)
		spare, main := ask(q, Request{Batch: 9, Group: "g", MinPending: 3}), ask(q, Request{Batch: 1, Group: "g"})
		if left := feed(q, t0, 5); left != 2 {
			t.Errorf("%d left", left)
		}
		main.expect(t, "m")
		spare.expect(t, "m", "m")
	})
	t.Run("prioritized", func(t *testing.T) {
		q := queue(jsapi.PriorityPrioritized)
		low, high := ask(q, Request{Batch: 9, Group: "g", Priority: 5}), ask(q, Request{Batch: 2, Group: "g", Priority: 1})
		feed(q, t0, 3)
		high.expect(t, "m", "m")
		low.expect(t, "m")
	})
}

// However requests and messages interleave, no request gets more than it asked
// for or anything after its end, and what it is told is pending adds up.
func TestRequestsAddUp(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		q, now, asked := new(Pulls), t0, map[*client]Request{}
		for range 40 {
			r := Request{
				Batch: rapid.IntRange(1, 5).Draw(t, "batch"), MaxBytes: 70 * rapid.IntRange(0, 5).Draw(t, "bytes"),
				NoWait: rapid.Bool().Draw(t, "no_wait"), Expires: time.Duration(rapid.IntRange(1, 9).Draw(t, "expires")),
			}
			c := new(client)
			q.Add(now, r, c)
			asked[c], now = r, now.Add(1)
			if grant, ok := q.Plan(Progress{}, rapid.IntRange(1, 4).Draw(t, "width")); ok {
				q.Advance(now, Progress{})
				fill(q, now, grant, rapid.IntRange(0, 4).Draw(t, "stored"))
			}
		}
		for !q.Deadline().IsZero() {
			q.Advance(q.Deadline(), Progress{})
		}
		for c, r := range asked {
			n := len(slices.DeleteFunc(slices.Clone(c.got), func(s string) bool { return s != "m" }))
			msgs, bytes := r.Batch-n, max(r.MaxBytes-n*messageSize, 0)
			switch ends := c.got[n:]; {
			case msgs < 0 || r.MaxBytes > 0 && n*messageSize > r.MaxBytes || len(ends) > 1:
				t.Fatalf("%+v got %q", r, c.got)
			case len(ends) == 0 && (msgs > 0 && r.MaxBytes == 0 || bytes > 0):
				t.Fatalf("%+v was left waiting after %q", r, c.got)
			case len(ends) == 1 && !strings.HasSuffix(ends[0], pending("", msgs, bytes)):
				t.Fatalf("%+v got %q", r, c.got)
			}
		}
	})
}

func TestFlowControl(t *testing.T) {
	c := new(client)
	p := &Push{Rules: PushRules{Heartbeat: time.Second, FlowPrefix: "fc."}, To: c}
	p.SetActive(t0, true)
	p.Sent(t0, flowWindow/2)
	p.Sent(t0, flowWindow/2)
	c.expect(t, "100 FlowControl Request")
	p.Confirm("fc.7")
	if _, ok := p.Plan(t0); ok {
		t.Fatal("a client that has confirmed nothing gets more than a window")
	}
	p.Advance(p.Deadline(), Progress{})
	c.expect(t, "100 Idle Heartbeat Nats-Last-Consumer: 0 Nats-Last-Stream: 0 Nats-Consumer-Stalled: fc.1")
	p.Confirm("fc.1")
	if grant, _ := p.Plan(t0); grant.Bytes != roundBytes || c.reply != "fc.2" {
		t.Fatalf("after a confirmation: %+v, and asked %q", grant, c.reply)
	}
}

func TestRateLimit(t *testing.T) {
	p, now, sent := &Push{Rules: PushRules{BitsPerSecond: 80_000}, To: new(client)}, t0, 0
	p.SetActive(now, true)
	for now.Before(t0.Add(10 * time.Second)) {
		grant, ok := p.Plan(now)
		if !ok {
			now = p.Deadline()
			p.Advance(now, Progress{})
		}
		for left := grant.Bytes; left > 0; left -= messageSize {
			p.Sent(now, messageSize)
			sent += messageSize
		}
	}
	if sent < 100_000 || sent > 102_000 {
		t.Errorf("%d bytes in ten seconds at 10,000 a second", sent)
	}
}

func TestReplayKeepsSpacing(t *testing.T) {
	r, stored := NewReplay(t0), t0.Add(-time.Hour).UnixNano()
	for _, step := range []struct{ now, next, due time.Duration }{
		{0, 0, 0},
		{0, time.Second, time.Second},
		{time.Minute, time.Second, time.Minute}, // the client was away
		{time.Minute, 3 * time.Second, time.Minute + 2*time.Second},
		{2 * time.Minute, 2 * time.Hour, 2 * time.Minute}, // stored since the replay began
	} {
		if _, due := r.Plan(t0.Add(step.now), stored+int64(step.next)); due.Sub(t0) != step.due {
			t.Fatalf("%+v: due at %v", step, due.Sub(t0))
		}
	}
	if r.Active() {
		t.Error("still replaying")
	}
}

func FuzzParseRequest(f *testing.F) {
	for _, seed := range []string{"", "5", "-1", "abc", `{"batch":1,"expires":10,"idle_heartbeat":6}`, `{"x":1}`, `{"max_bytes":-1}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		if r, err := ParseRequest(body); err == nil && (r.Batch < 1 || r.MaxBytes < 0 || r.Heartbeat > r.Expires) {
			t.Errorf("accepted %+v", r)
		}
	})
}
