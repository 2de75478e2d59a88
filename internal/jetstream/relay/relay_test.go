package relay

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

// spell lists a run's messages, each with its sender.
func spell(run []byte) (all []string, err error) {
	r := NewReader(run)
	for r.Next() {
		all = append(all, fmt.Sprintf("%v %v", r.Sender, r.Message))
	}
	return all, r.Err()
}

func sample() []byte {
	run := (&Sender{Conn: 7, Account: []byte("A"), User: []byte("u"), Policy: []byte("{}")}).Append(nil)
	run = (&Message{Kind: Publish, Subject: []byte("a"), Reply: []byte("r"), Payload: bytes.Repeat([]byte("x"), 200)}).Append(run)
	run = (&Message{Kind: Request, Imported: true, Subject: []byte("b"), Header: []byte("h")}).Append(run)
	run = (&Sender{Internal: true, Account: []byte("B")}).Append(run)
	return (&Message{Kind: Ack, Subject: []byte("c")}).Append(run)
}

func TestRunKeepsEachMessageWithItsSender(t *testing.T) {
	r := NewReader(sample())
	var got []string
	for r.Next() {
		got = append(got, fmt.Sprintf("%s %d %t %t %d %s %d", r.Sender.Account, r.Sender.Conn, r.Sender.Internal, r.Imported, r.Kind, r.Subject, len(r.Payload)))
	}
	if want := []string{"A 7 false false 1 a 200", "A 7 false true 4 b 0", "B 0 true false 2 c 0"}; !slices.Equal(got, want) || r.Err() != nil {
		t.Errorf("read %q, %v", got, r.Err())
	}
	if _, err := spell((&Message{Kind: Publish}).Append(nil)); err == nil {
		t.Error("a message without a sender was read")
	}
}

// FuzzRun checks that whatever is left of a run, at any message, reads as the rest of it.
func FuzzRun(f *testing.F) {
	head := Head{Offer, 1, 2}.Encode()
	f.Add(append(head[:], sample()...))
	f.Add(append(head[:], sample()[:40]...))
	f.Fuzz(func(t *testing.T, frame []byte) {
		h, run, err := CutHead(frame)
		if again := h.Encode(); err == nil && !bytes.HasPrefix(frame, again[:]) {
			t.Fatalf("the head %+v encodes differently", h)
		}
		all, _ := spell(run)
		r := NewReader(run)
		for i := 0; r.Next(); i++ {
			if rest, _ := spell(r.Remainder()); !slices.Equal(rest, all[i:]) {
				t.Fatalf("from message %d, the remainder is %q", i, rest)
			}
		}
	})
}
