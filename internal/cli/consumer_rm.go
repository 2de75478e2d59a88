package cli

import (
	"fmt"

	"github.com/spf13/cobra"
)

func (a *app) consumerRemoveCommand() *cobra.Command {
	cmd := a.streamsCommand("rm STREAM CONSUMER", "Delete a consumer", "delete")
	force := forceFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		info, err := s.consumerInfo(args[0], args[1])
		if err != nil {
			return err
		}
		unfinished := counted(info.NumPending+uint64(info.NumAckPending), "message")
		if err := askFirst(*force, fmt.Sprintf("delete consumer %s of stream %s, with %s still to do", info.Name, info.Stream, unfinished)); err != nil {
			return err
		}
		if err := s.js.DeleteConsumer(s.ctx, info.Stream, info.Name); err != nil {
			return err
		}
		remark("Deleted consumer %s", info.Name)
		return nil
	})
	return cmd
}
