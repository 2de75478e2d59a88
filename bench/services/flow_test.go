package main

import (
	"errors"
	"slices"
	"testing"
	"time"
)

func TestTallyFindsEveryFault(t *testing.T) {
	other := &flow{name: "other"}
	for name, c := range map[string]struct {
		deliver func(*flow) [][]byte
		missing int
		wrong   bool
	}{
		"all":          {func(f *flow) [][]byte { return [][]byte{f.payload(1), f.payload(0)} }, 0, false},
		"one lost":     {func(f *flow) [][]byte { return [][]byte{f.payload(1)} }, 1, false},
		"one twice":    {func(f *flow) [][]byte { return [][]byte{f.payload(0), f.payload(0)} }, 1, true},
		"another flow": {func(*flow) [][]byte { return [][]byte{other.payload(0)} }, 2, true},
		"never sent":   {func(f *flow) [][]byte { return [][]byte{f.payload(2)} }, 2, true},
		"empty":        {func(*flow) [][]byte { return [][]byte{nil} }, 2, true},
	} {
		f := &flow{name: "flow", due: make(schedule, 2)}
		handle := f.expect()
		for _, payload := range c.deliver(f) {
			handle(payload)
		}
		if missing, err := tally([]*flow{f}); missing != c.missing || (err != nil) != c.wrong {
			t.Errorf("%s: %d missing, error %v", name, missing, err)
		}
	}
}

func TestDelayCountsFromWhenAMessageWasDue(t *testing.T) {
	start := time.Now()
	f := &flow{due: schedule{1, 2, 3, 4}}
	f.receipts = []*receipts{{at: slices.Repeat([]time.Time{start.Add(10)}, 4)}}
	if got := delays([]*flow{f}, start, 2, 4); !slices.Equal(got, []time.Duration{8, 7}) {
		t.Errorf("got %v", got)
	}
}

func TestARefusedTaskFailsTheRun(t *testing.T) {
	refused := errors.New("refused")
	f := &flow{due: make(schedule, 3*window), send: func([]byte) (func() error, error) {
		return func() error { return refused }, nil
	}}
	if err := f.play(time.Now()); !errors.Is(err, refused) {
		t.Errorf("got %v", err)
	}
}

func TestScheduleKeepsItsRates(t *testing.T) {
	s := newSchedule(1, phase{10 * time.Second, 1000}, phase{time.Second, 20_000})
	steady, _ := slices.BinarySearch(s, 10*time.Second)
	if burst := len(s) - steady; !slices.IsSorted(s) || steady < 9500 || steady > 10_500 || burst < 19_000 || burst > 21_000 {
		t.Errorf("%d steady and %d in the burst", steady, burst)
	}
}
