// Package naming maps RabbitMQ's names to subjects and back. It does no I/O.
//
// A message published to exchange X with routing key a.b has the subject X.a.b. The exchange is
// always one token and each word of the key is one, so that no two pairs share a subject and a
// binding's wildcards line up with a filter's:
//
//	exchange    key         subject
//	events      order.new   events.order.new
//	events                  events
//	amq.topic   a..b c      amq~topic.a.%.b%20c
//	(default)   jobs.high   queue.jobs.high
//
// Bytes that a subject, a stream's name or a terminal would mistake are written as %XX, an empty
// word as a lone %, and a dot in a name as ~.
package naming

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The first tokens that stand for no named exchange. An exchange with such a name is escaped.
const (
	Default = "queue"       // the default exchange, where the key is a queue's name
	Dead    = "dead-letter" // what a queue's consumer gave up on
)

const emptyWord = "%"

// Subject returns the subject of a message. The default exchange is "".
func Subject(exchange, key string) string {
	if plainKey(key) {
		return Exchange(exchange) + "." + key
	}
	var b strings.Builder
	b.Grow(len(exchange) + 1 + len(key))
	b.WriteString(Exchange(exchange))
	if key != "" { // the empty key has no words, where "." has two
		for word := range strings.SplitSeq(key, ".") {
			b.WriteByte('.')
			b.WriteString(Word(word))
		}
	}
	return b.String()
}

// plainKey reports whether a key has words, none of them empty or in need of an escape. Nearly all are so.
func plainKey(key string) bool {
	return key != "" && key[0] != '.' && key[len(key)-1] != '.' && !strings.Contains(key, "..") && plain(key)
}

// plain reports whether s has only bytes that are never escaped.
func plain(s string) bool {
	for _, c := range []byte(s) {
		if letter := c|0x20 >= 'a' && c|0x20 <= 'z'; !letter && (c < '0' || c > '9') && c != '.' && c != '-' && c != '_' {
			return false
		}
	}
	return true
}

// Parse undoes [Subject]. It returns false for a subject that Subject never returns.
func Parse(subject string) (exchange, key string, ok bool) {
	tokens := strings.Split(subject, ".")
	tokens[0] = strings.ReplaceAll(tokens[0], "~", ".")
	if tokens[0] == Default {
		tokens[0] = ""
	}
	for i, token := range tokens {
		tokens[i], _ = url.PathUnescape(token) // a bad escape gives "", which is right for emptyWord alone
	}
	exchange, key = tokens[0], strings.Join(tokens[1:], ".")
	if Subject(exchange, key) != subject {
		return "", "", false
	}
	return exchange, key, true
}

// Exchange returns the first token of an exchange's subjects.
func Exchange(name string) string {
	token := Name(name)
	switch {
	case name == "":
		return Default
	case token == Default, token == Dead, token[0] == '_': // inboxes start with an underscore
		return fmt.Sprintf("%%%02X%s", token[0], token[1:])
	}
	return token
}

// All returns the patterns that together match every subject of an exchange.
func All(exchange string) []string {
	token := Exchange(exchange)
	return []string{token, token + ".>"}
}

// DeadLetters returns the subject of the messages that a queue's consumer gave up on.
func DeadLetters(queue string) string { return Dead + "." + Name(queue) }

// Name returns one token that is also fit to name a stream or consumer. No two names share one.
func Name(name string) string { return strings.ReplaceAll(escape(name, `~$/\`), ".", "~") }

// Word returns the token for one word of a routing key.
func Word(word string) string { return escape(word, "") }

func escape(s, also string) string {
	if s == "" {
		return emptyWord
	} else if plain(s) {
		return s
	}
	out := make([]byte, 0, len(s))
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError || !unicode.IsPrint(r) || strings.ContainsRune(" %*>", r) || strings.ContainsRune(also, r) {
			for _, c := range []byte(s[:size]) {
				out = fmt.Appendf(out, "%%%02X", c)
			}
		} else {
			out = append(out, s[:size]...)
		}
		s = s[size:]
	}
	return string(out)
}
