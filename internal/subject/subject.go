// Package subject holds the rules of subjects: what is a valid name or
// pattern, how patterns relate to each other, how one subject is rewritten
// into another, and the index that finds the subscriptions of a message.
//
// A subject is a list of tokens joined by dots. In a pattern, the token "*"
// stands for exactly one token, and a final ">" for one or more. A literal is
// a subject without either.
package subject

import (
	"errors"
	"math/bits"
	"strings"
	"unsafe"
)

// The wildcard tokens.
const (
	anyToken = "*"
	anyTail  = ">"
)

// Text is a subject as a string, or as bytes straight from a socket.
type Text interface{ ~string | ~[]byte }

// The ways in which a subject can be malformed.
var (
	ErrEmpty       = errors.New("the subject is empty")
	ErrEmptyToken  = errors.New("the subject has an empty token")
	ErrWhiteSpace  = errors.New("the subject holds white space")
	ErrTailNotLast = errors.New(`">" must be the last token`)
	ErrWildcard    = errors.New("wildcards belong in subscriptions, not in the subject of a message")
)

// view reads s as a string without copying it, which works because a slice
// header starts with a string header. The result must not outlive the call
// that was given s.
func view[S Text](s S) string {
	return *(*string)(unsafe.Pointer(&s)) //nolint:gosec // see above
}

// cut splits off the first token; more says whether another follows. Tokens
// are short, so a plain loop beats the set-up of a vector search.
func cut(s string) (token, rest string, more bool) {
	i := 0
	for ; i+8 <= len(s); i += 8 {
		if dots := bytesEqual(word(s, i), '.'); dots != 0 {
			i += bits.TrailingZeros64(dots) / 8
			return s[:i], s[i+1:], true
		}
	}
	for ; i < len(s); i++ {
		if s[i] == '.' {
			return s[:i], s[i+1:], true
		}
	}
	return s, "", false
}

// CheckLiteral says why a message cannot be published to s, or returns nil.
func CheckLiteral[S Text](s S) error { return check(view(s), false) }

// CheckPattern says why s cannot be subscribed to, or returns nil.
func CheckPattern[S Text](s S) error { return check(view(s), true) }

// ValidLiteral reports whether s is well formed and free of wildcards.
func ValidLiteral[S Text](s S) bool { return check(view(s), false) == nil }

// ValidPattern reports whether s is well formed. Every literal is a pattern.
func ValidPattern[S Text](s S) bool { return check(view(s), true) == nil }

func check(s string, wildcards bool) error {
	if s == "" {
		return ErrEmpty
	}
	if isOrdinary(s) {
		return nil
	}
	start := 0
	for i := 0; i <= len(s); i++ {
		if i < len(s) {
			c := s[i]
			if c > '.' {
				continue
			}
			if c == ' ' || c == '\t' || c == '\r' || c == '\n' || c == '\f' {
				return ErrWhiteSpace
			}
			if c != '.' {
				continue
			}
		}
		switch token := s[start:i]; {
		case token == "":
			return ErrEmptyToken
		case !isWildcard(token):
		case !wildcards:
			return ErrWildcard
		case token == anyTail && i < len(s):
			return ErrTailNotLast
		}
		start = i + 1
	}
	return nil
}

func isWildcard(token string) bool { return token == anyToken || token == anyTail }

// HasWildcard reports whether a whole token of s is "*" or ">".
func HasWildcard[S Text](s S) bool {
	var token string
	for rest, more := view(s), true; more; {
		if token, rest, more = cut(rest); isWildcard(token) {
			return true
		}
	}
	return false
}

// CountTokens returns the number of tokens in s.
func CountTokens[S Text](s S) int { return strings.Count(view(s), ".") + 1 }

// Match reports whether a message on subject reaches a subscription to
// pattern. Every token of subject counts as a literal, even "*" and ">"; to
// compare two patterns, use [Contains] or [Overlaps].
func Match[P, S Text](pattern P, subject S) bool {
	return covers(view(pattern), view(subject), false)
}

// Contains reports whether outer matches every subject that inner matches.
func Contains[O, I Text](outer O, inner I) bool {
	return covers(view(outer), view(inner), true)
}

func covers(outer, inner string, innerIsPattern bool) bool {
	for {
		o, outerRest, outerMore := cut(outer)
		if o == anyTail {
			return inner != ""
		}
		i, innerRest, innerMore := cut(inner)
		if o != i && (o != anyToken || innerIsPattern && i == anyTail) {
			return false
		}
		if !outerMore || !innerMore {
			return outerMore == innerMore
		}
		outer, inner = outerRest, innerRest
	}
}

// Overlaps reports whether some subject matches both patterns.
func Overlaps[A, B Text](a A, b B) bool { return overlaps(view(a), view(b)) }

func overlaps(a, b string) bool {
	for {
		x, aRest, aMore := cut(a)
		y, bRest, bMore := cut(b)
		if x == anyTail || y == anyTail {
			return true
		}
		if x != y && x != anyToken && y != anyToken {
			return false
		}
		if !aMore || !bMore {
			return aMore == bMore
		}
		a, b = aRest, bRest
	}
}

// Intersect returns the pattern of exactly those subjects that match both a
// and b, or false if there are none.
func Intersect(a, b string) (string, bool) {
	if !overlaps(a, b) {
		return "", false
	}
	var tokens []string
	for more := true; more; {
		x, aRest, aMore := cut(a)
		y, bRest, _ := cut(b)
		switch {
		case x == anyTail:
			x, aMore = b, false
		case y == anyTail:
			x, aMore = a, false
		case x == anyToken:
			x = y
		}
		tokens = append(tokens, x)
		a, b, more = aRest, bRest, aMore
	}
	return strings.Join(tokens, "."), true
}
