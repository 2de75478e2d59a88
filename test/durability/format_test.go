package durability

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/storage"
)

// Once a format is released its sample must never be written again: a change
// that stops it from opening stops users' data from opening.
var newSample = flag.String("sample", "", "write a sample of the current format to this `directory`, which must not exist")

const sampleDir = "testdata/format-1"

// writeSample leaves a directory with something of everything: plain and
// compressed segments, with and without an index, several checkpoints, and a
// journal to replay after them.
func writeSample(t *testing.T) {
	s := newSite(t, storage.NewMemFS())
	s.addStream(jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, Duplicates: forever, Description: "sample"})
	s.addStream(jetstream.StreamConfig{Name: "PACKED", Compression: jetstream.S2Compression})
	s.addStream(jetstream.StreamConfig{Name: "WORK", Retention: jetstream.WorkQueuePolicy})
	s.addStream(jetstream.StreamConfig{Name: "KEYS", Subjects: []string{"keys.*"}, MaxMsgsPerSubject: 1})
	s.addStream(jetstream.StreamConfig{Name: "GONE"})
	s.addConsumer("WORK", jetstream.ConsumerConfig{Durable: "WORKER", AckWait: forever})
	s.publishNumbered("PACKED", 50)
	s.publishNumbered("WORK", 4)
	s.publishNumbered("keys.a", 3)
	s.publishNumbered("orders.new", 3)
	_, err := s.js.PublishMsg(s.ctx, &nats.Msg{Subject: "orders.paid", Header: nats.Header{"Nats-Msg-Id": {"paid-1"}}, Data: []byte("paid")})
	s.must(err)
	s.must(s.fetch("WORK", "WORKER", 1, 2)[0].DoubleAck(s.ctx))
	s.stop()
	s.start()
	s.must(s.stream("PACKED").DeleteMsg(s.ctx, 7))
	s.must(s.js.DeleteStream(s.ctx, "GONE"))
	s.stop()

	s.start()
	s.must(s.stream("ORDERS").DeleteMsg(s.ctx, 2))
	s.publish("orders.new", "in the journal")
	s.publishNumbered("keys.b", 2)
	s.must(s.fetch("WORK", "WORKER", 3)[0].DoubleAck(s.ctx))
	s.addStream(jetstream.StreamConfig{Name: "NEW"})
	s.addConsumer("NEW", jetstream.ConsumerConfig{Durable: "READER"})
	s.publish("NEW", "only in the journal")
	s.crash(nil)

	files := s.files(".")
	delete(files, "reserve")
	journal := slices.Sorted(maps.Keys(s.files("journal")))
	for _, released := range journal[:len(journal)-1] {
		delete(files, released)
	}
	s.must(os.Mkdir(*newSample, 0o755))
	for name, data := range files {
		if strings.HasPrefix(name, "journal/") { // without the zeros ahead of the last frame
			data = data[:(len(bytes.TrimRight(data, "\x00"))+4095)&^4095]
		}
		name = filepath.Join(*newSample, name)
		s.must(errors.Join(os.MkdirAll(filepath.Dir(name), 0o755), os.WriteFile(name, data, 0o644)))
	}
}

func TestFormat1Opens(t *testing.T) {
	if *newSample != "" {
		writeSample(t)
	}
	files, sample := map[string][]byte{}, os.DirFS(sampleDir)
	if err := fs.WalkDir(sample, ".", func(name string, e fs.DirEntry, err error) error {
		if err == nil && !e.IsDir() {
			files[name], err = fs.ReadFile(sample, name)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	s := newSite(t, diskWith(t, files))

	s.expectHeld("ORDERS", map[uint64]string{1: "message 1", 3: "message 3", 4: "paid", 5: "in the journal"})
	s.expectHeld("WORK", map[uint64]string{2: "message 2", 4: "message 4"})
	s.expectHeld("KEYS", map[uint64]string{3: "message 3", 5: "message 2"})
	s.expectHeld("NEW", map[uint64]string{1: "only in the journal"})
	packed := map[uint64]string{}
	for seq := uint64(1); seq <= 50; seq++ {
		packed[seq] = fmt.Sprint("message ", seq)
	}
	delete(packed, 7)
	s.expectHeld("PACKED", packed)
	if _, err := s.js.Stream(s.ctx, "GONE"); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("the deleted stream: %v", err)
	}

	orders := s.stream("ORDERS")
	paid, err := orders.GetLastMsgForSubject(s.ctx, "orders.paid")
	s.must(err)
	if paid.Header.Get("Nats-Msg-Id") != "paid-1" || paid.Time.Before(time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)) || orders.CachedInfo().Config.Description != "sample" {
		t.Errorf("message %+v in stream %+v", paid, orders.CachedInfo().Config)
	}
	if ack := s.publish("orders.paid", "again", jetstream.WithMsgID("paid-1")); !ack.Duplicate || ack.Sequence != 4 {
		t.Errorf("a duplicate got %+v", ack)
	}
	if info := s.consumer("WORK", "WORKER").CachedInfo(); info.NumAckPending != 1 || info.NumPending != 1 || info.Delivered.Consumer != 3 {
		t.Errorf("consumer = %+v", info)
	}
	s.fetch("WORK", "WORKER", 4)
	s.fetch("NEW", "READER", 1)
	s.expectNext("orders.new", 6)
	if log := s.log.String(); log != "" {
		t.Errorf("the server complained: %s", log)
	}
}
