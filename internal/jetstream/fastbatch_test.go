package jetstream_test

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

func TestFastBatches(t *testing.T) {
	onBothStorages(t, func(t *testing.T, c *client) {
		s := c.stream(jetstream.StreamConfig{Name: "S", Subjects: []string{"s"}, AllowBatchPublish: true})
		answers := c.listen("_INBOX.fast.>")
		// send publishes in one write, for each "place.operation"; with a "!" before it, a message that is refused.
		send := func(batch string, requests ...string) {
			for _, request := range requests {
				m := &nats.Msg{Subject: "s"}
				if request[0] == '!' {
					request, m.Header = request[1:], nats.Header{"Nats-Expected-Stream": {"other"}}
				}
				m.Reply = "_INBOX.fast." + batch + "." + request + ".$FI"
				c.must(c.nc.PublishMsg(m))
			}
		}
		expect := func(want ...string) {
			t.Helper()
			for _, text := range want {
				if got := string(c.next(answers).Data); got != text {
					t.Fatalf("got %s, want %s", got, text)
				}
			}
		}
		const refused = `"error":{"code":400,"err_code":10060,"description":"expected stream does not match"}}`

		send("a.2.fail", "1.0", "2.1", "3.1", "3.4", "4.1", "5.3")
		expect(`{"type":"ack","seq":0,"msgs":2}`, `{"type":"ack","seq":2,"msgs":2}`, `{"type":"ack","seq":2,"msgs":2}`,
			`{"type":"ack","seq":4,"msgs":2}`, `{"stream":"S","seq":4,"batch":"a","count":4}`)

		send("b.9.ok", "1.0", "4.1", "!5.1", "6.2")
		expect(`{"type":"ack","seq":0,"msgs":9}`, `{"type":"gap","last_seq":2,"seq":4}`, `{"type":"err","seq":5,`+refused,
			`{"stream":"S","seq":7,"batch":"b","count":6}`)

		send("c.9.fail", "1.0", "3.1")
		expect(`{"type":"ack","seq":0,"msgs":9}`, `{"type":"gap","last_seq":2,"seq":3}`, `{"stream":"S","seq":8,"batch":"c","count":1}`)

		for request, code := range map[string]int{"c.9.fail.2.1": 10208, "x.9.maybe.1.0": 10206, "x.9.ok.2.0": 10206, "x.9.ok.1.7": 10206, "x": 10206} {
			c.must(c.nc.PublishRequest("s", "_INBOX.fast."+request+".$FI", nil))
			c.expectRefused(code, c.pubAck(c.next(answers)))
		}

		// What was already on its way behind a refused message is not stored.
		send("d.9.fail", "1.0", "!2.1", "3.1", "4.1", "5.2")
		for c.pubAck(c.next(answers)).BatchID != "d" {
		}
		c.expectHeld(s, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	})
}
