package schema

import (
	"regexp"
	"slices"
	"strings"
)

var variable = regexp.MustCompile(`\{[A-Za-z_][A-Za-z0-9_-]*\}`)

func isVariable(token string) bool {
	return strings.IndexByte(token, '{') >= 0 && variable.MatchString(token)
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

func tokens(subject string) []string { return strings.Split(subject, ".") }

// Pattern returns the subscription that gets every subject of a template.
func Pattern(template string) string { return wildcardFor(template, isVariable) }

// narrowPattern leaves a token such as {prefix}Orders as it is. It is for telling whether
// two templates collide, which that one and {prefix}Users do not.
func narrowPattern(template string) string { return wildcardFor(template, isWholeVariable) }

func isWholeVariable(token string) bool {
	return isVariable(token) && variable.FindString(token) == token
}

func wildcardFor(template string, varies func(token string) bool) string {
	if strings.IndexByte(template, '{') < 0 {
		return template
	}
	parts := tokens(template)
	for i, token := range parts {
		if varies(token) {
			parts[i] = "*"
		}
	}
	return strings.Join(parts, ".")
}

func patterns(templates []string) []string {
	out := make([]string, len(templates))
	for i, t := range templates {
		out[i] = Pattern(t)
	}
	return out
}

// variables returns a template's variable tokens, in order.
func variables(template string) []string {
	return slices.DeleteFunc(tokens(template), func(token string) bool { return !isVariable(token) })
}

// frame returns a template without the names of its variables: what its subjects look like.
func frame(template string) string { return variable.ReplaceAllString(template, "{}") }

// shape returns subject with each token that looks like an id written as {id}.
func shape(subject string) string {
	var folded []string
	i := 0
	for token := range strings.SplitSeq(subject, ".") {
		if LooksLikeID(token) {
			if folded == nil {
				folded = tokens(subject)
			}
			folded[i] = "{id}"
		}
		i++
	}
	if folded == nil {
		return subject
	}
	return strings.Join(folded, ".")
}

func isDigit(c byte) bool { return c-'0' < 10 }

func countDigits(s string) (n int) {
	for i := range len(s) {
		if isDigit(s[i]) {
			n++
		}
	}
	return n
}

func allDigits(s string) bool { return s != "" && countDigits(s) == len(s) }

// LooksLikeID reports whether a token is more likely an id than a word: a number, a
// word with a number after a dash or underscore (user-42), or a long mix of letters and
// digits such as a UUID. Versions (v2) and words like s3 and us-east-1 are not.
func LooksLikeID(token string) bool {
	digits := countDigits(token)
	if digits == 0 || strings.IndexByte(token, '{') >= 0 {
		return false
	}
	cut := strings.IndexAny(token, "-_")
	return allDigits(token[cut+1:]) || digits >= 4 || len(token) >= 16 && digits >= 2
}

func isVersion(token string) bool {
	return len(token) >= 2 && (token[0] == 'v' || token[0] == 'V') && isDigit(token[1])
}

// isSystem reports whether a subject belongs to the server or the client libraries.
func isSystem(subject string) bool {
	first, _, _ := strings.Cut(subject, ".")
	return slices.Contains([]string{"$SYS", "$JS", "$KV", "$O", "$SRV", "$DOTBUS"}, first) || strings.HasPrefix(first, inboxPrefix)
}

const inboxPrefix = "_INBOX"
