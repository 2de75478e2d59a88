package insight

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dotbus/dotbus/internal/broker"
	"github.com/dotbus/dotbus/internal/schema"
	"github.com/dotbus/dotbus/internal/subject"
	"github.com/dotbus/dotbus/internal/traffic"
)

// slip is one mistake by which a pattern misses a subject. The likelier come first.
type slip uint8

const (
	wrongCase slip = iota
	foreignWildcard
	misspelt
	wrongOrder
	wrongLength
	unrelated // it matches, or misses by more than one slip
)

// miss is how a pattern misses.
type miss struct {
	slip      slip
	want, got string // the tokens at fault
}

func isWildcard(token string) bool { return token == "*" || token == ">" }

func split(dst []string, subj string) []string {
	for token := range strings.SplitSeq(subj, ".") {
		dst = append(dst, token)
	}
	return dst
}

// maxNearTokens bounds the work for each pattern.
const maxNearTokens = 32

// missOf compares a pattern's tokens with a subject's.
func missOf(pattern, subj []string) miss {
	if len(pattern) > maxNearTokens || len(subj) > maxNearTokens {
		return miss{slip: unrelated}
	}
	last := len(pattern) - 1
	switch tail := pattern[last]; {
	case tail == "#" && len(subj) > last && fits(pattern[:last], subj[:last]) && subj[last] != tail:
		return miss{foreignWildcard, tail, ""}
	case len(pattern) == len(subj) || tail == ">" && len(subj) > last:
		return missByToken(pattern, subj)
	case !slices.ContainsFunc(pattern, func(token string) bool { return !isWildcard(token) }):
	case len(subj) == len(pattern)+1 && fitsWithoutOne(subj, func(rest []string) bool { return fits(pattern, rest) }),
		len(pattern) == len(subj)+1 && fitsWithoutOne(pattern, func(rest []string) bool { return fits(rest, subj) && rest[0] == pattern[0] }):
		return miss{slip: wrongLength}
	}
	return miss{slip: unrelated}
}

// fits is for lists of one length.
func fits(pattern, subj []string) bool {
	return slices.EqualFunc(pattern, subj, func(want, got string) bool { return want == got || isWildcard(want) })
}

func fitsWithoutOne(tokens []string, fits func(rest []string) bool) bool {
	var room [maxNearTokens]string
	for i := range tokens {
		if fits(append(append(room[:0], tokens[:i]...), tokens[i+1:]...)) {
			return true
		}
	}
	return false
}

func missByToken(pattern, subj []string) miss {
	var (
		room     [maxNearTokens]int
		wrong    = room[:0]
		onlyCase = true
	)
	for i, want := range pattern {
		if want != subj[i] && !isWildcard(want) {
			wrong, onlyCase = append(wrong, i), onlyCase && strings.EqualFold(want, subj[i])
		}
	}
	if len(wrong) == 0 {
		return miss{slip: unrelated}
	}
	at := wrong[0]
	m := miss{unrelated, pattern[at], subj[at]}
	stem, isGlob := strings.CutSuffix(m.want, "*")
	switch {
	case onlyCase:
		m.slip = wrongCase
	case len(wrong) == 1 && (m.want == "+" || isGlob && strings.HasPrefix(m.got, stem)):
		m.slip = foreignWildcard
	case len(wrong) == 1 && !schema.LooksLikeID(m.want) && alike(m.want, m.got):
		m.slip = misspelt
	case len(wrong) == 2 && m.want == subj[wrong[1]] && pattern[wrong[1]] == m.got:
		m.slip = wrongOrder
	}
	return m
}

// alike reports whether two words differ in one short stretch, and agree in more than that.
func alike(a, b string) bool {
	same := 0
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b, same = a[1:], b[1:], same+1
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b, same = a[:len(a)-1], b[:len(b)-1], same+1
	}
	differ := max(len(a), len(b))
	return differ <= 2 && same > differ || differ == 1 && same == 1 && a+b != "" && strings.Trim(a+b, "0123456789") == ""
}

func (m miss) reason(pattern, subj string) string {
	switch m.slip {
	case wrongCase:
		return fmt.Sprintf("differs only in case: it wants %q, this has %q", m.want, m.got)
	case foreignWildcard:
		return fmt.Sprintf("takes %q literally: the wildcards are * and >, each as a whole token", m.want)
	case misspelt:
		return fmt.Sprintf("wants %q where this has %q", m.want, m.got)
	case wrongOrder:
		return fmt.Sprintf("wants %q and %q the other way round", m.got, m.want)
	case wrongLength, unrelated:
	}
	atLeast := ""
	if strings.HasSuffix(pattern, ".>") {
		atLeast = "at least "
	}
	return fmt.Sprintf("wants %s%s, this has %d", atLeast, counted(subject.CountTokens(pattern), "token"), subject.CountTokens(subj))
}

// whyNot says how a pattern narrowly misses a subject, or returns "".
func whyNot(pattern, subj string) string {
	if m := missOf(split(nil, pattern), split(nil, subj)); m.slip != unrelated {
		return m.reason(pattern, subj)
	}
	return ""
}

// maxNearMisses bounds those of one node, and those of an explanation.
const maxNearMisses = 20

func nearListeners(subj string, listeners []broker.Listener) (near []NearMiss) {
	type candidate struct {
		*broker.Listener
		miss
	}
	var (
		found  []candidate
		room   []string
		tokens = split(nil, subj)
	)
	for i := range listeners {
		if l := &listeners[i]; !traffic.IsInbox(l.Pattern) {
			room = split(room[:0], l.Pattern)
			if m := missOf(room, tokens); m.slip != unrelated {
				found = append(found, candidate{l, m})
			}
		}
	}
	slices.SortFunc(found, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(a.slip, b.slip), cmp.Compare(a.Pattern, b.Pattern), cmp.Compare(a.Name, b.Name))
	})
	found = slices.CompactFunc(found, func(a, b candidate) bool { return receiverOf(*a.Listener).sameAs(receiverOf(*b.Listener)) })
	for _, c := range found[:min(len(found), maxNearMisses)] {
		near = append(near, NearMiss{Receiver: receiverOf(*c.Listener), Reason: c.reason(c.Pattern, subj)})
	}
	return near
}

func counted[N int | int64 | uint64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
