package translate

import (
	"maps"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/subject"
)

// A key pattern is a subject pattern whose first token is anyExchange, so that it can be carried
// from exchange to exchange.
const anyExchange = "x"

var allKeys = naming.All(anyExchange)

func literalKey(key string) string { return naming.Subject(anyExchange, key) }

// under puts another first token on a pattern.
func under(token, pattern string) string { return token + pattern[len(root(pattern)):] }

func root(pattern string) string {
	token, _, _ := strings.Cut(pattern, ".")
	return token
}

// maxExpansion bounds the ways in which one binding is spelled out.
const maxExpansion = 256

// topicPatterns returns the key patterns of a topic binding. A # before the last word has no
// equal, and is spelled out for keys of up to maxWords words, or fewer if that takes too many
// patterns. upTo is then the length of key up to which the result is right, and otherwise -1.
func topicPatterns(key string, maxWords int) (patterns []string, upTo int) {
	if key == "" {
		return []string{anyExchange}, -1
	}
	// In a run of wildcards only the number of stars matters, so each # goes to the end of its run.
	runs, words, open := []string{anyExchange}, 0, false // the stretches between those
	for word := range strings.SplitSeq(key, ".") {
		switch {
		case word == "#":
			open = true
			continue
		case word == "*":
		case open:
			runs, open, word = append(runs, ""), false, naming.Word(word)
		default:
			word = naming.Word(word)
		}
		runs[len(runs)-1] += "." + word
		words++
	}
	patterns, upTo = runs, -1
	if len(runs) > 1 {
		patterns = nil
		for spare := 0; spare == 0 || words+spare <= maxWords; spare++ {
			longer := withStars(runs, spare)
			if longer == nil || len(patterns)+len(longer) > maxExpansion {
				break
			}
			patterns, upTo = append(patterns, longer...), words+spare
		}
	}
	if !open {
		return patterns, upTo
	}
	var tailed []string
	for _, p := range patterns {
		if stem, starred := strings.CutSuffix(p, ".*"); starred {
			tailed = append(tailed, stem+".>")
		} else {
			tailed = append(tailed, p, p+".>")
		}
	}
	return tailed, upTo
}

// withStars returns each way to put n stars into the gaps between the runs, or nil if there are too many.
func withStars(runs []string, n int) (ways []string) {
	if len(runs) == 2 || n == 0 {
		return []string{runs[0] + strings.Repeat(".*", n) + strings.Join(runs[1:], "")}
	}
	for here := range n + 1 {
		rests := withStars(runs[1:], n-here)
		if rests == nil || len(ways)+len(rests) > maxExpansion {
			return nil
		}
		for _, rest := range rests {
			ways = append(ways, runs[0]+strings.Repeat(".*", here)+rest)
		}
	}
	return ways
}

// minimal returns the patterns in order, without those that another contains.
func minimal(patterns []string) []string {
	patterns = slices.Compact(slices.Sorted(slices.Values(patterns)))
	var wild subject.Index[string]
	for _, p := range patterns {
		if subject.HasWildcard(p) {
			wild.Insert(p, p)
		}
	}
	return slices.DeleteFunc(patterns, func(p string) bool {
		return slices.ContainsFunc(wild.MatchString(nil, p), func(outer string) bool { return outer != p && subject.Contains(outer, p) })
	})
}

// disjoint widens patterns until none overlaps another, as a stream's subjects may not.
func disjoint(patterns []string) []string {
	var index plan.Overlaps[string]
	kept := map[string]bool{}
	for _, p := range minimal(patterns) {
		for widened := true; widened; {
			widened = false
			for other := range index.With(p) {
				if widened = kept[other]; widened {
					delete(kept, other)
					p = cover(other, p)
					break
				}
			}
		}
		kept[p] = true
		index.Add(p, p)
	}
	return slices.Sorted(maps.Keys(kept))
}

// cover returns the narrowest pattern that contains two that overlap.
func cover(a, b string) string {
	as, bs := strings.Split(a, "."), strings.Split(b, ".")
	for i := range as {
		if as[i] == ">" || bs[i] == ">" {
			return strings.Join(append(as[:i], ">"), ".")
		} else if as[i] != bs[i] {
			as[i] = "*"
		}
	}
	return strings.Join(as, ".")
}
