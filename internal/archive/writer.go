package archive

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/klauspost/compress/s2"
)

// blockSize is small enough for a block to be compressed while still in the processor's cache.
const blockSize = 256 << 10

// Writer writes an archive. It must be closed.
type Writer struct {
	s2  *s2.Writer
	buf []byte
}

// NewWriter starts an archive, and counts the consumers into its state. It
// writes to w from a goroutine of its own, until Close returns.
func NewWriter(w io.Writer, state State, consumers []Consumer, now time.Time) (*Writer, error) {
	a := &Writer{s2: s2.NewWriter(w, s2.WriterBlockSize(blockSize), s2.WriterConcurrency(min(runtime.GOMAXPROCS(0), 4))), buf: []byte(magic)}
	state.Consumers = len(consumers)
	err := writeJSON(a, stateName, &state, now)
	for i := 0; i < len(consumers) && err == nil; i++ {
		err = writeJSON(a, consumerPrefix+consumers[i].Config.Name, &consumers[i], now)
	}
	if err != nil {
		return nil, errors.Join(err, a.Close())
	}
	return a, nil
}

func writeJSON[T any](a *Writer, name string, v *T, now time.Time) error {
	text, err := json.Marshal(v)
	if err != nil {
		return err
	}
	if err := checkJSON([]byte(name), text); err != nil {
		return err
	}
	return a.Write(&Message{Time: now.UnixNano(), Subject: []byte(name), Payload: text})
}

// Write adds a message, whose sequence is above the last one's.
func (a *Writer) Write(m *Message) error {
	b := binary.AppendUvarint(a.buf, uint64(len(m.Subject)))
	b = binary.AppendUvarint(binary.AppendVarint(b, m.Time), m.Seq)
	b = binary.AppendUvarint(binary.AppendUvarint(b, uint64(len(m.Header))), uint64(len(m.Payload)))
	a.buf = append(append(append(b, m.Subject...), m.Header...), m.Payload...)
	if len(a.buf) < blockSize {
		return nil
	}
	return a.flush()
}

func (a *Writer) flush() error {
	_, err := a.s2.Write(a.buf)
	a.buf = a.buf[:0]
	return err
}

// Finish marks the archive whole and writes what is left of it. Without it, no reader accepts the archive.
func (a *Writer) Finish() error {
	if err := a.Write(&Message{}); err != nil {
		return err
	}
	if err := a.flush(); err != nil {
		return err
	}
	return a.s2.Flush()
}

// Close stops the writer's goroutines.
func (a *Writer) Close() error { return a.s2.Close() }
