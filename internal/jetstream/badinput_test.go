package jetstream_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

func TestATimeThatCannotBeWrittenBackIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
	for _, at := range []string{"9999-12-31T23:59:59-05:00", "0000-01-01T00:00:00+01:00", "2030-01-01T00:00:00+24:00"} {
		for subject, body := range map[string]string{
			"CONSUMER.PAUSE.S.C":  `{"pause_until":%q}`,
			"CONSUMER.CREATE.S.A": `{"stream_name":"S","config":{"pause_until":%q}}`,
			"CONSUMER.CREATE.S.B": `{"stream_name":"S","config":{"deliver_policy":"by_start_time","opt_start_time":%q}}`,
			"STREAM.CREATE.M":     `{"mirror":{"name":"S","opt_start_time":%q}}`,
			"STREAM.CREATE.N":     `{"sources":[{"name":"S","opt_start_time":%q}]}`,
		} {
			c.expectCode(10003, subject, fmt.Sprintf(body, at))
		}
	}
	c.expectCode(0, "CONSUMER.PAUSE.S.C", `{"pause_until":"9999-12-31T23:59:59Z"}`)
}

func TestAPublisherCannotSendConsumersAStatus(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	const header = "NATS/1.0 409 Consumer Deleted\r\nKept: yes\r\n\r\n"
	c.srv.Login("").Expect(fmt.Sprintf("HPUB S %d %[1]d\r\n%s\r\n", len(header), header))
	m := c.fetch(c.consumer("S", jetstream.ConsumerConfig{Durable: "C"}), 1)[0]
	if got := m.Headers(); len(got) != 1 || got.Get("Kept") != "yes" {
		t.Errorf("got the header %v", got)
	}
}

func TestAStreamDoesNotStoreItsOwnDeliveries(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s.>"}})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "C", AckPolicy: jetstream.AckNonePolicy})
	c.publish("s.a")
	inbox := c.listen("s.inbox")
	c.must(c.nc.PublishRequest("$JS.API.CONSUMER.MSG.NEXT.S.C", inbox.Subject, []byte("1000")))
	c.next(inbox)
	c.expectHeld(s, 1)
}

func TestAnUnlimitedMaxAckPendingGetsTheLimit(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream { limits { max_ack_pending: 7 } }")
	c.stream(jetstream.StreamConfig{Name: "S"})
	if got := c.info(c.consumer("S", jetstream.ConsumerConfig{Durable: "C", MaxAckPending: -1})).Config.MaxAckPending; got != 7 {
		t.Errorf("max_ack_pending is %d", got)
	}
}

// It counts the goroutines of the process, so it runs alone.
func TestAClientThatPullsAndNeverReadsIsHeldBack(t *testing.T) {
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	c.consumer("S", jetstream.ConsumerConfig{Durable: "C"})
	raw, padding := c.srv.Login(""), strings.Repeat("x", 200)
	raw.Expect("SUB in.> 1\r\n")
	for i := range 200_000 {
		_ = raw.SetWriteDeadline(time.Now().Add(time.Second))
		if _, err := fmt.Fprintf(raw, "PUB $JS.API.CONSUMER.MSG.NEXT.S.C in.%s.%d 16\r\n{\"no_wait\":true}\r\n", padding, i); err != nil {
			break
		}
		if n := runtime.NumGoroutine(); n > 30_000 {
			t.Fatalf("%d goroutines after %d pulls", n, i)
		}
	}
	c.publish("S")
}
