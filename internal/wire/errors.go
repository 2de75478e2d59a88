//nolint:errname // these are protocol texts first, and are named as the protocol names them
package wire

import "strconv"

// Violation is the text of an -ERR line. Clients tell errors apart by these texts,
// and some close for good on one they do not know, so no others are sent.
type Violation string

func (v Violation) Error() string { return string(v) }

// Violations after which the server closes the connection.
const (
	UnknownOperation       Violation = "Unknown Protocol Operation"
	ControlLineTooLong     Violation = "maximum control line exceeded"
	PayloadTooLarge        Violation = "Maximum Payload Violation"
	StaleConnection        Violation = "Stale Connection"
	TooManyConnections     Violation = "maximum connections exceeded"
	TooManyInAccount       Violation = "maximum account active connections exceeded"
	AuthorizationViolation Violation = "Authorization Violation"
	AuthenticationTimeout  Violation = "Authentication Timeout"
	InvalidProtocol        Violation = "invalid client protocol"
	NoRespondersNeedHeader Violation = "no responders requires headers support"
	TLSRequired            Violation = "Secure Connection - TLS Required"
)

// Violations that leave the connection open.
const (
	InvalidSubject       Violation = "Invalid Subject"
	TooManySubscriptions Violation = "maximum subscriptions exceeded"
)

// PublishDenied refuses a message. The reason may be empty.
func PublishDenied(subject []byte, reason string) Violation {
	if reason != "" {
		reason = ", " + reason
	}
	return Violation("Permissions Violation for Publish to " + strconv.Quote(string(subject)) + reason)
}

// ReplyDenied refuses a message for its reply subject.
func ReplyDenied(reply []byte) Violation {
	return Violation("Permissions Violation for Publish with Reply of " + strconv.Quote(string(reply)))
}

// SubscribeDenied refuses a subscription. The queue may be empty.
func SubscribeDenied(subject, queue string) Violation {
	text := "Permissions Violation for Subscription to " + strconv.Quote(subject)
	if queue != "" {
		text += " using queue " + strconv.Quote(queue)
	}
	return Violation(text)
}

// SubscriptionRevoked ends a subscription that is no longer permitted.
func SubscriptionRevoked(subject, queue, sid string) Violation {
	return SubscribeDenied(subject, queue) + Violation(" (sid "+strconv.Quote(sid)+")")
}
