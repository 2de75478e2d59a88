package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/insight"
)

func (a *app) doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "List what is wrong with a running system, worst first, each with its fix",
		Long: `List what is wrong across the cluster, worst first, each with its fix: unheard and refused
messages, stuck or lagging consumers, missed and dead messages, slow subscribers, replicas
that are behind, a filling disk, and the rules of 'dotbus lint' on live traffic.

The exit status is 1 if there is a warning or an error, and 0 if there are only notes.`,
		Args: argsFromUse,
	}
	var request insight.DoctorRequest
	cmd.Flags().StringSliceVar(&request.Off, "off", nil, "`checks` to switch off: any lint rule, or "+strings.Join(insight.Checks, ", "))
	accountFlag(cmd, &request.Account)
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		checkup, err := askInsight[insight.Checkup](cmd.Context(), a, insight.DoctorSubject, request)
		if err != nil {
			return err
		}
		if *asJSON {
			err = printDocument(a.out, checkup)
		} else {
			drawCheckup(a.out, checkup)
		}
		serious := slices.DeleteFunc(checkup.Findings, func(f insight.Finding) bool { return f.Level == insight.Note })
		if err == nil && len(serious) > 0 {
			err = fmt.Errorf("found %s", counted(len(serious), "problem"))
		}
		return err
	}
	return cmd
}

func drawCheckup(o *output, c *insight.Checkup) {
	styles := map[insight.Level]style{insight.Error: alarm, insight.Warning: accent, insight.Note: faint}
	for _, f := range c.Findings {
		fmt.Fprintf(o, "%s %s\n", o.appendStyled(nil, styles[f.Level], string(f.Level)+":"), escape(f.Summary+" ["+f.Check+"]"))
		o.line("  fix: %s", f.Fix)
	}
	if c.MoreFindings > 0 {
		o.line("and %s", counted(c.MoreFindings, "lesser finding"))
	} else if len(c.Findings) == 0 {
		o.line("Nothing is wrong in account %s on %s.", c.Account, counted(len(c.Nodes), "node"))
	}
}
