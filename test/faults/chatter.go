package main

import (
	"bytes"
	"context"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

// A chatter is steady core traffic from a node that stays up: events, heard on
// every node, and calls to a queue group on the other nodes.
type chatter struct {
	heard *subscriber // on the same node, so it must miss nothing
	stop  func()

	events                 int
	calls, answered, wrong int
}

func (t *trial) startChatter(home *node, perSecond int) *chatter {
	events, calls := codec{"events", t.seed, 256}, codec{"calls", t.seed, 256}
	for _, n := range home.peers() {
		conn := t.connect(n).Conn()
		_, err := conn.Subscribe(events.stream+".*", func(*nats.Msg) {})
		t.must(err)
		_, err = conn.QueueSubscribe(calls.stream+".*", "echo", func(msg *nats.Msg) { _ = msg.Respond(msg.Data) })
		t.must(err)
	}
	conn := t.connect(home).Conn()
	ctx, cancel := context.WithCancel(t.ctx)
	var wg sync.WaitGroup
	c := &chatter{heard: t.subscribeHealthy(events, home), stop: func() { cancel(); wg.Wait() }}
	steadily := func(act func()) {
		wg.Go(func() {
			for tick := time.Tick(time.Second / time.Duration(perSecond)); ctx.Err() == nil; <-tick {
				act()
			}
		})
	}
	steadily(func() {
		if conn.PublishMsg(events.message(msgID{0, uint32(c.events)})) == nil {
			c.events++
		}
	})
	steadily(func() {
		call := calls.message(msgID{0, uint32(c.calls)})
		c.calls++
		if reply, err := conn.RequestMsg(call, publishTimeout); err == nil {
			c.answered++
			if !bytes.Equal(reply.Data, call.Data) {
				c.wrong++
			}
		}
	})
	return c
}

// finishChatter allows for the calls that a killed node took with it.
func (t *trial) finishChatter(c *chatter) {
	c.stop()
	t.flushed = c.events
	c.heard.finish(t)
	t.figure("calls", c.calls)
	t.figure("calls_unanswered", c.calls-c.answered)
	t.failIf(c.answered < c.calls*99/100, "calls_unanswered")
	t.mustBeZero("wrong_replies", c.wrong)
}
