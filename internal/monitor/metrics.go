package monitor

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/jetstream"
)

// Only so many of each kind get series of their own. Subjects and connections never do.
const (
	maxAccountSeries  = 100
	maxStreamSeries   = 500
	maxConsumerSeries = 1000
)

func (m *Monitor) metricsHandler() http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector{m}, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	if m.server.Streams != nil {
		registry.MustRegister(watchSyncs(m.server.Streams, &m.syncs))
	}
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError, MaxRequestsInFlight: 8})
}

// collector turns snapshots into metrics at each scrape.
type collector struct{ *Monitor }

// Describe names no metrics ahead, so that registering takes no snapshot.
func (collector) Describe(chan<- *prometheus.Desc) {}

// Collect takes the snapshots.
func (c collector) Collect(metrics chan<- prometheus.Metric) {
	out, stats, info := series{to: metrics}, c.server.Broker.Stats(), c.server.Broker.Info()
	out.with("version", info.DotbusVersion).with("server_name", info.ServerName).gauge("build_info", "Always 1.", 1)
	out.gauge("healthy", "1 if /healthz gives 200, and otherwise 0.", c.healthy())
	out.gauge("connections", "Open client connections.", float64(stats.Connections))
	out.counter("connections_accepted_total", "Client connections accepted.", float64(stats.TotalConnections))
	out.gauge("subscriptions", "Subscriptions, the server's own included.", float64(stats.Subscriptions))
	out.gauge("routes", "Links to other servers.", float64(len(c.routes())))
	out.traffic("", stats.Traffic)
	out.counter("slow_consumers_total", "Clients cut off for not reading.", float64(stats.SlowConsumers))
	out.counter("stale_connections_total", "Clients cut off for not answering pings.", float64(stats.StaleConnections))
	out.counter("auth_failures_total", "Logins refused.", float64(stats.AuthFailures))
	out.counter("undeclared_total", "Messages published to a subject that their account's schema lacks.", float64(stats.Undeclared))
	for reason, n := range map[string]int64{"permissions": stats.Denied, "malformed_subject": stats.Malformed, "loop": stats.Looped} {
		out.with("reason", reason).counter("refused_total", "Messages and subscriptions refused.", float64(n))
	}

	busiest := func(a broker.AccountStats) uint64 { return uint64(a.In.Msgs + a.Out.Msgs) }
	for _, a := range largest(out, "account", stats.Accounts, maxAccountSeries, busiest) {
		out := out.with("account", a.Name)
		out.gauge("account_connections", "Open client connections of an account.", float64(a.Connections))
		out.gauge("account_subscriptions", "Subscriptions in an account.", float64(a.Subscriptions))
		out.counter("account_slow_consumers_total", "Clients of an account cut off for not reading.", float64(a.SlowConsumers))
		out.traffic("account_", a.Traffic)
	}
	if c.server.Streams != nil {
		collectStreams(out, c.server.Streams.Report(jetstream.WithConsumers))
	}
}

func (c collector) healthy() float64 {
	if c.checkHealth(&params{}) != nil {
		return 0
	}
	return 1
}

// largest returns the limit items of greatest size, and reports how many that leaves out.
func largest[T any](out series, kind string, items []T, limit int, size func(T) uint64) []T {
	slices.SortStableFunc(items, func(a, b T) int { return cmp.Compare(size(b), size(a)) })
	kept := min(len(items), limit)
	out.with("kind", kind).gauge("series_omitted", "How many of a kind have no series of their own.", float64(len(items)-kept))
	return items[:kept]
}

// series sends metrics that share some labels.
type series struct {
	to            chan<- prometheus.Metric
	names, values []string
}

func (s series) with(label, value string) series {
	return series{s.to, append(slices.Clip(s.names), label), append(slices.Clip(s.values), strings.ToValidUTF8(value, "\uFFFD"))}
}

func (s series) send(kind prometheus.ValueType, name, help string, value float64) {
	s.to <- prometheus.MustNewConstMetric(prometheus.NewDesc("dotbus_"+name, help, s.names, nil), kind, value, s.values...)
}

func (s series) gauge(name, help string, value float64) {
	s.send(prometheus.GaugeValue, name, help, value)
}

func (s series) counter(name, help string, value float64) {
	s.send(prometheus.CounterValue, name, help, value)
}

func (s series) traffic(prefix string, t broker.Traffic) {
	s.counter(prefix+"received_messages_total", "Messages that clients published.", float64(t.In.Msgs))
	s.counter(prefix+"received_bytes_total", "Bytes of headers and payloads that clients published.", float64(t.In.Bytes))
	s.counter(prefix+"sent_messages_total", "Messages delivered to clients.", float64(t.Out.Msgs))
	s.counter(prefix+"sent_bytes_total", "Bytes of headers and payloads delivered to clients.", float64(t.Out.Bytes))
}
