// Package archive reads and writes stream backups in the format of NATS 2.15.
// It works on any reader or writer, in memory that does not grow with the stream.
//
// An archive is an S2 stream, whose blocks have checksums. Inside it:
//
//	"NATSARC1", then entries
//	entry = uvarint length of name, varint time in Unix nanoseconds, uvarint sequence,
//	        uvarint length of header, uvarint length of payload, name, header, payload
//
// The first entry is "state.json". One "consumers/NAME" follows for each consumer
// that it counts, then the messages by rising sequence, each named by its subject.
// An entry of five zeros ends the archive. No name is ever used as a path.
package archive

import (
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

const (
	magic          = "NATSARC1"
	stateName      = "state.json"
	consumerPrefix = "consumers/"
)

// State is the stream as a whole.
type State struct {
	jsapi.StreamState
	// Places says how far each mirror or source had got. It is nil in an archive that nats-server wrote.
	Places map[string]stream.Place `json:"dotbus_places,omitzero"`
	// Letters is nil likewise, and for a stream that has had nothing to do with dead letters.
	Letters *stream.LetterRecord `json:"dotbus_letters,omitempty"`
}

// Consumer is a consumer as an archive holds it.
type Consumer struct {
	Config   *jsapi.ConsumerConfig `json:"config"`
	Progress *stream.Progress      `json:"state"`
}

// Message is a stored message.
type Message struct {
	Seq                      uint64
	Time                     int64
	Subject, Header, Payload []byte
}
