package cli

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
)

const (
	rabbitURLVariable     = "RABBITMQ_URL"
	managementURLVariable = "RABBITMQ_MANAGEMENT_URL"
)

// rabbitOptions says where RabbitMQ is.
type rabbitOptions struct{ url, managementURL string }

func rabbitFlag(cmd *cobra.Command) *rabbitOptions {
	o := &rabbitOptions{}
	cmd.Flags().StringVar(&o.url, "rabbitmq", "",
		"RabbitMQ's `URL`, such as amqp://user@host:5672, with the password in it or in $"+rabbitPasswordVariable+" [$"+rabbitURLVariable+"]")
	return o
}

func (o *rabbitOptions) managementFlag(cmd *cobra.Command, purpose string) {
	cmd.Flags().StringVar(&o.managementURL, "management", "",
		"the management API's `URL`, such as http://host:15672, "+purpose+" [$"+managementURLVariable+"]")
}

func (o *rabbitOptions) broker(vhost string) (*rabbit.Broker, error) {
	address := cmp.Or(o.url, os.Getenv(rabbitURLVariable))
	if address == "" {
		return nil, usagef("say where RabbitMQ is, with --rabbitmq or $%s", rabbitURLVariable)
	}
	broker, err := rabbit.NewBroker(address, os.Getenv(rabbitPasswordVariable), vhost)
	if err != nil {
		return nil, usagef("--rabbitmq: %w", err)
	}
	return broker, nil
}

// management returns nil if no URL was given.
func (o *rabbitOptions) management(broker *rabbit.Broker) (*rabbit.Management, error) {
	address := cmp.Or(o.managementURL, os.Getenv(managementURLVariable))
	if address == "" {
		return nil, nil
	}
	api, err := rabbit.NewManagement(address, os.Getenv(rabbitPasswordVariable))
	if err != nil {
		return nil, usagef("--management: %w", err)
	}
	api.ShareLogin(broker)
	return api, nil
}

func (a *app) migrateBridgeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bridge PLAN",
		Short: "Copy live traffic between RabbitMQ and dotbus, with no change to any service",
		Long: `Copy what RabbitMQ's queues get to the plan's subjects, until interrupted. The bridge listens with a
queue of its own, so RabbitMQ's consumers, returns and confirms are as they were. It acknowledges a
message only when the other side has confirmed it, and reconnects by itself.

With --direction both, what is published on dotbus goes to RabbitMQ too, so that services can move
one at a time. Messages to the default exchange are seen only while 'rabbitmqctl trace_on' is in force.`,
		Args: argsFromUse,
	}
	vhost, where, f := vhostFlag(cmd), rabbitFlag(cmd), cmd.Flags()
	where.managementFlag(cmd, "to follow the bindings that come and go")
	direction := f.String("direction", "to-dotbus", "which `way` to copy: to-dotbus, to-rabbitmq or both")
	moved := f.StringArray("moved", nil, "an RPC `queue` whose service now runs on dotbus; may be repeated")
	tapMessages, tapBytes, rpcTimeout := positive(1_000_000), size(1<<30), span(30*time.Second)
	f.Var(&tapMessages, "tap-messages", "how many messages RabbitMQ holds while the bridge or dotbus is down")
	f.Var(&tapBytes, "tap-bytes", "how many bytes it holds")
	quorum := f.Bool("tap-quorum", false, "hold them in a quorum queue, which outlasts a node of RabbitMQ")
	f.Var(&rpcTimeout, "rpc-timeout", "how long a service may take to answer across the bridge")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c := bridge.Config{
			ToDotbus: *direction == "to-dotbus" || *direction == "both", ToRabbit: *direction == "to-rabbitmq" || *direction == "both",
			Moved: *moved, RPCTimeout: time.Duration(rpcTimeout),
			Tap: bridge.TapLimits{Messages: int64(tapMessages), Bytes: int64(tapBytes), Quorum: *quorum},
			Log: slog.New(slog.NewTextHandler(os.Stderr, nil)),
			Dotbus: func(ctx context.Context, work func(context.Context, *nats.Conn) error) error {
				return a.withClient(ctx, func(c *client) error { return explainAPI(work(c.ctx, c.Conn)) },
					nats.Name("dotbus migrate bridge"), nats.NoEcho(), nats.PingInterval(10*time.Second))
			},
		}
		if !c.ToDotbus && !c.ToRabbit {
			return usagef("--direction must be to-dotbus, to-rabbitmq or both")
		}
		if c.Vhost, err = readVhost(args[0], *vhost); err != nil {
			return err
		}
		if err := c.Check(); err != nil {
			return usagef("--moved: %w", err)
		}
		if c.Rabbit, err = where.broker(c.Vhost.Name); err != nil {
			return err
		}
		if c.Management, err = where.management(c.Rabbit); err != nil {
			return err
		}
		if err := a.dial.readEnvironment(); err != nil {
			return err
		}
		c.Timeout = a.dial.timeout
		ctx, stop := untilInterrupted(cmd.Context())
		defer stop()
		return bridge.Run(ctx, c)
	}
	return cmd
}
