package replica

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const testGroup GroupID = 7

func expectContents(t *testing.T, s *Stream, want map[uint64]string) {
	t.Helper()
	got, err := contents(s)
	if err != nil || !maps.Equal(got, want) {
		t.Fatalf("the stream holds %d messages (%v), want %d", len(got), err, len(want))
	}
}

func TestConfirmedWritesSurvive(t *testing.T) {
	for name, stop := range map[string]func(single, *storage.MemFS) *storage.MemFS{
		"a power cut": func(_ single, fs *storage.MemFS) *storage.MemFS { return fs.Crash(rand.New(rand.NewPCG(1, 2))) },
		"a clean stop": func(n single, fs *storage.MemFS) *storage.MemFS {
			if err := n.Close(); err != nil {
				t.Error(err)
			}
			return fs
		},
	} {
		t.Run(name, func(t *testing.T) {
			fs, want := storage.NewMemFS(), map[uint64]string{}
			for round := range 3 {
				n := startSingle(t, fs)
				c := n.open(testGroup, Spec{})
				expectContents(t, c.stream, want)
				for i := range 20 {
					payload := strconv.Itoa(100*round + i)
					want[n.must(c, publish(payload)).Seq] = payload
				}
				fs = stop(n, fs)
			}
			if len(want) != 60 {
				t.Fatalf("60 publishes got %d sequences", len(want))
			}
		})
	}
}

func TestCatalogIsCurrentAfterOpen(t *testing.T) {
	fs := storage.NewMemFS()
	n := startSingle(t, fs)
	create := catalog.Command{
		Op: catalog.Create, Quota: catalog.Quota{Streams: -1, Account: -1, Node: -1},
		Stream: catalog.Stream{ID: testGroup, Account: "A", Config: &jsapi.StreamConfig{Name: "S"}},
	}
	done := make(chan error, 1)
	n.Catalog().Propose(create.Encode(), func(_ catalog.Result, err error) { done <- err })
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	state := catalog.New()
	again, err := Open(Options{FS: fs.Crash(nil), Name: "renamed", Catalog: state})
	if err != nil {
		t.Fatal(err)
	}
	defer again.Close()
	if state.Stream("A", "S") == nil {
		t.Fatal("the stream is not in the catalog")
	}
}

func TestMemoryStreamsStayOffTheDisk(t *testing.T) {
	fs := storage.NewMemFS()
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{Memory: true})
	expectContents(t, c.stream, map[uint64]string{n.must(c, publish("secret")).Seq: "secret"})
	if err := n.Close(); err != nil || onDisk(fs, "secret") {
		t.Fatalf("the message reached the disk, or Close failed: %v", err)
	}
	expectContents(t, startSingle(t, fs).open(testGroup, Spec{Memory: true}).stream, nil)
}

// files lists all of a disk's files.
func files(fs *storage.MemFS, dir string) (names []string) {
	entries, _ := fs.List(dir)
	for _, e := range entries {
		if name := path.Join(dir, e.Name); e.IsDir {
			names = append(names, files(fs, name)...)
		} else {
			names = append(names, name)
		}
	}
	return names
}

func onDisk(fs *storage.MemFS, text string) (found bool) {
	for _, name := range files(fs, ".") {
		_ = fs.Corrupt(name, func(data []byte) []byte { // the file may have gone meanwhile
			found = found || bytes.Contains(data, []byte(text))
			return data
		})
	}
	return found
}

func TestSecureDeleteErasesEveryCopy(t *testing.T) {
	fs := storage.NewMemFS()
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{})
	seq := n.must(c, publish("top secret")).Seq
	kept := n.must(c, publish("public")).Seq
	if !onDisk(fs, "top secret") {
		t.Fatal("a confirmed message is not on the disk")
	}
	n.must(c, func(b *stream.Batch) { b.DeleteMsg(seq, true) })
	eventually(t, "the message is erased", func() bool { return !onDisk(fs, "top secret") })
	expectContents(t, c.stream, map[uint64]string{kept: "public"})
}

