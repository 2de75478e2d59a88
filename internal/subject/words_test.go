package subject

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func TestScanningByWordsAgreesWithSplitting(t *testing.T) {
	const alphabet = "abcdefghijklmnopqrstuvwxyz/-$\xff\xae......*> \t"
	r := rand.New(rand.NewPCG(1, 2))
	for range 200_000 {
		text := make([]byte, 1+r.IntN(30))
		for i := range text {
			text[i] = alphabet[r.IntN(len(alphabet))]
		}
		s := string(text)
		tokens := strings.Split(s, ".")
		valid := !strings.ContainsAny(s, " \t") && !slices.ContainsFunc(tokens, func(t string) bool { return t == "" || t == "*" || t == ">" })
		if first, _, more := cut(s); ValidLiteral(s) != valid || first != tokens[0] || more != (len(tokens) > 1) {
			t.Fatalf("%q: valid is %v, and the first token %q", s, ValidLiteral(s), first)
		}
	}
}
