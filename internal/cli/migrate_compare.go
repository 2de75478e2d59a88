package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/compare"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/rabbit"
)

func (a *app) migrateCompareCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "compare PLAN OLD [NEW]",
		Short: "Check that dotbus delivers, or a canary puts out, the same as before",
		Long: `Listen to two flows, taking nothing from either, and report the messages that are missing, extra,
different, doubled or reordered on the new side, and its delay. Each of OLD and NEW is one of:

  queue:NAME        what RabbitMQ delivers to a queue
  consumer:QUEUE    what dotbus delivers in that queue's place; NEW, if only queue:NAME is given
  exchange:NAME     what services publish to an exchange
  subject:PATTERN   what services publish on dotbus

It runs for the time of --for, or until interrupted. The exit status is 0 only if the new side is good.`,
		Example: `  dotbus migrate compare plan.yaml queue:billing --for 10m
  dotbus migrate compare plan.yaml exchange:invoices 'subject:canary.invoices.>' --id json:order --ignore created_at`,
		Args: argsFromUse,
	}
	vhost, where, asJSON, f := vhostFlag(cmd), rabbitFlag(cmd), jsonFlag(cmd), cmd.Flags()
	id := f.String("id", "content", "`what` pairs two messages: content, message-id, correlation-id, header:NAME or json:FIELD")
	ignore := f.StringSlice("ignore", nil, "JSON `fields` that may differ, such as meta.sent_at")
	headers := f.StringSlice("header", nil, "`headers` that must be the same too")
	allow := f.StringSlice("allow", nil, "`faults` that leave the exit status 0: missing, extra, different, doubled or reordered")
	var length, maxDelay span
	window, remember := span(10*time.Second), positive(1_000_000)
	f.Var(&length, "for", "how long to compare, after the warm-up")
	f.Var(&window, "window", "how long a message waits for its counterpart")
	warmUp := f.Duration("warm-up", 0, "the first stretch, in which a lone message is not a fault (default: the window)")
	f.Var(&maxDelay, "max-delay", "the p99 delay above which the new side is not good")
	f.Var(&remember, "remember", "the most messages to hold in memory")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c := compare.Comparison{
			Limits: compare.Limits{Window: time.Duration(window), WarmUp: *warmUp, Messages: int(remember)}, For: time.Duration(length),
		}
		if !f.Changed("warm-up") {
			c.Limits.WarmUp = c.Limits.Window
		} else if *warmUp < 0 {
			return usagef("--warm-up cannot be negative")
		}
		var allowed []compare.Fault
		for _, name := range *allow {
			if allowed = append(allowed, compare.Fault(name)); !slices.Contains(compare.Faults, compare.Fault(name)) {
				return usagef("--allow takes any of %s", compare.Faults)
			}
		}
		v, err := readVhost(args[0], *vhost)
		if err != nil {
			return err
		}
		if c.Sources, err = readSources(v, args[1:]); err != nil {
			return usageError{err}
		}
		if c.Reader, err = compare.NewReader(*id, *ignore, *headers); err != nil {
			return usageError{err}
		}
		var broker *rabbit.Broker
		if c.Sources[compare.Old].OnRabbit() || c.Sources[compare.New].OnRabbit() {
			if broker, err = where.broker(v.Name); err != nil {
				return err
			}
		}
		report, err := a.runComparison(cmd, &c, broker)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printDocument(a.out, report)
		} else {
			err = drawComparison(a.out, c.Sources, report)
		}
		return cmp.Or(err, report.Verdict(allowed, time.Duration(maxDelay)))
	}
	return cmd
}

func readSources(v *plan.Vhost, args []string) (sources [2]compare.Source, err error) {
	if queue, found := strings.CutPrefix(args[0], compare.Queue+":"); found && len(args) == 1 {
		args = append(args, compare.Consumer+":"+queue)
	}
	for i, text := range args {
		if sources[i], err = compare.ParseSource(text, v); err != nil {
			return sources, err
		}
	}
	if len(args) == 1 {
		return sources, fmt.Errorf("NEW is missing: what is %s to be compared with?", args[0])
	} else if args[0] == args[1] {
		return sources, fmt.Errorf("OLD and NEW are both %s", args[0])
	}
	return sources, nil
}

