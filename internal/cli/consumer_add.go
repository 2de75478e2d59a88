package cli

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func (a *app) consumerAddCommand() *cobra.Command {
	var (
		config                       jetstream.ConsumerConfig
		filters                      []string
		from, maxDeliver, maxPending positive
		since, ackWait               span
	)
	cmd := a.streamsCommand("add STREAM NAME", "Create a durable pull consumer", "create")
	cmd.Example = `  dotbus consumer add ORDERS billing --filter 'orders.*.create' --max-deliver 5
  dotbus consumer add JOBS resize --max-deliver 5 --dead-letter dead.resize --prefetch 1 --requeue-on-disconnect`
	f := cmd.Flags()
	f.StringSliceVar(&filters, "filter", nil, "only messages that match these `patterns`, separated by commas")
	f.StringVar(&config.Description, "description", "", "what the consumer is for")
	choiceFlag(cmd, &config.DeliverPolicy, "deliver", "where to start", "all", "new", "last", "last_per_subject")
	f.Var(&from, "from", "start at this sequence")
	f.Var(&since, "since", "start this long ago")
	cmd.MarkFlagsMutuallyExclusive("deliver", "from", "since")
	choiceFlag(cmd, &config.AckPolicy, "ack", "how messages are acknowledged", "explicit", "all", "none")
	f.Var(&ackWait, "ack-wait", "how long until an unacknowledged message comes again (default 30s)")
	f.Var(&maxDeliver, "max-deliver", "limit on deliveries of one message")
	f.Var(&maxPending, "max-pending", "limit on unacknowledged messages (default 1000)")
	f.DurationSliceVar(&config.BackOff, "backoff", nil, "`waits` before each redelivery, separated by commas")
	f.StringToStringVar(&config.Metadata, "metadata", nil, "`key=value` pairs")
	queueSettings := queueFlags(cmd)
	asJSON := jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
		config.Metadata = queueSettings(config.Metadata)
		config.Durable, config.AckWait = args[1], time.Duration(ackWait)
		config.MaxDeliver, config.MaxAckPending = int(maxDeliver), int(maxPending)
		if len(filters) == 1 {
			config.FilterSubject = filters[0] // travels in the request's subject, where permissions see it
		} else {
			config.FilterSubjects = filters
		}
		if from > 0 {
			config.DeliverPolicy, config.OptStartSeq = jetstream.DeliverByStartSequencePolicy, uint64(from)
		} else if since > 0 {
			config.DeliverPolicy, config.OptStartTime = jetstream.DeliverByStartTimePolicy, new(time.Now().Add(-time.Duration(since)))
		}
		consumer, err := stream.CreateConsumer(s.ctx, config)
		if err != nil {
			return err
		}
		return a.printConsumer(consumer.CachedInfo(), nil, *asJSON)
	})
	return cmd
}

// queueFlags adds a flag for each setting of a work queue. The function that it returns adds those given to a consumer's metadata.
func queueFlags(cmd *cobra.Command) func(metadata map[string]string) map[string]string {
	f := cmd.Flags()
	f.String("dead-letter", "", "store messages that are given up on on this `subject`")
	f.String("order-by", "", "one unacknowledged message for each `key`: \"subject\", or token positions such as 2 or 1,3")
	f.Var(new(positive), "prefetch", "limit on unacknowledged messages of one connection")
	f.Bool("requeue-on-disconnect", false, "redeliver a worker's messages as soon as its connection closes")
	f.Duration("retry-delay", 0, "how long a message waits after a nak that names no delay")
	keys := map[string]string{
		"dead-letter": jsapi.DeadLetterKey, "order-by": jsapi.OrderByKey, "prefetch": jsapi.PrefetchKey, "requeue-on-disconnect": jsapi.RequeueKey,
		"retry-delay": jsapi.RetryDelayKey,
	}
	return func(metadata map[string]string) map[string]string {
		for name, key := range keys {
			if flag := f.Lookup(name); flag.Changed {
				if metadata == nil {
					metadata = map[string]string{}
				}
				metadata[key] = flag.Value.String()
			}
		}
		return metadata
	}
}
