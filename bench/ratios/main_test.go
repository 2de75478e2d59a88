package main

import (
	"reflect"
	"strings"
	"testing"

	"github.com/dotbus/dotbus/bench/chart"
)

func TestSeveralRuns(t *testing.T) {
	const runs = `workload                     unit         server        peer   ratio   goal  server CPU ns/op (peer)
core/pubsub-16               msg/s     8550000.0   1630000.0   5.25x   4.0x  98 (590)
data/object-put              MiB/s         388.0       710.0   0.55x   1.0x
cluster/idle-2k-streams      % CPU           1.2         9.2   7.67x   <=10
core/churn                   failed: server: <nil>; peer: EOF
core/headers                 msg/s     4010000.0         NaN       -   4.0x
2 of 5 at goal; short: object-put 0.55x, churn failed

core/pubsub-16               msg/s     8550000.0   1630000.0   9.00x   4.0x
core/pubsub-16               msg/s     8550000.0   1630000.0   5.00x   4.0x
`
	want := []chart.Panel{
		{Title: "core", Bars: []chart.Bar{{Label: "pubsub-16", Value: 5.25, Text: "5.25x", Goal: 4, Tone: chart.Strong}}},
		{Title: "data", Bars: []chart.Bar{{Label: "object-put", Value: 0.55, Text: "0.55x", Goal: 1, Tone: chart.Short}}},
	}
	for _, text := range []string{runs, strings.ReplaceAll(runs, "\n", "\r\n")} {
		if got := panelsOf(text); !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
