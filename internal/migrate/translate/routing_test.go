package translate_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
	"github.com/dotbus/dotbus/internal/migrate/naming"
	"github.com/dotbus/dotbus/internal/migrate/plan"
	"github.com/dotbus/dotbus/internal/migrate/plantest"
	"github.com/dotbus/dotbus/internal/migrate/translate"
	"github.com/dotbus/dotbus/internal/subject"
)

// Filters must be right for every key where the plan says exact, and elsewhere for keys as short as it says.
func TestFiltersMatchWhatARouterDelivers(t *testing.T) {
	exact, spelledOut := 0, 0
	for seed := range uint64(60) {
		top, messages := plantest.Random(seed, 100)
		want, maxWords := top.Route(messages), 3+int(seed%3)
		for _, q := range plantest.Plan(t, top.JSON(), translate.Options{MaxWords: maxWords}).Vhosts[0].Queues {
			for i, m := range messages {
				if q.Routing != plan.Exact && strings.Count(m.Key, ".") >= maxWords {
					continue
				}
				got := slices.ContainsFunc(q.Filters, func(f string) bool { return subject.Match(f, naming.Subject(m.Exchange, m.Key)) })
				if got != slices.Contains(want[q.Name], i) {
					t.Fatalf("seed %d: %q reaches queue %q: %v by its filters %q\n%s", seed, m, q.Name, got, q.Filters, top.JSON())
				} else if got && q.Routing == plan.Exact {
					exact++
				} else if got {
					spelledOut++
				}
			}
		}
	}
	if exact < 1000 || spelledOut < 100 {
		t.Errorf("only %d and %d deliveries were compared", exact, spelledOut)
	}
}

// Whatever is planned must load again, and an error must say where it is.
func FuzzPlan(f *testing.F) {
	for _, c := range cases {
		f.Add(c.definitions())
	}
	f.Fuzz(func(t *testing.T, text string) {
		defs, err := definitions.Parse("f", []byte(text))
		if err == nil {
			var p *plan.Plan
			if p, err = translate.Plan(defs, options); err == nil {
				file, err := p.Encode()
				plantest.Must(t, err)
				_, err = plan.Load("plan.yaml", file)
				plantest.Must(t, err)
				return
			}
		}
		if !strings.HasPrefix(err.Error(), "f:") || strings.HasPrefix(err.Error(), "f: ") && !strings.HasPrefix(err.Error(), "f: it ") {
			t.Fatalf("no line in %q", err)
		}
	})
}
