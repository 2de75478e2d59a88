package plan

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the largest plan that Load reads.
const MaxSize = 64 << 20

var (
	yamlLine  = regexp.MustCompile(`(?m)^(?:yaml:)?\s*line (\d+):`)
	yamlField = regexp.MustCompile(`field (.*) not found in type plan\.\w+`)
)

// Load reads and checks the text of a plan. Each line of an error starts with its place in the file.
func Load(file string, text []byte) (*Plan, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s: a plan may have at most %d MiB", file, MaxSize>>20)
	}
	p, dec := new(Plan), yaml.NewDecoder(bytes.NewReader(text))
	dec.KnownFields(true)
	err := dec.Decode(p)
	if err == nil && !errors.Is(dec.Decode(new(yaml.Node)), io.EOF) {
		return nil, fmt.Errorf("%s: a plan is one YAML document, and more follows it", file)
	}
	switch wrong, mistyped := errors.AsType[*yaml.TypeError](err); {
	case errors.Is(err, io.EOF), err == nil && len(p.Vhosts) == 0:
		return nil, fmt.Errorf("%s: it plans no vhosts", file)
	case mistyped:
		return nil, located(file, yamlField.ReplaceAllString(strings.Join(wrong.Errors, "\n"), `unknown key "$1"`))
	case err != nil:
		return nil, located(file, err.Error())
	}
	return p, nil
}

func located(file, message string) error {
	if !yamlLine.MatchString(message) {
		return fmt.Errorf("%s: %s", file, message)
	}
	return errors.New(yamlLine.ReplaceAllString(message, strings.ReplaceAll(file, "$", "$$")+":$1:"))
}