func TestSecureDeleteIsFinishedAfterACrashAtAnyStep(t *testing.T) {
	const secret = "top.secret" // as a subject, it is in the checkpoints too
	start := storage.NewMemFS()
	n := startSingle(t, start)
	c := n.open(testGroup, Spec{})
	seq := n.must(c, func(b *stream.Batch) { b.Publish([]byte(secret), nil, []byte(secret)) }).Seq
	want := map[uint64]string{n.must(c, publish("public")).Seq: "public"}
	if err := n.Close(); err != nil {
		t.Fatal(err)
	}
	erased := func(n single, fs *storage.MemFS) bool { return !onDisk(fs, secret) && !n.store.Erasing() }
	for writes, whole := 0, false; !whole; writes++ {
		t.Run(fmt.Sprint("after ", writes), func(t *testing.T) {
			fs := start.Crash(nil)
			n := startSingle(t, fs)
			c := n.open(testGroup, Spec{})
			cut := fs.Writes() + writes
			fs.CutPowerAfter(writes)
			_, err := n.try(c, func(b *stream.Batch) { b.DeleteMsg(seq, true) })
			eventually(t, "the power is off, or all is done", func() bool {
				whole = erased(n, fs)
				return whole || fs.Writes() >= cut
			})
			if err != nil {
				return // it was not confirmed
			}
			fs = fs.Crash(rand.New(rand.NewPCG(uint64(writes), 0)))
			n = startSingle(t, fs)
			eventually(t, "the message is erased", func() bool { return erased(n, fs) })
			expectContents(t, n.open(testGroup, Spec{}).stream, want)
		})
		whole = whole || t.Failed()
	}
}

func TestSecureDeleteIsFinishedWhenAReaderLetsGo(t *testing.T) {
	fs := storage.NewMemFS()
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{})
	seq := n.must(c, publish("top secret")).Seq
	c.stream.Lock()
	reader := c.stream.Reader()
	c.stream.Unlock()
	n.must(c, func(b *stream.Batch) { b.DeleteMsg(seq, true) })
	eventually(t, "the node has gone idle", func() bool {
		idle := make(chan bool)
		n.post(func() { idle <- !n.saver.untrimmed && !n.saver.busy })
		return <-idle
	})
	reader.Close()
	eventually(t, "the message is erased", func() bool { return !onDisk(fs, "top secret") && !n.store.Lingering() })
}

func TestFailedSyncIsAnsweredAndOutlived(t *testing.T) {
	fs := storage.NewMemFS()
	var failing atomic.Bool
	n := startSingle(t, hookSyncs(fs, "journal/", func(sync func() error) error {
		if failing.Swap(false) {
			return storage.ErrSyncFailed
		}
		return sync()
	}))
	c := n.open(testGroup, Spec{})
	want := map[uint64]string{n.must(c, publish("before")).Seq: "before"}
	failing.Store(true)
	if _, err := n.try(c, publish("doubtful")); !errors.Is(err, storage.ErrSyncFailed) {
		t.Fatalf("a write whose sync failed got %v", err)
	}
	eventually(t, "writes are taken again", func() bool {
		o, err := n.try(c, publish("after"))
		want[o.Seq] = "after"
		return err == nil
	})
	got, err := contents(startSingle(t, fs.Crash(rand.New(rand.NewPCG(3, 4)))).open(testGroup, Spec{}).stream)
	for seq, payload := range want {
		if seq != 0 && got[seq] != payload {
			t.Errorf("message %d is %q (%v), want %q", seq, got[seq], err, payload)
		}
	}
}

// stallable returns a disk that holds every sync while the lock is held.
func stallable(fs storage.FS) (storage.FS, sync.Locker) {
	var stall sync.RWMutex
	return hookSyncs(fs, "", func(sync func() error) error {
		stall.RLock()
		defer stall.RUnlock()
		return sync()
	}), &stall
}

func TestPublishersWaitForASlowDisk(t *testing.T) {
	fs, stall := stallable(storage.NewMemFS())
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{})
	var confirmed sync.WaitGroup
	payload := strings.Repeat("x", 64<<10)
	stall.Lock()
	for stuck := false; !stuck; {
		confirmed.Add(1)
		c.submit(publish(payload), func(_ stream.Outcome, err error) {
			if confirmed.Done(); err != nil {
				t.Error(err)
			}
		})
		if room := c.stream.Backlogged(); room != nil {
			select {
			case <-room:
			case <-time.After(200 * time.Millisecond):
				stuck = true
			}
		}
		if pending := n.Stats().PendingBytes; pending > maxGroupFlight+3*fullBatch {
			t.Errorf("%d bytes were accepted while the disk stood still", pending)
			stuck = true
		}
	}
	stall.Unlock()
	confirmed.Wait()
	eventually(t, "nothing is pending", func() bool { return n.Stats().PendingBytes == 0 && c.stream.Backlogged() == nil })
}

