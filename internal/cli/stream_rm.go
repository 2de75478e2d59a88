package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) streamRemoveCommand() *cobra.Command {
	cmd := a.streamsCommand("rm STREAM", "Delete a stream with its messages and consumers", "delete")
	force := forceFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		stream, err := s.stream(args[0])
		if err != nil {
			return err
		}
		state := stream.CachedInfo().State
		action := fmt.Sprintf("delete stream %s with %s and %s", args[0], counted(state.Msgs, "message"), counted(state.Consumers, "consumer"))
		if err := askFirst(*force, action); err != nil {
			return err
		}
		if err := s.js.DeleteStream(s.ctx, args[0]); err != nil {
			return err
		}
		remark("Deleted stream %s", args[0])
		return nil
	})
	return cmd
}
