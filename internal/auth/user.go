// Package auth decides who a client is and what it may do. It does no I/O.
//
// An [Authenticator] turns credentials into an [Identity], whose [Policy]
// judges subjects and names the rule behind each verdict.
package auth

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"
)

// Secret is a password, a token, or a bcrypt hash of one. Formatting, logging
// or encoding it gives a placeholder.
type Secret string

const redacted = "[redacted]"

// Reveal returns the secret itself.
func (s Secret) Reveal() string { return string(s) }

// String returns a placeholder.
func (Secret) String() string { return redacted }

// Format writes a placeholder, whatever the verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, redacted) }

// MarshalText gives JSON, YAML and log/slog a placeholder.
func (Secret) MarshalText() ([]byte, error) { return []byte(redacted), nil }

// ConnectionType is a way to reach the server, named as in a user's
// allowed_connection_types.
type ConnectionType string

// The connection types.
const (
	Standard  ConnectionType = "STANDARD"
	WebSocket ConnectionType = "WEBSOCKET"
	InProcess ConnectionType = "IN_PROCESS"
)

// User is a configured login: a name and password, or an nkey.
type User struct {
	Name     string
	Password Secret // plain, or a bcrypt hash
	NKey     string // a public user key
	Account  string // empty for the default account

	Permissions     *Permissions     // nil allows everything
	ConnectionTypes []ConnectionType // empty allows all
}

// Permissions are a user's rights as configured. [Compile] makes them a [Policy].
type Permissions struct {
	Publish   *Rules // nil if the config has no such entry
	Subscribe *Rules
	Responses *Responses
}

// Patterns returns the subject of every rule. p may be nil.
func (p *Permissions) Patterns() (patterns []string) {
	if p == nil {
		return nil
	}
	for _, rules := range []*Rules{p.Publish, p.Subscribe} {
		if rules != nil {
			for _, rule := range slices.Concat(rules.Allow, rules.Deny) {
				pattern, _, _ := strings.Cut(rule, " ")
				patterns = append(patterns, pattern)
			}
		}
	}
	return patterns
}

// Rules are the patterns of one direction. A subscribe rule may name a queue
// group after a space: "orders.> workers".
type Rules struct {
	Allow []string
	Deny  []string
	// HasAllow tells an allow list that is empty, and so allows nothing, from
	// one that was left out.
	HasAllow bool
}

// Responses lets a user answer the requests that it was sent.
type Responses struct {
	Max     int           // answers to each request; 0 means 1, negative any number
	Expires time.Duration // 0 means two minutes, negative never
}

// Config lists the logins of one listener. With no users and no token,
// everyone is let in.
type Config struct {
	Users []User
	Token Secret // plain, or a bcrypt hash
	// NoAuthUser names the user that a client without credentials becomes.
	NoAuthUser string
	// MapCertificates takes the user's name from its verified certificate.
	MapCertificates bool
	// MappedElsewhere says that another listener does. Users without a password
	// are then meant for certificates, and their name alone lets nobody in.
	MappedElsewhere bool
}
