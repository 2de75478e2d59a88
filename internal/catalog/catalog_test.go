package catalog

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

var noQuota = Quota{Streams: -1, Account: -1, Node: -1}

func run(s *State, op Op, st Stream, q Quota) Result {
	return s.Apply((&Command{Op: op, Stream: st, Quota: q}).Encode())
}

func stream(id uint64, account, name string, maxBytes int64, subjects ...string) Stream {
	return Stream{ID: id, Account: account, Config: &jsapi.StreamConfig{Name: name, MaxBytes: maxBytes, Subjects: subjects}}
}

func TestQuotas(t *testing.T) {
	s, q := New(), Quota{Streams: 2, Account: 100, Node: 150}
	grown, shrunk := stream(1, "A", "a", 71), stream(1, "A", "a", 10)
	grown.Version, shrunk.Version = 1, 1
	for i, step := range []struct {
		op   Op
		st   Stream
		want *jsapi.Error
	}{
		{Create, stream(1, "A", "a", 60), nil},
		{Create, stream(2, "A", "b", 41), jsapi.ErrInsufficientStorage},
		{Create, stream(2, "A", "b", 30), nil},
		{Create, stream(3, "A", "c", 0), jsapi.ErrMaxStreams},
		{Create, stream(3, "B", "a", 61), jsapi.ErrInsufficientStorage},
		{Update, grown, jsapi.ErrInsufficientStorage},
		{Update, shrunk, nil},
		{Create, stream(3, "B", "a", 100), nil},
		{Delete, Stream{ID: 2}, nil},
		{Create, stream(2, "A", "b", 0), jsapi.ErrStreamCreate},
	} {
		if got := run(s, step.op, step.st, q).Err; (got == nil) != (step.want == nil) || got != nil && !errors.Is(got, step.want) {
			t.Fatalf("step %d: got %v, want %v", i, got, step.want)
		}
	}
	if r := run(s, Update, grown, q); !r.Conflict {
		t.Errorf("an update checked against an old version gave %+v", r)
	}
	if a, node := s.Reserved("A"), s.ReservedOn(""); a != (Bytes{10}) || node != (Bytes{110}) {
		t.Errorf("reserved %v in the account and %v on the node", a, node)
	}
}

func TestHoldsOutliveAChangeOfSubjects(t *testing.T) {
	s := New()
	run(s, Create, stream(1, "A", "a", 0, "old.>"), noQuota)
	next := stream(1, "A", "a", 0, "old.x", "in.*")
	next.Version, next.Config.SubjectTransform = 1, &jsapi.SubjectTransform{Source: "in.*", Destination: "out.$1"}
	if got := run(s, Update, next, noQuota).Stream.Holds; !slices.Equal(got, []string{"old.>", "out.*"}) {
		t.Errorf("holds %q", got)
	}
}

// Overlap and listings agree with comparing every pair, and a catalog restored
// from its incremental checkpoints equals the original.
func TestAgainstModel(t *testing.T) {
	pattern := rapid.Custom(func(t *rapid.T) string {
		tokens := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "b", "c", "*"}), 0, 3).Draw(t, "tokens")
		return strings.Join(append(tokens, rapid.SampledFrom([]string{"a", "b", "*", ">"}).Draw(t, "last")), ".")
	})
	rapid.Check(t, func(t *rapid.T) {
		s, model, disk := New(), map[string]string{}, map[string][]byte{}
		for id := range uint64(30) {
			name, p := rapid.SampledFrom([]string{"v", "w", "x", "y", "z"}).Draw(t, "name"), pattern.Draw(t, "pattern")
			var takers []string
			for _, other := range slices.Sorted(maps.Keys(model)) {
				if subject.Overlaps(model[other], p) {
					takers = append(takers, other)
				}
			}
			if got := s.Names("A", p); !slices.Equal(got, takers) {
				t.Fatalf("%s is taken by %q, want %q", p, got, takers)
			}
			op, st := Create, stream(id, "A", name, 5, p)
			if have := s.Stream("A", name); have != nil {
				op, st.ID, st.Version = rapid.SampledFrom([]Op{Update, Delete}).Draw(t, "op"), have.ID, have.Version
			}
			clash := op != Delete && slices.ContainsFunc(takers, func(n string) bool { return n != name })
			if r := run(s, op, st, noQuota); (r.Err != nil) != clash {
				t.Fatalf("%s %s on %s among %v: %v", op, name, p, model, r.Err)
			}
			if op == Delete {
				delete(model, name)
			} else if !clash {
				model[name] = p
			}
			s.Changed(false, func(key string, data []byte) { disk[key] = data })
		}
		restored := New()
		for key, data := range disk {
			if err := restored.Restore(key, data); err != nil {
				t.Fatal(err)
			}
		}
		if !reflect.DeepEqual(restored.streams, s.streams) || !slices.Equal(restored.Tombstones(), s.Tombstones()) || restored.Reserved("A") != s.Reserved("A") {
			t.Fatalf("restored %v, want %v", restored.streams, s.streams)
		}
	})
}
