package main

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// natsClient uses a work-queue stream with a pull consumer for tasks, and core NATS for the rest.
type natsClient struct {
	conn *nats.Conn
	js   jetstream.JetStream
}

const consumerName = "workers"

func dialNATS() (client, error) {
	conn, err := nats.Connect(address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(patience), jetstream.WithPublishAsyncTimeout(patience))
	return natsClient{conn, js}, err
}

func (c natsClient) declare(queue string) error {
	stream, err := c.js.CreateStream(context.Background(), jetstream.StreamConfig{
		Name: queue, Subjects: []string{"tasks." + queue}, Retention: jetstream.WorkQueuePolicy, Storage: jetstream.FileStorage,
	})
	if err != nil {
		return err
	}
	// This bound makes acknowledgements gate deliveries, as RabbitMQ's prefetch does.
	_, err = stream.CreateConsumer(context.Background(), jetstream.ConsumerConfig{
		Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: workersPerQueue * prefetch,
	})
	return err
}

func (c natsClient) producer(queue string) (sender, error) {
	subject := "tasks." + queue
	return func(payload []byte) (func() error, error) {
		ack, err := c.js.PublishAsync(subject, payload)
		return func() error {
			select {
			case <-ack.Ok():
				return nil
			case err := <-ack.Err():
				return err
			}
		}, err
	}, nil
}

func (c natsClient) work(queue string, handle handler) error {
	consumer, err := c.js.Consumer(context.Background(), queue, consumerName)
	if err != nil {
		return err
	}
	_, err = consumer.Consume(func(msg jetstream.Msg) {
		handle(msg.Data())
		_ = msg.Ack() // a lost one leaves its task in the queue, which is checked
	}, jetstream.PullMaxMessages(prefetch))
	return err
}

func (c natsClient) waiting(queue string) (int, error) {
	stream, err := c.js.Stream(context.Background(), queue)
	if err != nil {
		return 0, err
	}
	return int(stream.CachedInfo().State.Msgs), nil
}

func (c natsClient) publisher(topic string) (sender, error) {
	subject := "events." + topic + ".created"
	return func(payload []byte) (func() error, error) { return nil, c.conn.Publish(subject, payload) }, nil
}

func (c natsClient) subscribe(topic string, handle handler) error {
	return c.listen("events."+topic+".*", "", func(msg *nats.Msg) { handle(msg.Data) })
}

func (c natsClient) caller(service string, handleReply handler) (sender, error) {
	subject, inbox := "rpc."+service, c.conn.NewInbox()
	send := func(payload []byte) (func() error, error) { return nil, c.conn.PublishRequest(subject, inbox, payload) }
	return send, c.listen(inbox, "", func(msg *nats.Msg) { handleReply(msg.Data) })
}

func (c natsClient) serve(service string) error {
	return c.listen("rpc."+service, service, func(msg *nats.Msg) { _ = msg.Respond(msg.Data) })
}

func (c natsClient) listen(subject, group string, handle nats.MsgHandler) error {
	if _, err := c.conn.QueueSubscribe(subject, group, handle); err != nil {
		return err
	}
	return c.conn.Flush()
}

func (c natsClient) close() error {
	defer c.conn.Close()
	return c.conn.FlushTimeout(10 * time.Second)
}
