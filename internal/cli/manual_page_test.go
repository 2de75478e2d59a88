package cli_test

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/text"
)

// A step is one thing that a page's reader does: type a command, or save a file.
type step struct {
	line int

	command string
	shown   string // the output that the page shows, if any
	varies  bool   // which is only an example

	file, content string
	config        bool // the file must be a valid config
}

var (
	marker          = regexp.MustCompile(`^<!-- (not run|output varies|file|given)(?:: (.+))? -->$`)
	commandLike     = regexp.MustCompile(`(?m)^\s*(\$|dotbus|nats|go|curl|sudo|docker|kubectl|systemctl) `)
	trailingComment = regexp.MustCompile(`(^|\s+)#\s[^'"]*$`)
)

// readPage returns the steps of a Markdown page. CONTRIBUTING.md lists the kinds of block and the markers.
func readPage(page string) (steps []step, err error) {
	source := []byte(strings.ReplaceAll(page, "\r\n", "\n"))
	marks := map[string]string{}
	err = ast.Walk(goldmark.DefaultParser().Parse(text.NewReader(source)), func(n ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering || n.Type() != ast.TypeBlock || n.Lines().Len() == 0 {
			return ast.WalkContinue, nil
		}
		body := string(n.Lines().Value(source))
		line := 1 + strings.Count(string(source[:n.Lines().At(0).Start]), "\n")
		language := ""
		switch n := n.(type) {
		case *ast.FencedCodeBlock:
			language = string(n.Language(source))
		case *ast.CodeBlock:
		default:
			switch mark := marker.FindStringSubmatch(strings.TrimSpace(body)); {
			case mark == nil && len(marks) > 0:
				return ast.WalkStop, fmt.Errorf("line %d: a marker must stand right before its block", line)
			case mark == nil:
			case mark[2] == "" && mark[1] != "output varies":
				return ast.WalkStop, fmt.Errorf("line %d: %q must be followed by a colon and more", line, mark[1])
			case mark[1] == "given":
				steps = append(steps, step{line: line, command: mark[2]})
			default:
				marks[mark[1]] = cmp.Or(mark[2], "yes")
			}
			return ast.WalkContinue, nil
		}
		more, err := readBlock(line, language, body, marks)
		steps = append(steps, more...)
		clear(marks)
		return ast.WalkContinue, err
	})
	return steps, err
}

func readBlock(line int, language, body string, marks map[string]string) (steps []step, err error) {
	switch {
	case marks["not run"] != "":
		return nil, nil
	case language == "conf" || marks["file"] != "":
		return []step{{line: line, file: cmp.Or(marks["file"], "example.conf"), content: body, config: language == "conf"}}, nil
	case language == "console" && !strings.HasPrefix(body, "$ "):
		return nil, fmt.Errorf("line %d: a console block starts with a command, after $", line)
	case language != "console" && language != "sh":
		if language != "go" && commandLike.MatchString(body) {
			return nil, fmt.Errorf("line %d: put commands in a console or sh block, so that they are run", line)
		}
		return nil, nil
	}
	continued := false
	for row := range strings.Lines(body) {
		command, typed := strings.CutPrefix(row, "$ ")
		command = trailingComment.ReplaceAllString(strings.TrimSpace(command), "")
		switch {
		case continued:
			steps[len(steps)-1].command += "\n" + command
		case language == "console" && !typed:
			steps[len(steps)-1].shown += row
		case command != "":
			steps = append(steps, step{line: line, command: command, varies: marks["output varies"] != ""})
		}
		continued = strings.HasSuffix(command, `\`)
		line++
	}
	return steps, nil
}

func TestNoCommandEscapesTheManual(t *testing.T) {
	for page, want := range map[string]string{
		"    dotbus pub a b\n":                                "line 1: put commands in",
		"```\n$ ls\n```\n":                                    "line 2: put commands in",
		"- item\n\n  ```bash\n  nats pub a b\n  ```\n":        "line 4: put commands in",
		"```console\ndotbus version\n```\n":                   "starts with a command",
		"<!-- not run -->\n```sh\nls\n```\n":                  "must be followed by",
		"<!-- not run: why -->\n\nWords.\n\n```sh\nls\n```\n": "right before its block",
	} {
		if _, err := readPage(page); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", page, err, want)
		}
	}
}
