package ledger

import (
	"testing"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

func TestCopiesAreNeverOvercounted(t *testing.T) {
	prints := func(letters string) (all []route.Fingerprint) {
		for _, letter := range []byte(letters) {
			all = append(all, route.Fingerprint{letter})
		}
		return all
	}
	c := NewCopies(prints("babacad"), prints("eceb"), prints("adz"))
	for letter, want := range map[byte]int{'a': 2, 'b': 2, 'c': 1, 'd': 0, 'e': 1, 'z': 0} {
		got := 0
		for c.Take(route.Fingerprint{letter}) {
			got++
		}
		if got != want {
			t.Errorf("%c was taken %d times, want %d", letter, got, want)
		}
	}
}
