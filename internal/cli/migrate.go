package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/plan"
)

func (a *app) migrateCommand() *cobra.Command {
	return parentCommand("migrate", "Move from RabbitMQ: plan, bridge, compare and cut over",
		a.migratePlanCommand(), a.migrateAccountsCommand(), a.migrateApplyCommand(),
		a.migrateBridgeCommand(), a.migrateCompareCommand(), a.migrateCutoverCommand())
}

func readPlan(file string) (*plan.Plan, error) {
	text, err := readAtMost(file, plan.MaxSize)
	if err != nil {
		return nil, err
	}
	return plan.Load(file, text)
}

// readVhost returns one vhost of a plan, since a connection reaches one account.
func readVhost(file, name string) (*plan.Vhost, error) {
	p, err := readPlan(file)
	if err != nil {
		return nil, err
	}
	if name == "" && len(p.Vhosts) == 1 {
		return &p.Vhosts[0], nil
	}
	if v := p.Vhost(name); v != nil {
		return v, nil
	}
	var names []string
	for _, v := range p.Vhosts {
		names = append(names, v.Name)
	}
	return nil, usageError{fmt.Errorf("--vhost must be one of %q", names)}
}

func vhostFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("vhost", "", "the `name` of the vhost, if the plan has several")
}
