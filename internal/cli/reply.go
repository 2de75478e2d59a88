package cli

import (
	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
)

func (a *app) replyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reply PATTERN [PAYLOAD]",
		Short: "Answer requests",
		Long:  "Answer requests, and print them. Without PAYLOAD or --echo, the answer is read from standard input.",
		Example: `  dotbus reply stock.check 'in stock'
  dotbus reply 'debug.>' --echo`,
		Args:              argsFromUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	l := a.newListener(cmd, "dotbus-reply")
	headers := newHeaderFlag(cmd)
	echo := cmd.Flags().Bool("echo", false, "answer with the request's own payload")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *echo && len(args) > 1 {
			return usagef("--echo takes no PAYLOAD")
		}
		return a.listen(cmd.Context(), l, args[:1], func(c *client) (handler nats.MsgHandler, err error) {
			answer := &nats.Msg{Header: headers.Header}
			if !*echo {
				answer.Data, err = c.payload(args[1:])
			}
			return func(request *nats.Msg) {
				if request.Reply == "" {
					return
				}
				if answer.Subject = request.Reply; *echo {
					answer.Data = request.Data
				}
				if err := c.PublishMsg(answer); err != nil {
					remark("Could not answer a request on %s: %v", request.Subject, c.explainSize(err))
				}
			}, err
		})
	}
	return cmd
}
