package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"golang.org/x/term"
)

// A style is an SGR escape sequence.
type style string

const (
	faint  style = "\x1b[2m"
	accent style = "\x1b[1;36m"
	alarm  style = "\x1b[1;31m"
	plain  style = "\x1b[m"
)

// output is buffered standard output. A failed write shows in the next Flush.
type output struct {
	*bufio.Writer
	terminal, colour bool
	encoded          bytes.Buffer
}

func newOutput(f *os.File) *output {
	o := &output{Writer: bufio.NewWriterSize(f, 64<<10), terminal: isTerminal(f)}
	o.colour = o.terminal && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && enableColour(f)
	return o
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// appendStyled appends text, escaped, and in the style if colour is on.
func (o *output) appendStyled(dst []byte, s style, text string) []byte {
	if !o.colour {
		return appendEscaped(dst, []byte(text), false)
	}
	return append(appendEscaped(append(dst, s...), []byte(text), false), plain...)
}

// line prints one escaped line.
func (o *output) line(format string, args ...any) {
	fmt.Fprintln(o, escape(fmt.Sprintf(format, args...)))
}

// printJSON prints a value and a newline: indented for a document, on one line for a record.
func printJSON[T any](o *output, value T, indent string) error {
	o.encoded.Reset()
	encoder := json.NewEncoder(&o.encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	_, err := o.Write(appendSafeJSON(o.AvailableBuffer(), o.encoded.Bytes()))
	return err
}

func printDocument[T any](o *output, value T) error { return printJSON(o, value, "  ") }

// A table is rows of cells, to be aligned in columns.
type table [][]string

func (t *table) row(cells ...string) { *t = append(*t, cells) }

// field adds a label and its value, unless there is none.
func (t *table) field(label, value string) {
	if value != "" {
		t.row(label, value)
	}
}

func (o *output) table(t table) error {
	w := tabwriter.NewWriter(o, 0, 0, 2, ' ', 0)
	for _, cells := range t {
		for i, cell := range cells {
			cells[i] = escape(cell)
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	return w.Flush()
}

// remark prints to standard error.
func remark(format string, args ...any) {
	var text []byte
	for line := range strings.SplitSeq(strings.TrimSpace(fmt.Sprintf(format, args...)), "\n") {
		text = append(appendEscaped(text, []byte(line), true), '\n')
	}
	_, _ = os.Stderr.Write(text)
}

// askFirst returns nil if the user agrees to an action that cannot be undone.
func askFirst(force bool, action string) error {
	if force {
		return nil
	}
	if !isTerminal(os.Stdin) {
		return fmt.Errorf("this would %s; add --force to go ahead", action)
	}
	fmt.Fprintf(os.Stderr, "Really %s? [y/N] ", escape(action))
	answer, _ := bufio.NewReader(os.Stdin).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

type integer interface {
	~int | ~int32 | ~int64 | ~uint64
}

// number writes n with its digits in threes.
func number[N integer](n N) string {
	text := strconv.FormatInt(int64(n), 10)
	for i := len(text) - 3; i > 0 && text[i-1] != '-'; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// counted writes "1 message" or "2 messages".
func counted[N integer](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

// byteSize writes n in the largest binary unit that leaves a whole part.
func byteSize[N integer](n N) string {
	value, unit := float64(n), 0
	for value >= 1024 && unit < len(binaryUnits)-1 {
		value, unit = value/1024, unit+1
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + " " + binaryUnits[unit]
}

var binaryUnits = []string{"B", "KiB", "MiB", "GiB", "TiB"}

// limit writes a limit with format, or nothing if it is not set.
func limit[N integer](n N, format func(N) string) string {
	if n <= 0 {
		return ""
	}
	return format(n)
}

func timestamp(t time.Time) string { return t.Local().Format(time.RFC3339) }
