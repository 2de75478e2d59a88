package traffic

import (
	"strings"

	"github.com/dotbus/dotbus/internal/schema"
)

// The tokens that stand for many in a folded subject.
const (
	ID  = "{id}"  // tokens that look like ids
	Any = "{any}" // every token, in a place that has had too many different ones
)

const (
	maxWords      = 256  // different tokens after one prefix
	maxFirstWords = 1024 // different first tokens
	maxNodes      = 1 << 14
	maxTokens     = 16
	maxTokenSize  = 64
)

// Folder turns any number of subjects or patterns into a bounded number of shapes. It
// learns from each that it is given. The zero value is ready.
type Folder struct {
	root  node
	nodes int
}

type node struct {
	next    map[string]*node
	crowded bool
}

func (n *node) descendants() int {
	count := len(n.next)
	for _, child := range n.next {
		count += child.descendants()
	}
	return count
}

// Append appends the shape of subj to dst, and keeps no reference to subj.
func (f *Folder) Append(dst []byte, subj string) []byte { return f.fold(dst, subj, false) }

// Refold returns what has become of a shape, now that more is known. A shape from
// another Folder teaches this one where that was crowded.
func (f *Folder) Refold(shape string) string { return string(f.fold(nil, shape, true)) }

func (f *Folder) fold(dst []byte, subj string, isShape bool) []byte {
	if IsInbox(subj) {
		return append(dst, Inboxes...)
	}
	at, left := &f.root, tokensThatMatter(subj)
	for more := true; more; left-- {
		var token string
		if token, subj, more = strings.Cut(subj, "."); left == 0 {
			return append(dst, '>')
		}
		if len(token) > maxTokenSize || schema.LooksLikeID(token) || token == Any && !isShape {
			token = ID
		}
		if token, at = f.step(at, token); at == nil {
			return append(dst, '>')
		}
		if dst = append(dst, token...); more {
			dst = append(dst, '.')
		}
	}
	return dst
}

// step returns the token as it is shown and its node, which is nil if there is no room.
// A crowded place forgets its words, so that they are shown as one with the rest. The
// first place keeps them, since they are the namespaces.
func (f *Folder) step(at *node, token string) (string, *node) {
	switch {
	case token == "*" || token == ">":
	case at == &f.root:
		if len(at.next) >= maxFirstWords && at.next[token] == nil {
			token = Any
		}
	case at.crowded:
		token = Any
	case token == Any || len(at.next) >= maxWords && at.next[token] == nil:
		f.nodes -= at.descendants()
		at.next, at.crowded, token = nil, true, Any
	}
	child := at.next[token]
	if child == nil && f.nodes < maxNodes {
		if at.next == nil {
			at.next = map[string]*node{}
		}
		child = new(node)
		at.next[strings.Clone(token)] = child
		f.nodes++
	}
	return token, child
}

// tokensThatMatter leaves out the keys of buckets and the numbers of acknowledgements.
func tokensThatMatter(subj string) int {
	switch {
	case !strings.HasPrefix(subj, "$"):
	case strings.HasPrefix(subj, "$KV."), strings.HasPrefix(subj, "$O."), strings.HasPrefix(subj, "$JS.ACK."), strings.HasPrefix(subj, "$JS.FC."):
		return 2
	case strings.HasPrefix(subj, "$JS.API."):
		return 4
	}
	return maxTokens
}

// Inboxes is the shape of every reply subject.
const Inboxes = "_INBOX.>"

// IsInbox reports whether subj is where replies go.
func IsInbox(subj string) bool {
	return strings.HasPrefix(subj, "_INBOX") || strings.HasPrefix(subj, "_R_.")
}

// Pull is a request for a consumer's messages.
type Pull struct{ Domain, Stream, Consumer string }

const (
	pullVerb = ".API.CONSUMER.MSG.NEXT."
	// pulls is the shape of those that the table has no room for.
	pulls       = "$JS.API.CONSUMER.MSG.>"
	maxPullSize = 1024
)

// AsPull reports whether subj is a pull, and from what.
func AsPull(subj string) (p Pull, ok bool) {
	if !strings.HasPrefix(subj, "$JS.") || len(subj) > maxPullSize {
		return p, false
	}
	domain, names, _ := strings.Cut(subj[len("$JS"):], pullVerb)
	p.Domain = strings.TrimPrefix(domain, ".")
	p.Stream, p.Consumer, ok = strings.Cut(names, ".")
	return p, ok
}

// Pattern returns the subscription that gets every subject of a shape.
func Pattern(shape string) string {
	return replaceTokens(shape, func(token string) bool { return token == ID || token == Any }, "*")
}

// Comparable returns a pattern for a shape, subject or pattern, such that two overlap if
// they may share a subject. Unlike in Pattern, an id meets only ids and wildcards.
func Comparable(s string) string {
	return replaceTokens(replaceTokens(s, schema.LooksLikeID, ID), func(token string) bool { return token == Any }, "*")
}

func replaceTokens(s string, which func(string) bool, with string) string {
	tokens := strings.Split(s, ".")
	for i, token := range tokens {
		if which(token) {
			tokens[i] = with
		}
	}
	return strings.Join(tokens, ".")
}