func TestEntriesStayBoundedWhenNobodyWaits(t *testing.T) {
	fs, stall := stallable(storage.NewMemFS())
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{})
	payload := strings.Repeat("x", 1<<20)
	seqs := make(chan uint64, 32)
	stall.Lock()
	for range cap(seqs) {
		c.submit(func(b *stream.Batch) {
			if b.Size() > maxBatch {
				t.Errorf("a batch of %d bytes is still open", b.Size())
			}
			publish(payload)(b)
		}, func(o stream.Outcome, _ error) { seqs <- o.Seq })
	}
	stall.Unlock()
	for want := range uint64(cap(seqs)) {
		if got := <-seqs; got != want+1 {
			t.Fatalf("message %d got sequence %d", want+1, got)
		}
	}
}

// Sequences must not be issued twice even when the journal has lost the entries that issued them.
func TestJournalDamageBeyondRepairCostsOnlyItsEntries(t *testing.T) {
	for lost, next := range map[uint64]uint64{5: 11, 10: 10 + maxFrameMessages} {
		t.Run(fmt.Sprint("message ", lost), func(t *testing.T) {
			fs := storage.NewMemFS()
			n := startSingle(t, fs)
			c := n.open(testGroup, Spec{})
			want := map[uint64]string{}
			for i := range 10 {
				payload := fmt.Sprintf("message %d.", i+1)
				want[n.must(c, publish(payload)).Seq] = payload
			}
			fs = fs.Crash(nil)
			if len(files(fs, "segments")) > 0 {
				t.Skip("the machine was so slow that a checkpoint came first")
			}
			for _, name := range files(fs, "journal") {
				_ = fs.Corrupt(name, func(data []byte) []byte { // it exists
					if at := bytes.Index(data, []byte(want[lost])); at >= 0 {
						clear(data[at&^4095:][:2*4096]) // the frame and its parity
					}
					return data
				})
			}
			delete(want, lost)
			for round := range uint64(2) {
				n = startSingle(t, fs)
				c = n.open(testGroup, Spec{})
				expectContents(t, c.stream, want)
				if seq := n.must(c, publish("next")).Seq; seq != next+round || round == 0 && n.Stats().Damage == 0 {
					t.Fatalf("the next message got sequence %d, and %d damages were counted", seq, n.Stats().Damage)
				}
				want[next+round], fs = "next", fs.Crash(nil)
			}
		})
	}
}

func TestAsyncStreamsDoNotWaitForTheDisk(t *testing.T) {
	mem := storage.NewMemFS()
	fs, stall := stallable(mem)
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{Async: true})
	stall.Lock()
	want := map[uint64]string{n.must(c, publish("early")).Seq: "early"}
	stall.Unlock()
	eventually(t, "it is synced all the same", func() bool { return n.Stats().PendingBytes == 0 })
	expectContents(t, startSingle(t, mem.Crash(rand.New(rand.NewPCG(5, 6)))).open(testGroup, Spec{}).stream, want)
}

func TestMessagesExpireWithNoTraffic(t *testing.T) {
	n := startSingle(t, storage.NewMemFS())
	c := n.open(testGroup, Spec{})
	n.must(c, setConfig(2, func(c *jsapi.StreamConfig) { c.MaxAge = 20 * time.Millisecond }))
	n.must(c, publish("brief"))
	eventually(t, "it has expired", func() bool {
		defer c.stream.Unlock()
		return c.stream.Lock().Msgs() == 0
	})
}

func TestSpaceComesBack(t *testing.T) {
	for name, remove := range map[string]func(single, *client){
		"purge":  func(n single, c *client) { n.must(c, func(b *stream.Batch) { b.Purge(jsapi.PurgeRequest{}) }) },
		"delete": func(n single, _ *client) { n.Delete(testGroup) },
	} {
		t.Run(name, func(t *testing.T) {
			fs := storage.NewMemFS()
			n := startSingle(t, fs)
			c := n.open(testGroup, Spec{})
			for range 16 {
				n.must(c, publish(strings.Repeat("x", 1<<20)))
			}
			remove(n, c)
			eventually(t, "the space is free", func() bool { return len(files(fs, "segments")) == 0 && len(files(fs, "journal")) <= 1 })
		})
	}
}

func TestDeletedStreamAnswersAndStaysGone(t *testing.T) {
	fs := storage.NewMemFS()
	n := startSingle(t, fs)
	c := n.open(testGroup, Spec{})
	n.Delete(testGroup)
	eventually(t, "it refuses commands", func() bool {
		_, err := n.try(c, publish("late"))
		return errors.Is(err, ErrNotLeader)
	})
	answer := make(chan error, 1)
	c.stream.Barrier(func(err error) { answer <- err })
	if err := errors.Join(<-answer, n.Close()); !errors.Is(err, ErrClosed) {
		t.Fatalf("a barrier on a deleted stream got %v", err)
	}
	if stored := startSingle(t, fs).Stored(); len(stored) != 0 {
		t.Fatalf("the disk still has %v", stored)
	}
}
