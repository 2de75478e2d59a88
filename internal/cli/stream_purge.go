package cli

import (
	"fmt"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

// purged is the server's answer to a purge.
type purged struct {
	Purged uint64 `json:"purged"`
}

func (a *app) streamPurgeCommand() *cobra.Command {
	var before, keep positive
	cmd := a.streamsCommand("purge STREAM", "Delete a stream's messages, and keep the stream")
	pattern := cmd.Flags().String("subject", "", "only messages that match this `pattern`")
	cmd.Flags().Var(&before, "before", "only messages before this sequence")
	cmd.Flags().Var(&keep, "keep", "keep the newest N messages")
	cmd.MarkFlagsMutuallyExclusive("before", "keep")
	force, asJSON := forceFlag(cmd), jsonFlag(cmd)

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
		action := fmt.Sprintf("delete from stream %s, which holds %s, everything", args[0], counted(stream.CachedInfo().State.Msgs, "message"))
		// An unset shell variable must not widen the purge to the whole stream.
		if cmd.Flags().Changed("subject") {
			if err := checkPattern(*pattern); err != nil {
				return err
			}
			action += " on " + *pattern
		}
		if before > 0 {
			action += fmt.Sprintf(" before sequence %d", before)
		} else if keep > 0 {
			action += " but the newest " + number(keep)
		}
		if err := askFirst(*force, action); err != nil {
			return err
		}
		outcome := &purged{}
		if before != 1 { // nothing comes before it, and servers differ on what it means
			request := jetstream.StreamPurgeRequest{Subject: *pattern, Sequence: uint64(before), Keep: uint64(keep)}
			if outcome, err = callAPI[purged](s, "STREAM.PURGE."+args[0], request); err != nil {
				return err
			}
		}
		if *asJSON {
			return printDocument(a.out, outcome)
		}
		a.out.line("Purged %s from %s", counted(outcome.Purged, "message"), args[0])
		return nil
	})
	return cmd
}
