package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/apply"
)

func (a *app) migrateApplyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply PLAN",
		Short: "Make a plan's streams and consumers",
		Long: `Make a plan's streams and consumers, logged in to the plan's account. It can be repeated: it
updates what differs from the plan, and deletes nothing.`,
		Args: argsFromUse,
	}
	var options apply.Options
	vhost := vhostFlag(cmd)
	cmd.Flags().BoolVarP(&options.DryRun, "dry-run", "n", false, "say what would change, and change nothing")
	cmd.Flags().BoolVarP(&options.Force, "force", "f", false, "also make changes to limits, filters and sources that may discard messages")
	anyAccount := cmd.Flags().Bool("any-account", false, "use the account that the login leads to, whatever the plan names")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		v, err := readVhost(args[0], *vhost)
		if err != nil {
			return err
		}
		return a.withStreams(func(s streams, _ []string) error {
			if !*anyAccount {
				if err := apply.CheckAccount(s.ctx, s.js, v); err != nil {
					return err
				}
			}
			result, err := apply.Apply(s.ctx, s.js, v, options)
			if result == nil {
				return err
			}
			if result.Unreplicated {
				remark("The server is in no cluster, so each stream has one replica. Apply again once it is in one.")
			}
			return errors.Join(a.out.applied(result.Steps, options.DryRun), err)
		})(cmd, nil)
	}
	return cmd
}

func (o *output) applied(steps []*apply.Step, dry bool) error {
	var t table
	count := map[apply.Action]int{}
	for _, s := range steps {
		what := s.Name()
		if len(s.Changes) > 0 {
			what += ": " + strings.Join(s.Changes, ", ")
		}
		switch {
		case s.Action == apply.Unchanged:
		case s.Action == apply.Unplanned:
			t.row("left alone", what+" is no longer planned, and may collect messages until you delete it")
		case dry:
			t.row("would "+string(s.Action), what)
		case s.Done:
			t.row(string(s.Action)+"d", what)
		default:
			continue
		}
		count[s.Action]++
	}
	err := o.table(t)
	summary := "%s created, %s updated, %s unchanged"
	if dry {
		summary = "%s to create, %s to update, %s unchanged"
	}
	o.line(summary, number(count[apply.Create]), number(count[apply.Update]), number(count[apply.Unchanged]))
	return err
}
