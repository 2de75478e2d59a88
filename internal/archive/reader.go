package archive

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/klauspost/compress/s2"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/subject"
)

// The ways in which an archive is refused.
var (
	ErrTruncated = errors.New("the archive is cut short")
	ErrDamaged   = errors.New("the archive is damaged")
	ErrNoArchive = errors.New("this is not a stream archive")
	ErrOldFormat = errors.New("the archive has the format of NATS before 2.15 (stream.tar.s2), which is not supported: " +
		"restore it into nats-server 2.15 and back it up again")
)

const (
	maxName = 64 << 10
	// maxHead is the most that an entry's five numbers take.
	maxHead = 5 * binary.MaxVarintLen64
)

// Reader reads an archive: its consumers first, and then its messages.
type Reader struct {
	// State is the stream's when the archive was begun. nats-server leaves out
	// the messages that are removed while it writes, so its counts bind nothing.
	State State

	src        io.Reader
	err        error // from src, once the bytes before it are used up
	buf        []byte
	at         int // in buf, of the first byte not yet used
	maxMessage uint64
	memory     *Share
	consumers  int // yet to be read
	lastSeq    uint64
}

// NewReader reads the start of an archive whose messages have at most maxMessage
// bytes of header and payload.
func NewReader(r io.Reader, maxMessage int, memory *Share) (*Reader, error) {
	a := &Reader{src: s2.NewReader(r), maxMessage: uint64(maxMessage), memory: memory}
	if err := a.readMagic(); err != nil {
		return nil, err
	}
	var e Message
	if err := a.entry(&e); err != nil {
		return nil, err
	}
	if string(e.Subject) != stateName || e.Seq != 0 {
		return nil, damaged("it starts with %.100q instead of %s", e.Subject, stateName)
	}
	// The lists are of no use to a restore, and would take many times their size.
	state := struct {
		*State
		Deleted  unread `json:"deleted"`
		Subjects unread `json:"subjects"`
		Lost     unread `json:"lost"`
	}{State: &a.State}
	if err := json.Unmarshal(e.Payload, &state); err != nil {
		return nil, damaged("%s: %v", stateName, err)
	}
	a.consumers = a.State.Consumers
	return a, nil
}

type unread struct{}

func (*unread) UnmarshalJSON([]byte) error { return nil }

func damaged(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrDamaged, fmt.Sprintf(format, args...))
}

func (a *Reader) readMagic() error {
	const tarMagicAt, tarMagic = 257, "ustar"
	start := a.peek(tarMagicAt + len(tarMagic))
	switch {
	case bytes.HasPrefix(start, []byte(magic)):
		a.at += len(magic)
		return nil
	case len(start) > tarMagicAt && bytes.HasPrefix(start[tarMagicAt:], []byte(tarMagic)):
		return ErrOldFormat
	case len(start) < len(magic):
		return a.short()
	}
	return ErrNoArchive
}

// Consumer returns the next consumer, or nil after the last. Its config is not yet resolved.
func (a *Reader) Consumer() (*Consumer, error) {
	if a.consumers <= 0 {
		return nil, nil
	}
	var e Message
	if err := a.entry(&e); err != nil {
		return nil, err
	}
	name, ok := strings.CutPrefix(string(e.Subject), consumerPrefix)
	if !ok || e.Seq != 0 {
		return nil, damaged("it lacks %d of its %d consumers", a.consumers, a.State.Consumers)
	}
	a.consumers--
	c := new(Consumer)
	if err := cmp.Or(jsapi.CheckConsumerName(name), jsapi.Decode(e.Payload, c)); err != nil {
		return nil, fmt.Errorf("consumer %.100q: %s", name, err.Description)
	}
	if c.Config == nil || c.Progress == nil || name == "" || cmp.Or(c.Config.Durable, name) != name || cmp.Or(c.Config.Name, name) != name {
		return nil, damaged("the entry %.100q does not describe that consumer", e.Subject)
	}
	c.Config.Name = cmp.Or(c.Config.Name, name)
	return c, nil
}

