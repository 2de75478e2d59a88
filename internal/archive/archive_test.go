package archive

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

const limit = 1 << 20

type contents struct {
	state     State
	consumers []Consumer
	messages  []Message
}

func sample(messages, size int) *contents {
	c := &contents{state: State{StreamState: jsapi.StreamState{LastSeq: uint64(3 * messages), Consumers: 1}, Places: map[string]stream.Place{"O > >": {Seq: 7, Time: 9}}}}
	c.consumers = []Consumer{{
		Config:   &jsapi.ConsumerConfig{Name: "C", Durable: "C"},
		Progress: &stream.Progress{Delivered: stream.Position{Consumer: 1, Stream: 2}, Pending: map[uint64]stream.InFlight{2: {Sequence: 1, Timestamp: 5}}},
	}}
	for i := range messages {
		c.messages = append(c.messages, Message{
			Seq: uint64(3*i + 2), Time: int64(1e18 + i), Subject: fmt.Append(nil, "s.", i),
			Header: []byte("NATS/1.0\r\nK: v\r\n\r\n")[:i%2*18], Payload: bytes.Repeat([]byte{byte(i)}, i*size%limit/2),
		})
	}
	return c
}

func (c *contents) write(t testing.TB) []byte {
	var out bytes.Buffer
	w, err := NewWriter(&out, c.state, c.consumers, time.Unix(1, 0))
	if err != nil {
		t.Fatal(err)
	}
	for i := range c.messages {
		err = errors.Join(err, w.Write(&c.messages[i]))
	}
	if err := errors.Join(err, w.Finish(), w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func read(data []byte) (*contents, error) {
	r, err := NewReader(bytes.NewReader(data), limit, new(Budget).Open(0))
	if err != nil {
		return nil, err
	}
	c := &contents{state: r.State}
	for {
		consumer, err := r.Consumer()
		if err != nil {
			return nil, err
		} else if consumer == nil {
			break
		}
		c.consumers = append(c.consumers, *consumer)
	}
	for {
		var m Message
		if err := r.Message(&m); errors.Is(err, io.EOF) {
			return c, nil
		} else if err != nil {
			return nil, err
		}
		c.messages = append(c.messages, Message{m.Seq, m.Time, bytes.Clone(m.Subject), bytes.Clone(m.Header), bytes.Clone(m.Payload)})
	}
}

func pack(plain []byte) []byte {
	var out bytes.Buffer
	w := s2.NewWriter(&out, s2.WriterConcurrency(1), s2.WriterBlockSize(4<<10))
	_, _ = w.Write(plain) // a buffer takes all
	_ = w.Close()
	return out.Bytes()
}

func unpack(data []byte) []byte {
	plain, _ := io.ReadAll(s2.NewReader(bytes.NewReader(data)))
	return plain
}

func TestRoundTrip(t *testing.T) {
	for _, want := range []*contents{sample(0, 0), sample(20_000, 1), sample(40, 99_991)} {
		if got, err := read(want.write(t)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%d messages came back changed: %v", len(want.messages), err)
		}
	}
}

func TestEveryCutAndFlippedBitIsRefused(t *testing.T) {
	want := sample(5, 10)
	whole := want.write(t)
	plain := unpack(whole)
	for n := range plain {
		if _, err := read(pack(plain[:n])); !errors.Is(err, ErrTruncated) {
			t.Fatalf("cut to %d bytes before compression: %v", n, err)
		}
	}
	for n := range whole {
		if _, err := read(whole[:n]); err == nil {
			t.Fatalf("cut to %d bytes, and accepted", n)
		}
		flipped := bytes.Clone(whole)
		flipped[n] ^= 1 << (n % 8)
		if got, err := read(flipped); err == nil && !reflect.DeepEqual(got, want) {
			t.Fatalf("a bit flipped in byte %d changed the contents unnoticed", n)
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	var old bytes.Buffer
	tw := tar.NewWriter(&old)
	if err := errors.Join(tw.WriteHeader(&tar.Header{Name: "meta.inf"}), tw.Close()); err != nil {
		t.Fatal(err)
	}
	changed := func(change func(*contents)) []byte {
		c := sample(3, 10)
		change(c)
		return c.write(t)
	}
	plain := unpack(sample(3, 10).write(t))
	for want, data := range map[string][]byte{
		"before 2.15":         pack(old.Bytes()),
		"not a stream":        pack([]byte("some other file")),
		"compression":         []byte("some other file"),
		"after its end":       pack(append(bytes.Clone(plain), 1)),
		"lacks 1 of its 2":    pack(bytes.Replace(plain, []byte(`"consumer_count":1`), []byte(`"consumer_count":2`), 1)),
		`"consumers/C" with`:  pack(bytes.Replace(plain, []byte(`"consumer_count":1`), []byte(`"consumer_count":0`), 1)),
		`field "durable_game`: pack(bytes.Replace(plain, []byte("durable_name"), []byte("durable_game"), 1)),
		"out of place":        changed(func(c *contents) { c.messages[2].Seq = 2 }),
		"invalid subject":     changed(func(c *contents) { c.messages[1].Subject = []byte("a 1 0\r\nMSG b") }),
		"max_payload":         changed(func(c *contents) { c.messages[1].Payload = make([]byte, limit) }),
		`consumer "../C"`:     changed(func(c *contents) { c.consumers[0].Config.Name = "../C" }),
		"does not describe":   changed(func(c *contents) { c.consumers[0].Config.Durable = "D" }),
	} {
		if _, err := read(data); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// FuzzReader changes the bytes beneath the compression, whose checksums would stop nearly all of them.
func FuzzReader(f *testing.F) {
	f.Add(unpack(sample(4, 7).write(f)))
	f.Fuzz(func(t *testing.T, plain []byte) {
		got, err := read(pack(plain))
		if err != nil {
			return
		}
		again, err := read(got.write(t))
		if err != nil || !reflect.DeepEqual(again.messages, got.messages) || len(again.consumers) != len(got.consumers) {
			t.Fatalf("what was accepted does not survive being written again: %v", err)
		}
	})
}
