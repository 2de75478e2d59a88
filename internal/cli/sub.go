package cli

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
)

func (a *app) subCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "sub PATTERN...",
		Aliases: []string{"subscribe"},
		Short:   "Print the messages on some subjects",
		Long:    "Print the messages on some subjects. In a pattern, * stands for one token and a final > for\none or more. Quote it, or the shell will take those for its own.",
		Example: `  dotbus sub 'orders.*.create' 'payments.>'
  dotbus sub 'jobs.>' --queue workers --json`,
		Args:              argsFromUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	l := a.newListener(cmd, "")
	cmd.RunE = func(cmd *cobra.Command, patterns []string) error {
		return a.listen(cmd.Context(), l, patterns, func(*client) (nats.MsgHandler, error) {
			return func(*nats.Msg) {}, nil
		})
	}
	return cmd
}
