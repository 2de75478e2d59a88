package compare

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

var patient = Limits{Window: 100 * time.Second, Messages: 1 << 20}

// play gives the matcher one word a second. Each is a side (o, n, or r for a repeat on the new side),
// an id and perhaps =content; or "close", or "later" for the passing of a window.
func play(limits Limits, byID bool, script string) Report {
	m, now := NewMatcher(limits), time.Duration(0)
	for word := range strings.FieldsSeq(script + " later") {
		switch now += time.Second; word {
		case "close":
			m.Close()
		case "later":
			now += limits.Window
			m.Advance(now)
		default:
			msg := Message{Side: New, Content: []byte(word[1:]), Repeat: word[0] == 'r'}
			if word[0] == 'o' {
				msg.Side = Old
			}
			if byID {
				msg.ID, _, _ = strings.Cut(word[1:], "=")
			}
			m.Add(msg, now)
		}
	}
	return m.Report()
}

func counts(r Report) string {
	text := fmt.Sprint("matched ", r.Matched)
	add := func(name Fault, n int64) {
		if n != 0 {
			text += fmt.Sprint(", ", name, " ", n)
		}
	}
	for _, f := range Faults {
		add(f, r.Count(f))
	}
	add("repeats", r.Repeats)
	add("unjudged", r.Unjudged)
	add("overflowed", r.Overflowed)
	add("waiting", r.Waiting)
	return text
}

func TestVerdicts(t *testing.T) {
	warm, small := patient, patient
	warm.WarmUp, small.Messages = 3*time.Second, 2
	for _, c := range []struct {
		limits       Limits
		byID         bool
		script, want string
		good         bool
	}{
		{patient, true, "o1 n1 n2 o2", "matched 2", true},
		{patient, true, "", "matched 0", false},
		{patient, true, "o1 o2 n2", "matched 1, missing 1", false},
		{patient, true, "o1 later n1", "matched 0, missing 1, extra 1", false},
		{patient, true, "o1=a n1=b", "matched 0, different 1", false},
		{patient, true, "n1 n1 o1", "matched 1, doubled 1", false},
		{patient, true, "o1 n1 r1 o2 r2 later r1", "matched 2, repeats 2", true},
		{patient, true, "o1 o1 n1", "matched 1, repeats 1", true},
		{patient, true, "o1 o2 o3 o4 n1 n3 n4 n2", "matched 4, reordered 1", false},
		{patient, false, "o1 o1 n1", "matched 1, missing 1", false},
		{patient, false, "o1 o1 n1 n1", "matched 2", true},
		{warm, true, "n0 o1 n1 o2 close n2 o3", "matched 2, unjudged 2", true},
		{warm, true, "o1 n1 o2 close", "matched 1, missing 1", false},
		{small, true, "o1 n1 o2 o3 o4 n4", "matched 2, overflowed 2", false},
	} {
		r := play(c.limits, c.byID, c.script)
		if got, err := counts(r), r.Verdict(nil, 0); got != c.want || (err == nil) != c.good {
			t.Errorf("%q: got %s, %v; want %s", c.script, got, err, c.want)
		}
	}
	r := play(patient, true, "o1 n1 n1")
	if r.Verdict([]Fault{Doubled}, 2*time.Second) != nil || r.Verdict([]Fault{Doubled}, time.Second/2) == nil {
		t.Errorf("allowed faults and the delay are misjudged: %+v", r)
	}
}

func TestPlantedFaultsAreCountedExactly(t *testing.T) {
	for seed := range uint64(50) {
		random, m, want := rand.New(rand.NewPCG(seed, 0)), NewMatcher(patient), Report{}
		var sides [2][]Message
		for i := range 300 {
			old := Message{ID: fmt.Sprint(i), Content: []byte("same")}
			canary := old
			canary.Side = New
			sides[Old] = append(sides[Old], old)
			switch random.IntN(20) {
			case 0:
				want.Missing++
				continue
			case 1:
				canary.Content = []byte("other")
				want.Different++
				want.Matched--
			case 2:
				sides[New] = append(sides[New], canary)
				want.Doubled++
			case 3:
				sides[New] = append(sides[New], Message{Side: New, ID: fmt.Sprint("x", i)})
				want.Extra++
			}
			sides[New] = append(sides[New], canary)
			want.Matched++
		}
		for len(sides[Old])+len(sides[New]) > 0 {
			if side := random.IntN(2); len(sides[side]) > 0 {
				m.Add(sides[side][0], 0)
				sides[side] = sides[side][1:]
			}
		}
		m.Advance(time.Hour)
		if got := counts(m.Report()); got != counts(want) || len(m.groups)+m.size+m.kept != 0 {
			t.Fatalf("seed %d: got %s, want %s; %d groups and %d bytes are left", seed, got, counts(want), len(m.groups), m.kept)
		}
	}
}

func TestMemoryIsBounded(t *testing.T) {
	m, content := NewMatcher(Limits{Window: time.Hour, Messages: 600}), make([]byte, 64<<10)
	for i := range 1000 {
		m.Add(Message{ID: fmt.Sprint(i), Content: content}, 0)
	}
	if m.size != 600 || len(m.groups) != 600 || m.kept > keptContent {
		t.Errorf("it holds %d messages, %d groups and %d bytes", m.size, len(m.groups), m.kept)
	}
}

func TestDelays(t *testing.T) {
	h := histogram{}
	for ms := range 1000 {
		h.add(time.Duration(ms-600) * time.Millisecond)
	}
	for q, want := range map[float64]time.Duration{0.5: -101 * time.Millisecond, 0.99: 389 * time.Millisecond} {
		if got := h.quantile(q); (got - want).Abs() > want.Abs()/100 {
			t.Errorf("quantile %v is %v, want %v", q, got, want)
		}
	}
}

func TestReader(t *testing.T) {
	r, err := NewReader("json:order.id", []string{"at", "lines.etag", "by.*.at"}, []string{"tenant"})
	if err != nil {
		t.Fatal(err)
	}
	const was = `{"order":{"id":7},"at":1,"total":10.50,"big":9007199254740993,"lines":[{"etag":"a","n":1}],"by":{"ann":{"at":1}}}`
	id, content := r.Read(nats.Header{"tenant": {"a"}}, []byte(was))
	if id != "7" {
		t.Errorf("the id is %q", id)
	}
	for _, c := range []struct {
		from, to, tenant string
		same             bool
	}{
		{`"at":1`, ` "at" : 2`, "a", true}, {`"etag":"a","n":1`, `"n":1.0`, "a", true}, {"10.50", "10.5", "a", true},
		{"10.50", "1.5", "a", false}, {"993", "992", "a", false}, {`"n":1`, `"n":"1"`, "a", false}, {"", "", "b", false},
	} {
		_, other := r.Read(nats.Header{"tenant": {c.tenant}}, []byte(strings.ReplaceAll(was, c.from, c.to)))
		if slices.Equal(content, other) != c.same {
			t.Errorf("%+v: %s and %s", c, content, other)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add("a.*", `{"a":[{"b":1.10}],"c":-0.0}`)
	f.Fuzz(func(t *testing.T, ignore, body string) {
		r, err := NewReader("content", []string{ignore}, nil)
		if err != nil {
			return
		}
		_, once := r.Read(nil, []byte(body))
		if _, twice := r.Read(nil, once); !slices.Equal(once, twice) || len(once) == 0 && body != "" {
			t.Fatalf("%q became %q, and then %q", body, once, twice)
		}
	})
}
