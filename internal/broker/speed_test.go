package broker_test

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/servertest"
)

const floodSize = 2000

// floods are kinds of traffic. In each, user u publishes and user v subscribes.
var floods = []struct {
	name, accounts, subs string
	subject              func(i int) string
}{
	{name: "plain", subs: "SUB orders.> 1\r\n"},
	{name: "fan-out", subs: "SUB orders.> 1\r\nSUB orders.*.* 2\r\nSUB *.us.* 3\r\n"},
	{name: "queue", subs: "SUB orders.> q 1\r\nSUB orders.*.* q 2\r\n"},
	{name: "new-subjects", subs: "SUB orders.> 1\r\n", subject: func(i int) string { return fmt.Sprintf("orders.%04d.created", i) }},
	{name: "permissions", subs: "SUB orders.> 1\r\n", accounts: `A { users: [$U, $V], default_permissions: {publish: "orders.>", subscribe: {deny: "*.secret"}} }`},
	{name: "mapping", subs: "SUB orders.> 1\r\n", accounts: `A { users: [$U, $V], mappings { "orders.*.*": "orders.$2.$1" } }`},
	{name: "copy", subs: "SUB orders.> 1\r\n", accounts: `A { users: [$U, $V], mappings { "orders.*.*": [{dest: "orders.$2.$1", copy: true}] } }`},
	{name: "import", subs: "SUB a.> 1\r\n", accounts: `A { users: [$U], exports: [{stream: ">"}] }, B { users: [$V], imports: [{stream: {account: A, subject: ">"}, prefix: a}] }`},
}

// eachFlood gives visit a function that sends floodSize messages through a server and reads them.
func eachFlood[T interface {
	testing.TB
	Run(string, func(T)) bool
}](tb T, visit func(T, func())) {
	for _, f := range floods {
		tb.Run(f.name, func(tb T) {
			if f.accounts == "" {
				f.accounts = "A { users: [$U, $V] }"
			}
			s := servertest.Start(tb, "U: {user: u, password: secret}, V: {user: v, password: secret}, accounts {"+f.accounts+"}")
			from, to := s.Login("u"), s.Login("v")
			to.Expect(f.subs)
			var sent []byte
			for i := range floodSize {
				subject := "orders.us.created"
				if f.subject != nil {
					subject = f.subject(i)
				}
				sent = fmt.Appendf(sent, "PUB %s 16\r\n0123456789abcdef\r\n", subject)
			}
			from.Expect(string(sent))
			got := make([]byte, len(strings.Join(to.Do(""), "\r\n")+"\r\n"))
			visit(tb, func() {
				_ = from.SetWriteDeadline(time.Now().Add(servertest.Patience))
				if _, err := from.Write(sent); err != nil {
					tb.Fatal(err)
				}
				if _, err := io.ReadFull(to, got); err != nil {
					tb.Fatal(err)
				}
			})
		})
	}
}

func TestNoAllocationPerMessage(t *testing.T) {
	eachFlood(t, func(t *testing.T, flood func()) {
		// A read may allocate when a pool comes up empty, as the race detector often makes it.
		if n := testing.AllocsPerRun(20, flood); n > floodSize/8 {
			t.Errorf("%v allocations for %d messages", n, floodSize)
		}
	})
}

func TestPublishingInProcessDoesNotAllocate(t *testing.T) {
	s := servertest.Start(t, "")
	a, b, subject := global(s), s.Broker().NewBatch(), []byte("a")
	subscribe(t, a, "a", new(sink))
	if n := testing.AllocsPerRun(100, func() {
		b.Publish(a, &broker.Message{Subject: subject})
		b.Flush()
	}); n != 0 {
		t.Errorf("%v allocations for each message", n)
	}
}

func BenchmarkFlood(b *testing.B) {
	eachFlood(b, func(b *testing.B, flood func()) {
		for b.Loop() {
			flood()
		}
		b.ReportMetric(float64(b.Elapsed())/float64(b.N)/floodSize, "ns/msg")
	})
}
