package cutover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/dotbus/dotbus/internal/migrate/bridge"
	"github.com/dotbus/dotbus/internal/migrate/ledger"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
)

// Remove deletes the bridge's queues, witnesses, consumers and ledger, and returns their names. Unless forced,
// it refuses while that would lose a message, or the means to move a backlog without doubling it.
func (b *Brokers) Remove(ctx context.Context, force bool) (removed []string, _ error) {
	status, err := b.Status(ctx)
	if err != nil {
		return nil, err
	}
	if status.Bridge.Running {
		return nil, errors.New("the bridge is running; stop it first")
	}
	if !force {
		reasons, err := b.objections(ctx, status)
		if err != nil {
			return nil, err
		} else if len(reasons) > 0 {
			return nil, fmt.Errorf("nothing was removed, because\n  %s\nAdd --force to remove the bridge regardless", strings.Join(reasons, "\n  "))
		}
	}
	for _, name := range []string{bridge.TapQueue, bridge.RefusedQueue, bridge.DroppedQueue} {
		_, exists, err := rabbit.Inspect(b.Conn, name)
		if exists {
			err = rabbit.Try(b.Conn, func(ch *amqp.Channel) error {
				_, err := ch.QueueDelete(name, false, false, false)
				return err
			})
		}
		if err != nil {
			return removed, err
		} else if exists {
			removed = append(removed, "queue "+name)
		}
	}
	if err := b.removeWitnesses(ctx, &removed); err != nil {
		return removed, err
	}
	note := func(what string, err error) error {
		if err == nil {
			removed = append(removed, what)
		} else if !absent(err) {
			return err
		}
		return nil
	}
	for _, stream := range b.Vhost.Streams {
		if err := note("consumer "+stream.Name+"/"+bridge.Consumer, b.JS.DeleteConsumer(ctx, stream.Name, bridge.Consumer)); err != nil {
			return removed, err
		}
	}
	err = note("stream "+ledger.Stream, b.JS.DeleteStream(ctx, ledger.Stream))
	return removed, err
}

func (b *Brokers) removeWitnesses(ctx context.Context, removed *[]string) error {
	exchanges, _, err := b.Management.Routes(ctx, b.Vhost.Name)
	if err != nil {
		return err
	}
	return rabbit.Try(b.Conn, func(ch *amqp.Channel) error {
		for _, x := range exchanges {
			if strings.HasPrefix(x.Name, bridge.WitnessPrefix) {
				if err := ch.ExchangeDelete(x.Name, false, false); err != nil {
					return err
				}
				*removed = append(*removed, "exchange "+x.Name)
			}
		}
		return nil
	})
}

func (b *Brokers) objections(ctx context.Context, s *Status) (reasons []string, _ error) {
	object := func(when bool, format string, args ...any) {
		if when {
			reasons = append(reasons, fmt.Sprintf(format, args...))
		}
	}
	tap, _, err := rabbit.Inspect(b.Conn, bridge.TapQueue)
	if err != nil {
		return nil, err
	}
	waiting, _, err := bridge.Examine(b.Conn, tap, "")
	if err != nil {
		return nil, err
	}
	object(waiting > 0, "the bridge has yet to copy %d messages to dotbus", waiting)
	object(s.Bridge.ToRabbit > 0 && slices.ContainsFunc(s.Queues, func(q Queue) bool { return q.Consumers > 0 }),
		"the bridge has yet to pass %d messages to the consumers that are left on RabbitMQ", s.Bridge.ToRabbit)
	object(s.Bridge.Refused > 0, "%s holds %d messages that dotbus refused", bridge.RefusedQueue, s.Bridge.Refused)
	for _, q := range s.Queues {
		if q.Ready > 0 {
			_, err := Movable(b.Vhost, q.Name)
			object(err == nil, "queue %s has a backlog of %d; move it first, while it is known what was copied", q.Name, q.Ready)
		}
	}
	exchanges, bindings, err := b.Management.Routes(ctx, b.Vhost.Name)
	tapped, used := map[string]bool{}, map[string]bool{}
	for _, binding := range bindings {
		if binding.Queue == bridge.TapQueue {
			tapped[binding.Source] = true
		} else {
			used[binding.Source] = true
		}
	}
	for _, x := range exchanges {
		object(x.AutoDelete && tapped[x.Name] && !used[x.Name], "RabbitMQ would delete the auto-delete exchange %s, to which only the bridge is bound", x.Name)
	}
	return reasons, err
}
