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

func TestSubjectsOfAnyLengthAreRefused(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	deep, wide := `"a`+strings.Repeat(".a", 3000)+`"`, make([]string, 4000)
	for i := range wide {
		wide[i] = fmt.Sprintf(`"%s%d"`, strings.Repeat("*.", 100), i)
	}
	for _, subjects := range []string{deep, strings.Join(wide, ",")} {
		c.expectCode(10052, "STREAM.CREATE.A", `{"no_ack":true,"subjects":[`+subjects+`]}`)
		c.expectCode(10012, "CONSUMER.CREATE.S", `{"stream_name":"S","config":{"filter_subjects":[`+subjects+`]}}`)
	}
	c.expectCode(10052, "STREAM.CREATE.A", `{"subjects":["a.*"],"republish":{"src":"a.*","dest":"b`+strings.Repeat(".$1", 100)+`"}}`)
}

func TestLongMessageIDsAreToldApart(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true")
	c.stream(jetstream.StreamConfig{Name: "S"})
	for _, duplicate := range []bool{false, true} {
		for _, end := range []string{"a", "b"} {
			ack, err := c.js.Publish(c.ctx, "S", nil, jetstream.WithMsgID(strings.Repeat("x", 5000)+end))
			if c.must(err); ack.Duplicate != duplicate {
				t.Errorf("the id that ends in %s got %+v", end, ack)
			}
		}
		c.srv.Restart()
		c = connect(t, c.srv)
	}
}

func TestUnreadDirectGetsHoldUpNoOtherRequest(t *testing.T) {
	t.Parallel()
	c := start(t, "jetstream: true, write_deadline: 1h, max_pending: 1GB")
	c.stream(jetstream.StreamConfig{Name: "S", AllowDirect: true})
	for range 100 {
		_, err := c.js.Publish(c.ctx, "S", make([]byte, 100_000))
		c.must(err)
	}
	raw, other := c.srv.Login(""), c.listen("other")
	raw.Expect("SUB in 1\r\n")
	raw.Send(strings.Repeat("PUB $JS.API.DIRECT.GET.S in 21\r\n{\"seq\":1,\"batch\":100}\r\n", 1000) + "PUB other 0\r\n\r\n")
	c.next(other)
	c.expectCode(0, "STREAM.NAMES", "")
	c.must(raw.Close())
}
