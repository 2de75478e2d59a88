package plan

import (
	"iter"
	"strings"
)

// Overlaps finds, among many valid patterns, those that have a subject in common with another. The zero value is empty.
type Overlaps[T any] struct {
	values  []T // of the pattern that ends here
	byToken map[string]*Overlaps[T]
	next    []*Overlaps[T] // in the order of their making, so that a plan comes out the same each time
}

// Add adds a pattern.
func (o *Overlaps[T]) Add(pattern string, value T) {
	for token := range strings.SplitSeq(pattern, ".") {
		if o.byToken == nil {
			o.byToken = map[string]*Overlaps[T]{}
		}
		if o.byToken[token] == nil {
			o.byToken[token] = new(Overlaps[T])
			o.next = append(o.next, o.byToken[token])
		}
		o = o.byToken[token]
	}
	o.values = append(o.values, value)
}

// With yields the value of each pattern that overlaps this one.
func (o *Overlaps[T]) With(pattern string) iter.Seq[T] {
	return func(yield func(T) bool) { o.walk(pattern, yield) }
}

func (o *Overlaps[T]) walk(rest string, yield func(T) bool) bool {
	if o == nil {
		return true
	}
	if rest == "" {
		for _, value := range o.values {
			if !yield(value) {
				return false
			}
		}
		return true
	}
	token, after, _ := strings.Cut(rest, ".")
	tail := o.byToken[">"]
	if token != "*" && token != ">" {
		return tail.walk("", yield) && o.byToken["*"].walk(after, yield) && o.byToken[token].walk(after, yield)
	}
	for _, child := range o.next {
		if child == tail && !child.walk("", yield) || child != tail && !child.walk(after, yield) || token == ">" && !child.walk(">", yield) {
			return false
		}
	}
	return true
}

// Patterns is a set of subject patterns, each with the stream that takes it.
type Patterns struct {
	streams Overlaps[string]
	all     []string
}

// Add adds a valid pattern.
func (p *Patterns) Add(pattern, stream string) {
	p.streams.Add(pattern, stream)
	p.all = append(p.all, pattern)
}

// Overlapping returns a stream that takes some subject of the pattern, or "".
func (p *Patterns) Overlapping(pattern string) string {
	for stream := range p.streams.With(pattern) {
		return stream
	}
	return ""
}
