package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

// One pull asks for no more than this, even if every message is as large as the server allows.
const (
	pullMessages = 256
	pullBytes    = 64 << 20
)

func (a *app) consumerNextCommand() *cobra.Command {
	cmd := a.streamsCommand("next STREAM CONSUMER", "Take a consumer's next messages, print them and acknowledge them")
	cmd.Long = cmd.Short + ".\nIt waits up to --timeout for more, and fails if none came at all."
	t, count := &taker{printer: a.newPrinter(cmd)}, positive(1)
	cmd.Flags().Var(&count, "count", "take up to this many messages")
	noAck := cmd.Flags().Bool("no-ack", false, "do not acknowledge, so they come again after the ack wait")
	nak := cmd.Flags().Bool("nak", false, "hand them back, so they come again at once")
	term := cmd.Flags().Bool("term", false, "give them up, so they never come again")
	cmd.MarkFlagsMutuallyExclusive("no-ack", "nak", "term")

	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		info, err := s.consumerInfo(args[0], args[1])
		if err != nil {
			return err
		}
		config := info.Config
		switch {
		case config.DeliverSubject != "":
			return fmt.Errorf("consumer %s pushes its messages; read them with 'dotbus sub %s'", info.Name, config.DeliverSubject)
		case config.AckPolicy == jetstream.AckNonePolicy && (*noAck || *nak || *term):
			return fmt.Errorf("consumer %s takes no acknowledgements, so a message is used up once it is delivered", info.Name)
		case config.AckPolicy == jetstream.AckNonePolicy, *noAck:
		case *nak:
			t.verdict = []byte("-NAK")
		case *term:
			t.verdict = []byte("+TERM")
		default:
			t.verdict = []byte("+ACK")
		}
		consumer, err := s.js.Consumer(s.ctx, args[0], args[1])
		if err != nil {
			return err
		}
		t.single = count == 1
		most := int(max(1, min(pullMessages, pullBytes/s.MaxPayload())))
		if config.MaxRequestBatch > 0 {
			most = min(most, config.MaxRequestBatch)
		}
		for left := int(count); left > 0; {
			asked := min(left, most)
			got, err := t.take(s, consumer, asked)
			if err != nil {
				return err
			}
			if left -= got; got < asked {
				break
			}
		}
		if t.printed == 0 {
			return fmt.Errorf("no message came within %v", s.timeout)
		}
		return nil
	})
	return cmd
}

// taker prints a consumer's messages and answers each, but only once it has
// left our buffer: output that cannot be written never costs a message.
type taker struct {
	*printer
	verdict []byte   // the answer to each message; nil for none
	owed    []string // reply subjects of the messages printed and not yet answered
}

// take makes one pull and returns how many messages it brought.
func (t *taker) take(s streams, consumer jetstream.Consumer, n int) (got int, err error) {
	batch, err := consumer.Fetch(n, jetstream.FetchMaxWait(s.timeout))
	if err != nil {
		return 0, err
	}
	messages := batch.Messages()
	for m := range messages {
		meta, err := m.Metadata()
		if err != nil {
			return got, err
		}
		shown := deliveredMessage(m, meta)
		shown.Deliveries = meta.NumDelivered
		if err := t.print(shown); err != nil {
			return got, err
		}
		got++
		t.owed = append(t.owed, m.Reply())
		if len(messages) == 0 {
			if err := t.answer(s); err != nil {
				return got, err
			}
		}
	}
	return got, cmp.Or(s.ctx.Err(), batch.Error())
}

// answer sends the verdicts that are owed, and waits for the server to confirm the last.
func (t *taker) answer(s streams) error {
	owed := t.owed
	t.owed = t.owed[:0]
	if err := t.out.Flush(); err != nil || t.verdict == nil {
		return err
	}
	for _, reply := range owed[:len(owed)-1] {
		if err := s.Publish(reply, t.verdict); err != nil {
			return err
		}
	}
	ctx, cancel := s.deadline()
	defer cancel()
	_, err := s.RequestWithContext(ctx, owed[len(owed)-1], t.verdict)
	if errors.Is(err, nats.ErrNoResponders) {
		return errors.New("the consumer went away before its messages were acknowledged")
	}
	return err
}
