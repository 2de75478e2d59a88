package schema

import (
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/dotbus/dotbus/internal/subject"
)

// The rules that look at one subject.

const (
	longTokens, tooManyTokens = 9, 16
	tooManyCharacters         = 256
)

// checkSubject reports whether u is valid.
func (l *linter) checkSubject(u Use) bool {
	err := subject.CheckPattern(u.Subject)
	if u.Role.sends() {
		err = subject.CheckLiteral(u.Subject)
	}
	if err != nil {
		l.report(u, "invalid", Error, tidy(u), "%v", err)
		return false
	}
	if isSystem(u.Subject) {
		if u.Role.sends() && !clientAPI.MatchString(u.Subject) {
			l.report(u, "reserved", Error, "", "%s is for the server and the client libraries, not for an application's messages", tokens(u.Subject)[0])
		}
		return true
	}
	count := subject.CountTokens(u.Subject)
	if better := ForeignWildcard(u.Subject); better != "" && !u.Role.sends() {
		if !subject.ValidPattern(better) {
			better = ""
		}
		l.report(u, "foreign-wildcard", Warning, better, `only a whole token "*" or a final ">" is a wildcard; this matches just itself`)
	} else if count == 1 && !isWildcard(u.Subject) {
		l.report(u, "flat", Warning, splitWords(u.Subject), "with one token, no wildcard or permission can take it together with its kin")
	}
	switch {
	case count >= tooManyTokens || len(u.Subject) >= tooManyCharacters:
		l.report(u, "too-long", Warning, "", "keep below %d tokens and %d characters; what nobody routes on belongs in a header", tooManyTokens, tooManyCharacters)
	case count >= longTokens:
		l.report(u, "too-long", Note, "", "%d tokens are many; what nobody routes on belongs in a header", count)
	}
	if u.Role == Subscribe && (u.Subject == ">" || u.Subject == "*.>") {
		l.report(u, "catch-all", Note, "", "it gets every message, whatever is added later")
	}
	l.checkTokens(u)
	return true
}

// clientAPI matches what client libraries themselves send under the reserved prefixes.
// An inbox is told from an application's word by its random token.
var clientAPI = regexp.MustCompile(`^(\$JS\.([^.]+\.)?API\.|\$JS\.(ACK|FC|SNAPSHOT)\.|\$SYS\.REQ\.|\$DOTBUS\.[A-Z]+(\.|$)|` +
	`\$KV\.[^.]+\.|\$O\.[^.]+\.[CM]\.|\$SRV\.(PING|INFO|STATS)(\.|$)|_INBOX[^.]*\.(.*\.)?([^.]{12,}|\{[^.]+\})(\.|$))`)

// tidy mends white space and empty tokens, and returns "" if that is not enough.
func tidy(u Use) string {
	mended := strings.Join(strings.FieldsFunc(u.Subject, func(r rune) bool { return r == '.' || unicode.IsSpace(r) }), ".")
	if !subject.ValidPattern(mended) || u.Role.sends() && subject.HasWildcard(mended) {
		return ""
	}
	return mended
}

// ForeignWildcard returns s with the wildcards of other brokers made ours, or "" if it has none.
func ForeignWildcard(s string) string {
	if !strings.ContainsAny(s, "#+*>") {
		return ""
	}
	parts, found := tokens(s), false
	if len(parts) == 1 {
		parts = strings.Split(s, "/")
	}
	for i, token := range parts {
		if token == "#" {
			parts[i], found = ">", true
		} else if token == "+" || len(token) > 1 && strings.ContainsAny(token, "*>") {
			parts[i], found = "*", true
		}
	}
	if !found {
		return ""
	}
	return strings.Join(parts, ".")
}

var words = regexp.MustCompile(`\{[^{}]*\}|[A-Z]?[a-z0-9]+|[A-Z]+[0-9]*`)

// splitWords makes orderCreated and order_created into order.created.
func splitWords(token string) string {
	parts := words.FindAllString(token, -1)
	if len(parts) < 2 || strings.ContainsFunc(token, func(r rune) bool { return r > unicode.MaxASCII }) {
		return ""
	}
	return strings.ToLower(strings.Join(parts, "."))
}

var (
	requestWords = []string{"request", "req", "job", "task", "op", "operation", "response", "correlation", "corr", "trace", "span", "txn", "transaction", "run", "execution", "message", "msg"}

	dataVariable = regexp.MustCompile(`(?i)^\{(.*[_-])?(e-?mail|timestamp|ts|datetime|time|amount|price|json|payload)\}$`)
	dataLiterals = []struct {
		hint string // the token must hold one of these characters
		form *regexp.Regexp
		what string
	}{
		{`"`, regexp.MustCompile(`^[\[{].*"`), "JSON"},
		{"@", regexp.MustCompile(`^[^@]+@[^@]+$`), "an e-mail address"},
		{"T", regexp.MustCompile(`^\d{4}-?\d\d-?\d\dT\d\d`), "a timestamp"},
		{"$€£UEG", regexp.MustCompile(`^([$€£]\d+|\d+(USD|EUR|GBP)|(USD|EUR|GBP)\d+)$`), "an amount"},
	}
)

// heldData says what data a token carries, or returns "".
func heldData(token string) string {
	if !strings.ContainsFunc(token, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return ""
	}
	if token[0] == '{' && dataVariable.MatchString(token) {
		return "a value from the message"
	}
	// Unix time, in seconds or milliseconds, between 2017 and 2033.
	if (len(token) == 10 || len(token) == 13) && token[0] == '1' && token[1] >= '5' && allDigits(token) {
		return "a timestamp"
	}
	for _, d := range dataLiterals {
		if strings.ContainsAny(token, d.hint) && d.form.MatchString(token) {
			return d.what
		}
	}
	return ""
}

// mintedPerRequest judges a variable by its name. An id says nothing of how long it
// lives, so it counts only where the word in or before it does.
func mintedPerRequest(before, token string) bool {
	named := func(word string) bool {
		return slices.ContainsFunc(requestWords, func(w string) bool { return strings.EqualFold(w, strings.TrimSuffix(word, "s")) })
	}
	if token == "{id}" || LooksLikeID(token) {
		cut := strings.IndexAny(token, "-_")
		return named(before) || cut > 0 && named(token[:cut])
	}
	if !isVariable(token) {
		return false
	}
	name := words.FindAllString(strings.Trim(variable.FindString(token), "{}"), -1)
	return len(name) >= 2 && strings.EqualFold(name[len(name)-1], "id") && named(name[len(name)-2])
}

func (l *linter) checkTokens(u Use) {
	before, i := "", 0
	for token := range strings.SplitSeq(u.Subject, ".") {
		without := func() string { return strings.Join(slices.Delete(tokens(u.Subject), i, i+1), ".") }
		if what := heldData(token); what != "" {
			l.report(u, "payload-data", Warning, "", "token %d holds %s, which belongs in the payload or a header", i+1, what)
		} else if mintedPerRequest(before, token) {
			l.report(u, "request-id", Warning, without(),
				"token %d is new for each request, so subjects grow without bound; send it in a Correlation-Id header (not Nats-Msg-Id, by which streams drop repeats)", i+1)
		}
		before = token
		i++
	}
}
