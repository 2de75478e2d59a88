package cli

import (
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/schema"
)

func (a *app) schemaPermissionsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "permissions SCHEMA",
		Short: "Print each service's user with the least permissions that it needs",
		Long: `Print a users list for the server's config, to be included in an account or in the
authorization block. Each password is read from an environment variable, such as BILLING_PASSWORD.`,
		Args: argsFromUse,
	}
	sharedInbox, asJSON := sharedInboxFlag(cmd), jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		s, err := readSchema(args[0], schema.Parse)
		if err != nil {
			return err
		}
		grants := schema.Grants(*sharedInbox, s)
		if *asJSON {
			return printDocument(a.out, grants)
		}
		_, err = a.out.WriteString(schema.UsersConfig(grants))
		return err
	}
	return cmd
}
