package replica

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/dotbus/dotbus/internal/catalog"
	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/storage"
	"github.com/dotbus/dotbus/internal/stream"
)

// patience is how long a test waits for what should take milliseconds.
const patience = 2 * time.Minute

// outcome hears what became of one command.
type outcome func(stream.Outcome, error)

// client stands in for the JetStream shell.
type client struct {
	stream  *Stream
	onLead  func(leading bool)
	waiting replies // guarded by the batch lock
}

type replies map[int]outcome // by place in the batch

func (c *client) Lead(leading bool) {
	if c.onLead != nil {
		c.onLead(leading)
	}
}

func (c *client) Seal(*stream.Batch) Proposal {
	waiting := c.waiting
	c.waiting = nil
	return waiting
}

func (r replies) Applied(fx *stream.Effects) {
	for i, o := range fx.Outcomes {
		if done := r[i]; done != nil {
			done(o, nil)
		}
	}
}

func (r replies) Failed(err error) {
	for i := 0; len(r) > 0; i++ {
		if done := r[i]; done != nil {
			delete(r, i)
			done(stream.Outcome{}, err)
		}
	}
}

// submit adds one command.
func (c *client) submit(add func(*stream.Batch), done outcome) {
	b, err := c.stream.Begin()
	if err != nil {
		done(stream.Outcome{}, err)
		return
	}
	if c.waiting == nil {
		c.waiting = replies{}
	}
	c.waiting[b.Len()] = done
	add(b)
	c.stream.End()
	c.stream.Kick()
}

func publish(payload string) func(*stream.Batch) {
	return func(b *stream.Batch) { b.Publish([]byte("s.x"), nil, []byte(payload)) }
}

func setConfig(version uint64, change func(*jsapi.StreamConfig)) func(*stream.Batch) {
	config := &jsapi.StreamConfig{
		Name: "S", Subjects: []string{"s.>"},
		MaxMsgs: -1, MaxBytes: -1, MaxMsgsPerSubject: -1, MaxMsgSize: -1, MaxConsumers: -1,
	}
	if change != nil {
		change(config)
	}
	return func(b *stream.Batch) { b.SetConfig(config, version) }
}

// contents reads every message that a replica's state lists.
func contents(s *Stream) (map[uint64]string, error) {
	state := s.Lock()
	defer s.Unlock()
	reader := s.Reader()
	defer reader.Close()
	found := map[uint64]string{}
	for seq := state.Next("", 1); seq != 0; seq = state.Next("", seq+1) {
		m, err := reader.Read(seq)
		if err != nil {
			return nil, fmt.Errorf("message %d: %w", seq, err)
		}
		found[seq] = string(m.Payload)
	}
	return found, nil
}

// single is a node with its own goroutines and no peers.
type single struct {
	*Node
	t testing.TB
}

func startSingle(t testing.TB, fs storage.FS) single {
	t.Helper()
	n, err := Open(Options{FS: fs, Name: "solo", Catalog: catalog.New(), SyncInterval: time.Minute, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))})
	if err != nil {
		t.Fatal(err)
	}
	n.Start()
	t.Cleanup(func() { _ = n.Close() })
	return single{n, t}
}

// open hosts a stream, and waits until it leads and has a config.
func (n single) open(id GroupID, spec Spec) *client {
	n.t.Helper()
	c := new(client)
	c.stream = n.Host(id, spec, c)
	eventually(n.t, "the stream leads", c.stream.Leading)
	n.must(c, setConfig(1, nil))
	return c
}

func (n single) try(c *client, add func(*stream.Batch)) (stream.Outcome, error) {
	n.t.Helper()
	var result stream.Outcome
	failure := make(chan error, 1)
	c.submit(add, func(o stream.Outcome, err error) {
		result = o
		failure <- err
	})
	select {
	case err := <-failure:
		return result, err
	case <-time.After(patience):
		n.t.Fatal("a command got no answer")
		return result, nil
	}
}

func (n single) must(c *client, add func(*stream.Batch)) stream.Outcome {
	n.t.Helper()
	o, err := n.try(c, add)
	if err != nil || o.Err != nil {
		n.t.Fatalf("a command failed: %v, %v", err, o.Err)
	}
	return o
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// hookSyncs returns a disk on which hook stands in for each sync of the files whose names have a prefix.
func hookSyncs(fs storage.FS, prefix string, hook func(sync func() error) error) storage.FS {
	return hookedFS{fs, prefix, hook}
}

type hookedFS struct {
	storage.FS
	prefix string
	hook   func(sync func() error) error
}

type hookedFile struct {
	storage.File
	fs hookedFS
}

func (fs hookedFS) Open(name string, mode storage.Mode) (storage.File, error) {
	f, err := fs.FS.Open(name, mode)
	if err == nil && strings.HasPrefix(name, fs.prefix) {
		f = hookedFile{f, fs}
	}
	return f, err
}

func (f hookedFile) Sync() error { return f.fs.hook(f.File.Sync) }
