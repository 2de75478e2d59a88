package subject

import (
	"slices"
	"strings"
)

const (
	// inlineToken is the longest token kept in a node. It is the length of the
	// random token in a client's inbox.
	inlineToken = 22

	// maxScan is the number of values of one pattern up to which a removal
	// searches the list.
	maxScan = 32
)

// node is one token of the patterns in an [Index], with the values of the
// pattern that ends there.
type node[T comparable] struct {
	text     [inlineToken]byte
	length   uint8 // of text; above inlineToken, the token is in extra
	hasFirst bool

	parent     nodeID
	star, tail nodeID    // the children for "*" and ">"
	near       [2]nodeID // literal children
	far        uint32    // how many more of those are in the edge table

	first T
	extra *nodeExtra[T]
}

// nodeExtra holds what few nodes need.
type nodeExtra[T comparable] struct {
	token    string
	others   []T       // the values beside first
	position map[T]int // in others, once there are more than maxScan
}

// token returns the node's token, valid until the index changes.
func (n *node[T]) token() string {
	if n.length > inlineToken {
		return n.extra.token
	}
	return view(n.text[:n.length])
}

func (n *node[T]) setToken(token string) {
	if len(token) > inlineToken {
		n.length, n.extra = inlineToken+1, &nodeExtra[T]{token: strings.Clone(token)}
		return
	}
	n.length = uint8(copy(n.text[:], token))
}

// isBare reports whether the node has neither values nor children.
func (n *node[T]) isBare() bool {
	return !n.hasFirst && n.star|n.tail|n.near[0]|n.near[1] == none && n.far == 0
}

func (n *node[T]) appendValues(dst []T) []T {
	if n.hasFirst {
		dst = append(dst, n.first)
		if n.extra != nil {
			dst = append(dst, n.extra.others...)
		}
	}
	return dst
}

func (n *node[T]) add(v T) {
	if !n.hasFirst {
		n.first, n.hasFirst = v, true
		return
	}
	if n.extra == nil {
		n.extra = &nodeExtra[T]{}
	}
	e := n.extra
	e.others = append(e.others, v)
	if e.position != nil {
		e.position[v] = len(e.others) - 1
	}
}

func (n *node[T]) remove(v T) bool {
	hasOthers := n.extra != nil && len(n.extra.others) > 0
	switch {
	case !n.hasFirst:
		return false
	case n.first != v:
		return hasOthers && n.extra.remove(v)
	case hasOthers:
		n.first = n.extra.others[len(n.extra.others)-1]
		return n.extra.remove(n.first)
	}
	var zero T
	n.first, n.hasFirst = zero, false
	return true
}

func (e *nodeExtra[T]) remove(v T) bool {
	i := e.find(v)
	if i < 0 {
		return false
	}
	last := len(e.others) - 1
	e.others[i] = e.others[last]
	if e.position != nil {
		e.position[e.others[i]] = i
		delete(e.position, v)
	}
	clear(e.others[last:])
	e.others = e.others[:last]
	if cap(e.others) > maxScan && last < cap(e.others)/4 {
		e.others, e.position = append([]T(nil), e.others...), nil
	}
	return true
}

// find returns the position of v in others, or -1.
func (e *nodeExtra[T]) find(v T) int {
	if len(e.others) <= maxScan {
		return slices.Index(e.others, v)
	}
	if e.position == nil {
		e.position = make(map[T]int, len(e.others))
		for i, other := range e.others {
			e.position[other] = i
		}
	}
	if i, ok := e.position[v]; ok {
		return i
	}
	return -1
}
