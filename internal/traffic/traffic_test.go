package traffic

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/subject"
)

func publish(m *Meter, now time.Duration, o Outcome, n int, subj func(i int) string) {
	m.Begin(now)
	for i := range n {
		if lane := Other.With(o); !m.Count(lane, 10) {
			m.Look(lane, []byte(subj(i)), 10, false)
		}
	}
	m.End()
}

func totals(t *Table, now time.Duration) (byShape map[string]int64, all int64) {
	byShape = map[string]int64{}
	for _, f := range t.Flows(now) {
		byShape[f.Shape] += f.Msgs
		all += f.Msgs
	}
	return byShape, all
}

func TestFolding(t *testing.T) {
	for subj, want := range map[string]string{
		"orders.v2.us-east-1.created":    "orders.v2.us-east-1.created",
		"tenant-7.orders.123.created":    "{id}.orders.{id}.created",
		"a." + strings.Repeat("x", 100):  "a.{id}",
		"a.{any}":                        "a.{id}",
		"_INBOX_me.abc.1":                "_INBOX.>",
		"$KV.users.ann.mail":             "$KV.users.>",
		"$JS.ACK.S.C.1.2.3.4.5":          "$JS.ACK.>",
		strings.Repeat("a.", 1000) + "a": strings.Repeat("a.", maxTokens) + ">",
	} {
		if got := string(new(Folder).Append(nil, subj)); got != want {
			t.Errorf("%.40s: got %s, want %s", subj, got, want)
		}
	}
}

// Permissions are judged on a shape's pattern, so it must cover the subject.
func FuzzShapeCoversSubject(f *testing.F) {
	for _, seed := range []string{"a.1.b", "$KV.a.b", "$JS.API.A.B.C", "{any}.{id}", "a..b", "$O.a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, subj string) {
		shape := string(new(Folder).Append(nil, subj))
		if subject.ValidLiteral(subj) && !IsInbox(subj) && !subject.Match(Pattern(shape), subj) {
			t.Errorf("%q has the shape %q", subj, shape)
		}
	})
}

func TestAQuietPublisherIsCountedExactly(t *testing.T) {
	var table Table
	m := table.NewMeter(Publisher{})
	publish(m, 0, Heard, 1_000_000, func(int) string { return "flood" })
	for second := range 20 {
		now := time.Duration(second) * time.Second
		if second > 0 && second%5 == 0 {
			table.Age(now)
		}
		publish(m, now+time.Second, Heard, 200, func(i int) string { return []string{"a", "b"}[i%2] })
	}
	for _, f := range table.Flows(20 * time.Second) {
		want := Flow{Shape: f.Shape, Example: f.Shape, Msgs: 2000, Bytes: 20_000, Rate: 100, ByteRate: 1000}
		if f.Shape == "flood" {
			want = Flow{Shape: f.Shape, Example: f.Shape, Msgs: 1_000_000, Bytes: 10_000_000, Idle: 20 * time.Second}
		}
		if f != want {
			t.Errorf("got %+v, want %+v", f, want)
		}
	}
	if table.Age(memory + 10*time.Second); len(table.Flows(memory)) != 2 {
		t.Errorf("only the flood should be forgotten: %+v", table.Flows(memory))
	}
}

// Reads may end anywhere, seconds may pass, and the caller may know of a kinship or not.
func TestRareMessagesInFloodsAreCountedExactly(t *testing.T) {
	type sum struct {
		shape   string
		outcome Outcome
	}
	for seed := range uint64(20) {
		var (
			table     Table
			now       time.Duration
			looked    string
			random    = rand.New(rand.NewPCG(seed, 0))
			m         = table.NewMeter(Publisher{})
			want, got = map[sum][2]int64{}, map[sum][2]int64{}
		)
		for i := range 20_000 {
			if random.IntN(10) == 0 {
				m.End()
				now, looked = now+time.Duration(random.IntN(int(seed)+1))*100*time.Microsecond, ""
				m.Begin(now)
			}
			subj, o, size := []string{"flood.a", "flood.b"}[i/3%2], Unheard, random.IntN(100)
			if i%250 == 0 {
				subj, o = fmt.Sprintf("rare.%c", 'a'+random.IntN(26)), Outcome(random.IntN(int(outcomes)))
			}
			lane := []Lane{Other, Repeated}[random.IntN(2)].With(o)
			if subj == looked && random.IntN(4) > 0 {
				lane = Same.With(o)
			}
			if !m.Count(lane, size) {
				m.Look(lane, []byte(subj), size, false)
				looked = subj
			}
			had := want[sum{subj, o}]
			want[sum{subj, o}] = [2]int64{had[0] + 1, had[1] + int64(size)}
		}
		m.End()
		for _, f := range table.Flows(now) {
			got[sum{f.Shape, f.Outcome}] = [2]int64{f.Msgs, f.Bytes}
		}
		if !maps.Equal(got, want) {
			t.Errorf("seed %d: got %v, want %v", seed, got, want)
		}
	}
}

func TestAFloodIsSplitFairly(t *testing.T) {
	const n = 10_000_000
	var table Table
	publish(table.NewMeter(Publisher{}), 0, Heard, n, func(i int) string {
		return fmt.Sprint([]string{"a.", "a.", "a.", "b."}[i%4], i)
	})
	// The error allowed is more than ten standard deviations.
	if byShape, all := totals(&table, 0); all != n || math.Abs(float64(byShape["b.{id}"])/n-0.25) > 0.05 {
		t.Errorf("got %v", byShape)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var table Table
	random := rand.New(rand.NewPCG(1, 2))
	word := func() string { return string([]byte{'a' + byte(random.IntN(10)), 'a' + byte(random.IntN(10))}) }
	junk := func(int) string { return fmt.Sprint(word(), ".", word(), ".", word(), ".", word()) }
	for i := range 500 {
		publish(table.NewMeter(Publisher{Name: fmt.Sprint("pod-", i)}), 0, Denied, 200, junk)
	}
	publish(table.NewMeter(Publisher{}), 0, Heard, 1, func(int) string { return "aa.bb.cc.dd" })
	byShape, all := totals(&table, 0)
	if all != 100_001 || len(table.denied.flows) > maxFlows+1 || table.denied.folder.nodes > maxNodes || byShape["aa.bb.cc.dd"] == 0 {
		t.Errorf("%d messages in %d flows and %d nodes", all, len(table.denied.flows), table.denied.folder.nodes)
	}
	if table.Age(2 * shortMemory); len(table.Flows(0)) != 1 || table.denied.folder.nodes != 0 {
		t.Errorf("a full table keeps %d flows that have ended", len(table.Flows(0))-1)
	}
}
