package cli

import (
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/schema"
)

func (a *app) schemaCommand() *cobra.Command {
	return parentCommand("schema", "Declare subjects in a file, and derive permissions and moves from it",
		a.schemaInitCommand(), a.schemaPermissionsCommand(), a.schemaDiffCommand())
}

func readSchema(file string, parse func(file string, text []byte) (*schema.Schema, error)) (*schema.Schema, error) {
	text, err := readAtMost(file, schema.MaxSize)
	if err != nil {
		return nil, err
	}
	return parse(file, text)
}

func sharedInboxFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("shared-inbox", false, "grant the clients' default inbox, _INBOX.>, in which services can see each other's replies")
}
