package ledger

import (
	"math/rand/v2"
	"testing"

	"github.com/dotbus/dotbus/internal/migrate/route"
)

func prints(letters string) (all []route.Fingerprint) {
	for _, letter := range []byte(letters) {
		all = append(all, route.Fingerprint{letter})
	}
	return all
}

func expect(t *testing.T, e *Entries, sure map[byte]int, doubted string) {
	t.Helper()
	c, doubts := e.Copies(), ""
	for letter := byte('a'); letter <= 'z'; letter++ {
		got := 0
		for c.Take(route.Fingerprint{letter}) {
			got++
		}
		if got != sure[letter] {
			t.Errorf("%c was taken %d times, want %d", letter, got, sure[letter])
		}
		if c.Doubts(route.Fingerprint{letter}) {
			doubts += string(letter)
		}
	}
	if doubts != doubted {
		t.Errorf("it doubts %q, want %q", doubts, doubted)
	}
}

func TestCopiesAreNeverOvercounted(t *testing.T) {
	var e Entries
	e.Copied(Batch{First: prints("babacad"), Again: prints("eceb"), Traced: prints("t")})
	e.Spent(prints("adz"))
	expect(t, &e, map[byte]int{'a': 2, 'b': 2, 'c': 1, 'e': 1}, "bcet")
}

func TestOnlyCopiesSinceAGapAreSure(t *testing.T) {
	var e Entries
	e.Copied(Batch{First: prints("aab"), Again: prints("c")})
	e.Spent(prints("a"))
	e.Gap(2)
	e.Copied(Batch{First: prints("d")})
	e.Copied(Batch{First: prints("eaf"), Again: prints("g")})
	expect(t, &e, map[byte]int{'a': 1, 'f': 1}, "abcdeg")
}

func TestNoUncopiedTwinIsTakenForACopy(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var e Entries
		var backlog []route.Fingerprint
		owed, consumed := map[route.Fingerprint]int{}, random.IntN(30)
		for i := range 30 {
			p, missed := route.Fingerprint{byte(random.IntN(3))}, random.IntN(8) == 0
			if missed {
				e.Gap(0)
			} else {
				e.Copied(Batch{First: []route.Fingerprint{p}})
			}
			if i >= consumed {
				if backlog = append(backlog, p); missed {
					owed[p]++
				}
			}
		}
		c := e.Copies()
		for _, p := range backlog {
			if !c.Take(p) {
				owed[p]--
			}
		}
		for p, n := range owed {
			if n > 0 || n < 0 && !c.Doubts(p) {
				t.Fatalf("seed %d: %d are lost, or if negative doubled without a mark", seed, n)
			}
		}
	}
}

func TestARefusedTwinMakesItsCopiesDoubtful(t *testing.T) {
	var e Entries
	e.Copied(Batch{Refused: prints("a")})
	e.Gap(0)
	e.Copied(Batch{First: prints("abc"), Refused: prints("b")})
	expect(t, &e, map[byte]int{'c': 1}, "ab")
}

func TestASecondGapKeepsTheReachOfTheFirst(t *testing.T) {
	var e Entries
	e.Gap(2)
	e.Gap(0)
	e.Copied(Batch{First: prints("abc")})
	expect(t, &e, map[byte]int{'c': 1}, "ab")
}
