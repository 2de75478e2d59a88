package cli

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/insight"
)

func (a *app) explainCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "explain SUBJECT",
		Short: "Say what would become of a message and why, without sending it",
		Long: `Say what would become of a message, without sending it: the permission rule that decides,
mappings, imports, subscribers, streams and consumers, and the patterns that narrowly miss.

The publisher is whoever logs in, or the user named with --as. With -c, a config file is
asked in place of a server. --user without a password means the same as --as.`,
		Args: argsFromUse,
	}
	var request insight.ExplainRequest
	file := cmd.Flags().StringP("config", "c", "", "explain by this config `file`, with no server")
	cmd.Flags().StringVar(&request.User, "as", "", "the `user` who would publish")
	accountFlag(cmd, &request.Account)
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		request.Subject = args[0]
		offline := cmd.Flags().Changed("config")
		if login := cmd.Flags().Lookup("user"); login.Changed && request.User == "" && (offline || cmp.Or(a.dial.password, os.Getenv("NATS_PASSWORD")) == "") {
			request.User, a.dial.user, login.Changed = a.dial.user, "", false
		}
		var e *insight.Explanation
		if offline {
			e, err = explainConfig(*file, request)
		} else {
			e, err = askInsight[insight.Explanation](cmd.Context(), a, insight.ExplainSubject, request)
		}
		if err != nil {
			return err
		}
		if *asJSON {
			return printDocument(a.out, e)
		}
		remarkOnMissing(e.Heading)
		drawExplanation(a.out, e)
		return nil
	}
	return cmd
}

func explainConfig(file string, request insight.ExplainRequest) (*insight.Explanation, error) {
	if file == "" {
		return nil, usagef("--config needs a file")
	}
	opts, err := config.Load(file, nil)
	if err != nil {
		return nil, err
	}
	return insight.ExplainConfig(opts, request)
}

func drawExplanation(o *output, e *insight.Explanation) {
	root := &branch{text: e.Subject, style: accent}
	if e.User != "" {
		root.text += "  from user " + e.User
	}
	if e.Account != config.GlobalAccount {
		root.text += "  in account " + e.Account
	}
	branches := []*branch{root}
	for i, step := range e.Steps {
		if i > 0 {
			branches = append(branches, branches[step.From].add("%s", describeStep(step)))
		}
		b := branches[i]
		if step.Refusal != "" {
			b.add("refused: %s", step.Refusal).style = alarm
			continue
		}
		if p := step.Permission; p != nil && e.User != "" && p.Allowed {
			b.add("permissions: %s", p.Reason)
		}
		if step.Undeclared {
			b.add("the schema does not declare it, so it is counted")
		}
		b.addReceivers("to ", step.Receivers, step.MoreReceivers)
		isLast := i+1 == len(e.Steps) || e.Steps[i+1].From != i
		if step.Hidden && step.Heard {
			b.add("to receivers that you may not see")
		} else if isLast && !step.Heard && e.Outcome != insight.Allowed {
			b.add("to nobody").style = alarm
		}
	}
	o.tree(root)
	if len(e.NearMisses) > 0 {
		near := &branch{text: "Near misses", style: accent}
		for _, n := range e.NearMisses {
			name := receiverName(n.Receiver)
			if n.Consumer != "" {
				name = "consumer " + n.Consumer + " of " + name
			}
			near.add("%s: %s %s", name, n.Pattern, n.Reason)
		}
		o.tree(near)
	}
	o.line("%s", e.Summary)
}

func describeStep(step insight.Step) string {
	var text string
	switch step.Via {
	case insight.ViaMapping:
		text = fmt.Sprintf("mapped to %s  by %s", step.Subject, step.Rule)
	case insight.ViaCopy:
		if text = "copied"; !step.Hidden {
			text = fmt.Sprintf("copied to %s  by %s", step.Subject, step.Rule)
		}
	case insight.ViaNoMapping:
		text = "stays " + step.Subject
	default:
		if text = "imported into account " + step.Account; step.Via == insight.ViaService {
			text = "sent to the service of account " + step.Account
		}
		if !step.Hidden {
			text += "  as " + step.Subject
		}
	}
	if step.Percent < 100 {
		text += fmt.Sprintf("  (%d%% of messages)", step.Percent)
	}
	return text
}
