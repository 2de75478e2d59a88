package cli

import (
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"
)

func (a *app) streamViewCommand() *cobra.Command {
	cmd := a.streamsCommand("view STREAM", "Print a stream's messages without consuming them")
	cmd.Example = `  dotbus stream view ORDERS --subject 'orders.us.>' --count 10
  dotbus stream view ORDERS --json > orders.jsonl`
	v := &viewer{printer: a.newPrinter(cmd), from: 1}
	cmd.Flags().StringVar(&v.pattern, "subject", ">", "only messages that match this `pattern`")
	cmd.Flags().Var(&v.from, "from", "start at this sequence")
	cmd.Flags().Var(&v.count, "count", "stop after this many messages")

	cmd.RunE = a.withStreams(func(s streams, args []string) (err error) {
		if err := checkPattern(v.pattern); err != nil {
			return err
		}
		if v.stream, err = s.stream(args[0]); err != nil {
			return err
		}
		info := v.stream.CachedInfo()
		v.last, v.single = info.State.LastSeq, v.count == 1
		if info.Config.Retention == jetstream.LimitsPolicy {
			err = v.readInBulk(s)
		} else {
			err = v.readOneByOne(s) // a consumer would decide what these streams keep
		}
		if err == nil && v.printed == 0 {
			remark("No messages.")
		}
		return err
	})
	return cmd
}

// viewer prints the messages that a stream held when the command began.
type viewer struct {
	*printer
	pattern     string
	from, count positive
	stream      jetstream.Stream
	last        uint64
}

// wants reports whether the message at seq is still to be printed.
func (v *viewer) wants(seq uint64) bool {
	return seq <= v.last && (v.count == 0 || v.printed < uint64(v.count))
}

func (v *viewer) readOneByOne(s streams) error {
	for seq := uint64(v.from); v.wants(seq); {
		m, err := v.stream.GetMsg(s.ctx, seq, jetstream.WithGetMsgSubject(v.pattern))
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && !v.wants(m.Sequence) {
			return nil
		} else if err != nil {
			return err
		}
		if v.stream.CachedInfo().Config.AllowDirect { // a direct get describes the message in added headers
			for _, name := range directGetHeaders {
				m.Header.Del(name)
			}
		}
		err = v.print(message{Subject: m.Subject, Sequence: m.Sequence, Time: m.Time.UTC(), Headers: m.Header, Payload: m.Data})
		if err != nil {
			return err
		}
		seq = m.Sequence + 1
	}
	return nil
}

var directGetHeaders = []string{jetstream.StreamHeader, jetstream.SubjectHeader, jetstream.SequenceHeader, jetstream.TimeStampHeaer}

func (v *viewer) readInBulk(s streams) error {
	config := jetstream.OrderedConsumerConfig{DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: uint64(v.from), MaxResetAttempts: 1}
	if v.pattern != ">" {
		config.FilterSubjects = []string{v.pattern}
	}
	consumer, err := v.stream.OrderedConsumer(s.ctx, config)
	if err != nil {
		return err
	}
	// If this fails, the server drops the idle consumer by itself.
	defer func() { _ = v.stream.DeleteConsumer(s.ctx, consumer.CachedInfo().Name) }()
	if consumer.CachedInfo().NumPending == 0 {
		return nil
	}
	messages, err := consumer.Messages(jetstream.PullMaxBytes(int(max(4<<20, 4*s.MaxPayload()))))
	if err != nil {
		return err
	}
	defer messages.Stop()

	for {
		m, err := messages.Next(jetstream.NextMaxWait(s.timeout))
		if errors.Is(err, nats.ErrTimeout) {
			// The rest may have expired or been purged since the command began.
			if info, infoErr := consumer.Info(s.ctx); infoErr != nil || info.NumPending == 0 {
				return infoErr
			}
		}
		if err != nil {
			return err
		}
		meta, err := m.Metadata()
		if err != nil || !v.wants(meta.Sequence.Stream) {
			return err
		}
		if err := v.print(deliveredMessage(m, meta)); err != nil || meta.NumPending == 0 || !v.wants(meta.Sequence.Stream+1) {
			return err
		}
	}
}
