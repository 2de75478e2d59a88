package cli

import (
	"cmp"
	"context"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/subject"
)

// listener is what sub and reply share: subscriptions that outlast a server's restart.
type listener struct {
	queue string
	count positive
	*printer
}

func (a *app) newListener(cmd *cobra.Command, defaultQueue string) *listener {
	l := &listener{printer: a.newPrinter(cmd)}
	cmd.Flags().StringVarP(&l.queue, "queue", "q", defaultQueue, "share the messages with the other members of this queue `group`")
	cmd.Flags().Var(&l.count, "count", "exit after this many messages")
	return l
}

// listen prints each message on the patterns and hands it to the handler that
// start returns, until the count is reached or the user interrupts.
func (a *app) listen(ctx context.Context, l *listener, patterns []string, start func(*client) (nats.MsgHandler, error)) error {
	for _, pattern := range patterns {
		if err := checkPattern(pattern); err != nil {
			return err
		}
		if better := schema.ForeignWildcard(pattern); subject.ValidPattern(better) {
			remark("%s matches only itself: a wildcard is a whole token * or a final >. Did you mean '%s'?", pattern, better)
		}
	}
	l.single = l.count == 1
	in := newInbox()
	return a.withClient(ctx, func(c *client) error {
		handle, err := start(c)
		if err != nil {
			return err
		}
		running, stop := untilInterrupted(c.ctx)
		defer stop()
		if err := l.subscribe(c, patterns, in.messages); err != nil {
			return err
		}
		remark("Listening on %s", strings.Join(patterns, " "))

		in.holdBack(true)
		err = l.receive(running, in, handle)
		in.holdBack(false)
		if err = cmp.Or(err, c.ctx.Err()); err != nil || !c.IsConnected() {
			return err
		}
		return c.FlushTimeout(c.timeout) // the last replies
	}, in.install, reconnectForever)
}

func (l *listener) subscribe(c *client, patterns []string, messages chan *nats.Msg) error {
	for _, pattern := range patterns {
		sub, err := c.ChanQueueSubscribe(pattern, l.queue, messages)
		if err == nil && l.count > 0 {
			// The server then sends the surplus to other members of the queue group.
			err = sub.AutoUnsubscribe(int(l.count))
		}
		if err != nil {
			return err
		}
	}
	return c.confirm()
}

func (l *listener) receive(ctx context.Context, in *inbox, handle nats.MsgHandler) error {
	for ctx.Err() == nil && (l.count == 0 || l.printed < uint64(l.count)) {
		var m *nats.Msg
		select {
		case m = <-in.messages:
		default:
			in.wake()
			if err := l.out.Flush(); err != nil {
				return err
			}
			select {
			case m = <-in.messages:
			case <-ctx.Done():
				return nil
			}
		}
		handle(m)
		if err := l.print(liveMessage(m)); err != nil {
			return err
		}
	}
	return nil
}

func reconnectForever(o *nats.Options) error {
	o.AllowReconnect, o.MaxReconnect = true, -1
	o.DisconnectedErrCB = func(nc *nats.Conn, _ error) {
		if !nc.IsClosed() {
			remark("Lost the connection; messages are missed until it is back.")
		}
	}
	o.ReconnectedCB = func(nc *nats.Conn) { remark("Reconnected to %s", nc.ConnectedAddr()) }
	return nil
}
