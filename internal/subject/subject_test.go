package subject

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// model is the naive matcher that the others are held against.
func model(pattern string) *regexp.Regexp {
	tokens := strings.Split(pattern, ".")
	for i, token := range tokens {
		switch token {
		case "*":
			tokens[i] = `[^.]+`
		case ">":
			tokens[i] = `.+`
		default:
			tokens[i] = regexp.QuoteMeta(token)
		}
	}
	return regexp.MustCompile(`^` + strings.Join(tokens, `\.`) + `$`)
}

func subjectsOf(tokens []string, longest int) *rapid.Generator[string] {
	return rapid.Map(rapid.SliceOfN(rapid.SampledFrom(tokens), 1, longest), func(s []string) string {
		if i := slices.Index(s, ">"); i >= 0 {
			s = s[:i+1]
		}
		return strings.Join(s, ".")
	})
}

// universe has a token that no pattern names and a length that none reaches,
// so two patterns of up to three tokens differ on it if they differ at all.
var universe = func() []string {
	all := []string{"a", "b", "other"}
	for i := 0; CountTokens(all[i]) < 4; i++ {
		all = append(all, all[i]+".a", all[i]+".b", all[i]+".other")
	}
	return all
}()

func TestRelationsAgreeWithTheModel(t *testing.T) {
	patterns := subjectsOf([]string{"a", "b", "*", ">"}, 3)
	rapid.Check(t, func(t *rapid.T) {
		a, b := patterns.Draw(t, "a"), patterns.Draw(t, "b")
		inA, inB := model(a), model(b)
		both, intersects := Intersect(a, b)
		contains, overlaps := true, false
		for _, s := range universe {
			x, y := inA.MatchString(s), inB.MatchString(s)
			contains, overlaps = contains && (x || !y), overlaps || x && y
			if Match(a, []byte(s)) != x {
				t.Fatalf("Match(%q) is not %v", s, x)
			}
			if (intersects && Match(both, s)) != (x && y) {
				t.Fatalf("the intersection %q is wrong about %q", both, s)
			}
		}
		if Contains(a, b) != contains || Overlaps(a, b) != overlaps {
			t.Fatalf("want contains %v, overlaps %v", contains, overlaps)
		}
	})
}

func TestValidation(t *testing.T) {
	for _, c := range []struct {
		subject          string
		literal, pattern error
	}{
		{"orders.us.create", nil, nil},
		{"a*.>b.#.ü", nil, nil},
		{"a.*.>", ErrWildcard, nil},
		{"a.>.b", ErrWildcard, ErrTailNotLast},
		{"", ErrEmpty, ErrEmpty},
		{"a..b", ErrEmptyToken, ErrEmptyToken},
		{"a.", ErrEmptyToken, ErrEmptyToken},
		{".a", ErrEmptyToken, ErrEmptyToken},
		{"a b", ErrWhiteSpace, ErrWhiteSpace},
		{"a\r\nPING", ErrWhiteSpace, ErrWhiteSpace},
	} {
		if err := CheckLiteral(c.subject); !errors.Is(err, c.literal) {
			t.Errorf("CheckLiteral(%q) = %v, want %v", c.subject, err, c.literal)
		}
		if err := CheckPattern([]byte(c.subject)); !errors.Is(err, c.pattern) {
			t.Errorf("CheckPattern(%q) = %v, want %v", c.subject, err, c.pattern)
		}
	}
}

func TestWildcardsAreWholeTokensOfPatterns(t *testing.T) {
	if Match("a*", "ab") || HasWildcard("a*.b>") || !HasWildcard("a.*.b") {
		t.Error("part of a token counts as a wildcard")
	}
	if !Match("a.*", "a.>") || Match("a.b", "a.*") {
		t.Error("a subject's token counts as a wildcard")
	}
}

func TestMessagePathAllocatesNothing(t *testing.T) {
	var x Index[int]
	x.Insert("a.*.c", 1)
	x.Insert("a.>", 2)
	mapping, _ := NewTransform("a.*.*", "b.{{partition(4,1)}}.{{split(2,-)}}")
	subj, out := []byte("a.b.c"), make([]byte, 0, 64)
	if n := testing.AllocsPerRun(100, func() {
		var room [4]int
		_, mapped := mapping.Append(out, subj)
		if !mapped || !ValidLiteral(subj) || !Match("a.>", subj) || len(x.Match(room[:0], subj)) != 2 {
			t.Fatal("no match")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func FuzzMatch(f *testing.F) {
	f.Add("a.*.>", "a.b.c")
	f.Add("a..", ">")
	f.Fuzz(func(t *testing.T, pattern, subject string) {
		match, contains, overlaps := Match(pattern, subject), Contains(pattern, subject), Overlaps(pattern, subject)
		if !ValidPattern(pattern) {
			return
		}
		var x Index[int]
		x.Insert(pattern, 1)
		found := len(x.MatchString(nil, subject)) == 1
		if ValidLiteral(subject) && (found != match || contains != match || overlaps != match) {
			t.Fatalf("index %v, match %v, contains %v, overlaps %v", found, match, contains, overlaps)
		}
	})
}
