package cli

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func (a *app) deadCommand() *cobra.Command {
	cmd := parentCommand("dead", "Manage messages that consumers gave up on",
		a.deadListCommand(), a.deadShowCommand(), a.deadRetryCommand(), a.deadDropCommand())
	cmd.Long = `Manage messages that were terminated or ran out of deliveries.

STREAM is the stream of the consumers that gave up, or a stream of dead letters.`
	return cmd
}

// graveyard is what was given up on in one stream: its dead letters, and its consumers' records.
type graveyard struct {
	streams
	name     string
	consumer string // if set, only what this consumer gave up on
}

// withGraveyard makes a dead command's RunE, and gives it --consumer.
func (a *app) withGraveyard(cmd *cobra.Command, action func(g graveyard, args []string) error) {
	consumer := cmd.Flags().StringP("consumer", "c", "", "only what the consumer of this `name` gave up on")
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		// An unset shell variable must not widen a drop to every consumer.
		if cmd.Flags().Changed("consumer") && jsapi.CheckConsumerName(*consumer) != nil {
			return usagef("%q cannot be a consumer's name", *consumer)
		}
		if _, err := s.stream(args[0]); err != nil {
			return err
		}
		return action(graveyard{s, args[0], *consumer}, args[1:])
	})
}

// deadSubject names the place of a message: a consumer's record or, with none, the stream's dead letters.
func (g graveyard) deadSubject(verb, consumer string) string {
	return strings.TrimSuffix("DEAD."+verb+"."+g.name+"."+consumer, ".")
}

func (g graveyard) subjectFor(verb string, m *jsapi.DeadMsg) string {
	if m.Letter {
		return g.deadSubject(verb, "")
	}
	return g.deadSubject(verb, m.Consumer)
}

// places returns the consumers to ask, after "" for the stream's dead letters.
func (g graveyard) places() ([]string, error) {
	stream, err := g.stream(g.name)
	if err != nil {
		return nil, err
	}
	names := stream.ConsumerNames(g.ctx)
	places := append([]string{""}, collect(names.Name())...)
	return slices.DeleteFunc(places, func(name string) bool { return name != "" && g.consumer != "" && name != g.consumer }), names.Err()
}

// list returns the messages with sequences from first to last.
func (g graveyard) list(first, last uint64) ([]jsapi.DeadMsg, error) {
	places, err := g.places()
	if err != nil {
		return nil, err
	}
	found := []jsapi.DeadMsg{}
	for _, place := range places {
		for seq := first; seq != 0 && seq <= last; {
			page, err := callDotbus[jsapi.DeadList](g.streams, g.deadSubject("LIST", place), jsapi.DeadRequest{Seq: seq})
			if errors.Is(err, jetstream.ErrConsumerNotFound) {
				break // it has just gone
			} else if err != nil {
				return nil, err
			}
			for _, m := range page.Messages {
				if m.Seq <= last && (g.consumer == "" || m.Consumer == g.consumer) {
					found = append(found, m)
				}
			}
			seq = page.Next
		}
	}
	return found, nil
}

// pick returns the one message at each of the sequences in args, or with all every message.
func (g graveyard) pick(args []string, all bool) ([]jsapi.DeadMsg, error) {
	if all == (len(args) > 0) {
		return nil, usagef("give either sequences or --all")
	}
	if all {
		return g.list(1, math.MaxUint64)
	}
	var seqs []uint64
	for _, arg := range args {
		seq, err := strconv.ParseUint(arg, 10, 64)
		if err != nil || seq == 0 {
			return nil, usagef("%q is not a sequence", arg)
		}
		seqs = append(seqs, seq)
	}
	slices.Sort(seqs)
	listed, err := g.list(seqs[0], seqs[len(seqs)-1])
	if err != nil {
		return nil, err
	}
	var picked []jsapi.DeadMsg
	for _, seq := range slices.Compact(seqs) {
		found := slices.DeleteFunc(slices.Clone(listed), func(m jsapi.DeadMsg) bool { return m.Seq != seq })
		if len(found) == 0 {
			return nil, fmt.Errorf("sequence %d of stream %s was not given up on; see 'dotbus dead ls %[2]s'", seq, g.name)
		} else if len(found) > 1 {
			return nil, fmt.Errorf("both %s and %s gave up on sequence %d; name one with --consumer", found[0].Consumer, found[1].Consumer, seq)
		}
		picked = append(picked, found[0])
	}
	return picked, nil
}

