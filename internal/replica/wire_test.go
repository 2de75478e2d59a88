package replica

import (
	"bytes"
	"strings"
	"testing"

	pb "go.etcd.io/raft/v3/raftpb"

	"github.com/dotbus/dotbus/internal/storage"
)

func encodeFrame(f frame) []byte {
	data := appendFrameHead(nil, f.cluster, f.run)
	for _, m := range f.messages {
		data = appendMessage(data, m.group, m.message)
	}
	return data
}

func sampleMessages() []message {
	var stored codec
	stored.message(&storage.Message{Seq: 4, Subject: []byte("s"), Payload: []byte("p"), CRC: storage.Checksum([]byte("p"))})
	return []message{
		&pingMessage{leads: 3, unfit: true, choice: "n1"},
		&raftMessage{epoch: 1, floor: 2, sleep: true, Message: &pb.Message{
			Type: pb.MsgApp.Enum(), From: new(randomID(4)), To: new(randomID(8)), Term: new(uint64(2)), Index: new(uint64(6)),
			Entries: []*pb.Entry{newEntry(7, 1, pb.EntryNormal, []byte("data")), newEntry(8, 2, pb.EntryConfChangeV2, nil)},
		}},
		&goneMessage{replica: 5},
		&report{replica: 1, config: 9, leading: true, asking: true},
		&behindMessage{replica: 1, leader: 2, term: 3, base: 4},
		&fetchMessage{replica: 1, request: 2, after: 3},
		&chunkMessage{replica: 1, messages: stored.data, index: 4, size: 5, state: []byte("state")},
		&digestMessage{replica: 1, index: 2, sum: 3},
		&recoverMessage{},
		&claimMessage{epoch: 1, founder: 2},
	}
}

func TestFramesRoundTripAndCutOnesAreRefused(t *testing.T) {
	head := len(appendFrameHead(nil, 1, 2))
	for _, m := range sampleMessages() {
		data := encodeFrame(frame{1, 2, []addressed{{3, m}}})
		if f, err := decodeFrame(data); err != nil || !bytes.Equal(encodeFrame(f), data) {
			t.Errorf("%T does not come back as it went: %v", m, err)
		}
		for size := range data {
			if _, err := decodeFrame(data[:size]); err == nil && size != head {
				t.Errorf("%T is accepted with %d of its %d bytes", m, size, len(data))
			}
		}
	}
}

func TestUnknownVersionIsNamed(t *testing.T) {
	if _, err := decodeFrame([]byte{wireVersion + 1, 0, 0}); err == nil || !strings.Contains(err.Error(), "version 2") {
		t.Fatalf("got %v", err)
	}
}

func FuzzDecodeFrame(f *testing.F) {
	for _, m := range sampleMessages() {
		f.Add(encodeFrame(frame{1, 2, []addressed{{3, m}}}))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		// The same bytes stand in for what a chunk carries.
		for c := (codec{data: data, reading: true}); len(c.data) > 0; {
			c.message(new(storage.Message))
		}
		(&codec{data: data, reading: true}).parts(new([]storage.Part))

		decoded, err := decodeFrame(data)
		if err != nil {
			return
		}
		canonical := encodeFrame(decoded)
		if again, err := decodeFrame(canonical); err != nil || !bytes.Equal(encodeFrame(again), canonical) {
			t.Fatalf("a frame changes when it is decoded again: %v", err)
		}
	})
}
