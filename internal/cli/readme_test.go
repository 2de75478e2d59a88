package cli_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var (
	consoleBlock = regexp.MustCompile("(?s)```console\n(.*?)```")
	anyTime      = regexp.MustCompile(`\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ`)
)

func TestREADME(t *testing.T) { typeExamples(t, "../../README.md") }

func TestQueuesPage(t *testing.T) { typeExamples(t, "../../docs/queues.md") }

// typeExamples types a page's console blocks in order, and expects the output that they show.
func typeExamples(t *testing.T, page string) {
	readme, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	var steps, atEnd strings.Builder
	steps.WriteString("serve\n")
	typed := 0
	for _, block := range consoleBlock.FindAllStringSubmatch(strings.ReplaceAll(string(readme), "\r\n", "\n"), -1) {
		for _, entry := range strings.Split("\n"+block[1], "\n$ dotbus ")[1:] {
			typed++
			name := fmt.Sprint("step", typed)
			command, shown, _ := strings.Cut(strings.TrimSpace(entry), "\n")
			if strings.HasPrefix(command, "dead ls ") { // a person takes longer to type it than a letter takes to move
				steps.WriteString("start letter consumer add DEAD letter\nfinish letter\nstart arrival consumer next DEAD letter\nfinish arrival\n")
			}
			fmt.Fprintf(&steps, "start %s %s\n", name, command)
			checks := &steps
			if strings.HasPrefix(command, "sub ") || strings.HasPrefix(command, "reply ") {
				fmt.Fprintf(&steps, "await %s.err Listening\n", name)
				checks = &atEnd
			} else {
				fmt.Fprintf(&steps, "finish %s\n", name)
			}
			if shown == "" {
				continue
			}
			// Remarks are on standard error, and come first.
			if first, rest, _ := strings.Cut(shown, "\n"); strings.HasPrefix(first, "Listening") || strings.HasPrefix(first, "Published") {
				fmt.Fprintf(checks, "await %s.err %s\n", name, exactly(first))
				shown = rest
			}
			fmt.Fprintf(checks, "await %s.out %s\n", name, exactly(shown))
		}
	}
	if typed < 10 {
		t.Fatalf("found only %d commands in %s", typed, page)
	}
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "walkthrough.txtar"), []byte(steps.String()+atEnd.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	runScripts(t, dir)
}

// exactly is a script's argument for a file that holds just these lines, whatever their times.
func exactly(lines string) string {
	pattern := anyTime.ReplaceAllLiteralString(regexp.QuoteMeta(lines), `\S+`)
	return `'\A` + strings.NewReplacer("\n", `\n`, "'", "''").Replace(pattern) + `\n?\z'`
}
