package access

import (
	"github.com/dotbus/dotbus/internal/auth"
	"github.com/dotbus/dotbus/internal/jsapi"
)

// Asker notes who asks for deliveries from a stream that holds those subjects. after is
// as for [Caller.Reader]. It is nil for a caller who has neither a name nor rules.
func (c Caller) Asker(after int, holds []string) *jsapi.Asker {
	if c.User == "" && c.Policy == nil {
		return nil
	}
	if c.Policy.Read(">").Allowed {
		holds = nil
	}
	return &jsapi.Asker{User: c.User, Request: c.Subject, After: after, Holds: holds}
}

// Users gives the rights of an account's users as they are now.
type Users interface {
	PolicyOf(user string) (policy *auth.Policy, found bool)
}

// Standing follows the rights of whoever asked for deliveries, through reloads and
// restarts. One goroutine at a time may use it.
type Standing struct {
	Asker *jsapi.Asker // nil may read it all

	known, found bool
	policy       *auth.Policy
	reader       *Reader
}

// Reader returns the asker's present rights in the stream. The deliveries that a user
// leaves behind go on, but only from the subjects that the user was once judged on.
func (s *Standing) Reader(users Users, stream string) *Reader {
	a := s.Asker
	if a == nil {
		return nil
	}
	policy, found := users.PolicyOf(a.User)
	if s.known && policy == s.policy && found == s.found {
		return s.reader
	}
	s.known, s.policy, s.found = true, policy, found
	if !found {
		if policy = nil; a.Holds != nil {
			policy = readOnly(a.Holds)
		}
	}
	s.reader = Caller{Policy: policy, Subject: a.Request}.Reader(stream, a.After)
	return s.reader
}

func readOnly(patterns []string) *auth.Policy {
	policy, err := auth.Compile(&auth.Permissions{Subscribe: &auth.Rules{Allow: patterns, HasAllow: true}})
	if err != nil {
		return Nobody.Policy
	}
	return policy
}
