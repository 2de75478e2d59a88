// Package yamlfile decodes and encodes the YAML files that people edit. It does no I/O.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

// SyntaxError is text that is not YAML at all.
type SyntaxError struct{ error }

var (
	yamlLine  = regexp.MustCompile(`(?m)^(?:yaml:)?\s*line (\d+):`)
	yamlField = regexp.MustCompile(`field (.*) not found in type \w+\.\w+`)
)

const (
	// maxItems bounds the library's tree, which takes hundreds of bytes for a value of two.
	maxItems  = 1_000_000
	maxErrors = 100
)

// items is at least the number of list items and keys in text.
func items(text []byte) (n int) {
	for _, start := range []string{",", "[", "{", "- ", "? ", "\n", "\r"} {
		n += bytes.Count(text, []byte(start))
	}
	return n - bytes.Count(text, []byte("\r\n"))
}

// Decode reads at most one document, and refuses keys that T lacks. Each line of an error starts
// with its place in the file.
func Decode[T any](file string, text []byte, into *T) error {
	if items(text) > maxItems {
		return fmt.Errorf("%s: it has more than %d lines and list items", file, maxItems)
	}
	dec := yaml.NewDecoder(bytes.NewReader(text))
	dec.KnownFields(true)
	err := dec.Decode(into)
	switch wrong, mistyped := errors.AsType[*yaml.TypeError](err); {
	case errors.Is(err, io.EOF):
	case mistyped:
		return located(file, yamlField.ReplaceAllString(strings.Join(wrong.Errors[:min(len(wrong.Errors), maxErrors)], "\n"), `unknown key "$1"`))
	case err != nil:
		return SyntaxError{located(file, err.Error())}
	case !errors.Is(dec.Decode(new(yaml.Node)), io.EOF):
		return fmt.Errorf("%s: it must be one YAML document, and more follows it", file)
	}
	return nil
}

// located rewrites the library's "line 3:" as "file:3:".
func located(file, message string) error {
	if !yamlLine.MatchString(message) {
		return fmt.Errorf("%s: %s", file, message)
	}
	return errors.New(yamlLine.ReplaceAllString(message, strings.ReplaceAll(file, "$", "$$")+":$1:"))
}

// Encode returns a value as YAML.
func Encode[T any](value T) ([]byte, error) {
	var out bytes.Buffer
	enc := yaml.NewEncoder(&out)
	enc.SetIndent(2)
	err := errors.Join(enc.Encode(value), enc.Close())
	return out.Bytes(), err
}
