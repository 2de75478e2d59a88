package compare

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"
)

// Fault is a way in which the new side can be wrong.
type Fault string

// The faults.
const (
	Missing   Fault = "missing"
	Extra     Fault = "extra"
	Different Fault = "different"
	Doubled   Fault = "doubled"
	Reordered Fault = "reordered"
)

// Faults lists them all.
var Faults = []Fault{Missing, Extra, Different, Doubled, Reordered}

const examplesPerFault = 5

// Report is what a comparison found.
type Report struct {
	Old     int64 `json:"old"`
	New     int64 `json:"new"`
	Matched int64 `json:"matched"`

	Missing   int64 `json:"missing"`
	Extra     int64 `json:"extra"`
	Different int64 `json:"different"`
	Doubled   int64 `json:"doubled"`
	Reordered int64 `json:"reordered"`

	// Repeats are second copies that are not the new side's doing: the bridge's, and the old side's.
	Repeats int64 `json:"repeats"`
	// Waiting messages have time left, Unjudged ones came while warming up or after the close,
	// and Overflowed ones were forgotten for want of room.
	Waiting    int64 `json:"waiting"`
	Unjudged   int64 `json:"unjudged"`
	Overflowed int64 `json:"overflowed"`

	// The delay of the new side behind the old, to within 1%. It is negative if the new side is ahead.
	P50 time.Duration `json:"p50_delay_ns"`
	P99 time.Duration `json:"p99_delay_ns"`

	Examples []Example `json:"examples"`
}

// Example is one message that has a fault.
type Example struct {
	Fault   Fault  `json:"fault"`
	Message string `json:"message"`
}

func (r *Report) counter(f Fault) *int64 {
	return [...]*int64{&r.Missing, &r.Extra, &r.Different, &r.Doubled, &r.Reordered}[slices.Index(Faults, f)]
}

// Count returns how many messages have a fault.
func (r Report) Count(f Fault) int64 { return *r.counter(f) }

func (r *Report) note(f Fault, message string) {
	if *r.counter(f)++; r.Count(f) <= examplesPerFault {
		r.Examples = append(r.Examples, Example{f, message})
	}
}

// Verdict returns nil if the new side is good: it has no fault but the allowed ones and, unless maxDelay
// is 0, its p99 delay is within that. A comparison that proves nothing is not good.
func (r Report) Verdict(allowed []Fault, maxDelay time.Duration) error {
	var found []string
	for _, f := range Faults {
		if r.Count(f) > 0 && !slices.Contains(allowed, f) {
			found = append(found, fmt.Sprint(r.Count(f), " ", f))
		}
	}
	switch {
	case r.Overflowed > 0:
		return fmt.Errorf("%d messages were forgotten before their window ended; raise --remember or shorten --window", r.Overflowed)
	case len(found) > 0:
		return errors.New("the sides differ: " + strings.Join(found, ", "))
	case r.Matched == 0:
		return errors.New("no message was seen on both sides")
	case maxDelay > 0 && r.P99 > maxDelay:
		return fmt.Errorf("the p99 delay of %v is over %v", r.P99, maxDelay)
	}
	return nil
}

func clip[T string | []byte](text T) string {
	if len(text) > labelLength {
		return string(text[:labelLength]) + "..."
	}
	return string(text)
}

// difference shows where two contents part, if both were kept.
func difference(was, is []byte) string {
	if was == nil || is == nil {
		return ""
	}
	same := 0
	for same < min(len(was), len(is)) && was[same] == is[same] {
		same++
	}
	from := max(0, same-labelLength/2)
	return fmt.Sprintf(": %s became %s", clip(was[from:]), clip(is[from:]))
}

// A histogram counts durations of either sign in buckets that grow by 1%, so it has a few thousand at most.
type histogram map[int]int64

const bucketGrowth = 1.01

func (h histogram) add(d time.Duration) {
	bucket := math.Round(math.Log1p(math.Abs(float64(d))) / math.Log(bucketGrowth))
	h[int(math.Copysign(bucket, float64(d)))]++
}

func (h histogram) quantile(q float64) time.Duration {
	var total, seen int64
	for _, n := range h {
		total += n
	}
	for _, bucket := range slices.Sorted(maps.Keys(h)) {
		if seen += h[bucket]; float64(seen) >= q*float64(total) {
			size := math.Pow(bucketGrowth, math.Abs(float64(bucket))) - 1
			return time.Duration(math.Copysign(size, float64(bucket))).Round(time.Microsecond)
		}
	}
	return 0
}
