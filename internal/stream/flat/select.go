package flat

import "math/rand/v2"

// Partition reorders distinct items so that the first n are the smallest, in no
// particular order. It takes linear time, where sorting would not.
func Partition[T any](items []T, n int, compare func(a, b T) int) {
	for 0 < n && n < len(items) {
		last, i := len(items)-1, rand.IntN(len(items))
		items[i], items[last] = items[last], items[i]
		below := 0
		for i := range items[:last] {
			if compare(items[i], items[last]) < 0 {
				items[i], items[below] = items[below], items[i]
				below++
			}
		}
		items[below], items[last] = items[last], items[below]
		if n <= below {
			items = items[:below]
		} else {
			items, n = items[below+1:], n-below-1
		}
	}
}
