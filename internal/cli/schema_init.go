package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/insight"
	"github.com/dotbus/dotbus/internal/schema"
)

func (a *app) schemaInitCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "init", Short: "Print a first schema, drafted from live traffic or from a layout", Args: argsFromUse}
	layouts := strings.Join(schema.Layouts, ", ")
	layout := cmd.Flags().String("layout", "", "start from an example in this `layout`, not from live traffic: "+layouts)
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.Flags().Changed("layout") {
			return a.draftSchema(cmd.Context(), *asJSON)
		}
		s := schema.Layout(*layout)
		if s == nil {
			return usagef("--layout must be one of %s", layouts)
		}
		return a.printSchema(s, *asJSON)
	}
	return cmd
}

func (a *app) draftSchema(ctx context.Context, asJSON bool) error {
	top, err := askInsight[insight.Topology](ctx, a, insight.TopologySubject, insight.TopologyRequest{System: true, Limit: insight.MaxLimit})
	if err != nil {
		return err
	}
	remarkOnMissing(top.Heading)
	s := schema.Draft(top.Design())
	if len(s.Subjects) == 0 {
		return errors.New("nothing that you may see was published in the last hour: run the services first, or start from --layout")
	}
	if top.MoreSubjects > 0 {
		remark("The draft lacks %s.", counted(top.MoreSubjects, "quieter subject"))
	}
	return a.printSchema(s, asJSON)
}

func (a *app) printSchema(s *schema.Schema, asJSON bool) error {
	if asJSON {
		return printDocument(a.out, s)
	}
	text, err := s.Encode()
	if err == nil {
		_, err = a.out.Write(text) // YAML escapes what is not printable
	}
	return err
}
