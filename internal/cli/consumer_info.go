package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) consumerInfoCommand() *cobra.Command {
	cmd := a.streamsCommand("info STREAM CONSUMER", "Show a consumer's settings and progress")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		info, err := s.consumerInfo(args[0], args[1])
		if err != nil {
			return err
		}
		return a.printConsumer(info, *asJSON)
	})
	return cmd
}

func (a *app) printConsumer(info *jetstream.ConsumerInfo, asJSON bool) error {
	if asJSON {
		return printDocument(a.out, info)
	}
	config := info.Config
	var t table
	t.field("Consumer", info.Name)
	t.field("Stream", info.Stream)
	t.field("Description", config.Description)
	t.field("Filter", filterOf(config))
	t.field("Pushes to", config.DeliverSubject)
	t.field("Deliver", policyName(config.DeliverPolicy))
	t.field("Ack", policyName(config.AckPolicy))
	t.field("Ack wait", limit(config.AckWait, time.Duration.String))
	t.field("Backoff", strings.Trim(fmt.Sprint(config.BackOff), "[]"))
	t.field("Max deliveries", limit(config.MaxDeliver, number))
	t.field("Max pending", limit(config.MaxAckPending, number))
	t.describeMetadata(config.Metadata)
	if info.Paused {
		t.field("Paused for", info.PauseRemaining.Round(time.Second).String())
	}
	t.field("Delivered up to", fmt.Sprintf("sequence %d", info.Delivered.Stream))
	t.field("Acknowledged up to", fmt.Sprintf("sequence %d", info.AckFloor.Stream))
	t.field("Undelivered", number(info.NumPending))
	t.field("Unacknowledged", number(info.NumAckPending))
	t.field("Redelivered", number(info.NumRedelivered))
	t.field("Waiting pulls", number(info.NumWaiting))
	t.describeCluster(info.Cluster)
	return a.out.table(t)
}

func filterOf(config jetstream.ConsumerConfig) string {
	return cmp.Or(config.FilterSubject, strings.Join(config.FilterSubjects, " "), ">")
}
