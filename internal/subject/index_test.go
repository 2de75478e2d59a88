package subject

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"pgregory.net/rapid"
)

func TestIndexAgreesWithTheModel(t *testing.T) {
	long := strings.Repeat("x", inlineToken)
	literals := []string{"a", "b", "c", "d", "a*", long, long + "y", long + "z"}
	patterns, subjects := subjectsOf(append([]string{"*", ">"}, literals...), 3), subjectsOf(literals, 4)
	rapid.Check(t, func(t *rapid.T) {
		var x Index[int]
		held, next := map[int]string{}, 0
		t.Repeat(map[string]func(*rapid.T){
			"insert": func(t *rapid.T) {
				pattern := patterns.Draw(t, "pattern")
				for range rapid.SampledFrom([]int{1, 1, 1, 2, 2 * maxScan}).Draw(t, "copies") {
					x.Insert(pattern, next)
					held[next] = pattern
					next++
				}
			},
			"remove": func(t *rapid.T) {
				from := rapid.IntRange(0, next).Draw(t, "from")
				for v, end := from, from+rapid.IntRange(1, 60).Draw(t, "count"); v < end; v++ {
					if pattern, ok := held[v]; x.Remove(pattern, v) != ok || x.Remove(pattern, v) {
						t.Fatalf("removing %d from %q", v, pattern)
					}
					delete(held, v)
				}
			},
			"compact": func(*rapid.T) {
				if x.nodes != nil {
					x.compact()
				}
			},
			"": func(t *rapid.T) {
				subject := subjects.Draw(t, "subject")
				var want []int
				for _, v := range slices.Sorted(maps.Keys(held)) {
					if Match(held[v], subject) {
						want = append(want, v)
					}
				}
				if got := slices.Sorted(slices.Values(x.MatchString(nil, subject))); !slices.Equal(got, want) {
					t.Fatalf("matched %v, want %v", got, want)
				}
				listed := map[int]string{}
				for pattern, v := range x.All() {
					listed[v] = pattern
				}
				if !maps.Equal(listed, held) || x.Len() != len(held) {
					t.Fatalf("holds %v, want %v", listed, held)
				}
			},
		})
	})
}

func TestIndexGivesItsMemoryBack(t *testing.T) {
	const n, kept = 30_000, 10
	pattern := func(i int) string { return fmt.Sprintf("tenant-%d.orders.*.>", i) }
	var x Index[int]
	for i := range n {
		x.Insert(pattern(i), i)
		x.Insert("shared", i)
	}
	order := rand.New(rand.NewPCG(1, 2)).Perm(n)
	for _, i := range order[kept:] {
		if !x.Remove(pattern(i), i) || !x.Remove("shared", i) {
			t.Fatalf("lost %d", i)
		}
	}
	for _, i := range order[:kept] {
		if got := x.MatchString(nil, fmt.Sprintf("tenant-%d.orders.1.paid", i)); !slices.Equal(got, []int{i}) {
			t.Errorf("matched %v, want %d", got, i)
		}
	}
	shared := x.nodes[x.child(root, "shared")].extra
	if cap(x.nodes) > minCompact || len(x.edges.slots) > minCompact || cap(shared.others) > 2*maxScan {
		t.Errorf("keeps %d nodes, %d edges and room for %d values", cap(x.nodes), len(x.edges.slots), cap(shared.others))
	}
}

func TestNodeFitsACacheLine(t *testing.T) {
	if size := unsafe.Sizeof(node[*int]{}); size > 64 {
		t.Errorf("a node takes %d bytes", size)
	}
}

func BenchmarkIndexMatch(b *testing.B) {
	for _, tenants := range []int{50, 50_000, 500_000} {
		b.Run(fmt.Sprint(2*tenants), func(b *testing.B) {
			var x Index[*int]
			for i := range tenants {
				x.Insert(fmt.Sprintf("tenant-%d.orders.*.created", i), &i)
				x.Insert(fmt.Sprintf("tenant-%d.billing.>", i), &i)
			}
			subjects := make([][]byte, 1<<18)
			for i := range subjects {
				subjects[i] = fmt.Appendf(nil, "tenant-%d.orders.%d.created", rand.IntN(tenants), i)
			}
			var found []*int
			for i := 0; b.Loop(); i++ {
				found = x.Match(found[:0], subjects[i%len(subjects)])
			}
		})
	}
}

func BenchmarkIndexChurn(b *testing.B) {
	var x Index[int]
	patterns := make([]string, 1<<16)
	for i := range patterns {
		patterns[i] = fmt.Sprintf("sessions.%d.>", i)
		x.Insert(patterns[i], i)
	}
	for i := 0; b.Loop(); i = (i + 1) % len(patterns) {
		x.Remove(patterns[i], i)
		x.Insert(patterns[i], i)
	}
}
