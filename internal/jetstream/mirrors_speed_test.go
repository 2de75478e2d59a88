package jetstream_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/servertest"
)

// BenchmarkCatchUp times, for each message, a new mirror or source of a full stream.
func BenchmarkCatchUp(b *testing.B) {
	const n = 500_000
	must := func(_ any, err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	nc := servertest.Start(b, "jetstream: true").Client()
	js, err := jetstream.New(nc)
	must(nil, err)
	must(js.CreateStream(b.Context(), jetstream.StreamConfig{Name: "O", Subjects: []string{"o.*"}}))
	for i := range n - 1 {
		must(nil, nc.Publish(fmt.Sprint("o.", i%1000), make([]byte, 128)))
	}
	must(js.Publish(b.Context(), "o.last", nil))
	for _, config := range []jetstream.StreamConfig{{Name: "mirror", Mirror: &source{Name: "O"}}, {Name: "source", Sources: []*source{{Name: "O"}}}} {
		b.Run(config.Name, func(b *testing.B) {
			for b.Loop() {
				s, err := js.CreateStream(b.Context(), config)
				for must(nil, err); s.CachedInfo().State.Msgs < n; time.Sleep(5 * time.Millisecond) {
					must(s.Info(b.Context()))
				}
				must(nil, js.DeleteStream(b.Context(), config.Name))
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/msg")
		})
	}
}
