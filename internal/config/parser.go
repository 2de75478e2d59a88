package config

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Limits on a configuration, with everything it includes.
const (
	maxBytes        = 32 << 20
	maxIncludes     = 10_000
	maxIncludeDepth = 10
	maxNesting      = 32        // blocks, lists and environment variables
	maxValues       = 2_000_000 // a variable counts in full each time it is used
)

type kind uint8

const (
	broken kind = iota // already reported; decoding passes over it
	bare
	quoted
	list
	block
)

// value is a node of the parsed tree. A scalar stays text until the key it
// belongs to says what it must be, so 2m can be a size or a duration, and 1234
// a password.
type value struct {
	kind    kind
	at      Position
	text    string
	items   []*value
	entries []*entry
}

// entry is one key of a block.
type entry struct {
	name     string
	at       Position
	value    *value
	size     int  // values under it
	variable bool // something refers to it as $name
}

// parser builds the tree, resolving includes and variables as it meets them.
// After a fault within a line it carries on, so that one run reports them all.
type parser struct {
	*report
	*scanner
	scopes []map[string]*entry // the keys so far of each open block, outermost first
	files  []string            // the chain of includes being read

	bytes, includes, nesting, values int

	// lost means the rest cannot be made sense of; errors past it would be noise.
	lost bool
}

func (p *parser) giveUp(at Position, format string, args ...any) {
	if !p.lost {
		p.errorf(at, format, args...)
	}
	p.lost = true
}

// readFile reads at most one byte more than the limit, which document then refuses.
func readFile(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxBytes+1))
	return string(data), err
}

// parse returns the top-level block of a file.
func (p *parser) parse(file, text string) *value {
	root := &value{kind: block}
	p.scopes = []map[string]*entry{{}}
	p.document(root, file, text)
	return root
}

// document adds the keys of a file to into. The whole may be wrapped in braces, as JSON is.
func (p *parser) document(into *value, file, text string) {
	outer := p.scanner
	p.scanner = newScanner(file, text)
	p.files = append(p.files, file)
	defer func() { p.scanner, p.files = outer, p.files[:len(p.files)-1] }()

	if p.bytes += len(text); p.bytes > maxBytes {
		p.giveUp(p.at, "the configuration is larger than %d MiB", maxBytes>>20)
	}
	if strings.Contains(text, "\x00") {
		p.giveUp(p.at, "the file holds NUL bytes, as UTF-16 does; save it as UTF-8")
	}
	p.skipBlank("\n")
	if open := p.at; p.accept("{") {
		p.sequence(open, "}", func() { p.entry(into) })
	}
	p.sequence(p.at, "", func() { p.entry(into) })
}

// sequence calls element for each element up to end, or to the end of the text if end is empty.
func (p *parser) sequence(open Position, end string, element func()) {
	for !p.lost {
		p.skipBlank("\n,;")
		switch {
		case p.accept(end), p.peek() == eof && end == "":
			return
		case p.peek() == eof:
			p.giveUp(open, "this is never closed: a %q is missing", end)
		case p.nextIs("}]"):
			p.giveUp(p.at, "unexpected %q", p.peek())
		default:
			element()
		}
	}
}

// finishElement checks that nothing trails a value.
func (p *parser) finishElement() {
	p.skipSpace()
	if p.lost || p.peek() == eof || p.nextIs("\n,;}]") {
		return
	}
	p.errorf(p.at, "expected a new line or a comma after the value; put quotes around a value with spaces")
	p.until(func(r rune) bool { return strings.ContainsRune("\n{}[]", r) })
	p.lost = p.nextIs("{[")
}

func (p *parser) entry(into *value) {
	e := &entry{at: p.at}
	isQuoted := p.nextIs(`"'`)
	if isQuoted {
		e.name = p.scalar().text
	} else {
		e.name = p.word(":={}[],;")
	}
	if e.name == "" {
		p.giveUp(e.at, "expected a key")
		return
	}
	p.skipSpace()
	separated := p.accept(":=")
	p.skipSpace()
	// A value may start on a later line only where it cannot be taken for the next key.
	ahead := *p.scanner
	if ahead.skipBlank("\n"); ahead.nextIs("{[") || separated && isQuoted && ahead.nextIs(`"`) {
		*p.scanner = ahead
	}
	if p.peek() == eof || p.nextIs("\n,;}]") {
		// The key is not shown: it may be the tail of an unquoted password.
		p.errorf(e.at, "this key has no value")
		return
	}

	before := p.values
	e.value = p.value(e.name)
	e.size = p.values - before
	p.finishElement()
	if !isQuoted && strings.EqualFold(e.name, "include") {
		p.include(into, e.value)
		return
	}
	into.entries = append(into.entries, e)
	p.scopes[len(p.scopes)-1][e.name] = e
}

