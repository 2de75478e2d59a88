package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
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
	own := "(devel)"
	if build, ok := debug.ReadBuildInfo(); ok {
		own = build.Main.Version
	}
	return fmt.Sprintf("dotbus %s (%s, %s/%s)", own, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
