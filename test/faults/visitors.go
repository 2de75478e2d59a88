package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// openVisitors makes streams of each kind under names never used before, and
// stores a few messages in each.
func (t *trial) openVisitors(round int) (visitors []*ledger) {
	for i, config := range []jetstream.StreamConfig{
		{Replicas: 3},
		{Replicas: 1},
		{Replicas: 3, Storage: jetstream.MemoryStorage},
		{Replicas: 3, Compression: jetstream.S2Compression, MaxAge: time.Hour},
	} {
		config.Name = fmt.Sprintf("VISITOR-%d-%d", round, i)
		l := t.newStreamWith(config, 4096)
		for n := range uint32(20) {
			t.require("publish to "+l.stream, func(ctx context.Context) error { return l.publish(ctx, t.admin(), msgID{0, n}) })
		}
		t.createConsumer(l.stream, workerName)
		visitors = append(visitors, l)
	}
	return visitors
}

// closeVisitors reads the streams through new consumers and deletes them.
func (t *trial) closeVisitors(visitors []*ledger) {
	for _, l := range visitors {
		t.assess(l, t.replay(l, uint64(l.count())), "", "replayed")
		t.require("delete "+l.stream, func(ctx context.Context) error {
			return except(t.admin().DeleteStream(ctx, l.stream), jetstream.ErrStreamNotFound)
		})
	}
}

// visit is a client that starts consumers and subscriptions, and leaves without
// ending them. Only its durable consumer is deleted: the rest is the server's to clear up.
func (t *trial) visit(n *node, l *ledger, round int) {
	js := t.connect(n)
	defer js.Conn().Close()
	name := fmt.Sprintf("visitor-%d-%s", round, n.name)
	t.createConsumer(l.stream, name)
	t.require("visit "+n.name, func(ctx context.Context) error {
		for i := range 20 {
			if _, err := js.Conn().Subscribe(fmt.Sprintf("%s.%d.>", name, i), func(*nats.Msg) {}); err != nil {
				return err
			}
		}
		ordered, err := js.OrderedConsumer(ctx, l.stream, jetstream.OrderedConsumerConfig{InactiveThreshold: 5 * time.Second})
		if err != nil {
			return err
		}
		durable, err := js.Consumer(ctx, l.stream, name)
		if err != nil {
			return err
		}
		for _, consumer := range []jetstream.Consumer{ordered, durable} {
			if _, err := consumer.Next(jetstream.FetchMaxWait(time.Second)); err != nil {
				return err
			}
		}
		return nil
	})
	t.require("watch the bucket", func(ctx context.Context) error {
		bucket, err := js.KeyValue(ctx, kvBucket)
		if err == nil {
			_, err = bucket.WatchAll(t.ctx)
		}
		return err
	})
	t.require("delete consumer "+name, func(ctx context.Context) error {
		return except(js.DeleteConsumer(ctx, l.stream, name), jetstream.ErrConsumerNotFound)
	})
}

// except drops the error with which a repeated request says that the first one worked.
func except(err, harmless error) error {
	if errors.Is(err, harmless) {
		return nil
	}
	return err
}
