package dotbus_test

import (
	"os"
	"os/exec"
	"path"
	"regexp"
	"strings"
	"testing"
)

// rows returns the place of each package in the table of docs/architecture.md.
func rows(t *testing.T) map[string]int {
	doc, err := os.ReadFile("docs/architecture.md")
	check(err)
	_, table, _ := strings.Cut(string(doc), "| Package | Job |")
	table, _, _ = strings.Cut(table, "\n\n")
	row, named := map[string]int{}, regexp.MustCompile("`([a-z/]+?)(?:/\\.\\.\\.)?`")
	for i, line := range strings.Split(table, "\n") {
		packages, _, _ := strings.Cut(strings.TrimPrefix(line, "|"), "|")
		for _, name := range named.FindAllStringSubmatch(packages, -1) {
			row[name[1]] = i
		}
	}
	if len(row) == 0 {
		t.Fatal("docs/architecture.md has no table of packages")
	}
	return row
}

// A package is in the row of the nearest directory that the table names. One that is in
// no row still passes on what it imports. Helpers for tests may import anything.
func TestImportsPointDownTheTable(t *testing.T) {
	const module = "github.com/dotbus/dotbus"
	row := rows(t)
	rowOf := func(pkg string) (int, bool) {
		dir, ours := strings.CutPrefix(pkg, module+"/")
		if pkg == module {
			dir, ours = "dotbus", true
		}
		for ; ours && dir != "."; dir = path.Dir(dir) {
			if i, ok := row[dir]; ok {
				return i, true
			}
		}
		return 0, false
	}
	listing, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...").Output()
	check(err)
	for line := range strings.Lines(string(listing)) {
		names := strings.Fields(line)
		own, listed := rowOf(names[0])
		if !listed || strings.HasSuffix(names[0], "test") {
			continue
		}
		for _, dependency := range names[1:] {
			if other, ok := rowOf(dependency); ok && other < own {
				t.Errorf("%s depends on %s, which is above it in docs/architecture.md", names[0], dependency)
			}
		}
	}
}
