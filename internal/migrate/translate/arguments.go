package translate

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dotbus/dotbus/internal/migrate/definitions"
)

// arguments are an item's own, and its policies'. Reading one removes it, so that those which no
// rule reads are left to be mentioned.
type arguments struct {
	notes
	t      *translator
	of     string
	at     definitions.Place
	values map[string]setting
}

type setting struct {
	value any
	at    definitions.Place
}

func (t *translator) argumentsOf(at definitions.Place, of string, table definitions.Table) arguments {
	a := arguments{t: t, of: of, at: at, values: map[string]setting{}}
	for key, value := range table {
		if value != nil {
			a.values[key] = setting{value, at}
		}
	}
	return a
}

func (a *arguments) take(key string) (setting, bool) {
	s, set := a.values[key]
	delete(a.values, key)
	return s, set
}

// has removes the keys, and reports whether any was set.
func (a *arguments) has(keys ...string) (found bool) {
	for _, key := range keys {
		_, set := a.take(key)
		found = found || set
	}
	return found
}

func (a *arguments) text(key string) (string, bool) {
	s, set := a.take(key)
	text, ok := s.value.(string)
	if set && !ok {
		a.t.fail(s.at, "%s: %s must be a string", a.of, key)
	}
	return text, ok
}

func asInteger(value any) (int64, error) {
	if f, ok := value.(float64); ok {
		value = strconv.FormatFloat(f, 'f', -1, 64)
	}
	return strconv.ParseInt(strings.TrimSpace(fmt.Sprint(value)), 10, 64)
}

func (a *arguments) integer(key string) (int64, bool) {
	s, set := a.take(key)
	n, err := asInteger(s.value)
	if set && err != nil {
		a.t.fail(s.at, "%s: %s must be a whole number", a.of, key)
	}
	return n, err == nil
}

func (a *arguments) count(key string) (int64, bool) {
	at := a.values[key].at
	n, set := a.integer(key)
	if n < 0 {
		a.t.fail(at, "%s: %s cannot be negative", a.of, key)
	}
	return max(n, 0), set
}

func (a *arguments) milliseconds(key string) (time.Duration, bool) {
	n, set := a.count(key)
	return times(n, time.Millisecond), set
}

func times(n int64, unit time.Duration) time.Duration {
	return time.Duration(min(n, math.MaxInt64/int64(unit))) * unit
}

const day = 24 * time.Hour

var ageUnits = map[string]time.Duration{"Y": 365 * day, "M": 30 * day, "D": day, "h": time.Hour, "m": time.Minute, "s": time.Second}

func (a *arguments) age(key string) time.Duration {
	at := a.values[key].at
	text, set := a.text(key)
	if !set {
		return 0
	}
	digits := strings.TrimRight(text, "YMDhms")
	n, err := strconv.ParseUint(digits, 10, 63)
	unit, known := ageUnits[text[len(digits):]]
	if err != nil || !known {
		a.t.fail(at, "%s: %s must be a number and one of Y, M, D, h, m and s", a.of, key)
		return 0
	}
	return times(int64(n), unit)
}

func (a *arguments) mentionTheRest() {
	if a.has("x-federation-upstream", "x-federation-upstream-set") {
		a.untranslatable("It is federated. " + noFederation)
	}
	if len(a.values) > 0 {
		a.untranslatable("Left out, as unknown or of no effect on this type: %s. If a plugin acts on it, do that in the service.", strings.Join(slices.Sorted(maps.Keys(a.values)), ", "))
	}
}
