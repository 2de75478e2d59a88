// Command ratios reads saved output of the benchmark on standard input, and
// writes a chart of how many times better than the peer each row is.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"

	"github.com/dotbus/dotbus/bench/chart"
)

// rowPattern matches a row whose goal is a ratio: its group, name, ratio and goal.
var rowPattern = regexp.MustCompile(`(?m)^(\w+)/(\S+) .* (\d+\.\d+)x +(\d+\.\d+)x`)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
}

func run() error {
	if len(os.Args) > 1 {
		return errors.New("usage: ratios <RUNS >CHART.svg")
	}
	runs, err := io.ReadAll(os.Stdin)
	if err != nil {
		return err
	}
	panels := panelsOf(string(runs))
	if len(panels) == 0 {
		return errors.New("the input has no row with a ratio: give it the output of bench/run, without --alone")
	}
	_, err = fmt.Print(chart.Chart{
		Title:  "dotbus, times better than nats-server",
		Notes:  []string{"Bars start at 1x, on a logarithmic scale. A tick marks the row's goal, and an amber bar is short of it."},
		Panels: panels,
		Ratios: true,
	}.SVG())
	return err
}

// panelsOf makes a panel of each group. A row that was run several times gets
// its median ratio, or the lower of the middle two.
func panelsOf(runs string) (panels []chart.Panel) {
	rows := rowPattern.FindAllStringSubmatch(runs, -1)
	ratios := map[string][]float64{}
	for _, row := range rows {
		ratio, _ := strconv.ParseFloat(row[3], 64)
		ratios[row[2]] = append(ratios[row[2]], max(ratio, 0.01))
	}
	for _, row := range rows {
		group, name := row[1], row[2]
		all := slices.Sorted(slices.Values(ratios[name]))
		if len(all) == 0 {
			continue
		}
		delete(ratios, name)
		bar := chart.Bar{Label: name, Value: all[(len(all)-1)/2], Tone: chart.Strong}
		bar.Text = fmt.Sprintf("%.2fx", bar.Value)
		if bar.Goal, _ = strconv.ParseFloat(row[4], 64); bar.Value < bar.Goal {
			bar.Tone = chart.Short
		}
		i := slices.IndexFunc(panels, func(p chart.Panel) bool { return p.Title == group })
		if i < 0 {
			i, panels = len(panels), append(panels, chart.Panel{Title: group})
		}
		panels[i].Bars = append(panels[i].Bars, bar)
	}
	return panels
}
