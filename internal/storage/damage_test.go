package storage

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

// storeToDamage has a sealed segment, an unsealed one, two checkpoints, and
// small and large frames in the journal after them.
func storeToDamage(t *testing.T) (*MemFS, []command) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	w := workload{}
	for range 2 {
		must(t, w.write(n, publishes(1, 300, 40)))
		must(t, w.write(n, publishes(2, 10, 3000)))
		n.Messages(1).mu.Lock()
		n.Messages(1).seal()
		n.Messages(1).mu.Unlock()
		must(t, n.checkpoint())
	}
	for _, size := range []int{10, 9000, 50, 100 << 10, 20} {
		must(t, w.write(n, publishes(1, 1, size)))
	}
	return fs.Crash(nil), w.history
}

// damageAnywhere spoils one spot at a time, in every file. Only in a segment
// may that cost anything, and no more than limit messages.
func damageAnywhere(t *testing.T, limit int, spoil func(data []byte, at int, rng *rand.Rand)) {
	t.Parallel()
	pristine, history := storeToDamage(t)
	rng := rand.New(rand.NewPCG(1, 2))
	losses, repairs := 0, 0
	for _, f := range filesIn(t, pristine, ".", journalDir, checkpointDir, segmentDir) {
		if f.Name == reserveName || f.Size == 0 {
			continue
		}
		for round := range seeds(60) {
			fs, at := pristine.Crash(nil), 0
			must(t, fs.Corrupt(f.Name, func(data []byte) []byte {
				if at = rng.IntN(len(bytes.TrimRight(data, "\x00"))); round%4 == 0 {
					at = at&^(blockSize-1) + at%blockHeader
				}
				spoil(data, at, rng)
				return data
			}))
			n := mustOpen(t, fs)
			n.expect(t, history)
			lost := n.unreadable(t)
			reported := slices.ContainsFunc(n.damage, func(d Damage) bool { return !d.Repaired && d.File == f.Name })
			if lost > limit || lost > 0 != reported || lost > 0 && !strings.HasPrefix(f.Name, segmentDir) {
				t.Fatalf("%s at %d: %d messages lost, reported as %v", f.Name, at, lost, n.damage)
			}
			found := 0
			for g := range n.streams {
				damage, err := n.Messages(g).Verify()
				must(t, err)
				for _, d := range damage {
					found += int(d.Last - d.First + 1)
				}
			}
			if found != lost {
				t.Fatalf("%s at %d: %d messages lost, but Verify names %d", f.Name, at, lost, found)
			}
			if losses += lost; lost == 0 && len(n.damage) > 0 && !strings.HasPrefix(f.Name, segmentDir) {
				repairs++
				mustOpen(t, fs.Crash(rng)).expectWhole(t, history) // the repair was written back
			}
		}
	}
	if losses == 0 || repairs == 0 {
		t.Fatalf("the damage missed: %d losses, %d repairs", losses, repairs)
	}
}

func TestFlippedBitCostsOneMessageAtMost(t *testing.T) {
	damageAnywhere(t, 1, func(data []byte, at int, rng *rand.Rand) { data[at] ^= 1 << rng.IntN(8) })
}

func TestLostSectorCostsItsMessagesAtMost(t *testing.T) {
	const smallest = recordHead + len(testSubject) + len(testHeader) + 40
	damageAnywhere(t, blockSize/smallest+2, func(data []byte, at int, _ *rand.Rand) {
		at &^= blockSize - 1
		clear(data[at:min(len(data), at+blockSize)])
	})
}

