package schema

import (
	"maps"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// The rules that compare subjects with each other.

func (l *linter) checkCase() {
	first := make(map[string]string, len(l.shapes))
	for _, u := range l.shapes {
		pattern := narrowPattern(u.Subject)
		lower := strings.ToLower(pattern)
		if other, seen := first[lower]; !seen {
			first[lower] = pattern
		} else if other != pattern {
			l.report(u, "case-clash", Warning, lower, "%s differs only in letter case, and is another subject", other)
		}
	}
}

// checkPositions finds a word where a sibling, a subject with the same start and as
// many tokens, has an id. The first token is exempt: layouts are mixed there on purpose.
func (l *linter) checkPositions() {
	type position struct {
		start  string
		tokens int
	}
	each := func(u Use, visit func(at position, token string, index int)) {
		pattern, offset, index := Pattern(u.Subject), 0, 0
		count := subject.CountTokens(pattern)
		for token := range strings.SplitSeq(pattern, ".") {
			if index > 0 {
				visit(position{pattern[:offset], count}, token, index)
			}
			offset, index = offset+len(token)+1, index+1
		}
	}
	ids := map[position]string{}
	for _, u := range l.shapes {
		if u.Role.sends() {
			each(u, func(at position, token string, _ int) {
				if token == "*" && ids[at] == "" {
					ids[at] = u.Subject
				}
			})
		}
	}
	for _, u := range l.shapes {
		if u.Role.sends() && len(ids) > 0 {
			each(u, func(at position, token string, index int) {
				if sibling := ids[at]; sibling != "" && token != "*" && !isVersion(token) {
					l.report(u, "token-position", Warning, "", "token %d is a fixed word here and an id in %s, so a wildcard or permission for one also takes the other", index+1, sibling)
				}
			})
		}
	}
}

// checkVersions judges only what is published: subscribers follow the publisher's names.
func (l *linter) checkVersions() {
	var firsts []Use
	versioned := map[string]bool{}
	for _, u := range l.shapes {
		name, rest, nested := strings.Cut(u.Subject, ".")
		if !u.Role.sends() || !nested {
			continue
		}
		has, seen := versioned[name]
		if !seen {
			firsts = append(firsts, u)
		}
		has = has || isVersion(name)
		for token := range strings.SplitSeq(rest, ".") {
			has = has || isVersion(token)
		}
		versioned[name] = has
	}
	for _, u := range firsts {
		if name, rest, _ := strings.Cut(u.Subject, "."); !versioned[name] {
			l.report(u, "no-version", Note, name+".v1."+rest, "nothing under %s has a version token, which lets two formats run side by side", name)
		}
	}
}

// commonStart returns the leading tokens, each with its dot, that a and b share.
func commonStart(a, b string) string {
	n := 0
	for n < min(len(a), len(b)) && a[n] == b[n] {
		n++
	}
	return a[:strings.LastIndexByte(a[:n], '.')+1]
}

const manySubscriptions = 24

func (l *linter) checkManySubscriptions() {
	type group struct {
		first    Use
		start    string
		subjects map[string]bool
	}
	groups := map[string]*group{}
	for _, u := range l.Uses {
		name, _, nested := strings.Cut(u.Subject, ".")
		if u.Role != Subscribe || u.Who == "" || !nested || isSystem(name) {
			continue
		}
		g := groups[u.Who+" "+name]
		if g == nil {
			g = &group{u, u.Subject, map[string]bool{}}
			groups[u.Who+" "+name] = g
		}
		g.start, g.subjects[u.Subject] = commonStart(g.start, u.Subject), true
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		if g := groups[key]; len(g.subjects) >= manySubscriptions {
			l.report(g.first, "many-subs", Note, Pattern(g.start+">"), "%s holds %d subscriptions that one wildcard would cover", g.first.Who, len(g.subjects))
		}
	}
}

// checkBreadth finds a final ">" that stands two or more tokens before all of its traffic parts.
func (l *linter) checkBreadth() {
	var wide subject.Index[int]
	for i, u := range l.shapes {
		if u.Role == Subscribe && strings.HasSuffix(u.Subject, ".>") {
			wide.Insert(Pattern(u.Subject), i)
		}
	}
	if wide.Len() == 0 {
		return
	}
	starts, found := map[int]string{}, []int(nil)
	for _, u := range l.shapes {
		if !u.Role.sends() {
			continue
		}
		sent := Pattern(u.Subject)
		found = wide.MatchString(found[:0], sent)
		for _, i := range found {
			start, seen := starts[i]
			if !seen {
				start = sent
			}
			starts[i] = commonStart(start, sent)
		}
	}
	for _, i := range slices.Sorted(maps.Keys(starts)) {
		u, enough := l.shapes[i], starts[i]+">"
		fixed := func(pattern string) int { return subject.CountTokens(pattern) - strings.Count(pattern, "*") }
		if fixed(enough) >= fixed(Pattern(u.Subject))+2 {
			l.report(u, "catch-all", Note, enough, "it is far wider than its traffic needs")
		}
	}
}
