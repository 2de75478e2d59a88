package jetstream_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/dotbus/dotbus/internal/jsapi"
	"github.com/dotbus/dotbus/internal/servertest"
)

// client is a connection to a real server. Its methods fail the test on an error.
type client struct {
	t   *testing.T
	ctx context.Context
	srv *servertest.Server
	nc  *nats.Conn
	js  jetstream.JetStream
	// storage is what its streams are made with.
	storage jetstream.StorageType
}

func start(t *testing.T, conf string, options ...nats.Option) *client {
	t.Helper()
	return connect(t, servertest.Start(t, conf), options...)
}

func connect(t *testing.T, srv *servertest.Server, options ...nats.Option) *client {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 15*servertest.Patience)
	t.Cleanup(cancel)
	c := &client{t: t, ctx: ctx, srv: srv, nc: srv.Client(options...)}
	var err error
	c.js, err = jetstream.New(c.nc, jetstream.WithDefaultTimeout(servertest.Patience))
	c.must(err)
	return c
}

func login(name string) nats.Option { return nats.UserInfo(name, "pw") }

// onBothStorages runs a test on a server of its own for each kind of storage.
func onBothStorages(t *testing.T, test func(*testing.T, *client)) {
	t.Parallel()
	for _, storage := range []jetstream.StorageType{jetstream.FileStorage, jetstream.MemoryStorage} {
		t.Run(storage.String(), func(t *testing.T) {
			t.Parallel()
			c := start(t, "jetstream: true")
			c.storage = storage
			test(t, c)
		})
	}
}

func (c *client) must(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *client) stream(config jetstream.StreamConfig) jetstream.Stream {
	c.t.Helper()
	config.Storage = c.storage
	s, err := c.js.CreateOrUpdateStream(c.ctx, config)
	c.must(err)
	return s
}

// consumer makes one that does nothing by the clock, unless its config asks for that.
func (c *client) consumer(stream string, config jetstream.ConsumerConfig) jetstream.Consumer {
	c.t.Helper()
	if config.AckWait = cmp.Or(config.AckWait, time.Hour); config.Durable == "" {
		config.InactiveThreshold = cmp.Or(config.InactiveThreshold, time.Hour)
	}
	consumer, err := c.js.CreateOrUpdateConsumer(c.ctx, stream, config)
	c.must(err)
	return consumer
}

// publish stores one message on each subject, with the subject as its payload.
func (c *client) publish(subjects ...string) {
	c.t.Helper()
	for _, subject := range subjects {
		_, err := c.js.Publish(c.ctx, subject, []byte(subject))
		c.must(err)
	}
}

func (c *client) listen(subject string) *nats.Subscription {
	c.t.Helper()
	sub, err := c.nc.SubscribeSync(subject)
	c.must(errors.Join(err, c.nc.FlushTimeout(servertest.Patience)))
	return sub
}

func (c *client) next(sub *nats.Subscription) *nats.Msg {
	c.t.Helper()
	m, err := sub.NextMsg(servertest.Patience)
	c.must(err)
	return m
}

// request returns the first answer to a request, which may be a status.
func (c *client) request(subject, body string) *nats.Msg {
	c.t.Helper()
	return c.next(c.ask(subject, body))
}

func (c *client) ask(subject, body string) *nats.Subscription {
	c.t.Helper()
	sub := c.listen(c.nc.NewInbox())
	c.must(c.nc.PublishRequest(subject, sub.Subject, []byte(body)))
	return sub
}

// call makes an API request, and returns its error or nil.
func (c *client) call(subject, body string) *jsapi.Error {
	c.t.Helper()
	return c.refusal("$JS.API."+subject, body)
}

// refusal returns the error in the answer to a request, or nil.
func (c *client) refusal(subject, body string) *jsapi.Error {
	c.t.Helper()
	var reply jsapi.Reply
	c.must(json.Unmarshal(c.request(subject, body).Data, &reply))
	return reply.Error
}

// expectCode makes an API request that must fail with the code, or succeed if that is 0.
func (c *client) expectCode(want int, subject, body string) {
	c.t.Helper()
	if err := c.call(subject, body); (err == nil) != (want == 0) || err != nil && err.ErrCode != want {
		c.t.Errorf("%.80s %.200s: got %v, want code %d", subject, body, err, want)
	}
}

