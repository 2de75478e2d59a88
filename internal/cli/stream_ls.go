package cli

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) streamListCommand() *cobra.Command {
	cmd := a.streamsCommand("ls", "List the streams", "list")
	pattern := cmd.Flags().String("subject", "", "only streams that store something of this subject `pattern`")
	asJSON := jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, _ []string) error {
		var filter []jetstream.StreamListOpt
		if *pattern != "" {
			filter = append(filter, jetstream.WithStreamListSubject(*pattern))
		}
		listing := s.js.ListStreams(s.ctx, filter...)
		all := collect(listing.Info())
		if err := listing.Err(); err != nil {
			return err
		}
		slices.SortFunc(all, func(a, b *jetstream.StreamInfo) int { return cmp.Compare(a.Config.Name, b.Config.Name) })
		if *asJSON {
			return printDocument(a.out, all)
		}
		if len(all) == 0 {
			remark("No streams. Create one with 'dotbus stream add'.")
			return nil
		}
		t := table{{"NAME", "MESSAGES", "SIZE", "CONSUMERS", "SUBJECTS"}}
		for _, info := range all {
			t.row(info.Config.Name, number(info.State.Msgs), byteSize(info.State.Bytes),
				number(info.State.Consumers), strings.Join(info.Config.Subjects, " "))
		}
		return a.out.table(t)
	})
	return cmd
}
