//go:build rabbitmq

package rabbitmq_test

import (
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
)

// BenchmarkBridge fills the tap, and times its emptying: by a consumer that only acknowledges, and by the
// bridge until dotbus has stored it all. Give it a count, such as -benchtime 100000x.
func BenchmarkBridge(b *testing.B) {
	s := newSite(b)
	s.exchange("events", "topic", nil)
	s.queue("billing", nil, "events/order.*")
	s.apply()
	direct := []string{"--rabbitmq", s.URL, "--server", s.serverAddr}
	s.bridge(direct...).interrupt().succeed()
	_, err := s.ch.QueueDelete("billing", false, false, false)
	s.must(err)

	message := amqp.Publishing{
		Body: []byte(strings.Repeat("x", 256)), DeliveryMode: amqp.Persistent, ContentType: "application/json", Headers: amqp.Table{"tenant": "acme", "try": int32(1)},
	}
	publish := func() {
		batch := make([]amqp.Publishing, 0, 2000)
		for i := range b.N {
			if batch = append(batch, message); len(batch) == cap(batch) || i == b.N-1 {
				s.send("events", "order.new", batch...)
				batch = batch[:0]
			}
		}
	}
	rate := func(unit string, work func()) {
		start := time.Now()
		work()
		b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), unit)
	}
	// consume returns a function that waits for the last message.
	consume := func() (wait func()) {
		ch, done := s.Channel(), make(chan struct{})
		s.must(ch.Qos(4096, 0, false))
		deliveries, err := ch.Consume(bridge.TapQueue, "", false, false, false, false, nil)
		s.must(err)
		go func() {
			defer close(done)
			defer ch.Close()
			for got := 0; got < b.N; {
				d := <-deliveries
				if len(d.Body) > 0 { // or it is the bridge's seal
					got++
				}
				if got%256 == 0 || got == b.N {
					_ = d.Ack(true)
				}
			}
		}()
		return func() { <-done }
	}
	stored := func(rounds int) {
		s.until("dotbus has it all", func() bool { return s.consumer("billing").CachedInfo().NumPending == uint64(rounds*b.N) })
	}

	publish()
	var running *command
	rate("backlog-bridge/s", func() {
		running = s.bridge(direct...)
		stored(1)
	})
	used := running.interrupt().succeed().cmd.ProcessState
	b.ReportMetric(float64((used.UserTime()+used.SystemTime()).Microseconds())/float64(b.N), "bridge-cpu-us/msg")
	running = s.bridge(direct...)
	rate("live-bridge/s", func() {
		publish()
		published := time.Now()
		stored(2)
		b.ReportMetric(float64(time.Since(published).Milliseconds()), "live-lag-ms") // which grows with the count if it falls behind
	})
	running.interrupt().succeed()
	publish()
	rate("backlog-bare/s", func() { consume()() })
	rate("live-bare/s", func() {
		wait := consume()
		publish()
		wait()
	})
	b.ReportMetric(0, "ns/op")
}
