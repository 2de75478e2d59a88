package plan

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/subject"
)

func TestOverlapsFindsWhatComparingEachWould(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	pattern := func() string {
		var tokens []string
		for range random.IntN(4) {
			tokens = append(tokens, []string{"a", "b", "*"}[random.IntN(3)])
		}
		return strings.Join(append(tokens, []string{"a", "b", "*", ">"}[random.IntN(4)]), ".")
	}
	var index Overlaps[string]
	var all []string
	for range 300 {
		p := pattern()
		want := slices.DeleteFunc(slices.Sorted(slices.Values(all)), func(other string) bool { return !subject.Overlaps(p, other) })
		if got := slices.Sorted(index.With(p)); !slices.Equal(got, want) {
			t.Fatalf("%s overlaps %q, want %q", p, got, want)
		}
		index.Add(p, p)
		all = append(all, p)
	}
}
