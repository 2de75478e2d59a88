package cli

import (
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) consumerAddCommand() *cobra.Command {
	var (
		config                       jetstream.ConsumerConfig
		filters                      []string
		from, maxDeliver, maxPending positive
		since, ackWait               span
	)
	cmd := a.streamsCommand("add STREAM NAME", "Create a durable pull consumer", "create")
	cmd.Example = `  dotbus consumer add ORDERS billing --filter 'orders.*.create' --max-deliver 5`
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
	asJSON := jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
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
		return a.printConsumer(consumer.CachedInfo(), *asJSON)
	})
	return cmd
}
