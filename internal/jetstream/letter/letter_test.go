package letter_test

import (
	"bytes"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/jetstream/letter"
	"github.com/dotbus/dotbus/internal/jsapi"
)

func FuzzWrap(f *testing.F) {
	f.Add([]byte(nil), "")
	f.Add([]byte("NATS/1.0\r\nA: b\r\nDotbus-Stream: FORGED\r\n\r\n"), "bad\r\nDotbus-Stream: FORGED")
	f.Fuzz(func(t *testing.T, header []byte, detail string) {
		letter.Unwrap(header)
		want := jsapi.DeadMsg{
			Letter: true, Stream: "S", Consumer: "C", Subject: "a.b", StreamSeq: 7, Stored: time.Unix(5, 1).UTC(),
			Deliveries: 3, Reason: jsapi.ReasonTerminated,
		}
		given := want
		given.Detail = detail
		got, inner, ok := letter.Unwrap(letter.Wrap(&given, header))
		if got.Detail = ""; !ok || got.Stream != want.Stream || got.Subject != want.Subject || got.StreamSeq != 7 || !got.Stored.Equal(want.Stored) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
		if _, again, _ := letter.Unwrap(letter.Wrap(&want, inner)); !bytes.Equal(again, inner) {
			t.Fatalf("%q came back as %q", inner, again)
		}
	})
}
