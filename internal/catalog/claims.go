package catalog

import (
	"iter"
	"strings"
)

// claims is a trie of the subjects that an account's streams take. Unlike the
// index of subscriptions it is asked about patterns, not literals. No two claims
// overlap, so each has one owner.
type claims struct {
	owner    string
	children map[string]*claims
}

func (c *claims) add(pattern, owner string) {
	for token := range strings.SplitSeq(pattern, ".") {
		child := c.children[token]
		if child == nil {
			if child = new(claims); c.children == nil {
				c.children = map[string]*claims{}
			}
			c.children[token] = child
		}
		c = child
	}
	c.owner = owner
}

func (c *claims) remove(pattern string) {
	token, rest, more := strings.Cut(pattern, ".")
	child := c.children[token]
	switch {
	case child == nil:
		return
	case more:
		child.remove(rest)
	default:
		child.owner = ""
	}
	if child.owner == "" && len(child.children) == 0 {
		delete(c.children, token)
	}
}

// overlapping yields the owner of each claim that shares a subject with pattern.
func (c *claims) overlapping(pattern string) iter.Seq[string] {
	return func(yield func(string) bool) { c.walk(pattern, yield) }
}

func (c *claims) walk(pattern string, yield func(string) bool) bool {
	token, rest, more := strings.Cut(pattern, ".")
	if token == ">" {
		rest, more = ">", true
	}
	visit := func(key string, child *claims) bool {
		if child == nil {
			return true
		}
		if child.owner != "" && (!more || key == ">" || token == ">") && !yield(child.owner) {
			return false
		}
		return !more || child.walk(rest, yield)
	}
	if token != "*" && token != ">" {
		return visit(token, c.children[token]) && visit("*", c.children["*"]) && visit(">", c.children[">"])
	}
	for key, child := range c.children {
		if !visit(key, child) {
			return false
		}
	}
	return true
}
