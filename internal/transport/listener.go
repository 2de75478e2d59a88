package transport

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// acceptPause is the wait after a failed accept, which mostly means that the
// process is out of file descriptors.
const acceptPause = 100 * time.Millisecond

// Listener is a bound TCP port.
type Listener struct {
	hub     *Hub
	socket  net.Listener
	release func()
	tls     atomic.Pointer[TLS]
	web     atomic.Pointer[WebSocketOptions]
}

// Listen binds a TCP address. Peers wait until the listener is served.
func (h *Hub) Listen(address string) (*Listener, error) {
	// The protocols above have pings of their own.
	config := net.ListenConfig{KeepAlive: -1}
	socket, err := config.Listen(h.ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	l := &Listener{hub: h, socket: socket}
	closed := make(chan struct{})
	ctx, cancel := context.WithCancel(h.ctx)
	l.release = func() { cancel(); <-closed }
	if !h.spawn(func() { <-ctx.Done(); _ = socket.Close(); close(closed) }) {
		cancel()
		_ = socket.Close()
		return nil, net.ErrClosed
	}
	return l, nil
}

// Addr returns the bound address.
func (l *Listener) Addr() netip.AddrPort {
	tcp, _ := l.socket.Addr().(*net.TCPAddr)
	return unmapped(tcp)
}

func unmapped(tcp *net.TCPAddr) netip.AddrPort {
	return netip.AddrPortFrom(tcp.AddrPort().Addr().Unmap(), tcp.AddrPort().Port())
}

// SetTLS says how connections accepted from now on are encrypted; nil, not at all.
func (l *Listener) SetTLS(t *TLS) { l.tls.Store(t) }

// Serve accepts connections in the background until the listener or its hub
// is closed.
func (l *Listener) Serve(accept Accept) {
	l.hub.spawn(func() {
		for {
			raw, err := l.accept()
			if err != nil {
				return
			}
			if t := l.tls.Load(); t != nil {
				l.hub.serveStream(newStream(newWire(raw)), TCP, t, accept)
			} else {
				l.hub.servePlain(raw, accept)
			}
		}
	})
}

// accept fails only once the listener is closed.
func (l *Listener) accept() (net.Conn, error) {
	for failing := false; ; failing = true {
		raw, err := l.socket.Accept()
		if err == nil || errors.Is(err, net.ErrClosed) {
			return raw, err
		}
		if !failing {
			l.hub.options().Logger.Error("cannot accept connections; retrying", "address", l.Addr(), "error", err)
		}
		time.Sleep(acceptPause)
	}
}

// Close frees the port. Connections that it accepted stay open.
func (l *Listener) Close() { l.release() }
