package cluster

import (
	"encoding/binary"
	"errors"
	"fmt"
)

// The protocol between nodes. Each side of a connection opens with
//
//	"DOTBUS" | version u16
//
// and goes on with frames:
//
//	length u32 | kind u8 | body      (length counts kind and body)
//
// Integers are little-endian. Within a body, a field is a u32 length and its bytes.
const (
	magic    = "DOTBUS"
	version  = 1
	preamble = len(magic) + 2

	frameHead = 5
	// maxHandshakeFrame is all that a peer can make us hold before it has logged in.
	maxHandshakeFrame = 16 << 10
	maxFrame          = 256 << 20
)

type kind uint8

const (
	kindHello    kind = iota + 1 // JSON hello: the dialler introduces itself
	kindWelcome                  // JSON hello: the listener does
	kindRefusal                  // text; the connection then closes
	kindOpen                     // the sender has adopted the link
	kindPing                     // the sender's clock u64
	kindPong                     // the same, sent back
	kindNews                     // JSON news
	kindInterest                 // members u32, then fields: account, pattern, queue
	kindMessage                  // see routed
	kindHold                     // flow u64: pause this publisher
	kindRelease                  // flow u64
	kindService                  // service u8, then the service's own bytes
	kindCargo                    // the carrier's own bytes
)

var (
	errNotDotbus = errors.New("the peer is not a dotbus node; clients use the client port, and nats-server cannot join")
	errMalformed = errors.New("malformed frame")
)

func appendPreamble(dst []byte) []byte {
	return binary.LittleEndian.AppendUint16(append(dst, magic...), version)
}

// checkPreamble judges as much of the preamble as has arrived, so that a stranger
// is turned away at its first wrong byte.
func checkPreamble(in []byte) (whole bool, err error) {
	if n := min(len(in), len(magic)); string(in[:n]) != magic[:n] {
		return false, errNotDotbus
	}
	if len(in) < preamble {
		return false, nil
	}
	if v := binary.LittleEndian.Uint16(in[len(magic):]); v != version {
		return false, fmt.Errorf("cluster protocol versions differ: %d and %d", v, version)
	}
	return true, nil
}

func appendHead(dst []byte, k kind, bodySize int) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(bodySize+1)), byte(k))
}

func appendFrame(dst []byte, k kind, body []byte) []byte {
	return append(appendHead(dst, k, len(body)), body...)
}

// cutFrame reads the frame at the start of in. If size exceeds len(in), the frame is
// not whole yet and size is what it needs.
func cutFrame(in []byte, limit int) (k kind, body []byte, size int, err error) {
	if len(in) < frameHead {
		return 0, nil, frameHead, nil
	}
	length := binary.LittleEndian.Uint32(in)
	if length == 0 || length > uint32(limit) {
		return 0, nil, 0, fmt.Errorf("%w: %d bytes, where the limit is %d", errMalformed, length, limit)
	}
	if size = 4 + int(length); size > len(in) {
		return 0, nil, size, nil
	}
	return kind(in[4]), in[frameHead:size], size, nil
}

func appendField[S string | []byte](dst []byte, s S) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(s))), s...)
}

// fields reads a body from the front. Past its end, it yields nothing and sets short.
type fields struct {
	rest  []byte
	short bool
}

func (f *fields) take(n uint32) []byte {
	if uint64(n) > uint64(len(f.rest)) {
		f.rest, f.short = nil, true
		return nil
	}
	taken := f.rest[:n:n]
	f.rest = f.rest[n:]
	return taken
}

func (f *fields) uint32() uint32 {
	if b := f.take(4); b != nil {
		return binary.LittleEndian.Uint32(b)
	}
	return 0
}

func (f *fields) uint64() uint64 { return uint64(f.uint32()) | uint64(f.uint32())<<32 }

func (f *fields) next() []byte { return f.take(f.uint32()) }

func (f *fields) err() error {
	if f.short {
		return errMalformed
	}
	return nil
}

// interest names the subscriptions of one account to one pattern, in one queue group or none.
type interest struct{ account, pattern, queue string }

func (i interest) appendFrame(dst []byte, members int) []byte {
	dst = appendHead(dst, kindInterest, 4*4+len(i.account)+len(i.pattern)+len(i.queue))
	dst = binary.LittleEndian.AppendUint32(dst, uint32(members))
	return appendField(appendField(appendField(dst, i.account), i.pattern), i.queue)
}

func parseInterest(body []byte) (i interest, members int, err error) {
	f := fields{rest: body}
	members = int(min(f.uint32(), maxMembers))
	i = interest{string(f.next()), string(f.next()), string(f.next())}
	return i, members, f.err()
}

// maxMembers keeps the weights of all nodes' members of a queue group from overflowing.
const maxMembers = 1 << 20

// routed is a message between nodes. Its body is
//
//	publisher u64 | account, subject, reply, shown, header, queues | payload
//
// where queues is a field that holds one field for each string that the broker gave
// with the message: the queue groups to serve, and its notes about copies.
type routed struct {
	publisher                              uint64 // its connection; 0 for a part of the server
	subject, reply, shown, header, payload []byte
}

func (r *routed) parse(body []byte) (account, queues []byte, err error) {
	f := fields{rest: body}
	r.publisher = f.uint64()
	account, r.subject, r.reply = f.next(), f.next(), f.next()
	r.shown, r.header, queues = f.next(), f.next(), f.next()
	r.payload = f.rest
	return account, queues, f.err()
}

func (r *routed) frameSize(account string, queues []string) int {
	return frameHead + 8 + 6*4 + len(account) + len(r.subject) + len(r.reply) + len(r.shown) +
		len(r.header) + listSize(queues) + len(r.payload)
}

func (r *routed) appendFrame(dst []byte, size int, account string, queues []string) []byte {
	dst = binary.LittleEndian.AppendUint64(appendHead(dst, kindMessage, size-frameHead), r.publisher)
	dst = appendField(appendField(appendField(dst, account), r.subject), r.reply)
	dst = appendField(appendField(dst, r.shown), r.header)
	dst = binary.LittleEndian.AppendUint32(dst, uint32(listSize(queues)))
	for _, queue := range queues {
		dst = appendField(dst, queue)
	}
	return append(dst, r.payload...)
}

func listSize(list []string) (size int) {
	for _, s := range list {
		size += 4 + len(s)
	}
	return size
}
