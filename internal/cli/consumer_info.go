package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func (a *app) consumerInfoCommand() *cobra.Command {
	cmd := a.streamsCommand("info STREAM CONSUMER", "Show a consumer's settings and progress, and why it is not moving")
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withStreams(func(s streams, args []string) error {
		info, err := s.consumerInfo(args[0], args[1])
		if err != nil {
			return err
		}
		// Another server has no diagnosis, and a user may have no right to one.
		diagnosis, err := callDotbus[jsapi.Diagnosis](s, "CONSUMER.DIAGNOSE."+args[0]+"."+args[1], struct{}{})
		if errors.Is(err, context.Canceled) {
			err = context.Cause(s.ctx)
		}
		if err != nil && !errors.Is(err, errNotDotbus) {
			remark("No status: %v", explainAPI(err))
		}
		return a.printConsumer(info, diagnosis, *asJSON)
	})
	return cmd
}

func (a *app) printConsumer(info *jetstream.ConsumerInfo, diagnosis *jsapi.Diagnosis, asJSON bool) error {
	if asJSON {
		return printDocument(a.out, struct {
			*jetstream.ConsumerInfo
			Diagnosis *jsapi.Diagnosis `json:"diagnosis,omitempty"`
		}{info, diagnosis})
	}
	config := info.Config
	var t table
	t.field("Consumer", info.Name)
	t.field("Stream", info.Stream)
	if diagnosis != nil {
		t.field("Status", diagnosis.Summary)
	}
	t.field("Description", config.Description)
	t.field("Filter", filterOf(config))
	t.field("Pushes to", config.DeliverSubject)
	t.field("Deliver", policyName(config.DeliverPolicy))
	t.field("Ack", policyName(config.AckPolicy))
	t.field("Ack wait", limit(config.AckWait, time.Duration.String))
	t.field("Backoff", strings.Trim(fmt.Sprint(config.BackOff), "[]"))
	t.field("Max deliveries", limit(config.MaxDeliver, number))
	t.field("Max pending", limit(config.MaxAckPending, number))
	t.describeMetadata(config.Metadata)
	if info.Paused {
		t.field("Paused for", info.PauseRemaining.Round(time.Second).String())
	}
	t.field("Delivered up to", fmt.Sprintf("sequence %d", info.Delivered.Stream))
	t.field("Acknowledged up to", fmt.Sprintf("sequence %d", info.AckFloor.Stream))
	t.field("Undelivered", number(info.NumPending))
	t.field("Unacknowledged", number(info.NumAckPending))
	t.field("Redelivered", number(info.NumRedelivered))
	t.field("Waiting pulls", number(info.NumWaiting))
	if diagnosis != nil {
		t.describeLosses(diagnosis)
	}
	t.describeCluster(info.Cluster)
	if err := a.out.table(t); err != nil || diagnosis == nil || len(diagnosis.Oldest) == 0 {
		return err
	}
	a.out.line("")
	a.out.line("Oldest unacknowledged:")
	t = table{{"SEQ", "SUBJECT", "AGE", "DELIVERIES", "HELD BY"}}
	for _, m := range diagnosis.Oldest {
		t.row(strconv.FormatUint(m.Seq, 10), cmp.Or(m.Subject, "-"), m.Age.Round(time.Second).String(), number(uint64(m.Deliveries)), holderOf(m, diagnosis.Time))
	}
	return a.out.table(t)
}

func (t *table) describeLosses(d *jsapi.Diagnosis) {
	t.field("Waiting for their key", limit(d.NumParked, number))
	t.field("Missed", limit(d.Missed, func(n uint64) string { return number(n) + ", removed by limits or expiry" }))
	t.field("Given up", limit(d.NumGivenUp, func(n int) string { return number(n) + "; see 'dotbus dead ls " + d.Stream + "'" }))
	t.field("Dead letters", limit(d.DeadLettered, number))
	t.field("Dead letters held", limit(d.NumHeld, func(n int) string { return number(n) + ": " + d.HeldBecause }))
}

func holderOf(m jsapi.UnackedMsg, now time.Time) string {
	switch m.State {
	case jsapi.UnackedDelayed:
		return fmt.Sprintf("nobody; comes again in %v", m.Until.Sub(now).Round(time.Second))
	case jsapi.UnackedDue:
		return "nobody; waits for a worker"
	case jsapi.UnackedBehind:
		return "nobody; waits for its key"
	default:
		return m.Holder.String()
	}
}

func filterOf(config jetstream.ConsumerConfig) string {
	return cmp.Or(config.FilterSubject, strings.Join(config.FilterSubjects, " "), ">")
}
