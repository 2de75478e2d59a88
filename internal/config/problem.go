package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// maxProblems is how many errors, and how many warnings, one load reports.
const maxProblems = 100

// Position is a place in a configuration file. The zero Position is no place:
// the setting came from a flag or a default.
type Position struct {
	File         string
	Line, Column int // from 1; columns count characters
}

// String returns file:line:column.
func (p Position) String() string { return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Column) }

// Problem is one error or warning. Its text never holds a secret.
type Problem struct {
	Position Position
	Text     string
}

// String returns the problem as one line, led by its position if it has one.
func (p Problem) String() string {
	if p.Position.Line == 0 {
		return p.Text
	}
	return p.Position.String() + ": " + p.Text
}

// Error lists everything that is wrong with a configuration, in file order.
type Error []Problem

func (e Error) Error() string {
	lines := make([]string, len(e))
	for i, p := range e {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// report collects the problems of one load.
type report struct {
	errors, warnings []Problem
}

func (r *report) errorf(at Position, format string, args ...any) {
	r.errors = note(r.errors, at, format, args...)
}

func (r *report) warnf(at Position, format string, args ...any) {
	r.warnings = note(r.warnings, at, format, args...)
}

// note adds a problem once: a faulty variable is decoded wherever it is used.
func note(list []Problem, at Position, format string, args ...any) []Problem {
	if len(list) == maxProblems {
		return list
	}
	p := Problem{at, fmt.Sprintf(format, args...)}
	if slices.Contains(list, p) {
		return list
	}
	return append(list, p)
}

func inFileOrder(list []Problem) []Problem {
	slices.SortStableFunc(list, func(a, b Problem) int {
		p, q := a.Position, b.Position
		return cmp.Or(cmp.Compare(p.File, q.File), p.Line-q.Line, p.Column-q.Column)
	})
	return list
}
