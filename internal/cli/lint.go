package cli

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/schema"
)

// maxListSize leaves room for several million subjects.
const maxListSize = 512 << 20

func (a *app) lintCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "lint [FILE]...",
		Short: "Check a subject design: lists of subjects, schemas and server configs",
		Long: `Check a subject design. A file that ends in .yaml or .yml is a schema, one that ends in
.conf, .cfg or .json is a server config, and any other is a list with one subject a line.
With no file, or -, the list is read from standard input. All files are judged together.

The exit status is 1 if there is a warning or an error, and 0 if there are only notes.`,
	}
	off := cmd.Flags().StringSlice("off", nil, "`rules` to switch off: "+strings.Join(schema.Rules, ", "))
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, files []string) error {
		for _, rule := range *off {
			if !slices.Contains(schema.Rules, rule) {
				return usagef("there is no rule %q", rule)
			}
		}
		if len(files) == 0 {
			files = []string{"-"}
		}
		var design schema.Design
		for _, file := range files {
			if err := addToDesign(&design, file); err != nil {
				return err
			}
		}
		findings := schema.Lint(&design, *off)
		if err := a.printFindings(findings, *asJSON); err != nil {
			return err
		}
		if serious := slices.DeleteFunc(findings, func(f schema.Finding) bool { return f.Level == schema.Note }); len(serious) > 0 {
			return fmt.Errorf("found %s", counted(len(serious), "problem"))
		}
		return nil
	}
	return cmd
}

func addToDesign(d *schema.Design, file string) error {
	switch strings.ToLower(filepath.Ext(file)) {
	case ".conf", ".cfg", ".json":
		return config.AddToDesign(d, file)
	case ".yaml", ".yml":
		s, err := readSchema(file, schema.Decode)
		if err == nil {
			d.AddSchema(s)
		}
		return err
	}
	text, err := readAtMost(file, maxListSize)
	if err != nil {
		return err
	}
	if file == "-" {
		file = "stdin"
	}
	return d.AddList(file, string(text))
}

// readAtMost reads a file, or standard input for "-".
func readAtMost(file string, limit int) ([]byte, error) {
	in := os.Stdin
	if file != "-" {
		var err error
		if in, err = os.Open(file); err != nil {
			return nil, err
		}
		defer in.Close()
	}
	text, err := io.ReadAll(io.LimitReader(in, int64(limit)+1))
	if len(text) > limit {
		return nil, fmt.Errorf("%s is larger than %s", file, byteSize(limit))
	}
	return text, err
}

func (a *app) printFindings(findings []schema.Finding, asJSON bool) error {
	if asJSON {
		return printDocument(a.out, append([]schema.Finding{}, findings...))
	}
	for _, f := range findings {
		more := ""
		if f.Count > 1 {
			more = fmt.Sprintf(" (and %s like it)", number(f.Count-1))
		}
		a.out.line("%s: %s: %s%s: %s [%s]", f.Place, f.Level, f.Subject, more, f.Reason, f.Rule)
		if f.Better != "" {
			a.out.line("  better: %s", f.Better)
		}
	}
	return nil
}