// actOn makes one request for each message, in order, and says how far it got.
func (g graveyard) actOn(out *output, messages []jsapi.DeadMsg, verb, done string) (err error) {
	n := 0
	for ; n < len(messages); n++ {
		m := &messages[n]
		if _, err = callDotbus[struct{}](g.streams, g.subjectFor(verb, m), jsapi.DeadRequest{Seq: m.Seq}); err != nil {
			remark("Stopped at sequence %d.", m.Seq)
			break
		}
	}
	out.line("%s %s", done, counted(n, "message"))
	return err
}

func reasonOf(m *jsapi.DeadMsg) string {
	if m.Detail == "" {
		return m.Reason
	}
	return m.Reason + ": " + m.Detail
}

func (a *app) deadListCommand() *cobra.Command {
	cmd := a.streamsCommand("ls STREAM", "List the messages that were given up on", "list")
	asJSON := jsonFlag(cmd)
	a.withGraveyard(cmd, func(g graveyard, _ []string) error {
		messages, err := g.list(1, math.MaxUint64)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return printDocument(a.out, messages)
		case len(messages) == 0:
			remark("Nothing was given up on.")
			return nil
		}
		t := table{{"SEQ", "FROM", "SUBJECT", "DELIVERIES", "GIVEN UP", "REASON"}}
		for _, m := range messages {
			reason := fmt.Sprintf("%.100s", reasonOf(&m))
			if m.Gone {
				reason += " (no longer in the stream)"
			}
			t.row(strconv.FormatUint(m.Seq, 10), m.Stream+"/"+m.Consumer, m.Subject, number(uint64(m.Deliveries)), timestamp(m.GivenUp), reason)
		}
		return a.out.table(t)
	})
	return cmd
}

func (a *app) deadShowCommand() *cobra.Command {
	cmd := a.streamsCommand("show STREAM SEQ", "Print a message that was given up on, and why")
	p := a.newPrinter(cmd)
	a.withGraveyard(cmd, func(g graveyard, args []string) error {
		picked, err := g.pick(args, false)
		if err != nil {
			return err
		}
		m, err := callDotbus[jsapi.DeadContent](g.streams, g.subjectFor("GET", &picked[0]), jsapi.DeadRequest{Seq: picked[0].Seq})
		if err != nil {
			return err
		}
		shown := message{Subject: m.Subject, Sequence: m.StreamSeq, Time: m.Stored, Payload: m.Data}
		if len(m.Header) > 0 {
			if shown.Headers, err = nats.DecodeHeadersMsg(m.Header); err != nil {
				remark("The headers cannot be read: %v", err)
			}
		}
		if p.single = true; p.json {
			shown.GivenUp = &m.DeadMsg
		} else if !p.raw {
			a.out.line("Consumer %s of stream %s gave up at %s, on delivery %d: %s", m.Consumer, m.Stream, timestamp(m.GivenUp), m.Deliveries, reasonOf(&m.DeadMsg))
		}
		return p.print(shown)
	})
	return cmd
}

func (a *app) deadRetryCommand() *cobra.Command {
	cmd := a.streamsCommand("retry STREAM [SEQ]...", "Deliver messages again, to the consumer that gave up on them")
	cmd.Example = `  dotbus dead retry DEAD 7 9
  dotbus dead retry ORDERS --consumer billing --all`
	all := cmd.Flags().Bool("all", false, "every message that 'dead ls' lists")
	a.withGraveyard(cmd, func(g graveyard, args []string) error {
		messages, err := g.pick(args, *all)
		if err != nil {
			return err
		}
		if listed := len(messages); *all {
			if messages = slices.DeleteFunc(messages, func(m jsapi.DeadMsg) bool { return m.Gone }); len(messages) < listed {
				remark("Left out %s no longer in the stream.", counted(listed-len(messages), "message"))
			}
		}
		return g.actOn(a.out, messages, "RETRY", "Retried")
	})
	return cmd
}

func (a *app) deadDropCommand() *cobra.Command {
	cmd := a.streamsCommand("drop STREAM [SEQ]...", "Settle messages that were given up on, or delete dead letters")
	all, force := cmd.Flags().Bool("all", false, "every message that 'dead ls' lists"), forceFlag(cmd)
	a.withGraveyard(cmd, func(g graveyard, args []string) error {
		messages, err := g.pick(args, *all)
		if err == nil && len(messages) > 0 {
			err = askFirst(*force, fmt.Sprintf("drop %s of stream %s for good", counted(len(messages), "message"), g.name))
		}
		if err != nil {
			return err
		}
		return g.actOn(a.out, messages, "DROP", "Dropped")
	})
	return cmd
}
