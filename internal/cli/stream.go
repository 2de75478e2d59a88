package cli

import "github.com/spf13/cobra"

func (a *app) streamCommand() *cobra.Command {
	return parentCommand("stream", "Manage streams, which store messages",
		a.streamAddCommand(), a.streamListCommand(), a.streamInfoCommand(), a.streamViewCommand(),
		a.streamPurgeCommand(), a.streamRemoveCommand(), a.streamBackupCommand(), a.streamRestoreCommand())
}
