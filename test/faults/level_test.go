package main

import "testing"

func TestLevelling(t *testing.T) {
	const rounds, slack = 90, 4
	saw := func(round int) float64 { return float64(round % 5 * 10) }
	for name, c := range map[string]struct {
		reading func(round int) float64
		level   bool
	}{
		"flat":                   {func(int) float64 { return 40 }, true},
		"warms up":               {func(r int) float64 { return float64(10 * min(r, 25)) }, true},
		"saw":                    {func(r int) float64 { return 40 + saw(r) }, true},
		"a spike at the end":     {func(r int) float64 { return float64(40 + 1000*(r/88)) }, true},
		"one step within slack":  {func(r int) float64 { return float64(10 + slack*(r/60)) }, true},
		"falls":                  {func(r int) float64 { return float64(200 - r) }, true},
		"leaks one a round":      {func(r int) float64 { return float64(40 + r) }, false},
		"leaks one in four":      {func(r int) float64 { return float64(40 + r/4) }, false},
		"leaks under a saw":      {func(r int) float64 { return 40 + saw(r) + float64(r)/2 }, false},
		"starts to leak late on": {func(r int) float64 { return float64(40 + max(0, r-60)) }, false},
	} {
		var readings []float64
		for round := range rounds {
			readings = append(readings, c.reading(round))
		}
		if middle, last, level := levelling(readings, slack); level != c.level {
			t.Errorf("%s: from %v to %v, level is %v", name, middle, last, level)
		}
	}
}
