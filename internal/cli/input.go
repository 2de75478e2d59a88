package cli

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"

	"github.com/dotbus/dotbus/internal/subject"
)

// headerFlag collects -H 'Name: value'.
type headerFlag struct{ nats.Header }

func newHeaderFlag(cmd *cobra.Command) *headerFlag {
	h := &headerFlag{nats.Header{}}
	cmd.Flags().VarP(h, "header", "H", "add a header, as `'Name: value'`; may be repeated")
	return h
}

func (h *headerFlag) Set(text string) error {
	name, value, found := strings.Cut(text, ":")
	name = strings.TrimSpace(name)
	switch {
	case !found || name == "":
		return errors.New("write it as 'Name: value'")
	case strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' }):
		return errors.New("a header's name is printable ASCII without spaces")
	case strings.ContainsAny(value, "\r\n"):
		return errors.New("a header's value cannot hold a line break")
	}
	h.Add(name, strings.TrimSpace(value))
	return nil
}

func (*headerFlag) String() string { return "" }
func (*headerFlag) Type() string   { return "header" }

// payload returns the argument if there is one, or else what is piped in.
func (c *client) payload(args []string) ([]byte, error) {
	if len(args) > 0 {
		return []byte(args[0]), nil
	}
	if isTerminal(os.Stdin) {
		return nil, nil
	}
	data, err := io.ReadAll(io.LimitReader(os.Stdin, c.MaxPayload()+1))
	if err == nil && int64(len(data)) > c.MaxPayload() {
		err = nats.ErrMaxPayload
	}
	return data, c.explainSize(err)
}

// eachLine calls do for each line of standard input that is not empty.
func (c *client) eachLine(do func(line []byte) error) error {
	lines := bufio.NewScanner(os.Stdin)
	lines.Buffer(make([]byte, 64<<10), int(c.MaxPayload())+len(byteOrderMark)+len("\r\n"))
	n := 1
	for ; lines.Scan(); n++ {
		line := lines.Bytes()
		if n == 1 {
			line = bytes.TrimPrefix(line, byteOrderMark)
		}
		if len(line) == 0 {
			continue
		}
		if err := do(line); errors.Is(err, nats.ErrMaxPayload) {
			return fmt.Errorf("line %d: %w", n, c.explainSize(err))
		} else if err != nil {
			return err
		}
	}
	if err := lines.Err(); err != nil {
		return fmt.Errorf("line %d: %w", n, c.explainSize(err))
	}
	return nil
}

var byteOrderMark = []byte("\ufeff")

func (c *client) explainSize(err error) error {
	if errors.Is(err, nats.ErrMaxPayload) || errors.Is(err, bufio.ErrTooLong) {
		return fmt.Errorf("the message is larger than the server's max_payload of %s", byteSize(c.MaxPayload()))
	}
	return err
}

// checkSubject refuses a subject that no message can be sent to.
func checkSubject(text string) error {
	err := subject.CheckLiteral(text)
	if errors.Is(err, subject.ErrWildcard) && strings.HasPrefix(text, "$") {
		return nil // a request to the server may carry a filter; the server is the judge
	}
	return explainSubject(text, err)
}

// checkPattern refuses a pattern that cannot be subscribed to.
func checkPattern(text string) error { return explainSubject(text, subject.CheckPattern(text)) }

func explainSubject(text string, err error) error {
	if err != nil {
		return usagef("%q: %w", text, err)
	}
	return nil
}
