//go:build linux && !race

package limits

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// doubling is thirty definitions, each of which names the one before it twice.
func doubling(format string) (text string) {
	for i := range 30 {
		text += fmt.Sprintf(format, i+1, i)
	}
	return text
}

func TestFiles(t *testing.T) {
	check, lint := []string{"serve", "-t", "-c"}, []string{"lint"}
	const endless = "" // the file is /dev/zero
	for name, c := range map[string]struct {
		command    []string
		file, text string
		capMiB     int
		want       string
	}{
		"endless config":     {check, "a.conf", endless, 400, "32 MiB"},
		"endless include":    {check, "a.conf", "include /dev/zero", 400, "32 MiB"},
		"largest config":     {check, "a.conf", "#" + filler(32*mib-1), 400, "is valid"},
		"many values":        {check, "a.conf", "server_tags: [" + strings.Repeat("a,", 15*mib) + "]", 800, "2000000 values"},
		"doubling variables": {check, "a.conf", "v0: [a]\n" + doubling("v%d: [$v%d, $v%[2]d]\n"), 300, "2000000 values"},
		"deep blocks":        {check, "a.conf", strings.Repeat("a {", 10*mib), 400, "32 deep"},
		"includes itself":    {check, "a.conf", "include a.conf\ninclude a.conf", 100, "includes itself"},
		"many includes":      {check, "a.conf", strings.Repeat("include /dev/null\n", 100_000), 100, "10000"},
		"many faults":        {check, "a.conf", list(200_000, "k%d: 1", "\n"), 300, `unknown key "k99"\n$`},
		"many imports": {check, "a.conf", fmt.Sprintf("accounts { A { exports: [%s] }, B { imports: [%s] } }",
			list(60_000, "{service: a.%d}", ","), list(60_000, "{service: {account: A, subject: a.%d}}", ",")), 500, "is valid"},
		"endless schema":   {lint, "a.yaml", endless, 200, "16 MiB"},
		"deep schema":      {lint, "a.yaml", "subjects: " + strings.Repeat("[", 900_000), 300, "max depth"},
		"many items":       {lint, "a.yaml", "subjects: [" + strings.Repeat("a,", 7*mib) + "]", 200, "1000000 lines and list items"},
		"doubling aliases": {lint, "a.yaml", "subjects:\n  v0: &v0 [a]\n" + doubling("  v%d: &v%[1]d [*v%d, *v%[2]d]\n"), 200, "a.yaml:2: "},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			if c.text == endless {
				must(t, os.Symlink("/dev/zero", filepath.Join(dir, c.file)))
			} else {
				write(t, dir, c.file, c.text)
			}
			out, _ := dotbus(t, dir, append(c.command, c.file)...).CombinedOutput()
			match(t, c.want, string(out))
			checkPeak(t, filepath.Join(dir, "status"), c.capMiB)
		})
	}
}
