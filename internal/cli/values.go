package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
)

// This file holds the kinds of flag value. Each zero value means "not given".

// positive is a count of at least one.
type positive int

func (p *positive) Set(text string) error {
	n, err := strconv.Atoi(text)
	if err != nil || n < 1 {
		return errors.New("want a whole number of at least 1")
	}
	*p = positive(n)
	return nil
}

func (p *positive) String() string { return strconv.Itoa(int(*p)) }
func (*positive) Type() string     { return "N" }

// size is a number of bytes. Its units are the config file's: K, M, G and T are
// powers of 1000, and with B, i or iB after them, powers of 1024.
type size int64

var sizeSyntax = regexp.MustCompile(`^(\d+) ?(?:b|([kmgt])(b|i|ib)?)?$`)

func (s *size) Set(text string) error {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return errors.New("want a size such as 4096, 512KiB or 10GiB")
	}
	unit := 1.0
	if parts[2] != "" {
		base := 1024.0
		if parts[3] == "" {
			base = 1000
		}
		unit = math.Pow(base, float64(1+strings.Index("kmgt", parts[2])))
	}
	n, err := strconv.ParseInt(parts[1], 10, 64)
	if err != nil || n < 1 || n > math.MaxInt64/int64(unit) {
		return errors.New("the size is out of range")
	}
	*s = size(n * int64(unit))
	return nil
}

func (s *size) String() string { return strconv.FormatInt(int64(*s), 10) }
func (*size) Type() string     { return "size" }

// span is a positive duration in Go's syntax, or a number of days such as 7d.
type span time.Duration

func (s *span) Set(text string) error {
	factor := int64(1)
	if days, found := strings.CutSuffix(text, "d"); found && strings.Trim(days, "0123456789.") == "" {
		text, factor = days+"h", 24
	}
	d, err := time.ParseDuration(text)
	if err != nil || d <= 0 || int64(d) > math.MaxInt64/factor {
		return errors.New("want a duration such as 30s, 1h30m or 7d")
	}
	*s = span(int64(d) * factor)
	return nil
}

func (s *span) String() string {
	if *s == 0 {
		return ""
	}
	return time.Duration(*s).String()
}

func (*span) Type() string { return "duration" }

// policy is one of the client library's enumerations, which know their names in JSON.
type policy interface {
	json.Marshaler
	json.Unmarshaler
}

func policyName(p json.Marshaler) string {
	quoted, _ := p.MarshalJSON() // a policy that was parsed has a name
	return strings.Trim(string(quoted), `"`)
}

// choice sets a policy by name.
type choice struct {
	target policy
	names  []string
}

func choiceFlag(cmd *cobra.Command, target policy, flag, usage string, names ...string) {
	cmd.Flags().Var(choice{target, names}, flag, usage+": "+strings.Join(names, ", "))
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(names, cobra.ShellCompDirectiveNoFileComp))
}

func (c choice) Set(text string) error {
	if text = strings.ToLower(text); !slices.Contains(c.names, text) {
		return fmt.Errorf("want one of %s", strings.Join(c.names, ", "))
	}
	return c.target.UnmarshalJSON([]byte(strconv.Quote(text)))
}

func (c choice) String() string { return policyName(c.target) }
func (choice) Type() string     { return "name" }
