package subject

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Transform rewrites the subjects that match a source pattern. It is
// immutable and safe for concurrent use.
//
// Each token of the destination is a literal, a final ">" that carries over
// what the source's ">" matched, or a function of the source's "*" tokens,
// which are numbered from 1:
//
//	$1, {{wildcard(1)}}        the token
//	{{partition(n,1,2)}}       a hash of the tokens, below n; of the subject if none is named
//	{{random(n)}}              a random number below n
//	{{split(1,-)}}             the token, cut at each separator
//	{{splitFromLeft(1,n)}}     the token, cut once; also splitFromRight
//	{{sliceFromLeft(1,n)}}     the token, cut every n bytes; also sliceFromRight
//	{{left(1,n)}}              the token's first n bytes; also right
type Transform struct {
	source, destination string
	from                []string // the tokens of source
	stars               int      // how many of them are "*"
	steps               []step   // one for each token of destination
}

// NewTransform compiles a mapping. An empty source stands for ">".
func NewTransform(source, destination string) (*Transform, error) {
	if source == "" {
		source = anyTail
	}
	if err := CheckPattern(source); err != nil {
		return nil, fmt.Errorf("source %q: %w", source, err)
	}
	t := &Transform{source: source, destination: destination, from: strings.Split(source, ".")}
	for _, token := range t.from {
		if token == anyToken {
			t.stars++
		}
	}
	if err := t.compile(); err != nil {
		return nil, fmt.Errorf("destination %q: %w", destination, err)
	}
	return t, nil
}

func (t *Transform) compile() error {
	for token := range strings.SplitSeq(t.destination, ".") {
		s, err := parseStep(token, t.stars)
		if err != nil {
			return err
		}
		t.steps = append(t.steps, s)
	}
	if err := CheckPattern(t.join(func(step) string { return anyToken })); err != nil {
		return err
	}
	if (t.from[len(t.from)-1] == anyTail) != (t.steps[len(t.steps)-1].op == opTail) {
		return fmt.Errorf(`it must end in ">" exactly when the source %q does`, t.source)
	}
	return nil
}

// NewImportTransform compiles a renaming that can be undone, as between two
// accounts. The destination must use each wildcard of the source once and no
// other function. A bare "*" in it stands for the source's next "*".
func NewImportTransform(source, destination string) (*Transform, error) {
	tokens, stars := strings.Split(destination, "."), 0
	for i, token := range tokens {
		if token == anyToken {
			stars++
			tokens[i] = "$" + strconv.Itoa(stars)
		}
	}
	t, err := NewTransform(source, strings.Join(tokens, "."))
	if err != nil {
		return nil, err
	}
	if _, err := t.Reverse(); err != nil {
		return nil, fmt.Errorf("destination %q: %w", destination, err)
	}
	return t, nil
}

var errOneWay = errors.New("it must use each wildcard of the source once, and no other function")

// Reverse returns the transform that undoes t, if there is one.
func (t *Transform) Reverse() (*Transform, error) {
	var order []int // the source's wildcards as the destination uses them
	for _, s := range t.steps {
		switch {
		case s.op == opLiteral || s.op == opTail:
		case s.op == opWildcard && !slices.Contains(order, s.stars[0]):
			order = append(order, s.stars[0])
		default:
			return nil, errOneWay
		}
	}
	if len(order) != t.stars {
		return nil, errOneWay
	}
	tokens, star := slices.Clone(t.from), 0
	for i, token := range tokens {
		if token == anyToken {
			tokens[i] = "$" + strconv.Itoa(slices.Index(order, star)+1)
			star++
		}
	}
	return NewTransform(t.Pattern(), strings.Join(tokens, "."))
}

// Source returns the pattern of the subjects that t rewrites.
func (t *Transform) Source() string { return t.source }

// Destination returns the destination, with its functions.
func (t *Transform) Destination() string { return t.destination }

// Pattern returns a pattern that matches every result of t.
func (t *Transform) Pattern() string {
	pattern := t.join(func(s step) string {
		if s.op.cuts() {
			return anyTail
		}
		return anyToken
	})
	tokens := strings.Split(pattern, ".")
	if i := slices.Index(tokens, anyTail); i >= 0 {
		return strings.Join(tokens[:i+1], ".")
	}
	return pattern
}

// join writes out the destination with each function replaced.
func (t *Transform) join(replace func(step) string) string {
	tokens := make([]string, len(t.steps))
	for i, s := range t.steps {
		if tokens[i] = s.text; s.op != opLiteral && s.op != opTail {
			tokens[i] = replace(s)
		}
	}
	return strings.Join(tokens, ".")
}

// Apply returns the rewritten subject, or false if the source does not match.
func (t *Transform) Apply(subject string) (string, bool) {
	out, ok := t.apply(make([]byte, 0, 128), subject)
	return string(out), ok
}

// Append appends the rewritten subject to dst. If the source does not match,
// it returns dst unchanged and false.
func (t *Transform) Append(dst, subject []byte) ([]byte, bool) {
	return t.apply(dst, view(subject))
}

func (t *Transform) apply(dst []byte, subject string) ([]byte, bool) {
	var (
		room  [16]string
		stars = room[:0]
		tail  = subject
		more  = subject != ""
		token string
	)
	for _, want := range t.from {
		if !more {
			return dst, false
		}
		if want == anyTail {
			more = false
			break
		}
		token, tail, more = cut(tail)
		if want == anyToken {
			stars = append(stars, token)
		} else if want != token {
			return dst, false
		}
	}
	if more {
		return dst, false
	}
	for i := range t.steps {
		if i > 0 {
			dst = append(dst, '.')
		}
		dst = t.steps[i].append(dst, subject, stars, tail)
	}
	return dst, true
}
