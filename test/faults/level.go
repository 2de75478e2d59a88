package main

import "slices"

// levelling compares the middle third of evenly spaced readings with the last
// third; the first is the warm-up. A resource has levelled off if its median
// rose by no more than a twentieth plus slack, which is the size of the steps
// that it takes anyway. Medians, because heaps and journals rise and fall like
// a saw.
func levelling(readings []float64, slack float64) (middle, last float64, level bool) {
	third := len(readings) / 3
	rest := readings[len(readings)-2*third:]
	middle, last = median(rest[:third]), median(rest[third:])
	return middle, last, last <= middle*1.05+slack
}

func median[T ~int64 | ~float64](values []T) T {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}
