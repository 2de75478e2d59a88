package stream_test

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/stream"
)

// busyRig returns a stream that has every kind of checkpoint part.
func busyRig(t failer) *rig {
	r := newRig(t, jsapi.StreamConfig{
		Subjects: []string{">"}, DuplicateWindow: 1e12, MaxMsgsPerSubject: 3,
		AllowRollup: true, AllowMsgTTL: true, AllowAtomic: true, AllowMsgSchedules: true,
	})
	for i := range 14 {
		r.Publish([]byte(someSubjects[i%5]), header("Nats-Msg-Id", string(rune('a'+i)), "Nats-TTL", "60"), nil)
	}
	r.Publish([]byte("later"), header("Nats-Schedule", "@hourly", "Nats-Schedule-Target", "c"), nil)
	r.DeleteMsg(3, false)
	for _, config := range []jsapi.ConsumerConfig{
		{Name: "p", AckPolicy: jsapi.AckExplicit, AckWait: 1e9, MaxDeliver: 1},
		{Name: "q", AckPolicy: jsapi.AckAll, AckWait: 1e9, FilterSubject: "a.*", DeliverPolicy: jsapi.DeliverLastPerSubject},
	} {
		id := r.consumer(config)
		r.Deliver(id, stream.Demand{MaxMsgs: 2})
		r.Nak(id, 1, 0)
	}
	r.commit()
	return r
}

// exercise uses a State in every way, and requires that it can still be saved and restored.
func exercise(r *rig) {
	for range 2 {
		for _, name := range r.ConsumerNames() {
			c := r.Consumer(name)
			c.Info(r.now)
			r.Watch(c.ID())
			r.Deliver(c.ID(), stream.Demand{MaxMsgs: 100})
			r.Ack(c.ID(), 9)
		}
		r.Publish([]byte("a.x"), header("Nats-Msg-Id", "b"), nil)
		r.Publish([]byte("a.x"), nil, nil)
		r.Purge(jsapi.PurgeRequest{Filter: "*.y"})
		r.commit()
		r.DueSchedules(r.now, 5)
		r.Deleted(10)
		r.now += 1e11
		digest := r.Digest()
		r.restart()
		same(r.t, "digest", r.Digest(), digest)
	}
}

func FuzzApply(f *testing.F) {
	for _, file := range must(filepath.Glob("testdata/*.txt")) {
		p := &player{t: f}
		p.play(string(must(os.ReadFile(file))))
		ops := map[int]bool{}
		for _, entry := range p.log {
			if !ops[len(entry)/8] {
				f.Add(entry)
			}
			ops[len(entry)/8] = true
		}
	}
	f.Fuzz(func(t *testing.T, entry []byte) {
		if r := busyRig(t); r.Apply(entry, &r.fx) == nil {
			exercise(r)
		}
	})
}

func FuzzRestore(f *testing.F) {
	parts := save(busyRig(f).State, true, map[uint64][]byte{})
	keys := slices.Sorted(maps.Keys(parts))
	for i, key := range keys {
		f.Add(uint(i), parts[key])
	}
	f.Fuzz(func(t *testing.T, which uint, part []byte) {
		damaged := maps.Clone(parts)
		damaged[keys[which%uint(len(keys))]] = part
		if s, err := stream.Restore(maps.All(damaged)); err == nil {
			exercise(&rig{State: s, t: t, now: epoch, parts: damaged})
		}
	})
}

func TestEveryPartIsNeeded(t *testing.T) {
	parts := save(busyRig(t).State, true, map[uint64][]byte{})
	for key := range parts {
		short := maps.Clone(parts)
		delete(short, key)
		if _, err := stream.Restore(maps.All(short)); err == nil {
			t.Errorf("restored without part %#x", key)
		}
	}
}

func TestNewerRulesAreRefused(t *testing.T) {
	r := newRig(t, jsapi.StreamConfig{})
	r.Publish([]byte("a"), nil, nil)
	entry := r.Seal(r.now, 7)
	same(t, "proposal", stream.ProposalOf(entry), 7)
	entry[0] = stream.Rules + 1
	if err := r.Apply(entry, &r.fx); err == nil || r.LastSeq() != 0 {
		t.Fatalf("got %v with last sequence %d", err, r.LastSeq())
	}
}

// Checksums catch damage before it gets here; this is what happens if one does not.
func TestDamagedPartsNeverPanic(t *testing.T) {
	parts := save(busyRig(t).State, true, map[uint64][]byte{})
	for key, part := range parts {
		for i := range part {
			for _, flip := range []byte{0x01, 0x06, 0x80} {
				part[i] ^= flip
				if s, err := stream.Restore(maps.All(parts)); err == nil {
					exercise(&rig{State: s, t: labelled{t, fmt.Sprintf("part %#x, byte %d", key, i)}, now: epoch, parts: maps.Clone(parts)})
				}
				part[i] ^= flip
			}
		}
	}
}

type labelled struct {
	*testing.T
	label string
}

func (l labelled) Fatalf(format string, args ...any) {
	l.T.Fatalf("%s: %s", l.label, fmt.Sprintf(format, args...))
}
