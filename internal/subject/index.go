package subject

import (
	"iter"
	"slices"
	"strings"
)

// Index finds the values whose pattern matches a subject. The zero value is
// empty and ready. It has no lock: any number of goroutines may match at
// once, but none while another inserts or removes.
//
// It is a trie of tokens, laid out for the case where it is far larger than
// the processor's cache and subjects rarely repeat, so that the cost of a
// match is the number of cache lines it touches:
//
//   - Nodes live in one slice and, for a pointer T, fill one line each. The
//     token and the first value are in the node itself.
//   - A node links straight to its wildcard children and to two literal ones.
//     The nodes of one pattern are made together, so those links mostly lead
//     to the next line, which the processor has already fetched.
//   - Further children go to one hash table shared by all nodes.
//
// A match thus misses the cache about twice for each level of wide fan-out,
// where a Go map in every node misses three or four times on every level.
type Index[T comparable] struct {
	nodes  []node[T] // the root, once there is one, and then the rest
	edges  edgeTable
	free   nodeID // unused nodes, chained through parent
	unused int
	size   int
}

// nodeID is a position in Index.nodes. The root is nobody's child, so in a
// link to a child its id means "none".
type nodeID uint32

const (
	root nodeID = 0
	none nodeID = 0

	// minCompact is the number of nodes below which an index is left as it is.
	minCompact = 256
)

// Len returns the number of values in the index.
func (x *Index[T]) Len() int { return x.size }

// Insert adds v under a valid pattern. The pair must not be present already.
func (x *Index[T]) Insert(pattern string, v T) {
	if x.nodes == nil {
		x.nodes = make([]node[T], 1, 4)
	}
	at := root
	for token := range strings.SplitSeq(pattern, ".") {
		next := x.child(at, token)
		if next == none {
			next = x.addChild(at, token)
		}
		at = next
	}
	x.nodes[at].add(v)
	x.size++
}

// Remove takes v from under pattern, and reports whether it was there.
func (x *Index[T]) Remove(pattern string, v T) bool {
	if x.size == 0 {
		return false
	}
	at := root
	for token := range strings.SplitSeq(pattern, ".") {
		if at = x.child(at, token); at == none {
			return false
		}
	}
	if !x.nodes[at].remove(v) {
		return false
	}
	x.size--
	for at != root && x.nodes[at].isBare() {
		at = x.dropChild(at)
	}
	if len(x.nodes) > minCompact && x.unused > len(x.nodes)/4*3 {
		x.compact()
	}
	return true
}

// Match appends to dst the values whose pattern matches subject, in no
// particular order. As in [Match], every token of subject is a literal.
func (x *Index[T]) Match(dst []T, subject []byte) []T {
	return x.MatchString(dst, view(subject))
}

// MatchString is [Index.Match] for a string.
func (x *Index[T]) MatchString(dst []T, subject string) []T {
	unread := 0
	return x.match(dst, root, subject, &unread)
}

// MatchStem is [Index.Match] that also returns the length of the stem: the leading
// tokens, with their dots, that were compared with a literal. Until the index changes,
// any subject with that stem and as many tokens after it has the same matches.
func (x *Index[T]) MatchStem(dst []T, subject []byte) (matches []T, stem int) {
	unread := len(subject)
	dst = x.match(dst, root, view(subject), &unread)
	return dst, len(subject) - unread
}

// match collects what lies below at for the remaining tokens. It recurses
// only where both a literal and "*" lead on.
func (x *Index[T]) match(dst []T, at nodeID, subject string, unread *int) []T {
	if x.size == 0 || at == root && subject == "" {
		return dst
	}
	for {
		n := &x.nodes[at]
		if n.tail != none {
			dst = x.nodes[n.tail].appendValues(dst)
		}
		token, rest, more := cut(subject)
		var next nodeID
		if n.near[0]|n.near[1] != none || n.far > 0 {
			next, *unread = x.literalChild(at, token), min(*unread, len(rest))
		}
		switch {
		case n.star == none:
		case next == none:
			next = n.star
		case more:
			dst = x.match(dst, n.star, rest, unread)
		default:
			dst = x.nodes[n.star].appendValues(dst)
		}
		if next == none {
			return dst
		}
		if !more {
			return x.nodes[next].appendValues(dst)
		}
		at, subject = next, rest
	}
}

