// Package transport moves bytes between sockets and handlers. It knows
// nothing of the protocol spoken over them.
//
// A [Hub] owns listeners and connections. Each [Conn] feeds what it reads to
// a [Handler], and has an outbound queue that any goroutine may append to.
// Plain TCP on Linux is read by a few event loops, so an idle connection
// holds no goroutine and no buffer. Everything else (TLS, WebSocket,
// in-process pipes, other systems) is read by a goroutine of its own.
package transport

import (
	"crypto/tls"
	"errors"
	"net/netip"
	"sync/atomic"
	"time"
)

// Handler is the protocol side of a connection. Its methods are never called
// at the same time, nor from inside a method of [Conn].
type Handler interface {
	// Receive is given what it left unconsumed last time, followed by what has
	// arrived since. The bytes are valid until it returns. If it knows the
	// whole size of the unfinished frame at in[consumed:], it returns that as
	// need and is not called again before so much is there. It must close the
	// connection rather than let the unconsumed bytes grow without bound.
	//
	// Receive may block. Other connections then wait a few milliseconds, or
	// not at all if it calls [Conn.WillBlock] first.
	Receive(in []byte) (consumed, need int)

	// Closed is the last call. The reason is io.EOF if the peer hung up.
	Closed(reason error)
}

// Accept makes the handler of a new connection, and may queue a greeting. To
// turn the peer away, it closes the connection and returns nil.
type Accept func(*Conn) Handler

// ErrSlowConsumer is wrapped by the reason of each connection that was cut
// off for not reading what it was sent.
var ErrSlowConsumer = errors.New("slow consumer")

// Kind is what carries a connection.
type Kind uint8

// The kinds of connection. TCP and WebSocket may run over TLS.
const (
	TCP Kind = iota
	WebSocket
	InProcess
)

// linger is how long a closing connection goes on reading after its last
// write. Closing a socket with unread input resets it, which can destroy the
// last words on their way to the peer.
const linger = 250 * time.Millisecond

// socket is what carries a connection. One goroutine at a time writes to it
// or closes it: the holder of the outbound queue's flushing flag.
type socket interface {
	// willBlock is called by the reader, and frees whatever waits behind it.
	willBlock()
	// tryWrite writes what it can without blocking, perhaps nothing.
	tryWrite(p []byte) (int, error)
	// write waits, by way of Conn.writePatiently, until it has written something.
	write(p []byte) (int, error)
	// closeWrite tells the peer that nothing follows, and reports whether it can.
	closeWrite() bool
	close()
}

// Conn is one connection. Its methods are safe for concurrent use.
type Conn struct {
	out    outbound
	in     inbound
	hub    *Hub
	socket socket
	tls    atomic.Pointer[tls.ConnectionState]
	remote netip.AddrPort
	kind   Kind
}

// RemoteAddr returns the peer's address, which is invalid for [InProcess].
func (c *Conn) RemoteAddr() netip.AddrPort { return c.remote }

// Kind says what carries the connection.
func (c *Conn) Kind() Kind { return c.kind }

// TLS returns the result of the TLS handshake, or nil if there has been none.
// It does not change after the first call of Receive.
func (c *Conn) TLS() *tls.ConnectionState { return c.tls.Load() }

// Close ends the connection once what is queued has been written. It does not
// block. The handler gets no more input, and is told the first reason given.
func (c *Conn) Close(reason error) {
	c.out.mu.Lock()
	c.beginClose(reason)
	c.out.mu.Unlock()
}

// Abort is [Conn.Close], but drops what is queued.
func (c *Conn) Abort(reason error) {
	c.out.mu.Lock()
	c.abort(reason)
	c.out.mu.Unlock()
}

// beginClose needs out.mu.
func (c *Conn) beginClose(reason error) {
	if c.out.closing.Swap(true) {
		return
	}
	c.out.wake()
	go c.finish(reason)
}

// abort needs out.mu.
func (c *Conn) abort(reason error) {
	c.beginClose(reason)
	// The chunks go to the collector, not the pool: a write may be reading one.
	c.hub.held.Add(-c.out.held)
	c.out.head, c.out.tail, c.out.held, c.out.pending = nil, nil, 0, 0
	c.out.aborted.Store(true)
	c.out.wake()
}

// finish takes a closing connection through its last steps.
func (c *Conn) finish(reason error) {
	defer c.hub.forget(c)
	c.Flush()

	c.in.mu.Lock()
	handler := c.in.handler
	c.in.handler = nil
	c.in.mu.Unlock()
	if handler != nil {
		handler.Closed(reason)
	}

	tooSlow := time.AfterFunc(c.hub.options().WriteDeadline, func() { c.Abort(reason) })
	c.out.await(nil, func() bool { return c.out.head == nil && c.out.takeFlushing() })
	tooSlow.Stop()
	if !c.out.aborted.Load() && c.socket.closeWrite() {
		c.out.awaitFor(linger, func() bool { return c.out.inputEnded })
	}
	c.socket.close()
}

// endInput is called by the reader when it has read its last.
func (c *Conn) endInput(reason error) {
	c.out.mu.Lock()
	c.out.inputEnded = true
	c.beginClose(reason)
	c.out.wake()
	c.out.mu.Unlock()
}
