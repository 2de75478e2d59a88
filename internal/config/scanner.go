package config

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const eof = -1

// scanner walks the text of one file or environment variable.
type scanner struct {
	rest string
	at   Position
	// pinned keeps at where it is: text from the environment has no position of
	// its own, and is reported at the variable that brought it in.
	pinned bool
}

var lineEnds = strings.NewReplacer("\r\n", "\n", "\r", "\n")

func newScanner(file, text string) *scanner {
	text = lineEnds.Replace(strings.TrimPrefix(text, "\ufeff"))
	return &scanner{rest: text, at: Position{File: file, Line: 1, Column: 1}}
}

func (s *scanner) peek() rune {
	if s.rest == "" {
		return eof
	}
	r, _ := utf8.DecodeRuneInString(s.rest)
	return r
}

// take consumes and returns the next n bytes.
func (s *scanner) take(n int) string {
	text := s.rest[:n]
	s.rest = s.rest[n:]
	if s.pinned {
		return text
	}
	lastLine := text
	if i := strings.LastIndexByte(text, '\n'); i >= 0 {
		s.at.Line += strings.Count(text, "\n")
		s.at.Column = 1
		lastLine = text[i+1:]
	}
	s.at.Column += utf8.RuneCountInString(lastLine)
	return text
}

// until consumes and returns everything before the first character that stop accepts.
func (s *scanner) until(stop func(rune) bool) string {
	n := strings.IndexFunc(s.rest, stop)
	if n < 0 {
		n = len(s.rest)
	}
	return s.take(n)
}

// word consumes and returns everything before white space or one of ends.
func (s *scanner) word(ends string) string {
	return s.until(func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(ends, r) })
}

// accept consumes the next character if it is one of chars, which are ASCII.
func (s *scanner) accept(chars string) bool {
	if !s.nextIs(chars) {
		return false
	}
	s.take(1)
	return true
}

func (s *scanner) nextIs(chars string) bool { return strings.ContainsRune(chars, s.peek()) }

// skipSpace passes white space and a comment, up to the end of the line.
func (s *scanner) skipSpace() {
	s.until(func(r rune) bool { return r == '\n' || !unicode.IsSpace(r) })
	if strings.HasPrefix(s.rest, "#") || strings.HasPrefix(s.rest, "//") {
		s.until(func(r rune) bool { return r == '\n' })
	}
}

// skipBlank passes white space, comments and any of chars.
func (s *scanner) skipBlank(chars string) {
	for s.skipSpace(); s.accept(chars); {
		s.skipSpace()
	}
}

// quoted consumes a string from its opening quote and returns what is between
// the quotes, escapes untouched. It reports false if the string never ends.
func (s *scanner) quoted() (string, bool) {
	quote := s.rest[0]
	for i := 1; i < len(s.rest); i++ {
		switch {
		case s.rest[i] == quote:
			return s.take(i + 1)[1:i], true
		case s.rest[i] == '\\' && quote == '"':
			i++
		}
	}
	return "", false
}

// textBlock consumes text from "(" to a line that holds only ")".
func (s *scanner) textBlock() (string, bool) {
	n := 0
	for line := range strings.Lines(s.rest) {
		if strings.TrimSpace(line) == ")" {
			return s.take(n + strings.IndexByte(line, ')') + 1)[1:n], true
		}
		n += len(line)
	}
	return "", false
}

// unescape resolves backslash escapes: Go's, and JSON's \/.
func unescape(text string) (string, bool) {
	var out []byte
	for {
		plain, escape, found := strings.Cut(text, `\`)
		if !found {
			return string(out) + plain, true
		}
		out = append(out, plain...)
		if strings.HasPrefix(escape, "/") {
			text = escape
			continue
		}
		r, wide, tail, err := strconv.UnquoteChar(text[len(plain):], '"')
		if err != nil {
			return "", false
		}
		if wide {
			out = utf8.AppendRune(out, r)
		} else {
			out = append(out, byte(r))
		}
		text = tail
	}
}
