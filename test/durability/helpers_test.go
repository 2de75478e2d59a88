package durability

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/config"
	"github.com/dotbus/dotbus/internal/server"
	"github.com/dotbus/dotbus/internal/servertest"
	"github.com/dotbus/dotbus/internal/storage"
)

// site is a server on a simulated disk, and a client of it. Its methods fail the test on an error.
type site struct {
	t    *testing.T
	ctx  context.Context
	disk *storage.MemFS
	log  logBuffer
	srv  *server.Server
	nc   *nats.Conn
	js   jetstream.JetStream
}

type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func newSite(t *testing.T, disk *storage.MemFS) *site {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 6*servertest.Patience)
	s := &site{t: t, ctx: ctx, disk: disk}
	t.Cleanup(func() {
		cancel()
		s.stop()
	})
	s.start()
	return s
}

func (s *site) start() {
	s.t.Helper()
	dir := s.t.TempDir()
	file := filepath.Join(dir, "server.conf")
	s.must(os.WriteFile(file, []byte("server_name: one\njetstream: true\n"), 0o600))
	opts, err := config.Load(file, func(o *config.Options) {
		o.Listen, o.JetStream.StoreDir = config.Address{Host: "127.0.0.1"}, dir
	})
	s.must(err)
	log := slog.NewTextHandler(io.MultiWriter(s.t.Output(), &s.log), &slog.HandlerOptions{Level: slog.LevelWarn})
	s.srv, err = server.New(opts, slog.New(log))
	s.must(err)
	s.srv.UseDisk(s.disk)
	s.must(s.srv.Start())
	s.nc, err = nats.Connect(s.srv.URL(), nats.NoReconnect(), nats.Timeout(servertest.Patience))
	s.must(err)
	s.js, err = jetstream.New(s.nc)
	s.must(err)
}

// stop shuts the server down, which takes a checkpoint if the disk still works.
func (s *site) stop() {
	if s.nc != nil {
		s.nc.Close()
	}
	if s.srv != nil {
		_ = s.srv.Shutdown() // it fails on a disk without power
	}
	s.srv, s.nc = nil, nil
}

// crash leaves the server down. With a nil rng it is a kill, else a power cut.
func (s *site) crash(rng *rand.Rand) {
	s.disk = s.disk.Crash(rng)
	s.stop()
}

// eachEnd runs a test for each way that a server can stop.
func eachEnd(t *testing.T, test func(t *testing.T, s *site, end func())) {
	t.Parallel()
	for name, end := range map[string]func(*site){
		"shutdown":  (*site).stop,
		"kill":      func(s *site) { s.crash(nil) },
		"power cut": func(s *site) { s.crash(rand.New(rand.NewPCG(1, 1))) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, storage.NewMemFS())
			test(t, s, func() { end(s) })
		})
	}
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) addStream(config jetstream.StreamConfig) {
	s.t.Helper()
	_, err := s.js.CreateStream(s.ctx, config)
	s.must(err)
}

func (s *site) stream(name string) jetstream.Stream {
	s.t.Helper()
	stream, err := s.js.Stream(s.ctx, name)
	s.must(err)
	return stream
}

func (s *site) addConsumer(stream string, config jetstream.ConsumerConfig) {
	s.t.Helper()
	_, err := s.js.CreateConsumer(s.ctx, stream, config)
	s.must(err)
}

func (s *site) consumer(stream, name string) jetstream.Consumer {
	s.t.Helper()
	consumer, err := s.js.Consumer(s.ctx, stream, name)
	s.must(err)
	return consumer
}

func (s *site) publish(subject, payload string, opts ...jetstream.PublishOpt) *jetstream.PubAck {
	s.t.Helper()
	ack, err := s.js.Publish(s.ctx, subject, []byte(payload), opts...)
	s.must(err)
	return ack
}

