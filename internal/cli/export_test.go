package cli

import (
	"fmt"
	"strings"
)

// Recognise returns an error if the words name a command or a flag that does not exist. It runs nothing.
func Recognise(words []string) error {
	root := (&app{}).rootCommand()
	root.InitDefaultCompletionCmd()
	cmd, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	if cmd.HasSubCommands() && len(rest) > 0 && !strings.ContainsAny(rest[0], "-|") {
		return fmt.Errorf("%s has no command %s", cmd.CommandPath(), rest[0])
	}
	cmd.InitDefaultHelpFlag()
	for _, word := range rest {
		name, _, _ := strings.Cut(strings.TrimLeft(word, "-"), "=")
		switch {
		case word == "|" || word == `\|`:
			return nil
		case !strings.HasPrefix(word, "-"), name == "", cmd.Flag(name) != nil:
		case len(name) == 1 && cmd.Flags().ShorthandLookup(name) != nil:
		case cmd.Name() == "serve" && newServeFlags().set.Lookup(name) != nil:
		default:
			return fmt.Errorf("%s has no flag %s", cmd.CommandPath(), word)
		}
	}
	return nil
}
