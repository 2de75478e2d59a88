package schema

import (
	"cmp"
	"fmt"
	"slices"
)

// Level is how much a finding matters.
type Level string

// The levels. Only notes leave a design passing.
const (
	Error   Level = "error"
	Warning Level = "warning"
	Note    Level = "note"
)

// Rules names every rule.
var Rules = []string{
	"invalid", "reserved", "foreign-wildcard", "flat", "too-long", "case-clash", "request-id", "payload-data",
	"token-position", "no-version", "many-subs", "catch-all", "stream-overlap", "dead-filter", "captured-request", "permission-gap",
}

// Finding is one thing that is wrong with a design.
type Finding struct {
	Place
	Rule    string `json:"rule"`
	Level   Level  `json:"level"`
	Subject string `json:"subject"`
	Reason  string `json:"reason"`
	Better  string `json:"better,omitempty"` // a name that would pass
	// Count is how often it was found, in subjects that differ only in their ids.
	Count int `json:"count"`
}

// linter gathers the findings of one design.
type linter struct {
	*Design
	off      []string
	findings []Finding
	seen     map[[3]string]int // rule, shape and reason, to the index of the finding
	// shapes is the first valid use of each shape, in each role by each user of it. The
	// rules that compare subjects work on these, so a million ids cost them nothing.
	shapes []Use
}

// Lint returns what the rules, but for those named in off, find in d, in file order.
func Lint(d *Design, off []string) []Finding {
	l := &linter{Design: d, off: off, seen: map[[3]string]int{}}
	type key struct {
		shape, who string
		role       Role
	}
	known := make(map[key]struct{})
	for _, u := range d.Uses {
		if !l.checkSubject(u) || isSystem(u.Subject) {
			continue
		}
		u.Subject = shape(u.Subject)
		before := len(known)
		if known[key{u.Subject, u.Who, u.Role}] = struct{}{}; len(known) > before {
			l.shapes = append(l.shapes, u)
		}
	}
	l.checkCase()
	l.checkPositions()
	l.checkVersions()
	l.checkManySubscriptions()
	l.checkBreadth()
	l.checkStreams()
	l.checkRewrites()
	l.checkUsers()
	slices.SortStableFunc(l.findings, func(a, b Finding) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return l.findings
}

func (l *linter) report(u Use, rule string, level Level, better, format string, args ...any) {
	if slices.Contains(l.off, rule) {
		return
	}
	reason := fmt.Sprintf(format, args...)
	key := [3]string{rule, shape(u.Subject), reason}
	if i, repeated := l.seen[key]; repeated {
		l.findings[i].Count++
		return
	}
	l.seen[key] = len(l.findings)
	l.findings = append(l.findings, Finding{u.Place, rule, level, u.Subject, reason, better, 1})
}
