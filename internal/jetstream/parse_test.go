package jetstream

import (
	"bytes"
	"math"
	"testing"

	"github.com/dotbus/dotbus/internal/stream"
	"github.com/dotbus/dotbus/internal/wire"
)

// Every delivery's reply subject reads back as an acknowledgement of its message.
func FuzzAck(f *testing.F) {
	for _, body := range []string{"", "+ACK", "+OK", "-NAK 2s", `-NAK {"delay":5}`, "+WPI", "+TERM why", "+NXT 5", "junk"} {
		f.Add(uint64(math.MaxUint64), []byte(body))
	}
	f.Fuzz(func(t *testing.T, seq uint64, body []byte) {
		numbers := appendAckSubject(nil, "", &stream.Delivery{Seq: seq, Count: 1, Time: 2})
		if a := parseAck(numbers, body); a.seq != seq || len(body) == 0 && a.op != stream.OpAck {
			t.Errorf("%s %q reads as %+v", numbers, body, a)
		}
		if a := parseAck(body, nil); a.op != 0 && bytes.Count(body, []byte(".")) != 4 {
			t.Errorf("the subject %q reads as %+v", body, a)
		}
	})
}

func FuzzRoute(f *testing.F) {
	for _, path := range []string{"INFO", "INFO.", "STREAM.MSG.GET.S", "CONSUMER.CREATE.S.C.a.>", "CONSUMER.INFO.S", "..."} {
		f.Add([]byte(path))
	}
	f.Fuzz(func(t *testing.T, path []byte) {
		e, to := route(path)
		if e != nil && ((len(to.stream) > 0) != (e.names > 0) || (len(to.consumer) > 0) != (e.names > 1) || len(to.tail) > 0 && !e.tail) {
			t.Errorf("%q goes to %+v with %q", path, e, to)
		}
	})
}

// A stored header, however malformed, cannot hide or forge the fields that are added to it.
func FuzzAppendHeader(f *testing.F) {
	f.Add([]byte("NATS/1.0\r\nNats-Subject: x\r\n\r\nNats-Subject: y\r\n\r\n"))
	f.Add([]byte("NATS/1.0 404\nA:b"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		header := appendOrigin(appendHeader(nil, stored, describesOrigin), "S", []byte("real"), 1, 1)
		if string(wire.Field(header, headerSubject)) != "real" || bytes.Contains(header, []byte("\n\r\n")) {
			t.Errorf("%q became %q", stored, header)
		}
	})
}
