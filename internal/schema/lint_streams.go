package schema

import (
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/subject"
)

// claims finds the stream subjects that overlap a pattern. They are kept by first token,
// so that thousands of streams are not all compared with each other.
type claims map[string][]Use

func firstToken(pattern string) string {
	first, _, _ := strings.Cut(pattern, ".")
	if isWildcard(first) {
		return "*"
	}
	return first
}

func (c claims) add(u Use) {
	first := firstToken(narrowPattern(u.Subject))
	c[first] = append(c[first], u)
}

// find returns an overlapping claim of a stream other than except.
func (c claims) find(pattern, except string) (Use, bool) {
	first := firstToken(pattern)
	candidates := slices.Concat(c[first], c["*"])
	if first == "*" {
		for _, list := range c {
			candidates = append(candidates, list...)
		}
		slices.SortFunc(candidates, func(a, b Use) int { return strings.Compare(a.Who, b.Who) })
	}
	for _, u := range candidates {
		if u.Who != except && subject.Overlaps(narrowPattern(u.Subject), pattern) {
			return u, true
		}
	}
	return Use{}, false
}

func (l *linter) checkStreams() {
	stored, byStream := claims{}, map[string][]string{}
	for _, u := range l.Uses {
		if pattern := narrowPattern(u.Subject); u.Role == Store && subject.ValidPattern(pattern) {
			if other, found := stored.find(pattern, u.Who); found {
				l.report(u, "stream-overlap", Error, "", "stream %s takes %s, and a subject can be in only one stream", other.Who, other.Subject)
			}
			stored.add(u)
			byStream[u.Who] = append(byStream[u.Who], Pattern(u.Subject))
		}
	}
	for _, u := range l.shapes {
		if u.Role != Request {
			continue
		}
		if stream, found := stored.find(narrowPattern(u.Subject), ""); found {
			l.report(u, "captured-request", Warning, "", "stream %s takes it, so callers get the stream's acknowledgement and not the reply", stream.Who)
		}
	}
	for _, r := range l.Readers {
		for _, filter := range r.Filters {
			u := Use{Subject: filter, Role: Subscribe, Place: r.Place}
			if takes := byStream[r.Stream]; l.checkSubject(u) && len(takes) > 0 && !overlapsAny(takes, Pattern(filter)) {
				l.report(u, "dead-filter", Warning, "", "consumer %s can get nothing by it: stream %s takes only %s", r.Consumer, r.Stream, strings.Join(takes, ", "))
			}
		}
	}
}

func overlapsAny(list []string, pattern string) bool {
	return slices.ContainsFunc(list, func(p string) bool { return subject.Overlaps(p, pattern) })
}

func containedInAny(list []string, pattern string) bool {
	return slices.ContainsFunc(list, func(p string) bool { return subject.Contains(p, pattern) })
}

func (l *linter) checkRewrites() {
	earlier := map[string]*subject.Index[string]{}
	for _, r := range l.Rewrites {
		if earlier[r.Account] == nil {
			earlier[r.Account] = new(subject.Index[string])
		}
		covering := earlier[r.Account].MatchString(nil, r.Source)
		covering = slices.DeleteFunc(covering, func(p string) bool { return !subject.Contains(p, r.Source) })
		if len(covering) == 0 {
			earlier[r.Account].Insert(r.Source, r.Source)
			continue
		}
		l.report(Use{Subject: r.Source, Place: r.Place}, "dead-filter", Warning, "",
			"this mapping never applies: %s comes first and takes all of its subjects", slices.Min(covering))
	}
}
