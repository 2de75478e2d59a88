package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/cutover"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/route"
)

func (a *app) migrateCutoverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "cutover PLAN",
		Short: "Show what is left on RabbitMQ, move a backlog, or remove the bridge",
		Long: `Show for each queue what still publishes, consumes or waits on RabbitMQ. That changes nothing.

--move empties a queue into its consumer on dotbus, leaving out what the bridge has copied already.
--remove deletes the bridge's own queues, exchanges, consumers and ledger. None of your queues, exchanges or
bindings is ever deleted.`,
		Args: argsFromUse,
	}
	vhost, where, asJSON := vhostFlag(cmd), rabbitFlag(cmd), jsonFlag(cmd)
	where.managementFlag(cmd, "to see the queues and their clients")
	move := cmd.Flags().StringArray("move", nil, "move this `queue`'s backlog to dotbus; may be repeated")
	remove := cmd.Flags().Bool("remove", false, "remove what the bridge made")
	force := cmd.Flags().BoolP("force", "f", false, "remove it although messages still wait")
	cmd.MarkFlagsMutuallyExclusive("move", "remove")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if *force && !*remove {
			return usagef("--force goes with --remove")
		}
		var b cutover.Brokers
		if b.Vhost, err = readVhost(args[0], *vhost); err != nil {
			return err
		}
		queues := make([]*plan.Queue, len(*move))
		for i, name := range *move {
			if queues[i], err = cutover.Movable(b.Vhost, name); err != nil {
				return usagef("--move: %w", err)
			}
		}
		broker, err := where.broker(b.Vhost.Name)
		if err != nil {
			return err
		}
		if b.Management, err = where.management(broker); err != nil {
			return err
		} else if b.Management == nil {
			return usagef("say where RabbitMQ's management API is, with --management or $%s", managementURLVariable)
		}
		return a.withClient(cmd.Context(), func(c *client) error {
			if b.JS, err = jetstream.New(c.Conn, jetstream.WithDefaultTimeout(c.timeout)); err != nil {
				return err
			}
			return explainAPI(broker.With(c.ctx, func(ctx context.Context, conn *amqp.Connection) error {
				switch b.Conn = conn; {
				case len(queues) > 0:
					return a.moveBacklogs(ctx, &b, queues, *asJSON)
				case *remove:
					return a.removeBridge(ctx, &b, *force, *asJSON)
				}
				status, err := b.Status(ctx)
				if err != nil {
					return err
				} else if *asJSON {
					return printDocument(a.out, status)
				}
				return drawCutover(a.out, status)
			}))
		})
	}
	return cmd
}

func (a *app) moveBacklogs(ctx context.Context, b *cutover.Brokers, queues []*plan.Queue, asJSON bool) error {
	interrupted, stop := untilInterrupted(ctx)
	defer stop()
	for _, q := range queues {
		moved, err := b.Move(ctx, q, interrupted.Done())
		switch {
		case err != nil && moved.Stored+moved.Copied == 0:
		case asJSON:
			err = cmp.Or(err, printJSON(a.out, moved, ""))
		default:
			a.out.line("%s: moved %s; dotbus already had %s", q.Name, counted(moved.Stored, "message"), number(moved.Copied))
			if moved.Repeats > 0 {
				a.out.line("%s: it may also have had %s of those moved, marked %s", q.Name, number(moved.Repeats), route.RepeatHeader)
			}
		}
		if err = cmp.Or(err, a.out.Flush()); err != nil {
			return fmt.Errorf("queue %s: %w", q.Name, err)
		}
	}
	return nil
}

func (a *app) removeBridge(ctx context.Context, b *cutover.Brokers, force, asJSON bool) error {
	removed, err := b.Remove(ctx, force)
	if asJSON {
		return cmp.Or(err, printDocument(a.out, append([]string{}, removed...)))
	}
	for _, what := range removed {
		a.out.line("Removed %s", what)
	}
	if err == nil && len(removed) == 0 {
		a.out.line("Nothing of the bridge is left.")
	}
	return err
}

func drawCutover(o *output, s *cutover.Status) error {
	rate := func(r float64) string { return strconv.FormatFloat(r, 'f', 1, 64) }
	t := table{{"QUEUE", "STATE", "IN/S", "READY", "UNACKED", "CONSUMERS"}}
	for _, q := range s.Queues {
		state, consumers := q.State(), number(q.Consumers)
		if !q.Planned {
			state += ", not in the plan"
		}
		if len(q.Clients) > 0 {
			consumers += ": " + strings.Join(q.Clients, ", ")
		}
		t.row(q.Name, state, rate(q.Rate), number(q.Ready), number(q.Unacked), consumers)
	}
	err := o.table(t)
	if o.line(""); len(s.Publishers) == 0 {
		o.line("No open connection has published, the bridge aside.")
	} else {
		t = table{{"PUBLISHER", "OUT/S", "PUBLISHED"}}
		for _, p := range s.Publishers {
			t.row(p.Client, rate(p.Rate), number(p.Published))
		}
		err = cmp.Or(err, o.table(t))
	}
	state := "is not running"
	if s.Bridge.Running {
		state = "is running"
	}
	o.line("")
	o.line("The bridge %s. It has %s to copy to dotbus, and %s to look at for RabbitMQ.",
		state, counted(s.Bridge.ToDotbus, "message"), number(s.Bridge.ToRabbit))
	if s.Bridge.Refused > 0 {
		o.line("dotbus refused %s; see its log, and the queue %s.", counted(s.Bridge.Refused, "message"), bridge.RefusedQueue)
	}
	for _, gap := range s.Bridge.Gaps {
		o.line("Gap: %s.", gap)
	}
	return err
}
