package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/translate"
)

const rabbitPasswordVariable = "RABBITMQ_PASSWORD"

func (a *app) migratePlanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan DEFINITIONS",
		Short: "Translate RabbitMQ's definitions into a plan, and report on it",
		Long: `Translate RabbitMQ's definitions into a plan, and report on it. DEFINITIONS is a file, - for
standard input, or the URL of the management API. If the URL names a user and no password, that
comes from $` + rabbitPasswordVariable + `. Neither broker is changed.`,
		Example: `  dotbus migrate plan definitions.json --rpc '^rpc\.'
  dotbus migrate plan http://admin@rabbit:15672`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 1 { // which is not shown, as it may hold a password
				return errors.New("give one file or URL")
			}
			return argsFromUse(cmd, args)
		},
	}
	var options translate.Options
	f := cmd.Flags()
	file := f.StringP("output", "o", "plan.yaml", "write the plan to this `file`")
	force := f.BoolP("force", "f", false, "replace a plan file that differs")
	rpc := f.String("rpc", "", "a `regexp` for the names of the queues that hold requests")
	f.StringVar(&options.Vhost, "vhost", "", "plan only the vhost of this `name`; also names that of a one-vhost export")
	f.IntVar(&options.MaxWords, "max-words", translate.DefaultMaxWords, "spell out a # before a binding's last word for keys of up to `N` words")

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if options.MaxWords < 1 || options.MaxWords > 256 {
			return usagef("--max-words must be from 1 to 256")
		}
		if *rpc != "" {
			if options.RPC, err = regexp.Compile(*rpc); err != nil {
				return usagef("--rpc: %v", err)
			}
		}
		defs, err := readDefinitions(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		p, err := translate.Plan(defs, options)
		if err != nil {
			return err
		}
		text, err := p.Encode()
		if err != nil {
			return err
		}
		if old, err := os.ReadFile(*file); err == nil && len(old) > 0 && !bytes.Equal(old, text) && !*force {
			return fmt.Errorf("%s holds another plan, perhaps with your edits; add --force to replace it, or name another file with -o", *file)
		}
		if err := os.WriteFile(*file, text, 0o666); err != nil {
			return err
		}
		if err := errors.Join(a.out.planReport(p), a.out.Flush()); err != nil {
			return err
		}
		remark("Wrote %s. Next, put the output of 'dotbus migrate accounts %[1]s' in the server's config, and run 'dotbus migrate apply %[1]s'.", *file)
		return nil
	}
	return cmd
}

func readDefinitions(ctx context.Context, source string) (*definitions.Definitions, error) {
	if strings.Contains(source, "://") {
		ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
		defer cancel()
		return definitions.Fetch(ctx, source, os.Getenv(rabbitPasswordVariable))
	}
	text, err := readAtMost(source, definitions.MaxSize)
	if _, unopened := errors.AsType[*fs.PathError](err); unopened && strings.Contains(source, "@") { // it may hold a password
		return nil, usagef("there is no such file to read; a URL must start with http:// or https://")
	} else if err != nil {
		return nil, err
	}
	return definitions.Parse(source, text)
}

func (a *app) migrateAccountsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "accounts PLAN",
		Short: "Print a plan's accounts and users, for the server's config",
		Long: `Print a plan's accounts and users, for the server's config. RabbitMQ's password hashes cannot be
reused, so each password comes from an environment variable.`,
		Args: argsFromUse,
		RunE: func(_ *cobra.Command, args []string) error {
			p, err := readPlan(args[0])
			if err == nil {
				_, err = a.out.WriteString(p.Accounts())
			}
			return err
		},
	}
}
