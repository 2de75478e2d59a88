package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/server"
	"github.com/dotbus/dotbus/internal/wire"
)

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "version",
		Short:             "Print the version",
		Args:              argsFromUse,
		ValidArgsFunction: cobra.NoFileCompletions,
		Run:               func(*cobra.Command, []string) { a.out.line("%s", version()) },
	}
}

func version() string {
	return fmt.Sprintf("dotbus %s (speaks NATS %s; %s, %s/%s)", server.Version(), wire.NATSVersion, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
