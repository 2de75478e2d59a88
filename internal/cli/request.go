package cli

import (
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/spf13/cobra"
)

func (a *app) requestCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "request SUBJECT [PAYLOAD]",
		Aliases:           []string{"req"},
		Short:             "Send a request and print the reply",
		Long:              "Send a request and print the reply's payload; --json shows its headers too.\nWithout PAYLOAD, the request is read from standard input.",
		Example:           `  dotbus request stock.check '{"sku": "A1"}' --timeout 1s`,
		Args:              argsFromUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	p, headers, count := a.newPrinter(cmd), newHeaderFlag(cmd), positive(1)
	cmd.Flags().Var(&count, "count", "send the request this many times, one after another")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := checkSubject(args[0]); err != nil {
			return err
		}
		p.single = count == 1
		return a.withClient(cmd.Context(), func(c *client) error {
			payload, err := c.payload(args[1:])
			for i := positive(0); i < count && err == nil; i++ {
				err = c.ask(&nats.Msg{Subject: args[0], Header: headers.Header, Data: payload}, p)
			}
			return err
		})
	}
	return cmd
}

func (c *client) ask(request *nats.Msg, p *printer) error {
	ctx, cancel := c.deadline()
	defer cancel()
	reply, err := c.RequestMsgWithContext(ctx, request)
	switch {
	case errors.Is(err, nats.ErrNoResponders):
		return fmt.Errorf("nothing is listening on %s", request.Subject)
	case err != nil:
		return c.explainSize(err)
	case p.json || p.raw:
		err = p.print(liveMessage(reply))
	default:
		_, err = p.out.Write(appendPayload(nil, reply.Data, ""))
	}
	if err != nil {
		return err
	}
	if failure := reply.Header.Get(micro.ErrorHeader); failure != "" {
		return fmt.Errorf("the service answered with error %s: %s", reply.Header.Get(micro.ErrorCodeHeader), failure)
	}
	return p.out.Flush()
}
