// Package schema holds the rules of subject design, and schemas: files that declare
// subjects with their owners, publishers and subscribers. It does no I/O.
//
// A subject here is a template, in which {name} stands for a part that varies.
package schema

import (
	"fmt"

	"github.com/dotbus/dotbus/internal/auth"
)

// Place is where something was written. The zero Place is live traffic.
type Place struct {
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
}

func (p Place) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Role is what is done with a subject.
type Role uint8

// The roles.
const (
	Publish   Role = iota
	Request        // a publish that expects a service's reply
	Subscribe      // also a mapping's source, a consumer's filter or an allow rule
	Store          // a stream takes it
)

func (r Role) sends() bool { return r == Publish || r == Request }

// Use is one appearance of a subject.
type Use struct {
	Subject string
	Role    Role
	Who     string // the service, user or stream; may be empty
	Owner   string // the team that the subject belongs to; may be empty
	Place   Place
}

// Reader is a consumer of a stream.
type Reader struct {
	Stream, Consumer string
	Who              string // the service that reads through it; may be empty
	Filters          []string
	Place            Place
}

// Rewrite is a subject mapping. Of those in one account, the first that matches applies.
type Rewrite struct {
	Account, Source string
	Place           Place
}

// User is a login and its rights. One whose name is the Who of a Use is held to that use.
type User struct {
	Name        string
	Permissions *auth.Permissions // nil allows everything
	Place       Place
}

// Design is what is known of a subject space, from files or from live traffic.
type Design struct {
	Uses     []Use
	Readers  []Reader
	Rewrites []Rewrite
	Users    []User
}