// Message reads the next message into m, whose bytes last until the next call.
// It returns io.EOF only at the end of an archive that is whole.
func (a *Reader) Message(m *Message) error {
	if err := a.entry(m); err != nil {
		return err
	}
	switch {
	case m.Seq == 0 && m.Time == 0 && len(m.Subject)+len(m.Header)+len(m.Payload) == 0:
		return a.end()
	case m.Seq <= a.lastSeq || m.Time < 0:
		return damaged("the entry %.100q with sequence %d is out of place after sequence %d", m.Subject, m.Seq, a.lastSeq)
	case !subject.ValidPattern(m.Subject): // nats-server stores what is published to a wildcard
		return damaged("message %d has the invalid subject %.100q", m.Seq, m.Subject)
	}
	a.lastSeq = m.Seq
	return nil
}

func (a *Reader) end() error {
	switch {
	case len(a.peek(1)) > 0:
		return damaged("it goes on after its end mark")
	case errors.Is(a.err, io.EOF):
		return io.EOF
	}
	return a.short()
}

func (a *Reader) entry(e *Message) error {
	head := a.peek(maxHead)
	var numbers [5]uint64
	size := 0
	for i := range numbers {
		var n int
		if numbers[i], n = binary.Uvarint(head[size:]); n < 0 {
			return damaged("a number overflows after sequence %d", a.lastSeq)
		} else if n == 0 {
			return a.short()
		}
		size += n
	}
	name, zigzag, seq, header, payload := numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]
	limit, remedy := a.maxMessage, "raise max_payload"
	if seq == 0 {
		limit, remedy = maxJSON, "back the stream up without its consumers"
	}
	if name > maxName || header > limit || payload > limit-header {
		return fmt.Errorf("the entry after sequence %d is larger than the limit of %d bytes: %s, unless the archive is damaged", a.lastSeq, limit, remedy)
	}
	if seq == 0 { // the bytes count before they are read, and what they make before it is decoded
		if err := a.memory.take(int64(header + payload)); err != nil {
			return err
		}
	}
	whole := size + int(name+header+payload)
	b := a.peek(whole)
	if len(b) < whole {
		return a.short()
	}
	if seq == 0 {
		text := b[size+int(name) : whole]
		if err := cmp.Or(checkJSON(b[size:][:name], text), a.memory.take(weigh(text)-int64(len(text)))); err != nil {
			return err
		}
	}
	a.at += whole
	b = b[size:whole]
	e.Seq, e.Time = seq, int64(zigzag>>1)^-int64(zigzag&1)
	e.Subject, e.Header, e.Payload = b[:name], b[name:name+header], b[name+header:]
	return nil
}

// peek returns at least n unused bytes, or all that there are. The buffer grows
// with the bytes that come, never with what an entry claims.
func (a *Reader) peek(n int) []byte {
	for len(a.buf)-a.at < n && a.err == nil {
		if a.at > 0 {
			a.buf, a.at = a.buf[:copy(a.buf, a.buf[a.at:])], 0
		}
		a.buf = slices.Grow(a.buf, blockSize/4)
		var got int
		got, a.err = a.src.Read(a.buf[len(a.buf):cap(a.buf)])
		a.buf = a.buf[:len(a.buf)+got]
	}
	return a.buf[a.at:]
}

// short explains why the bytes ran out.
func (a *Reader) short() error {
	switch {
	case errors.Is(a.err, io.EOF):
		return ErrTruncated
	case errors.Is(a.err, s2.ErrCRC):
		return damaged("a checksum fails after sequence %d", a.lastSeq)
	case errors.Is(a.err, s2.ErrCorrupt), errors.Is(a.err, s2.ErrUnsupported), errors.Is(a.err, s2.ErrTooLarge):
		return fmt.Errorf("%w or cut short: its compression is broken after sequence %d", ErrDamaged, a.lastSeq)
	}
	return a.err
}