// value parses the value of key.
func (p *parser) value(key string) *value {
	v := &value{at: p.at}
	p.count(v.at, 1)
	p.nesting++
	defer func() { p.nesting-- }()
	if p.nesting > maxNesting {
		p.giveUp(v.at, "nested more than %d deep", maxNesting)
	}
	switch {
	case p.lost:
	case p.accept("{"):
		v.kind = block
		p.scopes = append(p.scopes, map[string]*entry{})
		p.sequence(v.at, "}", func() { p.entry(v) })
		p.scopes = p.scopes[:len(p.scopes)-1]
	case p.accept("["):
		v.kind = list
		p.sequence(v.at, "]", func() {
			v.items = append(v.items, p.value(key))
			p.finishElement()
		})
	case strings.HasPrefix(p.rest, "${"):
		p.errorf(v.at, "write a variable as $NAME, without braces")
		p.word("}")
		p.accept("}")
	default:
		if v = p.scalar(); v.kind == bare && isReference(v.text) {
			return p.variable(key, v)
		}
	}
	return v
}

func (p *parser) count(at Position, n int) {
	if p.values += n; p.values > maxValues {
		p.giveUp(at, "the configuration holds more than %d values", maxValues)
	}
}

func (p *parser) scalar() *value {
	v := &value{kind: quoted, at: p.at}
	first, ok := p.peek(), true
	switch first {
	case '"', '\'':
		v.text, ok = p.quoted()
	case '(':
		v.text, ok = p.textBlock()
	case '“', '”', '‘', '’':
		p.giveUp(v.at, "%c is a typographic quote; use \" or '", first)
	default:
		v.kind, v.text = bare, p.word(",;]}")
	}
	if !ok {
		p.giveUp(v.at, "this string is never closed")
	}
	if first == '"' || v.kind == bare {
		if v.text, ok = unescape(v.text); !ok {
			p.errorf(v.at, `unknown escape; write \\ for a backslash, or use single quotes`)
			v.kind = broken
		}
	}
	return v
}

var (
	bcryptHash   = regexp.MustCompile(`^\$2[abxy]?\$`)
	secretKey    = regexp.MustCompile(`(?i)pas+w|pass|pwd|token|secret|key$|^ek$`)
	variableName = regexp.MustCompile(`^[A-Z][A-Z0-9]*_[A-Z0-9_]+$|^[A-Z]+$`)
)

func isReference(text string) bool {
	return strings.HasPrefix(text, "$") && !bcryptHash.MatchString(text)
}

// variable resolves ref from the enclosing blocks, then from the environment.
func (p *parser) variable(key string, ref *value) *value {
	name := ref.text[1:]
	for _, scope := range slices.Backward(p.scopes) {
		if e := scope[name]; e != nil {
			e.variable = true
			p.count(ref.at, e.size)
			return e.value
		}
	}
	text, ok := os.LookupEnv(name)
	// An empty value is what a template leaves of a missing secret, and as a password it would let anyone in.
	if strings.TrimSpace(text) == "" {
		shown := fmt.Sprintf("variable %q", ref.text)
		if secretKey.MatchString(key) && !variableName.MatchString(name) {
			shown = "this variable" // more likely a password that starts with $
		}
		if ok {
			p.errorf(ref.at, "%s is empty in the environment", shown)
		} else {
			p.errorf(ref.at, "%s is not set above or in the environment; put quotes around a value that starts with $", shown)
		}
		return &value{at: ref.at}
	}

	// Only what looks like syntax is parsed, so a password may hold any other character.
	outer := p.scanner
	p.scanner = &scanner{rest: strings.TrimSpace(text), at: ref.at, pinned: true}
	defer func() { p.scanner = outer }()
	if !p.nextIs(`"'[{`) && !isReference(p.rest) {
		return &value{kind: bare, at: ref.at, text: p.rest}
	}
	v := p.value("password") // whatever the key, do not show what the environment holds
	if p.skipBlank("\n"); p.peek() != eof {
		p.giveUp(ref.at, "the environment variable holds more than one value")
	}
	return v
}

// include adds the keys of the file that name refers to.
func (p *parser) include(into, name *value) {
	if name.kind != bare && name.kind != quoted {
		p.giveUp(name.at, "include needs a file name")
	}
	if p.lost {
		return
	}
	path := name.text
	if !filepath.IsAbs(path) {
		path = filepath.Join(filepath.Dir(p.at.File), path)
	}
	p.includes++
	switch {
	case slices.Contains(p.files, path):
		p.giveUp(name.at, "%q includes itself", path)
	case len(p.files) > maxIncludeDepth:
		p.giveUp(name.at, "includes are nested more than %d deep", maxIncludeDepth)
	case p.includes > maxIncludes:
		p.giveUp(name.at, "more than %d files are included", maxIncludes)
	default:
		text, err := readFile(path)
		if err != nil {
			p.giveUp(name.at, "cannot include: %v", err)
			return
		}
		p.document(into, path, text)
	}
}
