package cluster

import (
	"bytes"
	"slices"
	"testing"
)

// Whatever decodes must encode to the same bytes, and nothing may panic.
func FuzzFrames(f *testing.F) {
	message := routed{publisher: 7, subject: []byte("a.b"), reply: []byte("r"), payload: []byte("hello")}
	queues := []string{"q1", "q2"}
	f.Add(message.appendFrame(nil, message.frameSize("A", queues), "A", queues))
	f.Add(interest{"A", "a.*", "q"}.appendFrame(nil, 3))
	f.Add([]byte{0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, in []byte) {
		k, body, size, err := cutFrame(in, maxFrame)
		if err != nil || size > len(in) {
			return
		}
		var (
			r  routed
			ib inbox
		)
		if account, list, err := r.parse(body); k == kindMessage && err == nil && ib.readQueues(list) == nil {
			if again := r.appendFrame(nil, r.frameSize(string(account), ib.queues), string(account), ib.queues); !bytes.Equal(again, in[:size]) {
				t.Fatalf("%q came back as %q", in[:size], again)
			}
		}
		if i, members, err := parseInterest(body); err == nil {
			if j, n, err := parseInterest(i.appendFrame(nil, members)[frameHead:]); err != nil || i != j || n != members {
				t.Fatalf("%v came back as %v, %v", i, j, err)
			}
		}
	})
}

func TestQueueNamesDoNotCarryOver(t *testing.T) {
	var in inbox
	for _, want := range [][]string{{"a", "b"}, {"b"}, {}, {"b", "b", "c"}, {"a"}} {
		var list []byte
		for _, name := range want {
			list = appendField(list, name)
		}
		if err := in.readQueues(list); err != nil || !slices.Equal(in.queues, want) {
			t.Errorf("got %q, %v; want %q", in.queues, err, want)
		}
	}
}