// expectNext checks the sequence that the next publish gets.
func (s *site) expectNext(subject string, want uint64) {
	s.t.Helper()
	if ack := s.publish(subject, "next"); ack.Sequence != want {
		s.t.Fatalf("the next publish got sequence %d, want %d", ack.Sequence, want)
	}
}

// fetch waits for messages and checks their stream sequences.
func (s *site) fetch(stream, consumer string, want ...uint64) (msgs []jetstream.Msg) {
	s.t.Helper()
	batch, err := s.consumer(stream, consumer).Fetch(len(want), jetstream.FetchMaxWait(servertest.Patience))
	s.must(err)
	var got []uint64
	for m := range batch.Messages() {
		msgs, got = append(msgs, m), append(got, s.meta(m).Sequence.Stream)
	}
	if !slices.Equal(got, want) {
		s.t.Fatalf("consumer %s got %v, want %v (%v)", consumer, got, want, batch.Error())
	}
	return msgs
}

func (s *site) meta(m jetstream.Msg) *jetstream.MsgMetadata {
	s.t.Helper()
	meta, err := m.Metadata()
	s.must(err)
	return meta
}

// held returns the payloads that a stream gives out, by sequence.
func (s *site) held(name string) map[uint64]string {
	s.t.Helper()
	stream, payloads := s.stream(name), map[uint64]string{}
	state := stream.CachedInfo().State
	for seq := max(1, state.FirstSeq); seq <= state.LastSeq; seq++ {
		m, err := stream.GetMsg(s.ctx, seq)
		if err == nil {
			payloads[seq] = string(m.Data)
		} else if !refused(err) {
			s.t.Fatal(err)
		}
	}
	return payloads
}

// refused reports whether the server answered with an error, rather than not at all.
func refused(err error) bool {
	_, ok := errors.AsType[*jetstream.APIError](err)
	return ok || errors.Is(err, jetstream.ErrMsgNotFound)
}

// files returns the contents of the files in a directory of the disk and below it.
func (s *site) files(dir string) map[string][]byte {
	s.t.Helper()
	entries, err := s.disk.List(dir)
	s.must(err)
	found := map[string][]byte{}
	for _, e := range entries {
		name := path.Join(dir, e.Name)
		if e.IsDir {
			maps.Copy(found, s.files(name))
			continue
		}
		f, err := s.disk.Open(name, 0)
		if errors.Is(err, os.ErrNotExist) { // a running server has just removed it
			continue
		}
		s.must(err)
		found[name], err = io.ReadAll(io.NewSectionReader(f, 0, e.Size))
		s.must(errors.Join(err, f.Close()))
	}
	return found
}

// spoil changes each file in a directory that has some text, where it first does.
func (s *site) spoil(dir, text string, change func(data []byte, at int) []byte) {
	s.t.Helper()
	spoiled := false
	for name, data := range s.files(dir) {
		if at := bytes.Index(data, []byte(text)); at >= 0 {
			s.must(s.disk.Corrupt(name, func(data []byte) []byte { return change(data, at) }))
			spoiled = true
		}
	}
	if !spoiled {
		s.t.Fatalf("no file in %s has %q", dir, text)
	}
}

func flipBit(data []byte, at int) []byte {
	data[at] ^= 4
	return data
}

const forever = 100 * 365 * 24 * time.Hour

// diskWith returns a disk that has some files.
func diskWith(t *testing.T, files map[string][]byte) *storage.MemFS {
	t.Helper()
	disk := storage.NewMemFS()
	err := errors.Join(disk.Mkdir("journal"), disk.Mkdir("checkpoints"), disk.Mkdir("segments"))
	for name, data := range files {
		f, openErr := disk.Open(name, storage.Create)
		if err = errors.Join(err, openErr); err != nil {
			t.Fatal(err)
		}
		_, err = f.WriteAt(data, 0)
		err = errors.Join(err, f.Close())
	}
	if err != nil {
		t.Fatal(err)
	}
	return disk
}
