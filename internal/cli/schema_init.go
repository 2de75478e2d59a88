package cli

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/schema"
)

func (a *app) schemaInitCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "init", Short: "Print a first schema", Args: argsFromUse}
	layouts := strings.Join(schema.Layouts, ", ")
	layout := cmd.Flags().String("layout", "", "start from an example in this `layout`: "+layouts)
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(*cobra.Command, []string) error {
		s := schema.Layout(*layout)
		if s == nil {
			return usagef("--layout must be one of %s", layouts)
		}
		return a.printSchema(s, *asJSON)
	}
	return cmd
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
