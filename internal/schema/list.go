package schema

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

var roleNames = map[string]Role{"publish": Publish, "request": Request, "subscribe": Subscribe, "stream": Store}

// maxListLine is far beyond any subject that a server takes by default.
const maxListLine = 64 << 10

// AddList adds a list of subjects, one a line. A line may start with a role, as in
// "subscribe: orders.>"; without one, a pattern is a subscription and the rest are
// published. Comments start with "#" at the start of a line or after white space.
func (d *Design) AddList(file, text string) error {
	if i := strings.IndexByte(text, 0); i >= 0 {
		return fmt.Errorf("%s: it holds a zero byte; save it as UTF-8 text", Place{file, 1 + strings.Count(text[:i], "\n")})
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n", "\ufeff", "").Replace(text)
	d.Uses = slices.Grow(d.Uses, min(strings.Count(text, "\n"), len(text)/16))
	number := 0
	for line := range strings.SplitSeq(text, "\n") {
		number++
		if line = withoutComment(line); line == "" {
			continue
		}
		if len(line) > maxListLine {
			return fmt.Errorf("%s: the line has more than %d KiB", Place{file, number}, maxListLine>>10)
		}
		use := Use{Subject: line, Place: Place{file, number}}
		word, rest, _ := strings.Cut(line, ":")
		if role, named := roleNames[strings.ToLower(strings.TrimSpace(word))]; named && rest != "" {
			use.Role, use.Subject = role, strings.TrimSpace(rest)
		} else if subject.HasWildcard(line) || ForeignWildcard(line) != "" {
			use.Role = Subscribe
		}
		if use.Role == Store {
			use.Who = "at " + use.Place.String()
		}
		d.Uses = append(d.Uses, use)
	}
	return nil
}

// withoutComment takes "#.error" for a pattern brought from another broker.
func withoutComment(line string) string {
	for i := range len(line) {
		if line[i] == '#' && (i == 0 || line[i-1] == ' ' || line[i-1] == '\t') && !strings.HasPrefix(line[i:], "#.") {
			return strings.TrimSpace(line[:i])
		}
	}
	return strings.TrimSpace(line)
}
