package subject

import (
	"errors"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"strconv"
	"strings"
	"unsafe"
)

// op is what one token of a transform's destination does.
type op uint8

const (
	opLiteral op = iota
	opTail
	opWildcard
	opPartition
	opRandom
	opLeft
	opRight
	opSplit
	opSplitFromLeft
	opSplitFromRight
	opSliceFromLeft
	opSliceFromRight
)

// cuts reports whether the result can be more than one token.
func (o op) cuts() bool { return o >= opSplit }

// functions lists the mapping functions by their name in lower case. In args,
// w is the number of a wildcard, n a count, s a separator, and a final +
// admits any number of further wildcards.
var functions = map[string]struct {
	op          op
	args, usage string
}{
	"wildcard":       {opWildcard, "w", "wildcard(1)"},
	"partition":      {opPartition, "n+", "partition(10,1)"},
	"random":         {opRandom, "n", "random(10)"},
	"left":           {opLeft, "wn", "left(1,3)"},
	"right":          {opRight, "wn", "right(1,3)"},
	"split":          {opSplit, "ws", "split(1,-)"},
	"splitfromleft":  {opSplitFromLeft, "wn", "splitFromLeft(1,3)"},
	"splitfromright": {opSplitFromRight, "wn", "splitFromRight(1,3)"},
	"slicefromleft":  {opSliceFromLeft, "wn", "sliceFromLeft(1,3)"},
	"slicefromright": {opSliceFromRight, "wn", "sliceFromRight(1,3)"},
}

// step makes one token of a destination.
type step struct {
	op    op
	text  string // the literal, or the separator
	stars []int  // the source's wildcards that it reads, from 0
	n     int
}

// parseStep reads a destination token for a source with so many "*" tokens.
func parseStep(token string, stars int) (step, error) {
	switch {
	case token == anyTail:
		return step{op: opTail, text: token}, nil
	case token == anyToken:
		return step{}, errors.New(`write {{wildcard(1)}} in place of "*", to say which wildcard is meant`)
	case len(token) > 1 && token[0] == '$' && strings.Trim(token[1:], "0123456789") == "":
		return parseCall("wildcard("+token[1:]+")", stars)
	case strings.HasPrefix(token, "{{") && strings.HasSuffix(token, "}}"):
		return parseCall(strings.TrimSpace(token[2:len(token)-2]), stars)
	case strings.Contains(token, "{{"):
		return step{}, fmt.Errorf("%q: a function must be a whole token, such as {{wildcard(1)}}", token)
	}
	return step{op: opLiteral, text: token}, nil
}

func parseCall(call string, stars int) (step, error) {
	name, list, _ := strings.Cut(call, "(")
	name = strings.TrimSpace(name)
	f, known := functions[strings.ToLower(name)]
	if !known {
		return step{}, fmt.Errorf("unknown mapping function %q", name)
	}
	list, closed := strings.CutSuffix(list, ")")
	args := strings.Split(list, ",")
	kinds, open := strings.CutSuffix(f.args, "+")
	if !closed || len(args) < len(kinds) || len(args) > len(kinds) && !open {
		return step{}, fmt.Errorf("%q: expected a call such as %s", call, f.usage)
	}
	kinds += strings.Repeat("w", len(args)-len(kinds))
	s := step{op: f.op}
	for i, arg := range args {
		if err := s.setArgument(kinds[i], strings.TrimSpace(arg), stars); err != nil {
			return step{}, fmt.Errorf("%q: %w", call, err)
		}
	}
	return s, nil
}

func (s *step) setArgument(kind byte, arg string, stars int) error {
	if kind == 's' {
		if s.text = arg; !ValidPattern(arg) {
			return errors.New("the separator must not be empty or hold white space")
		}
		return nil
	}
	n, err := strconv.ParseUint(arg, 10, 31)
	switch {
	case err != nil:
		return fmt.Errorf("%q is not a number from 0 to 2147483647", arg)
	case kind == 'n':
		s.n = int(n)
	case n < 1 || int(n) > stars:
		return fmt.Errorf(`there is no wildcard %d: the source has %d "*", numbered from 1`, n, stars)
	default:
		s.stars = append(s.stars, int(n)-1)
	}
	return nil
}

// append adds the step's result, given what the source's wildcards matched.
func (s *step) append(dst []byte, subject string, stars []string, tail string) []byte {
	switch s.op {
	case opLiteral:
		return append(dst, s.text...)
	case opTail:
		return append(dst, tail...)
	case opWildcard:
		return append(dst, stars[s.stars[0]]...)
	case opPartition:
		return strconv.AppendUint(dst, uint64(s.hash(subject, stars)%uint32(max(s.n, 1))), 10)
	case opRandom:
		return strconv.AppendInt(dst, int64(rand.IntN(max(s.n, 1))), 10) //nolint:gosec // spreads load
	default:
		return s.appendPieces(dst, stars[s.stars[0]])
	}
}

// appendPieces adds parts of a token. It keeps the token whole where the parts
// would not be a subject: none at all, or a "*" cut loose from its neighbours.
func (s *step) appendPieces(dst []byte, token string) []byte {
	start := len(dst)
	if s.op == opSplit {
		dst = appendSplit(dst, token, s.text)
	} else {
		dst = s.appendCut(dst, token)
	}
	if !ValidLiteral(dst[start:]) {
		return append(dst[:start], token...)
	}
	return dst
}

// hash is FNV-1a, as in other NATS servers, so that a key keeps its partition
// when its traffic moves here.
func (s *step) hash(subject string, stars []string) uint32 {
	h := fnv.New32a()
	if len(s.stars) == 0 {
		_, _ = h.Write(readOnlyBytes(subject))
	}
	for _, i := range s.stars {
		_, _ = h.Write(readOnlyBytes(stars[i]))
	}
	return h.Sum32()
}

func readOnlyBytes(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s)) //nolint:gosec // only read
}

// appendSplit drops empty pieces.
func appendSplit(dst []byte, token, separator string) []byte {
	start := len(dst)
	for rest, more := token, true; more; {
		var piece string
		if piece, rest, more = strings.Cut(rest, separator); piece == "" {
			continue
		}
		if len(dst) > start {
			dst = append(dst, '.')
		}
		dst = append(dst, piece...)
	}
	return dst
}

// appendCut does the functions that count bytes. A count of zero, or one that
// reaches the end of the token, leaves it whole.
func (s *step) appendCut(dst []byte, token string) []byte {
	if s.n == 0 || s.n >= len(token) {
		return append(dst, token...)
	}
	first, others := s.n, s.n // the sizes of the pieces
	switch s.op {
	case opLeft:
		return append(dst, token[:s.n]...)
	case opRight:
		return append(dst, token[len(token)-s.n:]...)
	case opSplitFromLeft:
		others = len(token)
	case opSplitFromRight:
		first = len(token) - s.n
	case opSliceFromRight:
		first = (len(token)-1)%s.n + 1
	default:
	}
	dst = append(dst, token[:first]...)
	for at := first; at < len(token); at += others {
		dst = append(append(dst, '.'), token[at:min(at+others, len(token))]...)
	}
	return dst
}