// All yields every pattern and value. The index must not change meanwhile.
func (x *Index[T]) All() iter.Seq2[string, T] {
	return func(yield func(string, T) bool) {
		var values []T
		for id := range x.nodes {
			if values = x.nodes[id].appendValues(values[:0]); len(values) == 0 {
				continue
			}
			pattern := x.patternOf(nodeID(id))
			for _, v := range values {
				if !yield(pattern, v) {
					return
				}
			}
		}
	}
}

func (x *Index[T]) patternOf(id nodeID) string {
	var tokens []string
	for ; id != root; id = x.nodes[id].parent {
		tokens = append(tokens, strings.Clone(x.nodes[id].token()))
	}
	slices.Reverse(tokens)
	return strings.Join(tokens, ".")
}

// child follows one token of a pattern.
func (x *Index[T]) child(parent nodeID, token string) nodeID {
	switch token {
	case anyToken:
		return x.nodes[parent].star
	case anyTail:
		return x.nodes[parent].tail
	}
	return x.literalChild(parent, token)
}

func (x *Index[T]) literalChild(parent nodeID, token string) nodeID {
	n := &x.nodes[parent]
	for _, id := range n.near {
		if id != none && x.nodes[id].token() == token {
			return id
		}
	}
	if n.far == 0 {
		return none
	}
	hash := hashEdge(parent, token)
	for i := x.edges.home(hash); ; i = x.edges.next(i) {
		e := x.edges.slots[i]
		if e.child == none {
			return none
		}
		if e.hash == hash && x.nodes[e.child].parent == parent && x.nodes[e.child].token() == token {
			return e.child
		}
	}
}

func (x *Index[T]) addChild(parent nodeID, token string) nodeID {
	id := x.free
	if id != none {
		x.free = x.nodes[id].parent
		x.unused--
	} else {
		id = nodeID(len(x.nodes))
		x.nodes = append(x.nodes, node[T]{})
	}
	x.nodes[id].setToken(token)
	x.link(parent, id)
	return id
}

func (x *Index[T]) link(parent, id nodeID) {
	x.nodes[id].parent = parent
	switch p, token := &x.nodes[parent], x.nodes[id].token(); {
	case token == anyToken:
		p.star = id
	case token == anyTail:
		p.tail = id
	case p.near[0] == none:
		p.near[0] = id
	case p.near[1] == none:
		p.near[1] = id
	default:
		p.far++
		x.edges.insert(edge{hashEdge(parent, token), id})
	}
}

// dropChild frees a bare node and returns its parent.
func (x *Index[T]) dropChild(id nodeID) nodeID {
	parent := x.nodes[id].parent
	switch p := &x.nodes[parent]; id {
	case p.star:
		p.star = none
	case p.tail:
		p.tail = none
	case p.near[0]:
		p.near[0] = none
	case p.near[1]:
		p.near[1] = none
	default:
		p.far--
		x.edges.remove(edge{hashEdge(parent, x.nodes[id].token()), id})
	}
	x.nodes[id] = node[T]{parent: x.free}
	x.free = id
	x.unused++
	return parent
}

// compact moves the nodes in use to a slice of their size, in the same order.
// It runs when three quarters are unused, so the removals have paid for it.
func (x *Index[T]) compact() {
	moved := make([]nodeID, len(x.nodes))
	nodes := make([]node[T], 0, len(x.nodes)-x.unused)
	for id, n := range x.nodes {
		if nodeID(id) == root || !n.isBare() {
			moved[id] = nodeID(len(nodes))
			n.star, n.tail, n.near, n.far = none, none, [2]nodeID{}, 0
			nodes = append(nodes, n)
		}
	}
	*x = Index[T]{nodes: nodes, size: x.size}
	for id := 1; id < len(nodes); id++ {
		x.link(moved[nodes[id].parent], nodeID(id))
	}
}
