package main

// prefetch is how many unacknowledged tasks a worker may hold.
const prefetch = 300

// A client is one service's connection, through its broker's stock library.
// Each handler is called on one goroutine at a time.
type client interface {
	// declare makes a durable task queue.
	declare(queue string) error
	// producer adds tasks to a queue.
	producer(queue string) (sender, error)
	// work takes a share of a queue's tasks, and acknowledges each after handling it.
	work(queue string, handle handler) error
	// waiting counts the tasks that a queue without workers holds.
	waiting(queue string) (int, error)

	// publisher sends events, which are neither stored nor confirmed.
	publisher(topic string) (sender, error)
	// subscribe gets the events of a topic, through a wildcard.
	subscribe(topic string, handle handler) error

	// caller sends requests, without waiting for their replies.
	caller(service string, handleReply handler) (sender, error)
	// serve answers each request with its own payload.
	serve(service string) error

	// close ends the connection once the broker has read all that was sent.
	close() error
}

type handler func(payload []byte)

// A sender sends one message. If the broker confirms such messages, it returns
// a function that waits for that.
type sender func(payload []byte) (confirmed func() error, err error)
