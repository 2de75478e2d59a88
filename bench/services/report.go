package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/dotbus/dotbus/bench/chart"
)

// A result is all the runs on one broker.
type result struct {
	broker string
	runs   []figures
}

// A row is one figure of the report; less is better.
type row struct {
	name    string
	of      func(figures) time.Duration
	charted bool
	goals   map[string]float64 // how many times better than each broker dotbus must be
}

var rows = []row{
	{"RPC p50, steady", func(f figures) time.Duration { return f.steadyCalls.p50 }, false, nil},
	{"RPC p99, steady", func(f figures) time.Duration { return f.steadyCalls.p99 }, true, nil},
	{"RPC p50 in the burst", func(f figures) time.Duration { return f.burstCalls.p50 }, true, nil},
	{"RPC p99 in the burst", func(f figures) time.Duration { return f.burstCalls.p99 }, true, map[string]float64{rabbitMQ: 7.5}},
	{"Event p99 in the burst", func(f figures) time.Duration { return f.burstEvents.p99 }, true, nil},
	{"Task p99 in the burst", func(f figures) time.Duration { return f.burstTasks.p99 }, true, nil},
	{"Clearing the backlog", func(f figures) time.Duration { return f.drain }, true, map[string]float64{rabbitMQ: 5, natsServer: 2}},
}

func (w row) median(r result) time.Duration {
	var all []time.Duration
	for _, f := range r.runs {
		all = append(all, w.of(f))
	}
	slices.Sort(all)
	return all[len(all)/2]
}

func brief(d time.Duration) string {
	if d >= 999500*time.Microsecond {
		return fmt.Sprintf("%.3g s", d.Seconds())
	}
	return fmt.Sprintf("%.3g ms", d.Seconds()*1e3)
}

// printTable compares the last result with the others, and returns the goals that it misses.
func printTable(results []result) (short []string) {
	ours, others := results[len(results)-1], results[:len(results)-1]
	fmt.Printf("%-24s", "")
	for _, r := range results {
		fmt.Printf("%13s", r.broker)
	}
	fmt.Println("   times better than each (goal)")
	for _, w := range rows {
		fmt.Printf("%-24s", w.name)
		for _, r := range results {
			fmt.Printf("%13s", brief(w.median(r)))
		}
		for _, r := range others {
			ratio, goal := float64(w.median(r))/float64(w.median(ours)), w.goals[r.broker]
			note := ""
			if goal > 0 {
				note = fmt.Sprintf("(%gx)", goal)
			}
			fmt.Printf("%9.2fx %-6s", ratio, note)
			if ratio < goal {
				short = append(short, fmt.Sprintf("%s, %.2fx %s", w.name, ratio, r.broker))
			}
		}
		fmt.Println()
	}
	return short
}

func draw(results []result) chart.Chart {
	c := chart.Chart{
		Title: "Fifty services on task queues, events and RPC",
		Notes: []string{
			fmt.Sprintf("Shorter is better. Each second: %d calls, %d tasks and %d events; the burst has %g times the tasks and events.",
				callRate, taskRate, eventRate, *burst),
			fmt.Sprintf("The backlog is %d tasks. RabbitMQ and dotbus sync a task before they confirm it; nats-server does not.", *backlog),
		},
	}
	for _, w := range rows {
		if !w.charted {
			continue
		}
		p := chart.Panel{Title: w.name}
		for _, r := range results {
			d := w.median(r)
			p.Bars = append(p.Bars, chart.Bar{Label: r.broker, Value: d.Seconds(), Text: brief(d), Tone: chart.Muted})
		}
		p.Bars[len(p.Bars)-1].Tone = chart.Strong
		c.Panels = append(c.Panels, p)
	}
	return c
}