func TestDamageBeyondRepairIsToldFromATornTail(t *testing.T) {
	pristine, _ := storeToDamage(t)
	journal, checkpoint := filesIn(t, pristine, journalDir)[0].Name, filesIn(t, pristine, checkpointDir)[0].Name
	wipeLastFrame := func(data []byte) []byte {
		end := (len(bytes.TrimRight(data, "\x00")) + blockSize - 1) &^ (blockSize - 1)
		clear(data[end-2*blockSize : end])
		return data
	}
	halve := func(data []byte) []byte { return data[:len(bytes.TrimRight(data, "\x00"))/2] }
	for name, spoil := range map[string]func(*MemFS) error{
		"last journal frame": func(fs *MemFS) error { return fs.Corrupt(journal, wipeLastFrame) },
		"journal cut short":  func(fs *MemFS) error { return fs.Corrupt(journal, halve) },
		"journal missing":    func(fs *MemFS) error { return fs.Remove(journal) },
		"journal frame before the last, no marks": func(fs *MemFS) error {
			return errors.Join(fs.Remove(marksName), fs.Corrupt(journal, func(data []byte) []byte {
				end := len(bytes.TrimRight(data, "\x00"))
				clear(data[end-60<<10 : end-20<<10])
				return data
			}))
		},
		"last checkpoint":      func(fs *MemFS) error { return fs.Corrupt(checkpoint, wipeLastFrame) },
		"checkpoint cut short": func(fs *MemFS) error { return fs.Corrupt(checkpoint, halve) },
		"checkpoint missing":   func(fs *MemFS) error { return fs.Remove(checkpoint) },
		"first checkpoint, no marks": func(fs *MemFS) error {
			return errors.Join(fs.Remove(marksName), fs.Corrupt(checkpoint, func(data []byte) []byte {
				clear(data[:2*blockSize])
				return data
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			fs := pristine.Crash(nil)
			must(t, spoil(fs))
			n, err := openNode(fs, 1)
			if !errors.Is(err, ErrDamaged) {
				t.Fatalf("open = %v", err)
			}
			if n != nil {
				must(t, n.write(publishes(1, 1, 10)...))
				must(t, n.Close())
			}
			aside, err := SetAside(fs)
			must(t, err)
			if kept := filesIn(t, fs, aside+"/"+segmentDir); len(kept) != 2 {
				t.Fatalf("segments kept: %v", kept)
			}
			mustOpen(t, fs).expectWhole(t, nil)
		})
	}
}

func TestSegmentCutShortIsReportedOnOpening(t *testing.T) {
	fs, history := storeToDamage(t)
	name := filesIn(t, fs, segmentDir)[0].Name
	must(t, fs.Corrupt(name, func(data []byte) []byte { return data[:len(data)/2] }))
	n := mustOpen(t, fs)
	if len(n.damage) != 1 || n.damage[0].File != name || n.damage[0].Group != 1 {
		t.Fatalf("damage = %v", n.damage)
	}
	n.expect(t, history)
	if lost := n.unreadable(t); lost < 290 || lost > 310 {
		t.Fatalf("%d messages lost, want those of the missing half, about 300", lost)
	}
}

func TestRecordInsideAPayloadIsNeverReturned(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	forged := testMessage(9, 2, 20)
	payload := make([]byte, headSize(&forged))
	putHead(payload, &forged, kindMessage, 0)
	payload = slices.Concat(payload, forged.Payload)
	m := n.Messages(1)
	m.Append(Message{Seq: 1, Payload: payload, CRC: Checksum(payload)}, testMessage(1, 2, 20))
	must(t, m.flushAll())
	must(t, fs.Corrupt(filesIn(t, fs, segmentDir)[0].Name, func(data []byte) []byte {
		data[len(segmentHeader)+4] = recordHead // the first record now ends where its payload begins
		return data
	}))
	r := m.Reader()
	defer r.Close()
	if got, err := r.Read(2); err != nil || !sameMessage(got, testMessage(1, 2, 20)) {
		t.Fatalf("Read = %q, %v", got.Payload, err)
	}
}

func TestUnreadableSectors(t *testing.T) {
	pristine, history := storeToDamage(t)
	for _, f := range filesIn(t, pristine, journalDir, checkpointDir) {
		for off := int64(0); off < f.Size; off += blockSize {
			fs := pristine.Crash(nil)
			must(t, fs.BreakSector(f.Name, off))
			mustOpen(t, fs).expect(t, history)
		}
		fs := pristine.Crash(nil)
		must(t, errors.Join(fs.BreakSector(f.Name, 0), fs.BreakSector(f.Name, blockSize)))
		if _, err := openNode(fs, 1); !errors.Is(err, ErrBadSector) {
			t.Fatalf("with two unreadable blocks in %s: %v", f.Name, err)
		}
	}

	// In a segment, the messages around it stay readable, and compaction drops none.
	pristine = pristine.Crash(nil)
	n := mustOpen(t, pristine)
	must(t, pristine.BreakSector(filesIn(t, pristine, segmentDir)[0].Name, 5*blockSize))
	r, failed := n.Messages(1).Reader(), 0
	defer r.Close()
	for seq := range uint64(600) {
		if _, err := r.Read(seq + 1); errors.Is(err, ErrBadSector) {
			failed++
		}
	}
	if failed == 0 || failed > 90 {
		t.Fatalf("%d reads failed", failed)
	}
	n.Messages(1).SetCompression(true)
	if err := n.Messages(1).Compact(n.streams[1]); !errors.Is(err, ErrBadSector) {
		t.Fatalf("Compact = %v", err)
	}
}

func TestAnUnreadableSectorAmongTheFirstMessages(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	must(t, n.write(publishes(1, 8, 3*blockSize)...))
	must(t, n.checkpoint())
	must(t, fs.BreakSector(filesIn(t, fs, segmentDir)[0].Name, 4*blockSize))
	for _, through := range []uint64{0, 8} {
		r := n.Messages(1).Reader()
		r.Expect(through)
		for seq := uint64(1); seq <= 8; seq++ {
			if _, err := r.Read(seq); errors.Is(err, ErrBadSector) != (seq == 2) {
				t.Errorf("expecting %d, Read(%d) = %v; only 2 is unreadable", through, seq, err)
			}
		}
		r.Close()
	}
}

// A write-back that fails while its file is closed may be reported to nobody.
func TestAWriteLostWhileItsFileWasClosedKeepsTheJournal(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	var history []command
	for g := range Group(maxOpenSegments + 1) {
		history = append(history, publishes(g+1, 2, 100)...)
	}
	must(t, n.write(history...))
	must(t, n.Messages(1).flushAll())
	f, err := fs.Open(n.Messages(1).active.name(), 0)
	must(t, err)
	must(t, errors.Join(writeZeros(f, 50, 60), f.Close()))
	if err := n.checkpoint(); !errors.Is(err, ErrFailed) {
		t.Fatalf("checkpoint = %v, want ErrFailed", err)
	}
	mustOpen(t, fs.Crash(rand.New(rand.NewPCG(1, 1)))).expectWhole(t, history)
}

func TestAnUnreadableFirstSectorFailsASearchFromTheStart(t *testing.T) {
	fs := NewMemFS()
	n := mustOpen(t, fs)
	must(t, n.write(publishes(1, 8, 3*blockSize)...))
	must(t, n.checkpoint())
	must(t, fs.BreakSector(filesIn(t, fs, segmentDir)[0].Name, 0))
	r := n.Messages(1).Reader()
	defer r.Close()
	if _, err := r.Next(0); !errors.Is(err, ErrBadSector) {
		t.Errorf("Next(0) = %v", err)
	}
}

func TestACompressedRecordCannotClaimMoreThanItsSegmentHolds(t *testing.T) {
	m := mustOpen(t, NewMemFS()).Messages(1)
	claim := binary.AppendUvarint(nil, 100<<20)
	m.add(&Message{Seq: 1, Time: 1, Payload: claim, CRC: Checksum(claim)}, kindPacked, run{first: 1, count: 1, bytes: 100})
	r := m.Reader()
	defer r.Close()
	if _, err := r.Read(1); !errors.Is(err, ErrDamaged) || cap(r.unpacked) >= 100<<20 {
		t.Errorf("Read = %v, with a buffer of %d bytes", err, cap(r.unpacked))
	}
}
