package storage

import (
	"bytes"
	"errors"
	"math"
	"reflect"
	"testing"
)

// FuzzFrames spoils a log file, and mends the checksums so that the reader
// meets headers that lie.
func FuzzFrames(f *testing.F) {
	f.Add(uint32(24), []byte{0xff, 0xff, 0xff, 0x7f, 0xff, 0xff, 0xff, 0xff}, true)
	f.Add(uint32(9000), []byte("garbage"), false)
	sizes := []int{10, 5 * blockSize, 100}
	var file []byte
	for i, size := range sizes {
		var b frameBuilder
		b.write(bytes.Repeat([]byte{byte(i + 1)}, size))
		file = append(file, b.seal(7, uint64(i), 0)...)
	}
	f.Fuzz(func(t *testing.T, at uint32, patch []byte, mend bool) {
		data := bytes.Clone(file)
		copy(data[int(at)%len(data):], patch)
		for i := 0; mend && i < len(data)/blockSize; i++ {
			le.PutUint32(blockAt(data, i)[4:], Checksum(blockAt(data, i)[8:]))
		}
		fs := NewMemFS()
		must(t, writeFile(fs, "log", data))
		log, err := fs.Open("log", 0)
		must(t, err)
		scanner := frameScanner{file: log, log: logFile{salt: 7, size: int64(len(data))}, report: func(Damage) {}, limit: math.MaxUint64}
		must(t, scanner.scan(func(fr frame) error {
			if !mend && !bytes.Equal(fr.data, bytes.Repeat([]byte{byte(fr.number + 1)}, sizes[fr.number])) {
				t.Fatalf("frame %d came back changed", fr.number)
			}
			return nil
		}))
	})
}

func frameContents(b *frameBuilder) (data []byte) {
	for i := 0; len(data) < b.length; i++ {
		data = append(data, bodyAt(b.blocks, i)...)
	}
	return data[:b.length]
}

func FuzzJournalRecords(f *testing.F) {
	var seed frameBuilder
	Record{Group: 3, State: HardState{1, 2, 3}, Entries: []Entry{{4, 5, 1, []byte("data")}}}.encode(&seed, nil)
	f.Add(frameContents(&seed))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = decodeRecords(data, func(r Record) error {
			var b frameBuilder
			r.encode(&b, nil)
			must(t, decodeRecords(frameContents(&b), func(again Record) error {
				if !reflect.DeepEqual(r, again) {
					t.Fatalf("%v became %v", r, again)
				}
				return nil
			}))
			return nil
		})
	})
}

func FuzzCheckpointOps(f *testing.F) {
	f.Add([]byte{1, 9, 1, 'k', 2, 'a', 'b', 4, 0, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		ops, err := decodeOps(frame{data: data})
		if err != nil {
			return
		}
		var w checkpointWriter
		for _, op := range ops {
			w.encode(op)
		}
		if again, err := decodeOps(frame{data: frameContents(&w.frame)}); err != nil || !reflect.DeepEqual(ops, again) {
			t.Fatalf("%v became %v, %v", ops, again, err)
		}
	})
}

func FuzzManifest(f *testing.F) {
	f.Add((&manifest{salt: 1, last: 9, infos: []segmentInfo{{id: 1, first: 2, last: 9, size: 100, packed: true}}}).encode())
	f.Fuzz(func(t *testing.T, data []byte) {
		mf, err := decodeManifest(data)
		if err != nil {
			return
		}
		if again, err := decodeManifest(mf.encode()); err != nil || !reflect.DeepEqual(mf, again) {
			t.Fatalf("%v became %v, %v", mf, again, err)
		}
	})
}

// FuzzSegment reads a segment with sound records of any kind and content, and
// an index, after overwriting a stretch of it.
func FuzzSegment(f *testing.F) {
	f.Add([]byte("payload"), uint8(kindMessage), []byte{0, 0, 0, 0, 8, 0, 0, 0}, uint16(50), []byte{1})
	f.Add([]byte{4, 12, 1, 2, 3, 4}, uint8(kindPacked), []byte{}, uint16(0), []byte{})
	f.Fuzz(func(t *testing.T, payload []byte, kind uint8, index []byte, at uint16, patch []byte) {
		fs := NewMemFS()
		s, err := Open(fs, Options{})
		must(t, err)
		defer s.Close()
		m := s.Messages(1)
		m.Append(testMessage(1, 1, 30))
		m.add(&Message{Seq: 3, Time: 2, Payload: payload, CRC: Checksum(payload)}, recordKind(kind), run{first: 2, count: 2, bytes: 1 << 16})
		m.Append(testMessage(1, 4, 30))
		seg := m.active
		m.index = index
		m.seal()
		seg.index.Store(nil)
		must(t, m.flushAll())
		must(t, fs.Corrupt(seg.name(), func(data []byte) []byte {
			copy(data[int(at)%len(data):], patch)
			return data
		}))
		r := m.Reader()
		defer r.Close()
		for seq := range uint64(6) {
			got, err := r.Next(seq)
			if err != nil && !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrNotFound) {
				t.Fatal(err)
			}
			if err == nil && (got.Seq < seq || got.Seq != 3 && !sameMessage(got, testMessage(1, got.Seq, 30))) {
				t.Fatalf("Next(%d) = %+v", seq, got)
			}
		}
		_, err = m.Verify()
		must(t, err)
	})
}
