package main

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// amqpClient uses quorum queues with publisher confirms for tasks. Events and
// calls take RabbitMQ's cheapest path, since core NATS stores nothing either:
// transient messages, exclusive classic queues, no acknowledgements, direct reply-to.
type amqpClient struct {
	conn    *amqp.Connection
	channel *amqp.Channel
}

const (
	eventExchange = "amq.topic"
	directReplyTo = "amq.rabbitmq.reply-to"
)

var quorum = amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum}

func dialAMQP() (client, error) {
	conn, err := amqp.Dial("amqp://guest:guest@" + address)
	if err != nil {
		return nil, err
	}
	channel, err := conn.Channel()
	return amqpClient{conn, channel}, err
}

func (c amqpClient) declare(queue string) error {
	_, err := c.channel.QueueDeclare(queue, true, false, false, false, quorum)
	return err
}

func (c amqpClient) producer(queue string) (sender, error) {
	return func(payload []byte) (func() error, error) {
		confirm, err := c.channel.PublishWithDeferredConfirm("", queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: payload})
		return func() error {
			if !confirm.Wait() {
				return errors.New("a task was not confirmed")
			}
			return nil
		}, err
	}, c.channel.Confirm(false)
}

func (c amqpClient) work(queue string, handle handler) error {
	if err := c.channel.Qos(prefetch, 0, false); err != nil {
		return err
	}
	return c.consume(queue, false, func(d amqp.Delivery) {
		handle(d.Body)
		_ = d.Ack(false) // a lost one leaves its task in the queue, which is checked
	})
}

func (c amqpClient) waiting(queue string) (int, error) {
	state, err := c.channel.QueueDeclarePassive(queue, true, false, false, false, quorum)
	return state.Messages, err
}

func (c amqpClient) publisher(topic string) (sender, error) {
	return c.transient(eventExchange, topic+".created", ""), nil
}

func (c amqpClient) subscribe(topic string, handle handler) error {
	queue, err := c.channel.QueueDeclare("", false, true, true, false, nil)
	if err != nil {
		return err
	}
	if err := c.channel.QueueBind(queue.Name, topic+".*", eventExchange, false, nil); err != nil {
		return err
	}
	return c.consume(queue.Name, true, func(d amqp.Delivery) { handle(d.Body) })
}

func (c amqpClient) caller(service string, handleReply handler) (sender, error) {
	return c.transient("", service, directReplyTo), c.consume(directReplyTo, true, func(d amqp.Delivery) { handleReply(d.Body) })
}

func (c amqpClient) serve(service string) error {
	if _, err := c.channel.QueueDeclare(service, false, true, true, false, nil); err != nil {
		return err
	}
	return c.consume(service, true, func(d amqp.Delivery) { _, _ = c.transient("", d.ReplyTo, "")(d.Body) })
}

func (c amqpClient) transient(exchange, key, replyTo string) sender {
	return func(payload []byte) (func() error, error) {
		return nil, c.channel.Publish(exchange, key, false, false, amqp.Publishing{ReplyTo: replyTo, Body: payload})
	}
}

func (c amqpClient) consume(queue string, autoAck bool, handle func(amqp.Delivery)) error {
	deliveries, err := c.channel.Consume(queue, "", autoAck, false, false, false, nil)
	if err != nil {
		return err
	}
	go func() {
		for d := range deliveries {
			handle(d)
		}
	}()
	return nil
}

func (c amqpClient) close() error { return errors.Join(c.channel.Close(), c.conn.Close()) }
