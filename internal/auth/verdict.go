package auth

import "fmt"

// Action is the side of a user's permissions that a verdict comes from.
type Action uint8

// The actions.
const (
	Publishing Action = iota
	Subscribing
)

// String returns the action's key in a config file.
func (a Action) String() string {
	if a == Publishing {
		return "publish"
	}
	return "subscribe"
}

// Cause is the kind of reason for a verdict.
type Cause uint8

// The causes.
const (
	Unrestricted Cause = iota // there is no allow list, and no deny rule applies
	AllowRule                 // Rule allows it
	DenyRule                  // Rule denies it
	NotListed                 // the allow list does not cover it
	WrongQueue                // Rule admits only other queue groups
	ReadOnly                  // the user has a subscribe allow list and no publish entry
	RepliesOnly               // the user has allow_responses and no publish allow list
)

// Verdict is a policy's answer, with the reason.
type Verdict struct {
	Rule    string // as configured; empty if no one rule decided
	Allowed bool
	Action  Action
	Cause   Cause
}

// Denied reports whether a deny rule decided. No other grant outweighs one.
func (v Verdict) Denied() bool { return v.Cause == DenyRule }

// String gives the reason in words, for a log line or an error.
func (v Verdict) String() string {
	switch v.Cause {
	case AllowRule:
		return fmt.Sprintf("allowed by the %s allow rule %q", v.Action, v.Rule)
	case DenyRule:
		return fmt.Sprintf("denied by the %s deny rule %q", v.Action, v.Rule)
	case NotListed:
		return fmt.Sprintf("no %s allow rule covers it", v.Action)
	case WrongQueue:
		return fmt.Sprintf("the subscribe allow rule %q is for another queue group", v.Rule)
	case ReadOnly:
		return "the user is read-only: it has a subscribe allow list and no publish entry"
	case RepliesOnly:
		return "the user may only publish answers to requests (allow_responses)"
	default:
		return fmt.Sprintf("no %s rule restricts it", v.Action)
	}
}

// MarshalText makes structured logs show the reason.
func (v Verdict) MarshalText() ([]byte, error) { return []byte(v.String()), nil }
