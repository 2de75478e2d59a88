package feed

import (
	"fmt"
	"testing"

	"github.com/dotbus/dotbus/internal/stream"
)

func FuzzParseDelivery(f *testing.F) {
	f.Add(uint64(7), int64(1798945185741396298), uint64(3), uint64(0), ".9")
	f.Add(uint64(1<<62), int64(0), uint64(1), uint64(1<<63), "x")
	f.Fuzz(func(t *testing.T, seq uint64, stored int64, number, pending uint64, junk string) {
		const head = "$JS.ACK.S.c."
		want := delivery{stream.Place{Seq: seq, Time: max(stored, 0)}, number, pending}
		reply := fmt.Sprintf("%s1.%d.%d.%d.%d", head, seq, number, want.Time, pending)
		if got, ok := parseDelivery([]byte(reply), head); !ok || got != want {
			t.Errorf("%s gave %+v, %v", reply, got, ok)
		}
		for _, bad := range []string{reply + "." + junk, "_" + junk + reply} {
			if _, ok := parseDelivery([]byte(bad), head); ok {
				t.Errorf("%q was taken", bad)
			}
		}
	})
}
