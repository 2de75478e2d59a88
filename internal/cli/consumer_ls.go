package cli

import (
	"cmp"
	"slices"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) consumerListCommand() *cobra.Command {
	cmd := a.streamsCommand("ls STREAM", "List a stream's consumers", "list")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
		listing := stream.ListConsumers(s.ctx)
		all := collect(listing.Info())
		if err := listing.Err(); err != nil {
			return err
		}
		slices.SortFunc(all, func(a, b *jetstream.ConsumerInfo) int { return cmp.Compare(a.Name, b.Name) })
		if *asJSON {
			return printDocument(a.out, all)
		}
		if len(all) == 0 {
			remark("No consumers. Create one with 'dotbus consumer add'.")
			return nil
		}
		t := table{{"NAME", "UNDELIVERED", "UNACKNOWLEDGED", "REDELIVERED", "FILTER"}}
		for _, info := range all {
			t.row(info.Name, number(info.NumPending), number(info.NumAckPending), number(info.NumRedelivered), filterOf(info.Config))
		}
		return a.out.table(t)
	})
	return cmd
}
