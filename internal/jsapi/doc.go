// Package jsapi is the vocabulary of the JetStream API: the JSON of its
// requests and replies, its errors, and the rules that complete and check a
// stream's or consumer's configuration. It does no I/O.
package jsapi

import "github.com/dotbus/dotbus/internal/wire"

// Level is the version of the API, on which clients gate features.
const Level = wire.APILevel

// Limits on what a configuration may hold.
const (
	MaxNameLen        = 255
	MaxDescriptionLen = 4 << 10
	MaxMetadataBytes  = 128 << 10
	MaxReplicas       = 5
	// MaxSubjects bounds a stream's subjects and sources and a consumer's
	// filters, which are compared pair by pair.
	MaxSubjects = 4096
)

// Page sizes of listings.
const (
	NamesPage    = 1024
	InfosPage    = 256
	SubjectsPage = 100_000
)
