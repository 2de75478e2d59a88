package cli

import "github.com/spf13/cobra"

func (a *app) consumerCommand() *cobra.Command {
	return parentCommand("consumer", "Manage consumers, which work through a stream",
		a.consumerAddCommand(), a.consumerListCommand(), a.consumerInfoCommand(),
		a.consumerNextCommand(), a.consumerRemoveCommand())
}
