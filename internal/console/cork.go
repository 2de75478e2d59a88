package console

import (
	"bytes"
	"net"
	"sync/atomic"
)

// corked is a connection that can gather writes, so that the broker reads several commands at once.
// The client library writes to it from one goroutine at a time.
type corked struct {
	net.Conn
	holding atomic.Bool
	held    []byte
}

// holdUntilPing keeps back what is written from now on, until the client flushes.
func (c *corked) holdUntilPing() { c.holding.Store(true) }

func (c *corked) Write(p []byte) (int, error) {
	if !c.holding.Load() {
		return c.Conn.Write(p)
	}
	if c.held = append(c.held, p...); !bytes.HasSuffix(p, []byte("PING\r\n")) {
		return len(p), nil
	}
	held := c.held
	c.held = nil
	c.holding.Store(false)
	if _, err := c.Conn.Write(held); err != nil {
		return 0, err
	}
	return len(p), nil
}
