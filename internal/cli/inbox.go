package cli

import (
	"net"
	"sync/atomic"

	"github.com/nats-io/nats.go"
)

// An inbox receives messages, and stops reading the socket while they pile up.
//
// Left alone, the client library reads as fast as the server sends, and drops what
// a slow reader of our output has no room for. Not reading makes the server hold
// the publisher back instead, so a pipe loses nothing and memory stays small.
type inbox struct {
	dialer   net.Dialer
	messages chan *nats.Msg
	holding  atomic.Bool
	drained  chan struct{}
}

const (
	inboxBacklog = 64 // messages at which reading stops
	// inboxCapacity leaves room for all the messages of one more read.
	inboxCapacity = 64 << 10
	// The library shakes hands holding a lock that our handlers need, so a
	// connection is never held back before it has delivered this much.
	handshakeBytes = 128 << 10
)

func newInbox() *inbox {
	return &inbox{messages: make(chan *nats.Msg, inboxCapacity), drained: make(chan struct{}, 1)}
}

func (in *inbox) holdBack(on bool) {
	in.holding.Store(on)
	in.wake()
}

func (in *inbox) wake() {
	select {
	case in.drained <- struct{}{}:
	default:
	}
}

// install is the nats.Option that routes connections through the inbox.
func (in *inbox) install(o *nats.Options) error {
	in.dialer.Timeout, o.CustomDialer = o.Timeout, in
	return nil
}

// Dial implements nats.CustomDialer.
func (in *inbox) Dial(network, address string) (net.Conn, error) {
	conn, err := in.dialer.Dial(network, address)
	if err != nil {
		return nil, err
	}
	return &inboxConn{Conn: conn, inbox: in}, nil
}

type inboxConn struct {
	net.Conn
	inbox *inbox
	read  int64
}

func (c *inboxConn) Read(p []byte) (int, error) {
	for c.read > handshakeBytes && c.inbox.holding.Load() && len(c.inbox.messages) > inboxBacklog {
		<-c.inbox.drained
	}
	n, err := c.Conn.Read(p)
	c.read += int64(n)
	return n, err
}
