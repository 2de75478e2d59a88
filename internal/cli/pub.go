package cli

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) pubCommand() *cobra.Command {
	var (
		count                 = positive(1)
		reply                 string
		lines, stored, asJSON bool
	)
	cmd := &cobra.Command{
		Use:     "pub SUBJECT [PAYLOAD]",
		Aliases: []string{"publish"},
		Short:   "Publish a message",
		Long:    "Publish a message. Without PAYLOAD, it is read from standard input.",
		Example: `  dotbus pub orders.us.create '{"id": 1}' -H 'Trace-Id: 42'
  dotbus pub images.new < photo.jpg
  dotbus pub orders.import --lines --ack < orders.jsonl`,
		Args:              argsFromUse,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	headers := newHeaderFlag(cmd)
	cmd.Flags().Var(&count, "count", "publish the message this many times")
	cmd.Flags().StringVar(&reply, "reply", "", "`subject` for replies")
	cmd.Flags().BoolVar(&lines, "lines", false, "publish each line of standard input as a message")
	cmd.Flags().BoolVarP(&stored, "ack", "J", false, "fail unless a stream acknowledges every message")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the outcome as JSON")
	cmd.MarkFlagsMutuallyExclusive("lines", "count")
	cmd.MarkFlagsMutuallyExclusive("ack", "reply")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if lines && len(args) > 1 {
			return usagef("--lines reads standard input, so it takes no PAYLOAD")
		}
		if err := checkSubject(args[0]); err != nil {
			return err
		}
		return a.withClient(cmd.Context(), func(c *client) error {
			p, err := newPublisher(c, nats.Msg{Subject: args[0], Reply: reply, Header: headers.Header}, stored)
			if err != nil {
				return err
			}
			if lines {
				err = c.eachLine(p.publish)
			} else {
				err = p.repeat(args[1:], int(count))
			}
			// Settle what was sent even after a failure, so that the count is true.
			if err = cmp.Or(err, p.finish()); err != nil {
				if stored && p.Messages > 1 {
					remark("Of %s sent, %s were acknowledged.", counted(p.Messages, "message"), number(p.Acknowledged))
				}
				return err
			}
			if asJSON {
				return printDocument(a.out, p.published)
			}
			remark("%s", p.published)
			return nil
		})
	}
	return cmd
}

// published is the outcome of the pub command.
type published struct {
	Subject      string `json:"subject"`
	Messages     int    `json:"messages"`
	Bytes        int64  `json:"bytes"`
	Acknowledged int    `json:"acknowledged,omitempty"`
	Duplicates   int    `json:"duplicates,omitempty"`
	Stream       string `json:"stream,omitempty"`
	LastSequence uint64 `json:"last_seq,omitempty"`
}

func (p published) String() string {
	text := fmt.Sprintf("Published %s (%s) to %s", counted(p.Messages, "message"), byteSize(p.Bytes), p.Subject)
	if p.Stream != "" {
		text += fmt.Sprintf("; stream %s acknowledged up to sequence %d", p.Stream, p.LastSequence)
	}
	if p.Duplicates > 0 {
		text += " and dropped " + counted(p.Duplicates, "duplicate")
	}
	return text
}

// At most this much awaits a stream's acknowledgement at once.
const (
	windowMessages = 2048
	windowBytes    = 16 << 20
)

// publisher sends payloads under one subject and set of headers.
type publisher struct {
	published
	client   *client
	template nats.Msg

	js           jetstream.JetStream // nil unless acknowledgements are wanted
	pending      []jetstream.PubAckFuture
	pendingBytes int
}

func newPublisher(c *client, template nats.Msg, stored bool) (p *publisher, err error) {
	p = &publisher{client: c, template: template, published: published{Subject: template.Subject}}
	if stored {
		p.js, err = jetstream.New(c.Conn, jetstream.WithPublishAsyncTimeout(c.timeout))
	}
	return p, err
}

func (p *publisher) repeat(args []string, count int) error {
	payload, err := p.client.payload(args)
	for ; count > 0 && err == nil; count-- {
		err = p.publish(payload)
	}
	return p.client.explainSize(err)
}

func (p *publisher) publish(payload []byte) error {
	if err := cmp.Or(p.client.ctx.Err(), p.settle(windowMessages, windowBytes)); err != nil {
		return err
	}
	if err := p.send(payload); err != nil {
		return err
	}
	p.Messages++
	p.Bytes += int64(len(payload))
	return nil
}

func (p *publisher) send(payload []byte) error {
	p.template.Data = payload
	if p.js == nil {
		return p.client.PublishMsg(&p.template)
	}
	// A retry would reorder messages, and read a payload whose buffer has been reused.
	future, err := p.js.PublishMsgAsync(new(p.template), jetstream.WithRetryAttempts(0))
	if err == nil {
		p.pending = append(p.pending, future)
		p.pendingBytes += len(payload)
	}
	return err
}

// settle awaits acknowledgements, oldest first, until no more than the given amounts are pending.
func (p *publisher) settle(messages, bytes int) error {
	for len(p.pending) > messages || p.pendingBytes > bytes {
		future := p.pending[0]
		p.pending, p.pendingBytes = p.pending[1:], p.pendingBytes-len(future.Msg().Data)
		select {
		case ack := <-future.Ok():
			p.Acknowledged++
			p.Stream, p.LastSequence = ack.Stream, max(p.LastSequence, ack.Sequence)
			if ack.Duplicate {
				p.Duplicates++
			}
		case err := <-future.Err():
			if errors.Is(err, jetstream.ErrNoStreamResponse) {
				return fmt.Errorf("no stream takes the subject %s; see 'dotbus stream ls'", p.Subject)
			}
			return explainAPI(err)
		case <-p.client.ctx.Done():
			return p.client.ctx.Err()
		}
	}
	return nil
}

// finish waits for every answer that is due, and returns the first failure.
func (p *publisher) finish() (err error) {
	for len(p.pending) > 0 {
		err = cmp.Or(err, p.settle(0, 0))
	}
	return cmp.Or(err, p.client.confirm())
}
