package catalog

import (
	"fmt"
	"slices"
	"testing"

	"github.com/dotbus/dotbus/internal/jsapi"
)

func siteOf(runs ...uint64) *Site {
	site := &Site{Cluster: "c"}
	for i, run := range runs {
		site.Nodes = append(site.Nodes, Node{Name: fmt.Sprint("n", i+1), Run: run, Limit: 100})
	}
	return site
}

func create(s *State, site *Site, id uint64, replicas int, maxBytes int64) Result {
	st := stream(id, "A", fmt.Sprint("s", id), maxBytes)
	st.Config.Replicas = replicas
	return s.Apply((&Command{Op: Create, Stream: st, Quota: noQuota, Site: site}).Encode())
}

func TestReplicasAndFoundersAreSpread(t *testing.T) {
	s, site := New(), siteOf(1, 2, 3, 4, 5)
	founded := map[uint64]int{}
	for id := range uint64(50) {
		founded[create(s, site, id+2, 3, 0).Stream.Founder]++
	}
	for _, n := range site.Nodes {
		if got := s.loads[n.Name].replicas; got != 30 || founded[n.Run] < 9 || founded[n.Run] > 11 {
			t.Errorf("%s has %d replicas and founded %d groups", n.Name, got, founded[n.Run])
		}
	}
}

func TestPlacementNeedsRoomAndAQuorum(t *testing.T) {
	s := New()
	if r := create(s, siteOf(0, 2, 3), 2, 3, 60); r.Err != nil || len(r.Stream.Nodes) != 3 || r.Stream.Founder == 0 {
		t.Errorf("with one node of three down: %+v, %v", r.Stream, r.Err)
	}
	for why, r := range map[string]Result{
		"two nodes are down": create(s, siteOf(0, 0, 3), 3, 3, 0),
		"no node has room":   create(s, siteOf(1, 2, 3), 3, 1, 41),
	} {
		if r.Err == nil || !r.Err.Is(jsapi.ErrNoPlacement) {
			t.Errorf("%s, and the result is %v", why, r.Err)
		}
	}
}

func TestMoveAndRevert(t *testing.T) {
	s, site := New(), siteOf(1, 2, 3, 4)
	create(s, site, 2, 3, 10)
	for i, step := range []struct {
		command Command
		want    []string
		err     *jsapi.Error
	}{
		{Command{Op: Revert}, []string{"n1", "n2", "n3"}, jsapi.ErrNoMove},
		{Command{Op: Move, Site: site, Avoid: "n2"}, []string{"n1", "n3", "n4"}, nil},
		{Command{Op: Revert}, []string{"n1", "n2", "n3"}, nil},
		{Command{Op: Move, Site: siteOf(1, 2, 3), Avoid: "n3"}, []string{"n1", "n2", "n3"}, jsapi.ErrNoPlacement},
		{Command{Op: Move, Site: siteOf(1, 2, 3), Avoid: "n3", Short: true}, []string{"n1", "n2"}, nil},
		{Command{Op: Move, Site: siteOf(1, 2, 0, 4), Short: true}, []string{"n1", "n2", "n4"}, nil},
	} {
		step.command.Stream.ID = 2
		err := s.Apply(step.command.Encode()).Err
		if got := s.ByID(2).Nodes; !slices.Equal(got, step.want) || (err == nil) != (step.err == nil) || err != nil && !err.Is(step.err) {
			t.Fatalf("step %d left it on %v, with %v", i, got, err)
		}
	}
	if s.ReservedOn("n3") != (Bytes{}) || s.ReservedOn("n4") == (Bytes{}) {
		t.Error("the reservation did not move with the stream")
	}
}

func TestOnlyOneFoundingStarts(t *testing.T) {
	s := New()
	create(s, siteOf(1, 2, 3), 2, 3, 0)
	for i, step := range []struct {
		op             Op
		epoch, founder uint64
		refused        bool
	}{{Refound, 1, 7, false}, {Refound, 1, 8, true}, {Start, 0, 0, true}, {Start, 1, 0, false}, {Refound, 2, 8, true}} {
		c := Command{Op: step.op, Stream: Stream{ID: 2, Epoch: step.epoch, Founder: step.founder}}
		if r := s.Apply(c.Encode()); r.Conflict != step.refused {
			t.Fatalf("step %d: %+v", i, r)
		}
	}
	if st := s.ByID(2); st.Unstarted || st.Epoch != 1 || st.Founder != 7 || st.Version != 1 {
		t.Errorf("the entry is %+v", st)
	}
}