func (a *app) runComparison(cmd *cobra.Command, c *compare.Comparison, broker *rabbit.Broker) (report compare.Report, _ error) {
	interrupted, stop := untilInterrupted(cmd.Context())
	defer stop()
	progress := comparisonProgress{comparison: c, stage: -1, terminal: isTerminal(os.Stderr)}
	defer progress.erase()
	c.Stop, c.Progress = interrupted.Done(), progress.show
	err := a.withStreams(func(s streams, _ []string) error {
		run := func(ctx context.Context, conn *amqp.Connection) (err error) {
			report, err = c.Run(ctx, s.js, conn)
			return err
		}
		if broker == nil {
			return run(s.ctx, nil)
		}
		// The loss of dotbus ends the comparison, but leaves it the connection to remove its queues.
		return broker.With(context.WithoutCancel(s.ctx), func(ctx context.Context, conn *amqp.Connection) error {
			ctx, end := context.WithCancelCause(ctx)
			defer end(nil)
			defer context.AfterFunc(s.ctx, func() { end(context.Cause(s.ctx)) })()
			return run(ctx, conn)
		})
	})(cmd, nil)
	return report, err
}

// comparisonProgress keeps one line up to date on a terminal, and elsewhere adds a line when the counts change.
type comparisonProgress struct {
	comparison *compare.Comparison
	stage      compare.Stage
	terminal   bool
	line       string
}

func (p *comparisonProgress) show(stage compare.Stage, r compare.Report) {
	p.erase()
	if c := p.comparison; stage != p.stage {
		switch p.stage = stage; {
		case stage == compare.WarmingUp && c.Limits.WarmUp > 0:
			remark("Warming up for %v", c.Limits.WarmUp)
		case stage == compare.Comparing:
			remark("Comparing %s with %s", c.Sources[compare.Old], c.Sources[compare.New])
		case stage == compare.Settling && r.Waiting > 0:
			remark("Waiting up to %v for the counterparts of %s", c.Limits.Window, counted(r.Waiting, "message"))
		}
	}
	line := fmt.Sprintf("old %s, new %s, matched %s", number(r.Old), number(r.New), number(r.Matched))
	for _, fault := range compare.Faults {
		if n := r.Count(fault); n > 0 {
			line += fmt.Sprintf(", %s %s", fault, number(n))
		}
	}
	if r.Matched > 0 {
		line += fmt.Sprintf(", p99 %v", r.P99)
	}
	if p.terminal {
		fmt.Fprint(os.Stderr, line)
	} else if line != p.line && r.Old+r.New > 0 {
		remark("%s", line)
	}
	p.line = line
}

func (p *comparisonProgress) erase() {
	if p.terminal {
		fmt.Fprintf(os.Stderr, "\r%*s\r", len(p.line), "")
	}
}

func drawComparison(o *output, sources [2]compare.Source, r compare.Report) error {
	var t table
	t.row("Old", fmt.Sprintf("%s from %s", number(r.Old), sources[compare.Old]))
	t.row("New", fmt.Sprintf("%s from %s", number(r.New), sources[compare.New]))
	t.row("Matched", number(r.Matched))
	for _, fault := range compare.Faults {
		t.row(strings.ToUpper(string(fault[:1]))+string(fault[1:]), number(r.Count(fault)))
	}
	t.field("Repeated by the bridge or the old side", limit(r.Repeats, number))
	t.field("Alone at the start or the end", limit(r.Unjudged, number))
	if r.Matched+r.Different > 0 {
		t.row("Delay", fmt.Sprintf("p50 %v, p99 %v", r.P50, r.P99))
	}
	err := o.table(t)
	for _, example := range r.Examples {
		o.line("%s: %s", example.Fault, example.Message)
	}
	return err
}
