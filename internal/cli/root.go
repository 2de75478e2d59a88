// Package cli is the dotbus command line, one file per command.
//
// serve and demo run the broker. Every other command is an ordinary NATS client, so it
// works against any server that speaks the protocol. Results go to standard
// output and remarks to standard error, so that output can be piped.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
)

// Exit statuses.
const (
	exitFailed = 1
	exitUsage  = 2
)

// Help groups.
const (
	groupServer   = "server"
	groupMessages = "messages"
	groupSubjects = "subjects"
	groupStreams  = "streams"
)

// app is what all commands share.
type app struct {
	out  *output
	dial dialOptions
}

// Main runs the command that args name and returns the exit status.
func Main(args []string) int {
	a := &app{out: newOutput(os.Stdout)}
	root := a.rootCommand()
	root.SetArgs(args)

	// Whatever cobra refuses before it gets this far is a mistake in the arguments.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmd.ValidateFlagGroups()
		started = err == nil
		return err
	}
	cmd, err := root.ExecuteC()
	if flushErr := a.out.Flush(); err == nil {
		err = flushErr
	}
	if err == nil {
		return 0
	}
	if _, located := errors.AsType[config.Error](err); located {
		remark("%v", err) // each line starts with its place in the file, where editors look for it
	} else {
		remark("dotbus: %v", err)
	}
	if _, misused := errors.AsType[usageError](err); misused || !started {
		remark("Run '%s --help' for usage.", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "dotbus",
		Short:         "A message broker that speaks NATS, where subjects are the whole topology",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	a.dial.register(root.PersistentFlags())

	add := func(id, title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: id, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = id
			root.AddCommand(cmd)
		}
	}
	add(groupServer, "Server:", a.serveCommand(), a.demoCommand(), a.clusterCommand(), a.healthCommand())
	add(groupMessages, "Messages:", a.pubCommand(), a.subCommand(), a.requestCommand(), a.replyCommand())
	add(groupStreams, "Streams:", a.streamCommand(), a.consumerCommand(), a.deadCommand(), a.migrateCommand())
	add(groupSubjects, "Subjects:", a.topologyCommand(), a.explainCommand(), a.doctorCommand(), a.lintCommand(), a.schemaCommand())
	root.AddCommand(a.versionCommand())
	return root
}

// usageError is a mistake in the command line, as opposed to a failure to carry it out.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// argsFromUse checks the number of arguments against the command's usage line,
// in which NAME is required, [NAME] is optional and NAME... may repeat.
func argsFromUse(cmd *cobra.Command, args []string) error {
	names := strings.Fields(cmd.Use)[1:]
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return fmt.Errorf("%s is missing", strings.TrimSuffix(names[len(args)], "..."))
	}
	if len(args) > len(names) && !strings.HasSuffix(cmd.Use, "...") {
		return fmt.Errorf("unexpected argument %q", args[len(names)])
	}
	return nil
}

// parentCommand holds subcommands, and refuses a word that is not one of them.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   name,
		Short: short,
		Args: func(cmd *cobra.Command, args []string) error {
			err := cobra.NoArgs(cmd, args)
			if err != nil {
				var names []string
				for _, child := range cmd.Commands() {
					names = append(names, child.Name())
				}
				err = fmt.Errorf("%w; it has %s", err, strings.Join(names, ", "))
			}
			return err
		},
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	// The flags of a command that does not exist are not to blame.
	cmd.SetFlagErrorFunc(func(ran *cobra.Command, err error) error {
		if ran == cmd {
			return cmp.Or(cmd.ValidateArgs(cmd.Flags().Args()), err)
		}
		return err
	})
	cmd.AddCommand(children...)
	return cmd
}

// untilInterrupted returns a context that ends on SIGINT or SIGTERM. A second
// signal ends the process, in case the command is stuck writing its output.
func untilInterrupted(parent context.Context) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(parent, os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	return ctx, stop
}