func (c *client) expectRefusal(want jetstream.ErrorCode, err error) {
	c.t.Helper()
	if refusal, ok := errors.AsType[*jetstream.APIError](err); !ok || refusal.ErrorCode != want {
		c.t.Fatalf("got %v, want code %d", err, want)
	}
}

// fetch waits for n messages.
func (c *client) fetch(from jetstream.Consumer, n int) []jetstream.Msg {
	c.t.Helper()
	batch, err := from.Fetch(n, jetstream.FetchMaxWait(servertest.Patience))
	c.must(err)
	msgs := collect(batch)
	if len(msgs) != n {
		c.t.Fatalf("got %d messages of %d: %v", len(msgs), n, batch.Error())
	}
	return msgs
}

// drain returns the messages that the consumer has now. The client's own FetchNoWait
// takes a second of silence for the end of them, and a busy machine can be slower than that.
func (c *client) drain(from jetstream.Consumer) (msgs []jetstream.Msg) {
	c.t.Helper()
	info := from.CachedInfo()
	answers := c.ask("$JS.API.CONSUMER.MSG.NEXT."+info.Stream+"."+info.Name, `{"batch":1000,"no_wait":true}`)
	m := c.next(answers)
	for ; m.Reply != ""; m = c.next(answers) {
		msgs = append(msgs, drained{m: m})
	}
	if status := m.Header.Get("Status"); status != "404" && status != "408" {
		c.t.Fatalf("the pull ended with %s", statusOf(m))
	}
	c.must(answers.Unsubscribe())
	return msgs
}

// drained is as much of a jetstream.Msg as the tests use.
type drained struct {
	jetstream.Msg
	m *nats.Msg
}

func (d drained) Subject() string { return d.m.Subject }
func (d drained) Reply() string   { return d.m.Reply }
func (d drained) Ack() error      { return d.m.Respond(nil) }

func (d drained) Metadata() (*jetstream.MsgMetadata, error) {
	meta, err := d.m.Metadata()
	if err != nil {
		return nil, err
	}
	return &jetstream.MsgMetadata{Sequence: jetstream.SequencePair{Stream: meta.Sequence.Stream}, NumDelivered: meta.NumDelivered}, nil
}

func collect(batch jetstream.MessageBatch) (msgs []jetstream.Msg) {
	for m := range batch.Messages() {
		msgs = append(msgs, m)
	}
	return msgs
}

func (c *client) meta(m jetstream.Msg) *jetstream.MsgMetadata {
	c.t.Helper()
	meta, err := m.Metadata()
	c.must(err)
	return meta
}

func (c *client) expectSeqs(msgs []jetstream.Msg, want ...uint64) {
	c.t.Helper()
	var got []uint64
	for _, m := range msgs {
		got = append(got, c.meta(m).Sequence.Stream)
	}
	if !slices.Equal(got, want) {
		c.t.Fatalf("got sequences %v, want %v", got, want)
	}
}

// expectHeld checks which sequences a stream holds.
func (c *client) expectHeld(s jetstream.Stream, want ...uint64) {
	c.t.Helper()
	info, err := s.Info(c.ctx)
	c.must(err)
	var got []uint64
	for seq := uint64(1); seq <= info.State.LastSeq; seq++ {
		if _, err := s.GetMsg(c.ctx, seq); !errors.Is(err, jetstream.ErrMsgNotFound) {
			c.must(err)
			got = append(got, seq)
		}
	}
	if !slices.Equal(got, want) || info.State.Msgs != uint64(len(want)) {
		c.t.Fatalf("the stream holds %v and counts %d, want %v", got, info.State.Msgs, want)
	}
}

func (c *client) info(of jetstream.Consumer) *jetstream.ConsumerInfo {
	c.t.Helper()
	info, err := of.Info(c.ctx)
	c.must(err)
	return info
}

func statusOf(m *nats.Msg) string { return m.Header.Get("Status") + " " + m.Header.Get("Description") }
