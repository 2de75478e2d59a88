package jsapi

import (
	"bytes"
	"encoding/json"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// verdict keeps the first refusal among a list of rules, so that the rules
// read as a table in their order of precedence.
type verdict struct {
	err      *Error
	pedantic bool
}

func (v *verdict) refuse(when bool, err *Error) {
	if when && v.err == nil {
		v.err = err
	}
}

func (v *verdict) refusef(when bool, kind *Error, format string, args ...any) {
	if when && v.err == nil {
		v.err = kind.Withf(format, args...)
	}
}

// adjust sets a field to something that the request did not ask for, which a pedantic request forbids.
func adjust[T comparable](v *verdict, field *T, to T, why string) {
	v.refusef(v.pedantic && *field != to, ErrPedantic, "%s", why)
	*field = to
}

// limitOff spells a limit that is off as -1.
func limitOff[N int | int32 | int64](v *verdict, limit *N, name string) {
	if *limit == 0 {
		*limit = -1
	} else if *limit < 0 {
		adjust(v, limit, -1, name+" must be set to -1")
	}
}

// fitsToken reports whether name can stand as one literal token of an API subject.
func fitsToken(name string) bool {
	return name != "" && utf8.ValidString(name) && !strings.ContainsFunc(name, func(r rune) bool {
		return r == '.' || r == '*' || r == '>' || r == ' ' || unicode.IsControl(r)
	})
}

func hasPathSeparator(name string) bool { return strings.ContainsAny(name, `/\`) }

// CheckStreamName refuses a name that no stream may have.
func CheckStreamName(name string) *Error {
	var v verdict
	v.refuse(hasPathSeparator(name), ErrStreamNamePath)
	v.refusef(!fitsToken(name), ErrStreamConfig, "stream name is required and can not contain '.', '*', '>' or white space")
	v.refusef(len(name) > MaxNameLen, ErrStreamConfig, "stream name is too long, maximum allowed is %d", MaxNameLen)
	return v.err
}

// CheckConsumerName refuses a name that no consumer may have.
func CheckConsumerName(name string) *Error {
	var v verdict
	v.refuse(hasPathSeparator(name), ErrConsumerNamePath)
	v.refuse(!fitsToken(name), ErrConsumerName)
	v.refusef(len(name) > MaxNameLen, ErrConsumerNameTooLong, "%d", MaxNameLen)
	return v.err
}

// CheckTime refuses a time, which may be nil, that could not be written back. The JSON
// decoder takes more than the encoder gives: an offset of 24 hours, or one that
// carries the year in UTC past 9999.
func CheckTime(field string, t *time.Time) *Error {
	if t == nil {
		return nil
	}
	for _, form := range []time.Time{*t, t.UTC()} {
		if _, err := form.MarshalText(); err != nil {
			return ErrBadRequest.Withf(": %s needs a year from 0 to 9999 in UTC, and an offset below 24 hours", field)
		}
	}
	return nil
}

// findPair returns the first two items, in order, for which clash holds.
func findPair[T any](items []T, clash func(a, b T) bool) (a, b T, found bool) {
	for i, first := range items {
		for _, second := range items[i+1:] {
			if clash(first, second) {
				return first, second, true
			}
		}
	}
	return a, b, false
}

// sameJSON compares settings as the API shows them, where an empty list equals none.
func sameJSON[T any](a, b T) bool {
	x, errA := json.Marshal(a)
	y, errB := json.Marshal(b)
	return errA == nil && errB == nil && bytes.Equal(x, y)
}
