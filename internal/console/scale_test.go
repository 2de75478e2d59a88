//go:build browser

package console_test

import (
	"fmt"
	"io"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

// BenchmarkViews times each view, from a refresh until its data is on the page,
// at 10,000 connections of 1,000 services, each service with a stream and a consumer.
func BenchmarkViews(b *testing.B) {
	const services, connections = 1000, 10_000
	s := servertest.Start(b, open)
	nc := s.Client()
	for i := range services {
		_, stream := streamOf(b, nc, jetstream.StreamConfig{Name: fmt.Sprint("S", i), Subjects: []string{word(i) + ".v1.>"}})
		_, err := stream.CreateConsumer(b.Context(), jetstream.ConsumerConfig{Durable: "workers"})
		must(b, err)
	}
	for i := range connections {
		conn, err := s.Connect() // both ends of so many sockets would pass a usual limit on open files
		must(b, err)
		b.Cleanup(func() { _ = conn.Close() })
		go io.Copy(io.Discard, conn) //nolint:errcheck // until it is closed
		_, err = fmt.Fprintf(conn, "CONNECT {\"name\":%q,\"verbose\":false}\r\nSUB %s.v1.done q 1\r\nPUB %[1]s.v1.done 2\r\n{}\r\n", word(i%services), word((i+7)%services))
		must(b, err)
	}
	servertest.Eventually(b, "all have connected", func() bool { return s.Broker().Stats().Connections > connections })

	page := openTab(b, s, "try")
	for _, view := range []struct{ name, path, ready string }{
		{"overview", "", ".findings li"},
		{"topology", "topology", ".box"},
		{"streams", "streams", "td"},
		{"stream", "streams/S500", ".line"},
		{"consumer", "streams/S500/workers", ".facts"},
		{"connections", "connections?sort=msgs_to", "td"},
	} {
		b.Run(view.name, func(b *testing.B) {
			page.t = b
			page.until("(history.replaceState(null, '', %s), true)", "#/"+view.path)
			for b.Loop() {
				page.do(chromedp.Reload())
				page.sees(view.ready, "")
			}
			page.shoot("large-"+view.name, "light")
		})
	}
}

// word spells a number in letters, so that the topology does not take it for an id.
func word(n int) string {
	return string([]byte{'s', 'v', 'c', byte('g' + n/100), byte('g' + n/10%10), byte('g' + n%10)})
}
