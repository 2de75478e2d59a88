// Package relay is the form in which messages for a stream wait for its leader,
// and travel to it. It has no I/O.
//
// A run of messages is a series of records, each a byte and some fields, where a
// field is a varint length and its bytes:
//
//	0 | sender flags u8 | connection u64 | run u64 | node, account, user, policy
//	kind, with the high bit if imported  | subject, reply, header, payload
//
// A run starts with a sender, who holds for the messages up to the next. So two
// runs joined are a run, and a sender's permissions travel once for each read of
// its connection.
package relay

import (
	"encoding/binary"
	"errors"
)

// Kind says which part of a stream a message is for.
type Kind uint8

// The kinds. Their values are part of the protocol between nodes.
const (
	sender Kind = iota
	Publish
	Ack
	Flow
	Request
	Kinds // bounds them
)

const importedBit = 0x80

// Sender is who published a message, and with what rights.
type Sender struct {
	Internal                    bool
	Conn, Run                   uint64 // Run names the life of Node in which Conn was numbered
	Node, Account, User, Policy []byte
}

// Message is one message of a run.
type Message struct {
	Kind                            Kind
	Imported                        bool
	Subject, Reply, Header, Payload []byte
}

// Append adds the sender's record to a run.
func (s *Sender) Append(run []byte) []byte {
	var flags byte
	if s.Internal {
		flags = 1
	}
	run = binary.LittleEndian.AppendUint64(append(run, byte(sender), flags), s.Conn)
	run = appendField(binary.LittleEndian.AppendUint64(run, s.Run), s.Node)
	return appendField(appendField(appendField(run, s.Account), s.User), s.Policy)
}

// Append adds the message's record to a run.
func (m *Message) Append(run []byte) []byte {
	kind := byte(m.Kind)
	if m.Imported {
		kind |= importedBit
	}
	run = appendField(appendField(append(run, kind), m.Subject), m.Reply)
	return appendField(appendField(run, m.Header), m.Payload)
}

func appendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// ErrMalformed means that the bytes are not a run, or not a frame.
var ErrMalformed = errors.New("malformed run of relayed messages")

// Reader walks a run. What it yields borrows the run's bytes.
type Reader struct {
	Message
	Sender Sender
	// NewSender says that Sender was read along with this Message.
	NewSender bool

	rest, current []byte
	started       bool
	err           error
}

// NewReader returns a reader that stands before the first message.
func NewReader(run []byte) Reader { return Reader{rest: run} }

// Next moves to the next message, and reports whether there is one.
func (r *Reader) Next() bool {
	r.NewSender = false
	for len(r.rest) > 0 && r.err == nil {
		r.current = r.rest
		first := r.take(1)[0]
		if Kind(first) == sender {
			r.readSender()
			continue
		}
		r.Kind, r.Imported = Kind(first&^importedBit), first&importedBit != 0
		r.Subject, r.Reply, r.Header, r.Payload = r.field(), r.field(), r.field(), r.field()
		if !r.started || r.Kind == sender || r.Kind >= Kinds {
			r.err = ErrMalformed
		}
		return r.err == nil
	}
	return false
}

func (r *Reader) readSender() {
	if head := r.take(17); head != nil {
		r.Sender = Sender{head[0] != 0, binary.LittleEndian.Uint64(head[1:]), binary.LittleEndian.Uint64(head[9:]), r.field(), r.field(), r.field(), r.field()}
		r.started, r.NewSender = true, true
	}
}

// Err says why Next stopped before the end of the run, or returns nil.
func (r *Reader) Err() error { return r.err }

// Remainder returns a new run of the current message and all that follow it.
func (r *Reader) Remainder() []byte { return append(r.Sender.Append(nil), r.current...) }

func (r *Reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.err = nil, ErrMalformed
		return nil
	}
	taken := r.rest[:n:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *Reader) field() []byte {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.err = nil, ErrMalformed
		return nil
	}
	r.rest = r.rest[size:]
	return r.take(n)
}

// Step is what a frame between two nodes does.
type Step uint8

// The steps. Their values are part of the protocol between nodes.
const (
	// Offer brings a run to the node that is thought to lead.
	Offer Step = iota + 1
	// Return gives back what that node has not taken, and never will.
	Return
	// Fence follows the last Offer of a spell.
	Fence
	// Fenced answers it, after the last Return.
	Fenced
)

// Head starts a frame. A run follows it in an Offer or a Return.
type Head struct {
	Step   Step
	Stream uint64
	// Spell names the time during which one node offers to one leader.
	Spell uint64
}

// HeadSize is the length of an encoded Head.
const HeadSize = 17

// Encode returns the start of a frame.
func (h Head) Encode() (head [HeadSize]byte) {
	head[0] = byte(h.Step)
	binary.LittleEndian.PutUint64(head[1:], h.Stream)
	binary.LittleEndian.PutUint64(head[9:], h.Spell)
	return head
}

// CutHead splits a frame.
func CutHead(frame []byte) (h Head, run []byte, err error) {
	if len(frame) < HeadSize || Step(frame[0]) < Offer || Step(frame[0]) > Fenced {
		return Head{}, nil, ErrMalformed
	}
	return Head{Step(frame[0]), binary.LittleEndian.Uint64(frame[1:]), binary.LittleEndian.Uint64(frame[9:])}, frame[HeadSize:], nil
}
