package monitor

import (
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/dotbus/dotbus/internal/jetstream"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// syncTotals counts the journal's syncs, and the time that they took.
type syncTotals struct{ count, nanos atomic.Int64 }

// watchSyncs returns a histogram of the journal's syncs from now on, and adds them to totals.
func watchSyncs(streams *jetstream.Service, totals *syncTotals) prometheus.Histogram {
	syncs := prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "dotbus_sync_duration_seconds",
		Help:    "How long the disk syncs that acknowledgements wait for take.",
		Buckets: prometheus.ExponentialBuckets(50e-6, 2, 17), // up to 3.3 s
	})
	streams.OnSync(func(took time.Duration) {
		syncs.Observe(took.Seconds())
		totals.count.Add(1)
		totals.nanos.Add(int64(took))
	})
	return syncs
}

// owned is a stream or a consumer, with its account's name.
type owned[T any] struct {
	account string
	info    *T
}

type durable struct {
	*jsapi.ConsumerInfo
	jsapi.Losses
}

func collectStreams(out series, report jetstream.Report) {
	var (
		streams      []owned[jsapi.StreamInfo]
		durables     []owned[durable]
		numConsumers int
		worstLag     uint64
	)
	for _, a := range report.Accounts {
		for _, s := range a.StreamDetails {
			streams = append(streams, owned[jsapi.StreamInfo]{a.Name, s.StreamInfo})
			numConsumers += len(s.Consumers)
			for i, c := range s.Consumers {
				worstLag = max(worstLag, c.NumPending)
				if c.Config.Durable != "" { // the names of the others never repeat
					durables = append(durables, owned[durable]{a.Name, &durable{c, s.Losses[i]}})
				}
			}
		}
	}

	usage := sumUsage(report.Accounts...)
	out.gauge("streams", "Streams served here.", float64(len(streams)))
	out.gauge("consumers", "Consumers of those streams.", float64(numConsumers))
	out.gauge("consumer_lag_max_messages", "The greatest lag of any consumer.", float64(worstLag))
	out.counter("api_requests_total", "JetStream API requests.", float64(usage.API.Total))
	out.counter("api_errors_total", "JetStream API requests that failed.", float64(usage.API.Errors))
	out.gauge("write_backlog_bytes", "Bytes that streams have accepted and not yet applied.", float64(report.Node.PendingBytes))
	out.counter("checkpoints_total", "Checkpoints written.", float64(report.Node.Checkpoints))
	out.counter("elections_won_total", "Elections that this node won in replicated groups.", float64(report.Node.Elections))
	out.counter("snapshots_installed_total", "Replicas here that caught up by a snapshot.", float64(report.Node.Snapshots))
	out.counter("damage_total", "Damaged spots and replicas found here, repaired or not.", float64(report.Node.Damage))
	stored := func(kind string, used uint64, limit int64) {
		out := out.with("storage", kind)
		out.gauge("stored_bytes", "Bytes of messages in streams.", float64(used))
		if limit >= 0 {
			out.gauge("stored_bytes_limit", "The most that streams may hold.", float64(limit))
		}
	}
	stored("memory", usage.Memory, report.MaxMemory)
	stored("file", usage.Storage, report.MaxStore)

	size := func(s owned[jsapi.StreamInfo]) uint64 { return s.info.State.Bytes }
	for _, s := range largest(out, "stream", streams, maxStreamSeries, size) {
		out, state := out.with("account", s.account).with("stream", s.info.Config.Name), s.info.State
		out.gauge("stream_messages", "Messages in a stream.", float64(state.Msgs))
		out.gauge("stream_bytes", "Bytes of messages in a stream.", float64(state.Bytes))
		out.gauge("stream_last_sequence", "The sequence of a stream's latest message.", float64(state.LastSeq))
	}
	behind := func(c owned[durable]) uint64 {
		return c.info.NumPending + uint64(c.info.NumAckPending+c.info.NumGivenUp) + c.info.Missed
	}
	for _, c := range largest(out, "consumer", durables, maxConsumerSeries, behind) {
		out := out.with("account", c.account).with("stream", c.info.Stream).with("consumer", c.info.Name)
		out.gauge("consumer_lag_messages", "Messages not yet delivered to a consumer.", float64(c.info.NumPending))
		out.gauge("consumer_unacknowledged_messages", "Messages delivered and not yet acknowledged.", float64(c.info.NumAckPending))
		out.gauge("consumer_redelivered_messages", "Unacknowledged messages delivered more than once.", float64(c.info.NumRedelivered))
		out.gauge("consumer_waiting_pulls", "Pull requests that wait for messages.", float64(c.info.NumWaiting))
		out.counter("consumer_missed_total", "Messages that limits or expiry removed before a consumer acknowledged them.", float64(c.info.Missed))
		out.counter("consumer_exhausted_total", "Messages that ran out of deliveries.", float64(c.info.Exhausted))
		out.counter("consumer_terminated_total", "Messages that a worker terminated.", float64(c.info.Terminated))
		out.counter("consumer_dead_lettered_total", "Messages moved to a consumer's dead-letter subject.", float64(c.info.DeadLettered))
		out.gauge("consumer_given_up_messages", "Messages that a consumer gave up on and still lists.", float64(c.info.NumGivenUp))
		out.gauge("consumer_held_dead_letters", "Dead letters that their target refuses.", float64(c.info.NumHeld))
	}
}
